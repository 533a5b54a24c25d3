"""What every adapter offers."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from vecconn.core.buffers import Buffers
from vecconn.core.definition import Agents
from vecconn.core.infos import detach
from vecconn.environment.slot import Slot

Options = Mapping[str, Any]


class Adapter(abc.ABC):
    """One env of a batch.

    Attributes:
        strict: Whether the env wants checked actions in its space's dtype, not the caller's own.
    """

    strict = False
    time_limit: int | None = None

    def __init__(self, env: Any, agents: Agents) -> None:
        self.env, self.agents = env, agents
        self.options: dict[str, Any] = {}
        self.seeds: Sequence[int | None] = ()

    def bind(self, buffers: Buffers, index: int, env_id: int) -> None:
        """Take the rows of env `index` in these buffers. `env_id` is its id in the whole batch."""
        self.buffers, self.env_id = buffers, env_id
        named = buffers.definition.multi_agent
        self.slots = [
            Slot(buffers, index * len(self.agents) + i, f"env {env_id}" + f" ({agent})" * named)
            for i, agent in enumerate(self.agents)
        ]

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

    def check_options(self, lasting: bool, options: Options) -> None:  # noqa: B027
        """Raise now if the env is sure to refuse these options."""

    def set_options(self, options: Options) -> None:
        """Options that last, from the next reset."""
        self.options |= options

    def clear_options(self) -> None:
        self.options = {}

    def has_option(self, name: str) -> bool:
        """Whether the env declares an option field of this name."""
        return False

    def set_seeds(self, seeds: Sequence[int | None]) -> None:
        self.seeds = seeds

    def call(self, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        found = self.get_attr(name)
        return found(*args, **keywords) if callable(found) else found

    def has_attr(self, name: str) -> bool:
        try:
            self.get_attr(name)
        except AttributeError:
            return False
        return True

    def _reset_options(self, options: Options | None) -> Any:
        # A copy, since envs pop from it.
        return None if options is None and not self.options else {**self.options, **(options or {})}

    def get_attr(self, name: str) -> Any:
        return getattr(self.env, name)

    def set_attr(self, name: str, value: Any) -> None:
        setattr(self.env, name, value)

    def is_wrapped(self, wrapper: type) -> bool:
        env = self.env
        while isinstance(env, gymnasium.Wrapper) and not isinstance(env, wrapper):
            env = env.env
        return isinstance(env, wrapper)
