"""The function that is being written, and its control flow."""

import contextlib
import contextvars
from collections.abc import Iterator


class Function:
    """The lines of LLVM's text so far. The prologue runs first, and so can be added to late."""

    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._names = 0

    def fresh(self) -> int:
        self._names += 1
        return self._names

    def text(self, heading: str) -> str:
        return "\n".join([f"define {heading} nounwind {{", *self.prologue, *self.lines, "}"])


_current = contextvars.ContextVar[Function]("the function that is being written")
current = _current.get


@contextlib.contextmanager
def writing() -> Iterator[Function]:
    token = _current.set(function := Function())
    try:
        yield function
    finally:
        _current.reset(token)


def do(instruction: str) -> None:
    current().lines.append(instruction)


def named(instruction: str, in_prologue: bool = False) -> str:
    """Returns the name of the instruction's result."""
    function = current()
    name = f"%v{function.fresh()}"
    (function.prologue if in_prologue else function.lines).append(f"{name} = {instruction}")
    return name


def labels(count: int) -> list[str]:
    return [f"b{current().fresh()}" for _ in range(count)]


def start_block(label: str) -> None:
    """The block before runs on into this one."""
    do(f"br label %{label}\n{label}:")
