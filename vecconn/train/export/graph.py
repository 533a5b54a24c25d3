"""An ONNX graph that is being written. A tensor is known by its name."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from vecconn.core.system import require

if TYPE_CHECKING:
    import onnx
else:
    onnx = require("onnx", "onnx")

OPSET, _IR_VERSION = 18, 10
# The name that Schola's own models give it.
_BATCH = "batch_size"
Tensor = str


class Graph:
    def __init__(self) -> None:
        self._graph, self._numbers = onnx.GraphProto(name="policy"), itertools.count()
        self._functions: list[onnx.FunctionProto] = []
        self._opsets = {"": OPSET}

    def _new_name(self) -> Tensor:
        return f"vecconn/{next(self._numbers)}"

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[int]) -> Tensor:
        """`shape` is that of one row, here and in `output`."""
        self._graph.input.append(_described(name, dtype, shape))
        return name

    def output(self, name: str, tensor: Tensor, dtype: npt.DTypeLike, shape: Sequence[int]) -> None:
        shaped = self.reshape(self.cast(tensor, dtype), shape)
        self._graph.node.append(onnx.helper.make_node("Identity", [shaped], [name]))
        self._graph.output.append(_described(name, dtype, shape))

    def apply(self, operator: str, *operands: Tensor | np.ndarray, **attributes: object) -> Tensor:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        node = onnx.helper.make_node(operator, names, [self._new_name()], **attributes)  # type: ignore[arg-type]
        self._graph.node.append(node)
        return str(node.output[0])

    def _constant(self, array: np.ndarray) -> Tensor:
        self._graph.initializer.append(
            onnx.numpy_helper.from_array(array, name := self._new_name())
        )
        return name

    def cast(self, tensor: Tensor, dtype: npt.DTypeLike) -> Tensor:
        return self.apply("Cast", tensor, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """Each row."""
        return self.apply("Reshape", tensor, np.array([-1, *shape], np.int64))

    def columns(self, tensor: Tensor, first: int, stop: int) -> Tensor:
        return self.apply(
            "Slice", tensor, *(np.array([each], np.int64) for each in (first, stop, 1))
        )

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        return self.apply("Concat", *tensors, axis=1)

    def include(self, model: "onnx.ModelProto", inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run another model, and return its outputs."""
        inner = onnx.compose.add_prefix_graph(model.graph, "module/")
        for given, wanted in zip(inputs, inner.input, strict=True):
            self._graph.node.append(onnx.helper.make_node("Identity", [given], [wanted.name]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        self._functions += model.functions
        self._opsets |= {each.domain: each.version for each in model.opset_import}
        return [each.name for each in inner.output]

    def model(self) -> "onnx.ModelProto":
        model = onnx.helper.make_model(
            self._graph,
            opset_imports=[onnx.helper.make_opsetid(*pair) for pair in self._opsets.items()],
            functions=self._functions,
            ir_version=_IR_VERSION,
            producer_name="vecconn",
            producer_version=version("vecconn"),
        )
        onnx.checker.check_model(model, full_check=True)
        return model


def _described(name: str, dtype: npt.DTypeLike, shape: Sequence[int]) -> "onnx.ValueInfoProto":
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element, [_BATCH, *map(int, shape)])
