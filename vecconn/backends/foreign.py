"""Someone else's Gymnasium vector env, which resets itself, as a back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from vecconn.backends.base import Backend, OptionsByEnv
from vecconn.core import episodes
from vecconn.core.actions import action_columns
from vecconn.core.buffers import Buffers
from vecconn.core.definition import SINGLE_AGENT, InteractionDefinition, TrainingDefinition
from vecconn.core.infos import Info, split_infos
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import OBJECT, convert, final_column, pick
from vecconn.core.table import EpisodeTable
from vecconn.environment.adapters.team import Arguments, EnvIds

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class VectorEnvBackend(Backend):
    name = "vector_entry_point"
    # All that some native vector envs accept.
    seed_limit, takes_seed_lists = 2**30, False

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if "autoreset_mode" not in envs.metadata:
            raise ValueError(
                f"{envs} does not say when it resets its envs. "
                "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
            )
        self.envs = envs
        self.own_mode = AutoresetMode(envs.metadata["autoreset_mode"])
        self.metadata, self.render_mode = envs.metadata, envs.render_mode
        agent = InteractionDefinition(envs.single_observation_space, envs.single_action_space)
        self.definition = TrainingDefinition([{SINGLE_AGENT: agent}], envs.num_envs)
        self.buffers = Buffers(self.definition)
        self._table = EpisodeTable(self.buffers)
        self._leaves = self.definition.group.observation_leaves
        self._infos: Info = {}

    def step(self, actions: Any) -> None:
        buffers = self.buffers
        action_columns(self.definition, actions, self.definition.num_envs)
        if self.mode == episodes.DISABLED and not buffers.playing.all():
            raise self._refuse("frozen envs; reset the finished ones before the next step")
        self.intact = False
        observations, rewards, terminated, truncated, self._infos = self.envs.step(actions)
        buffers.frame = buffers.frame.next
        self._write(observations)
        buffers.rewards[:], buffers.terminated[:] = rewards, terminated
        buffers.truncated[:] = truncated
        done = np.flatnonzero(buffers.terminated | buffers.truncated).tolist()
        swap = done and self.mode == episodes.SAME_STEP
        if swap:
            # The core expects the final observation first, and the reset's after it.
            self._write_final(done)
        self._table.begin(self._table.advance(self.mode))
        if swap:
            self._write(observations)
        # Rows that vecconn itself knows to be empty, under a wrapper: absent or restarted.
        buffers.active &= getattr(self.envs.unwrapped, "active", True)
        self.intact = True

    def _write(self, observations: Any) -> None:
        for leaf, column in zip(self._leaves, self.buffers.frame.leaves[0], strict=True):
            values = pick(observations, leaf.path)
            if leaf.dtype is OBJECT:
                column[:] = np.fromiter(values, object, len(column))
            else:
                column[:] = convert(values, column.shape, leaf.dtype)

    def _write_final(self, rows: list[int]) -> None:
        final = self._infos["final_obs"]
        for leaf, column in zip(self._leaves, self.buffers.frame.leaves[0], strict=True):
            column[rows] = final_column(final, leaf, rows)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        size, options = self.definition.num_envs, options or [None]
        if any(given is not options[0] for given in options):
            raise self._refuse("options per env")
        given = None if options[0] is None else dict(options[0])
        if len(env_ids) < size:
            if self.mode != episodes.DISABLED:
                raise self._refuse("a reset of some envs, unless its auto-reset is disabled")
            given = {**(given or {}), "reset_mask": np.isin(np.arange(size), env_ids)}
        seed = None
        if seeds and any(each is not None for each in seeds):
            # Native vector envs take one integer only, and number their envs from it.
            seed = None if seeds[0] is None else seeds[0] - env_ids[0]
            if seed is None or seed < 0 or list(seeds) != [seed + i for i in env_ids]:
                raise self._refuse("a list of seeds; give one integer")
        self.intact = False
        observations, self._infos = self.envs.reset(seed=seed, options=given)
        self._write(observations)
        self.buffers.clear(env_ids)
        self._table.begin(env_ids)
        self.intact = True

    def infos(self) -> Info:
        return {key: value for key, value in self._infos.items() if key not in _FINAL_KEYS}

    def final_infos(self) -> Info:
        return self._infos.get("final_info", {})

    def row_infos(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        infos = split_infos(self.infos(), self.definition.num_rows)
        return infos if rows is None else [infos[row] for row in rows]

    def row_final_infos(self) -> dict[int, Info]:
        infos = split_infos(self.final_infos(), self.definition.num_rows)
        done = self.buffers.done & (self.mode == episodes.SAME_STEP)
        return {row: infos[row] for row in np.flatnonzero(done).tolist()}

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        if name == "render" and arguments:
            frames = self.envs.render() or ()
            return [frames[env] for env in env_ids]
        return super().get_attr(env_ids, name, arguments)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        """By Gymnasium's vector wrapper of the same name."""
        kind, envs = getattr(vector_wrappers, wrapper.__name__, ()), self.envs
        while isinstance(envs, VectorWrapper) and not isinstance(envs, kind):
            envs = envs.env
        return [isinstance(envs, kind)] * len(env_ids)

    def close(self) -> None:
        self.envs.close()
