"""What a learner keeps track of from one rollout to the next, wherever the rollouts are."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from vecconn.train.distributions import STATISTICS
from vecconn.train.settings import Settings

DEFAULT_GAMMA = 0.99
_WINDOW = 100


class Endings(NamedTuple):
    """Of the episodes that ended in one rollout."""

    episodes: int
    total_return: float
    total_length: float
    longest: float
    any_truncated: bool


class Progress:
    """`gamma` is the discount for the last rollout that was added."""

    def __init__(self, settings: Settings) -> None:
        self._chosen, self.gamma = settings.gamma, DEFAULT_GAMMA
        self._recent: deque[Endings] = deque()
        self._episodes, self._longest, self._is_limited = 0, 1.0, False

    def add(self, endings: Endings) -> None:
        self._episodes, recent = endings.episodes, self._recent
        self._longest = max(self._longest, endings.longest)
        self._is_limited |= endings.any_truncated and endings.episodes > 0
        if self._chosen is not None:
            self.gamma = self._chosen
        elif self._is_limited:
            self.gamma = min(DEFAULT_GAMMA, 1 - 1 / self._longest)
        # Whole rollouts only: part of one would be the episodes of the last rows alone.
        if endings.episodes:
            recent.append(endings)
        while recent and sum(each.episodes for each in recent) - recent[0].episodes >= _WINDOW:
            recent.popleft()

    def record(self, statistics: np.ndarray) -> dict[str, float]:
        """The history's entries for the rollout, given the means of `STATISTICS` in its update."""
        if not np.isfinite(statistics).all():
            raise FloatingPointError(
                "The loss or its gradient is not finite, though observations and rewards are: the "
                "network has diverged. Lower `learning_rate`, or normalise observations and "
                "rewards."
            )
        count = sum(each.episodes for each in self._recent) or math.nan
        record = {
            "gamma": self.gamma,
            "episodes": self._episodes,
            "episode_return": sum(each.total_return for each in self._recent) / count,
            "episode_length": sum(each.total_length for each in self._recent) / count,
        }
        return record | dict(zip(STATISTICS, statistics.tolist(), strict=True))
