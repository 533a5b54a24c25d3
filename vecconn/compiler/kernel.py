"""A compiled env as plain data: its machine code, and all that is needed to run it."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import Place
from vecconn.compiler.launcher.plan import Column
from vecconn.compiler.native.machine import MachineCode
from vecconn.compiler.schema import nodes

# The classes that compiled code can tell apart among the errors of a call to Python.
PYTHON_ERRORS = (
    *(np.linalg.LinAlgError, ValueError, TypeError, IndexError, KeyError, AttributeError),
    *(ZeroDivisionError, OverflowError, Exception),
)


class Failure(NamedTuple):
    """An exception that compiled code may raise. With no arguments, Python has made it already."""

    cls: type[BaseException]
    arguments: tuple[object, ...] | None
    is_users: bool


class PythonCall(NamedTuple):
    """A call out of compiled code. The arguments and the result are each one item of a buffer."""

    function: Callable[..., object]
    arguments: nodes.Record
    result: nodes.Record


class Attribute(NamedTuple):
    """An attribute of the env that is state.

    Attributes:
        columns: One for each word; or if it `is_plain`, one with the number or array itself.
            A column that has a shape holds the memory of a small array, in place of its address.
    """

    node: nodes.Node
    columns: tuple[Column, ...]
    is_plain: bool


class Kernel(NamedTuple):
    """The code has the functions `step_tile`, `boundary_tile` and `has_invalid_action`.

    With no `obstacle` it also has `simd_tile`, which leaves an env that fails to `step_tile`.

    Attributes:
        columns: In the order of their entries in the control words.
        constants: The attributes whose values, or absence, are part of the code.
        pool: The constant objects that the code refers to.
        python_places: The user's lines that may call Python.
        slots: The names of those that the code uses.
        tokens: The constants that tapes refer to.
        set_by_reset: The attributes that it holds only from an env's first reset on.
        python_reset: Why `reset` must run in Python, if it must.
        questions: What it has asked about the prototype's MuJoCo models and data.
        changes_model: Whether it may write to such a model.
        obstacle: What keeps the step loop from being SIMD, if anything.
    """

    code: MachineCode
    columns: tuple[Column, ...]
    attributes: dict[str, Attribute]
    constants: frozenset[str]
    pool: tuple[tuple[object, nodes.Node], ...]
    python_calls: dict[int, PythonCall]
    python_places: tuple[Place, ...]
    failures: tuple[Failure, ...]
    places: tuple[Place, ...]
    slots: frozenset[str]
    tokens: tuple[object, ...]
    set_by_reset: frozenset[str]
    python_reset: str
    questions: tuple[tuple[Hashable, ...], ...]
    changes_model: bool
    obstacle: str

    def failure_of(self, status: int) -> tuple[Failure, Place | None]:
        place, number = divmod(status, 1 << ir.ERROR_BITS)
        return self.failures[number - 1], self.places[place - 1] if place else None
