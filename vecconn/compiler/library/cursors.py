"""Iteration.

A cursor is a value. Its `step` gives `DONE`, or an item and the next cursor, so a loop keeps its
state in registers. An iterator that Python code holds is an object with a cursor inside.
"""

import enum
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import enums
from vecconn.compiler.library.primitives import dynamic, known, pick, refuse
from vecconn.compiler.library.registry import Item, Value, struct, unchecked

DONE = object()
_FEW_NAMES = 16
# By the `id` of a builtin, the routine that gives its cursor where a loop takes it straight away.
DIRECT: dict[int, Callable[..., object]] = {}


class Cursor:
    def step(self) -> Value:
        raise NotImplementedError


@struct()
class TupleCursor(Cursor):
    items: tuple[Item, ...]
    position: int

    @unchecked
    def step(self) -> Value:
        if self.position < len(self.items):
            return pick(self.items, self.position), TupleCursor(self.items, self.position + 1)
        return DONE


@struct("count")
class UnrolledCursor(Cursor):
    """Goes through a fixed list or dict. A loop has a copy of its body for each item."""

    item_at: Callable[[int], Item]
    count: int
    position: int

    @unchecked
    def step(self) -> Value:
        if self.position < self.count:
            following = UnrolledCursor(self.item_at, self.count, self.position + 1)
            return self.item_at(self.position), following
        return DONE


def are_few_names(items: tuple[Item, ...]) -> bool:
    """Whether a loop is best unrolled, so that it can use these as keys and attributes."""
    return known(items) and 0 < len(items) <= _FEW_NAMES and type(items[0]) is str


@struct()
class IndexCursor(Cursor):
    """Goes up or down a sequence, which may change meanwhile."""

    sequence: Value
    position: int
    direction: int

    @unchecked
    def step(self) -> Value:
        if 0 <= self.position < len(self.sequence):
            following = IndexCursor(self.sequence, self.position + self.direction, self.direction)
            return self.sequence.item_at(self.position), following
        return DONE


def forwards(sequence: Value) -> IndexCursor:
    return IndexCursor(sequence, dynamic(0), 1)


@struct()
class SharedCursor(Cursor):
    """Takes items from an iterator object."""

    iterator: Value

    def step(self) -> Value:
        taken = self.iterator.take()
        return DONE if taken is DONE else (taken[0], self)


@struct()
class ProtocolCursor(Cursor):
    """Takes items from an iterator of the user's."""

    iterator: Value

    def step(self) -> Value:
        try:
            return self.iterator.__next__(), self
        except StopIteration:
            return DONE


class Iterator:
    def __init__(self, state: Item) -> None:
        self.state = state
        self.finished = False

    def take(self) -> Value:
        """`DONE`, or a tuple of the next item."""
        outcome = DONE if self.finished else self.advance()
        if outcome is DONE:
            self.finished = True
            return DONE
        item, self.state = outcome  # type: ignore[misc]
        return (item,)

    def advance(self) -> Value:
        return self.state.step()

    def cursor(self) -> Cursor:
        return SharedCursor(self)


class Generator(Iterator):
    """Its state is the paused function, which returns `DONE`, or an item and its next state."""

    def advance(self) -> Value:
        self.finished = True  # So it stays, if the code raises.
        try:
            outcome = self.state()
        except StopIteration:
            raise RuntimeError("generator raised StopIteration") from None
        self.finished = False
        return outcome


def iterate(iterable: Value) -> Value:
    """The cursor at the start of anything iterable."""
    if isinstance(iterable, Cursor):
        return iterable
    if isinstance(iterable, enum.EnumType):
        return TupleCursor(enums.members(iterable), 0)  # type: ignore[arg-type]
    if hasattr(iterable, "cursor") and not hasattr(iterable, "__iter__"):
        return iterable.cursor()
    if hasattr(iterable, "__iter__"):
        iterator = iterable.__iter__()
        return ProtocolCursor(iterator) if hasattr(iterator, "__next__") else iterate(iterator)
    if hasattr(iterable, "__getitem__") and not isinstance(iterable, np.generic):
        refuse("this object has no `__iter__`.", "Give it one, or loop over a `range`.")
    raise TypeError(f"'{type(iterable).__name__}' object is not iterable")


def in_any_order(iterable: Value) -> Value:
    """`iterate`, for a loop whose result does not depend on the order."""
    if isinstance(iterable, (set, frozenset)):
        return iterable.unordered()  # type: ignore[union-attr]
    return iterate(iterable)
