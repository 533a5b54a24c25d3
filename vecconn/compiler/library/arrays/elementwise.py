"""Arithmetic on whole arrays: broadcasting, fusion and assignment.

An operator gives a `Deferred`, which the front end passes straight to the next operator or to an
assignment where it can. So `a[:] = b * c + d` is one loop with no array in between.
"""

from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import registry
from vecconn.compiler.library.arrays import core, creation, layout
from vecconn.compiler.library.arrays.core import Array, Operators, Shape
from vecconn.compiler.library.primitives import cast, joined, known
from vecconn.compiler.library.registry import Item, Value, struct
from vecconn.compiler.library.sequences import indices

# An assignment of this many items or fewer reads them all first, which registers make free.
_FEW = 16
_PACKED = 1024


@struct()
class Repeated:
    """A number, as an operand of any shape."""

    number: Value

    @property
    def shape(self) -> Shape:
        return ()

    def at(self, index: Shape) -> Value:
        return self.number

    def broadcast(self, shape: Shape) -> Value:
        return self

    def flattened(self) -> Value:
        return self

    def is_flat(self) -> bool:
        return True

    def overlaps(self, target: Value) -> bool:
        return False


@struct("function", "shape", "element")
class Deferred(Operators):
    """`function` of the items of `operands`, which have been broadcast to `shape`."""

    function: Callable[..., Value]
    operands: tuple[Value, ...]
    shape: Shape
    element: type
    steps: Shape | None  # Of the array that it would be.

    @property
    def dtype(self) -> Value:
        return np.dtype(self.element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, index: Shape) -> Value:
        items: tuple[Item, ...] = ()
        for operand in self.operands:
            items = joined(items, (operand.at(index),))
        return cast(self.function(*items), self.element)

    def broadcast(self, shape: Shape) -> Value:
        return Deferred(
            self.function, _broadcast_all(self.operands, shape), shape, self.element, None
        )

    def flattened(self) -> Value:
        operands: tuple[Item, ...] = ()
        for operand in self.operands:
            operands = joined(operands, (operand.flattened(),))
        return Deferred(self.function, operands, (core.size_of(self.shape),), self.element, None)

    def is_flat(self) -> bool:
        for operand in self.operands:  # noqa: SIM110
            if not operand.is_flat():
                return False
        return True

    def overlaps(self, target: Value) -> bool:
        for operand in self.operands:  # noqa: SIM110
            if operand.overlaps(target):
                return True
        return False


registry.STANDS_FOR[Deferred] = np.ndarray


def _broadcast_all(operands: tuple[Value, ...], shape: Shape) -> tuple[Value, ...]:
    found: tuple[Item, ...] = ()
    for operand in operands:
        found = joined(found, (operand.broadcast(shape),))
    return found


def common_shape(first: Shape, second: Shape) -> Shape:
    if len(first) < len(second):
        return common_shape(second, first)
    shape = first[: len(first) - len(second)]
    for axis in indices(len(second)):
        a, b = first[len(shape)], second[axis]
        if a != b and a != 1 and b != 1:
            raise ValueError("operands could not be broadcast together")
        # A size that is known to be other than 1 is the result's.
        shape = joined(shape, (b if (known(b) and b != 1) or a == 1 else a,))
    return shape


def defer(function: Item, operands: tuple[Value, ...], element: type) -> Value:
    shape: Shape = ()
    for operand in operands:
        shape = common_shape(shape, operand.shape)
    steps = layout.of_operands(shape, operands) if len(shape) > 1 else None
    return Deferred(function, _broadcast_all(operands, shape), shape, element, steps)


def _fill(target: Value, source: Value) -> None:
    if target.ndim > 1 and target.is_flat() and source.is_flat():
        _fill(target.flattened(), source.flattened())
    else:
        core.each(target.shape, lambda index: target.put(index, source.at(index)))


def evaluated(source: Value, steps: Shape | None = None) -> Value:
    made = core.empty(source.shape, source.element, steps)
    _fill(made, source)
    return made


def computed(value: Value) -> Value:
    """What an operator gave, as Python would see it."""
    if not isinstance(value, Deferred):
        return value
    return value.at(()) if value.shape == () else evaluated(value, value.steps)


def fitted(source: Value, shape: Shape) -> Value:
    """A source under the shape of where it is to be stored."""
    if len(source.shape) > len(shape):
        if source.shape[0] != 1:
            raise ValueError("could not broadcast the value into the shape of its target")
        return fitted((source if isinstance(source, Array) else evaluated(source)).part(0), shape)
    for axis in indices(len(source.shape)):
        length = source.shape[~axis]
        if length != shape[~axis] and length != 1:
            raise ValueError("could not broadcast the value into the shape of its target")
    return source.broadcast(shape)


def _is_worth_packing(target: Value, source: Value) -> bool:
    """A conversion is SIMD only between items that lie side by side."""
    is_small = known(target.size) and target.size <= _PACKED
    return is_small and source.is_flat() and not target.is_flat()


def assign(target: Value, value: Value) -> None:
    """`target[...] = value`."""
    if not isinstance(value, np.ndarray) and not creation.is_nested(value):
        number = creation.scalar_for(value, target.element)
        _fill(target, Repeated(core.packed(number, target.element)))
        return
    if creation.is_nested(value):
        given = creation.as_array(value, target.element)
        if given.ndim > target.ndim:
            raise ValueError("setting an array element with a sequence")
        _fill(target, fitted(given, target.shape))
        return
    changes_kind = (value.element is object) != (target.element is object)
    source = fitted(computed(value).astype(target.element) if changes_kind else value, target.shape)
    if (known(target.size) and target.size <= _FEW) or source.overlaps(target):
        _fill(target, evaluated(source))
    elif source.element is not target.element and _is_worth_packing(target, source):
        packed = core.empty(target.shape, target.element)
        _fill(packed, source)
        _fill(target, packed)
    else:
        _fill(target, source)
