"""Runs the functions of `episodes` over the buffers, without numba."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS, Buffers, Frame

# Up to this many rows, Python scalars beat the fixed cost of NumPy's calls.
_FEW_ROWS = 8


class _Arrays:
    def __init__(self, buffers: Buffers, time_limit: int) -> None:
        for name in COLUMNS:
            setattr(self, name, buffers.columns[name])
        self.time_limit = np.array(time_limit, np.int32)


class EpisodeTable:
    """The `table` of `episodes`, on memoryviews, which index far faster than arrays."""

    def __init__(self, buffers: Buffers, time_limit: int | None = None) -> None:
        for name in COLUMNS:
            setattr(self, name, buffers.columns[name].data)
        self.agents = buffers.definition.num_agents
        self.multi_agent = buffers.definition.multi_agent
        self.mode = episodes.SAME_STEP
        self.time_limit = time_limit or episodes.NO_TIME_LIMIT
        self._buffers = buffers
        self._arrays = _Arrays(buffers, self.time_limit)
        self._all = range(buffers.definition.num_envs)

    def advance(self, reset: Callable[[int], None], env_ids: Sequence[int] | None = None) -> None:
        """Count the step that these envs, or all, just took, and `reset` those that are due."""
        chosen = self._all if env_ids is None else env_ids
        if self.multi_agent:
            flagged = [env for env in chosen if episodes.settle_world(self, env)]
        elif env_ids is not None or len(chosen) <= _FEW_ROWS:
            flagged = [env for env in chosen if episodes.settle(self, env)]
        else:
            flagged = episodes.settle(self._arrays, ...).nonzero()[0].tolist()
        for env in flagged:
            if episodes.conclude(self, env):
                reset(env)
                episodes.begin(self, env)

    def save_final(self, row: int) -> None:
        self._copy(self._buffers.final, self._buffers.frame, row)

    def repeat_final(self, row: int) -> None:
        self._copy(self._buffers.frame, self._buffers.final, row)

    def blank(self, row: int) -> None:
        group, row = self._buffers.locate(row)
        for column in self._buffers.frame.leaves[group]:
            column[row] = None if column.dtype.hasobject else 0

    def _copy(self, target: Frame, source: Frame, row: Any) -> None:
        group = 0
        if self.multi_agent:
            group, row = self._buffers.locate(row)
        for into, column in zip(target.leaves[group], source.leaves[group]):  # noqa: B905
            into[row] = column[row]
