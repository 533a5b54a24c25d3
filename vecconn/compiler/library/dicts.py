"""Dicts, and their subclasses in `collections`."""

from collections import Counter, OrderedDict, defaultdict
from typing import NoReturn

import numpy as np

from vecconn.compiler.library import cursors, sequences
from vecconn.compiler.library.hashing import hash_of
from vecconn.compiler.library.primitives import (
    clear_items,
    copy_items,
    dynamic,
    fixed_item,
    fixed_keys,
    generalise,
    joined,
    known,
    new,
    new_buffer,
    new_memory,
    pick,
    refuse,
    set_fixed_item,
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
from vecconn.compiler.schema.forms import DELETED, first_slot

KEYS, VALUES, ITEMS = "keys", "values", "items"
_NO_DEFAULT = object()


@struct("part")
class DictCursor(cursors.Cursor):
    entries: Value
    part: str
    position: int
    direction: int
    size: int

    @unchecked
    def step(self) -> Value:
        entries, position = self.entries, self.position
        if len(entries) != self.size:
            raise RuntimeError("dictionary changed size during iteration")
        while 0 <= position < entries.extent():
            if entries.is_used(position):
                onward = position + self.direction
                following = DictCursor(entries, self.part, onward, self.direction, self.size)
                return entries.part_at(self.part, position), following
            position += self.direction
        return cursors.DONE


@struct("part")
class View:
    entries: Value
    part: str

    def __len__(self) -> int:
        return len(self.entries)

    def cursor(self) -> Value:
        entries, part, keys = self.entries, self.part, fixed_keys(self.entries)
        if keys is not None and cursors.are_few_names(keys):
            return cursors.UnrolledCursor(lambda at: entries.part_at(part, at), len(keys), 0)
        return DictCursor(self.entries, self.part, dynamic(0), 1, len(self.entries))

    def backwards(self) -> Value:
        return DictCursor(self.entries, self.part, self.entries.extent() - 1, -1, len(self.entries))

    def __contains__(self, item: Item) -> bool:
        return item in (self.entries if self.part == KEYS else self.cursor())

    def __eq__(self, other: Value) -> Value:
        is_like_a_set = isinstance(other, (set, frozenset)) or (
            isinstance(other, View) and other.part == KEYS
        )
        if self.part != KEYS or not is_like_a_set:
            self.__and__(other)
        return len(self) == len(other) and all(key in other for key in self.cursor())

    def __ne__(self, other: Value) -> Value:
        return not self == other

    def __and__(self, other: Item) -> NoReturn:
        refuse("this operator on a view of a dict does not compile.", "Convert it with `set()`.")

    __or__ = __sub__ = __xor__ = __le__ = __ge__ = __lt__ = __gt__ = __and__
    __rand__ = __ror__ = __rsub__ = __rxor__ = __and__


class Mapping:
    """The methods that only read. Entries are numbered in order, with gaps where deleted."""

    def __len__(self) -> int:
        raise NotImplementedError

    def find(self, key: Item) -> int:
        """The position of a key, or -1."""
        raise NotImplementedError

    def key_at(self, position: int) -> Item:
        raise NotImplementedError

    def value_at(self, position: int) -> Item:
        raise NotImplementedError

    def part_at(self, part: str, position: int) -> Item:
        if part == ITEMS:
            return self.key_at(position), self.value_at(position)
        return self.key_at(position) if part == KEYS else self.value_at(position)

    def keys(self) -> Value:
        return View(self, KEYS)

    def values(self) -> Value:
        return View(self, VALUES)

    def items(self) -> Value:
        return View(self, ITEMS)

    def cursor(self) -> Value:
        return self.keys().cursor()

    def backwards(self) -> Value:
        return self.keys().backwards()

    def __contains__(self, key: Item) -> bool:
        return self.find(key) >= 0

    def missing(self, key: Item) -> Item:
        raise KeyError(key)

    def __getitem__(self, key: Item) -> Item:
        position = self.find(key)
        return self.value_at(position) if position >= 0 else self.missing(key)

    def get(self, key: Item, default: Item = None) -> Item:
        position = self.find(key)
        return self.value_at(position) if position >= 0 else default

    def __eq__(self, other: Value) -> Value:
        if not isinstance(other, dict):
            return NotImplemented
        if type(self) is type(other) and isinstance(other, (Counter, OrderedDict)):
            refuse("`==` on these dicts does not compile.", "Convert them with `dict()` first.")
        if len(self) != len(other):
            return False
        for key, value in self.items():
            if key not in other or not matches(value, other[key]):
                return False
        return True

    def __ne__(self, other: Value) -> Value:
        return not self == other if isinstance(other, dict) else NotImplemented

    def __or__(self, other: Value) -> Value:
        if not isinstance(other, dict):
            return NotImplemented
        if type(self) is not dict or type(other) is not dict:
            refuse("`|` on these dicts does not compile.", "Use `update`.")
        return {**self, **other}


@models(dict, fixed=True)
class FixedDict(Mapping):
    """A dict whose keys are constants and stay. Each value has a type of its own."""

    def __len__(self) -> int:
        return len(fixed_keys(self))

    def extent(self) -> int:
        return len(self)

    def is_used(self, position: int) -> bool:
        return True

    def find(self, key: Value) -> int:
        hash_of(key)  # For the error, if it has none.
        keys = fixed_keys(self)
        for position in sequences.indices(len(keys)):
            if matches(keys[position], key):
                return position
        return -1

    def key_at(self, position: int) -> Item:
        return pick(fixed_keys(self), position)

    def value_at(self, position: int) -> Item:
        if known(position):
            return fixed_item(self, position)
        values: tuple[Item, ...] = ()
        for each in sequences.indices(len(self)):
            values = joined(values, (fixed_item(self, each),))
        return pick(values, position)

    def __setitem__(self, key: Item, value: Item) -> None:
        if not known(key) or self.find(key) < 0:
            generalise(self)
        set_fixed_item(self, self.find(key), value)

    def copy(self) -> Value:
        return {**self}


@models(dict)
class Dict(Mapping):
    """`slots` is a hash table of positions from 1. `used` counts deleted entries too."""

    size: int
    used: int
    capacity: int
    mask: int
    slots: Memory
    hashes: Memory
    stored_keys: Buffer
    stored_values: Buffer
    factory: Item

    def __len__(self) -> int:
        return self.size

    def extent(self) -> int:
        return self.used

    def is_used(self, position: int) -> bool:
        return bool(self.hashes[position] != DELETED)

    def key_at(self, position: int) -> Item:
        return self.stored_keys[position]

    def value_at(self, position: int) -> Item:
        return self.stored_values[position]

    @unchecked
    def look_up(self, key: Item, hashed: int) -> int:
        slot = first_slot(hashed, self.mask)
        while (position := int(self.slots[slot]) - 1) >= 0:
            if self.hashes[position] == hashed and matches(self.stored_keys[position], key):
                break
            slot = slot + 1 & self.mask
        return position

    def find(self, key: Item) -> int:
        return self.look_up(key, hash_of(key))

    @unchecked
    def enter(self, hashed: int, position: int) -> None:
        slot = first_slot(hashed, self.mask)
        while self.slots[slot]:
            slot = slot + 1 & self.mask
        self.slots[slot], self.hashes[position] = position + 1, hashed

    @unchecked
    def allocate(self, capacity: int) -> None:
        """`capacity` is a power of two."""
        self.capacity, self.mask, self.used = capacity, 2 * capacity - 1, dynamic(0)
        self.slots, self.hashes = new_memory(np.int64, 2 * capacity), new_memory(np.int64, capacity)
        self.stored_keys, self.stored_values = new_buffer(capacity), new_buffer(capacity)
        clear_items(self.slots, 0, 2 * capacity)

    @outlined
    @unchecked
    def rebuild(self) -> None:
        keys, values, hashes, used = self.stored_keys, self.stored_values, self.hashes, self.used
        capacity = 4
        while capacity < self.size + self.size // 2 + 1:
            capacity *= 2
        self.allocate(capacity)
        for position in range(used):
            if hashes[position] != DELETED:
                copy_items(self.stored_keys, self.used, keys, position, 1)
                copy_items(self.stored_values, self.used, values, position, 1)
                self.enter(int(hashes[position]), self.used)
                self.used += 1

    @unchecked
    def __setitem__(self, key: Item, value: Item) -> None:
        will_write(self)
        hashed = hash_of(key)
        position = self.look_up(key, hashed)
        if position < 0:
            if self.used == self.capacity:
                self.rebuild()
            position = self.used
            self.enter(hashed, position)
            self.stored_keys[position] = key
            self.used += 1
            self.size += 1
        self.stored_values[position] = value

    def take(self, position: int) -> Item:
        value = self.stored_values[position]
        self.hashes[position] = DELETED
        clear_items(self.stored_keys, position, 1)
        clear_items(self.stored_values, position, 1)
        self.size -= 1
        return value

    def pop(self, key: Item, default: Item = _NO_DEFAULT) -> Item:
        position = self.find(key) if self.size else -1
        if position >= 0:
            return self.take(position)
        if default is _NO_DEFAULT:
            raise KeyError(key)
        return default

    def __delitem__(self, key: Item) -> None:
        hash_of(key)
        self.pop(key)

    def popitem(self, last: Value = True) -> Value:
        for key in self.backwards() if last else self.cursor():
            return key, self.pop(key)
        raise KeyError("popitem(): dictionary is empty")

    def setdefault(self, key: Item, default: Item = None) -> Item:
        position = self.find(key)
        if position >= 0:
            return self.stored_values[position]
        self[key] = default
        return default

    def clear(self) -> None:
        self.size = 0
        self.allocate(dynamic(1))

    def update(self, other: Value = (), /, **named: Item) -> None:
        copy_entries(other, self)
        copy_entries(named, self)

    def __ior__(self, other: Value) -> Value:
        self.update(other)
        return self

    def copy(self) -> Value:
        made = empty(type(self), self.factory)
        for key, value in self.items():
            made[key] = value
        return made

    @classmethod
    def fromkeys(cls, keys: Value, value: Item = None) -> Value:
        made = empty(cls)
        for key in keys:
            made[key] = value
        return made


@models(defaultdict)
class DefaultDict(Dict):
    def missing(self, key: Item) -> Item:
        if self.factory is None:
            raise KeyError(key)
        self[key] = value = self.factory()
        return value


@models(OrderedDict)
class Ordered(Dict):
    def move_to_end(self, key: Item) -> None:
        position = self.find(key)
        if position < 0:
            raise KeyError(key)
        stored = self.key_at(position)
        self[stored] = self.take(position)


@models(Counter)
class Counts(Dict):
    def missing(self, key: Item) -> Item:
        return 0

    def __delitem__(self, key: Item) -> None:
        self.pop(key, None)

    def update(self, other: Value = ()) -> None:  # type: ignore[override]
        if isinstance(other, dict):
            for key, count in other.items():
                self[key] = self[key] + count if key in self else count
        else:
            for key in other:
                self[key] += 1

    def total(self) -> Value:
        return sum(self.values())

    def most_common(self, count: Value = None) -> Value:
        ordered = sorted(self.items(), key=lambda entry: entry[1], reverse=True)
        return ordered if count is None else ordered[: max(count, 0)]


def copy_entries(source: Value, target: Value) -> None:
    """From a dict, or from pairs."""
    if isinstance(source, dict) and fixed_keys(source) is not None:
        for key in fixed_keys(source):
            target[key] = source[key]
    else:
        for key, value in source.items() if isinstance(source, dict) else source:
            target[key] = value


def _start(made: Value, factory: Item, capacity: int) -> None:
    made.size, made.factory = dynamic(0), factory
    made.allocate(dynamic(capacity))


def empty(cls: type, factory: Item = None) -> Value:
    made = new(cls)
    _start(made, factory, 4)
    return made


def fill(made: Value, keys: tuple[Item, ...], values: tuple[Item, ...]) -> None:
    """Make a new dict hold these entries."""
    _start(made, None, 4 if len(keys) <= 4 else 8)
    for position in sequences.indices(len(keys)):
        made[keys[position]] = values[position]


def fixed(**entries: Item) -> Value:
    """A fixed dict, even if it is empty."""
    return entries


def from_keys_and_values(keys: tuple[Item, ...], values: tuple[Item, ...]) -> Value:
    made = new(dict)
    fill(made, keys, values)
    return made


def merged(first: Value, second: Value) -> Value:
    if not isinstance(second, dict):
        raise TypeError(f"'{type(second).__name__}' object is not a mapping")
    made = empty(dict)
    made.update(first)
    made.update(second)
    return made


def _from(cls: type, factory: Item, entries: Value, named: Value) -> Value:
    made = empty(cls, factory)
    made.update(entries, **named)
    return made


@implements(dict)
def make_dict(entries: Value = (), /, **named: Item) -> Value:
    if fixed_keys(entries) is not None and isinstance(entries, dict):
        return {**entries, **named}
    only_named = known(entries) and len(named) > 0 and entries == ()
    return {**named} if only_named else _from(dict, None, entries, named)


@implements(defaultdict)
def make_default_dict(factory: Item = None, entries: Value = (), /, **named: Item) -> Value:
    return _from(defaultdict, factory, entries, named)


@implements(OrderedDict)
def make_ordered(entries: Value = (), /, **named: Item) -> Value:
    return _from(OrderedDict, None, entries, named)


@implements(Counter)
def make_counter(items: Value = ()) -> Value:
    made = empty(Counter)
    made.update(items)
    return made
