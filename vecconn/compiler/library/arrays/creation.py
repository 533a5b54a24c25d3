"""Making arrays and NumPy's scalars."""

import enum
import math
from collections import deque
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.arrays import core, layout
from vecconn.compiler.library.arrays.core import (
    Shape,
    as_shape,
    class_of_dtype,
    converted,
    empty,
    generate,
    method,
    packed,
)
from vecconn.compiler.library.builtins import is_number
from vecconn.compiler.library.primitives import cast, clear_items, fold, joined, known, refuse
from vecconn.compiler.library.registry import Item, Value, implements
from vecconn.compiler.library.sequences import as_index, indices, positions
from vecconn.compiler.schema.forms import NUMBERS

_RAGGED = "setting an array element with a sequence: the parts have different shapes"


class ForStrings:
    """The routines that make arrays of strings. `strings`, which needs this module, sets them."""

    filled: Callable[[Value, Value, Value], Value]
    from_nested: Callable[[Value, Value], Value]


def _is_text_dtype(dtype: Value) -> bool:
    return dtype is not None and np.dtype(dtype).kind in "US"


def _holds_text(value: Value) -> bool:
    if is_nested(value):
        return _holds_text(value.item_at(0)) if len(value) else False
    if isinstance(value, np.ndarray):
        return _is_text_dtype(value.dtype)
    return isinstance(value, (str, bytes)) and not isinstance(value, enum.Enum)


def is_nested(value: Value) -> bool:
    return isinstance(value, (list, tuple, deque, range))


def as_number(value: Value) -> Value:
    if isinstance(value, enum.Enum) and isinstance(value, (int, float)):
        return value.value
    if not is_number(value):
        refuse(
            f"compiled code has no arrays of {type(value).__name__}.",
            "Give numbers, or keep such values in a list.",
        )
    return value


def _promoted(*classes: type) -> type:
    return np.result_type(*map(np.dtype, classes)).type


def promoted(*classes: Item) -> Value:
    """The class of an array that holds numbers of all these."""
    return fold(_promoted, *classes)


