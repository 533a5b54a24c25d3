"""Running statistics of observations and returns, for the wrappers and the trainer alike."""

from typing import Any

import numpy as np

_EPSILON = 1e-8
CLIP = 10.0
# NumPy is slow along short rows, so those of fewer numbers than this are stored by column.
_NARROW = 32


class RunningMoments:
    """The mean and variance of all the rows seen so far."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.load({"mean": np.zeros(shape), "variance": np.ones(shape), "count": 0})

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "variance": self.variance, "count": self.count}

    def load(self, state: dict[str, Any]) -> None:
        self.mean, self.variance = np.asarray(state["mean"]), np.asarray(state["variance"])
        self.count = int(state["count"])
        self.scale = 1 / np.sqrt(self.variance + _EPSILON)

    def update(self, rows: np.ndarray) -> None:
        size = len(rows)
        if not size:
            return
        is_narrow = rows.size < _NARROW * size
        centred = np.array(rows, np.float64, order="F" if is_narrow else "C")
        mean = np.add.reduce(centred, 0) / size
        centred -= mean
        within = np.einsum("i...,i...->...", centred, centred)
        self.count += size
        weight, shift = size / self.count, mean - self.mean
        move = weight * shift
        self.mean = self.mean + move
        self.variance = (1 - weight) * (self.variance + move * shift) + within / self.count
        self.scale = 1 / np.sqrt(self.variance + _EPSILON)

    def normalize(self, rows: np.ndarray, clip: float = CLIP) -> np.ndarray:
        scaled = np.asarray(rows - self.mean)
        scaled *= self.scale
        return scaled.clip(-clip, clip, out=scaled)


class ReturnScaler:
    """Scales rewards by the standard deviation of the discounted return."""

    def __init__(self, rows: int, gamma: float) -> None:
        self.gamma, self.moments, self.returns = gamma, RunningMoments(), np.zeros(rows)

    def update(self, rewards: np.ndarray, done: np.ndarray, active: np.ndarray) -> None:
        """Take in `[steps, rows]` transitions. Those that are not active do not count."""
        seen = np.empty(rewards.shape)
        carried = active & ~done
        for step, row in enumerate(seen):
            np.add(self.returns * self.gamma, rewards[step], out=row)
            self.returns = row * carried[step]
        self.moments.update(seen[active])

    def scale(self, rewards: np.ndarray, clip: float = CLIP) -> np.ndarray:
        return (rewards * self.moments.scale).clip(-clip, clip)
