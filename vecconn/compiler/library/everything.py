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
    """An env can hold a table only if pandas has been imported, which takes too long to do for all."""
    if "pandas" in sys.modules:
        importlib.import_module("vecconn.compiler.library.tables")
