"""Preallocated `[horizon, rows]` buffers, for any trainer."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.connector.manual import ManualConnector
from vecconn.connector.state import LiveState, TrainingState
from vecconn.core import memory
from vecconn.core.actions import action_columns
from vecconn.core.arguments import positive_integer
from vecconn.core.buffers import Frame
from vecconn.core.definition import AgentGroup
from vecconn.core.spaces import assemble
from vecconn.train.advantages import Transitions, estimate_advantages

_RESULTS = {
    "rewards": np.float32,
    "terminated": np.bool_,
    "truncated": np.bool_,
    "active": np.bool_,
}


class Trajectories:
    """The steps of one group of agents. Every array is contiguous and is reused.

    Attributes:
        observations: `[horizon, rows, ...]`: what each action was chosen on.
        all_observations: The same and one step more, to bootstrap from.
        actions: `[horizon, rows, ...]`, as they were sent.
        rewards: `[horizon, rows]`, float32.
        terminated: `[horizon, rows]`.
        truncated: `[horizon, rows]`.
        active: `[horizon, rows]`: the real transitions. Leave the others out of losses.
        final_steps: The step of each episode end in this rollout.
        final_rows: Its row.
        final_observations: Its final observation.
        episode_returns: Its total reward.
        episode_lengths: Its length.
    """

    def __init__(self, group: AgentGroup, horizon: int) -> None:
        rows, self.group = group.num_rows, group
        seen, taken = group.observation_leaves, group.action_leaves
        layout: dict[Any, Any] = {
            n: ((horizon, rows), np.dtype(kind)) for n, kind in _RESULTS.items()
        }
        layout |= {
            ("seen", i): ((horizon + 1, rows, *x.shape), x.dtype) for i, x in enumerate(seen)
        }
        layout |= {("taken", i): ((horizon, rows, *x.shape), x.dtype) for i, x in enumerate(taken)}
        columns: dict[Any, np.ndarray] = memory.allocate(layout)
        self.rewards, self.active = columns["rewards"], columns["active"]
        self.terminated, self.truncated = columns["terminated"], columns["truncated"]
        self.leaves = [columns["seen", index] for index in range(len(seen))]
        self.action_leaves = [columns["taken", index] for index in range(len(taken))]
        self.all_observations = assemble(group.observation_space, self.leaves)
        self.observations = assemble(group.observation_space, (leaf[:-1] for leaf in self.leaves))
        self.actions = assemble(group.action_space, self.action_leaves)
        # Per step with endings: steps, rows, returns, lengths, then each leaf. The first is empty.
        nothing = np.zeros(0, np.int64)
        self.endings = [[nothing, nothing, np.zeros(0), nothing, *(x[0, :0] for x in self.leaves)]]

    def _ended(self, index: int) -> np.ndarray:
        if len(self.endings) > 2:
            self.endings[1:] = [
                [np.concatenate(parts) for parts in zip(*self.endings, strict=True)]
            ]
        return self.endings[-1][index]

    final_steps = property(lambda self: self._ended(0))
    final_rows = property(lambda self: self._ended(1))
    episode_returns = property(lambda self: self._ended(2))
    episode_lengths = property(lambda self: self._ended(3))

    @property
    def final_leaves(self) -> list[np.ndarray]:
        return [self._ended(4 + index) for index in range(len(self.leaves))]

    @property
    def final_observations(self) -> Any:
        return assemble(self.group.observation_space, self.final_leaves)

    def advantages(
        self, values: Any, final_values: Any, gamma: float = 0.99, gae_lambda: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """Advantages and value targets, each `[horizon, rows]`; advantages are 0 where not active.

        The sum is cut at every episode end. Only a truncation bootstraps, from its final value.

        Args:
            values: The values of `all_observations`, `[horizon + 1, rows]`.
            final_values: The values of `final_observations`.
        """
        horizon, rows = shape = self.rewards.shape
        values, final_values = (np.asarray(each, np.float32) for each in (values, final_values))
        for name, array, wanted in (
            ("values", values, (horizon + 1, rows)),
            ("final_values", final_values, self.final_rows.shape),
        ):
            if array.shape != wanted:
                raise ValueError(f"`{name}` has shape {array.shape}. Give {wanted}.")
        at_endings = np.zeros(shape, np.float32)
        at_endings[self.final_steps, self.final_rows] = final_values
        steps = Transitions(self.rewards, self.terminated, self.truncated, self.active)
        return estimate_advantages(steps, values, at_endings, gamma, gae_lambda)


class Rollout:
    """Records `horizon` steps of a connector, in any auto-reset mode.

    Iterate over it for each step's observations, and answer each with `step`. It has the
    attributes of its `Trajectories`; agents with different spaces have theirs in `groups`.

    Envs in this process write observations straight into these buffers. Those from workers are
    copied once.
    """

    def __init__(self, connector: ManualConnector, horizon: int) -> None:
        self.connector, self.horizon = connector, positive_integer("horizon", horizon)
        self._definition = definition = connector.training_definition
        self._buffers = connector.backend.buffers
        self.groups = {
            name: Trajectories(group, horizon) for name, group in definition.groups.items()
        }
        self._rows = [
            ... if len(self.groups) == 1 else definition.rows_of(range(connector.num_envs), group)
            for group in definition.groups.values()
        ]
        self._frames = [
            Frame(
                definition, [[leaf[step] for leaf in part.leaves] for part in self.groups.values()]
            )
            for step in range(horizon + 1)
        ]
        # Other processes cannot write these frames, so their observations are copied.
        self._targets = [
            None
            if self._buffers.is_shared
            else LiveState(self._buffers, connector.backend.infos, frame)
            for frame in self._frames
        ]
        self._actions = [leaf for part in self.groups.values() for leaf in part.action_leaves]
        self.position = horizon

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "groups":
            raise AttributeError(name)
        return getattr(self.groups[self._definition.group.name], name)

    def __iter__(self) -> Any:
        """Start over from the connector's current observations, and yield each step's."""
        self.position = 0
        for part in self.groups.values():
            del part.endings[1:]
        self._keep(self._frames[0])
        for step, frame in enumerate(self._frames[:-1]):
            yield frame.tree
            if self.position != step + 1:
                raise RuntimeError("Call `rollout.step(actions)` once in each turn of the loop.")

    def _keep(self, frame: Frame) -> None:
        if self._buffers.frame is not frame:
            frame.copy_from(self._buffers.frame)

    def step(self, actions: Any) -> TrainingState:
        """Step the connector and record the transition."""
        step, connector, buffers = self.position, self.connector, self._buffers
        if step >= self.horizon:
            raise RuntimeError("Step a rollout inside `for observations in rollout:`.")
        state = connector.step(actions, self._targets[step + 1])
        columns = action_columns(self._definition, actions, connector.num_envs)
        for target, column in zip(self._actions, columns, strict=True):
            target[step] = column
        for part, rows, final in zip(
            self.groups.values(), self._rows, buffers.final.leaves, strict=True
        ):
            part.rewards[step], part.active[step] = buffers.rewards[rows], buffers.active[rows]
            part.terminated[step] = buffers.terminated[rows]
            part.truncated[step] = buffers.truncated[rows]
            ended = buffers.done[rows].nonzero()[0]
            if len(ended):
                totals = buffers.episode_returns[rows][ended], buffers.episode_lengths[rows][ended]
                finals = [column.take(ended, 0) for column in final]
                part.endings.append([np.full(len(ended), step), ended, *totals, *finals])
        if connector.autoreset_mode is AutoresetMode.DISABLED and len(ids := state.completed_ids):
            state = state.copy()
            connector.reset(env_ids=ids)
        self._keep(self._frames[step + 1])
        self.position += 1
        return state
