"""Arrays as views of memory, and loops over their indices.

A shape is a tuple whose sizes are constants wherever the code allows, so that loops over small
arrays unroll and their items stay in registers.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from vecconn.compiler.library import cursors
from vecconn.compiler.library.arithmetic import bits_of, is_real, whole_part
from vecconn.compiler.library.primitives import (
    cast,
    element_of,
    fold,
    joined,
    known,
    new_buffer,
    new_memory,
    refuse,
)
from vecconn.compiler.library.registry import (
    Item,
    Memory,
    Value,
    guards,
    implements,
    models,
    struct,
    unchecked,
)
from vecconn.compiler.library.sequences import as_index, as_tuple, indices
from vecconn.compiler.schema.forms import NUMBERS

Shape = tuple[int, ...]
Routine = TypeVar("Routine", bound=Callable[..., object])


class Operators:
    """What arrays share with arithmetic that has not been computed yet. `elementwise` fills it."""


@models(np.ndarray)
@struct("memory", "shape")
class Array(Operators):
    """`offset` and `steps` count items, not bytes. Other modules add NumPy's methods.

    The `memory` of an array of objects is a `Buffer`.
    """

    memory: Memory
    offset: int
    shape: Shape
    steps: Shape

    @property
    def element(self) -> Value:
        return element_of(self.memory)

    @property
    def dtype(self) -> Value:
        return np.dtype(self.element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return size_of(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("The truth value of an array is ambiguous. Use a.any() or a.all()")
        return bool(self.memory[self.offset])

    def at(self, index: Shape) -> Value:
        return self.memory[address(self.offset, index, self.steps)]

    def put(self, index: Shape, number: Item) -> None:
        self.memory[address(self.offset, index, self.steps)] = number

    @unchecked
    def part(self, position: int) -> Value:
        """`self[position, ...]`, unchecked."""
        offset = self.offset + position * self.steps[0]
        return Array(self.memory, offset, self.shape[1:], self.steps[1:])

    def item_at(self, position: int) -> Value:
        return self.at((position,)) if self.ndim == 1 else self.part(position)

    def cursor(self) -> Value:
        len(self)
        return cursors.forwards(self)

    def is_same_view(self, other: Value) -> bool:
        alike = self.shape == other.shape and self.steps == other.steps
        return self.memory is other.memory and self.offset == other.offset and alike

    def is_contiguous(self) -> bool:
        packed = contiguous(self.shape)
        for axis in indices(self.ndim):
            if self.steps[axis] != packed[axis] and self.shape[axis] != 1:
                return False
        return True

    def is_flat(self) -> bool:
        """Whether it is known to be contiguous."""
        return known(self.is_contiguous()) and self.is_contiguous()

    def flattened(self) -> Value:
        """Of a contiguous array."""
        return Array(self.memory, self.offset, (self.size,), (1,))

    def broadcast(self, shape: Shape) -> Value:
        """For a shape that is known to fit."""
        extra = len(shape) - self.ndim
        steps: Shape = (0,) * extra
        for axis in indices(self.ndim):
            steps = joined(steps, (0 if self.shape[axis] == 1 else self.steps[axis],))
        return Array(self.memory, self.offset, shape, steps)

    def overlaps(self, target: Value) -> bool:
        """Whether writing the target item by item could change items that are yet to be read."""
        return self.memory is target.memory and not self.is_same_view(target)


def method(name: str, *functions: object) -> Callable[[Routine], Routine]:
    """Make a routine a method of arrays, and the rule for some functions."""

    def register(routine: Routine) -> Routine:
        setattr(Array, name, routine)
        return implements(*functions)(routine)

    return register


@unchecked
def address(offset: int, index: Shape, steps: Shape) -> int:
    for axis in indices(len(index)):
        offset += index[axis] * steps[axis]
    return offset


@unchecked
def size_of(shape: Shape) -> int:
    size = 1
    for length in shape:
        size *= length
    return size


@unchecked
def contiguous(shape: Shape) -> Shape:
    steps: Shape = ()
    step = 1
    for length in shape[::-1]:
        steps, step = joined((step,), steps), step * length
    return steps


def replaced(items: Shape, position: int, item: Item) -> Value:
    return joined(joined(items[:position], (item,)), items[position + 1 :])


def removed(items: Shape, position: int) -> Value:
    return joined(items[:position], items[position + 1 :])


def inserted(items: Shape, position: int, item: Item) -> Value:
    return joined(joined(items[:position], (item,)), items[position:])


def empty(shape: Shape, element: type, steps: Shape | None = None) -> Value:
    """In C order, unless `layout` has given other steps."""
    size = size_of(shape)
    memory: Value = new_buffer(size) if element is object else new_memory(element, size)
    return Array(memory, 0, shape, contiguous(shape) if steps is None else steps)


def reduce_over(shape: Shape, step: Item, state: Item, index: Shape = ()) -> Item:
    """`state = step(state, index)` for every index, in C order."""
    if len(index) == len(shape):
        return step(state, index)
    for position in range(shape[len(index)]):
        state = reduce_over(shape, step, state, joined(index, (position,)))
    return state


def each(shape: Shape, visit: Item, index: Shape = ()) -> None:
    if len(index) == len(shape):
        visit(index)
        return
    for position in range(shape[len(index)]):
        each(shape, visit, joined(index, (position,)))


def generate(shape: Shape, element: type, item_at: Item, steps: Shape | None = None) -> Value:
    """A new array with `item_at(index)` at each index."""
    made = empty(shape, element, steps)
    each(shape, lambda index: made.put(index, item_at(index)))
    return made


def unwrapped(array: Value) -> Value:
    """A result with no axes is a number."""
    return array.at(()) if array.shape == () else array


def require_known(value: Item, what: str) -> None:
    if not known(value):
        refuse(f"{what} must be known before the code runs.", "Use a constant.")


def axis_of(axis: Value, ndim: int) -> int:
    require_known(axis, "the axis")
    position = as_index(axis)
    if not -ndim <= position < ndim:
        raise np.exceptions.AxisError(position, ndim)
    return position % ndim


def axes_of(axis: Value, ndim: int) -> Shape:
    """`None` is all of them."""
    if axis is None:
        return indices(ndim)
    found: Shape = ()
    for one in as_integers(axis):
        if axis_of(one, ndim) in found:
            raise ValueError("an axis is repeated")
        found = joined(found, (axis_of(one, ndim),))
    return found


def as_integers(value: Value) -> Shape:
    """An integer, or a sequence of them whose length is known."""
    if not isinstance(value, (tuple, list, range, np.ndarray)) or getattr(value, "ndim", 1) == 0:
        return (as_index(value),)
    require_known(len(value), "the number of axes")
    found: Shape = ()
    for item in as_tuple(value):
        found = joined(found, (as_index(item),))
    return found


def as_shape(value: Value) -> Shape:
    shape = as_integers(value)
    for length in shape:
        if length < 0:
            raise ValueError("negative dimensions are not allowed")
    if len(shape) > 1 and math.prod(shape, start=1.0) > 2.0**60:
        raise ValueError("array is too big")
    return shape


def _class_of_dtype(dtype: Value) -> type | str:
    cls = np.dtype(np.dtype(dtype).str).type
    return object if cls is np.object_ else cls if cls in NUMBERS else np.dtype(dtype).name


def class_of_dtype(dtype: Value) -> Value:
    cls = fold(_class_of_dtype, dtype)
    if isinstance(cls, str):
        refuse(
            f"compiled code has no arrays of {cls}.",
            "Use bools, integers, float32 or float64; or a list.",
        )
    return cls


def kind_of(cls: type) -> str:
    return np.dtype(cls).kind


def _range_of(cls: type) -> tuple[int, int]:
    return int(np.iinfo(cls).min), int(np.iinfo(cls).max)


@guards
def checked(number: Value, cls: type) -> Value:
    """A number as an integer of a NumPy class, by way of a Python integer that must fit."""
    if is_real(number) and cls is np.uint64 and 2.0**63 <= number < 2.0**64:
        return cast(number, cls)
    whole = whole_part(number) if is_real(number) else number
    low, high = fold(_range_of, cls)
    if not isinstance(whole, (bool, np.bool_)) and (whole < low) | (whole > high):
        raise OverflowError(f"An integer is out of bounds for {cls.__name__}")
    return cast(whole, cls)


def converted(number: Value, cls: type) -> Value:
    """As `np.array(number, cls)`: Python's numbers must fit, and NumPy's wrap."""
    if kind_of(cls) in "iu" and not isinstance(number, np.generic):
        return checked(number, cls)
    return cast(number, cls)


def packed(number: Value, cls: type) -> Value:
    """As `array[0] = number`, which also checks NumPy's numbers if the class is signed."""
    if type(number) is cls or cls is object:
        return number
    widens = kind_of(type(number)) == "i" and bits_of(type(number)) <= bits_of(cls)
    if kind_of(cls) == "i":
        return cast(number, cls) if widens else checked(number, cls)
    return converted(number, cls)
