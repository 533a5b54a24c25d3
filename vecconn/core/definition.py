"""What a batch holds: its envs, their agents and the agents' spaces."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from vecconn.core.spaces import Leaf, leaves_of

SINGLE_AGENT = "SingleAgent"
# Python integers. They are a `range` only if they are all the ids of the batch.
EnvIds = Sequence[int]


class UnlikeObservationsError(RuntimeError):
    """The envs' observations do not fit one batch."""


@dataclasses.dataclass(frozen=True)
class InteractionDefinition:
    """The spaces of one agent.

    Attributes:
        observation_space: What the agent sees.
        action_space: What it may do.
        info_space: The numeric infos that a compiled env may write, by key.
        agent_type: As in Schola, agents of different types never share a group, or a policy.
    """

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    info_space: Mapping[str, spaces.Space[Any]] | None = None
    agent_type: str = ""


Agents = dict[str, InteractionDefinition]


@dataclasses.dataclass(frozen=True)
class AgentGroup:
    """The agents with equal spaces and of one type. Their rows run world by world.

    Attributes:
        name: Their type; or what their names have in common; or else the first of those.
        agents: The agents' names.
        positions: Their positions among all the agents of an env.
        num_rows: The number of envs times the number of agents in the group.
    """

    name: str
    agents: tuple[str, ...]
    positions: tuple[int, ...]
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    num_rows: int

    @cached_property
    def observation_leaves(self) -> list[Leaf]:
        return leaves_of(self.observation_space)

    @cached_property
    def action_leaves(self) -> list[Leaf]:
        return leaves_of(self.action_space)

    def sample_actions(self, seed: int | None = None) -> Any:
        """Random actions for all of the group's rows."""
        space = batch_space(self.action_space, self.num_rows)
        space.seed(seed)
        return space.sample()


class TrainingDefinition(Sequence[Agents]):
    """`definition[env][agent]` is an `InteractionDefinition`.

    Attributes:
        agents: The agents' names. Row `env * len(agents) + position` belongs to that agent.
        groups: The agents with equal spaces, by group name.
        distinct: The definition of each env, or just one if all are copies of it.
    """

    def __init__(self, environments: Sequence[Agents], num_envs: int | None = None) -> None:
        """Describe these envs, or `num_envs` copies of the only one given."""
        self.distinct = list(environments)
        self.num_envs = len(environments) if num_envs is None else num_envs
        self.agents = tuple(environments[0])
        if not self.agents:
            raise ValueError("The env defines no agents. Give it at least one.")
        self.num_agents = len(self.agents)
        self.num_rows = self.num_envs * self.num_agents
        self.multi_agent = self.agents != (SINGLE_AGENT,)
        self.groups = self._group(environments[0])
        paths = [leaf.path for group in self.groups.values() for leaf in group.action_leaves]
        self.flat_actions = paths == [()]
        for env_id, agents in enumerate(environments[1:], 1):
            _check_alike(environments[0], agents, env_id)

    def __len__(self) -> int:
        return self.num_envs

    def __getitem__(self, env_id: Any) -> Any:
        index = range(self.num_envs)[env_id]
        if isinstance(index, range):
            return [self[i] for i in index]
        return self.distinct[index % len(self.distinct)]

    def __repr__(self) -> str:
        return f"TrainingDefinition({self.num_envs} x {self[0]})"

    @property
    def group(self) -> AgentGroup:
        """The only group, for interfaces that have one flat batch."""
        if len(self.groups) > 1:
            raise ValueError(
                f"These agents have different spaces or types, in the groups {list(self.groups)}, "
                "so they do not fit one flat batch. Use vecconn.make_connector and its `groups`."
            )
        return next(iter(self.groups.values()))

    @cached_property
    def all_ids(self) -> np.ndarray:
        return np.arange(self.num_envs)

    def id_array(self, env_ids: EnvIds) -> np.ndarray:
        """It must not be written to."""
        return self.all_ids if type(env_ids) is range else np.asarray(env_ids, np.int64)

    @property
    def row_envs(self) -> np.ndarray:
        """The env id of each row."""
        return np.arange(self.num_rows) // self.num_agents

    @property
    def row_agents(self) -> tuple[str, ...]:
        """The agent's name of each row."""
        return self.agents * self.num_envs

    def rows_of(self, env_ids: Any, group: AgentGroup | None = None) -> np.ndarray:
        """The rows of these envs; only those of one group if it is given."""
        if self.num_agents == 1:
            return np.asarray(env_ids, np.int64)
        positions = range(self.num_agents) if group is None else group.positions
        return spread(env_ids, self.num_agents, positions)

    def _group(self, agents: Agents) -> dict[str, AgentGroup]:
        kinds = [
            (each.observation_space, each.action_space, each.agent_type) for each in agents.values()
        ]
        members: dict[int, list[int]] = {}
        for position, kind in enumerate(kinds):
            members.setdefault(kinds.index(kind), []).append(position)
        labels = [
            agent.agent_type or re.sub(r"[_-]?\d+$", "", str(name))
            for name, agent in agents.items()
        ]
        groups: dict[str, AgentGroup] = {}
        for first, positions in members.items():
            # A label names the group if it picks out exactly the group's agents.
            name = labels[first]
            if not name or [at for at, label in enumerate(labels) if label == name] != positions:
                name = str(self.agents[first])
            while name in groups:
                name += "_"
            names = tuple(self.agents[position] for position in positions)
            observation_space, action_space, _ = kinds[first]
            rows = self.num_envs * len(names)
            groups[name] = AgentGroup(
                name, names, tuple(positions), observation_space, action_space, rows
            )
        return groups


