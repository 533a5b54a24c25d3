"""The adapter of Gymnasium's envs."""

import struct
from collections.abc import Sequence
from typing import Any

import gymnasium

from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.definition import SINGLE_AGENT, InteractionDefinition
from vecconn.core.infos import detach, duplicate
from vecconn.core.spaces import store, store_all
from vecconn.environment.adapters.base import Adapter, Options


class GymnasiumAdapter(Adapter):
    """A `gymnasium.Env`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        definition = InteractionDefinition(env.observation_space, env.action_space)
        super().__init__(env, {SINGLE_AGENT: definition})
        self.observation: Any = None
        vars(self).update(get_attr=env.get_wrapper_attr, set_attr=env.set_wrapper_attr)

    def reset(self, seed: int | None, options: Options | None) -> None:
        if options is None and not self.options:
            result = self.env.reset() if seed is None else self.env.reset(seed=seed, options=None)
        else:
            result = self.env.reset(seed=seed, options=self._reset_options(options))
        try:
            observation, info = result
            info = {**info}
        except (TypeError, ValueError):
            raise ValueError(
                f"The reset of env {self.env_id} returned {result!r}. Return (observation, info)."
            ) from None
        slot = self.slots[0]
        slot.write((), observation)
        self.buffers.infos[slot.row] = info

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
        slot.info = {**info}
        slot.write((), self.observation)
        slot.flush()

    def keep_final(self) -> None:
        buffers, slot = self.buffers, self.slots[0]
        info = buffers.infos[slot.row]
        buffers.final_infos[slot.row] = info and detach(info)
        if not slot.holds_exactly(self.observation):
            buffers.final_objects[slot.row] = duplicate(self.observation)


class GymnasiumColumns:
    """Steps a whole batch of Gymnasium envs, then writes each column with one call."""

    def __init__(self, adapters: Sequence[GymnasiumAdapter], buffers: Buffers) -> None:
        self._adapters, self._buffers = adapters, buffers
        self._envs = [adapter.env for adapter in adapters]
        self._leaves = buffers.definition.group.observation_leaves
        # Quicker than NumPy for Python scalars, and it does not take None for NaN.
        self._rewards, self._flags = (struct.Struct(f"{len(adapters)}{code}") for code in "d?")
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
                    info = result[-1]  # Copied now: envs may share one dict, and write it again.
                    add_info({**info} if info else NO_INFO)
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
        buffers = self._buffers
        try:
            if resting:
                # Any observation will do: the reset or the final one replaces it.
                filler = next(filter(None, results))[0], 0.0, False, False, NO_INFO
                for index in resting:
                    results[index] = filler
            self._observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
            self._rewards.pack_into(buffers.results[0], 0, *rewards)
            self._flags.pack_into(buffers.results[1], 0, *terminated)
            self._flags.pack_into(buffers.results[2], 0, *truncated)
            for leaf, column in zip(self._leaves, buffers.frame.leaves[0]):  # noqa: B905
                values: Sequence[Any] = self._observations
                for key in leaf.path:
                    values = [value[key] for value in values]
                if not store_all(leaf, column, values):
                    for row, value in enumerate(values):
                        store(leaf, column, row, value, "an env")
        except (LookupError, TypeError, ValueError, struct.error):
            for index in resting:
                results[index] = None
            return False
        return True
