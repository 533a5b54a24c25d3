"""Aggregates over seeds, and their bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from vecconn.core.arguments import unknown_name

Statistic = Literal["mean", "iqm"]
_RESAMPLES, _TAILS = 2000, (2.5, 97.5)
# At most this many numbers are resampled at a time.
_CHUNK = 2**22


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN for one seed."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _mean(scores: np.ndarray) -> np.ndarray:
    return np.asarray(scores.mean(-1))


def _interquartile_mean(scores: np.ndarray) -> np.ndarray:
    count = scores.shape[-1]
    return _mean(np.sort(scores)[..., count // 4 : count - count // 4])


_AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": _mean,
    "iqm": _interquartile_mean,
}


def check_statistic(statistic: str) -> None:
    if statistic not in _AGGREGATES:
        raise ValueError(unknown_name("statistic", statistic, list(_AGGREGATES)))


def estimate(scores: np.ndarray, statistic: Statistic) -> Estimate:
    """Of `[point, seed]`. The same scores always give the same interval."""
    aggregate, (points, seeds) = _AGGREGATES[statistic], scores.shape
    ends = np.full((2, points), np.nan)
    if seeds > 1:
        draws = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds))
        step = max(_CHUNK // draws.size, 1)
        for first in range(0, points, step):
            resampled = aggregate(scores[first : first + step, draws])
            ends[:, first : first + step] = np.percentile(resampled, _TAILS, axis=1)
    return Estimate(aggregate(scores), *ends)
