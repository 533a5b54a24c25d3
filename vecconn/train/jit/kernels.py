"""Functions that numba compiles on first use, or that are loaded from the cache."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from vecconn.compiler import cache

_FOLDERS = (*cache.COMPILER_FOLDERS, "train")
_OPTIONS = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}


class Kernel:
    """It runs without the GIL and cannot allocate. Callers must pass exactly its numba types."""

    def __init__(self, parameters: tuple[Any, ...], function: Any) -> None:
        self._parameters, self._source = parameters, function
        self._function: Any = None

    @global_compiler_lock
    def _compile(self) -> Any:
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        key = self._source.__module__, self._source.__name__, numba.__version__, settings
        family = cache.family_of(repr(key), _FOLDERS)
        if (stored := cache.load(family)) is not None:
            rtsys.initialize(cpu_target.target_context)
            return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(stored))
        # A unique symbol: kernels from several processes' caches may meet in one.
        self._source.__qualname__ += f"_{family}"
        (result,) = numba.njit(self._parameters, **_OPTIONS)(self._source).overloads.values()
        if not result.library.has_dynamic_globals:
            cache.save(family, serialize.dumps(result._reduce()))
        return result

    def load(self) -> Callable[..., Any]:
        """The function itself, which converts its arguments unchecked."""
        if self._function is None:
            self._result = self._compile()
            self._function = self._result.entry_point
        return self._function

    def __call__(self, *arguments: Any) -> Any:
        return (self._function or self.load())(*arguments)


def kernel(*parameters: Any) -> Callable[[Any], Kernel]:
    return partial(Kernel, parameters)
