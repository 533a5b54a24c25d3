"""Errors in the user's terms: file, line and a way round."""

import linecache
import re


class CompileError(TypeError):
    """An environment class holds code that cannot be compiled."""


def place(filename: str, line: int) -> str:
    """A line of the user's code, as a traceback shows it."""
    text = linecache.getline(filename, line).strip()
    return f'\n  File "{filename}", line {line}' + (f"\n    {text}" if text else "")


_GENERAL = (
    "Compiled methods can use numbers, tuples, NumPy arrays, `math` and your own functions. "
    "Do other work in `initialize`, or run the class with vectorization_mode='sync'."
)
# A pattern in numba's report, what it means, and the way round.
_KNOWN = [
    (
        r"use of yield in a closure",
        "Generator expressions do not compile.",
        "Use a `for` loop or a list comprehension.",
    ),
    (
        r">>> tuple\(",
        "`tuple` cannot make a tuple of a length that is unknown when compiling.",
        "Write the items out, as in `grid[position[0], position[1]]`.",
    ),
    (
        r"Cannot unify (.*?) and (.*?) for '",
        "A value is {0} on one path and {1} on another.",
        "Give it one type, or use two names.",
    ),
    (
        r"Can't unify return type from the following types: (.*)",
        "The function returns different types: {0}.",
        "Return one type on every path.",
    ),
    (
        r"NameError: name '(\w+)' is not defined|name '(\w+)' is not defined",
        "The name `{0}` is not defined.",
        "Define or import it at module level.",
    ),
    (
        r"(?:Untyped global name|Cannot determine Numba type of) (.*)",
        "This value cannot be used in compiled code: {0}.",
        _GENERAL,
    ),
    (
        r"unsupported opcode \((\w+)\)",
        "This statement does not compile ({0}).",
        "Move imports to module level; declare a field in place of a global.",
    ),
    (
        r"No implementation of function .*?<(?:built-in function|function|ufunc|class|intrinsic)"
        r" '?([\w.]+).*?>>> \w+(\(.*?\))\s*\n",
        "`{0}` does not compile for the arguments {1}.",
        _GENERAL,
    ),
]


def explain(report: str, where: str) -> CompileError:
    """Boil numba's report down to one cause."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    if ours := re.search(r"<<<(.*?)>>>", report):
        return CompileError(ours[1] + where)
    for pattern, cause, fix in _KNOWN:
        if found := re.search(pattern, report, re.DOTALL if ">>>" in pattern else 0):
            return CompileError(f"{cause.format(*filter(None, found.groups()))}{where}\n{fix}")
    lines = (line.strip() for line in report.splitlines())
    cause = next((line for line in lines if line and not line.startswith("Failed in")), report)
    return CompileError(f"{cause[:300]}{where}\n{_GENERAL}")
