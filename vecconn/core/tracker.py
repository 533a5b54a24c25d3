"""Runs the functions of `episodes` over the buffers, as plain Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS, Buffers, Frame
from vecconn.core.memory import HoldsMemoryviews

# Up to this many rows, Python scalars beat the fixed cost of NumPy's calls.
_FEW_TO_COUNT, _FEW = 6, 2


class _Columns(HoldsMemoryviews):
    """The `columns` of `episodes`. On arrays, a `row` may be many rows of single-agent envs."""

    def __init__(self, buffers: Buffers, columns: dict[str, Any], time_limit: Any) -> None:
        for name, column in columns.items():
            setattr(self, name, column)
        self.agents = buffers.definition.num_agents
        self.multi_agent = buffers.definition.multi_agent
        self.mode, self.time_limit = episodes.SAME_STEP, time_limit
        self._buffers = buffers

    def save_final(self, row: Any) -> None:
        self._copy(self._buffers.final, self._buffers.frame, row)

    def repeat_final(self, row: Any) -> None:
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
            into[row] = column[row] if type(row) is int else column.take(row, 0)


class EpisodeTracker:
    """After a step, a back end calls `advance`, resets the envs that are due, and calls `begin`."""

    def __init__(self, buffers: Buffers, time_limit: int | None = None) -> None:
        limit = time_limit or episodes.NO_TIME_LIMIT
        arrays = {name: buffers.columns[name] for name in COLUMNS}
        self._many: Any = _Columns(buffers, arrays, np.array(limit, np.int32))
        # For one row, a memoryview indexes far faster than an array.
        self._one = _Columns(buffers, {name: each.data for name, each in arrays.items()}, limit)
        self._buffers, self._all = buffers, range(buffers.definition.num_envs)

    def advance(self, env_ids: Sequence[int] | None = None) -> list[int]:
        """Count the step that these envs, or all, just took. Returns those due for a reset."""
        one, many = self._one, self._many
        one.mode = many.mode = self._buffers.mode
        if one.multi_agent or env_ids is not None or len(self._all) <= _FEW_TO_COUNT:
            count = episodes.count_world_step if one.multi_agent else episodes.count_step
            chosen = self._all if env_ids is None else env_ids
            return [env for env in chosen if count(one, env) and episodes.conclude(one, env)]
        flagged = episodes.count_step(many, ...).nonzero()[0]
        if len(flagged) <= _FEW:
            return [env for env in flagged.tolist() if episodes.conclude(one, env)]
        return episodes.conclude_all(many).nonzero()[0].tolist()

    def begin(self, env_ids: Sequence[int]) -> None:
        """Start counting the episodes of envs that were just reset."""
        if len(env_ids) <= _FEW or self._one.multi_agent:
            for env in env_ids:
                episodes.begin(self._one, env)
        else:
            episodes.begin(self._many, ... if len(env_ids) == len(self._all) else np.array(env_ids))
