"""Tells quickly whether two graphs of objects are alike, by pickling them. Nothing is unpickled."""

import io
import pickle
import random
import types
from collections import deque
from collections.abc import Iterable
from functools import partial

import numpy as np

from vecconn.core.objects import (
    contents,
    frozen_parts,
    is_frozen_distribution,
    is_copied_whole,
    is_plain_class,
    own_attributes,
)

Memo = dict[int, tuple[int, object]]
_PICKLED_BY_VALUE = (dict, list, set, frozenset, tuple, deque, range, slice, complex, partial)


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
        self.memo = named  # type: ignore[assignment]
        self.dump(value)
        self.data = file.getvalue()

    def numbered(self) -> Memo:
        """By `id`, each object and its number, which its counterpart in a like graph has too."""
        return self.memo.copy()  # type: ignore[attr-defined]

    def reducer_override(self, value: object) -> object:
        if value is int:
            return NotImplemented
        cls = type(value)
        if is_plain_class(cls):
            return int, (), (id(cls), own_attributes(value))
        if isinstance(value, np.ndarray):
            return int, (), _array_state(value)
        if isinstance(value, np.generic):
            return int, (), (value.dtype.str, value.tobytes())
        if isinstance(value, np.dtype):
            return int, (), value.descr
        if isinstance(value, types.FunctionType) and "<locals>" in value.__qualname__:
            return int, (), (id(value.__code__), id(value.__globals__), contents(value))
        if isinstance(value, types.MethodType):
            return int, (), contents(value)
        if is_frozen_distribution(value):
            return int, (), frozen_parts(value)
        if is_copied_whole(value):
            return int, (), (id(cls), _whole_state(value))
        return NotImplemented if isinstance(value, _PICKLED_BY_VALUE) else (int, (id(value),))


def _array_state(array: np.ndarray) -> object:
    base = array.base if isinstance(array.base, np.ndarray) else None
    layout = id(type(array)), array.dtype.str, array.shape, array.strides, array.flags.writeable
    if base is not None:
        return layout, base, array.ctypes.data - base.ctypes.data
    return layout, array.tolist() if array.dtype.hasobject else array.tobytes()


def _whole_state(value: object) -> object:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.getstate() if isinstance(value, random.Random) else pickle.dumps(value)
