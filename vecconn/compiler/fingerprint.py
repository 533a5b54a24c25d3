"""A digest of everything that a compiled env can reach, so that a cached kernel is never stale.

It reads live objects and bytecode, not source files: a class may come from a notebook or stdin,
and a file may have changed since it was imported.
"""

import dis
import enum
import functools
import hashlib
import types
import uuid
from typing import Any

import numpy as np

_LIBRARIES = {"builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "random"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_MISSING = object()


def is_library(value: Any) -> bool:
    """Whether numba implements this itself, so that versions alone decide what it does."""
    if isinstance(value, types.ModuleType):
        module: Any = value.__name__
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        module = value.__module__
    else:
        return isinstance(value, np.ufunc) or type(value) is type(np.sum)
    return str(module).partition(".")[0] in _LIBRARIES


def python_function(value: Any) -> types.FunctionType | None:
    """The user's function behind a plain or `@njit` helper."""
    if type(value).__name__ == "CPUDispatcher":
        value = value.py_func
    return value if isinstance(value, types.FunctionType) and not is_library(value) else None


class Fingerprint:
    """Follows every attribute name that the reachable code mentions, on every reachable object.

    Attributes:
        names: Those attribute names.
        stored: The ones that the code assigns to.
        cacheable: False if the code uses a callable whose behaviour cannot be read.
    """

    def __init__(self, env: Any, columns: set[str]) -> None:
        self.names = {"step", "reset"}
        self.stored: set[str] = set()
        self.cacheable = True
        self._env, self._columns = env, columns
        known = 0
        while known < len(self.names):
            known = len(self.names)
            self._hash = hashlib.blake2b(digest_size=16)
            self._seen: dict[int, tuple[int, Any]] = {}
            self._add(env)
        self.digest = self._hash.hexdigest() if self.cacheable else uuid.uuid4().hex

    def _write(self, *parts: Any) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any) -> None:
        self._write(type(value).__module__, type(value).__qualname__)
        if isinstance(value, enum.Enum):
            self._add((value.name, value.value))
        elif isinstance(value, _PLAIN) or value is ...:
            self._write(value.tobytes() if isinstance(value, np.generic) else value)
        elif isinstance(value, np.ndarray):
            self._write(value.dtype, value.shape, value.strides)
            self._hash.update(value.tobytes())
        elif id(value) in self._seen:
            self._write(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_compound(value)

    def _add_compound(self, value: Any) -> None:
        if isinstance(value, tuple | list | dict | set | frozenset):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            self._write(len(value), getattr(value, "_fields", None))
            for item in value.items() if isinstance(value, dict) else items:
                self._add(item)
        elif function := python_function(value):
            self._add_function(function)
        elif isinstance(value, property):
            self._add((value.fget, value.fset))
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._add((value.__func__, getattr(value, "__self__", None)))
        elif is_library(value):
            self._write(getattr(value, "__module__", None), getattr(value, "__name__", None))
        elif isinstance(value, type):
            self._write(value.__qualname__)
            if issubclass(value, enum.Enum):
                self._add(list(value))
            for base in value.__mro__:
                self._add_attributes(vars(base).get)
        elif value is self._env:
            self._add(type(value))
            self._add_attributes(vars(value).get, self._columns)
        else:
            self.cacheable &= not callable(value)
            self._add_attributes(lambda name, default: getattr(value, name, default))

    def _add_attributes(self, get: Any, skipped: Any = ()) -> None:
        for name in sorted(self.names):
            if name not in skipped and (found := get(name, _MISSING)) is not _MISSING:
                self._write(name)
                if name != "np_random":
                    self._add(found)

    def _add_function(self, function: types.FunctionType) -> None:
        self._write(function.__module__, function.__qualname__)
        self._add((function.__defaults__, function.__kwdefaults__))
        for cell in function.__closure__ or ():
            self._add(cell.cell_contents)
        self._add_code(function.__code__, function.__globals__)

    def _add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        digest, globals_read, attributes, stored = _read(code, code.co_filename)
        self._hash.update(digest)
        self.names |= attributes
        self.stored |= stored
        for name in globals_read:
            self._add(namespace.get(name, "builtin"))


@functools.lru_cache(4096)
def _read(code: types.CodeType, filename: str) -> tuple[bytes, list[str], set[str], set[str]]:
    """A digest of code, the globals that it reads, and the attributes that it uses and assigns to.

    Code objects from different files may be equal, hence `filename`.
    """
    nested = [code]
    for each in nested:
        nested += [inner for inner in each.co_consts if isinstance(inner, types.CodeType)]
    # Positions count: error messages hold them.
    parts = [
        (c.co_code, c.co_names, c.co_varnames, c.co_exceptiontable, c.co_argcount, [*c.co_lines()])
        for c in nested
    ]
    constants = [_stable(constant) for each in nested for constant in each.co_consts]
    digest = hashlib.blake2b(repr((filename, parts, constants)).encode()).digest()
    instructions = [instruction for each in nested for instruction in dis.get_instructions(each)]

    def names(*endings: str) -> set[str]:
        return {each.argval for each in instructions if each.opname.endswith(endings)}

    return digest, sorted(names("LOAD_GLOBAL")), names("_ATTR", "LOAD_METHOD"), names("STORE_ATTR")


def _stable(constant: Any) -> Any:
    """A literal in a form whose `repr` is the same in every process."""
    if isinstance(constant, frozenset):
        return "set", sorted(map(repr, constant))
    return "code" if isinstance(constant, types.CodeType) else [constant]
