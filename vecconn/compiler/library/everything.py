"""Imports every part of the library, which registers its rules."""

from vecconn.compiler.library import (  # noqa: F401
    algorithms,
    builtins,
    copying,
    deques,
    dicts,
    iterators,
    lists,
    maths,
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
    ufuncs,
)
from vecconn.compiler.library.random import distributions, sampling  # noqa: F401
