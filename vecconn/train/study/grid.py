"""What a sweep varies: lists and ranges of settings, and of an env's keywords."""

import ast
import hashlib
import itertools
import math
import numbers
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from vecconn.train.run_folder import plain

ENV = "env."
MOST_RUNS = 100_000
_LONGEST_NAME = 80

Values = dict[str, object]


class Range(NamedTuple):
    """Of integers if both ends are. It is searched by ratios if one end is ten times the other."""

    low: float
    high: float

    @property
    def is_log(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


# A list is by the text of each value.
Axis = Range | dict[str, object]


def text_of(value: object) -> str:
    """The same in every process, and so with no address in it."""
    match plain(value):
        case np.ndarray() as array:
            return f"array({array.tolist()})"
        case partial() as bound:
            return f"partial{text_of([bound.func, *bound.args, bound.keywords])}"
        case list() as items:
            return f"[{', '.join(map(text_of, items))}]"
        case dict() as items:
            return "{" + ", ".join(f"{key!r}: {text_of(items[key])}" for key in items) + "}"
        case other:
            name = getattr(other, "__qualname__", None)
            return name or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(other))


def label_of(texts: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in texts.items()) or "all"


def folder_name(texts: Mapping[str, str]) -> str:
    """Safe on any system, and unlike any other's even where case does not count."""
    label = label_of(dict(sorted(texts.items()))).replace(", ", ",")
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", label.lower())[:_LONGEST_NAME]
    if safe == label and not safe.endswith("."):
        return safe
    return f"{safe}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def texts_of(values: Mapping[str, object]) -> dict[str, str]:
    return {name: text_of(value) for name, value in values.items()}


def axes_of(grid: Mapping[str, object] | None, is_search: bool) -> dict[str, Axis]:
    if not isinstance(grid := grid or {}, Mapping) or not all(type(key) is str for key in grid):
        raise TypeError(f"`grid` must be a dict by name, as {{'epochs': [2, 4]}}, got {grid!r}.")
    if is_search and not grid:
        raise ValueError("`trials` needs a `grid` to search, as {'learning_rate': (1e-4, 1e-2)}.")
    return {name: _axis(name, given, is_search) for name, given in grid.items()}


def _axis(name: str, given: object, is_search: bool) -> Axis:
    if isinstance(given, tuple):
        ends = [plain(end) for end in given]
        if not is_search or len(ends) != 2 or not all(isinstance(x, numbers.Real) for x in ends):
            raise ValueError(
                f"{name} is the tuple {given}. Give values as a list. A range is (low, high), and "
                "needs `trials`."
            )
        found = Range(*ends)  # type: ignore[arg-type]
        if not -math.inf < found.low < found.high < math.inf:
            raise ValueError(f"The range of {name} must go from a lower number to a higher one.")
        return found
    if not isinstance(given, list | range | np.ndarray) or not 0 < len(given) <= MOST_RUNS:
        raise ValueError(f"Give {name} a list of 1 to {MOST_RUNS:,} values, not {given!r}.")
    by_text = {text_of(value): plain(value) for value in given}
    if len(by_text) < len(given):
        raise ValueError(f"{name} has values that are written alike. List each one once.")
    return by_text


def combinations(axes: Mapping[str, Axis], runs_each: int) -> list[Values]:
    lists = [_ends(axis) for axis in axes.values()]
    if (count := math.prod(map(len, lists)) * runs_each) > MOST_RUNS:
        raise ValueError(f"That is {count:,} runs, of at most {MOST_RUNS:,}. Search with `trials`.")
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*lists)]


def samples(axes: Mapping[str, Axis]) -> list[Values]:
    """Enough to check a search: each value, and each end of a range, once."""
    firsts = {name: _ends(axis)[0] for name, axis in axes.items()}
    return [firsts | {name: value} for name, axis in axes.items() for value in _ends(axis)]


def _ends(axis: Axis) -> list[object]:
    return list(axis if isinstance(axis, Range) else axis.values())


def value_of(text: str) -> object:
    """The value that `text_of` wrote, if it was a literal; else the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
