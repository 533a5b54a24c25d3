"""How each part of an observation becomes a network's input."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from vecconn.core.normalization import CLIP, RunningMoments
from vecconn.core.spaces import OBJECT, Leaf, leaves_of

Encoder = Literal["conv", "mlp"]
# The widest one-hot part. A network has weights for each of its values.
MOST_VALUES = 2**16
# The least side of what is taken for a grid unasked: with channels, and without.
_LEAST_SIDE, _LEAST_PLAIN_SIDE = 5, 6
_KERNEL, _SUMMARY, _LEAST_PHOTO_SIDE = 3, 64, 32
# The statistics take in this many numbers at a time, since they work on copies in float64.
_CHUNK = 2**18


class Convolution(NamedTuple):
    """A square kernel, with no padding."""

    channels: int
    size: int
    stride: int


class Treatment(NamedTuple):
    """What is done to one leaf. A checkpoint keeps it, so that the defaults are free to change.

    Attributes:
        scaling: "moments" is running normalisation, by channel in a grid. "bound" divides by the
            space's upper bound.
        grid_axis: For a grid, the first of its two spatial axes. All others are channels.
        summary: The width of the dense layer that follows the convolutions.
    """

    scaling: Literal["one_hot", "moments", "bound", "none"]
    grid_axis: int | None = None
    convolutions: tuple[Convolution, ...] = ()
    summary: int = 0


class Input(NamedTuple):
    """All that a kernel knows of one leaf. A grid's units are `[y, x, channel]`."""

    dtype: str
    size: int
    units: int
    treatment: Treatment
    height: int = 1
    width: int = 1


def numeric_leaves(space: spaces.Space[object]) -> list[Leaf]:
    return [leaf for leaf in leaves_of(space) if leaf.dtype is not OBJECT]


def default_treatments(
    space: spaces.Space[object], encoder: Encoder | None, normalize: bool, for_module: bool
) -> list[Treatment]:
    leaves = numeric_leaves(space)
    if not leaves:
        raise TypeError(f"PPO needs some numbers of a fixed shape, not {space}. Wrap the env.")
    found = [
        _treatment(leaf, "mlp" if for_module else encoder, normalize, for_module) for leaf in leaves
    ]
    if encoder == "conv" and not for_module and not any(each.convolutions for each in found):
        raise ValueError(
            f"encoder='conv' needs a grid of at least {_KERNEL} by {_KERNEL}, with channels first, "
            f"last or none, and the observations are {space}. Use encoder='mlp'."
        )
    return found


def _treatment(leaf: Leaf, encoder: Encoder | None, normalize: bool, for_module: bool) -> Treatment:
    if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
        return Treatment("one_hot")
    axis = _grid_axis(leaf.shape)
    sides = () if axis is None else leaf.shape[axis : axis + 2]
    side = min(sides, default=0)
    is_grid = encoder == "conv" and side >= _KERNEL
    if encoder is None:
        is_grid = side >= _LEAST_SIDE if len(leaf.shape) > 2 else _is_board(leaf)
    grid = (axis, _convolutions(min(sides)), _SUMMARY) if is_grid else (None, (), 0)
    if not isinstance(leaf.space, spaces.Box) or leaf.dtype == np.bool_:
        return Treatment("none", *grid)
    is_photo = for_module and side >= _LEAST_PHOTO_SIDE
    if leaf.dtype == np.uint8 and (is_photo or not normalize):
        return Treatment("bound", *grid)
    # Planes of flags are mostly empty, and normalising would make their few ones huge.
    is_planes = is_grid and leaf.space.low.min() >= -1 and leaf.space.high.max() <= 1
    return Treatment("moments" if normalize and not is_planes else "none", *grid)


def _grid_axis(shape: tuple[int, ...]) -> int | None:
    """With four axes, it is a stack of frames."""
    if len(shape) == 3:
        first, middle, last = shape
        if (first == middle) != (middle == last):
            return 0 if first == middle else 1
        return 1 if first < last else 0
    if len(shape) == 4:
        return 1 + (_grid_axis(shape[1:]) or 0)
    return 0 if len(shape) == 2 else None


def _is_board(leaf: Leaf) -> bool:
    """As opposed to a table, whose columns are different things."""
    if len(leaf.shape) != 2 or min(leaf.shape) < _LEAST_PLAIN_SIDE:
        return False
    if not isinstance(leaf.space, spaces.Box):
        return True
    is_uniform = np.unique(leaf.space.low).size == np.unique(leaf.space.high).size == 1
    is_image = leaf.dtype.kind != "f" or (
        leaf.shape[0] == leaf.shape[1] and leaf.space.is_bounded()
    )
    return bool(is_uniform and is_image)


