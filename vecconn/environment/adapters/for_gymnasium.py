"""The adapter of Gymnasium's envs, and the loops that write them a column at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.definition import SINGLE_AGENT, EnvIds, InteractionDefinition
from vecconn.core.infos import detach, duplicate
from vecconn.core.schedule import Schedule
from vecconn.core.spaces import OBJECT, misfit, missing, pick, store, store_all
from vecconn.environment.adapters.base import Adapter
from vecconn.environment.adapters.env_list import Arguments, EnvList
from vecconn.environment.slot import store_results

# Up to this many observations, a write for each beats stacking them.
_FEW = 3


class GymnasiumAdapter(Adapter):
    """A `gymnasium.Env`. A `GymnasiumEnvList` steps and resets it."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        definition = InteractionDefinition(env.observation_space, env.action_space)
        super().__init__(env, {SINGLE_AGENT: definition})


def _standard_layers(env: Any) -> tuple[set[type], set[type]]:
    """The classes that look attributes up as Gymnasium does: of wrappers, and of all layers."""

    def inherits(layer: Any, base: type) -> bool:
        names = "get_wrapper_attr", "set_wrapper_attr"
        return all(getattr(type(layer), name, None) is getattr(base, name) for name in names)

    wrappers = set()
    while inherits(env, gymnasium.Wrapper):
        wrappers.add(type(env))
        env = env.env
    return wrappers, wrappers | ({type(env)} if inherits(env, gymnasium.Env) else set())


class GymnasiumEnvList(EnvList):
    """With cheap envs even a visit to each adapter shows, so these loops reach past them."""

    def __init__(
        self, adapters: Sequence[Adapter], buffers: Buffers, schedule: Schedule, first_id: int
    ) -> None:
        super().__init__(adapters, buffers, schedule, first_id)
        self._envs = [adapter.env for adapter in adapters]
        self._leaves = buffers.definition.group.observation_leaves
        self._observations: list[Any] = [None] * len(adapters)
        self._wrappers, self._standard = _standard_layers(self._envs[0])
        # The type of an observation that its row gives back faithfully, if there is one.
        only = self._leaves[0]
        plain = not only.path and only.dtype is not OBJECT
        self._exact: Any = plain and (np.ndarray if only.shape else only.dtype.kind == "i" and int)

    def step(self, env_ids: EnvIds, actions: Iterable[Any]) -> None:
        envs, playing, observations = self._envs, self._playing, self._observations
        buffers = self.buffers
        infos, rewards = buffers.infos, buffers.reward_view
        terminated, truncated = buffers.terminated_view, buffers.truncated_view
        try:
            for env, action in zip(env_ids, actions):  # noqa: B905
                if not playing[env]:
                    # Its last observation stays, until a reset or the final one replaces it.
                    rewards[env], infos[env] = 0.0, NO_INFO
                    terminated[env] = truncated[env] = False
                    continue
                result = envs[env].step(action)
                try:
                    observations[env], rewards[env], terminated[env], truncated[env], info = result
                    # Copied now: envs may share one dict, and write it again.
                    infos[env] = {**info} if info else NO_INFO
                except (TypeError, ValueError):
                    self._store_unusual(env, result)
        except Exception as error:
            self.note_env(error, env)
            raise
        self._write(env_ids)

    def _store_unusual(self, env: int, result: Any) -> None:
        count = len(result) if isinstance(result, Sequence) else 1
        if count != 5 or not isinstance(result[4], Mapping):
            found = f"the info {result[4]!r}" if count == 5 else f"{count} values"
            raise ValueError(
                f"The step of {self._name(env)} returned {found}. "
                "Return (observation, reward, terminated, truncated, info), the last a dict."
            ) from None
        self._observations[env], reward, terminated, truncated, info = result
        store_results(self.buffers, env, self._name(env), reward, terminated, truncated)
        self.buffers.infos[env] = dict(info)

    def reset(self, env_ids: EnvIds, seeds: Iterable[Any], options: Iterable[Any]) -> None:
        envs, observations, infos = self._envs, self._observations, self.buffers.infos
        try:
            for env, seed, given in zip(env_ids, seeds, options):  # noqa: B905
                if self.schedule.options or given is not None:
                    given = self.schedule.options_for(env, given)
                if seed is None and given is None:
                    result = envs[env].reset()
                else:
                    result = envs[env].reset(seed=seed, options=given)
                try:
                    observations[env], info = result
                    infos[env] = NO_INFO if info == NO_INFO else {**info}
                except (TypeError, ValueError):
                    raise ValueError(
                        f"The reset of {self._name(env)} returned {result!r}. "
                        "Return (observation, info)."
                    ) from None
        except Exception as error:
            self.note_env(error, env)
            raise
        self._write(env_ids)

    def _write(self, env_ids: EnvIds) -> None:
        observations = self._observations
        whole = len(env_ids) == len(observations)
        for leaf, column in zip(self._leaves, self.buffers.frame.leaves[0]):  # noqa: B905
            if len(env_ids) > _FEW:
                values = observations if whole else [observations[env] for env in env_ids]
                if store_all(leaf, column, None if whole else env_ids, values):
                    continue
            # One at a time, which is also how a faulty observation finds its message.
            try:
                for env in env_ids:
                    value = observations[env]
                    store(leaf, column, env, pick(value, leaf.path) if leaf.path else value)
            except (ValueError, OverflowError) as error:
                raise misfit(leaf, self._name(env), error) from None
            except (LookupError, TypeError):
                space = self.buffers.definition.group.observation_space
                raise missing(leaf, self._name(env), space) from None

    def _name(self, env: int) -> str:
        return f"env {self.first_id + env}"

    def keep_finals(self, env_ids: EnvIds) -> None:
        buffers, exact, dtype = self.buffers, self._exact, self._leaves[0].dtype
        for env in env_ids:
            info, observation = buffers.infos[env], self._observations[env]
            buffers.final_infos[env] = info and detach(info)
            if type(observation) is not exact or (exact is not int and observation.dtype != dtype):
                buffers.final_objects[env] = duplicate(observation)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        values, wrappers, standard = [], self._wrappers, self._standard
        try:
            for env in env_ids:
                # Skip the wrappers that would only pass the question on, at a call each.
                layer = self._envs[env]
                while type(layer) in wrappers and not hasattr(layer, name):
                    layer = layer.env
                plain = type(layer) in standard
                value = getattr(layer, name) if plain else layer.get_wrapper_attr(name)
                if arguments and callable(value):
                    value = value(*arguments[0], **arguments[1])
                values.append(value)
        except Exception as error:
            self.note_env(error, env)
            raise
        return values

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        index = 0
        try:
            for env in env_ids:
                layer = self._envs[env]
                while type(layer) in self._wrappers and not hasattr(layer, name):
                    layer = layer.env
                if not layer.set_wrapper_attr(name, values[index], force=False):
                    self._envs[env].set_wrapper_attr(name, values[index])
                index += 1
        except Exception as error:
            self.note_env(error, env)
            raise
