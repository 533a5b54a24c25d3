"""What tuples, lists and deques share; tuples themselves; ranges and slices."""

import enum
import operator
import sys
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import cursors
from vecconn.compiler.library.primitives import (
    cast,
    dynamic,
    fixed_keys,
    fold,
    joined,
    known,
    machine,
    new,
    new_buffer,
    pick,
    tuple_as,
)
from vecconn.compiler.library.registry import (
    Buffer,
    Item,
    Value,
    implements,
    models,
    struct,
    unchecked,
)
from vecconn.compiler.schema.forms import LONGEST_TUPLE
from vecconn.core.objects import GENERATORS

# A loop over at most this many items of a tuple or fixed list is unrolled.
_FEW = 16
HIGHEST = 2**63 - 1
_UnknownFieldError = TypeError if sys.version_info >= (3, 13) else ValueError


def _numbers(*bounds: int) -> tuple[int, ...]:
    return tuple(range(*bounds))


def indices(count: int) -> tuple[int, ...]:
    """`range(count)` for a constant count, which makes a loop unroll."""
    return fold(_numbers, count)


def positions(sequence: Value) -> Value:
    count = len(sequence)
    return indices(count) if known(count) and count <= _FEW else range(count)


def is_integer(value: Value) -> bool:
    return isinstance(value, (int, np.integer))


@implements(operator.index)
def as_index(value: Value) -> int:
    if is_integer(value):
        return int(value)
    if isinstance(value, np.ndarray) and value.shape == ():
        return as_index(value[()])
    if hasattr(value, "__index__") and not isinstance(value, (np.ndarray, np.generic)):
        return value.__index__()
    raise TypeError(f"'{type(value).__name__}' object cannot be interpreted as an integer")


@unchecked
def within(index: int, length: int) -> int:
    """An index that may count from the end, as one that counts from the start."""
    position = index + length if index < 0 else index
    if cast(position, np.uint64) >= cast(length, np.uint64):
        raise IndexError("index out of range")
    return position


_REALS = (float, np.floating)


def has_identity(value: Value) -> bool:
    """Whether `is` compiles for a value."""
    plain = (int, float, str, tuple, range, slice, np.generic, np.ndarray, *GENERATORS)
    return not isinstance(value, plain) and not callable(value)


def matches(first: Value, second: Value) -> bool:
    """How containers compare their items: one object equals itself."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if first.is_same_view(second):  # type: ignore[attr-defined]
            return True
    elif has_identity(first) and has_identity(second) and first is second:
        return True
    elif isinstance(first, _REALS) and isinstance(second, _REALS):
        _check_not_both_nan(first, second)
    return bool(first == second)


def _check_not_both_nan(first: Value, second: Value) -> None:
    """Numbers have no identity here, and Python's answer would depend on it."""
    if first != first and second != second:
        raise ValueError("Containers compare NaN with NaN by identity. Test with `math.isnan`")


@models(slice)
@struct()
class Slice:
    start: Value
    stop: Value
    step: Value


@unchecked
def _clamped(bound: Value, length: int, missing: int, lowest: int) -> int:
    if bound is None:
        return missing
    index = as_index(bound)
    return max(index + length, lowest) if index < 0 else min(index, length + lowest)


