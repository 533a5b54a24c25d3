"""Batches of actions and states, to and from the parts of Schola's messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info
from vecconn.core.spaces import Leaf, convert
from vecconn.schola import points
from vecconn.schola.schema import messages
from vecconn.schola.seating import Names
from vecconn.schola.template import Numbers, Template

_RESULTS = {"reward": Numbers((), 0), "terminated": Numbers((), 1), "truncated": Numbers((), 1)}


class Records(NamedTuple):
    """Some envs' part of a message.

    Attributes:
        columns: For each agent in turn, `[env, ...]` arrays: its leaves, then, in a training
            state, its reward and flags.
        given: `[env, agent]`: who is in the message. None if all are.
        infos: One a row, or None.
        endings: By row within the message, the bytes of each entry that has a flag set.
    """

    env_ids: np.ndarray
    columns: list[np.ndarray]
    given: np.ndarray | None = None
    infos: Sequence[Info] | None = None
    endings: Mapping[int, bytes] = {}


class Codec:
    """For one of the messages "Step", "TrainingState" and "InitialState". `names` is by env."""

    def __init__(self, kind: str, definition: TrainingDefinition, names: Sequence[Names]) -> None:
        self._message, self._names, num_envs = getattr(messages, kind), names, len(names)
        self._has_same_names = None not in names[0] and all(each == names[0] for each in names)
        self._actions, self._keyed = kind == "Step", kind == "InitialState"
        self._results = _RESULTS if kind == "TrainingState" else {}
        self._what = "action" if self._actions else "observation"
        self.everyone = np.arange(num_envs)
        by_position = {
            position: group.action_leaves if self._actions else group.observation_leaves
            for group in definition.groups.values()
            for position in group.positions
        }
        self._leaves = [by_position[position] for position in range(definition.num_agents)]
        # What each column is: an agent's position, and a leaf or the name of a result.
        self._parts: list[tuple[int, Any]] = [
            (position, part)
            for position, leaves in enumerate(self._leaves)
            for part in (*leaves, *self._results)
        ]
        runs = [
            self._results.get(part) if isinstance(part, str) else _numbers(part)
            for _, part in self._parts
        ]

        leaves = [(i, part) for i, (_, part) in enumerate(self._parts) if isinstance(part, Leaf)]
        # Those that the wire may change. Discrete actions were checked against their spaces.
        self._narrowed = [
            (index, leaf)
            for index, leaf in leaves
            if leaf.dtype != np.float32 and not (self._actions and leaf.integer_range())
        ]
        self._widened = [(index, leaf) for index, leaf in leaves if leaf.dtype != np.float32]

        def write_one(values: list[np.ndarray]) -> bytes:
            env_ids = values.pop(0)[None] if self._keyed else np.zeros(1, np.int64)
            return self._write(Records(env_ids, [value[None] for value in values]))

        self._template = None
        if self._has_same_names:
            key = [Numbers.of_integers((), num_envs)] if self._keyed else []
            self._template = Template(key + runs, lambda values: write_one(list(values)))  # type: ignore[operator]

    def _names_of(self, env_id: int) -> Names:
        """An id that is out of range is refused later, by `decode`."""
        is_own = not self._has_same_names and 0 <= env_id < len(self._names)
        return self._names[env_id if is_own else 0]

    def encode(self, records: Records) -> bytes:
        if not len(records.env_ids):
            return b""
        for index, leaf in self._narrowed:
            points.check_carried(leaf, records.columns[index], self._what)
        is_whole = records.given is None or records.given.all()
        if self._template is None or not is_whole or any(records.infos or ()):
            return self._write(records)
        return self._template.encode([records.env_ids] * self._keyed + records.columns)

    def _entries(self, message: Any, env_id: int | None = None) -> Any:
        """The message's envs; or, with an id, a new one's map of agents."""
        envs = message.environments if self._actions else message.environment_states
        if env_id is None:
            return envs
        env = envs[env_id] if self._keyed else envs.add()
        return env.updates if self._actions else env.agent_states

    def _write(self, records: Records) -> bytes:
        message, given = self._message(), records.given
        for index, env_id in enumerate(records.env_ids.tolist()):
            entries = self._entries(message, env_id)
            agents = [
                entries[name] if name is not None and (given is None or given[index, at]) else None
                for at, name in enumerate(self._names_of(env_id))
            ]
            for (position, part), column in zip(self._parts, records.columns, strict=True):
                if (agent := agents[position]) is None:
                    continue
                if isinstance(part, str):
                    setattr(agent, part, (float if part == "reward" else int)(column[index]))
                else:
                    points.write_point(
                        agent if self._actions else agent.observations, part, column[index]
                    )
            for position, agent in enumerate(agents if records.infos else ()):
                info = records.infos[index * len(agents) + position]  # type: ignore[index]
                assert agent is not None
                agent.info.update({str(key): _text(value) for key, value in info.items()})
        return message.SerializeToString(deterministic=True)

    def decode(self, data: bytes) -> Records:
        """Raises ValueError or protobuf's DecodeError for anything that does not fit."""
        columns = self._template.decode(data) if self._template else None
        if columns is None:
            records = self._read(data)
        else:
            env_ids = columns.pop(0).astype(np.int64) if self._keyed else self.everyone
            if not self._keyed and len(columns[0]) != len(env_ids):
                env_ids = np.arange(len(columns[0]))
            for index, leaf in self._widened:
                try:
                    columns[index] = convert(columns[index], columns[index].shape, leaf.dtype)
                except ValueError as error:
                    raise ValueError(f"An env's {leaf.label(self._what)} {error}.") from None
            records = Records(env_ids, columns)
        ids, size = records.env_ids, len(self.everyone)
        fits = len(ids) == size
        if self._keyed:
            fits = not len(ids) or 0 <= min(listed := ids.tolist()) <= max(listed) < size
        if not fits:
            raise ValueError(
                f"The message has {len(ids)} envs, {ids[:8]}..., but the batch has {size}."
            )
        return records

    def _read(self, data: bytes) -> Records:
        envs = self._entries(self._message.FromString(data))
        if len(envs) > len(self.everyone):
            raise ValueError(
                f"The message has {len(envs)} envs, but the batch has {len(self.everyone)}."
            )
        env_ids = sorted(envs) if self._keyed else range(len(envs))
        columns = [
            np.zeros(len(envs))
            if isinstance(part, str)
            else np.zeros((len(envs), *part.shape), part.dtype)
            for _, part in self._parts
        ]
        given, infos = np.zeros((len(envs), len(self._leaves)), np.bool_), []
        endings = {}
        for index, env_id in enumerate(env_ids):
            entries = envs[env_id].updates if self._actions else envs[env_id].agent_states
            # A lone agent needs no name to be found, and peers disagree on it.
            is_lone = len(entries) == len(self._leaves) == 1
            names = list(entries) if is_lone else self._names_of(env_id)
            agents = [None if name is None else entries.get(name) for name in names]
            for row, agent in enumerate(agents if self._results else (), index * len(agents)):
                if agent is not None and (agent.terminated or agent.truncated):
                    endings[row] = agent.SerializeToString(deterministic=True)
            given[index] = found = [agent is not None for agent in agents]
            if sum(found) < len(entries):
                raise ValueError(
                    f"Env {env_id} has the agents {names}, but the message names others."
                )
            for (position, part), column in zip(self._parts, columns, strict=True):
                if (agent := agents[position]) is None:
                    continue
                if isinstance(part, str):
                    column[index] = getattr(agent, part)
                    continue
                has_ended = index * len(agents) + position in endings
                if has_ended and len(agents) > 1 and not agent.observations.WhichOneof("choice"):
                    continue  # A StateTree level ends an agent that it never observed.
                try:
                    column[index] = points.read_point(
                        agent if self._actions else agent.observations, part
                    )
                except ValueError as error:
                    raise ValueError(
                        f"The {part.label(self._what)} of env {env_id} {error}."
                    ) from None
            infos += [dict(getattr(agent, "info", ())) for agent in agents]
        return Records(np.array(env_ids, np.int64), columns, given, infos, endings)


