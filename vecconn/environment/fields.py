"""The declared fields of an environment class: options, state, arrays and shared data."""

import builtins
import collections
import copy
import inspect
import re
import sys
import types
import typing
from typing import Any, NamedTuple

import numpy as np

from vecconn.core.spaces import convert

_SCALARS: dict[Any, Any] = {bool: np.bool_, int: np.int64, float: np.float64}
_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_INT64, _EXACT = np.dtype(np.int64), {float: np.dtype(np.float64), bool: np.dtype(np.bool_)}
_WHOLE, _REAL = (int, np.integer, np.bool_), (float, np.floating, int, np.integer, np.bool_)
STATE = object()
# What a field starts as, if its annotation has no zero.
UNSET = object()
_CONTAINERS = (list, dict, set, collections.deque)


class Scalar(NamedTuple):
    """An annotated field: an option if it has a default, else state.

    `dtype` is None where the annotation is no number type, as for strings. Such a field takes any
    value, as in Python; its annotation only says what it starts as.
    """

    name: str
    dtype: np.dtype[Any] | None
    default: Any
    zero: Any = UNSET

    def start(self, cls: type) -> Any:
        """The value that a new env begins with. No two envs share a container."""
        value = self.zero if self.default is STATE else getattr(cls, self.name)
        return copy.deepcopy(value) if _can_change(value) else self.coerce(value)

    def coerce(self, value: Any) -> Any:
        """The value as the Python number that the annotation asks for."""
        if self.dtype is None or _EXACT.get(type(value)) is self.dtype:
            return value
        if type(value) is int and self.dtype is _INT64 and value.bit_length() < 64:
            return value
        kind = self.dtype.kind
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, _WHOLE):
            if kind == "b" and value in (0, 1):
                return bool(value)
            if kind in "iu":
                return self.dtype.type(int(value)).item()
        if kind == "f" and isinstance(value, _REAL):
            return self.dtype.type(value).item()
        raise TypeError(
            f"The field `{self.name}` holds {self.dtype} values, so it cannot take {value!r}. "
            "Convert the value, or change the field's annotation."
        )

    def parse(self, value: Any) -> Any:
        """`coerce` for a value from outside, which may be a string."""
        if isinstance(value, str) and self.dtype is not None:
            read: Any = {"b": lambda text: _WORDS[text.strip().lower()], "f": float}
            try:
                value = read.get(self.dtype.kind, int)(value)
            except (KeyError, ValueError):
                raise ValueError(
                    f"The option `{self.name}` needs a {self.dtype} value, got {value!r}."
                ) from None
        return self.coerce(value)


class Array:
    """Array state. Each env gets its own zeroed array when it first reads the field."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        self.dtype = np.dtype(dtype)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        if env is None:
            return self
        shape = [getattr(env, size) if isinstance(size, str) else size for size in self.shape]
        return vars(env).setdefault(self.name, np.zeros(shape, self.dtype))

    def coerce(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """An array that fits is itself the field's new value. Anything else is converted."""
        try:
            return convert(value, shape, self.dtype).astype(self.dtype, copy=False)
        except ValueError as error:
            raise ValueError(f"The value for the array field `{self.name}` {error}.") from None


class Shared:
    """One read-only array for all envs."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = np.dtype(dtype), ndim

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        if env is None:
            return self
        raise AttributeError(
            f"The shared array `{self.name}` has no value. Pass {self.name}=... as a keyword, "
            "or set it in `initialize`."
        )

    def parse(self, value: Any) -> np.ndarray:
        given = np.asarray(value)
        if given.ndim != self.ndim:
            raise ValueError(f"`{self.name}` needs {self.ndim} dimensions, got {given.shape}.")
        data = np.ascontiguousarray(given, self.dtype).view()
        if self.dtype.kind != "f" and given.dtype != self.dtype and (data != given).any():
            raise ValueError(f"`{self.name}` has values that its dtype {self.dtype} cannot store.")
        data.flags.writeable = False
        return data

    coerce = parse


def array(shape: int | str | tuple[int | str, ...], dtype: Any = np.float64) -> Any:
    """Declare array state, which starts at zero and survives resets.

    Args:
        shape: Sizes, each a number or the name of an option.
        dtype: A NumPy number type.
    """
    return Array(shape, dtype)


def shared(dtype: Any = np.float64, ndim: int = 1) -> Any:
    """Declare one read-only array for all envs, given by keyword or set in `initialize`."""
    return Shared(dtype, ndim)


Field = Scalar | Array | Shared


def collect_fields(cls: type) -> dict[str, Field]:
    """The fields of a class, those of its bases first."""
    annotations: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if "_vecconn_interface" not in vars(base):
            own = inspect.get_annotations(base)
            annotations |= {name: _resolved(each, base) for name, each in own.items()}
            declared = (n for n, value in vars(base).items() if isinstance(value, Array | Shared))
            annotations |= dict.fromkeys(declared)
    fields: dict[str, Field] = {}
    for name, annotation in annotations.items():
        default = getattr(cls, name, STATE)
        if isinstance(default, Array | Shared):
            fields[name] = default
        elif not _is_class_variable(annotation):
            fields[name] = Scalar(name, _dtype(annotation), default, _zero(annotation))
    return fields


class _Names(dict[str, Any]):
    """Looks up the names in an annotation. One that is out of reach is some class."""

    def __missing__(self, name: str) -> Any:
        return getattr(builtins, name, None) or getattr(typing, name, None) or type(name, (), {})


def _resolved(annotation: Any, cls: type) -> Any:
    """An annotation that `from __future__ import annotations` has left as text."""
    if not isinstance(annotation, str):
        return annotation
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    try:
        return eval(annotation, {}, _Names({"np": np, "deque": collections.deque, **module}))
    except (AttributeError, SyntaxError, TypeError):
        return typing.ClassVar if re.match(r"(typing\.)?ClassVar", annotation) else object


def _can_change(value: Any) -> bool:
    return (
        any(map(_can_change, value)) if isinstance(value, tuple) else isinstance(value, _CONTAINERS)
    )


def _zero(annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return None if type(None) in arguments else _zero(arguments[0])
    if isinstance(origin, type) and issubclass(origin, tuple) and ... not in arguments:
        named = inspect.get_annotations(origin)
        parts = [_zero(_resolved(each, origin)) for each in named.values() or arguments]
        is_whole = all(each is not UNSET for each in parts) and (named or origin is tuple)
        return tuple.__new__(origin, parts) if is_whole else UNSET
    if _dtype(origin) is not None:
        return origin(0)
    is_empty = origin in (str, tuple, frozenset, collections.Counter, collections.OrderedDict)
    return origin() if is_empty or origin in _CONTAINERS else UNSET


def _is_class_variable(annotation: Any) -> bool:
    return typing.ClassVar in (annotation, typing.get_origin(annotation))


def _dtype(annotation: Any) -> np.dtype[Any] | None:
    if not isinstance(annotation, type):
        return None
    kind = _SCALARS.get(annotation, annotation)
    return np.dtype(kind) if issubclass(kind, np.integer | np.floating | np.bool_) else None


def options_of(fields: dict[str, Field]) -> dict[str, Scalar | Shared]:
    """The fields that a user may set by keyword."""
    return {
        name: field
        for name, field in fields.items()
        if isinstance(field, Shared) or (isinstance(field, Scalar) and field.default is not STATE)
    }
