"""What this process has at hand: optional packages and CPUs."""

import importlib
import numbers
import os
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
    """The CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def positive_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer, got {value!r}.")
    return int(value)


def worker_count(num_workers: int | str) -> int:
    if num_workers == "auto":
        return usable_cpus()
    try:
        return positive_integer("num_workers", num_workers)
    except ValueError as error:
        raise ValueError(f"{error} 'auto' takes every CPU.") from None
