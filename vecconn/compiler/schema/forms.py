"""Python's containers, strings, arrays and generators as the fields of the library's models.

Typing a live value, writing it to memory and reading it back all go through these forms.
"""

import ctypes
import dataclasses
import enum
import hashlib
import random
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from vecconn.compiler.schema import spelling
from vecconn.compiler.world import MISSING
from vecconn.core.objects import NUMBERS, is_global_stream, is_plain_class, is_table, own_attributes
from vecconn.core.seeding import (
    STREAM_WORDS,
    TWISTER_WORDS,
    generator_of,
    legacy_generator_of,
    python_generator_of,
    stream_of,
    twister_of,
)

DICTS = (dict, defaultdict, Counter, OrderedDict)
SETS = (set, frozenset)
# A tuple up to this length is held in registers, and a longer one on the heap.
LONGEST_TUPLE = 64
# A string of up to this many ASCII characters is spelt out in its code.
SHORT_TEXT = 9
# The hash of a deleted entry. Python never gives it.
DELETED = -1
EMPTY, ACTIVE, DUMMY = range(3)
LINEAR_PROBES = 9
# The fields of one of the library's models, or the attributes of a user's object.
Parts = Mapping[str, Any]


class Numbers(NamedTuple):
    """Memory of plain numbers. Equal `owner`s mean the same memory."""

    array: np.ndarray
    owner: object


class Items(NamedTuple):
    """A buffer. Entries that are `MISSING` hold nothing. That of an array has an `owner`."""

    values: Sequence[object]
    owner: object = None


class StoredNumbers(Protocol):
    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        """An array of Python's own, which shares memory with other views as the original did."""


def is_record(value: object) -> bool:
    """Whether compiled code keeps this value on the heap."""
    cls = type(value)
    if isinstance(value, tuple):
        return cls is tuple and len(value) > LONGEST_TUPLE
    return cls in (list, deque, *DICTS, *SETS) or is_plain_class(cls)


# Strings, arrays and other structs.


def text_code(text: str) -> int:
    """One word that tells most strings apart. The library's `code_of` gives the same."""
    code = 0
    if len(text) <= SHORT_TEXT and all(0 < ord(character) < 128 for character in text):
        for character in text:
            code = code << 7 | ord(character)
        return code
    for character in text:
        code = (code * 1_000_003 + ord(character) + 1) % 2**64
    return code % 2**62 - 2**63


def text_characters(text: str) -> list[int]:
    return [len(text), *map(ord, text)]


class ShortStrings:
    """Stands for the class of the arrays that `spelling` is about."""


def model_key(value: object) -> type:
    """What the library's model of a value is registered under."""
    is_spelt = isinstance(value, np.ndarray) and spelling.width_of(value.dtype)
    return ShortStrings if is_spelt else bytes if isinstance(value, bytes) else type(value)


def numbers_of(array: np.ndarray) -> np.ndarray:
    """The memory of a packed array."""
    items = array.ravel("K")
    return spelling.spelt(items) if spelling.width_of(array.dtype) else items


