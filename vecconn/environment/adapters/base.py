"""What every adapter offers."""

import abc
from collections.abc import Mapping
from typing import Any

import gymnasium

from vecconn.core.buffers import Buffers
from vecconn.core.definition import Agents
from vecconn.core.infos import detach
from vecconn.core.schedule import Options, Schedule
from vecconn.environment.slot import Slot


class Adapter:
    """One env of a batch.

    Attributes:
        strict: Whether the env wants checked actions in its space's dtype, not the caller's own.
        option_fields: By the name of an option, the attribute that the env keeps it in.
    """

    strict = False
    time_limit: int | None = None
    option_fields: Mapping[str, str] = {}

    def __init__(self, env: Any, agents: Agents) -> None:
        self.env, self.agents = env, agents

    def check_options(self, lasting: bool, options: Options) -> None:
        """Raise now if the env is sure to refuse these options."""

    def is_wrapped(self, wrapper: type) -> bool:
        env = self.env
        while isinstance(env, gymnasium.Wrapper) and not isinstance(env, wrapper):
            env = env.env
        return isinstance(env, wrapper)


class SlotAdapter(Adapter, abc.ABC):
    """An adapter that writes its env's results into a slot for each agent."""

    def bind(self, buffers: Buffers, schedule: Schedule, index: int, env_id: int) -> None:
        """Take the rows of env `index` in these buffers. `env_id` is its id in the whole batch."""
        self.buffers, self.schedule, self.index, self.env_id = buffers, schedule, index, env_id
        named = buffers.definition.multi_agent
        self.slots = [
            self.make_slot(row, f"env {env_id} ({agent})" if named else f"env {env_id}", agent)
            for row, agent in enumerate(self.agents, index * len(self.agents))
        ]

    def make_slot(self, row: int, owner: str, agent: str) -> Slot:
        return Slot(self.buffers, row, owner)

    @abc.abstractmethod
    def reset(self, seed: int | None, options: Options | None) -> None:
        """Seed, apply the options, and write the first observations and infos."""

    @abc.abstractmethod
    def step(self, action: Any) -> None:
        """Write the results of one step. With many agents, `action` is a list by position."""

    def rest(self) -> None:
        """Write the results of a step that the env sits out."""
        for slot in self.slots:
            slot.clear()
            slot.flush()

    def keep_final(self) -> None:
        """Copy what a same-step reset is about to replace."""
        for slot in self.slots:
            if self.buffers.done[slot.row]:
                self.buffers.final_infos[slot.row] = detach(self.buffers.infos[slot.row])

    def get_attr(self, name: str) -> Any:
        return getattr(self.env, name)

    def set_attr(self, name: str, value: Any) -> None:
        setattr(self.env, name, value)
