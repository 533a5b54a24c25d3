"""Imports every part of the library, which registers its rules."""

import importlib
import sys

from vecconn.compiler.library import (  # noqa: F401
    algorithms,
    builtins,
    copying,
    deques,
    dicts,
    iterators,
    lists,
    maths,
    outside,
    sequences,
    sets,
    text,
)
from vecconn.compiler.library.arrays import (  # noqa: F401
    algebra,
    creation,
    einsum,
    indexing,
    ordering,
    reductions,
    shaping,
    slow,
    strings,
    ufuncs,
)
from vecconn.compiler.library.random import distributions, legacy, sampling  # noqa: F401
from vecconn.compiler.mujoco import parts


def import_optional() -> None:
    """Importing pandas or MuJoCo is slow, and an env that uses one has done it already."""
    if "pandas" in sys.modules:
        importlib.import_module("vecconn.compiler.library.tables")
    if "mujoco" in sys.modules and parts.is_supported():
        for name in ("enums", "functions"):
            importlib.import_module(f"vecconn.compiler.library.for_mujoco.{name}")
