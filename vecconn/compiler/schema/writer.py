"""From Python objects to compiled code's memory."""

import enum
import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vecconn.compiler.native import arenas
from vecconn.compiler.schema import forms, nodes
from vecconn.compiler.schema.nodes import Node, Words
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.world import BAKED_ITEMS, MISSING

_HEADER_WORDS = arenas.CHUNK_HEADER // 8


class MisfitError(Exception):
    """The code was not compiled for a value like this."""


class Relative(int):
    """An address that counts bytes from the start of an image."""


class OwnStream(int):
    """An address that counts bytes from the env's own random stream."""


class Placed(NamedTuple):
    """An object that is in memory already. Its layout is a record, or a class of numbers."""

    address: int
    layout: object


def word_of(number: object) -> int:
    if isinstance(number, np.generic):
        return int.from_bytes(number.tobytes(), "little")
    if isinstance(number, float):
        return int.from_bytes(struct.pack("d", number), "little")
    assert isinstance(number, int)
    if not -(2**63) <= number < 2**63:
        raise OverflowError(f"{number} needs more than the 64 bits that compiled code has.")
    return int(number) % 2**64


def is_same(first: object, second: object) -> bool:
    """Whether two values are one constant."""
    if first is second or type(first) is not type(second):
        return first is second
    is_plain = type(first) in forms.NUMBERS or isinstance(first, str | np.dtype)
    return is_plain and repr(first) == repr(second)


