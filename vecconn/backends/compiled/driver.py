"""What every back end with a kernel does: it takes actions, and runs the kernel's commands."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.storage import address_of
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.compiled.trial import Trial
from vecconn.compiler.errors import CompileError
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.control import STEP, STEP_AND_HOLD, STEP_CHECKED
from vecconn.compiler.launcher.plan import Plan, Variation
from vecconn.core import episodes, memory
from vecconn.core.actions import action_columns, numeric_column, strict_columns
from vecconn.core.buffers import Buffers, Frame, layout_of
from vecconn.core.definition import TrainingDefinition
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assemble
from vecconn.core.system import usable_cpus

# Up to this size, copying the actions is quicker than asking NumPy for their address.
_COPIED_BYTES = 2**15
# By default a thread joins for each this many envs.
_ENVS_PER_DEFAULT_THREAD = 2**15
# A new kernel plays this many envs for this many steps, in episodes of at most this length.
TRIAL_ENVS, _TRIAL_STEPS, TRIAL_LIMIT = 3, 32, 20


class KernelBackend(Backend):
    """A subclass brings the plan, and sees to resets and attributes.

    Args:
        kernel: One to take on trust, in place of looking for one.
        variation: What the first kernel must allow for.
    """

    name = "compiled"
    strict = True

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
            plan.observations, numeric_leaves(self.buffers.final), strict=True
        ):
            # An observation's own entry is for its stride; each call brings a frame's address.
            arrays[plan.finals[column].name] = arrays[column.name] = array
        threads = threads or min(usable_cpus(), num_envs // _ENVS_PER_DEFAULT_THREAD)
        self.streams = Streams(columns, self.everyone)
        try_out: Callable[[Kernel], None] = self._try_out if kernel is None else lambda _: None
        self.state = BatchState(plan, arrays, threads, try_out, kernel, variation)
        self.state.on_change = self._take_new_runner
        self.time_limit = (
            episodes.NO_TIME_LIMIT if time_limit is None or time_limit < 0 else time_limit
        )
        self._mode = episodes.SAME_STEP
        self._first_id, self._flagged = first_id, columns["flagged"]
        # Whether Python must be called between an episode's end and the reset.
        self._hold = False
        # After a reset, the envs whose infos are to be shown.
        self._reporting: np.ndarray | None = None
        self._use_runner()
        self._actions = [columns[column.name] for column in plan.actions]
        # The usual call passes one array that is already right.
        self._only = only = self._actions[0]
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
        self._kernel, self._address = runner.run, runner.address
        self._needs_notice = bool(runner.bells or runner.loggers)
        runner.set_uniform("mode", self._mode)
        runner.set_uniform("time_limit", self.time_limit)

    def _take_new_runner(self, old: Runner) -> None:
        self._use_runner()
        span = slice(control.FIRST_ENV, control.STOP_ENV + 1)
        self.runner.words[span] = old.words[span]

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
        if self._needs_notice:
            self.runner.give_notice()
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
        if self._needs_notice:
            self.runner.give_notice()
        if self._kernel(self._address, frame.addresses or _locate(frame), command):
            raise self.runner.error(self._first_id)

    def _flag_for_reset(self, ids: np.ndarray, seeds: Seeds | None) -> None:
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


def numeric_leaves(frame: Frame) -> list[np.ndarray]:
    return [leaf for leaf in frame.leaves[0] if not leaf.dtype.hasobject]


def _locate(frame: Frame) -> int:
    """The address of a table of the frame's addresses, kept on the frame."""
    frame.table = np.array([address_of(leaf) for leaf in numeric_leaves(frame)], np.int64)
    frame.addresses = address_of(frame.table)
    return frame.addresses


def _layout(plan: Plan, definition: TrainingDefinition) -> memory.Layout:
    layout, size = layout_of(definition), definition.num_envs
    for column in [*plan.actions, *plan.infos, *(plan.finals[each] for each in plan.infos)]:
        layout[column.name] = (definition.num_rows, *column.shape[1:]), column.dtype
    layout["flagged"] = (size,), np.dtype(np.bool_)
    # The kernel reads flags 64 at a time, so other columns must follow them.
    for column in plan.per_env:
        layout[column.name] = (size, *column.shape), column.dtype
    return layout
