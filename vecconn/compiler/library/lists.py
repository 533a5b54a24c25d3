"""Lists."""

from vecconn.compiler.library import cursors, sequences
from vecconn.compiler.library.primitives import (
    clear_items,
    copy_items,
    dynamic,
    fixed_item,
    fixed_keys,
    generalise,
    known,
    new_buffer,
    pick,
    set_fixed_item,
    will_write,
)
from vecconn.compiler.library.registry import Item, Value, implements, models, outlined, unchecked
from vecconn.compiler.library.sequences import as_index, span_of, within
from vecconn.compiler.library.sorting import sorted_order

# A fixed list that is longer is not read by choosing among all its items, unless they are constant.
_MOST_CHOICES = 8
_FIRST_CAPACITY = 8


class _List(sequences.Sequence):
    family = list

    def __getitem__(self, key: Value) -> Value:
        if isinstance(key, slice):
            return self.cut(key)
        return self.item_at(within(as_index(key), len(self)))

    def cut(self, key: Value) -> Value:
        return sequences.sliced(list, self, key)

    def copy(self) -> Value:
        return self.cut(slice(None))

    def __add__(self, other: Value) -> Value:
        if not isinstance(other, list):
            return NotImplemented
        if known(len(self) + len(other)):
            return [*self, *other]  # type: ignore[misc]
        return sequences.concatenated(list, self, other)

    def __mul__(self, times: Value) -> Value:
        if not sequences.is_integer(times):
            return NotImplemented
        return sequences.repeated(list, self, times)

    __rmul__ = __mul__


@models(list, fixed=True)
class FixedList(_List):
    """A list that nothing resizes. Each item has a type of its own."""

    def __len__(self) -> int:
        return len(fixed_keys(self))

    def item_at(self, position: int) -> Item:
        if known(position):
            return fixed_item(self, position)
        items = sequences.as_tuple(self)
        if len(items) > _MOST_CHOICES and not known(items):
            generalise(self)
        return pick(items, position)

    def cursor(self) -> Value:
        if cursors.are_few_names(sequences.as_tuple(self)):
            return cursors.UnrolledCursor(self.item_at, len(self), 0)
        return cursors.forwards(self)

    def cut(self, key: Value) -> Value:
        found = sequences.cut_of(sequences.as_tuple(self), key)
        return sequences.sliced(list, self, key) if found is None else [*found]

    def __setitem__(self, key: Value, item: Item) -> None:
        if not known(key):
            generalise(self)
        set_fixed_item(self, within(as_index(key), len(self)), item)


@models(list)
class List(sequences.Stored, _List):
    @outlined
    @unchecked
    def reserve(self, size: int) -> None:
        capacity = max(size, 2 * self.capacity, _FIRST_CAPACITY)
        items = new_buffer(capacity)
        copy_items(items, 0, self.items, 0, self.size)
        self.items, self.capacity = items, capacity

    @unchecked
    def resize_at(self, start: int, removed: int, added: int) -> None:
        """Replace some items by room for others."""
        size = self.size - removed + added
        if size > self.capacity:
            self.reserve(size)
        copy_items(self.items, start + added, self.items, start + removed, size - start - added)
        if removed > added:
            clear_items(self.items, size, removed - added)
        self.size = size

    @unchecked
    def append(self, item: Item) -> None:
        size = self.size
        if size == self.capacity:
            self.reserve(size + 1)
        self.items[size] = item
        self.size = size + 1

    def extend(self, iterable: Value) -> None:
        if isinstance(iterable, list):  # Perhaps this very list.
            for position in sequences.positions(iterable):
                self.append(iterable.item_at(position))  # type: ignore[attr-defined]
        else:
            for item in iterable:
                self.append(item)

    def __iadd__(self, iterable: Value) -> Value:
        self.extend(iterable)
        return self

    def __imul__(self, times: Value) -> Value:
        self[:] = self * as_index(times)
        return self

    def insert(self, index: Value, item: Item) -> None:
        position = span_of(slice(as_index(index), None), self.size)[0]
        self.resize_at(position, 0, 1)
        self.items[position] = item

    @unchecked
    def pop(self, index: Value = -1) -> Item:
        position = within(as_index(index), self.size)
        item = self.items[position]
        if known(index) and index == -1:
            clear_items(self.items, position, 1)
            self.size = position
        else:
            self.resize_at(position, 1, 0)
        return item

    def remove(self, item: Item) -> None:
        position = self.find(item)
        if position < 0:
            raise ValueError("list.remove(x): x not in list")
        self.resize_at(position, 1, 0)

    def clear(self) -> None:
        clear_items(self.items, 0, self.size)
        self.size = 0

    @unchecked
    def __setitem__(self, key: Value, item: Item) -> None:
        will_write(self)
        if not isinstance(key, slice):
            self.items[within(as_index(key), self.size)] = item
            return
        given = from_items(item)
        start, step, count = span_of(key, self.size)
        if step == 1:
            self.resize_at(start, count, len(given))
        elif count != len(given):
            raise ValueError("attempt to assign a sequence to an extended slice of another size")
        for position in range(len(given)):
            self.items[start + position * step] = given.item_at(position)

    @unchecked
    def __delitem__(self, key: Value) -> None:
        if not isinstance(key, slice):
            self.pop(key)
            return
        start, step, count = span_of(key, self.size)
        if step == 1:
            self.resize_at(start, count, 0)
            return
        for turn in range(count):
            self.resize_at(start + turn * (step - 1 if step > 0 else step), 1, 0)

    @unchecked
    def reverse(self) -> None:
        will_write(self)
        items, last = self.items, self.size - 1
        for position in range(self.size // 2):
            items[position], items[last - position] = items[last - position], items[position]

    @unchecked
    def sort(self, *, key: Item = None, reverse: Value = False) -> None:
        items = keys = from_items(self)
        if key is not None:
            keys = [key(item) for item in items]

        def precedes(a: int, b: int) -> Value:
            if reverse:
                return keys.item_at(b) < keys.item_at(a)
            return keys.item_at(a) < keys.item_at(b)

        order = sorted_order(len(items), precedes)
        if self.size != len(items):
            raise ValueError("list modified during sort")
        will_write(self)
        for position in range(self.size):
            self.items[position] = items.item_at(order[position])


def fill(empty: Value, items: tuple[Item, ...]) -> None:
    """Make a new list hold these items."""
    empty.size = empty.capacity = dynamic(len(items))
    empty.items = new_buffer(len(items))
    for position in sequences.indices(len(items)):
        empty.items[position] = items[position]


def from_items(iterable: Value) -> Value:
    """A list that is not fixed."""
    if isinstance(iterable, (list, tuple)) and not (known(len(iterable)) and len(iterable) == 0):
        return sequences.concatenated(list, iterable, ())
    made = sequences.with_room(list, _FIRST_CAPACITY)
    made.size = 0
    made.extend(iterable)
    return made


@implements(list)
def make_list(iterable: Value = ()) -> Value:
    if sequences.has_fixed_length(iterable) and len(iterable) <= _MOST_CHOICES:
        return [*iterable]
    return from_items(iterable)
