"""An env's own data: containers, arrays and the user's objects, as opposed to resources."""

import argparse
import copy
import enum
import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_FOREIGN = {*sys.stdlib_module_names, "numpy", "numba", "scipy", "pandas", "torch"} - {"__main__"}
_PLAIN_BASES = {"object", "ABC", "Generic", "Protocol"}


def is_foreign(definition: object) -> bool:
    """Whether a class or function is a library's, and so needs a rule of ours."""
    name = str(getattr(definition, "__module__", None))
    if name.partition(".")[0] not in _FOREIGN:
        return False
    if isinstance(definition, type) and name in ("abc", "types"):
        # A class that was made by a call takes the name of the module that made it.
        return getattr(sys.modules[name], definition.__name__, None) is definition
    # A user's own `queue.py` hides the standard one.
    path = getattr(sys.modules.get(name), "__file__", None)
    standard = name.partition(".")[0] in sys.stdlib_module_names
    return not (standard and path) or str(path).startswith((sys.base_prefix, sys.base_exec_prefix))


def own_attributes(instance: object) -> dict[str, object]:
    """What an instance holds itself, in its dict and its slots."""
    found = dict(getattr(instance, "__dict__", ()))
    for base in type(instance).__mro__:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType) and hasattr(instance, name):
                    found[name] = member.__get__(instance)
    return found


def is_plain_class(cls: type) -> bool:
    """Whether instances are no more than their attributes."""
    if cls in (types.SimpleNamespace, argparse.Namespace):
        return True
    written_in_python = cls.__flags__ & (1 << 9) and cls.__new__ is object.__new__
    bases = (base for base in cls.__mro__ if base.__name__ not in _PLAIN_BASES)
    return (
        bool(written_in_python) and not hasattr(cls, "__del__") and not any(map(is_foreign, bases))
    )


def _has_own_copy(value: object) -> bool:
    return is_plain_class(type(value)) and hasattr(type(value), "__deepcopy__")


class Copy(NamedTuple):
    original: object
    made: object


class Copier:
    """Copies data deeply, and shares all else, such as classes, windows and files.

    What was shared among the values that one copier is given is shared among their copies.

    Args:
        is_kept: Says which objects are to be shared although they are data.

    Attributes:
        copies: By the `id` of each original, it and its copy.
    """

    def __init__(self, is_kept: Callable[[object], bool] = lambda _: False) -> None:
        self._is_kept = is_kept
        self.copies: dict[int, Copy] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)].made
        if (
            value is None
            or isinstance(value, int | float | str | enum.Enum)
            or self._is_kept(value)
        ):
            return value
        if isinstance(value, tuple):
            items = [self.copy(item) for item in value]
            is_same = all(a is b for a, b in zip(items, value, strict=True))
            return value if is_same else tuple.__new__(type(value), items)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, np.ndarray):
            return self._note(value, self._array(value))
        if isinstance(value, np.random.Generator) or _has_own_copy(value):
            return self._note(value, copy.deepcopy(value))
        if isinstance(value, list | deque | dict | set | frozenset):
            return self._container(value)
        return self.copy_instance(value) if is_plain_class(type(value)) else value

    def copy_instance(self, value: Any) -> Any:
        made = self._note(value, type(value).__new__(type(value)))  # type: ignore[call-overload]
        for name, item in own_attributes(value).items():
            object.__setattr__(made, name, self.copy(item))
        return made

    def _note(self, original: object, made: Any) -> Any:
        self.copies[id(original)] = Copy(original, made)
        return made

    def _array(self, array: np.ndarray) -> np.ndarray:
        base = array.base
        if not (isinstance(base, np.ndarray) and base.flags.forc and array.size):
            return array.copy("K") if array.flags.writeable else array
        copied = self.copy(base)
        if copied is base or not array.flags.writeable:
            return array
        offset = array.ctypes.data - base.ctypes.data
        return np.ndarray(array.shape, array.dtype, copied, offset, array.strides)

    def _container(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            items = [self.copy(item) for item in value]
            is_same = all(a is b for a, b in zip(items, value, strict=True))
            return self._note(value, value.copy() if is_same else type(value)(items))
        made = self._note(value, copy.copy(value))
        made.clear()
        if isinstance(value, dict):
            for key, item in value.items():
                made[self.copy(key)] = self.copy(item)
        else:
            made.extend([self.copy(item) for item in value])
        return made
