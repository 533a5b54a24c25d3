"""Named columns, carved out of one block of private or shared memory."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Layout = Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]
Allocator = Callable[[int], Any]

_LINE = 64
_WORTH_CHECKING = 2**26
_WORTH_FORECASTING = 64
# A forecast rests on at least this many objects and bytes.
_FEWEST_MEASURED, _LEAST_MEASURED = 16, 2**24


class HoldsMemoryviews:
    """Lets an object be copied or pickled: its memoryviews then look at the arrays' copies."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: _ViewOf(value.obj) if type(value) is memoryview else value
            for name, value in vars(self).items()
        }


class _ViewOf:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce__(self) -> Any:
        return memoryview, (self._array,)


def _extent(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    # An odd number of cache lines keeps equally long columns out of each other's cache sets.
    return (-(-math.prod(shape) * dtype.itemsize // _LINE) | 1) * _LINE


def size_of(layout: Layout) -> int:
    """The bytes that these columns need."""
    return sum(_extent(*column) for column in layout.values()) + _LINE


def format_size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def require_memory(size: int, fix: str = "Use fewer envs or smaller observations.") -> None:
    """Refuse now: the system would grant the pages lazily, and kill the process later."""
    if size < _WORTH_CHECKING:
        return
    import psutil

    available = psutil.virtual_memory().available
    if size > available:
        raise MemoryError(
            f"This batch needs {format_size(size)}, but only {format_size(available)} of memory "
            f"is available. {fix}"
        )


class Forecast:
    """Refuses a batch of Python objects early, from the memory that the first of them take.

    Args:
        total: How many there will be on this machine.
    """

    def __init__(self, total: int) -> None:
        self._total, self._count, self._used = total, 0, 0

    def add_one(self) -> None:
        self._count += 1
        is_power_of_two = not self._count & (self._count - 1)
        if self._total < _WORTH_FORECASTING or not is_power_of_two:
            return
        import psutil

        # By the later half alone, since the first ones also load libraries and fill caches.
        before, self._used = self._used, psutil.Process().memory_info().rss
        if self._count >= _FEWEST_MEASURED and self._used - before >= _LEAST_MEASURED:
            each = (self._used - before) // (self._count // 2)
            fix = f"Each env takes {each:,} bytes. Use fewer."
            require_memory(each * (self._total - self._count), fix)


def allocate(layout: Layout, allocator: Allocator | None = None) -> dict[str, np.ndarray]:
    """Zeroed columns. Those of objects are private whatever the allocator."""
    size = size_of(layout)
    if allocator is None:
        require_memory(size)
        block = np.zeros(size, np.uint8)
    else:
        block = np.frombuffer(allocator(size), np.uint8)
    offset = -block.ctypes.data % _LINE
    columns = {}
    for name, (shape, dtype) in layout.items():
        if dtype.hasobject:
            columns[name] = np.full(shape, None, object)
        else:
            columns[name] = np.ndarray(shape, dtype, block, offset)
        offset += _extent(shape, dtype)
    return columns
