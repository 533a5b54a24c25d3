"""What a run keeps track of from one rollout to the next: its episodes, and its discount."""

import math

import numpy as np

from vecconn.train.experience import Endings

DEFAULT_GAMMA = 0.99
_WINDOW = 100
# A row may never end. It is waited for this many times the longest episode so far, and at least
# as long as the usual time limits.
_PATIENCE, _LEAST_WAIT = 4, 1000
# Nor are the last few of many waited for: a policy may learn to keep them going for long.
_STRAGGLERS = 0.02


class RecentEpisodes:
    """The last few of each row, which are at least 100 in all.

    Short episodes end first, and more often. So each row counts once, and there is no mean until
    nearly all have ended an episode.
    """

    def __init__(self, rows: int) -> None:
        self._totals = np.zeros((2, rows, -(-_WINDOW // rows)))
        self._counts, self._played = np.zeros((2, rows), np.int64)
        self._longest, self._is_ready = 0.0, False

    def add(self, endings: Endings, steps_played: np.ndarray) -> None:
        """`steps_played` is by row."""
        order = np.argsort(endings.rows, kind="stable")
        rows, counts = endings.rows[order], np.bincount(endings.rows, minlength=len(self._counts))
        rank = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        kept = rank >= counts[rows] - self._totals.shape[2]
        rows, places = rows[kept], (self._counts[rows] + rank)[kept] % self._totals.shape[2]
        self._totals[:, rows, places] = endings.returns[order[kept]], endings.lengths[order[kept]]
        self._counts += counts
        if not self._is_ready:
            self._played += steps_played
            self._longest = max(self._longest, endings.lengths.max(initial=0))
            waited = self._played[self._counts == 0]
            is_awaited = (waited > 0) & (waited < max(_PATIENCE * self._longest, _LEAST_WAIT))
            self._is_ready = self._longest > 0 and is_awaited.sum() <= _STRAGGLERS * len(
                self._counts
            )

    def means(self) -> dict[str, float]:
        means = [math.nan] * 2
        if self._is_ready:
            counts = self._counts.clip(1, self._totals.shape[2])
            means = (
                (self._totals.sum(2) / counts).sum(1) / np.count_nonzero(self._counts)
            ).tolist()
        return dict(zip(("episode_return", "episode_length"), means, strict=True))


class Discount:
    """The default `gamma`. It is as it was until an episode has ended."""

    def __init__(self, gamma: float) -> None:
        self.gamma, self._longest, self._is_limited = gamma, 1.0, False
        self._highest = max(gamma, DEFAULT_GAMMA)

    def add(self, lengths: np.ndarray, any_truncated: bool) -> None:
        self._longest = float(lengths.max(initial=self._longest))
        self._is_limited |= any_truncated and len(lengths) > 0
        if self._is_limited:
            self.gamma = min(self._highest, 1 - 1 / self._longest)
