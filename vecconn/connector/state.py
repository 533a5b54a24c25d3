"""What a connector hands to a trainer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecconn.core import episodes
from vecconn.core.buffers import RESULTS, Buffers, Frame, by_env
from vecconn.core.definition import SINGLE_AGENT, AgentGroup, EnvIds, TrainingDefinition, spread
from vecconn.core.info_readers import InfoReader
from vecconn.core.infos import Info, batch_infos, batch_sparse_infos, take_infos
from vecconn.core.spaces import map_tree, split_rows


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

    def __init__(self, buffers: Buffers, infos: InfoReader, frame: Frame) -> None:
        self._buffers, self._infos, self.frame = buffers, infos, frame
        self.observations, self.final_observations = frame.tree, buffers.final.tree
        for name in RESULTS:
            setattr(self, name, buffers.columns[name])

    done_rows = _computed(lambda self: self._buffers.done.nonzero()[0])
    completed_ids = _computed(lambda self: self._buffers.completed.nonzero()[0])
    infos = _computed(lambda self: self._infos.batched())
    final_infos = _computed(lambda self: self._infos.final_batched())
    env_ids = _computed(lambda self: np.arange(self._buffers.definition.num_envs))
    restarted_ids = _computed(lambda self: self._buffers.restarted_ids)

    @_computed
    def groups(self) -> Mapping[str, TrainingState]:
        groups = self._buffers.definition.groups
        if len(groups) == 1:
            return dict.fromkeys(groups, self)
        return {
            name: gather(self._buffers, self._infos, self.frame, self.env_ids, group)
            for name, group in groups.items()
        }

    def __reduce__(self) -> tuple[object, ...]:
        return TrainingState, (), vars(self.copy())


def _observations(
    definition: TrainingDefinition, frame: Frame, env_ids: np.ndarray, group: AgentGroup | None
) -> Any:
    groups = definition.groups
    if group is None and len(groups) > 1:
        return {name: _observations(definition, frame, env_ids, g) for name, g in groups.items()}
    group = group or definition.group
    rows = spread(env_ids, len(group.agents))
    return map_tree(lambda column: column[rows], frame.groups[group.name])


def gather(
    buffers: Buffers,
    infos: InfoReader,
    frame: Frame,
    env_ids: np.ndarray,
    group: AgentGroup | None = None,
) -> TrainingState:
    """A detached state with the rows of some envs, and of one group if it is given."""
    definition, groups = buffers.definition, buffers.definition.groups
    rows = definition.rows_of(env_ids, group)
    state = TrainingState()
    for name in RESULTS:
        setattr(state, name, buffers.columns[name][rows])
    state.observations = _observations(definition, frame, env_ids, group)
    state.final_observations = _observations(definition, buffers.final, env_ids, group)
    state.done_rows = buffers.done[rows].nonzero()[0]
    state.completed_ids = np.sort(env_ids[buffers.completed[env_ids]])
    state.env_ids = env_ids
    restarted = buffers.restarted_ids
    state.restarted_ids = np.intersect1d(restarted, env_ids) if len(restarted) else restarted
    if group is not None:
        state.infos = take_infos(infos.batched(), rows)
    else:
        state.infos = batch_infos(infos.by_row(rows.tolist()))
    final = infos.final_by_row() if len(state.done_rows) else {}
    found = {index: final[rows[index]] for index in state.done_rows if rows[index] in final}
    state.final_infos = batch_sparse_infos(found, len(rows))
    if group is None and len(groups) > 1:
        state.groups = {
            name: gather(buffers, infos, frame, env_ids, each) for name, each in groups.items()
        }
    else:
        state.groups = {(group or definition.group).name: state}
    return state


def first_results(buffers: Buffers, infos: InfoReader, env: int) -> tuple[object, object]:
    """The observation and info of an env that was just reset; by agent, if it has several."""
    definition, observations, by_agent = buffers.definition, {}, {}
    rows = definition.rows_of([env]).tolist()
    for agent, row, info in zip(definition.agents, rows, infos.by_row(rows), strict=True):
        if buffers.running[row]:
            group, place = buffers.locate(row)
            tree = list(buffers.frame.groups.values())[group]
            (observations[agent],), by_agent[agent] = (
                split_rows(tree, np.array([place])),
                dict(info),
            )
    if definition.multi_agent:
        return observations, by_agent
    return observations[SINGLE_AGENT], by_agent[SINGLE_AGENT]


class InitialState:
    """The envs that the last call reset. Valid until the next call."""

    def __init__(self, buffers: Buffers, infos: InfoReader) -> None:
        self._buffers, self._infos = buffers, infos
        # The connector sets this: None after a step, whose resets can be read off the buffers.
        self.named: EnvIds | None = ()

    @property
    def env_ids(self) -> np.ndarray:
        """Their ids."""
        buffers = self._buffers
        if self.named is not None:
            return buffers.definition.id_array(self.named).copy()
        is_same_step = buffers.mode == episodes.SAME_STEP
        if is_same_step and not len(buffers.restarted_ids):
            return buffers.completed.nonzero()[0]
        stepped = by_env(buffers.active, len(buffers.playing)).any(axis=1)
        return np.flatnonzero((buffers.completed & is_same_step) | (buffers.playing & ~stepped))

    @property
    def observations(self) -> Any:
        """Their first observations, in the order of `env_ids`."""
        return _observations(self._buffers.definition, self._buffers.frame, self.env_ids, None)

    @property
    def infos(self) -> Info:
        """Their batched infos, in the order of `env_ids`."""
        return take_infos(self._infos.batched(), self._buffers.definition.rows_of(self.env_ids))

    def __repr__(self) -> str:
        return f"InitialState(env_ids={self.env_ids})"
