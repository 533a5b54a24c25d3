"""An action space as a policy sees it: some choices among options, and some real numbers."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from vecconn.core.spaces import OBJECT, Leaf, leaves_of, pick
from vecconn.train.features import MOST_VALUES

MASK = "action_mask"
# A bound beyond this, such as float32's largest, stands for none.
_NO_BOUND = 1e15


class ActionLeaf(NamedTuple):
    """`first` is its first part's position among the choices, or among the reals."""

    dtype: str
    size: int
    is_discrete: bool
    first: int


class ActionShape(NamedTuple):
    """All that a kernel knows of the space.

    A draw is the choices, and then the reals. The distribution's parameters are the logits of all
    options, the means of the reals, and the logs of their deviations.
    """

    leaves: tuple[ActionLeaf, ...]
    choices: int
    options: int
    reals: int

    @property
    def draws(self) -> int:
        return self.choices + self.reals

    @property
    def parameters(self) -> int:
        return self.options + 2 * self.reals


class Actions:
    """A real draw becomes `centre + scale * draw`, so that -1 and 1 are the ends of its range.

    Attributes:
        bounds: Where each choice's options start, and where the last ones end.
        lowest: The value of each choice's first option.
    """

    def __init__(self, space: spaces.Space[object]) -> None:
        self.leaves = leaves_of(space)
        if any(leaf.dtype is OBJECT for leaf in self.leaves):
            raise TypeError(
                "PPO takes Discrete, MultiDiscrete, MultiBinary and Box actions, and Dicts and "
                f"Tuples of them, not {space}. Use an action wrapper."
            )
        self._discrete = [leaf for leaf in self.leaves if leaf.integer_range() is not None]
        self.lowest, highest = (
            _joined(np.int64, (_each_part(leaf, end) for leaf in self._discrete)) for end in (0, 1)
        )
        self.bounds = np.cumsum([0, *(highest - self.lowest + 1)], dtype=np.int64)
        if self.bounds[-1] > MOST_VALUES:
            raise ValueError(
                f"The actions have {self.bounds[-1]:,} options, and PPO takes {MOST_VALUES:,}. "
                "Split them into a MultiDiscrete."
            )
        boxes = [leaf.space for leaf in self.leaves if isinstance(leaf.space, spaces.Box)]
        self.low = _joined(np.float64, (box.low for box in boxes))
        self.high = _joined(np.float64, (box.high for box in boxes))
        is_whole = _joined(np.bool_, (np.full(box.shape, box.dtype.kind != "f") for box in boxes))
        is_bounded = (abs(self.low) < _NO_BOUND) & (abs(self.high) < _NO_BOUND)
        low, high = (np.where(is_bounded, end, 0) for end in (self.low, self.high))
        self.centre = np.where(is_bounded, (low + high) / 2, np.clip(0, self.low, self.high))
        # Rounding gives the ends of a range of integers as large a share as the others have.
        self.scale = np.where(is_bounded, (high - low + is_whole) / 2, 1)
        described, counts = [], {True: 0, False: 0}
        for leaf in self.leaves:
            is_discrete, size = leaf.integer_range() is not None, math.prod(leaf.shape)
            described.append(ActionLeaf(leaf.dtype.str, size, is_discrete, counts[is_discrete]))
            counts[is_discrete] += size
        self.shape = ActionShape(
            tuple(described), counts[True], int(self.bounds[-1]), counts[False]
        )

    def arguments(self) -> dict[str, np.ndarray]:
        """For a kernel."""
        names = ("bounds", "lowest", "low", "high", "centre", "scale")
        return {f"action_{name}": getattr(self, name) for name in names}

    def flat_masks(self, given: object, rows: int) -> np.ndarray:
        """`[row, option]`, from flags that are flat already or are nested as the actions are."""
        if isinstance(given, Mapping):
            parts = [np.asarray(self._mask_of(leaf, given, rows)) for leaf in self._discrete]
        elif isinstance(given, tuple) and all(np.ndim(part) for part in given):
            parts = [np.asarray(part) for part in given]
        else:
            parts = [np.asarray(given)]
        if sum(part.size for part in parts) != rows * self.shape.options:
            shapes = " and ".join(str(part.shape) for part in parts)
            raise ValueError(
                f"The {MASK} has shape {shapes}. Give {self.shape.options} flags for each of the "
                f"{rows} rows: those of each part of the action, one part after another."
            )
        return np.hstack([part.reshape(rows, -1) for part in parts])

    def _mask_of(self, leaf: Leaf, masks: Mapping[object, object], rows: int) -> object:
        try:
            return pick(masks, leaf.path)
        except LookupError:  # This part has no mask.
            return np.ones((rows, (_each_part(leaf, 1) - _each_part(leaf, 0) + 1).sum()), np.bool_)


def _each_part(leaf: Leaf, end: int) -> np.ndarray:
    """The lowest or highest value."""
    bounds = leaf.integer_range()
    assert bounds is not None
    return np.broadcast_to(bounds[end], leaf.shape).astype(np.int64)


def _joined(dtype: type, arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *(each.ravel().astype(dtype) for each in arrays)])
