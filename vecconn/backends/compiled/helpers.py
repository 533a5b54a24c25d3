"""How many threads step a batch, which follows from how long its steps take."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from vecconn.backends.compiled.storage import address_of
from vecconn.compiler.launcher import control
from vecconn.core.system import usable_cpus, yield_address

# It takes the addresses of the control words and of a frame, and a command.
Run = Callable[[int, int, int], int]
# With less of a step for each thread than this, handing work over costs more than it saves.
SECONDS_PER_THREAD = 40e-6
# A tile takes about this long: claiming it then costs little, and so does waiting for the last.
_TILE_SECONDS = 10e-6
# Threads that often call Python only wait for each other.
_MOST_IN_PYTHON = 0.25
# Steps are timed this far apart, and the quickest of the last few counts.
_SECONDS_BETWEEN_TIMINGS, _MOST_STEPS_BETWEEN, _TIMINGS = 0.05, 2000, 3
# With this many envs a thread pays whatever they are, so it starts before any step is timed.
_ENVS_PER_THREAD, _ENVS_PER_GIVEN_THREAD = 2**15, 2**12


def most_threads(limit: int | None, num_envs: int) -> int:
    """A bound that is quick to find."""
    return min(limit or os.cpu_count() or 1, num_envs)


class Helpers:
    """The threads that take tiles beside the caller.

    Args:
        blocks: The control words of each thread that there may be.
        limit: The number of threads that the user has allowed.

    Attributes:
        threads: The number in use, with the caller.
    """

    def __init__(self, run: Run, words: np.ndarray, blocks: np.ndarray, limit: int | None) -> None:
        self._run, self._words, self._blocks, self._limit = run, words, blocks, limit
        self._num_envs = int(words[control.NUM_ENVS])
        self._wake_locks: list[threading.Lock] = []
        self._stop = threading.Event()
        self._costs: deque[float] = deque(maxlen=_TIMINGS)
        self._least = self._num_envs // (_ENVS_PER_GIVEN_THREAD if limit else _ENVS_PER_THREAD)
        self.threads = self._tile_envs = 0
        words[control.YIELD] = yield_address()
        self._deal(self._allowed(0), control.TILE)

    @property
    def run(self) -> Run:
        """For the threads that are now in use."""
        if self.threads == 1:
            return self._run
        return partial(_run_with_helpers, self._run, self._wake_locks[: self.threads - 1])

    def keep_to(self, limit: int) -> None:
        self._limit = limit
        self._deal(self._allowed(self.threads), self._tile_envs)

    @cached_property
    def _cpus(self) -> int:
        """Asking reads several files."""
        return usable_cpus()

    def _allowed(self, wanted: int) -> int:
        wanted = min(max(wanted, self._least), len(self._blocks))
        return min(wanted, self._limit or self._cpus) if wanted > 1 else 1

    def note_step(self, seconds: float, seconds_in_python: float) -> None:
        """Of the step that has just run. The caller's pace stands for that of all threads."""
        words = self._words
        work = seconds * int(words[control.NUM_TILES]) / max(int(words[control.OWN_TILES]), 1)
        self._costs.append(0.0 if seconds_in_python > _MOST_IN_PYTHON * work else work)
        if len(self._costs) < _TIMINGS:
            return
        between = min(_SECONDS_BETWEEN_TIMINGS / max(seconds, 1e-9), _MOST_STEPS_BETWEEN)
        words[control.UNTIL_TIMED] = int(between)
        cost = min(self._costs)
        threads, tile_envs = self._allowed(int(cost / SECONDS_PER_THREAD)), control.TILE
        if threads > 1 and cost:
            envs = min(_TILE_SECONDS / cost * self._num_envs, control.TILE)
            tile_envs = 2 ** max(round(math.log2(envs)), 0)
        if (threads, tile_envs) != (self.threads, self._tile_envs):
            self._deal(threads, tile_envs)

    def _deal(self, threads: int, tile_envs: int) -> None:
        """Give each thread a run of tiles, for the commands to come."""
        words, tiles = self._words, -(-self._num_envs // tile_envs)
        self.threads, self._tile_envs = threads, tile_envs
        words[control.TILE_ENVS], words[control.NUM_TILES] = tile_envs, tiles
        bounds = tiles * np.arange(threads + 1) // threads
        self._blocks[:, control.SHARE] = 0
        self._blocks[:threads, control.SHARE] = bounds[1:] << control.END_SHIFT | bounds[:-1]
        # One that has been retired may still take a tile, so its block goes on counting.
        words[control.THREADS] = max(threads, len(self._wake_locks) + 1)
        for thread in range(len(self._wake_locks) + 1, threads):
            self._wake_locks.append(wake_lock := threading.Lock())
            wake_lock.acquire()
            arguments = (self._run, words, thread, wake_lock, self._stop)
            threading.Thread(target=_help, args=arguments, name="vecconn", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        _wake(self._wake_locks)


def _run_with_helpers(
    run: Run, wake_locks: list[threading.Lock], words_address: int, frame_address: int, command: int
) -> int:
    _wake(wake_locks)
    return run(words_address, frame_address, command)


def _wake(wake_locks: list[threading.Lock]) -> None:
    for wake_lock in wake_locks:
        if wake_lock.locked():
            wake_lock.release()


def _help(
    run: Run, words: np.ndarray, thread: int, wake_lock: threading.Lock, stop: threading.Event
) -> None:
    """It is given `words` and not their address, so that they live as long as this thread."""
    words_address = address_of(words)
    while wake_lock.acquire() and not stop.is_set():
        run(words_address, 0, control.HELP + thread)
