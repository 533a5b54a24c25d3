"""The envs' heaps and the constants that they point to, on their way to a GPU and back."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.storage import Storage, address_of
from vecconn.compiler.gpu.grid import ALIGNMENT
from vecconn.compiler.launcher import control
from vecconn.compiler.loading import loaded, runtime
from vecconn.compiler.native import arenas


class Region(NamedTuple):
    """Memory that both sides have."""

    on_host: int
    on_gpu: int
    size: int


class Constants:
    """A GPU's copy of all that a kernel reads through pointers, but for the heaps.

    Args:
        streams: The GPU's column of random streams.
        tables: By name, where the GPU has the tables of its code.

    Attributes:
        pool: The addresses of the constant objects.
    """

    def __init__(
        self, runner: Runner, storage: Storage, streams: torch.Tensor, tables: Mapping[str, int]
    ) -> None:
        kernel, place = storage.kernel, streams.device
        assert kernel.gpu is not None
        code, image = loaded(kernel.code), storage.pool_image
        self._objects = torch.empty(len(image), dtype=torch.int64, device=place)
        self._regions = [
            Region(address_of(runner.arrays["streams"]), streams.data_ptr(), streams.nbytes),
            Region(address_of(image), self._objects.data_ptr(), image.nbytes),
            *(Region(code.address(a), tables[b], size) for a, b, size in kernel.gpu.tables),
        ]
        self._arrays = []
        for start, stop in _spans([*storage.large_constants(), *runner.shared.values()]):
            raw = np.ctypeslib.as_array((ctypes.c_uint8 * (stop - start)).from_address(start))
            self._arrays.append(torch.from_numpy(raw).to(place, copy=True))
            self._regions.append(Region(start, self._arrays[-1].data_ptr(), stop - start))
        objects, pool = image.view(np.int64)[None].copy(), storage.pool.view(np.int64).copy()
        arena = np.zeros((1, arenas.ARENA_WORDS), np.int64)
        arena[0, arenas.NEWEST] = address_of(image)
        arena[0, arenas.CURSOR] = address_of(image) + image.nbytes
        move = _Move(arena, list(pool[:, None]))
        move.relocate(objects, self._objects.data_ptr(), 0, self.towards_gpu())
        self._objects.copy_(torch.from_numpy(objects[0]))
        self.pool = torch.from_numpy(pool).to(place)

    def towards_gpu(self) -> np.ndarray:
        return _table([(host, host + size, gpu) for host, gpu, size in self._regions])

    def towards_host(self) -> np.ndarray:
        return _table([(gpu, gpu + size, host) for host, gpu, size in self._regions])

    def on_gpu(self, address: int) -> int:
        (region,) = (r for r in self._regions if r.on_host <= address < r.on_host + r.size)
        return address - region.on_host + region.on_gpu


def _table(regions: list[tuple[int, int, int]]) -> np.ndarray:
    return np.array(sorted(regions), np.int64)


def _spans(arrays: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """The memory of contiguous arrays, some of which may overlap. Each span keeps its alignment."""
    spans: list[tuple[int, int]] = []
    for start, size in sorted((address_of(each), each.nbytes) for each in arrays):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0] // ALIGNMENT * ALIGNMENT, max(spans[-1][1], start + size)
        else:
            spans.append((start, start + max(size, 1)))
    return spans


class _Move:
    """The words that `launcher.relocation` takes. `roots` are the columns that hold pointers."""

    def __init__(self, heaps: np.ndarray, roots: Sequence[np.ndarray]) -> None:
        self._count, self._roots = len(heaps), np.array(list(map(address_of, roots)), np.int64)
        self._words = words = np.zeros(control.MOVE_WORDS, np.int64)
        words[control.MOVED_HEAPS] = address_of(heaps)
        words[control.MOVED_ROOTS] = address_of(self._roots)
        words[control.NUM_MOVED_ROOTS] = len(roots)

    def _use(self, image: np.ndarray) -> None:
        self._words[control.IMAGE] = address_of(image)
        self._words[control.IMAGE_BYTES] = 8 * image.shape[1]

    def compact(self) -> None:
        runtime().compact_heaps(address_of(self._words), self._count, 0)

    def gather(self, image: np.ndarray) -> None:
        self._use(image)
        runtime().gather_heaps(address_of(self._words), self._count, 0)

    def relocate(self, image: np.ndarray, target: int, row_bytes: int, regions: np.ndarray) -> None:
        self._use(image)
        words = self._words
        words[control.TARGET], words[control.TARGET_BYTES] = target, row_bytes
        words[control.REGIONS], words[control.NUM_REGIONS] = address_of(regions), len(regions)
        runtime().relocate_heaps(address_of(words), self._count, 0)


class Heaps:
    """Copies the heaps to a GPU, where each is one chunk with `room` bytes beyond what is alive.

    Attributes:
        columns: By name, the GPU's arenas, and its columns that hold pointers.
        roots: The addresses of the latter.
        row_bytes: The size of one heap.
    """

    def __init__(self, storage: Storage, constants: Constants, room: int) -> None:
        self._storage, self._constants, place = storage, constants, constants.pool.device
        heaps = storage.columns["heap"]
        _Move(heaps, [storage.columns[name] for name in storage.roots]).compact()
        if heaps[:, arenas.CROWDED].any() or not heaps[:, arenas.NEWEST].all():
            raise MemoryError("There is no memory to copy the envs' heaps. Use fewer envs.")
        used = heaps[:, arenas.CURSOR] - heaps[:, arenas.NEWEST]
        image = np.zeros((len(heaps), used.max() // 8), np.int64)
        self.row_bytes = -(-(8 * image.shape[1] + room) // ALIGNMENT) * ALIGNMENT
        self._rows = torch.empty(len(heaps), self.row_bytes // 8, dtype=torch.int64, device=place)
        roots = {name: storage.columns[name].view(np.int64).copy() for name in storage.roots}
        move = _Move(heaps, list(roots.values()))
        move.gather(image)
        move.relocate(image, self._rows.data_ptr(), self.row_bytes, constants.towards_gpu())
        starts = self._rows.data_ptr() + self.row_bytes * np.arange(len(heaps), dtype=np.int64)
        image[:, arenas.PREVIOUS], image[:, arenas.END] = 0, starts + self.row_bytes
        self._rows[:, : image.shape[1]] = torch.from_numpy(image).to(place)
        moved = np.zeros_like(heaps)
        moved[:, arenas.NEWEST], moved[:, arenas.CURSOR] = starts, starts + used
        moved[:, arenas.LIMIT] = starts + self.row_bytes
        arrays = roots | {"heap": moved}
        self.columns = {name: torch.from_numpy(each).to(place) for name, each in arrays.items()}
        self.roots = torch.tensor([self.columns[name].data_ptr() for name in roots], device=place)

    def download(self) -> None:
        """The host's heaps become the GPU's."""
        storage, heaps = self._storage, self.columns["heap"].cpu().numpy()
        used = heaps[:, arenas.CURSOR] - heaps[:, arenas.NEWEST]
        rows = self._rows[:, : used.max() // 8]
        image = rows.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        roots = [storage.columns[name].view(np.int64) for name in storage.roots]
        for name, column in zip(storage.roots, roots, strict=True):
            torch.from_numpy(column).copy_(self.columns[name])
        regions = self._constants.towards_host()
        _Move(heaps, roots).relocate(image, address_of(image), 8 * image.shape[1], regions)
        storage.take_heaps(image, used)
