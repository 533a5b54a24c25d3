"""From compiled code's memory to Python objects."""

import contextlib
import ctypes
import struct
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from vecconn.compiler.native import arenas
from vecconn.compiler.schema import forms, nodes
from vecconn.compiler.schema.nodes import Node, Words
from vecconn.compiler.world import MISSING
from vecconn.core.objects import GENERATORS

# As deep as a linked list may be that fits an env's heap.
_FRAMES = 10**7
# What `lend` is given for the generator at `own_stream`.
OWN_GENERATOR = object()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def words_at(address: int, count: int) -> Sequence[int]:
    return (ctypes.c_uint64 * count).from_address(address)  # type: ignore[return-value]


def numbers_at(address: int, element: type, count: int) -> np.ndarray:
    """A copy."""
    size = count * np.dtype(element).itemsize
    return np.frombuffer(bytearray(ctypes.string_at(address, size)), element)


def chunks_of(newest: int) -> Iterator[int]:
    while newest:
        previous = words_at(newest, 1)[arenas.PREVIOUS]
        yield newest
        newest = previous


def number_of(cls: type, word: int) -> object:
    if cls is int:
        return word - (word >> 63 << 64)
    if cls is float:
        return struct.unpack("d", word.to_bytes(8, "little"))[0]
    if cls in (bool, np.bool_):
        return cls(word & 255)
    return np.frombuffer(word.to_bytes(8, "little"), cls)[0]