class Writer:
    """Lays objects out as one chunk, which can then be put at any address.

    Args:
        constants: By `id`, the objects of the pool. None while the pool itself is written.
        tables: By `id`, sets whose hash tables are to be kept, if they have not changed.

    Attributes:
        placed: By `id`, each object that was written, and where.
    """

    def __init__(
        self,
        constants: Mapping[int, Placed] | None,
        tables: forms.SetTables | None = None,
    ) -> None:
        self._constants, self._tables = constants, tables or {}
        self.words: list[int] = [0] * _HEADER_WORDS
        self._used_constants: list[tuple[object, Placed]] = []
        self._pointers: list[int] = []
        self.placed: dict[int, tuple[object, Placed]] = {}

    def image(self, stream: int = 0) -> np.ndarray:
        """A chunk with the objects in it, for an env whose random stream is at this address."""
        chunk = np.array(self.words, np.uint64)
        words, start = chunk.data, chunk.ctypes.data
        for at in self._pointers:
            words[at] += start if type(self.words[at]) is Relative else stream
        words[arenas.END], words[arenas.IS_LENT] = start + chunk.nbytes, 1
        return chunk

    def images(self, streams: np.ndarray) -> np.ndarray:
        """As rows: one for each address of a random stream."""
        first = self.image()
        chunks = np.empty((len(streams), len(first)), np.uint64)
        chunks[:] = first
        moved = self.starts(chunks) - first.ctypes.data
        chunks[:, arenas.END] += moved
        for at in self._pointers:
            chunks[:, at] += moved if type(self.words[at]) is Relative else streams
        return chunks

    def memory_at(self, address: int, count: int) -> np.ndarray:
        """So many words of the numbers that a word of `write` points to, padded with zeros."""
        words = np.zeros(count, np.uint64)
        for owner, placed in [*self.placed.values(), *self._used_constants]:
            if placed.address == address and isinstance(owner, np.ndarray):
                data = owner.ravel("K").view(np.uint8)[: 8 * count]
                words.view(np.uint8)[: len(data)] = data
        return words.view(np.int64)

    @staticmethod
    def starts(chunks: np.ndarray) -> np.ndarray:
        return np.arange(len(chunks), dtype=np.uint64) * chunks.strides[0] + chunks.ctypes.data

    def write(self, value: object, node: Node) -> Words:
        if not _is_of_kind(value, node):
            raise MisfitError
        match node:
            case nodes.Same():
                return ()
            case nodes.Scalar():
                return (word_of(value),)
            case nodes.Choice(members):
                return (members.index(value),)
            case nodes.Numbers():
                assert isinstance(value, forms.Numbers)
                return (self._numbers(value, node),)
            case nodes.Pointer():
                return (self._object(value, node),)
            case nodes.Either(alternatives, width):
                held = next(each for each in alternatives if _is_of_kind(value, each.node))
                words = [held.tag, *[0] * (width - 1)]
                for at, word in zip(held.positions, self.write(value, held.node), strict=True):
                    words[at] = word
                return tuple(words)
        if value is OWN_GENERATOR:
            return (OwnStream(0),)
        parts = value if isinstance(value, tuple) else forms.struct_parts(value)
        if parts is None:
            raise MisfitError
        found: list[int] = []
        for part, item in zip(parts, node.items, strict=True):
            found += self.write(part, item)
        return tuple(found)

    def _known(self, value: object, layout: object, may_be_constant: bool) -> int | None:
        """The address of an object that has one."""
        _, placed = self.placed.get(id(value), (None, None))
        if placed is None and self._constants is not None and id(value) in self._constants:
            placed = self._constants[id(value)]
            if not may_be_constant:
                raise MisfitError
            self._used_constants.append((value, placed))
        if placed is not None and placed.layout is not layout:
            raise MisfitError
        return None if placed is None else placed.address

    def _reserve(self, words: int, stride: int = 1, pointers: int = 0) -> int:
        """Returns the position of a new object's first word."""
        words = max(words, 1)
        self.words.append(arenas.header(words, max(stride, 1), pointers))
        self.words += [0] * words
        return len(self.words) - words

    def _numbers(self, numbers: forms.Numbers, node: nodes.Numbers) -> int:
        array, owner = numbers
        if (address := self._known(owner, node.element, node.may_be_constant)) is not None:
            return address
        is_own_memory = isinstance(owner, np.ndarray) and owner.dtype == array.dtype
        if self._constants is None and is_own_memory and array.size > BAKED_ITEMS:
            address = array.ctypes.data
        else:
            data = array.tobytes() + bytes(-array.nbytes % 8)
            first = self._reserve(len(data) // 8)
            self.words[first : first + len(data) // 8] = np.frombuffer(data, np.uint64).tolist()
            address = Relative(8 * first)
        if not isinstance(owner, str):
            self.placed[id(owner)] = owner, Placed(address, node.element)
        return address

    def _object(self, value: object, node: nodes.Pointer) -> int:
        record, shape = node.record, node.record.shape
        if isinstance(value, forms.Items):
            if (address := self._known(value.owner, record, node.may_be_constant)) is not None:
                return address
            first = self._reserve(
                shape.words * len(value.values), shape.words, shape.pointers * bool(value.values)
            )
            if value.owner is not None:
                self.placed[id(value.owner)] = value.owner, Placed(Relative(8 * first), record)
            for index, item in enumerate(value.values):
                if item is not MISSING:
                    self._fill(first + index * shape.words, record, {nodes.ITEM: item})
            return Relative(8 * first)
        if (address := self._known(value, record, node.may_be_constant)) is not None:
            return address
        first = self._reserve(shape.words, shape.words, shape.pointers)
        self.placed[id(value)] = value, Placed(Relative(8 * first), record)
        self._fill(first, record, self._parts(value, record))
        return Relative(8 * first)

    def _parts(self, value: object, record: nodes.Record) -> forms.Parts:
        if record.keys is None:
            known = self._tables.get(id(value))
            if known is not None and value == set(known.table.keys):
                return forms.set_parts(known.table)
            return forms.record_parts(value)
        assert isinstance(value, list | dict)
        keys = value if isinstance(value, dict) else range(len(value))
        if repr(tuple(keys)) != repr(record.keys):
            raise MisfitError
        items = value.values() if isinstance(value, dict) else value
        return {str(position): item for position, item in enumerate(items)}

    def _fill(self, first: int, record: nodes.Record, parts: forms.Parts) -> None:
        # Of a constant, only what the code reads is written.
        if self._constants is not None and not parts.keys() <= record.fields.keys():
            raise MisfitError
        for name, node in record.fields.items():
            words = self.write(parts.get(name, MISSING), node)
            for at, word in zip(record.shape.offsets[name], words, strict=True):
                self.words[first + at] = word
                if type(word) in (Relative, OwnStream):
                    self._pointers.append(first + at)


def _is_of_kind(value: object, node: Node) -> bool:
    match node:
        case nodes.Same(same):
            return is_same(value, same)
        case nodes.Scalar(cls):
            return type(value) is cls
        case nodes.Choice(members):
            return isinstance(value, enum.Enum) and any(value is each for each in members)
        case nodes.Numbers(element):
            return isinstance(value, forms.Numbers) and value.array.dtype == element
        case nodes.Pointer(record) if record.cls is None:
            return isinstance(value, forms.Items)
        case nodes.Pointer(record):
            return type(value) is record.cls
        case nodes.Either(alternatives):
            return any(_is_of_kind(value, each.node) for each in alternatives)
    assert isinstance(node, nodes.Composite)
    if node.cls in (str, bytes):
        return isinstance(value, node.cls) and type(value) in (str, bytes, np.str_, np.bytes_)
    if type(value) is not node.cls:
        return value is OWN_GENERATOR and node.cls is np.random.Generator
    if isinstance(value, np.ndarray):
        memory, _, shape, _, *spelt = node.items
        assert isinstance(shape, nodes.Composite)
        dtype = spelt[0].value if spelt else getattr(memory, "element", object)  # type: ignore[union-attr]
        return value.dtype == dtype and value.ndim == len(shape.items)
    return not isinstance(value, tuple) or len(value) == len(node.items)
