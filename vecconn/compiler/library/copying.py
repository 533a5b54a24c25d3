"""`copy`, and the functions of `dataclasses` that copy."""

import copy
import dataclasses
import enum
import types
from collections import deque

import numpy as np

from vecconn.compiler.library import dicts, lists, sequences
from vecconn.compiler.library.primitives import (
    copy_fields,
    fixed_keys,
    fold,
    joined,
    known,
    new,
    refuse,
    site_name,
    tuple_as,
)
from vecconn.compiler.library.registry import Item, Value, implements
from vecconn.core.objects import is_plain_class

_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__deepcopy__")


def _is_immutable(value: Value) -> bool:
    plain = (int, float, str, np.generic, enum.Enum, range, slice, type, np.dtype)
    return value is None or isinstance(value, plain) or (known(value) and callable(value))


def _require_plain(value: Value) -> None:
    hooked = False
    for hook in _HOOKS:
        hooked = hooked or hasattr(value, hook)
    if hooked or known(value) or not fold(_is_users_class, type(value)):
        refuse(
            f"a {type(value).__name__} cannot be copied in compiled code.",
            "Give its class a method that builds the copy.",
        )


def _is_users_class(cls: type) -> bool:
    return is_plain_class(cls) and not cls.__module__.startswith("vecconn.compiler.")


@implements(copy.copy)
def shallow(x: Value) -> Value:
    if _is_immutable(x) or isinstance(x, (tuple, frozenset)):
        return x
    if isinstance(x, np.ndarray):
        return np.array(x)
    if isinstance(x, (list, dict, set, deque)):
        return x.copy()
    if hasattr(x, "__copy__"):
        return x.__copy__()
    _require_plain(x)
    made = new(type(x))
    copy_fields(x, lambda item: item, made)
    return made


@implements(copy.deepcopy)
def deep(x: Item) -> Item:
    return _deep(x, types.SimpleNamespace())


def _deep(value: Value, copies: Value) -> Value:
    """`copies` pairs each object met so far with its copy, so that what was shared still is.

    It has a list for each site, so that objects of different sites keep their own types.
    """
    if _is_immutable(value):
        return value
    if isinstance(value, tuple):
        return _deep_tuple(value, copies)
    made = _empty_like(value)
    is_array = isinstance(value, np.ndarray)
    name = f"{value.dtype} in {value.ndim}" if is_array else site_name(value)
    pairs = getattr(copies, name, None)
    if pairs is None:
        setattr(copies, name, pairs := lists.from_items(()))
    for original, earlier in pairs:
        if original.is_same_view(value) if is_array else original is value:
            return earlier
    pairs.append((value, made))
    if isinstance(value, (list, deque)):
        for item in value:
            made.append(_deep(item, copies))
    elif isinstance(value, dict):
        for key, item in value.items():
            made[_deep(key, copies)] = _deep(item, copies)
    elif isinstance(value, (set, frozenset)):
        for item in value.unordered():  # type: ignore[union-attr]
            made.insert(_deep(item, copies))
    elif not isinstance(value, np.ndarray):
        copy_fields(value, lambda item: _deep(item, copies), made)
    return made


def _deep_tuple(items: Value, copies: Value) -> Value:
    if not known(len(items)):
        return sequences.of_any_length([_deep(item, copies) for item in items])
    found: tuple[Item, ...] = ()
    for item in items:
        found = joined(found, (_deep(item, copies),))
    return tuple_as(type(items), found)


def _empty_like(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, list):
        return lists.from_items(())
    if isinstance(value, deque):
        return deque(maxlen=value.maxlen)
    if isinstance(value, dict):
        return dicts.empty(type(value), None if type(value) is dict else value.factory)  # type: ignore[attr-defined]
    if isinstance(value, (set, frozenset)):
        return type(value)()
    _require_plain(value)
    return new(type(value))


def _init_fields(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.init)


@implements(dataclasses.replace)
def replace(obj: Value, /, **changes: Item) -> Value:
    names = fold(_init_fields, type(obj))
    for name in fixed_keys(changes):
        if name not in names:
            refuse(f"`{name}` is not a field that `__init__` takes.", "Check its spelling.")
    arguments = changes
    for name in names:
        arguments = {name: getattr(obj, name), **arguments}
    return type(obj)(**arguments)


def _all_fields(cls: type) -> tuple[str, ...] | None:
    if not dataclasses.is_dataclass(cls):
        return None
    return tuple(field.name for field in dataclasses.fields(cls))


def _unpacked(value: Value, unpack: Item) -> Value:
    """A deep copy, in which each dataclass has become what `unpack` makes of it."""
    if fold(_all_fields, type(value)) is not None:
        return unpack(value)
    if type(value) is list:
        return [_unpacked(item, unpack) for item in value]
    if type(value) is dict:
        return {_unpacked(key, unpack): _unpacked(item, unpack) for key, item in value.items()}
    if isinstance(value, tuple) and known(len(value)):
        found: tuple[Item, ...] = ()
        for item in value:
            found = joined(found, (_unpacked(item, unpack),))
        return tuple_as(type(value), found)
    if isinstance(value, (tuple, dict)):
        refuse(f"a {type(value).__name__} in this dataclass does not compile here.")
    return copy.deepcopy(value)


def _fields_to_unpack(instance: Value) -> tuple[str, ...]:
    names = fold(_all_fields, type(instance))
    if names is None:
        raise TypeError("this should be called on dataclass instances")
    return names


@implements(dataclasses.asdict)
def as_dict(obj: Value) -> Value:
    found: dict[str, Item] = {}
    for name in _fields_to_unpack(obj):
        found = {**found, name: _unpacked(getattr(obj, name), as_dict)}
    return found


@implements(dataclasses.astuple)
def as_tuple(obj: Value) -> Value:
    found: tuple[Item, ...] = ()
    for name in _fields_to_unpack(obj):
        found = joined(found, (_unpacked(getattr(obj, name), as_tuple),))
    return found