@unchecked
def span_of(cut: Value, length: int) -> tuple[int, int, int]:
    """The first index, the step and the number of items of a slice."""
    step = 1 if cut.step is None else as_index(cut.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if step > 0:
        start, stop = _clamped(cut.start, length, 0, 0), _clamped(cut.stop, length, length, 0)
    else:
        start = _clamped(cut.start, length, length - 1, -1)
        stop = _clamped(cut.stop, length, -1, -1)
    return start, step, len(Range(start, stop, step))


@struct()
class RangeCursor(cursors.Cursor):
    current: int
    stop: int
    stride: int

    @unchecked
    def step(self) -> Value:
        current, stop, stride = self.current, self.stop, self.stride
        if not (current < stop if stride > 0 else current > stop):
            return cursors.DONE
        if not (known(stride) and abs(stride) == 1) and machine(
            bool, "add overflows", current, stride
        ):
            return current, RangeCursor(stop, stop, stride)
        return current, RangeCursor(current + stride, stop, stride)


@models(range)
@struct()
class Range:
    start: int
    stop: int
    step: int

    def cursor(self) -> Value:
        return RangeCursor(dynamic(self.start), self.stop, self.step)

    def __len__(self) -> int:
        distance = self.stop - self.start if self.step > 0 else self.start - self.stop
        if self.step == 1:
            return max(distance, 0)
        return (distance - 1) // abs(self.step) + 1 if distance > 0 else 0

    def item_at(self, position: int) -> int:
        return self.start + position * self.step

    def __getitem__(self, key: Value) -> Value:
        if isinstance(key, slice):
            start, step, count = span_of(key, len(self))
            return Range(self.item_at(start), self.item_at(start + step * count), self.step * step)
        return self.item_at(within(as_index(key), len(self)))

    def __contains__(self, item: Value) -> bool:
        if not is_integer(item):
            return any(each == item for each in self.cursor())
        number = int(item)
        inside = (
            self.start <= number < self.stop if self.step > 0 else self.stop < number <= self.start
        )
        return inside and (number - self.start) % self.step == 0


@implements(range)
def make_range(*bounds: Item) -> Range:
    if len(bounds) == 1:
        return Range(0, as_index(bounds[0]), 1)
    step = as_index(bounds[2]) if len(bounds) == 3 else 1
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    return Range(as_index(bounds[0]), as_index(bounds[1]), step)


class Sequence:
    """The methods that only read. A subclass has `__len__`, `item_at` and `family`."""

    family: type

    def __len__(self) -> int:
        raise NotImplementedError

    def item_at(self, position: int) -> Item:
        raise NotImplementedError

    def cursor(self) -> Value:
        return cursors.forwards(self)

    def find(self, item: Item) -> int:
        for position in positions(self):
            if matches(self.item_at(position), item):
                return position
        return -1

    def __contains__(self, item: Item) -> bool:
        return self.find(item) >= 0

    def index(self, item: Item, start: Value = 0, stop: Value = HIGHEST) -> int:
        first, _, count = span_of(slice(start, stop), len(self))
        for position in range(first, first + count):
            if matches(self.item_at(position), item):
                return position
        raise ValueError(f"the item is not in the {self.family.__name__}")

    def count(self, item: Item) -> int:
        found = 0
        for position in positions(self):
            found += matches(self.item_at(position), item)
        return found

    def __eq__(self, other: Value) -> Value:
        if not isinstance(other, self.family):
            return NotImplemented
        if len(self) != len(other):  # type: ignore[arg-type]
            return False
        for position in positions(self if known(len(self)) else other):
            if not matches(self.item_at(position), other.item_at(position)):  # type: ignore[attr-defined]
                return False
        return True

    def __ne__(self, other: Value) -> Value:
        return not self == other if isinstance(other, self.family) else NotImplemented

    def compare(self, other: Value, relation: Callable[[Item, Item], Value]) -> Value:
        if not isinstance(other, self.family):
            return NotImplemented
        count = min(len(self), len(other))  # type: ignore[arg-type]
        for position in indices(count) if known(count) else range(count):
            ours, theirs = self.item_at(position), other.item_at(position)  # type: ignore[attr-defined]
            if not matches(ours, theirs):
                return relation(ours, theirs)
        return relation(len(self), len(other))  # type: ignore[arg-type]

    def __lt__(self, other: Value) -> Value:
        return self.compare(other, operator.lt)

    def __le__(self, other: Value) -> Value:
        return self.compare(other, operator.le)

    def __gt__(self, other: Value) -> Value:
        return self.compare(other, operator.gt)

    def __ge__(self, other: Value) -> Value:
        return self.compare(other, operator.ge)


class Stored(Sequence):
    """A sequence whose items are in a buffer: a list, or a tuple of any length."""

    size: int
    capacity: int
    items: Buffer

    def __len__(self) -> int:
        return self.size

    def item_at(self, position: int) -> Item:
        return self.items[position]


def with_room(cls: type, size: int) -> Value:
    """A list or tuple of this size, whose items are yet to be set."""
    made = new(cls)
    made.size = made.capacity = dynamic(size)
    made.items = new_buffer(size)
    return made


@unchecked
def sliced(cls: type, sequence: Value, cut: Value) -> Value:
    start, step, count = span_of(cut, len(sequence))
    made = with_room(cls, count)
    for position in range(count):
        made.items[position] = sequence.item_at(start + position * step)
    return made


@unchecked
def concatenated(cls: type, first: Value, second: Value) -> Value:
    made = with_room(cls, len(first) + len(second))
    for position in positions(first):
        made.items[position] = first.item_at(position)
    for position in positions(second):
        made.items[len(first) + position] = second.item_at(position)
    return made


def repeated(cls: type, sequence: Value, times: Value) -> Value:
    count, length = max(as_index(times), 0), len(sequence)
    made = with_room(cls, count * length)
    for turn in range(count):
        for position in positions(sequence):
            made.items[turn * length + position] = sequence.item_at(position)
    return made


def cut_of(items: tuple[Item, ...], cut: Value) -> Value:
    """A constant slice of a tuple. None if the slice is not constant."""
    if not known((cut.start, cut.stop, cut.step)):
        return None
    start, step, count = span_of(cut, len(items))
    found: tuple[Item, ...] = ()
    for position in indices(count):
        found = joined(found, (pick(items, start + position * step),))
    return found


class _Tuple(Sequence):
    family = tuple

    def __getitem__(self, key: Value) -> Value:
        if not isinstance(key, slice):
            return self.item_at(within(as_index(key), len(self)))
        found = cut_of(self, key) if known(len(self)) else None  # type: ignore[arg-type]
        return sliced(tuple, self, key) if found is None else found

    def __add__(self, other: Value) -> Value:
        if not isinstance(other, tuple):
            return NotImplemented
        if known(len(self) + len(other)) and len(self) + len(other) <= LONGEST_TUPLE:
            return joined(self, other)  # type: ignore[arg-type]
        return concatenated(tuple, self, other)

    def __mul__(self, times: Value) -> Value:
        if not is_integer(times):
            return NotImplemented
        if not known(len(self) * times) or len(self) * times > LONGEST_TUPLE:
            return repeated(tuple, self, times)
        found: tuple[Item, ...] = ()
        for _ in indices(int(times)):
            found = joined(found, self)  # type: ignore[arg-type]
        return found

    __rmul__ = __mul__


@models(tuple)
class LongTuple(Stored, _Tuple):
    pass


@models(tuple, fixed=True)
class Tuple(_Tuple):
    """A tuple or named tuple whose length is known."""

    def __len__(self) -> int:
        return len(self)

    def item_at(self, position: int) -> Item:
        return pick(self, position)  # type: ignore[arg-type]

    def cursor(self) -> Value:
        return cursors.TupleCursor(self, 0)  # type: ignore[arg-type]

    def _asdict(self) -> Value:
        found: dict[str, Item] = {}
        for name in type(self)._fields:  # type: ignore[attr-defined]
            found = {**found, name: getattr(self, name)}
        return found

    def _replace(self, **changes: Item) -> Value:
        found: tuple[Item, ...] = ()
        for name in type(self)._fields:  # type: ignore[attr-defined]
            found = joined(found, (changes.get(name, getattr(self, name)),))
        for name in fixed_keys(changes):
            if name not in type(self)._fields:  # type: ignore[attr-defined]
                raise _UnknownFieldError(f"Got an unexpected field name: {name!r}")
        return tuple_as(type(self), found)


def has_fixed_length(value: Value) -> bool:
    if not isinstance(value, (tuple, list, np.ndarray, range)):
        return False
    if isinstance(value, np.ndarray) and value.shape == ():
        return False
    return known(len(value)) and len(value) <= LONGEST_TUPLE


@implements(tuple)
def as_tuple(iterable: Value = ()) -> Value:
    if isinstance(iterable, tuple):
        return tuple_as(tuple, iterable) if known(len(iterable)) else iterable
    if isinstance(iterable, enum.EnumType):
        return cursors.iterate(iterable).items
    if not has_fixed_length(iterable):
        return of_any_length(iterable if isinstance(iterable, list) else list(iterable))
    found: tuple[Item, ...] = ()
    for position in indices(len(iterable)):
        found = joined(found, (iterable.item_at(position),))
    return found


def of_any_length(sequence: Value) -> Value:
    """A tuple on the heap, with the items of a tuple or list."""
    is_sequence = type(sequence) is tuple or isinstance(sequence, list)
    return concatenated(tuple, sequence, ()) if is_sequence else sequence
