"""Sets. They probe, grow and merge when CPython's do, and so are in the same order."""

import numpy as np

from vecconn.compiler.library import cursors
from vecconn.compiler.library.hashing import hash_of, require_repeatable
from vecconn.compiler.library.primitives import (
    cast,
    clear_items,
    copy_items,
    dynamic,
    new,
    new_buffer,
    new_memory,
    will_write,
)
from vecconn.compiler.library.registry import (
    Buffer,
    Item,
    Memory,
    Value,
    implements,
    models,
    outlined,
    struct,
    unchecked,
)
from vecconn.compiler.library.sequences import matches
from vecconn.compiler.schema.forms import ACTIVE, DUMMY, EMPTY, LINEAR_PROBES

_SMALLEST = 8


@struct("ordered")
class SetCursor(cursors.Cursor):
    table: Value
    slot: int
    size: int
    ordered: bool

    @unchecked
    def step(self) -> Value:
        table = self.table
        if table.size != self.size:
            raise RuntimeError("Set changed size during iteration")
        for slot in range(self.slot, table.mask + 1):
            if table.states[slot] == ACTIVE:
                if self.ordered:
                    require_repeatable(table.keys[slot])
                return table.keys[slot], SetCursor(table, slot + 1, self.size, self.ordered)
        return cursors.DONE


def _is_set(value: Value) -> bool:
    return isinstance(value, (set, frozenset))


@unchecked
def _next_probe(slot: int, run: int, perturbation: Value, mask: int) -> tuple[int, int, Value]:
    """Probes go in runs of neighbours. `run` is where this one began."""
    if run + LINEAR_PROBES <= mask and slot < run + LINEAR_PROBES:
        return slot + 1, run, perturbation
    perturbation >>= 5
    run = cast(perturbation + cast(run * 5 + 1, np.uint64), int) & mask
    return run, run, perturbation


@models(frozenset)
class FrozenSet:
    """`fill` counts the dummies that removed keys leave, too."""

    size: int
    fill: int
    mask: int
    finger: int
    keys: Buffer
    states: Memory
    hashes: Memory

    def __len__(self) -> int:
        return self.size

    def cursor(self) -> Value:
        return SetCursor(self, dynamic(0), self.size, True)

    def unordered(self) -> Value:
        return SetCursor(self, dynamic(0), self.size, False)

    def probe(self, key: Item, hashed: int) -> tuple[bool, int]:
        """Whether a key is there, and its slot or else the one that it would get."""
        slot = run = hashed & self.mask
        perturbation, free = cast(hashed, np.uint64), -1
        while self.states[slot] != EMPTY:
            if self.states[slot] == DUMMY:
                free = slot
            elif self.hashes[slot] == hashed and matches(self.keys[slot], key):
                return True, slot
            slot, run, perturbation = _next_probe(slot, run, perturbation, self.mask)
        return False, slot if free < 0 else free

    def claim(self, hashed: int) -> int:
        """The slot for a new key, in a table with no dummies."""
        slot = run = hashed & self.mask
        perturbation = cast(hashed, np.uint64)
        while self.states[slot] != EMPTY:
            slot, run, perturbation = _next_probe(slot, run, perturbation, self.mask)
        self.states[slot], self.hashes[slot] = ACTIVE, hashed
        return slot

    def __contains__(self, key: Value) -> bool:
        if isinstance(key, set):
            return frozenset(key) in self
        return self.probe(key, hash_of(key))[0]

    def allocate(self, slots: int) -> None:
        self.mask, self.keys = slots - 1, new_buffer(slots)
        self.states, self.hashes = new_memory(np.int8, slots), new_memory(np.int64, slots)
        clear_items(self.states, 0, slots)

    @outlined
    @unchecked
    def resize(self, least: int) -> None:
        keys, states, hashes, mask = self.keys, self.states, self.hashes, self.mask
        slots = _SMALLEST
        while slots <= least:
            slots *= 2
        if slots == _SMALLEST == mask + 1 and self.fill == self.size:
            return
        self.allocate(slots)
        self.fill = self.size
        for slot in range(mask + 1):
            if states[slot] == ACTIVE:
                copy_items(self.keys, self.claim(int(hashes[slot])), keys, slot, 1)

    def make_room(self) -> None:
        self.resize(self.size * (2 if self.size > 50_000 else 4))

    @unchecked
    def insert(self, key: Item) -> None:
        will_write(self)
        hashed = hash_of(key)
        found, slot = self.probe(key, hashed)
        if found:
            return
        was_empty = self.states[slot] == EMPTY
        self.states[slot], self.hashes[slot], self.keys[slot] = ACTIVE, hashed, key
        self.size += 1
        if was_empty:
            self.fill += 1
            if self.fill * 5 >= self.mask * 3:
                self.make_room()

    def delete(self, key: Item) -> bool:
        found, slot = self.probe(key, hash_of(key))
        if found:
            self.states[slot] = DUMMY
            clear_items(self.keys, slot, 1)
            self.size -= 1
        return found

    @unchecked
    def absorb(self, iterable: Value) -> None:
        if type(iterable) is dict or _is_set(iterable):
            if _is_set(iterable) and (iterable is self or not iterable):
                return
            if (self.fill + len(iterable)) * 5 >= self.mask * 3:
                self.resize((self.size + len(iterable)) * 2)
        if not _is_set(iterable) or self.fill:
            for key in cursors.in_any_order(iterable):
                self.insert(key)
            return
        alike = self.mask == iterable.mask and iterable.fill == iterable.size
        for slot in range(iterable.mask + 1):
            if iterable.states[slot] == ACTIVE:
                place = slot if alike else self.claim(int(iterable.hashes[slot]))
                self.states[place], self.hashes[place] = ACTIVE, iterable.hashes[slot]
                self.keys[place] = iterable.keys[slot]
        self.fill = self.size = iterable.size

    def subtract(self, other: Value) -> None:
        if _is_set(other) and other is self:
            self.empty()
            return
        if _is_set(other) and len(other) >> 3 > self.size:
            other = self.intersection(other)
        for key in cursors.in_any_order(other):
            self.delete(key)
        if self.fill - self.size > self.mask // 4:
            self.make_room()

    def toggle(self, other: Value) -> None:
        if _is_set(other) and other is self:
            self.empty()
            return
        for key in cursors.in_any_order(
            other if _is_set(other) or type(other) is dict else set(other)
        ):
            if not self.delete(key):
                self.insert(key)

    def empty(self) -> None:
        self.size = self.fill = dynamic(0)
        self.allocate(dynamic(_SMALLEST))

    def copy(self) -> Value:
        return _made(type(self), self)

    def union(self, *others: Item) -> Value:
        made = self.copy()
        for other in others:
            if not (_is_set(other) and other is self):
                made.absorb(other)
        return made

    def intersection(self, other: Value) -> Value:
        if _is_set(other) and other is self:
            return self.copy()
        made = _made(type(self), ())
        if _is_set(other) and len(other) > self.size:
            for key in self.unordered():
                if key in other:
                    made.insert(key)
            return made
        for key in cursors.in_any_order(other):
            if key in self:
                made.insert(key)
        return made

    def difference(self, other: Value) -> Value:
        if not (_is_set(other) or type(other) is dict) or self.size >> 2 > len(other):
            made = self.copy()
            made.subtract(other)
            return made
        made = _made(type(self), ())
        for key in self.unordered():
            if key not in other:
                made.insert(key)
        return made

    def symmetric_difference(self, other: Value) -> Value:
        made = _made(type(self), other)
        made.toggle(self)
        return made

    def issubset(self, other: Value) -> bool:
        whole = other if _is_set(other) else set(other)
        return self.size <= len(whole) and all(key in whole for key in self.unordered())

    def issuperset(self, other: Value) -> bool:
        return all(key in self for key in cursors.in_any_order(other))

    def isdisjoint(self, other: Value) -> bool:
        return not any(key in self for key in cursors.in_any_order(other))

    def __or__(self, other: Value) -> Value:
        return self.union(other) if _is_set(other) else NotImplemented

    def __and__(self, other: Value) -> Value:
        return self.intersection(other) if _is_set(other) else NotImplemented

    def __sub__(self, other: Value) -> Value:
        return self.difference(other) if _is_set(other) else NotImplemented

    def __xor__(self, other: Value) -> Value:
        return self.symmetric_difference(other) if _is_set(other) else NotImplemented

    def __eq__(self, other: Value) -> Value:
        return (
            self.size == len(other) and self.issubset(other) if _is_set(other) else NotImplemented
        )

    def __ne__(self, other: Value) -> Value:
        return not self == other if _is_set(other) else NotImplemented

    def __le__(self, other: Value) -> Value:
        return self.issubset(other) if _is_set(other) else NotImplemented

    def __lt__(self, other: Value) -> Value:
        return self.size < len(other) and self.issubset(other) if _is_set(other) else NotImplemented

    def __ge__(self, other: Value) -> Value:
        return other <= self if _is_set(other) else NotImplemented

    def __gt__(self, other: Value) -> Value:
        return other < self if _is_set(other) else NotImplemented


