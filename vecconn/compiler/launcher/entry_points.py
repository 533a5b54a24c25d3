"""The runtime's functions in Python's fast calling convention. Each takes three integers."""

from collections.abc import Callable

from vecconn.compiler.launcher import heaps, tapes, threads
from vecconn.compiler.library.primitives import external
from vecconn.compiler.library.random import seeding

EntryPoint = Callable[[int, int, int], int]


def _for_python(function: EntryPoint) -> EntryPoint:
    def call(_: int, arguments: int, count: int) -> int:
        given = heaps.words_at(arguments)
        a = external(int, "PyLong_AsLongLong", given[0])
        b = external(int, "PyLong_AsLongLong", given[1])
        c = external(int, "PyLong_AsLongLong", given[2])
        state = external(int, "PyEval_SaveThread")
        result = function(a, b, c)
        external(None, "PyEval_RestoreThread", state)
        return external(int, "PyLong_FromLongLong", result)

    return call


FUNCTIONS: dict[str, Callable[..., int]] = {
    "run": _for_python(threads.run),
    "start_streams": _for_python(seeding.start_streams),
    "release": _for_python(heaps.release),
    "gather_tapes": _for_python(tapes.gather),
    "scatter_tapes": _for_python(tapes.scatter),
    "release_tapes": _for_python(tapes.release),
    "run_range": threads.run_range,
    "grow": heaps.grow,
}
