"""Where two values differ: in type, in structure, or in a number by more than a tolerance."""

import enum
import random
import types
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from vecconn.compiler.schema.forms import struct_parts
from vecconn.compiler.schema.reader import deep_recursion
from vecconn.core.objects import is_plain_class, is_table, own_attributes
from vecconn.core.seeding import NORMAL, twister_of
from vecconn.environment.base import Environment

_ROOTS = Environment, gymnasium.Env


def difference(first: object, second: object, tolerance: float) -> str | None:
    """The path to the first difference, such as `[2].health`, and then both values; or None."""
    with deep_recursion():
        return _Comparison(tolerance).compare(first, second, "")


def _are_close(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    if first.tobytes() == second.tobytes():
        return True
    if first.dtype.kind != "f":
        return bool(np.array_equal(first, second))
    sizes = np.abs(first[np.isfinite(first)])
    # A small item may be what is left of large ones.
    floor = tolerance * max(1.0, float(sizes.max(initial=0)))
    with np.errstate(all="ignore"):
        return bool(np.allclose(first, second, tolerance, floor, equal_nan=True))


class _Comparison:
    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._seen: dict[tuple[int, int], tuple[object, object]] = {}

    def compare(self, first: Any, second: Any, path: str) -> str | None:
        if first is second or (id(first), id(second)) in self._seen:
            return None
        self._seen[id(first), id(second)] = first, second
        parts = self._parts(first, second)
        if parts is None:
            return f"{path}: {first!r:.300} against {second!r:.300}"
        for step, a, b in parts:
            if found := self.compare(a, b, path + step):
                return found
        return None

    def _parts(self, first: Any, second: Any) -> list[tuple[str, object, object]] | None:
        """The pairs inside two values that are alike on the outside."""
        if isinstance(first, _ROOTS) and isinstance(second, _ROOTS):
            return []
        if isinstance(first, str) and not isinstance(first, enum.Enum):
            return [] if first == second else None
        if isinstance(first, bytes):
            return [] if first == second else None
        if type(first) is not type(second):
            return None
        if isinstance(first, np.ndarray) and first.dtype.hasobject:
            return [("", first.tolist(), second.tolist())]
        if isinstance(first, float | np.generic | np.ndarray):
            a, b = np.asarray(first), np.asarray(second)
            alike = (a.dtype, a.shape) == (b.dtype, b.shape)
            return [] if alike and _are_close(a, b, self._tolerance) else None
        if isinstance(first, np.random.Generator):
            return [("", _position(first), _position(second))]
        if isinstance(first, np.random.RandomState | random.Random):
            return [("", _twister_position(first), _twister_position(second))]
        if is_table(first) and (parts := struct_parts(first)) is not None:
            return [("", parts, struct_parts(second))]
        if is_table(first):
            return [] if first.equals(second) else None
        if isinstance(first, types.MethodType):
            return [
                ("", first.__func__, second.__func__),
                (".__self__", first.__self__, second.__self__),
            ]
        if isinstance(first, list | tuple | deque | dict | set | frozenset):
            return self._items(first, second) if len(first) == len(second) else None
        if is_plain_class(type(first)):
            a, b = own_attributes(first), own_attributes(second)  # type: ignore[assignment]
            return [(f".{name}", a[name], b[name]) for name in a] if a.keys() == b.keys() else None  # type: ignore[attr-defined]
        return [] if first == second else None

    def _items(self, first: Any, second: Any) -> list[tuple[str, object, object]] | None:
        if isinstance(first, dict):
            pairs = zip(first.items(), second.items(), strict=True)
            return [part for (a, x), (b, y) in pairs for part in (("", a, b), (f"[{a!r}]", x, y))]
        if not isinstance(first, set | frozenset):
            return [(f"[{at}]", a, b) for at, (a, b) in enumerate(zip(first, second, strict=True))]
        # Keys that are compared by identity, or that are floats, have only counterparts.
        others = second - first
        lone = (key for key in first - second)
        matched = all(
            any(not difference(key, each, self._tolerance) for each in others) for key in lone
        )
        return [] if matched else None


def _position(generator: np.random.Generator) -> object:
    state = generator.bit_generator.state
    return state["state"], state.get("has_uint32") and state.get("uinteger")


def _twister_position(generator: np.random.RandomState | random.Random) -> object:
    words = twister_of(generator)
    return None if words is None else (words[:NORMAL], words[NORMAL:].view(np.float64))