def _numbers(leaf: Leaf) -> Numbers:
    bounds = leaf.integer_range()
    return (
        Numbers(leaf.shape, 0)
        if bounds is None
        else Numbers.of_integers(leaf.shape, np.max(bounds[1]))
    )


def _text(value: Any) -> str:
    """Infos are strings on the wire. Arrays and dicts become JSON."""
    if isinstance(value, np.ndarray | dict | list | tuple):
        return json.dumps(
            value, skipkeys=True, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)
        )
    return str(value)


def by_agent(
    definition: TrainingDefinition,
    groups: Sequence[Sequence[np.ndarray]],
    results: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """Views of each group's leaves and of per-row results, in the order of `Records.columns`."""
    agents = definition.num_agents
    if agents == 1:
        return [*groups[0], *results]
    found: list[list[np.ndarray]] = [[] for _ in range(agents)]
    for group, leaves in zip(definition.groups.values(), groups, strict=True):
        for place, position in enumerate(group.positions):
            found[position] += [leaf[place :: len(group.positions)] for leaf in leaves]
            found[position] += [column[position::agents] for column in results]
    return [column for columns in found for column in columns]


def by_group(definition: TrainingDefinition, columns: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Flat action columns, split by group."""
    remaining = iter(columns)
    return [[next(remaining) for _ in group.action_leaves] for group in definition.groups.values()]
