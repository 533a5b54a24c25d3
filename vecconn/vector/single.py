"""One vecconn env, handed out as a `gymnasium.Env` or a PettingZoo `ParallelEnv`."""

from typing import Any

import gymnasium
import numpy as np

from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import AgentGroup
from vecconn.core.infos import detach, duplicate
from vecconn.core.spaces import OBJECT, assemble, assembler, pick
from vecconn.environment.base import (
    Environment,
    MultiAgentEnvironment,
    SingleAgentEnvironment,
)


class BatchOfOne:
    """Runs as plain Python, under the engine's own time limit and bookkeeping."""

    def __init__(self, env: Environment, max_episode_steps: int | None) -> None:
        self.environment = env
        self._connector = ManualConnector([env], "Disabled", max_episode_steps)
        self._buffers = self._connector.backend.buffers
        self._definitions = self._connector.training_definition[0]
        self._groups = self._connector.groups
        self._nests = [assembler(group.observation_space) for group in self._groups.values()]
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode

    def _observation(self, row: int) -> Any:
        group, place = self._buffers.locate(row)
        columns = self._buffers.frame.leaves[group]
        return self._nests[group](duplicate(column[place]) for column in columns)

    def _info(self, row: int) -> dict[str, Any]:
        return detach(self._buffers.infos[row])

    def _play(self, actions: dict[str, Any]) -> Any:
        if not self._buffers.playing[0] and self._connector.is_running:
            raise gymnasium.error.ResetNeeded("The episode is over. Call `reset()` first.")
        batches = {}
        for name, group in self._groups.items():
            # An absent agent's action is ignored, so any will do.
            rows = [
                actions[a] if a in actions else group.action_space.sample() for a in group.agents
            ]
            batches[name] = _stack(group, rows)
        return self._connector.step(batches if len(batches) > 1 else batches[name])

    def render(self) -> Any:
        return self.environment.render()

    def close(self) -> None:
        self._connector.close()


def _stack(group: AgentGroup, rows: list[Any]) -> Any:
    leaves = group.action_leaves
    if not leaves[0].path:
        return rows if leaves[0].dtype is OBJECT or len(rows) > 1 else np.asarray(rows[0])[None]
    return assemble(group.action_space, ([pick(row, leaf.path) for row in rows] for leaf in leaves))


class _GymnasiumEnv(BatchOfOne, gymnasium.Env[Any, Any]):
    def __init__(self, env: Environment, max_episode_steps: int | None) -> None:
        super().__init__(env, max_episode_steps)
        ((self._agent, definition),) = self._definitions.items()
        self.observation_space = definition.observation_space
        self.action_space = definition.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.environment.np_random = self.np_random
        self._connector.reset(seed, options)
        if seed is not None:
            self._np_random, self._np_random_seed = self.environment.np_random, seed
        return self._observation(0), self._info(0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state = self._play({self._agent: action})
        flags = state.terminated.item(), state.truncated.item()
        return self._observation(0), state.rewards.item(), *flags, self._info(0)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or hasattr(self.environment, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self if hasattr(self, name) else self.environment, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if name not in self.environment._fields:
            return super().set_wrapper_attr(name, value, force=force)
        self._connector.set_attr(name, [value])
        return True


def _instance(env: Any, kind: type, keywords: dict[str, Any]) -> Any:
    env = env(**keywords) if isinstance(env, type) else env
    if not isinstance(env, kind):
        raise TypeError(f"Expected a {kind.__name__} or a subclass of it, got {env!r}.")
    return env


def to_gymnasium(
    env: Any, max_episode_steps: int | None = None, **keywords: Any
) -> gymnasium.Env[Any, Any]:
    """A `SingleAgentEnvironment`, or its class and options, as a `gymnasium.Env`."""
    return _GymnasiumEnv(_instance(env, SingleAgentEnvironment, keywords), max_episode_steps)


def to_pettingzoo(env: Any, max_episode_steps: int | None = None, **keywords: Any) -> Any:
    """A `MultiAgentEnvironment`, or its class and options, as a PettingZoo `ParallelEnv`."""
    from vecconn.vector.parallel import ParallelEnv  # PettingZoo is an extra.

    return ParallelEnv(_instance(env, MultiAgentEnvironment, keywords), max_episode_steps)
