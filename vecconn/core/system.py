"""What this process has at hand: optional packages and CPUs."""

import importlib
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
