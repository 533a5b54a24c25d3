"""Python constants in the forms that compiled code can hold."""

import enum
import types as python
from typing import Any

import numpy as np

from vecconn.compiler.fingerprint import is_library

_LONGEST_TUPLE = 32


def as_table(value: Any) -> np.ndarray | None:
    """A constant sequence of like numbers, or of like tuples of them, as an array."""
    items = frozen(value) if type(value) in (list, tuple, dict) else None
    if type(items) is not tuple or not items:
        return None
    rows = items if {type(item) for item in items} == {tuple} else [items]
    kinds = {type(number) for row in rows for number in row}
    regular = len(set(map(len, rows))) == 1 and kinds in ({int}, {float}, {bool})
    return np.array(items) if regular and np.array(items).dtype.kind in "bif" else None


def is_namespace(value: Any) -> bool:
    """Whether a constant is there for its attributes: a module, a class, a settings object."""
    if isinstance(value, python.ModuleType | type | enum.Enum):
        return True
    data = (np.ndarray, np.generic, np.dtype, tuple, list, dict, set, frozenset, range, slice)
    return not (
        callable(value)
        or isinstance(value, (*data, int, float, complex, str, type(None), type(...)))
    )


def numba_knows(value: Any) -> bool:
    if isinstance(value, type):
        return is_library(value) or issubclass(value, BaseException | tuple | enum.Enum)
    return isinstance(value, enum.Enum | python.ModuleType)


def frozen(value: Any) -> Any:
    """A constant list, set or dict in a form that numba can hold."""
    if isinstance(value, enum.IntEnum):
        return int(value)
    if isinstance(value, dict):
        if set(value) != set(range(len(value))):
            return None  # Constant keys are resolved by the rewriter.
        value = [value[key] for key in range(len(value))]
    if type(value) is tuple:
        return tuple(map(frozen, value))
    if not isinstance(value, list | set | frozenset):
        return value
    items = tuple(map(frozen, value))
    if {type(item) for item in items} == {int, float}:
        items = tuple(map(float, items))
    return np.array(items) if len(items) > _LONGEST_TUPLE else items
