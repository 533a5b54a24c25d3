"""From a policy's encoded observations to its logits and means, in ONNX's operators."""

import copy
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vecconn.core.system import require
from vecconn.train.export.graph import OPSET, Graph, Tensor
from vecconn.train.features import Feature
from vecconn.train.networks.default import DefaultNetwork
from vecconn.train.policy import Policy

if TYPE_CHECKING:
    from vecconn.train.networks.for_torch import TorchNetwork


class Outputs(NamedTuple):
    parameters: Tensor
    memory: Tensor | None


def run_network(
    graph: Graph, policy: Policy, encoded: Sequence[Tensor], memory: Tensor | None
) -> Outputs:
    """Each of `encoded` is flat, in the order of its leaf."""
    if isinstance(policy.network, DefaultNetwork):
        return _Default(graph, policy.network).run(policy.features, encoded, memory)
    return _run_module(graph, policy, policy.network, encoded, memory)  # type: ignore[arg-type]


class _Default:
    """`Architecture.forward`, less the value."""

    def __init__(self, graph: Graph, network: DefaultNetwork) -> None:
        self._graph, self._weights, self._design = graph, network.named(), network.design

    def run(
        self, features: Sequence[Feature], encoded: Sequence[Tensor], memory: Tensor | None
    ) -> Outputs:
        graph, layers = self._graph, self._design.layers
        grids = [self._convolved(at, features[at], encoded[at]) for at in layers.convolutions]
        x = graph.joined([*(encoded[at] for at in layers.flat), *grids])
        if memory is not None:
            x = memory = self._gru(graph.apply("Tanh", self._dense("embedding", x)), memory)
        depth = len(self._design.hidden_sizes)
        for layer in range(depth):
            x = graph.apply("Tanh", self._dense(f"policy.{layer}", x))
        return Outputs(self._dense(f"policy.{depth}", x), memory)

    def _pair(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._weights[f"{name}.weights"], self._weights[f"{name}.biases"]

    def _dense(self, name: str, x: Tensor) -> Tensor:
        return self._graph.apply("Gemm", x, *self._pair(name))

    def _convolved(self, at: int, feature: Feature, x: Tensor) -> Tensor:
        graph, leaf = self._graph, feature.input
        x = graph.apply("Gather", x, np.argsort(feature.places), axis=1)
        x = graph.reshape(x, (leaf.height, leaf.width, leaf.size // (leaf.height * leaf.width)))
        x = graph.apply("Transpose", x, perm=[0, 3, 1, 2])
        for depth, (channels, size, stride) in enumerate(leaf.treatment.convolutions):
            weights, biases = self._pair(f"conv{at}.{depth}")
            kernel = weights.reshape(size, size, -1, channels).transpose(3, 2, 0, 1)
            x = graph.apply("Relu", graph.apply("Conv", x, kernel, biases, strides=[stride] * 2))
        x = graph.apply("Flatten", graph.apply("Transpose", x, perm=[0, 2, 3, 1]))
        return graph.apply("Relu", self._dense(f"summary{at}", x))

    def _gru(self, x: Tensor, state: Tensor) -> Tensor:
        """In plain operators, which more runtimes have than ONNX's own GRU."""
        graph, apply, width = self._graph, self._graph.apply, self._design.memory
        from_input, from_state = (
            [graph.columns(sums, gate * width, (gate + 1) * width) for gate in range(3)]
            for sums in (
                self._dense("memory.from_input", x),
                self._dense("memory.from_state", state),
            )
        )
        reset = apply("Sigmoid", apply("Add", from_input[0], from_state[0]))
        update = apply("Sigmoid", apply("Add", from_input[1], from_state[1]))
        candidate = apply("Tanh", apply("Add", from_input[2], apply("Mul", reset, from_state[2])))
        return apply("Add", candidate, apply("Mul", update, apply("Sub", state, candidate)))


def _run_module(
    graph: Graph,
    policy: Policy,
    network: "TorchNetwork",
    encoded: Sequence[Tensor],
    memory: Tensor | None,
) -> Outputs:
    import torch

    require("onnxscript", "onnx")
    count = len(encoded)

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = copy.deepcopy(network.module).cpu()

        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            parameters, _, *following = self.module(
                network.nested(tensors[:count]), *tensors[count:]
            )
            return [each.float() for each in (parameters.flatten(1), *following)]

    shapes = [feature.shape for feature in policy.features]
    inputs = [graph.reshape(x, shape) for x, shape in zip(encoded, shapes, strict=True)]
    if memory is not None:
        shapes.append((policy.memory or 0,))
        inputs.append(memory)
    examples, batch = [torch.zeros(2, *shape) for shape in shapes], torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"):  # They are about the exporter's own insides.
        program = torch.onnx.export(
            Flat().eval(),
            (examples,),
            dynamic_shapes=([{0: batch}] * len(examples),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    parameters, *following = graph.include(program.model_proto, inputs)
    return Outputs(parameters, following[0] if following else None)
