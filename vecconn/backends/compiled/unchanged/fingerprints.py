"""Tells quickly whether two graphs of objects are alike, by pickling them. Nothing is unpickled."""

import functools
import io
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from vecconn.core.objects import (
    by_class,
    contents,
    frozen_parts,
    is_copied_whole,
    is_frozen_distribution,
    is_plain_class,
    own_attributes,
    slots_of,
)

Memo = dict[int, tuple[int, object]]
_PICKLED_BY_VALUE = (
    dict,
    list,
    set,
    frozenset,
    tuple,
    deque,
    range,
    slice,
    complex,
    functools.partial,
)


def memo_of(named: Iterable[object]) -> Memo:
    """Objects that count by their position among these, and not by what they hold."""
    return {id(each): (position, each) for position, each in enumerate(named)}


class Fingerprint(pickle.Pickler):
    """What `Copier` copies counts by value, and all else by identity.

    Attributes:
        data: Equal only for graphs that are alike, though not for all that are.
    """

    def __init__(self, value: object, named: Memo) -> None:
        file = io.BytesIO()
        super().__init__(file, 4)
        self.memo = named
        self.dump(value)
        self.data = file.getvalue()

    def numbered(self) -> Memo:
        """By `id`, each object and its number, which its counterpart in a like graph has too."""
        return self.memo.copy()

    def reducer_override(self, value: object) -> tuple[type, tuple[()], object]:
        state_of = _reader_for(type(value))
        if value is int or state_of is None:
            return NotImplemented
        return int, (), state_of(value)


@by_class
def _reader_for(cls: type) -> Callable[[Any], object] | None:
    """What gives the state of a class's instances. None if pickling does."""
    if is_plain_class(cls):
        key, read = id(cls), own_attributes if slots_of(cls) or not cls.__dictoffset__ else vars
        return lambda instance: (key, read(instance))
    if issubclass(cls, _PICKLED_BY_VALUE):
        return None
    return next((reader for base, reader in _READERS if issubclass(cls, base)), _other_state)


def _array_state(array: np.ndarray) -> object:
    base = array.base
    layout = array.dtype, array.shape, array.strides, array.flags.writeable
    if isinstance(base, np.ndarray):
        return layout, base, array.ctypes.data - base.ctypes.data
    if type(array) is not np.ndarray:
        return pickle.dumps(array)
    return layout, array.tolist() if array.dtype.hasobject else array.tobytes()


def _function_state(function: types.FunctionType) -> object:
    if "<locals>" not in function.__qualname__:
        return id(function)
    return id(function.__code__), id(function.__globals__), contents(function)


def _other_state(value: object) -> object:
    if is_frozen_distribution(value):
        return frozen_parts(value)
    if not is_copied_whole(value):
        return id(value)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.getstate() if isinstance(value, random.Random) else pickle.dumps(value)


_READERS: tuple[tuple[type, Callable[[Any], object]], ...] = (
    (np.ndarray, _array_state),
    (np.generic, lambda number: (number.dtype, number.item())),
    (np.dtype, lambda dtype: dtype.descr if dtype.names else dtype.str),
    (types.FunctionType, _function_state),
    (types.MethodType, contents),
    (type, id),
)
