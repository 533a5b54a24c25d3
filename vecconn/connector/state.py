"""What a connector hands to a trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.core import episodes
from vecconn.core.buffers import RESULTS, Frame, by_env
from vecconn.core.definition import AgentGroup, spread
from vecconn.core.infos import Info, batch_infos, batch_sparse_infos, take_infos
from vecconn.core.spaces import map_tree


class TrainingState:
    """The results of a step or reset, one row per agent slot.

    The arrays are views of the engine's buffers. `observations` stays valid through the next
    step; the rest is valid until the next call. `copy` detaches them all.

    Attributes:
        observations: What to act on next. A dict by group if the agents have different spaces.
        rewards: The rewards of the step just taken.
        terminated: True on the step that ends an episode for good.
        truncated: True on the step that cuts an episode short.
        done_rows: The rows that ended on this step.
        completed_ids: The envs whose last agent ended on this step, ascending.
        final_observations: How episodes ended. Valid in `done_rows`.
        episode_returns: Valid in `done_rows`.
        episode_lengths: Valid in `done_rows`.
        next_observations: Where each transition led: the final observation where it ended.
        active: The rows that hold a real transition.
        alive: The rows whose next action will be used.
        infos: The infos that go with `observations`, batched as in Gymnasium.
        final_infos: Under same-step, the infos that go with `final_observations`.
        env_ids: The envs that these rows belong to.
        restarted_ids: The envs that were rebuilt in this step. Their rows are not active.
        groups: The state of each group of like agents, by name.
    """

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done_rows: np.ndarray
    completed_ids: np.ndarray
    final_observations: Any
    episode_returns: np.ndarray
    episode_lengths: np.ndarray
    active: np.ndarray
    alive: np.ndarray
    infos: Info
    final_infos: Info
    env_ids: np.ndarray
    restarted_ids: np.ndarray
    groups: Mapping[str, "TrainingState"]

    @property
    def next_observations(self) -> Any:
        if len(self.groups) > 1:
            return {name: state.next_observations for name, state in self.groups.items()}
        rows = self.done_rows

        def merge(observations: np.ndarray, final: np.ndarray) -> np.ndarray:
            merged = observations.copy()
            merged[rows] = final[rows]
            return merged

        return map_tree(merge, self.observations, self.final_observations)

    def copy(self) -> "TrainingState":
        """The same values in arrays of their own."""
        state = TrainingState()
        for name in TrainingState.__annotations__.keys() - {"groups"}:
            setattr(state, name, map_tree(np.copy, getattr(self, name)))
        groups = self.groups.items()
        state.groups = {name: state if part is self else part.copy() for name, part in groups}
        return state

    def __repr__(self) -> str:
        return (
            f"TrainingState(rows={len(self.rewards)}, active={int(self.active.sum())}, "
            f"done={len(self.done_rows)}, mean_reward={self.rewards.mean():.4g})"
        )


_computed: Any = property


class LiveState(TrainingState):
    """Views of one frame. What needs computing is computed when it is read."""

    def __init__(self, backend: Backend, frame: Frame) -> None:
        self._backend, self._frame = backend, frame
        self.observations = frame.tree
        self.final_observations = backend.buffers.final.tree
        for name in RESULTS:
            setattr(self, name, backend.buffers.columns[name])

    done_rows = _computed(lambda self: self._backend.buffers.done.nonzero()[0])
    completed_ids = _computed(lambda self: self._backend.buffers.completed.nonzero()[0])
    infos = _computed(lambda self: self._backend.infos())
    final_infos = _computed(lambda self: self._backend.final_infos())
    env_ids = _computed(lambda self: np.arange(self._backend.definition.num_envs))
    restarted_ids = _computed(lambda self: self._backend.restarted_ids)

    @_computed
    def groups(self) -> Mapping[str, TrainingState]:
        groups = self._backend.definition.groups
        if len(groups) == 1:
            return dict.fromkeys(groups, self)
        return {
            name: gather(self._backend, self._frame, self.env_ids, group)
            for name, group in groups.items()
        }

    def __reduce__(self) -> Any:
        return TrainingState, (), vars(self.copy())


def _observations(backend: Backend, frame: Frame, env_ids: Any, group: AgentGroup | None) -> Any:
    groups = backend.definition.groups
    if group is None and len(groups) > 1:
        return {name: _observations(backend, frame, env_ids, each) for name, each in groups.items()}
    group = group or backend.definition.group
    rows = spread(env_ids, len(group.agents))
    return map_tree(lambda column: column[rows], frame.groups[group.name])


def gather(
    backend: Backend, frame: Frame, env_ids: np.ndarray, group: AgentGroup | None = None
) -> TrainingState:
    """A detached state with the rows of some envs, and of one group if it is given."""
    buffers, groups = backend.buffers, backend.definition.groups
    rows = backend.definition.rows_of(env_ids, group)
    state = TrainingState()
    for name in RESULTS:
        setattr(state, name, buffers.columns[name][rows])
    state.observations = _observations(backend, frame, env_ids, group)
    state.final_observations = _observations(backend, buffers.final, env_ids, group)
    state.done_rows = buffers.done[rows].nonzero()[0]
    state.completed_ids = np.sort(env_ids[buffers.completed[env_ids]])
    state.env_ids = env_ids
    restarted = backend.restarted_ids
    state.restarted_ids = np.intersect1d(restarted, env_ids) if len(restarted) else restarted
    if group is not None:
        state.infos = take_infos(backend.infos(), rows)
    else:
        state.infos = batch_infos(backend.row_infos(rows.tolist()))
    final = backend.row_final_infos() if len(state.done_rows) else {}
    found = {index: final[rows[index]] for index in state.done_rows if rows[index] in final}
    state.final_infos = batch_sparse_infos(found, len(rows))
    if group is None and len(groups) > 1:
        state.groups = {name: gather(backend, frame, env_ids, g) for name, g in groups.items()}
    else:
        state.groups = {(group or backend.definition.group).name: state}
    return state


class InitialState:
    """The envs that the last call reset. Valid until the next call."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # None after a step, whose resets can be read off the buffers.
        self._named: Sequence[int] | None = ()

    @property
    def env_ids(self) -> np.ndarray:
        """Their ids."""
        if self._named is not None:
            return self._backend.as_array(self._named).copy()
        buffers = self._backend.buffers
        if self._backend.mode == episodes.SAME_STEP and not len(self._backend.restarted_ids):
            return buffers.completed.nonzero()[0]
        stepped = by_env(buffers.active, len(buffers.playing)).any(axis=1)
        at_once = buffers.completed & (self._backend.mode == episodes.SAME_STEP)
        return np.flatnonzero(at_once | (buffers.playing & ~stepped))

    @property
    def observations(self) -> Any:
        """Their first observations, in the order of `env_ids`."""
        return _observations(self._backend, self._backend.buffers.frame, self.env_ids, None)

    @property
    def infos(self) -> Info:
        """Their batched infos, in the order of `env_ids`."""
        return take_infos(self._backend.infos(), self._backend.definition.rows_of(self.env_ids))

    def __repr__(self) -> str:
        return f"InitialState(env_ids={self.env_ids})"
