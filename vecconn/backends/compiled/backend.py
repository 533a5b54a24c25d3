"""The back end for `@vecconn.compiled` classes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.base import OptionsByEnv
from vecconn.backends.compiled import native_saving, saving
from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.driver import KernelBackend
from vecconn.backends.compiled.encoding import is_data
from vecconn.backends.compiled.plain import PlainEnvs
from vecconn.backends.compiled.resets import Change, Resets
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.trial import Trial
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import NativePlan
from vecconn.core import episodes
from vecconn.core.buffers import NO_INFO
from vecconn.core.infos import Info, split_infos, take_infos
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.team import EnvIds
from vecconn.environment.base import Environment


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
        self.metadata, self.render_mode, columns = env.metadata, env.render_mode, self.columns
        self._attributes = Attributes(env, self.state, self.streams)
        self.get_attr = self._attributes.get_attr  # type: ignore[method-assign]
        self._resets = Resets(env, self.state, self._attributes, self.streams)
        for name, values in (per_env or {}).items():
            self.set_attr(range(num_envs), name, values)
        self.has_infos = bool(plan.infos)
        self._info_columns = {
            prefix: [
                (key, f"_{key}", columns[prefix + values.name], columns[prefix + marks.name])
                for key, values, marks in zip(
                    [info.key for info in plan.interface.infos],
                    plan.infos[::2],
                    plan.infos[1::2],
                    strict=True,
                )
            ]
            for prefix in ("", "final.")
        }

    def _take_new_runner(self, old: Runner) -> None:
        super()._take_new_runner(old)
        self._resets.publish()
        self._attributes.note_new_kernel()

    def check_reset_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.parse(self.as_array(env_ids), options, lasting=False)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        ids = self.as_array(env_ids)
        changes = self._resets.parse(ids, options, lasting=False) if options else []
        self._flag_for_reset(ids, seeds)
        self._reset_flagged(ids, options, changes)
        self._reporting, self.intact = ids, True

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
            self._run(self.buffers.frame, control.PREPARE)
        if options or self._hold or self._resets.is_waiting:
            self._resets.begin_episodes(env_ids, options, changes)
            self._hold = bool(self._resets.held)
        self._run(self.buffers.frame, control.RESET)

    def infos(self) -> Info:
        if not self.plan.infos:
            return {}
        shown = None
        if self._reporting is not None and self._reporting is not self.everyone:
            shown = np.zeros(self.definition.num_rows, np.bool_)
            shown[self.definition.rows_of(self._reporting)] = True
        return self._batched("", shown)

    def final_infos(self) -> Info:
        if not self.plan.infos or self.mode != episodes.SAME_STEP:
            return {}
        return self._batched("final.", self.buffers.replaced_rows())

    def _batched(self, prefix: str, shown: np.ndarray | None) -> Info:
        infos = {}
        for key, mask_key, values, marks in self._info_columns[prefix]:
            mask = marks.copy() if shown is None else marks & shown
            if b"\1" in mask.tobytes():
                infos[key], infos[mask_key] = values.copy(), mask
                if shown is not None:
                    infos[key][~mask] = 0
        return infos

    def row_infos(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        size = self.definition.num_rows
        infos = split_infos(self.infos(), size) if self.plan.infos else [NO_INFO] * size
        return infos if rows is None else [infos[row] for row in rows]

    def row_final_infos(self) -> dict[int, Info]:
        if not self.plan.infos or self.mode != episodes.SAME_STEP:
            return {}
        rows = self.buffers.replaced_rows().nonzero()[0]
        found = split_infos(take_infos(self.final_infos(), rows), len(rows))
        return dict(zip(rows.tolist(), found, strict=True))

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        self._attributes.set_attr(env_ids, name, values)
        if self._resets.is_waiting or self._hold:
            self._resets.forget(self.as_array(env_ids), name)
            self._resets.publish()

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        if name in self.plan.typed or hasattr(type(self._env), name):
            return [True] * len(env_ids)
        return [self._attributes.has_attr(env, name) for env in env_ids]

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        return [name in self._env._options] * len(env_ids)

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.set_options(self.as_array(env_ids), options)
        self._hold = bool(self._resets.held)

    def clear_options(self, env_ids: EnvIds) -> None:
        self._resets.forget(self.as_array(env_ids))

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self._resets.set_seeds(dict(zip(env_ids, seeds, strict=True)))
        self.buffers.seeds_used[self.as_array(env_ids)] = 0

    def spread_value(self, name: str, value: Any, count: int) -> Any:
        declared = self.plan.typed.get(name)
        if declared is None or type(value) in (float, int):
            return [value] * count
        return value if np.ndim(value) == 1 + len(declared.shape or ()) else [value] * count

    def _parts(self) -> saving.Batch:
        return saving.Batch(self.buffers, self.state, self.streams)

    def snapshot(self) -> Snapshot:
        return native_saving.snapshot(
            self._parts(), self._resets, self._mode, self.time_limit, self._reporting
        )

    def restore(self, snapshot: Snapshot) -> None:
        native_saving.restore(snapshot, self._parts(), self._resets, self._mode)
        self.time_limit, self._reporting = (
            snapshot.header["time_limit"],
            snapshot.arrays.get("just_reset"),
        )
        self._use_runner()
        self._hold, self.intact = bool(self._resets.held), True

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
