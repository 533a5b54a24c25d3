"""The back end for `@vecconn.compiled` classes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.base import Traits, moves_envs
from vecconn.backends.compiled import native_saving, saving
from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.driver import KernelBackend, KernelInfos
from vecconn.backends.compiled.encoding import is_data
from vecconn.backends.compiled.plain import PlainEnvs
from vecconn.backends.compiled.resets import Change, Resets
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.trial import Trial
from vecconn.backends.protocols import InfoColumns
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import NativePlan
from vecconn.core import episodes
from vecconn.core.buffers import Buffers
from vecconn.core.definition import EnvIds
from vecconn.core.info_readers import BatchedInfos
from vecconn.core.infos import Info
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.env_list import Arguments
from vecconn.environment.base import Environment, option_fields

_OF_TIME_LIMIT = {"_max_episode_steps", "_elapsed_steps"}


class _DeclaredInfos(KernelInfos, BatchedInfos):
    """Each declared key has a column of values, and a mask of the rows that wrote it."""

    def __init__(self, buffers: Buffers, columns: Mapping[str, InfoColumns]) -> None:
        super().__init__(buffers)
        self.can_be_any, entries = bool(columns), columns.items()
        self._latest = [(key, f"_{key}", each.values, each.given) for key, each in entries]
        self._final = [(k, f"_{k}", each.final_values, each.final_given) for k, each in entries]

    def batched(self) -> Info:
        definition, shown = self.buffers.definition, None
        if self.just_reset is not None and self.just_reset is not definition.all_ids:
            shown = np.zeros(definition.num_rows, np.bool_)
            shown[definition.rows_of(self.just_reset)] = True
        return _batched(self._latest, shown)

    def final_batched(self) -> Info:
        if not self.can_be_any or self.buffers.mode != episodes.SAME_STEP:
            return {}
        return _batched(self._final, self.buffers.replaced_rows())


def _batched(
    columns: list[tuple[str, str, np.ndarray, np.ndarray]], shown: np.ndarray | None
) -> Info:
    infos = {}
    for key, mask_key, values, marks in columns:
        mask = marks.copy() if shown is None else marks & shown
        if b"\1" in mask.tobytes():
            infos[key], infos[mask_key] = values.copy(), mask
            if shown is not None:
                infos[key][~mask] = 0
    return infos


class CompiledBackend(KernelBackend):
    def __init__(
        self,
        env: Environment,
        num_envs: int,
        time_limit: int | None = None,
        threads: int | None = None,
        per_env: Mapping[str, Any] | None = None,
        first_id: int = 0,
        kernel: Kernel | None = None,
    ) -> None:
        """A batch of copies of `env`, but for the fields that `per_env` gives env by env.

        A `kernel` that is given is taken on trust.
        """
        self._env, plan = env, NativePlan(env)
        time_limit = env.max_episode_steps if time_limit is None else time_limit
        super().__init__(plan, num_envs, time_limit, threads, first_id, kernel)
        self.traits = Traits(env.metadata, env.render_mode, True, option_fields(env))
        self.infos = _DeclaredInfos(self.buffers, self.info_columns)
        self._attributes = Attributes(env, self.state, self.streams)
        self._resets = Resets(env, self.state, self._attributes, self.streams, self.schedule)
        for name, values in (per_env or {}).items():
            self.set_attr(range(num_envs), env.option_aliases.get(name, name), values)

    def _take_new_runner(self, old: Runner) -> None:
        super()._take_new_runner(old)
        self._resets.publish()
        self._attributes.note_new_kernel()

    def check_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.parse(self.definition.id_array(env_ids), options, lasting=False)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        ids = self.definition.id_array(env_ids)
        changes = self._resets.parse(ids, options, lasting=False) if options else []
        self._reset(ids, seeds, options, changes)

    @moves_envs
    def _reset(
        self,
        ids: np.ndarray,
        seeds: Seeds | None,
        options: OptionsByEnv | None,
        changes: Sequence[Change],
    ) -> None:
        self._flag_for_reset(ids, seeds)
        self._reset_flagged(ids, options, changes)
        self.infos.just_reset = ids

    def _reset_flagged(
        self,
        env_ids: np.ndarray,
        options: OptionsByEnv | None = None,
        changes: Sequence[Change] = (),
    ) -> None:
        """Seeds come first, then lasting options, and then those for this episode."""
        if not len(env_ids):
            return
        if self._resets.is_waiting:
            self._run(control.PREPARE)
        if options or self._hold or self._resets.is_waiting:
            self._resets.begin_episodes(env_ids, options, changes)
            self._hold = bool(self.schedule.options)
        self._run(control.RESET)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        if name in _OF_TIME_LIMIT and self.time_limit != episodes.NO_TIME_LIMIT:
            return self._of_time_limit(env_ids, name)
        return self._attributes.get_attr(env_ids, name, arguments)

    def _of_time_limit(self, env_ids: EnvIds, name: str) -> list[object]:
        """The engine does the work of Gymnasium's `TimeLimit` wrapper, so it answers for it."""
        buffers, ids = self.buffers, self.definition.id_array(env_ids)
        if name == "_max_episode_steps":
            return [self.time_limit] * len(ids)
        if self.definition.multi_agent:
            return buffers.columns["elapsed"][ids].tolist()
        return np.where(buffers.running, buffers.steps, buffers.episode_lengths)[ids].tolist()

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        self._attributes.set_attr(env_ids, name, values)
        if self._resets.is_waiting or self._hold:
            self._resets.forget(self.definition.id_array(env_ids), name)
            self._resets.publish()

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        is_limited = name in _OF_TIME_LIMIT and self.time_limit != episodes.NO_TIME_LIMIT
        if is_limited or name in self.plan.typed or hasattr(type(self._env), name):
            return [True] * len(env_ids)
        return [self._attributes.has_attr(env, name) for env in env_ids]

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.set_options(self.definition.id_array(env_ids), options)
        self._hold = bool(self.schedule.options)

    def clear_options(self, env_ids: EnvIds) -> None:
        self._resets.forget(self.definition.id_array(env_ids))

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self.streams.set_seeds(env_ids, seeds)
        self._resets.publish()

    def _parts(self) -> saving.Batch:
        return saving.Batch(self.buffers, self.state, self.streams, self.schedule)

    def snapshot(self) -> Snapshot:
        just_reset = self.infos.just_reset
        return native_saving.snapshot(self._parts(), self._resets, self.time_limit, just_reset)

    def restore(self, snapshot: Snapshot) -> None:
        native_saving.restore(snapshot, self._parts(), self._resets)
        self.time_limit = snapshot.header["time_limit"]
        self.infos.just_reset = snapshot.arrays.get("just_reset")
        self._use_runner()
        self._hold = bool(self.schedule.options)

    def trial(self, kernel: Kernel, num_envs: int, time_limit: int) -> Trial:
        return CompiledBackend(self._env, num_envs, time_limit, kernel=kernel).own_trial()

    def own_trial(self) -> Trial:
        """For a batch that has not been used."""
        return Trial(self, PlainEnvs(self._env, self.state, self.streams, self.time_limit))

    def close(self) -> None:
        # An env whose `render` has opened a window, say, holds that among its extras.
        with contextlib.ExitStack() as closing:
            closing.callback(self.state.close)
            closing.callback(self._env.close)
            for env, values in self.state.extras.items():
                if not all(is_data(value, self.plan.components) for value in values.values()):
                    closing.callback(self.get_attr, [env], "close", ((), {}))