class Reader:
    """Makes one Python object for each object in memory, however many refer to it.

    Args:
        constants: By address, the objects and arrays that were written to the pool.
        heap: The newest chunk of the env's heap.
        lend: Gives what is to stand for a constant, such as a copy of it.

    Attributes:
        own_stream: The address of the env's `np_random`.
        tables: By the `id` of each set that was made, the set and its hash table.
    """

    def __init__(
        self,
        constants: Mapping[int, object],
        heap: int = 0,
        lend: Callable[[object], object] = lambda constant: constant,
    ) -> None:
        self._constants, self._lend = constants, lend
        self._chunks = [(at, words_at(at, 2)[arenas.END]) for at in chunks_of(heap)]
        self.own_stream = 0
        self.made: dict[int, object] = {}
        self._blocks: dict[int, np.ndarray] = {}
        self._views: dict[object, np.ndarray] = {}
        self.tables: forms.SetTables = {}

    def read(self, node: Node, words: Words) -> object:
        match node:
            case nodes.Scalar(cls):
                return number_of(cls, words[0])
            case nodes.Same(value):
                return self._lend(value)
            case nodes.Choice(members):
                return members[words[0]]
            case nodes.Numbers(element):
                return _StoredNumbers(self, words[0], element)
            case nodes.Pointer(record) if record.cls is None:
                return _StoredItems(self, words[0], record)
            case nodes.Pointer(record):
                return self._object(record, words[0])
            case nodes.Either(alternatives):
                (held,) = [each for each in alternatives if each.tag == words[0] % 2**32]
                return self.read(held.node, tuple(words[at] for at in held.positions))
        assert isinstance(node, nodes.Composite)
        if node.cls is np.random.Generator and words[0] == self.own_stream:
            return self._lend(OWN_GENERATOR)
        if node.cls in GENERATORS and words[0] in self._constants:
            return self._lend(self._constants[words[0]])
        if node.cls in GENERATORS and words[0] in self.made:
            return self.made[words[0]]
        items, start = [], 0
        for item in node.items:
            items.append(self.read(item, words[start : start + item.width]))
            start += item.width
        value = node.build(*items) if node.build else tuple.__new__(node.cls, items)
        if node.cls in GENERATORS:
            self.made[words[0]] = value
        return value

    def fields(self, record: nodes.Record, address: int) -> dict[str, object]:
        words, offsets = words_at(address, record.shape.words), record.shape.offsets
        found = {}
        for name, node in record.fields.items():
            found[name] = self.read(node, tuple([words[at] for at in offsets[name]]))
        return found

    def _object(self, record: nodes.Record, address: int) -> object:
        if address in self._constants:
            return self._lend(self._constants[address])
        if address in self.made:
            return self.made[address]
        cls = record.cls
        assert cls is not None
        if cls in (tuple, deque, *forms.SETS):
            return self._sealed(cls, self.fields(record, address), address)
        self.made[address] = made = cls.__new__(cls)  # type: ignore[call-overload]
        parts = self.fields(record, address)
        if cls is list:
            made.extend(parts.values() if record.keys else forms.stored_items(parts))
        elif cls in forms.DICTS and record.keys is not None:
            made.update(zip(record.keys, parts.values(), strict=True))
        elif cls in forms.DICTS:
            for key, value in forms.stored_entries(parts):
                made[key] = value
            if parts["factory"] is not None:
                made.default_factory = parts["factory"]
        else:
            for name, value in parts.items():
                if value is not MISSING:
                    object.__setattr__(made, name, value)
        return made

    def _sealed(self, cls: type, parts: forms.Parts, address: int) -> object:
        """A container that needs its fields, or even its items, before it can be made."""
        if cls is deque:
            self.made[address] = ring = deque[object](
                maxlen=None if parts["limit"] < 0 else parts["limit"]
            )
            ring.extend(forms.stored_items(parts))
        elif cls is tuple:
            self.made[address] = tuple(forms.stored_items(parts))
        else:
            table = forms.stored_table(cls, parts)
            self.made[address] = made = forms.set_of(table)
            self.tables[id(made)] = forms.TabledSet(made, table)
        return self.made[address]

    def view(
        self,
        address: int,
        element: type,
        offset: int,
        shape: tuple[int, ...],
        steps: tuple[int, ...],
    ) -> np.ndarray:
        key = address, offset, shape, steps
        if 0 in shape:
            return np.zeros(shape, element)
        if key not in self._views:
            size = np.dtype(element).itemsize
            reach = offset + sum(
                max(0, step * (n - 1)) for n, step in zip(shape, steps, strict=True)
            )
            block = self._block(address, element, reach + 1)
            strides = [step * size for step in steps]
            self._views[key] = np.ndarray(shape, element, block, offset * size, strides)
        return self._views[key]

    def objects_at(self, address: int, item_at: Callable[[int], object], least: int) -> np.ndarray:
        """All the items of an array of objects, of which there are at `least` so many."""
        if address in self._constants:
            return np.asarray(self._lend(self._constants[address])).ravel("K")
        if address not in self._blocks:
            is_on_heap = any(start < address < end for start, end in self._chunks)
            header = words_at(address - 8, 1)[0] if is_on_heap else least << 32 | 1 << 16
            count = max((header >> 32) // max(header >> 16 & 0xFFFF, 1), least)
            self._blocks[address] = block = np.empty(count, object)
            for index in range(count):
                block[index] = item_at(index)
        return self._blocks[address]

    def _block(self, address: int, element: type, count: int) -> np.ndarray:
        if address in self._constants:
            constant = self._lend(self._constants[address])
            assert isinstance(constant, np.ndarray)
            return forms.numbers_of(constant)
        if not any(start < address < end for start, end in self._chunks):
            return numbers_at(address, element, count)
        if address not in self._blocks:
            size = 8 * (words_at(address - 8, 1)[0] >> 32)
            self._blocks[address] = numbers_at(address, element, size // np.dtype(element).itemsize)
        return self._blocks[address]


class _StoredNumbers:
    def __init__(self, reader: Reader, address: int, element: type) -> None:
        self._reader, self._address, self._element = reader, address, element

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        return self._reader.view(self._address, self._element, offset, shape, strides)


class _StoredItems:
    def __init__(self, reader: Reader, address: int, record: nodes.Record) -> None:
        self._reader, self._address, self._record = reader, address, record

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        """Of an array of objects."""
        reach = offset + sum(max(0, step * (n - 1)) for n, step in zip(shape, strides, strict=True))
        block = self._reader.objects_at(self._address, self.__getitem__, reach + 1)
        steps = [step * block.itemsize for step in strides]
        return np.ndarray(shape, object, block, offset * block.itemsize, steps)

    def __getitem__(self, index: int) -> object:
        address = self._address + 8 * index * self._record.shape.words
        return self._reader.fields(self._record, address)[nodes.ITEM]
