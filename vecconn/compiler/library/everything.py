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
    indexing,
    ordering,
    reductions,
    shaping,
    slow,
    strings,
    ufuncs,
)
from vecconn.compiler.library.random import distributions, legacy, sampling  # noqa: F401


def import_for_pandas() -> None:
    """Importing pandas is slow, and an env that holds a table has done it already."""
    if "pandas" in sys.modules:
        importlib.import_module("vecconn.compiler.library.tables")