def _array_parts(array: np.ndarray) -> tuple[object, ...]:
    base = array
    while isinstance(base.base, np.ndarray) and base.base.dtype == array.dtype:
        base = base.base
    size = array.itemsize
    if not (base.flags.forc and base.flags.aligned) or any(each % size for each in array.strides):
        base = array = array.copy()
    offset = (array.ctypes.data - base.ctypes.data) // size if array.size else 0
    strides = tuple(each // size for each in array.strides)
    if array.flags.c_contiguous:
        strides = contiguous_strides(array.shape)
    memory = (
        Items(list(base.ravel("K")), base)
        if base.dtype == object
        else Numbers(numbers_of(base), base)
    )
    return memory, offset, array.shape, strides


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def struct_parts(value: object) -> tuple[object, ...] | None:
    """The fields of a value that the library models with a struct."""
    match value:
        case str() if type(value) in (str, np.str_):
            return text_code(value), Numbers(np.array(text_characters(value), np.uint32), value)
        case np.ndarray() if type(value) is np.ndarray:
            if spelling.width_of(value.dtype):
                return *_array_parts(value), value.dtype
            usable = value.dtype.type in (*NUMBERS, np.object_) and value.dtype.isnative
            return _array_parts(value) if usable else None
        case bytes():
            return (value.decode("latin-1"),)
        case range() | slice():
            return value.start, value.stop, value.step
        case types.MethodType() if not is_global_stream(value.__self__):
            return value.__func__, value.__self__
        case np.random.Generator() if type(value.bit_generator) is np.random.PCG64:
            return (Numbers(np.array(stream_of(value), np.uint64), value),)
    if is_table(value):
        from vecconn.compiler.schema import tables

        return tables.parts_of(value)
    if type(value) in (np.random.RandomState, random.Random) and not is_global_stream(value):
        words = twister_of(value)  # type: ignore[arg-type]
        return None if words is None else (Numbers(words, value),)
    return None


def read_struct_parts(value: object, _: None) -> tuple[object, ...] | None:
    """As a reader for a `World`."""
    return struct_parts(value)


def _text(code: int, characters: StoredNumbers) -> str:
    length = int(characters.view(0, (1,), (1,))[0])
    return "".join(map(chr, characters.view(1, (length,), (1,)).tolist()))


def _array(
    data: StoredNumbers, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    return data.view(offset, shape, strides)


def _strings(
    data: StoredNumbers,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[np.generic],
) -> np.ndarray:
    return spelling.strings(data.view(offset, shape, strides), dtype)


def _bytes(text: str) -> bytes:
    return text.encode("latin-1")


def _generator(words: StoredNumbers) -> np.random.Generator:
    return generator_of(words.view(0, (STREAM_WORDS,), (1,)))


def _legacy_generator(words: StoredNumbers) -> np.random.RandomState:
    return legacy_generator_of(words.view(0, (TWISTER_WORDS,), (1,)))


def _python_generator(words: StoredNumbers) -> random.Random:
    return python_generator_of(words.view(0, (TWISTER_WORDS,), (1,)))


# By `model_key`, what builds a value from its struct's fields. A cached kernel finds these by name.
BUILDERS: dict[type, Callable[..., object]] = {
    str: _text,
    np.ndarray: _array,
    ShortStrings: _strings,
    bytes: _bytes,
    range: range,
    slice: slice,
    types.MethodType: types.MethodType,
    np.random.Generator: _generator,
    np.random.RandomState: _legacy_generator,
    random.Random: _python_generator,
}


# Hashes. Python's own are kept where they are the same in every process.


class _Hashed(NamedTuple):
    value: int

    def __hash__(self) -> int:
        return self.value


def name_hash(name: str) -> int:
    """For constants such as None and the members of enums."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())


def has_generated_hash(cls: type) -> bool:
    code = getattr(cls.__hash__, "__code__", None)
    return dataclasses.is_dataclass(cls) and code is not None and code.co_filename == "<string>"


def _stand_in(key: Any) -> object:
    if isinstance(key, str):
        return _Hashed(text_code(str.__str__(key)))
    if type(key).__hash__ is enum.Enum.__hash__ and not isinstance(key, int):
        return _Hashed(name_hash(key._name_))
    if isinstance(key, tuple):
        return tuple(map(_stand_in, key))
    if isinstance(key, frozenset):
        return frozenset(map(_stand_in, key))
    if has_generated_hash(type(key)):
        hashed = (f for f in dataclasses.fields(key) if (f.compare if f.hash is None else f.hash))
        return tuple(_stand_in(getattr(key, field.name)) for field in hashed)
    if (
        isinstance(key, bytes | None)
        or callable(key)
        or type(key).__hash__ is object.__hash__
        or key != key
    ):
        return _Hashed(0)
    return key


def stable_hash(key: object) -> int:
    """What the library's `hash_of` gives."""
    return hash(_stand_in(key))


# Containers.


class SetTable:
    """A set with its hash table, which decides the order of iteration.

    Attributes:
        states: `EMPTY`, `ACTIVE` or `DUMMY` for each slot.
        keys: The keys of the active slots, in order.
        finger: Where `pop` goes on.
    """

    def __init__(self, cls: type, states: list[int], keys: list[object], finger: int) -> None:
        self.cls, self.states, self.keys, self.finger = cls, states, keys, finger


class TabledSet(NamedTuple):
    """A set that came from compiled code, and the table that it had there."""

    items: object
    table: SetTable


# By the `id` of each set.
SetTables = dict[int, TabledSet]


class _SetObject(ctypes.Structure):
    """CPython's `PySetObject`, after the header that all objects have."""

    _fields_ = [
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("table", ctypes.POINTER(ctypes.c_ssize_t)),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
    ]


def _probes(hashed: int, mask: int) -> Iterator[int]:
    perturbation = hashed % 2**64
    slot = perturbation & mask
    while True:
        yield from range(slot, slot + (LINEAR_PROBES + 1 if slot + LINEAR_PROBES <= mask else 1))
        perturbation >>= 5
        slot = (slot * 5 + 1 + perturbation) & mask


def table_of(items: set[object] | frozenset[object]) -> SetTable:
    raw = _SetObject.from_address(id(items) + object.__basicsize__)
    entries = raw.table[: 2 * (raw.mask + 1)]
    states = [
        EMPTY if not key else DUMMY if hashed == DELETED else ACTIVE
        for key, hashed in zip(entries[::2], entries[1::2], strict=True)
    ]
    if all(stable_hash(key) == hash(key) for key in items):
        return SetTable(type(items), states, list(items), raw.finger)
    # Compiled code hashes these keys its own way, and lets nobody see their order.
    placed: dict[int, object] = {}
    for key in items:
        placed[next(at for at in _probes(stable_hash(key), raw.mask) if at not in placed)] = key
    states = [ACTIVE if slot in placed else EMPTY for slot in range(len(states))]
    return SetTable(type(items), states, [placed[slot] for slot in sorted(placed)], 0)


def set_of(table: SetTable) -> object:
    return table.cls(table.keys)


def _words(values: Iterable[int], dtype: type = np.int64) -> Numbers:
    array: np.ndarray = np.array(list(values), dtype)
    return Numbers(array, array)


def set_parts(table: SetTable) -> Parts:
    remaining = iter(table.keys)
    keys = [next(remaining) if state == ACTIVE else MISSING for state in table.states]
    return {
        "size": len(table.keys),
        "fill": len(keys) - table.states.count(EMPTY),
        "mask": len(keys) - 1,
        "finger": table.finger,
        "keys": Items(keys),
        "states": _words(table.states, np.int8),
        "hashes": _words(DELETED if key is MISSING else stable_hash(key) for key in keys),
    }


def _dict_parts(entries: dict[object, object]) -> Parts:
    hashes = list(map(stable_hash, entries))
    slots = [0] * (1 << (2 * len(hashes)).bit_length())
    for position, hashed in enumerate(hashes):
        slot = first_slot(hashed, len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) % len(slots)
        slots[slot] = position + 1
    return {
        **dict.fromkeys(("size", "used", "capacity"), len(hashes)),
        "mask": len(slots) - 1,
        "slots": _words(slots),
        "hashes": _words(hashes),
        "stored_keys": Items(list(entries)),
        "stored_values": Items(list(entries.values())),
        "factory": getattr(entries, "default_factory", None),
    }


def first_slot(hashed: int, mask: int) -> int:
    """Where a dict looks first. The library compiles this too."""
    return (hashed ^ hashed >> 7 ^ hashed >> 29) & mask


def record_parts(value: object) -> Parts:
    match value:
        case list() | tuple():
            return {"size": len(value), "capacity": len(value), "items": Items(value)}
        case deque():
            limit = -1 if value.maxlen is None else value.maxlen
            return {**record_parts(list(value)), "start": 0, "limit": limit, "changes": 0}
        case dict():
            return _dict_parts(value)
        case set() | frozenset():
            return set_parts(table_of(value))
    return own_attributes(value)


def _listed(numbers: StoredNumbers, count: int) -> list[int]:
    return numbers.view(0, (count,), (1,)).tolist()


def stored_table(cls: type, parts: Parts) -> SetTable:
    states = _listed(parts["states"], parts["mask"] + 1)
    keys = [parts["keys"][slot] for slot, state in enumerate(states) if state == ACTIVE]
    return SetTable(cls, states, keys, parts["finger"])


def stored_items(parts: Parts) -> list[object]:
    """Of a list, a long tuple or a deque."""
    start, capacity = parts.get("start", 0), parts["capacity"]
    return [parts["items"][(start + index) % capacity] for index in range(parts["size"])]


def stored_entries(parts: Parts) -> Iterator[tuple[object, object]]:
    for position, hashed in enumerate(_listed(parts["hashes"], parts["used"])):
        if hashed != DELETED:
            yield parts["stored_keys"][position], parts["stored_values"][position]
