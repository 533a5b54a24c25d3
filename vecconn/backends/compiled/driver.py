"""What every back end with a kernel does: it takes actions, and runs the kernel's commands."""

import abc
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from vecconn.backends.base import FailedPartWay, moves_envs
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.compiled.trial import Trial
from vecconn.backends.protocols import InfoColumns, Lending, LocalBackend, Snapshots, Stepper
from vecconn.compiler.errors import CompileError
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.control import (
    DONE,
    DUE_FOR_TIMING,
    FAILED,
    STEP,
    STEP_AND_HOLD,
    STEP_CHECKED,
)
from vecconn.compiler.launcher.plan import Plan, Variation, final_name
from vecconn.core import episodes, memory
from vecconn.core.actions import Columns, action_columns, numeric_column, strict_columns
from vecconn.core.buffers import Buffers, Frame, layout_of
from vecconn.core.definition import TrainingDefinition
from vecconn.core.info_readers import InfoReader
from vecconn.core.schedule import Schedule
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assemble

# Up to this size, copying the actions is quicker than asking NumPy for their address.
_COPIED_BYTES = 2**15
# A new kernel plays this many envs for this many steps, in episodes of at most this length.
TRIAL_ENVS, _TRIAL_STEPS, TRIAL_LIMIT = 3, 32, 20


class KernelInfos(InfoReader):
    """`just_reset` is the envs of the last call if that was a reset, since only they have infos."""

    def __init__(self, buffers: Buffers) -> None:
        super().__init__(buffers)
        self.just_reset: np.ndarray | None = None


