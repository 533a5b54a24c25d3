"""One vecconn env, handed out as a PettingZoo `ParallelEnv`."""

import copy
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from vecconn.connector.manual import ManualConnector
from vecconn.core.system import require
from vecconn.environment.base import Environment, has_own_set_options
from vecconn.vector.single import BatchOfOne

_Base: Any = require("pettingzoo", "pettingzoo").ParallelEnv


class ParallelEnv(BatchOfOne, _Base):
    def __init__(self, env: Environment, max_episode_steps: int | None) -> None:
        super().__init__(env, max_episode_steps)
        self.possible_agents, self.agents = list(self._definitions), list[str]()
        # PettingZoo seeds each agent's space by itself.
        own = {name: copy.deepcopy(each) for name, each in self._definitions.items()}
        self.observation_spaces = {name: each.observation_space for name, each in own.items()}
        self.action_spaces = {name: each.action_space for name, each in own.items()}

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.action_spaces[agent]

    def _report(self, rows: np.ndarray, *readers: Any) -> tuple[dict[str, Any], ...]:
        names = self.possible_agents
        self.agents = [names[row] for row in np.flatnonzero(self._buffers.alive)]
        return tuple({names[row]: read(row) for row in np.flatnonzero(rows)} for read in readers)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        # PettingZoo's envs ignore options that they do not know, and its API test relies on that.
        known = {k: v for k, v in (options or {}).items() if k in self.environment._options}
        own = has_own_set_options(self.environment)
        state = self._connector.reset(seed, options if own else known)
        return self._report(state.alive, self._observation, self._info)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"There is no action for {missing}. Give one for each of `agents`.")
        state = self._play(actions)
        results = state.rewards.item, state.terminated.item, state.truncated.item
        return self._report(state.active | state.alive, self._observation, *results, self._info)

    def state(self) -> np.ndarray:
        return self._connector.state()[0]

    @cached_property
    def state_space(self) -> gymnasium.Space[Any]:
        """The env's own, or else a Box that holds any value of what its `state` returns."""
        if hasattr(self.environment, "state_space"):
            return self.environment.state_space
        if not hasattr(self.environment, "state"):
            raise AttributeError(f"{type(self.environment).__name__} has no `state` method.")
        # On a copy, since `state` may need a reset first.
        trial = ManualConnector([copy.deepcopy(self.environment)])
        trial.reset(seed=0)
        (state,) = trial.state()
        low: float
        high: float
        low, high = (0, 1) if state.dtype.kind == "b" else (-np.inf, np.inf)
        if state.dtype.kind in "iu":
            low, high = np.iinfo(state.dtype).min, np.iinfo(state.dtype).max
        return gymnasium.spaces.Box(low, high, state.shape, state.dtype)
