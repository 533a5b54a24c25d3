"""Hashes. Those of numbers and tuples are CPython's, since they decide the order of a set."""

import dataclasses
import enum
import math
from collections import deque

import numpy as np

from vecconn.compiler.library import enums, sequences
from vecconn.compiler.library.primitives import cast, fold, known, pick, position_of, refuse
from vecconn.compiler.library.registry import Item, Value, implements, unchecked
from vecconn.compiler.schema import forms

_MODULUS = 2**61 - 1
_PRIME_1, _PRIME_2, _PRIME_5 = map(
    np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)
)


@unchecked
def _reduced(size: Value, negative: bool) -> int:
    reduced = cast((size & _MODULUS) + (size >> 61), int)
    if reduced >= _MODULUS:
        reduced -= _MODULUS
    return (-2 if reduced == 1 else -reduced) if negative else reduced


def _of_integer(number: Value) -> int:
    size = cast(number, np.uint64)
    return _reduced(-size if number < 0 else size, bool(number < 0))


def _of_real(number: float) -> int:
    if not math.isfinite(number):
        return 0 if number != number else 314159 if number > 0 else -314159
    fraction, exponent = math.frexp(abs(number))
    digits, turn = cast(fraction * 2.0**53, np.uint64), (exponent - 53) % 61
    return _reduced((digits << turn & _MODULUS) | digits >> (61 - turn), number < 0)


def _of_tuple(items: Value) -> int:
    state = _PRIME_5
    for position in sequences.positions(items):
        state += cast(hash_of(items.item_at(position)), np.uint64) * _PRIME_2
        state = (state << 31 | state >> 33) * _PRIME_1
    hashed = cast(state + (cast(len(items), np.uint64) ^ (_PRIME_5 ^ 3527539)), int)
    return 1546275796 if hashed == -1 else hashed


def _of_frozen_set(items: Value) -> int:
    state = np.uint64(0)
    for item in items.unordered():
        hashed = cast(hash_of(item), np.uint64)
        state ^= (hashed ^ 89869747 ^ hashed << 16) * 3644798167
    state ^= cast(len(items) + 1, np.uint64) * 1927868237
    state ^= state >> 11 ^ state >> 25
    result = cast(state * 69069 + 907133923, int)
    return 590923713 if result == -1 else result


def _member_hashes(members: tuple[enum.Enum, ...]) -> tuple[int, ...]:
    return tuple(map(forms.stable_hash, members))


def _hashed_fields(cls: type) -> tuple[str, ...] | None:
    if not forms.has_generated_hash(cls):
        return None
    fields = dataclasses.fields(cls)
    return tuple(each.name for each in fields if (each.compare if each.hash is None else each.hash))


def _hashed_part(key: Value) -> Value:
    """The tuple that a dataclass hashes, or None."""
    names = fold(_hashed_fields, type(key))
    if names is None:
        return None
    parts: tuple[Item, ...] = ()
    for name in names:
        parts = (*parts, getattr(key, name))
    return parts


def hash_of(key: Value) -> int:
    """Objects that Python hashes by address all get 0, since the collector moves them."""
    if known(key) and not isinstance(key, tuple):
        return fold(forms.stable_hash, key)
    if isinstance(key, enum.Enum):
        return pick(fold(_member_hashes, enums.members(type(key))), position_of(key))
    if isinstance(key, (int, np.integer, np.bool_)):
        return _of_integer(key)
    if isinstance(key, (float, np.floating)):
        return _of_real(float(key))
    if isinstance(key, str):
        return key.code  # type: ignore[attr-defined]
    if isinstance(key, tuple):
        return _of_tuple(key)
    if isinstance(key, frozenset):
        return _of_frozen_set(key)
    if isinstance(key, (list, dict, set, deque, np.ndarray)) or type(key).__hash__ is None:
        raise TypeError(f"unhashable type: '{type(key).__name__}'")
    if (parts := _hashed_part(key)) is not None:
        return _of_tuple(parts)
    if not hasattr(key, "__hash__"):
        return 0
    hashed = int(key.__hash__())
    return -2 if hashed == -1 else hashed


def is_repeatable(key: Value) -> bool:
    """Whether Python gives a key the same hash in every process."""
    if isinstance(key, (int, float, np.generic)):
        return True
    if isinstance(key, (tuple, frozenset)):
        for item in key.unordered() if isinstance(key, frozenset) else key:  # type: ignore[attr-defined]
            require_repeatable(item)
        return True
    if isinstance(key, (str, enum.Enum)) or key is None or callable(key):
        return False
    parts = _hashed_part(key)
    return hasattr(key, "__hash__") if parts is None else is_repeatable(parts)


def require_repeatable(key: Value) -> None:
    if not is_repeatable(key):
        refuse(
            f"this depends on the hash of a {type(key).__name__}, as the order of a set does, "
            "and that differs between runs of Python.",
            "Loop over `sorted(...)` of the set, or use a list or a dict.",
        )


@implements(hash)
def python_hash(key: Value) -> int:
    hashed = hash_of(key)
    require_repeatable(key)
    return hashed