class KernelBackend(LocalBackend, Snapshots, Lending):
    """A subclass brings the plan, and sees to resets and attributes.

    Args:
        kernel: One to take on trust, in place of looking for one.
        variation: What the first kernel must allow for.
    """

    name = "compiled"
    infos: KernelInfos

    def __init__(
        self,
        plan: Plan,
        num_envs: int,
        time_limit: int | None,
        threads: int | None,
        first_id: int,
        kernel: Kernel | None,
        variation: Variation | None = None,
    ) -> None:
        self.plan = plan
        self.definition = TrainingDefinition([plan.agents], num_envs)
        self.columns = columns = memory.allocate(_layout(plan, self.definition))
        self.buffers = Buffers(self.definition, columns)
        arrays = dict(columns)
        for column, array in zip(
            plan.observations, self.buffers.final.numeric_leaves(), strict=True
        ):
            # An observation's own entry is for its stride; each call brings a frame's address.
            arrays[plan.finals[column].name] = arrays[column.name] = array
        self.schedule = Schedule(self.buffers)
        self.streams = Streams(self.buffers, self.schedule)
        # A cycle would keep all the arrays until Python's collector next runs.
        owner, is_trusted = weakref.proxy(self), kernel is not None
        self.state = BatchState(
            plan,
            arrays,
            1 if is_trusted else threads,
            lambda new: None if is_trusted else owner._try_out(new),
            kernel,
            variation,
        )
        self.state.on_change = lambda old: owner._take_new_runner(old)
        self.time_limit = (
            episodes.NO_TIME_LIMIT if time_limit is None or time_limit < 0 else time_limit
        )
        self._first_id, self._flagged = first_id, columns["flagged"]
        # Whether Python must be called between an episode's end and the reset.
        self._hold = False
        self._use_runner()
        self.action_columns = [columns[column.name] for column in plan.actions]
        self.info_columns = {
            key: InfoColumns(
                columns[values.column],
                columns[marks.column],
                columns[final_name(values.column)],
                columns[final_name(marks.column)],
            )
            for key, values, marks in plan.interface.infos
        }
        # The usual call passes one array that is already right.
        self._only = only = self.action_columns[0]
        plain = plan.action_leaves[0].path == ()
        self._shape, self._dtype = only.shape if plain else None, only.dtype
        self._small = only.nbytes <= _COPIED_BYTES
        # A memoryview checks dtype and shape as it copies, in half the time. It takes one axis.
        self._view: Any = only.data if plain and self._small and only.ndim == 1 else None

    @abc.abstractmethod
    def _reset_flagged(self, env_ids: np.ndarray) -> None:
        """Reset the envs that a held step has flagged."""

    @abc.abstractmethod
    def trial(self, kernel: Kernel, num_envs: int, time_limit: int) -> Trial:
        """Of a new batch with this kernel."""

    def _try_out(self, kernel: Kernel) -> None:
        mismatch = self.trial(kernel, TRIAL_ENVS, TRIAL_LIMIT).play(_TRIAL_STEPS, seed=0)
        if mismatch is not None and not mismatch.is_limit:
            raise CompileError(
                f"The kernel of {self.plan.title} failed its trial, and will not be used.\n"
                f"{mismatch.text}\nUse vectorization_mode='sync', and please report this."
            )

    def _use_runner(self) -> None:
        self.runner = runner = self.state.runner
        self._run_command, self._words_address = runner.run, runner.words_address
        runner.set_uniform("mode", self.buffers.mode)
        runner.set_uniform("time_limit", self.time_limit)

    def _take_new_runner(self, old: Runner) -> None:
        self._use_runner()
        span = slice(control.FIRST_ENV, control.STOP_ENV + 1)
        self.runner.words[span] = old.words[span]

    def step(self, actions: object, frame: Frame) -> None:
        is_stored = False
        if self._view is not None:
            try:
                self._view[:] = actions
                is_stored = True
            except (BufferError, TypeError, ValueError):
                pass
        elif type(actions) is np.ndarray and actions.dtype == self._dtype:
            if (is_stored := actions.shape == self._shape) and self._small:
                self._only[...] = actions
            elif is_stored:
                self.runner.point(self.plan.actions[0], np.require(actions, None, ["C", "A"]))
        command = STEP if is_stored and not self._hold else self._take(actions)
        while True:
            try:
                frame_address = frame.address or frame.locate()
                outcome = self._run_command(self._words_address, frame_address, command)
                if outcome == DUE_FOR_TIMING:
                    outcome = self._run_timed(frame, command)
                if outcome == DONE:
                    self.buffers.frame = frame
                    self.infos.just_reset = None
                    if self._hold:
                        self._reset_flagged(self._flagged.nonzero()[0])
                    return
                if outcome == FAILED:
                    raise self.runner.error(self._first_id)
            except BaseException as error:
                raise FailedPartWay(error) from error
            # The kernel found an invalid action. This raises, unless all such will be ignored.
            command = self._take(actions, check=True)

    def _take(self, actions: object, check: bool = False) -> int:
        """Copy actions of any accepted form into their columns. Returns the command to run."""
        definition = self.definition
        given = action_columns(definition, actions, definition.num_envs)
        given = list(map(numeric_column, self.plan.action_leaves, given))
        lossless = (
            np.can_cast(a.dtype, b.dtype) or b.dtype.kind == "f"
            for a, b in zip(given, self.action_columns, strict=True)
        )
        check = check or self._hold or not all(lossless)
        if check:
            given = strict_columns(definition, given, definition.all_ids, self.buffers.running)
        self._store(given, None)
        return STEP_AND_HOLD if self._hold else STEP_CHECKED if check else STEP

    def _store(self, columns: Columns, env_ids: list[int] | None) -> None:
        rows = ... if env_ids is None else self.definition.rows_of(env_ids)
        for column, array, values in zip(
            self.plan.actions, self.action_columns, columns, strict=True
        ):
            array[rows] = values
            if not self._small:
                self.runner.point(column, array)

    def play(self, columns: Columns, frame: Frame, env_ids: list[int] | None) -> None:
        if env_ids is None:
            self.step(assemble(self.definition.group.action_space, columns), frame)
        else:
            self._step_some(columns, env_ids)

    @moves_envs
    def _step_some(self, columns: Columns, env_ids: list[int]) -> None:
        self._store(columns, env_ids)
        ids, span = np.sort(env_ids), slice(control.FIRST_ENV, control.STOP_ENV + 1)
        try:
            for run in np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1):
                self.runner.words[span] = run[0], run[-1] + 1
                self._run(STEP_AND_HOLD)
                self._reset_flagged(run[self._flagged[run]])
        finally:
            self.runner.words[span] = 0, self.definition.num_envs
        self.infos.just_reset = None

    def limit_threads(self, limit: int) -> None:
        self.state.limit_threads(limit)
        self._use_runner()

    def can_lend(self) -> bool:
        return not self._hold and self.buffers.mode != episodes.DISABLED

    @moves_envs
    def lend(self, threads: int, play: Callable[[Stepper], None]) -> None:
        for column, array in zip(self.plan.actions, self.action_columns, strict=True):
            self.runner.point(column, array)
        if self.runner.lend(self.buffers.frame, threads, play) == FAILED:
            raise self.runner.error(self._first_id)
        self.infos.just_reset = None

    def _run(self, command: int) -> None:
        """A command that checks no action, in the current frame."""
        frame = self.buffers.frame
        outcome = self._run_command(self._words_address, frame.address or frame.locate(), command)
        if outcome == DUE_FOR_TIMING:
            outcome = self._run_timed(frame, command)
        if outcome == FAILED:
            raise self.runner.error(self._first_id)

    def _run_timed(self, frame: Frame, command: int) -> int:
        outcome = self.runner.run_timed(frame.address, command)
        self._run_command = self.runner.run
        return outcome

    def _flag_for_reset(self, ids: np.ndarray, seeds: Seeds | None) -> None:
        is_everyone = ids is self.definition.all_ids
        self.runner.set_uniform("mode", self.buffers.mode)
        self.buffers.clear(ids)
        self._flagged.fill(is_everyone)
        if not is_everyone:
            self._flagged[ids] = True
        if seeds:
            self.streams.seed(ids, seeds)
        if seeds and self.streams.seed_table is not None:
            seeded = ids[[seed is not None for seed in seeds]]
            self._flagged.view(np.uint8)[seeded] = control.FLAGGED_AND_SEEDED


def _layout(plan: Plan, definition: TrainingDefinition) -> memory.Layout:
    layout, size = layout_of(definition), definition.num_envs
    for column in [*plan.actions, *plan.infos, *(plan.finals[each] for each in plan.infos)]:
        layout[column.name] = (definition.num_rows, *column.shape[1:]), column.dtype
    layout["flagged"] = (size,), np.dtype(np.bool_)
    # The kernel reads flags 64 at a time, so other columns must follow them.
    for column in plan.per_env:
        layout[column.name] = (size, *column.shape), column.dtype
    return layout
