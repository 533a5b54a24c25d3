"""Arrays of short strings, such as the maps of grid worlds, as arrays of one integer an item."""

import numpy as np

# An item's characters are side by side in its integer, the first lowest.
LONGEST, BITS = 3, 21


def width_of(dtype: np.dtype[np.generic]) -> int:
    """The most characters of an item. 0 unless arrays of this dtype are spelt."""
    width = dtype.itemsize // 4 if dtype.kind == "U" else dtype.itemsize
    return width if dtype.kind in "US" and dtype.isnative and width <= LONGEST else 0


def _point_class(dtype: np.dtype[np.generic]) -> type:
    return np.uint32 if dtype.kind == "U" else np.uint8


def spelt(items: np.ndarray) -> np.ndarray:
    """Of an array with one axis."""
    width = width_of(items.dtype)
    points: np.ndarray = (
        np.ascontiguousarray(items).view(_point_class(items.dtype)).reshape(-1, width)
    )
    return (points.astype(np.int64) << BITS * np.arange(width)).sum(axis=1)


def strings(codes: np.ndarray, dtype: np.dtype[np.generic]) -> np.ndarray:
    points = codes[..., None] >> BITS * np.arange(width_of(dtype)) & 2**BITS - 1
    return np.ascontiguousarray(points, _point_class(dtype)).view(dtype)[..., 0].copy()
