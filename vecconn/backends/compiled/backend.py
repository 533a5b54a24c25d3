"""The back end for `@vecconn.compiled` classes."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from vecconn.backends.base import Backend, OptionsByEnv
from vecconn.backends.compiled import saving
from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.encoding import is_data
from vecconn.backends.compiled.resets import Change, Resets
from vecconn.backends.compiled.runner import Runner, ring
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.storage import address_of
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.compiled.trial import Trial
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.errors import CompileError
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.control import STEP, STEP_AND_HOLD, STEP_CHECKED
from vecconn.compiler.launcher.plan import Plan
from vecconn.core import episodes, memory
from vecconn.core.actions import action_columns, numeric_column, strict_columns
from vecconn.core.buffers import NO_INFO, Buffers, Frame, layout_of
from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info, split_infos, take_infos
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assemble
from vecconn.core.system import usable_cpus
from vecconn.environment.adapters.team import EnvIds
from vecconn.environment.base import Environment

# Up to this size, copying the actions is quicker than asking NumPy for their address.
_COPIED_BYTES = 2**15
# By default a thread joins for each this many envs.
_ENVS_PER_DEFAULT_THREAD = 2**15
# A new kernel plays this many envs for this many steps, in episodes of at most this length.
_TRIAL_ENVS, _TRIAL_STEPS, _TRIAL_LIMIT = 3, 32, 20


class CompiledBackend(Backend):
    name = "compiled"
    strict = True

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
        self.plan = plan = Plan(env)
        self.definition = TrainingDefinition([plan.agents], num_envs)
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.columns = columns = memory.allocate(_layout(plan, self.definition))
        self.buffers = Buffers(self.definition, columns)
        arrays = dict(columns)
        for column, array in zip(plan.observations, self.buffers.final.leaves[0], strict=True):
            # An observation's own entry is for its stride; each call brings a frame's address.
            arrays[plan.finals[column].name] = arrays[column.name] = array
        threads = threads or min(usable_cpus(), num_envs // _ENVS_PER_DEFAULT_THREAD)
        self.streams = Streams(columns, self.everyone)
        try_out = partial(_try_out, env) if kernel is None else lambda _: None
        self.state = BatchState(plan, arrays, threads, try_out, kernel)
        self.state.on_change = self._take_new_runner
        self._attributes = Attributes(self.state, self.streams)
        self.get_attr = self._attributes.get_attr  # type: ignore[method-assign]
        self._resets = Resets(self.state, self._attributes, self.streams)
        time_limit = env.max_episode_steps if time_limit is None else time_limit
        self.time_limit = (
            episodes.NO_TIME_LIMIT if time_limit is None or time_limit < 0 else time_limit
        )
        self._mode = episodes.SAME_STEP
        self._first_id, self._flagged = first_id, columns["flagged"]
        # Whether Python must be called between an episode's end and the reset.
        self._hold = False
        self._use_runner()
        for name, values in (per_env or {}).items():
            self.set_attr(range(num_envs), name, values)
        self._actions = [columns[column.name] for column in plan.actions]
        # The usual call passes one array that is already right.
        self._only = only = self._actions[0]
        plain = plan.action_leaves[0].path == ()
        self._shape, self._dtype = only.shape if plain else None, only.dtype
        self._small = only.nbytes <= _COPIED_BYTES
        # A memoryview checks dtype and shape as it copies, in half the time. It takes one axis.
        self._view: Any = only.data if plain and self._small and only.ndim == 1 else None
        self.has_infos = bool(plan.infos)
        # After a reset, the envs whose infos are to be shown.
        self._reporting: np.ndarray | None = None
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

    def _use_runner(self) -> None:
        self.runner = runner = self.state.runner
        self._kernel, self._address, self._bells = runner.run, runner.address, runner.bells
        runner.set_uniform("mode", self._mode)
        runner.set_uniform("time_limit", self.time_limit)

    def _take_new_runner(self, old: Runner) -> None:
        self._use_runner()
        span = slice(control.FIRST_ENV, control.STOP_ENV + 1)
        self.runner.words[span] = old.words[span]
        self._resets.publish()
        self._attributes.note_new_kernel()

    @property
    def mode(self) -> int:
        return self._mode

    @mode.setter
    def mode(self, mode: int) -> None:
        self._mode = mode
        self.runner.set_uniform("mode", mode)

    def step(self, actions: Any) -> None:
        taken = False
        if self._view is not None:
            try:
                self._view[:] = actions
                taken = True
            except (BufferError, TypeError, ValueError):
                pass
        elif type(actions) is np.ndarray and actions.dtype is self._dtype:
            if (taken := actions.shape == self._shape) and self._small:
                self._only[...] = actions
            elif taken:
                self.runner.point(self.plan.actions[0], np.require(actions, None, ["C", "A"]))
        command = STEP if taken and not self._hold else self._take(actions)
        buffers = self.buffers
        frame = buffers.frame.next
        # `_run`, without the call: that would be a tenth of a small step.
        self.intact = False
        if self._bells:
            ring(self._bells)
        if outcome := self._kernel(self._address, frame.addresses or _locate(frame), command):
            if outcome == control.FAILED:
                raise self.runner.error(self._first_id)
            # Raises, unless all the invalid actions are ones that will be ignored.
            self.intact = True
            self._run(frame, self._take(actions, check=True))
        buffers.frame, self._reporting = frame, None
        if self._hold:
            self._reset_flagged(self._flagged.nonzero()[0])
        self.intact = True

    def _take(self, actions: Any, check: bool = False) -> int:
        """Copy actions of any accepted form into their columns. Returns the command to run."""
        given = action_columns(self.definition, actions, self.definition.num_envs)
        given = list(map(numeric_column, self.plan.action_leaves, given))
        lossless = (
            np.can_cast(a.dtype, b.dtype) or b.dtype.kind == "f"
            for a, b in zip(given, self._actions, strict=True)
        )
        check = check or self._hold or not all(lossless)
        if check:
            given = strict_columns(self.definition, given, self.everyone, self.buffers.running)
        self._store(given, None)
        return STEP_AND_HOLD if self._hold else STEP_CHECKED if check else STEP

    def _store(self, columns: list[Any], env_ids: list[int] | None) -> None:
        rows = ... if env_ids is None else self.definition.rows_of(env_ids)
        for column, array, values in zip(self.plan.actions, self._actions, columns, strict=True):
            array[rows] = values
            if not self._small:
                self.runner.point(column, array)

    def play(self, columns: list[Any], env_ids: list[int] | None) -> None:
        if env_ids is None:
            self.step(assemble(self.definition.group.action_space, columns))
            return
        self._store(columns, env_ids)
        ids, span = np.sort(env_ids), slice(control.FIRST_ENV, control.STOP_ENV + 1)
        try:
            for run in np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1):
                self.runner.words[span] = run[0], run[-1] + 1
                self._run(self.buffers.frame, STEP_AND_HOLD)
                self._reset_flagged(run[self._flagged[run]])
        finally:
            self.runner.words[span] = 0, len(self.everyone)
        self._reporting, self.intact = None, True

    def _run(self, frame: Frame, command: int) -> None:
        self.intact = False
        if self._bells:
            ring(self._bells)
        if self._kernel(self._address, frame.addresses or _locate(frame), command):
            raise self.runner.error(self._first_id)

    def check_reset_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.parse(self.as_array(env_ids), options, lasting=False)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        ids = self.as_array(env_ids)
        changes = self._resets.parse(ids, options, lasting=False) if options else []
        self.intact = False
        self.buffers.clear(ids)
        self._flagged.fill(ids is self.everyone)
        if ids is not self.everyone:
            self._flagged[ids] = True
        if seeds:
            self.streams.seed(ids, seeds)
        if seeds and self.streams.schedule is not None:
            seeded = ids[[seed is not None for seed in seeds]]
            self._flagged.view(np.uint8)[seeded] = control.FLAGGED_AND_SEEDED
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
        if name in self.plan.typed or hasattr(type(self.plan.env), name):
            return [True] * len(env_ids)
        return [self._attributes.has_attr(env, name) for env in env_ids]

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        return [name in self.plan.env._options] * len(env_ids)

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
        return saving.Batch(self.buffers, self.state, self.streams, self._resets)

    def snapshot(self) -> Snapshot:
        return saving.snapshot(self._parts(), self._mode, self.time_limit, self._reporting)

    def restore(self, snapshot: Snapshot) -> None:
        saving.restore(snapshot, self._parts(), self._mode)
        self.time_limit, self._reporting = (
            snapshot.header["time_limit"],
            snapshot.arrays.get("just_reset"),
        )
        self._use_runner()
        self._hold, self.intact = bool(self._resets.held), True

    def trial(self) -> Trial:
        """For a batch that has not been used."""
        return Trial(self, self.state, self.streams, self.time_limit)

    def close(self) -> None:
        # An env whose `render` has opened a window, say, holds that among its extras.
        with contextlib.ExitStack() as closing:
            closing.callback(self.state.close)
            closing.callback(self.plan.env.close)
            for env, values in self.state.extras.items():
                if not all(is_data(value, self.plan.env) for value in values.values()):
                    closing.callback(self.get_attr, [env], "close", ((), {}))


def _try_out(env: Environment, kernel: Kernel) -> None:
    batch = CompiledBackend(env, _TRIAL_ENVS, _TRIAL_LIMIT, kernel=kernel)
    mismatch = batch.trial().play(_TRIAL_STEPS, seed=0)
    if mismatch is not None and not mismatch.is_limit:
        raise CompileError(
            f"The kernel of {type(env).__name__} failed its trial, and will not be used.\n"
            f"{mismatch.text}\nUse vectorization_mode='sync', and please report this."
        )


def _locate(frame: Frame) -> int:
    """The address of a table of the frame's addresses, kept on the frame."""
    frame.table = np.array([address_of(leaf) for leaf in frame.leaves[0]], np.int64)
    frame.addresses = address_of(frame.table)
    return frame.addresses


def _layout(plan: Plan, definition: TrainingDefinition) -> memory.Layout:
    layout, size = layout_of(definition), definition.num_envs
    for column in [*plan.actions, *plan.infos, *(plan.finals[each] for each in plan.infos)]:
        layout[column.name] = (definition.num_rows, *column.shape[1:]), column.dtype
    layout["streams"] = (size, *plan.columns["streams"].shape), np.dtype(np.uint64)
    # The kernel reads flags 64 at a time, so another column must follow them.
    layout["flagged"] = (size,), np.dtype(np.bool_)
    return layout | {"seeds": ((size,), np.dtype(np.uint64))}