@models(set)
class Set(FrozenSet):
    def add(self, key: Item) -> None:
        self.insert(key)

    def discard(self, key: Item) -> None:
        self.delete(key)

    def remove(self, key: Item) -> None:
        if not self.delete(key):
            raise KeyError(key)

    def pop(self) -> Item:
        if self.size == 0:
            raise KeyError("pop from an empty set")
        slot = self.finger & self.mask
        while self.states[slot] != ACTIVE:
            slot = slot + 1 & self.mask
        key = self.keys[slot]
        require_repeatable(key)
        self.states[slot], self.finger = DUMMY, slot + 1
        self.size -= 1
        return key

    def clear(self) -> None:
        self.empty()

    def update(self, *others: Item) -> None:
        for other in others:
            self.absorb(other)

    def difference_update(self, *others: Item) -> None:
        for other in others:
            self.subtract(other)

    def symmetric_difference_update(self, other: Value) -> None:
        self.toggle(other)

    def intersection_update(self, other: Value) -> None:
        kept = self.intersection(other)
        self.size, self.fill, self.mask = kept.size, kept.fill, kept.mask
        self.keys, self.states, self.hashes = kept.keys, kept.states, kept.hashes

    def __ior__(self, other: Value) -> Value:
        return self.in_place(other, Set.absorb)

    def __iand__(self, other: Value) -> Value:
        return self.in_place(other, Set.intersection_update)

    def __isub__(self, other: Value) -> Value:
        return self.in_place(other, Set.subtract)

    def __ixor__(self, other: Value) -> Value:
        return self.in_place(other, Set.toggle)

    def in_place(self, other: Value, change: Value) -> Value:
        if not _is_set(other):
            return NotImplemented
        change(self, other)
        return self


def _made(cls: type, iterable: Value) -> Value:
    made = new(cls)
    made.finger = dynamic(0)
    made.empty()
    made.absorb(iterable)
    return made


@implements(set)
def from_display(iterable: Value = ()) -> Value:
    return _made(set, iterable)


@implements(frozenset)
def make_frozen_set(iterable: Value = ()) -> Value:
    return iterable if isinstance(iterable, frozenset) else _made(frozenset, iterable)
