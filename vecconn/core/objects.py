"""An env's own data: containers, arrays and the user's objects, as opposed to resources."""

import argparse
import copy
import enum
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

Fact = TypeVar("Fact")
_LIBRARIES = {"numpy", "numba", "scipy", "pandas", "torch", "mujoco"}
_FOREIGN = (_LIBRARIES | sys.stdlib_module_names) - {"__main__"}
_PLAIN_BASES = {"object", "ABC", "Generic", "Protocol"}
NUMBERS = (
    *(bool, int, float, np.bool_, np.float32, np.float64),
    *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
)
# Values of these classes refer to nothing, and their identity is of no account.
ATOMS = {type(None), str, *NUMBERS}
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# What the functions of `np.random` and of `random` draw from.
NUMPY_STREAM, PYTHON_STREAM = np.random.mtrand._rand, random._inst


def by_class(function: Callable[[type], Fact]) -> Callable[[type], Fact]:
    """Remember what a function says of each class."""
    return functools.lru_cache(4096)(function)


def package_of(definition: object) -> str:
    return str(getattr(definition, "__module__", None)).partition(".")[0]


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


@by_class
def slots_of(cls: type) -> tuple[types.MemberDescriptorType, ...]:
    members = (m for base in cls.__mro__ if "__slots__" in vars(base) for m in vars(base).values())
    return tuple(each for each in members if isinstance(each, types.MemberDescriptorType))


def own_attributes(instance: object) -> dict[str, object]:
    """What an instance holds itself, in its dict and its slots."""
    found = dict(getattr(instance, "__dict__", ()))
    for slot in slots_of(type(instance)):
        if hasattr(instance, slot.__name__):
            found[slot.__name__] = slot.__get__(instance)
    return found


def _has_native_fields(cls: type) -> bool:
    """Whether instances are larger than a dict, a list of weak references and slots make them."""
    members = (each for base in cls.__mro__ for each in vars(base).values())
    slots = sum(isinstance(each, types.MemberDescriptorType) for each in members)
    return cls.__basicsize__ > object.__basicsize__ + 8 * (2 + slots)


@by_class
def is_plain_class(cls: type) -> bool:
    """Whether instances are no more than their attributes."""
    if cls in (types.SimpleNamespace, argparse.Namespace):
        return True
    written_in_python = cls.__flags__ & (1 << 9) and cls.__new__ is object.__new__
    if not written_in_python or _has_native_fields(cls):
        return False
    bases = (
        base
        for base in cls.__mro__
        if base.__name__ not in _PLAIN_BASES and base.__module__ != "collections.abc"
    )
    return not hasattr(cls, "__del__") and not any(map(is_foreign, bases))


def is_table(value: object) -> bool:
    """Whether a value is one of pandas', which is not imported for the question."""
    is_pandas = package_of(type(value)) == "pandas"
    return is_pandas and (hasattr(value, "__deepcopy__") or hasattr(value, "to_numpy"))


def is_distribution(value: object) -> bool:
    """Whether a value is one of `scipy.stats`, frozen or not."""
    module = getattr(type(value), "__module__", "")
    return module.startswith("scipy.stats") and hasattr(value, "rvs")


def is_frozen_distribution(value: Any) -> bool:
    """Of one variable, and drawing from the global stream. It is then a constant."""
    return (
        is_distribution(value)
        and hasattr(value, "kwds")
        and value.random_state is NUMPY_STREAM
        and value.dist.name in dir(sys.modules["scipy.stats"])
    )


def frozen_parts(distribution: Any) -> tuple[object, ...]:
    return type(distribution.dist), distribution.dist.name, distribution.args, distribution.kwds


def is_global_stream(value: object) -> bool:
    return value is NUMPY_STREAM or value is PYTHON_STREAM


def _captured(function: types.FunctionType) -> list[object]:
    cells = () if is_foreign(function) else function.__closure__ or ()
    return [cell.cell_contents for cell in cells if cell != types.CellType()]


def contents(value: object) -> Iterable[object]:
    """The values that a piece of data refers to."""
    if is_plain_class(type(value)):
        return own_attributes(value).values()
    match value:
        case dict():
            return [*value, *value.values(), getattr(value, "default_factory", None)]
        case list() | tuple() | set() | frozenset() | deque():
            return value
        case np.ndarray() if value.dtype == object:
            return value.flat
        case np.ndarray():
            return [value.base] if isinstance(value.base, np.ndarray) else []
        case types.MethodType():
            return value.__func__, value.__self__
        case types.FunctionType():
            return [*_captured(value), *(value.__defaults__ or ())]
        case functools.partial():
            return value.func, value.args, value.keywords
    return ()


def walk(roots: Iterable[object], seen: set[int]) -> Iterator[object]:
    """Every object that the roots lead to, but for numbers, strings and those already seen."""
    waiting = deque(roots)
    while waiting:
        value = waiting.popleft()
        if type(value) not in ATOMS and id(value) not in seen:
            seen.add(id(value))
            yield value
            waiting.extend(contents(value))


def is_copied_whole(value: object) -> bool:
    """Whether a value is data that only it knows how to copy."""
    is_generator = isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
    return (is_generator and not is_global_stream(value)) or is_table(value)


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
        if isinstance(value, types.MethodType) and not is_global_stream(value.__self__):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, np.ndarray):
            return self._note(value, self._array(value))
        if is_copied_whole(value) or _has_own_copy(value):
            return self._note(value, copy.deepcopy(value))
        if isinstance(value, list | deque | dict | set | frozenset):
            return self._container(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, functools.partial):
            arguments, named = self.copy(value.args), self.copy(value.keywords)
            return self._note(value, functools.partial(self.copy(value.func), *arguments, **named))
        return self.copy_instance(value) if is_plain_class(type(value)) else self.resource(value)

    def resource(self, value: object) -> object:
        """What stands for an object that is no data."""
        return value

    def _function(self, function: types.FunctionType) -> object:
        """A lambda that has captured the original must see the copy."""
        if "<locals>" not in function.__qualname__ or not contents(function):
            return function
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        made = types.FunctionType(function.__code__, function.__globals__, None, None, cells)
        self._note(function, functools.update_wrapper(made, function))
        made.__defaults__, made.__kwdefaults__ = (
            self.copy(function.__defaults__),
            function.__kwdefaults__,
        )
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if original != types.CellType():
                cell.cell_contents = self.copy(original.cell_contents)
        return made

    def copy_instance(self, value: Any) -> Any:
        made = self._note(value, type(value).__new__(type(value)))  # type: ignore[call-overload]
        for name, item in own_attributes(value).items():
            object.__setattr__(made, name, self.copy(item))
        return made

    def _note(self, original: object, made: Any) -> Any:
        self.copies[id(original)] = Copy(original, made)
        return made

    def _array(self, array: np.ndarray) -> np.ndarray:
        if array.dtype == object:
            made = self._note(array, array.copy())
            for index in np.ndindex(array.shape):
                made[index] = self.copy(array[index])
            return made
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
