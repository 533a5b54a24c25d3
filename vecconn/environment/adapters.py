"""Thin per-env adapters: each kind of env, behind one interface that writes into its slots."""

import abc
import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.definition import SINGLE_AGENT, Agents, InteractionDefinition
from vecconn.core.infos import detach
from vecconn.core.spaces import pick, store_all
from vecconn.environment import base
from vecconn.environment.slot import ByAgent, Slot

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


class GymnasiumAdapter(Adapter):
    """A `gymnasium.Env`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        definition = InteractionDefinition(env.observation_space, env.action_space)
        super().__init__(env, {SINGLE_AGENT: definition})
        self.observation: Any = None

    def reset(self, seed: int | None, options: Options | None) -> None:
        if seed is None and options is None and not self.options:
            result = self.env.reset()
        else:
            result = self.env.reset(seed=seed, options=self._reset_options(options))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError(
                f"The reset of env {self.env_id} returned {result!r}. Return (observation, info)."
            )
        slot = self.slots[0]
        slot.write((), result[0])
        self.buffers.infos[slot.row] = dict(result[1])

    def step(self, action: Any) -> None:
        self.write(self.env.step(action))

    def write(self, result: Any) -> None:
        slot = self.slots[0]
        if len(result) != 5:
            raise ValueError(
                f"The step of env {self.env_id} returned {len(result)} values. "
                "Return (observation, reward, terminated, truncated, info)."
            )
        self.observation, slot.reward, slot.terminated, slot.truncated, info = result
        slot.info = dict(info)
        slot.write((), self.observation)
        slot.flush()

    def keep_final(self) -> None:
        super().keep_final()
        slot = self.slots[0]
        if not slot.holds_exactly(self.observation):
            self.buffers.final_objects[slot.row] = copy.deepcopy(self.observation)

    def get_attr(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_wrapper_attr(name, value)


class GymnasiumColumns:
    """Steps a whole batch of Gymnasium envs, then writes each column with one call."""

    def __init__(self, adapters: Sequence[GymnasiumAdapter], buffers: Buffers) -> None:
        self._adapters, self._buffers = adapters, buffers
        self._envs = [adapter.env for adapter in adapters]
        self._leaves = buffers.definition.group.observation_leaves
        self._observations: Sequence[Any] = ()

    def step(self, actions: Sequence[Any]) -> None:
        buffers = self._buffers
        results: list[Any] = []
        infos: list[Any] = []
        add_result, add_info = results.append, infos.append
        resting = []
        try:
            for env, action, playing in zip(self._envs, actions, buffers.playing.tolist()):  # noqa: B905
                if playing:
                    result = env.step(action)
                    # Envs may share one dict, and write it again before it is batched.
                    add_info({**result[-1]} if result[-1] else NO_INFO)
                    add_result(result)
                else:
                    resting.append(len(results))
                    add_info(NO_INFO)
                    add_result(None)
        except Exception as error:
            error.add_note(f"Raised in env {self._adapters[len(results)].env_id}.")
            raise
        if len(resting) < len(results) and self._write(results, resting):
            buffers.infos = infos
            return
        # One at a time, which is also how a faulty result finds its message.
        for adapter, result in zip(self._adapters, results, strict=True):
            adapter.rest() if result is None else adapter.write(result)
        self._observations = [adapter.observation for adapter in self._adapters]

    def hand_over(self, env: int) -> None:
        """Give an adapter the observation object that its env just returned."""
        self._adapters[env].observation = self._observations[env]

    def _write(self, results: list[Any], resting: list[int]) -> bool:
        buffers, size = self._buffers, len(results)
        try:
            if resting:
                # Any observation will do: the reset or the final one replaces it.
                filler = next(filter(None, results))[0], 0.0, False, False, NO_INFO
                for index in resting:
                    results[index] = filler
            self._observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
            sum(rewards)  # NumPy would store None as NaN.
            buffers.rewards[...] = np.fromiter(rewards, np.float64, size)
            buffers.terminated[...] = any(terminated) and np.fromiter(terminated, np.bool_, size)
            buffers.truncated[...] = any(truncated) and np.fromiter(truncated, np.bool_, size)
            for leaf, column in zip(self._leaves, buffers.frame.leaves[0]):  # noqa: B905
                values = self._observations
                for key in leaf.path:
                    values = [value[key] for value in values]
                if not store_all(leaf, column, ..., values):
                    for adapter, observation in zip(self._adapters, self._observations):  # noqa: B905
                        adapter.slots[0].write(leaf.path, pick(observation, leaf.path))
        except (LookupError, TypeError, ValueError):
            for index in resting:
                results[index] = None
            return False
        return True


class NativeAdapter(Adapter):
    """A `SingleAgentEnvironment` or `MultiAgentEnvironment`, as plain Python.

    Its `options` wait for the next reset, and are then the env's to keep.
    """

    strict = True

    def __init__(self, env: base.Environment) -> None:
        super().__init__(env, base.agents_of(env))
        self.time_limit = env.max_episode_steps
        self._single = isinstance(env, base.SingleAgentEnvironment)
        self._positions = {agent: position for position, agent in enumerate(self.agents)}
        self._undo: dict[str, Any] = {}

    def bind(self, buffers: Buffers, index: int, env_id: int) -> None:
        super().bind(buffers, index, env_id)
        self._out = self.slots[0] if self._single else ByAgent(self.slots, self._positions)

    def reset(self, seed: int | None, options: Options | None) -> None:
        env, buffers = self.env, self.buffers
        if seed is not None:
            env.seed(seed)
        if options or self.options or self._undo:
            self._apply(base.episode_options(env, options))
        for slot in self.slots:
            slot.clear()
            slot.present = True
        env.reset(self._out)
        for slot in self.slots:
            buffers.infos[slot.row] = slot.info if slot.present else NO_INFO
            buffers.present[slot.row] = slot.present

    def _apply(self, episode: Options) -> None:
        env = self.env
        vars(env).update(self._undo)
        self._undo = {}
        if self.options:
            options, self.options = self.options, {}
            env.set_options(options)
        if episode:
            before = {name: getattr(env, name, None) for name in env._options}
            env.set_options(episode)
            self._undo = {
                name: value
                for name, value in before.items()
                if name in episode or getattr(env, name, None) is not value
            }

    def step(self, action: Any) -> None:
        if self._single:
            slot = self._out
            slot.clear()
            self.env.step(action, slot)
            slot.flush()
            return
        buffers = self.buffers
        for slot in self.slots:
            slot.clear()
            slot.present = bool(buffers.running[slot.row])
        actions = action if buffers.definition.multi_agent else [action]
        self.env.step(ByAgent(actions, self._positions), self._out)
        for slot in self.slots:
            slot.flush()
            buffers.present[slot.row] = slot.present

    def check_options(self, lasting: bool, options: Options) -> None:
        if not base.has_own_set_options(self.env):
            env = self.env
            base.parse_options(env, options if lasting else base.episode_options(env, options))

    def set_attr(self, name: str, value: Any) -> None:
        base.set_attribute(self.env, name, value)
        self._undo.pop(name, None)
        self.options.pop(name, None)


class PettingZooAdapter(Adapter):
    """A PettingZoo `ParallelEnv`."""

    def __init__(self, env: Any) -> None:
        agents = {
            agent: InteractionDefinition(env.observation_space(agent), env.action_space(agent))
            for agent in env.possible_agents
        }
        super().__init__(env, agents)

    def reset(self, seed: int | None, options: Options | None) -> None:
        observations, infos = self.env.reset(seed=seed, options=self._reset_options(options))
        playing = self._playing()
        for agent, slot in zip(self.agents, self.slots, strict=True):
            self.buffers.present[slot.row] = present = agent in playing
            self.buffers.infos[slot.row] = dict(infos.get(agent, ())) if present else NO_INFO
            if present:
                self._observe(slot, observations, agent)

    def step(self, action: Any) -> None:
        buffers, first = self.buffers, self.slots[0].row
        running = buffers.running[first : first + len(self.slots)].tolist()
        actions = {agent: action[i] for i, agent in enumerate(self.agents) if running[i]}
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        playing = self._playing()
        for agent, slot in zip(self.agents, self.slots, strict=True):
            buffers.present[slot.row] = present = agent in playing
            if present or agent in actions:
                slot.reward = rewards.get(agent, 0.0)
                slot.terminated = terminated.get(agent, False)
                slot.truncated = truncated.get(agent, False)
                slot.info = dict(infos.get(agent, ()))
                self._observe(slot, observations, agent)
            else:
                slot.clear()
            slot.flush()

    def _playing(self) -> set[Any]:
        playing = set(self.env.agents)
        if not playing <= self.agents.keys():
            raise ValueError(
                f"Env {self.env_id} has the agents {sorted(playing - self.agents.keys())}, which "
                "have no row. List every agent in `possible_agents`."
            )
        return playing

    def _observe(self, slot: Slot, observations: Mapping[Any, Any], agent: Any) -> None:
        if agent not in observations:
            raise ValueError(
                f"There is no observation for {slot.owner}. "
                "Report an agent on every step that it takes part in, its last included."
            )
        slot.write((), observations[agent])

    def get_attr(self, name: str) -> Any:
        return getattr(self.env if hasattr(self.env, name) else self.env.unwrapped, name)

    def set_attr(self, name: str, value: Any) -> None:
        # PettingZoo's wrappers forward reads but not writes.
        setattr(self.env if name in vars(self.env) else self.env.unwrapped, name, value)


def environment_types() -> tuple[type, ...]:
    """The base classes of the envs that can be batched."""
    pettingzoo = sys.modules.get("pettingzoo")
    return (gymnasium.Env, base.Environment, *([pettingzoo.ParallelEnv] if pettingzoo else []))


def adapt(env: Any) -> Adapter:
    """The adapter for an env's kind."""
    if isinstance(env, gymnasium.Env):
        return GymnasiumAdapter(env)
    if isinstance(env, base.Environment):
        return NativeAdapter(env)
    if isinstance(env, environment_types()):
        return PettingZooAdapter(env)
    if hasattr(env, "agent_iter"):
        raise TypeError(
            f"{type(env).__name__} is a turn-based PettingZoo AECEnv. Use its `parallel_env()`, "
            "or convert it with pettingzoo.utils.conversions.turn_based_aec_to_parallel."
        )
    raise TypeError(
        f"{env!r} is not an environment. Give a gymnasium.Env, a PettingZoo ParallelEnv, "
        "or a vecconn SingleAgentEnvironment or MultiAgentEnvironment."
    )