def _class_in(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return value.element  # type: ignore[attr-defined]
    if not is_nested(value):
        return promoted(type(as_number(value)))
    return _class_of_items(value) if len(value) else np.float64


def shape_of(value: Value) -> Shape:
    if isinstance(value, np.ndarray):
        return value.shape
    if not is_nested(value):
        return ()
    return joined((len(value),), shape_of(value.item_at(0))) if len(value) else (0,)


def _refuse_sequences_as_objects() -> None:
    refuse("NumPy may or may not unpack these sequences.", "Store them one by one.")


def _write_nested(target: Value, value: Value) -> None:
    is_sequence = is_nested(value) or isinstance(value, np.ndarray)
    if target.element is object and target.ndim == 0 and is_sequence:
        _refuse_sequences_as_objects()
    if isinstance(value, np.ndarray):
        if value.ndim != target.ndim or value.shape != target.shape:
            raise ValueError(_RAGGED)
        core.each(target.shape, lambda index: target.put(index, value.at(index)))  # type: ignore[attr-defined]
    elif is_nested(value) != (target.ndim > 0):
        raise ValueError(_RAGGED)
    elif not is_nested(value):
        target.put((), packed(scalar_for(value, target.element), target.element))
    elif len(value) != len(target):
        raise ValueError(_RAGGED)
    else:
        for position in positions(value):
            _write_nested(target.part(position), value.item_at(position))


def scalar_for(value: Value, cls: type) -> Value:
    """A value that is to become a number of this class."""
    if cls is object:
        return value
    if value is not None:
        return as_number(value)
    if core.kind_of(cls) in "iu":
        raise TypeError("None cannot be stored as an integer")
    return math.nan if core.kind_of(cls) == "f" else False


def _from_nested(value: Value, shape: Shape, cls: type) -> Value:
    made = empty(shape, cls)
    _write_nested(made, value)
    return made


@implements(np.asarray, np.asanyarray)
def as_array(a: Value, dtype: Value = None) -> Value:
    if _is_text_dtype(dtype) or (dtype is None and _holds_text(a)):
        return ForStrings.from_nested(a, dtype)
    if not isinstance(a, (np.ndarray, np.generic)) and hasattr(a, "__array__"):
        return as_array(a.to_numpy(dtype) if hasattr(a, "to_numpy") else a.__array__(), dtype)
    if isinstance(a, np.ndarray):
        return a if dtype is None else astype(a, dtype, copy=False)
    if not is_nested(a):
        cls = _class_in(a) if dtype is None else class_of_dtype(dtype)
        number = converted(scalar_for(a, cls), cls)
        return generate((), cls, lambda _: number)
    if len(a) == 0:
        return empty((0,), np.float64 if dtype is None else class_of_dtype(dtype))
    if dtype is not None and class_of_dtype(dtype) is object and shape_of(a.item_at(0)) != ():
        _refuse_sequences_as_objects()
    shape = joined((len(a),), shape_of(a.item_at(0)))
    return _from_nested(a, shape, _class_of_items(a) if dtype is None else class_of_dtype(dtype))


def _class_of_items(value: Value) -> Value:
    """Of a sequence that is not empty."""
    cls = _class_in(value.item_at(0))
    for position in positions(value):
        cls = promoted(cls, _class_in(value.item_at(position)))
    return cls


@implements(np.array)
def array(object: Value, dtype: Value = None, *, copy: Value = True, ndmin: Value = 0) -> Value:
    core.require_known(ndmin, "`ndmin`")
    if ndmin > 0:
        made = array(object, dtype, copy=copy)
        return made[(None,) * (ndmin - made.ndim)] if made.ndim < ndmin else made
    if isinstance(object, np.ndarray) and _holds_text(object):
        return as_array(object, dtype).copy()
    if not isinstance(object, (np.ndarray, np.generic)) and hasattr(object, "__array__"):
        return as_array(object, dtype).copy()
    if isinstance(object, np.ndarray) and copy:
        return astype(object, object.dtype if dtype is None else dtype)
    return as_array(object, dtype)


def _copy(source: Value, cls: type, steps: Shape | None = None) -> Value:
    made = empty(source.shape, cls, steps)
    are_flat = source.is_flat() and made.is_flat()
    target, origin = (made.flattened(), source.flattened()) if are_flat else (made, source)
    core.each(target.shape, lambda index: target.put(index, origin.at(index)))
    return made


@method("astype")
def astype(self: Value, dtype: Value, *, copy: Value = True) -> Value:
    cls = class_of_dtype(dtype)
    if cls is self.element and not copy:
        return self
    if cls is not self.element and object in (cls, self.element):
        return as_array(self.tolist(), cls).reshape(self.shape)
    return _copy(self, cls, layout.of_copy(self))


@method("copy")
def copy_of(self: Value, order: Value = "C") -> Value:
    if is_fortran(order, "CFK"):
        return _copy(self.T, self.element).T
    return _copy(self, self.element, layout.of_copy(self) if order == "K" else None)


def is_fortran(order: Value, allowed: str = "CF") -> bool:
    core.require_known(order, "`order`")
    if order not in allowed:
        refuse(f"the order {order!r} does not compile here.", "Give 'C' or 'F'.")
    return order == "F"


@implements(np.copy)
def copy_function(a: Item) -> Value:
    return array(a)


def in_c_order(result: Value) -> Value:
    """For the functions whose result does not follow the order of their argument."""
    return result.copy() if np.ndim(result) > 1 and not result.is_flat() else result


@implements(np.ascontiguousarray)
def as_contiguous(a: Value, dtype: Value = None) -> Value:
    found = np.atleast_1d(as_array(a, dtype))
    return found if found.is_contiguous() else found.copy()  # type: ignore[attr-defined]


def _scalar_class(cls: type) -> None:
    def construct(value: Value = 0) -> Value:
        if isinstance(value, np.ndarray) or is_nested(value):
            return core.unwrapped(array(value, cls))
        return converted(scalar_for(value, cls), cls)

    implements(cls)(construct)


for _cls in NUMBERS:
    if issubclass(_cls, np.generic):
        _scalar_class(_cls)


@implements(np.zeros)
def zeros(shape: Value, dtype: Value = None) -> Value:
    if _is_text_dtype(dtype):
        return ForStrings.filled(shape, "", dtype)
    if class_of_dtype(dtype) is object:
        return full(shape, 0, object)
    made = empty(as_shape(shape), class_of_dtype(dtype))
    clear_items(made.memory, 0, made.size)
    return made


@implements(np.empty)
def unset(shape: Value, dtype: Value = None) -> Value:
    holds_objects = not _is_text_dtype(dtype) and class_of_dtype(dtype) is object
    return full(shape, None) if holds_objects else zeros(shape, dtype)


@implements(np.full)
def full(shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    if _is_text_dtype(dtype) or (dtype is None and isinstance(fill_value, str)):
        return ForStrings.filled(shape, fill_value, dtype)
    holds_objects = fill_value is None if dtype is None else class_of_dtype(dtype) is object
    given = as_array(fill_value, object if holds_objects else None)
    made = empty(as_shape(shape), given.element if dtype is None else class_of_dtype(dtype))
    made[...] = converted(fill_value, made.element) if type(fill_value) is int else given
    return made


@implements(np.ones)
def ones(shape: Value, dtype: Value = None) -> Value:
    return full(shape, 1, class_of_dtype(dtype))


@implements(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    model = as_array(a)
    cls = model.element if dtype is None else dtype
    made = full(model.shape if shape is None else shape, fill_value, cls)
    if made.ndim != model.ndim:
        return made
    steps = layout.following(made.shape, (model.shape, layout.of_copy(model)))
    is_kept = steps == made.steps
    return made if known(is_kept) and is_kept else _copy(made, made.element, steps)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Value, dtype: Value = None, *, shape: Value = None) -> Value:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.arange)
def arange(start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Value:
    first, end = (0, start) if stop is None else (start, stop)
    natural = promoted(np.int64, type(first), type(end), type(step))
    cls = natural if dtype is None else class_of_dtype(dtype)
    if natural is np.int64:
        if step == 0:
            raise ZeroDivisionError("division by zero")
        count = len(range(first, end, step))
    else:
        count = max(math.ceil((end - first) / step), 0)
    origin = packed(first, cls) if count else cast(0, cls)
    stride = packed(first + step, cls) - origin if count > 1 else origin
    return generate((count,), cls, lambda index: origin + cast(index[0], cls) * stride)


@implements(np.linspace)
def linspace(
    start: Value, stop: Value, num: Value = 50, endpoint: Value = True, *, dtype: Value = None
) -> Value:
    count = as_index(num)
    if count < 0:
        raise ValueError("Number of samples must be non-negative.")
    first = (as_number(start) * 1.0 + as_number(stop) * 0.0) * np.True_
    first, last = cast(start, type(first)), cast(stop, type(first))
    step = (last - first) / max(count - 1 if endpoint else count, 1)
    made = generate((count,), type(first), lambda index: index[0] * step + first)
    if endpoint and count > 1:
        made[-1] = last
    if dtype is None:
        return made
    return (made if core.kind_of(dtype) == "f" else np.floor(made)).astype(dtype)


@implements(np.eye)
def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Value:
    shape = as_shape((N, N if M is None else M))
    return generate(shape, class_of_dtype(dtype), lambda index: index[1] - index[0] == k)


@implements(np.identity)
def identity(n: Value, dtype: Value = None) -> Value:
    return eye(n, dtype=dtype)


@implements(np.fromiter)
def from_iterable(iter: Value, dtype: Value) -> Value:
    return as_array(list(iter), dtype)


@implements(np.indices)
def index_grids(dimensions: Value, dtype: Value = int) -> Value:
    shape = as_shape(dimensions)
    cls = class_of_dtype(dtype)
    return generate(joined((len(shape),), shape), cls, lambda index: index[1:][index[0]])


@implements(np.meshgrid)
def meshgrid(*vectors: Item, indexing: str = "xy") -> Value:
    core.require_known(indexing, "`indexing`")
    lines: tuple[Item, ...] = ()
    shape: Shape = ()
    for vector in vectors:
        lines = joined(lines, (np.ravel(vector),))
        shape = joined(shape, (lines[-1].size,))
    axes = indices(len(lines))
    if indexing == "xy" and len(lines) > 1:
        axes, shape = (1, 0, *axes[2:]), (shape[1], shape[0], *shape[2:])
    grids: tuple[Item, ...] = ()
    for position in indices(len(lines)):
        grids = joined(grids, (_grid(lines[position], shape, axes[position]),))
    return grids


def _grid(line: Value, shape: Shape, axis: int) -> Value:
    return generate(shape, line.element, lambda index: line.at((index[axis],)))


@implements(np.shape)
def shape_function(a: Value) -> Shape:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Value) -> int:
    return as_array(a).ndim


@implements(np.size)
def size(a: Value) -> int:
    return as_array(a).size


@implements(np.isscalar)
def is_scalar(element: Value) -> bool:
    return isinstance(element, (int, float, str, np.generic))


def as_python(number: Value) -> Value:
    if not is_number(number):
        return number
    kind = core.kind_of(type(number))
    return bool(number) if kind == "b" else float(number) if kind == "f" else int(number)


@method("item")
def only_item(self: Value, *index: Item) -> Value:
    if len(index) > 0:
        return as_python(self.flat[index[0]] if len(index) == 1 else self[index])
    if self.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return as_python(self.memory[self.offset])


@method("tolist")
def to_list(self: Value) -> Value:
    if self.ndim == 0:
        return self.at(()) if self.element is object else self.item()
    return [to_list(self.part(position)) for position in range(len(self))]