def _convolutions(side: int) -> tuple[Convolution, ...]:
    """Strides bring a large image down to a grid."""
    found: list[Convolution] = []
    while side > 16:
        stride = 4 if side >= 64 and not found else 2
        found.append(Convolution(32 if found else 16, 2 * stride, stride))
        side = (side - 2 * stride) // stride + 1
    return (*found, Convolution(32 if found else 16, _KERNEL, 1))


class Feature:
    """One leaf. Its numbers become `(number - shift) * scale`, within `limit` of 0.

    Attributes:
        shape: As a torch module gets it.
        places: For each number, its unit; or if it is one-hot, what to add to it to find that.
    """

    def __init__(self, leaf: Leaf, treatment: Treatment) -> None:
        self.leaf, self.treatment, self.shape = leaf, treatment, leaf.shape
        size = math.prod(leaf.shape)
        self.shift, self.scale, self.limit = np.zeros(size), np.ones(size), math.inf
        self.places, self.moments = np.arange(size), None
        sides: tuple[int, ...] = ()
        if treatment.scaling == "one_hot":
            low, high = (np.ravel(each).astype(np.int64) for each in leaf.integer_range() or ())
            counts = high - low + 1
            self.places, self.shape = np.cumsum(counts) - counts - low, (int(counts.sum()),)
            if counts.sum() > MOST_VALUES:
                raise ValueError(
                    f"The {leaf.label('observation')} has {counts.sum():,} values, and PPO takes "
                    f"{MOST_VALUES:,}. Give what it encodes, as a MultiDiscrete or a Box."
                )
        if treatment.grid_axis is not None:
            sides = leaf.shape[treatment.grid_axis :][:2]
            self.places = np.argsort(self._as_grid(self.places.reshape(1, *leaf.shape)).ravel())
        if treatment.scaling == "bound":
            assert isinstance(leaf.space, spaces.Box)
            self.scale[:] = 1 / max(int(leaf.space.high.max()), 1)
        if treatment.scaling == "moments":
            self.moments = RunningMoments((size // math.prod(sides),) if sides else leaf.shape)
            self.limit = CLIP
        self.input = Input(leaf.dtype.str, size, math.prod(self.shape), treatment, *sides)

    def _as_grid(self, rows: np.ndarray) -> np.ndarray:
        """`[row, y, x, channels...]`."""
        axis = 1 + (self.treatment.grid_axis or 0)
        return np.moveaxis(rows, (axis, axis + 1), (1, 2))

    def update(self, column: np.ndarray, counted: np.ndarray) -> None:
        """Take the rows of a mask into the statistics."""
        if self.moments is None:
            return
        step = max(_CHUNK // self.input.size, 1)
        for start in range(0, len(counted), step):
            mask = counted[start : start + step]
            rows = column[start : start + len(mask)]
            rows = rows if mask.all() else rows[mask]
            if self.treatment.grid_axis is not None:
                rows = self._as_grid(rows).reshape(-1, len(self.moments.mean))
            self.moments.update(rows)
        self.refresh()

    def refresh(self) -> None:
        """After the moments have changed. Kernels hold the addresses of these arrays."""
        if self.moments is not None:
            which = self.places % self.moments.mean.size
            self.shift[:] = np.ravel(self.moments.mean)[which]
            self.scale[:] = np.ravel(self.moments.scale)[which]

    def encode(self, column: np.ndarray) -> np.ndarray:
        """For a torch module. The default networks do this a tile at a time."""
        numbers = column.reshape(len(column), self.input.size)
        if self.treatment.scaling == "one_hot":
            encoded = np.zeros((len(column), self.input.units), np.float32)
            # An absent agent's zeros may lie outside the space.
            hot = (numbers.astype(np.int64) + self.places).clip(0, self.input.units - 1)
            np.put_along_axis(encoded, hot, 1, axis=1)
        elif self.moments is None:
            encoded = np.multiply(numbers, self.scale[0], dtype=np.float32)
        else:
            encoded = self.moments.normalize(column).astype(np.float32)
        return encoded.reshape(len(column), *self.shape)


class Features(list[Feature]):
    """Those of the numeric leaves, in order."""

    def __init__(self, space: spaces.Space[object], treatments: Sequence[Treatment]) -> None:
        super().__init__(map(Feature, numeric_leaves(space), treatments))

    @property
    def moments(self) -> dict[int, RunningMoments]:
        return {at: each.moments for at, each in enumerate(self) if each.moments is not None}

    def arguments(self) -> dict[str, np.ndarray | float]:
        """For a kernel."""
        return {
            f"{name}{at}": getattr(each, name)
            for at, each in enumerate(self)
            for name in ("shift", "scale", "limit", "places")
        }
