"""Calls a plan's kernel over a set of columns, on one thread or several."""

import threading
import weakref
from typing import Any

import numpy as np

from vecconn.compiler import cache, control
from vecconn.compiler.plan import Column, Plan
from vecconn.core import memory

# With fewer envs a thread than this, handing work over costs more than it saves.
_ENVS_PER_THREAD = 4096


def load_kernel(plan: Plan) -> cache.Compiled:
    def build(name: str) -> Any:
        from vecconn.compiler import kernel  # Only a cache miss pays for this import.

        return kernel.build(plan, name)

    return cache.compiled(plan.key, build, plan.fingerprint.cacheable)


class Runner:
    """Owns the control words. `kernel(address, frame, command)` runs a command."""

    def __init__(self, plan: Plan, num_envs: int, threads: int) -> None:
        self.kernel, self.obstacle = load_kernel(plan)
        self.threads = threads = max(1, min(threads, num_envs // _ENVS_PER_THREAD))
        self._places = {name: control.COLUMNS + 2 * i for i, name in enumerate(plan.columns)}
        lines = control.threads_offset(len(plan.columns))
        layout = {"words": ((lines + threads * control.LINE,), np.dtype(np.int64))}
        self.words = words = memory.allocate(layout)["words"]
        self.address, self._words = address_of(words), words.data
        words[control.NUM_ENVS], words[control.THREADS] = num_envs, threads
        words[control.STOP_ENV] = num_envs
        ends = -(-num_envs // control.TILE) * np.arange(1, threads + 1) // threads
        words[lines + control.END_TILE :: control.LINE] = ends
        words[lines + control.NEXT_TILE :: control.LINE] = ends
        # The kernel holds raw addresses, so the arrays must be kept alive here.
        self._arrays: dict[str, np.ndarray] = {}
        settings = {
            "mode": control.MODE,
            "time_limit": control.TIME_LIMIT,
            "command": control.COMMAND,
        }
        for name, word in settings.items():
            self.point(plan.columns[name], words[word:])
        self.bells = [threading.Lock() for _ in range(threads - 1)]
        stop = threading.Event()
        for thread, bell in enumerate(self.bells, 1):
            bell.acquire()
            arguments = (self.kernel, words, thread, bell, stop)
            threading.Thread(target=_help, args=arguments, name="vecconn", daemon=True).start()
        self.close = weakref.finalize(self, _stop, self.bells, stop)

    def point(self, column: Column, array: np.ndarray) -> None:
        """Use this array for a column."""
        place = self._places[column.name]
        self._arrays[column.name] = array
        self._words[place], self._words[place + 1] = address_of(array), column.stride

    def set_alike(self, column: Column, alike: bool) -> None:
        """If all entries of a column that is only read are alike, one tile serves all."""
        if column.role == "input":
            self._words[self._places[column.name] + 1] = 0 if alike else column.stride


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def ring(bells: list[threading.Lock]) -> None:
    for bell in bells:
        if bell.locked():
            bell.release()


def _stop(bells: list[threading.Lock], stop: threading.Event) -> None:
    stop.set()
    ring(bells)


def _help(kernel: Any, words: np.ndarray, thread: int, bell: Any, stop: threading.Event) -> None:
    address = address_of(words)
    while bell.acquire() and not stop.is_set():
        kernel(address, 0, control.HELP + thread)
