"""Exceptions, before they are raised and after they are caught."""

from typing import NoReturn

import numpy as np

from vecconn.compiler.library import text
from vecconn.compiler.library.primitives import refuse
from vecconn.compiler.library.registry import Item, Value, implements, struct


@struct("cls")
class Raised:
    cls: type[BaseException]
    arguments: tuple[Item, ...]


@struct()
class Caught:
    status: np.int32

    def __getattr__(self, name: str) -> NoReturn:
        refuse(
            "what a caught exception holds is not available in compiled code.",
            "Tell the cases apart by the exception's class.",
        )


@struct()
class Message:
    """A part of an f-string in a message: a routine of `text` that has not been called yet.

    The routine "c_string" is for an array with a library's message.
    """

    routine: str
    arguments: tuple[Item, ...]

    @staticmethod
    def in_python(routine: str, arguments: tuple[Value, ...]) -> str:
        if routine == "c_string":
            return arguments[0].tobytes().partition(b"\0")[0].decode(errors="replace")
        return "".join(arguments) if routine == "join_text" else text.formatted(*arguments)


def throw(cls: type[BaseException], arguments: tuple[object, ...]) -> NoReturn:
    raise cls(*arguments)


@struct()
class Quiet:
    """`np.errstate`. Compiled code gives none of NumPy's warnings, so this does nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Item) -> None:
        pass


@implements(np.errstate)
def error_state(**settings: str) -> Quiet:
    for name in ("all", "divide", "over", "under", "invalid"):
        if settings.get(name, "ignore") not in ("ignore", "warn"):
            refuse("`np.errstate` compiles only to turn warnings off.", "Test with `np.isfinite`.")
    return Quiet()
