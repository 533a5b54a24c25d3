"""What this process has at hand: optional packages and CPUs."""

import ctypes
import functools
import importlib
import sys
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that belongs to an extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from vecconn's '{extra}' extra. "
            f'In a clone of vecconn, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def usable_cpus() -> int:
    """The CPUs that this process may run on, within a container's quota."""
    import loky  # It takes 30 ms, and most batches never ask.

    return loky.cpu_count()


@functools.cache
def yield_address() -> int:
    """Of the C function with which a thread that waits gives up its core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
