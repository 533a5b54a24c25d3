"""Someone else's Gymnasium vector env, which resets itself, as a back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from vecconn.backends.base import Backend, Traits, moves_envs, unsupported
from vecconn.backends.protocols import Attributes
from vecconn.core import episodes
from vecconn.core.actions import action_columns
from vecconn.core.buffers import Buffers, Frame
from vecconn.core.definition import SINGLE_AGENT, EnvIds, InteractionDefinition, TrainingDefinition
from vecconn.core.info_readers import BatchedInfos
from vecconn.core.infos import Info
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import OBJECT, convert, final_column, pick
from vecconn.core.tracker import EpisodeTracker
from vecconn.environment.adapters.env_list import Arguments

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")
# Some native vector envs accept no more.
_SEED_LIMIT = 2**30


class _GivenInfos(BatchedInfos):
    """`latest` is what the vector env last returned."""

    latest: Info = {}

    def batched(self) -> Info:
        return {key: value for key, value in self.latest.items() if key not in _FINAL_KEYS}

    def final_batched(self) -> Info:
        return self.latest.get("final_info", {})


class VectorEnvBackend(Backend, Attributes):
    name = "vector_entry_point"
    infos: _GivenInfos

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if "autoreset_mode" not in envs.metadata:
            raise ValueError(
                f"{envs} does not say when it resets its envs. "
                "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
            )
        self.envs = envs
        self.traits = Traits(
            envs.metadata,
            envs.render_mode,
            fixed_mode=AutoresetMode(envs.metadata["autoreset_mode"]),
            seed_limit=_SEED_LIMIT,
            takes_seed_lists=False,
        )
        agent = InteractionDefinition(envs.single_observation_space, envs.single_action_space)
        definition = TrainingDefinition([{SINGLE_AGENT: agent}], envs.num_envs)
        self.buffers = Buffers(definition)
        self.infos, self._episodes = _GivenInfos(self.buffers), EpisodeTracker(self.buffers)
        self._leaves = definition.group.observation_leaves

    def step(self, actions: object, frame: Frame) -> None:
        buffers = self.buffers
        action_columns(buffers.definition, actions, self.envs.num_envs)
        if buffers.mode == episodes.DISABLED and not buffers.playing.all():
            raise unsupported(self, "frozen envs; reset the finished ones before the next step")
        self._step(actions, frame)

    @moves_envs
    def _step(self, actions: object, frame: Frame) -> None:
        buffers = self.buffers
        observations, rewards, terminated, truncated, self.infos.latest = self.envs.step(actions)
        buffers.frame = frame
        self._write(observations)
        buffers.rewards[:], buffers.terminated[:] = np.ravel(rewards), np.ravel(terminated)
        buffers.truncated[:] = np.ravel(truncated)
        done = np.flatnonzero(buffers.terminated | buffers.truncated).tolist()
        swap = done and buffers.mode == episodes.SAME_STEP
        if swap:
            # The core expects the final observation first, and the reset's after it.
            self._write_final(done)
        self._episodes.begin(self._episodes.advance())
        if swap:
            self._write(observations)
        # Rows that vecconn itself knows to be empty, under a wrapper: absent or restarted.
        buffers.active &= getattr(self.envs.unwrapped, "active", True)

    def _write(self, observations: Any) -> None:
        for leaf, column in zip(self._leaves, self.buffers.frame.leaves[0], strict=True):
            values = pick(observations, leaf.path)
            if leaf.dtype is OBJECT:
                column[:] = np.fromiter(values, object, len(column))
            else:
                column[:] = convert(values, column.shape, leaf.dtype)

    def _write_final(self, rows: list[int]) -> None:
        final = self.infos.latest["final_obs"]
        for leaf, column in zip(self._leaves, self.buffers.frame.leaves[0], strict=True):
            column[rows] = final_column(final, leaf, rows)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        size, options = self.envs.num_envs, options or [None]
        if any(given is not options[0] for given in options):
            raise unsupported(self, "options per env")
        given = None if options[0] is None else dict(options[0])
        if len(env_ids) < size:
            if self.buffers.mode != episodes.DISABLED:
                raise unsupported(self, "a reset of some envs, unless its auto-reset is disabled")
            given = {**(given or {}), "reset_mask": np.isin(np.arange(size), env_ids)}
        seed = None
        if seeds and any(each is not None for each in seeds):
            # Native vector envs take one integer only, and number their envs from it.
            seed = None if seeds[0] is None else seeds[0] - env_ids[0]
            if seed is None or seed < 0 or list(seeds) != [seed + i for i in env_ids]:
                raise unsupported(self, "a list of seeds; give one integer")
        self._reset(env_ids, seed, given)

    @moves_envs
    def _reset(self, env_ids: EnvIds, seed: int | None, options: dict[str, object] | None) -> None:
        observations, self.infos.latest = self.envs.reset(seed=seed, options=options)
        self._write(observations)
        self.buffers.clear(env_ids)
        self._episodes.begin(env_ids)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        if name != "render" or not arguments:
            raise unsupported(self, f"`{name}`: its envs are out of reach")
        frames = self.envs.render() or ()
        return [frames[env] for env in env_ids]

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None:
        raise unsupported(self, f"`{name}`: its envs are out of reach")

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        return [name == "render"] * len(env_ids)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        """By Gymnasium's vector wrapper of the same name."""
        kind, envs = getattr(vector_wrappers, wrapper.__name__, ()), self.envs
        while isinstance(envs, VectorWrapper) and not isinstance(envs, kind):
            envs = envs.env
        return [isinstance(envs, kind)] * len(env_ids)

    def close(self) -> None:
        self.envs.close()
