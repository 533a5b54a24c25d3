"""Every look that the compiler takes at live objects, logged, so that no cached kernel is stale.

A kernel is stored with its log and the digest of what the reads gave. It is used again only if
the same reads, in a later process, give the same digest.
"""

import builtins
import enum
import functools
import hashlib
import sys
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vecconn.compiler.components import Components
from vecconn.core.objects import is_foreign, own_attributes

# The items of an array up to this size become part of the code.
BAKED_ITEMS = 64
_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
_OURS = ("vecconn.compiler.", "vecconn.core.", "vecconn.environment.")


class _Missing(enum.Enum):
    MISSING = "missing"


MISSING = _Missing.MISSING


def is_ours(definition: object) -> bool:
    """Whether a class or function belongs to the compiler's library or to the engine."""
    return _is_our_module(getattr(definition, "__module__", None))


@functools.cache
def _is_our_module(name: object) -> bool:
    return str(name).startswith(_OURS)


def _own_attribute(instance: object, name: str) -> object:
    return own_attributes(instance).get(name, MISSING)


def _own_names(instance: object, _: None) -> tuple[str, ...]:
    return tuple(own_attributes(instance))


def _module_attribute(module: types.ModuleType, name: str) -> object:
    return getattr(module, name, MISSING)


def _class_attribute(cls: type, key: tuple[str, int]) -> object:
    name, first = key
    for base in cls.__mro__[first:]:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


def _global(function: types.FunctionType, name: str) -> object:
    return function.__globals__.get(name, vars(builtins).get(name, MISSING))


def _cell(function: types.FunctionType, index: int) -> object:
    try:
        return (function.__closure__ or ())[index].cell_contents
    except ValueError:
        return MISSING


def _imported(_: object, name: str) -> object:
    return sys.modules.get(name, MISSING)


def _dispatched(function: types.FunctionType, cls: type) -> object:
    return vars(function)["dispatch"](cls)


def _defined(_: object, key: tuple[str, str]) -> object:
    module, name = key
    found = sys.modules.get(module, MISSING)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part, MISSING)
    return found


class Read(NamedTuple):
    """`reader(objects[subject], key)`."""

    reader: Callable[..., object]
    subject: int
    key: Hashable


