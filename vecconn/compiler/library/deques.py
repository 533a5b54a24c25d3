"""`collections.deque`, as a ring."""

from collections import deque

from vecconn.compiler.library import cursors, sequences
from vecconn.compiler.library.primitives import (
    clear_items,
    copy_items,
    dynamic,
    new_buffer,
    will_write,
)
from vecconn.compiler.library.registry import (
    Item,
    Value,
    implements,
    models,
    outlined,
    struct,
    unchecked,
)
from vecconn.compiler.library.sequences import as_index, within


@struct()
class DequeCursor(cursors.Cursor):
    ring: Value
    position: int
    direction: int
    changes: int

    @unchecked
    def step(self) -> Value:
        ring, position = self.ring, self.position
        if ring.changes != self.changes:
            raise RuntimeError("deque mutated during iteration")
        if not 0 <= position < ring.size:
            return cursors.DONE
        following = DequeCursor(ring, position + self.direction, self.direction, self.changes)
        return ring.item_at(position), following


@models(deque)
class Deque(sequences.Stored):
    """`limit` is -1 where there is no `maxlen`. `changes` lets a loop notice them."""

    family = deque
    start: int
    limit: int
    changes: int

    @property
    def maxlen(self) -> int | None:
        return None if self.limit < 0 else self.limit

    @unchecked
    def slot(self, position: int) -> int:
        slot = self.start + position
        return slot - self.capacity if slot >= self.capacity else slot

    def item_at(self, position: int) -> Item:
        return self.items[self.slot(position)]

    def cursor(self) -> Value:
        return DequeCursor(self, dynamic(0), 1, self.changes)

    def backwards(self) -> Value:
        return DequeCursor(self, self.size - 1, -1, self.changes)

    def __getitem__(self, index: Value) -> Item:
        return self.item_at(within(as_index(index), self.size))

    def __setitem__(self, index: Value, item: Item) -> None:
        will_write(self)
        self.items[self.slot(within(as_index(index), self.size))] = item

    @outlined
    @unchecked
    def grow(self) -> None:
        capacity, tail = max(2 * self.capacity, 4), self.capacity - self.start
        items = new_buffer(capacity)
        copy_items(items, 0, self.items, self.start, tail)
        copy_items(items, tail, self.items, 0, self.start)
        self.items, self.capacity, self.start = items, capacity, 0

    @unchecked
    def lengthen(self) -> None:
        if self.size == self.capacity:
            self.grow()
        self.size += 1
        self.changes += 1

    @unchecked
    def append(self, item: Item) -> None:
        self.lengthen()
        self.items[self.slot(self.size - 1)] = item
        if self.size > self.limit >= 0:
            self.popleft()

    @unchecked
    def appendleft(self, item: Item) -> None:
        self.lengthen()
        self.start = self.slot(self.capacity - 1)
        self.items[self.start] = item
        if self.size > self.limit >= 0:
            self.pop()

    @unchecked
    def take(self, position: int) -> Item:
        if self.size == 0:
            raise IndexError("pop from an empty deque")
        slot = self.slot(position)
        item = self.items[slot]
        clear_items(self.items, slot, 1)
        self.size -= 1
        self.changes += 1
        return item

    def pop(self) -> Item:
        return self.take(self.size - 1)

    def popleft(self) -> Item:
        item = self.take(0)
        self.start = self.slot(1)
        return item

    def extend(self, iterable: Value) -> None:
        for item in list(iterable) if isinstance(iterable, deque) else iterable:
            self.append(item)

    def extendleft(self, iterable: Value) -> None:
        for item in list(iterable) if isinstance(iterable, deque) else iterable:
            self.appendleft(item)

    def __iadd__(self, iterable: Value) -> Value:
        self.extend(iterable)
        return self

    def clear(self) -> None:
        while self.size:
            self.pop()

    def rotate(self, steps: Value = 1) -> None:
        count = as_index(steps)
        if self.size > 1:
            self.changes += 1
            for _ in range(count % self.size):
                self.appendleft(self.pop())

    def reverse(self) -> None:
        self.changes += 1
        for position in range(self.size // 2):
            self[position], self[~position] = self[~position], self[position]

    def __delitem__(self, index: Value) -> None:
        for position in range(within(as_index(index), self.size), self.size - 1):
            self[position] = self[position + 1]
        self.pop()

    def remove(self, item: Item) -> None:
        del self[self.index(item)]

    def insert(self, index: Value, item: Item) -> None:
        if self.size == self.limit:
            raise IndexError("deque already at its maximum size")
        place = sequences.span_of(slice(as_index(index), None), self.size)[0]
        self.append(item)
        for position in range(self.size - 1, place, -1):
            self[position] = self[position - 1]
        self[place] = item

    def copy(self) -> Value:
        return make_deque(self, self.maxlen)


@implements(deque)
def make_deque(iterable: Value = (), maxlen: Value = None) -> Value:
    if maxlen is not None and maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    made = sequences.with_room(deque, 0)
    made.start = made.changes = dynamic(0)
    made.limit = -1 if maxlen is None else as_index(maxlen)
    made.extend(iterable)
    return made
