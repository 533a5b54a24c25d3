"""Compiled functions on disk, under a key that covers all they depend on."""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import platformdirs
from numba.core import compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from vecconn.core.archive import replacing

_DIGEST = 32
# Each edit of a class adds a kernel. Beyond this many, those used longest ago are deleted.
MOST_KERNELS = 500


class Compiled(NamedTuple):
    """A function that converts its arguments unchecked, and a note made when it was compiled."""

    function: Callable[..., Any]
    note: Any


_loaded: dict[str, Compiled] = {}


def directory() -> Path:
    return Path(os.environ.get("VECCONN_CACHE_DIR") or platformdirs.user_cache_dir("vecconn"))


@cache
def _toolchain() -> str:
    package = Path(__file__).parent.parent
    sources = sorted(
        path for part in ("core", "compiler", "train") for path in (package / part).glob("*.py")
    )
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    processor = cpu_target.target_context.codegen().magic_tuple()
    return repr((code, sys.version, numba.__version__, np.__version__, settings, processor))


@global_compiler_lock
def compiled(key: str, build: Callable[[str], tuple[Any, Any]], on_disk: bool = True) -> Compiled:
    """Load a function, or else `build(name)` it: that returns its dispatcher and a note."""
    name = hashlib.sha256((_toolchain() + key).encode()).hexdigest()[:32]
    if name not in _loaded:
        path = directory() / f"{name}.kernel"
        found = _load(path) if on_disk else None
        if found is None:
            dispatcher, note = build(name)
            (result,) = dispatcher.overloads.values()
            if on_disk and not result.library.has_dynamic_globals:
                _save(path, serialize.dumps((result._reduce(), note)))
            found = Compiled(result.entry_point, note)
        _loaded[name] = found
    return _loaded[name]


class Kernel:
    """A function of this package that is compiled on first use, or loaded from disk.

    It runs without the GIL and cannot allocate. Callers must pass exactly its numba types.
    """

    def __init__(self, parameters: tuple[Any, ...], function: Any) -> None:
        self._parameters, self._source = parameters, function
        self._function: Any = None

    def _build(self, name: str) -> tuple[Any, None]:
        self._source.__qualname__ += f"_{name}"
        options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
        return numba.njit(self._parameters, _nrt=False, **options)(self._source), None

    def load(self) -> Callable[..., Any]:
        key = f"{self._source.__module__}.{self._source.__name__}"
        self._function = self._function or compiled(key, self._build).function
        return self._function

    def __call__(self, *arguments: Any) -> Any:
        return (self._function or self.load())(*arguments)


def kernel(*parameters: Any) -> Callable[[Any], Kernel]:
    return partial(Kernel, parameters)


def _load(path: Path) -> Compiled | None:
    try:
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST:]).digest() != stored[:_DIGEST]:
            return None
        payload, note = pickle.loads(stored[_DIGEST:])
    except (OSError, ImportError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    rtsys.initialize(cpu_target.target_context)
    result = compiler.CompileResult._rebuild(cpu_target.target_context, *payload)
    return Compiled(result.entry_point, note)


def _save(path: Path, data: bytes) -> None:
    # With nowhere to write, each process compiles for itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(path) as file:
            file.write(hashlib.sha256(data).digest() + data)
        stored = sorted(path.parent.glob("[0-9a-f]" * 32 + ".kernel"), key=os.path.getmtime)
        for old in stored[:-MOST_KERNELS]:
            old.unlink(missing_ok=True)
