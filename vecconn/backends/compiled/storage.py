"""A kernel's state: a column for each word of each attribute, and a heap for each env."""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher.plan import Column, Plan
from vecconn.compiler.loading import runtime
from vecconn.compiler.native import arenas
from vecconn.compiler.schema import nodes
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.reader import Reader, deep_recursion
from vecconn.compiler.schema.writer import OwnStream, Placed, Relative, Writer
from vecconn.compiler.world import MISSING
from vecconn.core import memory

Values = dict[str, object]
# One env's, or a column.
Words = int | np.ndarray


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


class Image(NamedTuple):
    """The structured attributes of one env, ready to be put in place."""

    writer: Writer
    words: dict[str, int]


class Storage:
    """The attributes that a kernel knows as state.

    Attributes:
        plain: The column of each attribute that is a number or an array with a shape of its own.
        structured: The names of the others. They may refer to each other, so they move together.
        on_heap: Those of them that have no small array in a column.
        constants: By address, the objects of the pool.
    """

    def __init__(self, plan: Plan, kernel: Kernel, streams: np.ndarray) -> None:
        self.plan, self.kernel, self._streams = plan, kernel, streams
        self._first_stream = address_of(streams)
        size, attributes = len(streams), kernel.attributes
        stored = [column for each in attributes.values() for column in each.columns]
        layout = {column.name: ((size, *column.shape), column.dtype) for column in stored}
        self.roots = [column.name for column in stored if column.name.endswith(" ptr")]
        layout["heap"] = (size * bool(self.roots), arenas.ARENA_WORDS), np.dtype(np.int64)
        self.columns = memory.allocate(layout)
        self.plain = {
            n: self.columns[a.columns[0].name] for n, a in attributes.items() if a.is_plain
        }
        self.structured = [name for name in attributes if name not in self.plain]
        self.on_heap = {
            n for n in self.structured if not any(c.shape for c in attributes[n].columns)
        }
        numbers = {n: a.node.cls for n, a in attributes.items() if isinstance(a.node, nodes.Scalar)}
        self._python_numbers = {
            n for n in numbers if n in plan.typed or numbers[n] in (bool, int, float)
        }
        self._heaps = self.columns["heap"]
        # The chunks that Python has lent. The key None has those that all envs started with.
        self._lent: dict[int | None, np.ndarray] = {}
        self.close = weakref.finalize(self, _release, self._heaps, self._lent)
        self._write_pool()

    def _write_pool(self) -> None:
        writer = Writer(None)
        with deep_recursion():
            entries = [writer.write(value, node)[0] for value, node in self.kernel.pool]
        self._pool_image = writer.image()
        start = address_of(self._pool_image)

        def absolute(address: int) -> int:
            return address + start if type(address) is Relative else address

        self.pool = np.array([*map(absolute, entries), 0], np.uint64)
        self._placed = {
            key: Placed(absolute(placed.address), placed.layout)
            for key, (_, placed) in writer.placed.items()
        }
        self.constants = {
            self._placed[key].address: value for key, (value, _) in writer.placed.items()
        }
        self.constant_ids = writer.placed.keys()

    # Plain attributes.

    def number_or_array(self, name: str, env: int) -> object:
        """As the env's code sees it. An array is a copy."""
        column = self.plain[name]
        if not isinstance(self.kernel.attributes[name].node, nodes.Scalar):
            return column[env, ...].copy()
        return column.item(env) if name in self._python_numbers else column[env]

    def is_python(self, name: str) -> bool:
        """Whether the code sees a number of Python's, as opposed to NumPy's or an array."""
        return name in self._python_numbers

    def fits(self, name: str, value: object) -> bool:
        column, node = self.plain[name], self.kernel.attributes[name].node
        if isinstance(node, nodes.Scalar):
            return name in self.plan.typed or type(value) is node.cls
        if type(value) is not np.ndarray:
            return False
        return value.dtype == column.dtype and value.shape == column.shape[1:]

    # Structured attributes.

    def reader(self, env: int, lend: Callable[[object], object] = lambda value: value) -> Reader:
        heap = int(self._heaps[env, arenas.NEWEST]) if self.roots else 0
        reader = Reader(self.constants, heap, lend)
        reader.own_stream = self._first_stream + env * self._streams.strides[0]
        return reader

    def read(self, env: int, reader: Reader, names: Iterable[str] | None = None) -> Values:
        found = {}
        with deep_recursion():
            for name in self.structured if names is None else names:
                node, columns, _ = self.kernel.attributes[name]
                found[name] = reader.read(node, tuple(self._word(each, env) for each in columns))
        return found

    def _word(self, column: Column, env: int) -> int:
        array = self.columns[column.name]
        return address_of(array[env]) if column.shape else array.item(env)

    def image_of(
        self, values: Mapping[str, object], tables: SetTables, unheld: Collection[str]
    ) -> Image:
        """Raises a `MisfitError` if the kernel has no room for the values."""
        writer = Writer(self._placed, tables)
        words: dict[str, int] = {}
        with deep_recursion():
            for name in self.structured:
                node, columns, _ = self.kernel.attributes[name]
                if name not in unheld:
                    found = writer.write(values.get(name, MISSING), node)
                    words |= zip((column.name for column in columns), found, strict=True)
        if 8 * len(writer.words) > arenas.MOST_BYTES:
            raise MemoryError(f"An env may hold {memory.format_size(arenas.MOST_BYTES)} at most.")
        return Image(writer, words)

    def put(self, image: Image, env: int) -> None:
        start, stream = 0, self._first_stream + env * self._streams.strides[0]
        if self.roots:
            heap = self._heaps[env : env + 1]
            if heap.item(arenas.NEWEST):
                _release(heap)
            self._lent[env] = chunk = image.writer.image(stream)
            start = address_of(chunk)
            _lend(heap.data, 0, start, chunk.nbytes)
        self._put_words(image, env, start, stream)

    def put_in_all(self, image: Image) -> None:
        """Of a new storage."""
        size = len(self._streams)
        streams = np.arange(size, dtype=np.uint64) * self._streams.strides[0] + self._first_stream
        starts = np.zeros(size, np.uint64)
        if self.roots:
            memory.require_memory(8 * len(image.writer.words) * size)
            self._lent[None] = chunks = image.writer.images(streams)
            starts = Writer.starts(chunks)
            _lend(self._heaps, slice(None), starts, chunks.strides[0])
        self._put_words(image, slice(None), starts, streams)

    def _put_words(self, image: Image, rows: int | slice, starts: Words, streams: Words) -> None:
        for name, word in image.words.items():
            column = self.columns[name]
            if column.ndim > 1:
                column[rows] = image.writer.memory_at(word, column.shape[1])
                continue
            base = starts if type(word) is Relative else streams if type(word) is OwnStream else 0
            column[rows] = base + (word & (1 << 8 * column.itemsize) - 1)


def _lend(heaps: Any, rows: int | slice, starts: Words, size: int) -> None:
    """Make empty arenas hold full chunks."""
    heaps[rows, arenas.NEWEST], heaps[rows, arenas.TOTAL] = starts, size
    heaps[rows, arenas.CURSOR] = heaps[rows, arenas.LIMIT] = starts + size


def _release(heaps: np.ndarray, lent: object = None) -> None:
    """`lent` must live until the chunks have been walked."""
    runtime().release(address_of(heaps), len(heaps), heaps.strides[0])