def spread(env_ids: Any, width: int, positions: Any = None) -> np.ndarray:
    """Indices into a column that has `width` entries per env."""
    offsets = np.arange(width) if positions is None else np.asarray(positions)
    return (np.asarray(env_ids, np.int64)[:, None] * width + offsets).ravel()


def same_space(first: spaces.Space[Any], other: spaces.Space[Any]) -> bool:
    """`first == other`. Box's own test, with its tolerance, costs more than most envs to build."""
    if type(first) is type(other) is spaces.Box:
        ours, theirs = (
            (x.dtype, x.shape, x.low.tobytes(), x.high.tobytes()) for x in (first, other)
        )
        if ours == theirs:
            return True
    return first is other or first == other


def fits_beside(first: InteractionDefinition, other: InteractionDefinition) -> bool:
    """Whether two agents can have the same rows in different envs."""
    return (
        first.agent_type == other.agent_type
        and _layout(first.observation_space) == _layout(other.observation_space)
        and same_space(first.action_space, other.action_space)
    )


def _check_alike(first: Agents, other: Agents, env_id: int) -> None:
    """Raises Gymnasium's error type, with the phrases that its users match on."""
    if tuple(other) != tuple(first):
        raise RuntimeError(
            f"Env {env_id} has the agents {list(other)}, but env 0 has {list(first)}. "
            "Every env of a batch needs the same agents."
        )
    for expected, found in zip(first.values(), other.values(), strict=True):
        if _layout(found.observation_space) != _layout(expected.observation_space):
            raise UnlikeObservationsError(
                "the sub-environments observation spaces are not equivalent. They do not share a "
                f"common shape and dtype: env {env_id} has {found.observation_space}, but env 0 "
                f"has {expected.observation_space}. Wrap the envs so that they agree."
            )
        if not same_space(found.action_space, expected.action_space):
            raise RuntimeError(
                f"Env {env_id} has an action space different from env 0's: {found.action_space} "
                f"against {expected.action_space}. The action spaces must be equal."
            )


def _layout(space: spaces.Space[Any]) -> dict[Any, Any]:
    return {leaf.path: (type(leaf.space), leaf.shape, leaf.dtype) for leaf in leaves_of(space)}
