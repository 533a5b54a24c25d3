"""Calls a kernel over a set of columns, on one thread or several."""

import logging
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from vecconn.backends.compiled.helpers import Helpers, Run, most_threads
from vecconn.backends.compiled.python_calls import PythonCalls
from vecconn.backends.compiled.storage import Storage, address_of
from vecconn.backends.protocols import Stepper
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import Column
from vecconn.compiler.loading import loaded, runtime
from vecconn.core import memory
from vecconn.core.buffers import Frame

_ENTRY_POINTS = {
    control.STEP_TILE: "step_tile",
    control.BOUNDARY_TILE: "boundary_tile",
    control.HAS_INVALID_ACTION: "has_invalid_action",
}


class Runner:
    """Owns the control words. `run(words_address, frame_address, command)` returns the outcome.

    Args:
        columns: The arrays of the plan's columns, by name.
        limit: The most threads, if not one for each CPU.
    """

    def __init__(
        self, storage: Storage, columns: Mapping[str, np.ndarray], limit: int | None
    ) -> None:
        self.kernel = kernel = storage.kernel
        self.obstacle = kernel.obstacle
        self._loggers = [each for each in kernel.tokens if isinstance(each, logging.Logger)]
        num_envs = len(columns["flagged"])
        threads = most_threads(limit, num_envs)
        self._places = {c.name: control.COLUMNS + 2 * i for i, c in enumerate(kernel.columns)}
        lines = control.COLUMNS + -(-len(kernel.columns) // 4) * 8
        layout = {"words": ((lines + threads * control.THREAD_WORDS,), np.dtype(np.int64))}
        self.words = words = memory.allocate(layout)["words"]
        self._words, self.words_address = words.data, address_of(words)
        words[control.NUM_ENVS] = words[control.STOP_ENV] = num_envs
        words[control.LINES] = lines
        words[control.OBSERVATIONS] = len(storage.plan.observations)
        blocks = words[lines:].reshape(threads, -1)
        # The kernel holds raw addresses, so the arrays must be kept alive here.
        self._kept: dict[object, object] = {"storage": storage}
        self._link(storage, {**columns, **storage.columns})
        self.helpers = Helpers(runtime().run, words, blocks, limit)
        self.close = weakref.finalize(self, _stop, self.helpers, blocks[:, control.SCRATCH :])
        self.run = self._new_run()

    @property
    def threads(self) -> int:
        return self.helpers.threads

    def _new_run(self) -> Run:
        if not self._loggers:
            return self.helpers.run
        level = self.words[self._places["log_level"] :][:1]
        return partial(_run_with_log_level, self.helpers.run, self._loggers, level)

    def limit_threads(self, limit: int) -> None:
        self.helpers.keep_to(limit)
        self.run = self._new_run()

    def run_timed(self, frame: int, command: int) -> int:
        """For a step that is due for timing. Afterwards, `run` may be another."""
        self._words[control.UNTIL_TIMED], threads = 1, self.threads
        in_python, started = self._python_calls.seconds, time.perf_counter()
        outcome = self.run(self.words_address, frame, command)
        seconds = time.perf_counter() - started
        is_whole = (
            self._words[control.STOP_ENV] - self._words[control.FIRST_ENV]
            == self._words[control.NUM_ENVS]
        )
        if outcome == control.DONE and is_whole:
            self.helpers.note_step(seconds, self._python_calls.seconds - in_python)
        if self.threads != threads:
            self.run = self._new_run()
        return outcome

    def _link(self, storage: Storage, arrays: Mapping[str, np.ndarray]) -> None:
        code = loaded(self.kernel.code)
        for word, name in _ENTRY_POINTS.items():
            self.words[word] = code.address(name)
        if not self.obstacle:
            self.words[control.SIMD_TILE] = code.address("simd_tile")
        for column in self.kernel.columns:
            if column.name in arrays:
                self.point(column, arrays[column.name])
        self.set_table(control.FLAGS, arrays["flagged"])
        if storage.roots:
            roots = np.array([address_of(arrays[name]) for name in storage.roots], np.int64)
            self.set_table(control.ROOTS, roots)
            self.set_table(control.HEAPS, arrays["heap"])
            self.words[control.NUM_ROOTS] = len(roots)
        self._python_calls = PythonCalls(storage)
        self.set_uniform("python", self._python_calls.address)
        self.set_uniform("grow", runtime().grow)
        self.set_uniform("pool", address_of(storage.pool))

    def point(self, column: Column, array: np.ndarray) -> None:
        """Use this array for a column."""
        place = self._places[column.name]
        self._kept[column.name] = array
        self._words[place], self._words[place + 1] = address_of(array), column.stride

    def set_alike(self, column: Column, alike: bool) -> None:
        """If all entries of a column that is only read are alike, one tile serves all."""
        if column.role == "input":
            self._words[self._places[column.name] + 1] = 0 if alike else column.stride

    def set_uniform(self, name: str, word: int) -> None:
        self._words[self._places[name]] = word

    def set_table(self, word: int, array: np.ndarray | None) -> None:
        """Put an array's address in one of the control words."""
        self._kept[word] = array
        self._words[word] = 0 if array is None else address_of(array)

    def share(self, name: str, data: np.ndarray) -> None:
        """Use this contiguous array for a shared field."""
        self._kept[f"shared.{name}"] = data
        steps = [int(np.prod(data.shape[axis:])) for axis in range(1, data.ndim)]
        for leaf, word in enumerate([address_of(data), *data.shape, *steps]):
            self.set_uniform(f"self.{name}.{leaf}", word)

    def lend(self, frame: Frame, threads: int, play: Callable[[Stepper], None]) -> int:
        """Let other code step ranges of envs, in one frame. Returns the outcome."""
        words, num_envs = self.words, self.words[control.NUM_ENVS]
        words[control.COMMAND] = control.STEP_CHECKED
        for at, leaf in enumerate(frame.numeric_leaves()):
            words[control.COLUMNS + 2 * at] = address_of(leaf)
        blocks = np.zeros((threads, control.THREAD_WORDS), np.int64)
        blocks[:, control.ERROR_ENV] = num_envs
        try:
            play(Stepper(runtime().run_range, self.words_address, blocks))
        finally:
            runtime().release(address_of(blocks[:, control.SCRATCH :]), threads, blocks.strides[0])
        first = blocks[blocks[:, control.ERROR_ENV].argmin()]
        words[control.FAILED_ENV] = first[control.ERROR_ENV]
        words[control.FAILURE] = first[control.ERROR]
        return control.FAILED if first[control.ERROR_ENV] < num_envs else control.DONE

    def error(self, first_id: int) -> BaseException:
        """The exception of the command that has just failed."""
        env = int(self.words[control.FAILED_ENV])
        failure, place = self.kernel.failure_of(int(self.words[control.FAILURE]))
        made = self._python_calls.take_error(env, failure.cls)
        error = failure.cls(*failure.arguments) if failure.arguments is not None else made
        assert error is not None
        where = f"(in env {first_id + env})"
        has_message = len(error.args) == 1 and isinstance(error.args[0], str)
        is_plain = type(error).__module__ in ("builtins", "mujoco")
        if has_message and is_plain and not isinstance(error, KeyError):
            error.args = (f"{error.args[0]} {where}" + (f"\n{place}" if place else ""),)
            return error
        error.add_note(f"Raised in env {first_id + env}." + (f"\n{place}" if place else ""))
        return error


def _run_with_log_level(
    run: Run,
    loggers: Sequence[logging.Logger],
    level: np.ndarray,
    words_address: int,
    frame_address: int,
    command: int,
) -> int:
    """The code skips the messages that no logger would take."""
    level[0] = min(logger.getEffectiveLevel() for logger in loggers)
    return run(words_address, frame_address, command)


def _stop(helpers: Helpers, scratch: np.ndarray) -> None:
    helpers.stop()
    runtime().release(address_of(scratch), len(scratch), scratch.strides[0])
