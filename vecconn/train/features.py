"""Observations as rows of float32 features."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.normalization import RunningMoments
from vecconn.core.spaces import OBJECT, leaves_of


class Features:
    """Discrete parts become one-hot, uint8 ones run from 0 to 1, and other Boxes are normalised.

    Attributes:
        parts: For each leaf, its span of the features and its shape for a torch module.
        moments: By leaf, for those that are normalised.
        offsets: By leaf, for the discrete ones: what to add to each value to find its feature.
        factors: By leaf, for those that are only scaled.
    """

    def __init__(self, space: spaces.Space[Any], normalize: bool) -> None:
        self.space, self.leaves = space, leaves_of(space)
        self.parts: list[tuple[slice, tuple[int, ...]]] = []
        self.moments: dict[int, RunningMoments] = {}
        self.offsets: dict[int, np.ndarray] = {}
        self.factors: dict[int, float] = {}
        self.size = 0
        for index, leaf in enumerate(self.leaves):
            if leaf.dtype is OBJECT:
                raise TypeError(
                    f"PPO needs observations of a fixed size, not {leaf.space}. Wrap the env."
                )
            shape = leaf.shape
            if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
                low, high = (np.ravel(each).astype(np.int64) for each in leaf.integer_range() or ())
                counts = high - low + 1
                self.offsets[index], shape = np.cumsum(counts) - counts - low, (int(counts.sum()),)
            elif (
                normalize
                and isinstance(leaf.space, spaces.Box)
                and leaf.dtype not in (np.uint8, np.bool_)
            ):
                self.moments[index] = RunningMoments(shape)
            elif isinstance(leaf.space, spaces.Box) and leaf.dtype == np.uint8:
                self.factors[index] = 1 / max(int(leaf.space.high.max()), 1)
            self.parts.append((slice(self.size, self.size + math.prod(shape)), shape))
            self.size += math.prod(shape)

    def update(self, columns: list[np.ndarray], rows: Any) -> None:
        for index, moments in self.moments.items():
            moments.update(columns[index][rows])

    def encode(self, columns: list[np.ndarray]) -> np.ndarray:
        rows = len(columns[0])
        out = np.zeros((rows, self.size), np.float32)
        for index, column in enumerate(columns):
            block = out[:, self.parts[index][0]]
            if index in self.offsets:
                hot = column.reshape(rows, len(self.offsets[index])) + self.offsets[index]
                # An absent agent's zeros may lie outside the space.
                np.put_along_axis(block, hot.clip(0, block.shape[1] - 1).astype(np.intp), 1, axis=1)
            elif index in self.moments:
                block[...] = self.moments[index].normalize(column).reshape(block.shape)
            else:
                block[...] = column.reshape(block.shape)
                if index in self.factors:
                    block *= self.factors[index]
        return out