class World:
    """Reads live objects, starting from one root.

    Attributes:
        objects: All that the reads have met, but for numbers and strings, in a repeatable order.
        reads: The log.
        complete: False if something was read that the log cannot find again.
    """

    def __init__(self, root: object) -> None:
        self.objects: list[object] = []
        self.reads: list[Read] = []
        self.complete = True
        self._indices: dict[int, int] = {}
        self._results: dict[Read, object] = {}
        self._hash = hashlib.blake2b(digest_size=16)
        self._meet(root)

    def digest(self) -> str:
        return self._hash.hexdigest()

    def index_of(self, value: object) -> int | None:
        return self._indices.get(id(value))

    def replay(self, reads: Iterable[Read]) -> bool:
        """Repeat another process's reads. False if they no longer make sense."""
        try:
            for reader, subject, key in reads:
                self.read(reader, self.objects[subject], key)
        except (AttributeError, IndexError, TypeError):
            return False
        return True

    def read(self, reader: Callable[..., object], subject: object, key: Hashable = None) -> object:
        index = self._indices.get(id(subject))
        is_code = index is None and isinstance(subject, type | types.FunctionType)
        if is_code and not (is_ours(subject) or is_foreign(subject)):
            # Only another env's values have led here, but its name may lead here too.
            self.read(_defined, self.objects[0], (subject.__module__, subject.__qualname__))  # type: ignore[attr-defined]
            index = self._indices.get(id(subject))
            self.complete &= index is not None
        if index is None:
            return reader(subject, key)
        read = Read(reader, index, key)
        if read not in self._results:
            self.reads.append(read)
            self._results[read] = result = reader(subject, key)
            self._meet(result)
        return self._results[read]

    def own_attribute(self, instance: object, name: str) -> object:
        return self.read(_own_attribute, instance, name)

    def own_names(self, instance: object) -> tuple[str, ...]:
        self.read(_own_names, instance)
        return _own_names(instance, None)

    def module_attribute(self, module: types.ModuleType, name: str) -> object:
        return self.read(_module_attribute, module, name)

    def class_attribute(self, cls: type, name: str, first: int = 0) -> object:
        """The first definition in the method resolution order, from position `first` on."""
        return self.read(_class_attribute, cls, (name, first))

    def global_value(self, function: types.FunctionType, name: str) -> object:
        return self.read(_global, function, name)

    def cell(self, function: types.FunctionType, index: int) -> object:
        return self.read(_cell, function, index)

    def dispatched(self, function: types.FunctionType, cls: type) -> object:
        """What a function of `functools.singledispatch` runs for a class."""
        return self.read(_dispatched, function, cls)

    def imported(self, name: str) -> object:
        return self.read(_imported, self.objects[0], name)

    def _write(self, description: object) -> None:
        self._hash.update(repr(description).encode() + b"\0")

    def _meet(self, value: object) -> None:
        """Digest all of a value that the compiler may use with no further read."""
        if type(value) in _PLAIN or isinstance(value, np.generic | np.dtype):
            self._write(value)
            return
        if id(value) in self._indices:
            self._write(("again", self._indices[id(value)]))
            return
        self._indices[id(value)] = len(self.objects)
        self.objects.append(value)
        if isinstance(value, type):
            self._write((getattr(value, "__module__", None), value.__qualname__))
            if is_foreign(value):
                return
        elif isinstance(value, types.FunctionType):
            self._write((value.__module__, value.__qualname__))
            if is_foreign(value) or is_ours(value):
                return
            self._hash.update(_code_digest(value.__code__, value.__code__.co_filename))
        elif isinstance(value, np.ndarray):
            self._meet_array(value)
        else:
            self._meet(type(value))
            if isinstance(value, types.ModuleType) or (callable(value) and is_foreign(type(value))):
                self._write([getattr(value, name, None) for name in ("__module__", "__name__")])
        parts = list(_parts(value))
        self._write(len(parts))
        for part in parts:
            self._meet(part)

    def _meet_array(self, array: np.ndarray) -> None:
        self._write((type(array), array.dtype, array.shape, array.strides, array.flags.writeable))
        if array.size <= BAKED_ITEMS and not array.dtype.hasobject:
            self._hash.update(array.tobytes())
        if isinstance(array.base, np.ndarray):
            self._write(array.ctypes.data - array.base.ctypes.data)
            self._meet(array.base)


def _parts(value: object) -> Iterable[object]:
    match value:
        case np.ndarray() if value.dtype == object:
            return value.flat
        case Components():
            return [*value.objects, *value.objects.values()]
        case enum.EnumType():
            return [*value.__bases__, *value.__members__.values()]
        case type():
            return [*value.__bases__, getattr(value, "_fields", None) if is_tuple(value) else None]
        case enum.Enum():
            return value._name_, value._value_
        case types.FunctionType():
            return value.__defaults__, value.__kwdefaults__
        case dict() | types.MappingProxyType():
            entries: Mapping[object, object] = value
            return [getattr(value, "default_factory", None), *entries, *entries.values()]
        case deque():
            return [value.maxlen, *value]
        case set() | frozenset():
            return sorted(value, key=repr)
        case list() | tuple():
            return value
        case slice():
            return value.start, value.stop, value.step
        case property():
            return value.fget, value.fset
        case functools.cached_property():
            return (value.func,)
        case staticmethod() | classmethod():
            return (value.__func__,)
        case types.MethodType():
            return value.__func__, value.__self__
        case types.BuiltinMethodType() if not isinstance(value.__self__, types.ModuleType):
            return (value.__self__,)
        case functools.partial():
            return value.func, value.args, value.keywords
    return ()


def is_tuple(cls: type) -> bool:
    return issubclass(cls, tuple)


@functools.lru_cache(4096)
def _code_digest(code: types.CodeType, filename: str) -> bytes:
    """Code objects from different files may be equal, hence `filename`."""
    constants = [
        _code_digest(each, filename) if isinstance(each, types.CodeType) else _stable(each)
        for each in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    # Positions count, since error messages hold them.
    positions = filename, code.co_firstlineno, code.co_linetable
    parts = code.co_code, code.co_exceptiontable, constants, names, signature, positions
    return hashlib.blake2b(repr(parts).encode()).digest()


def _stable(constant: object) -> object:
    """A literal in a form whose `repr` is the same in every process."""
    return ("set", sorted(map(repr, constant))) if isinstance(constant, frozenset) else [constant]
