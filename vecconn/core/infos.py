"""Between one info dict per row and Gymnasium's batched infos, in time linear in the rows."""

import copy
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

Info = dict[str, Any]
_NUMBERS = {bool, int, float, np.int64, np.float32, np.float64}
_IMMUTABLE = _NUMBERS | {str, np.bool_}


def batch_infos(infos: Sequence[Info]) -> Info:
    """A column and a `_key` mask for each key, at each depth."""
    if not any(infos):
        return {}
    size = len(infos)
    if all(infos):
        return _batch(infos, None, size)
    return _batch(list(filter(None, infos)), list(compress(range(size), infos)), size)


def batch_sparse_infos(infos: dict[int, Info], size: int) -> Info:
    """`batch_infos` where only some rows have an info."""
    rows = sorted(row for row, info in infos.items() if info)
    return _batch([infos[row] for row in rows], rows, size) if rows else {}


def _mask(rows: Any, size: int) -> np.ndarray:
    mask = np.zeros(size, np.bool_)
    mask[... if rows is None else rows] = True
    return mask


def _batch(infos: Sequence[Info], rows: Any, size: int) -> Info:
    """`rows` is None when every row has an info."""
    batched, rows = {}, None if len(infos) == size else np.asarray(rows)
    columns = _like_columns(infos)
    if columns is not None:
        mask = _mask(rows, size)
        for key, values in columns:
            batched[key] = column_of(key, values, rows, size)
            batched[f"_{key}"] = mask.copy()
        return batched
    found: dict[str, tuple[list[int], list[Any]]] = {}
    for row, info in zip(range(size) if rows is None else rows.tolist(), infos, strict=True):
        for key, value in info.items():
            key_rows, values = found.get(key) or found.setdefault(key, ([], []))
            key_rows.append(row)
            values.append(value)
    for key, (key_rows, values) in found.items():
        batched[key] = column_of(key, values, key_rows, size)
        batched[f"_{key}"] = _mask(key_rows, size)
    return batched


def _like_columns(infos: Sequence[Info]) -> Iterable[tuple[str, Sequence[Any]]] | None:
    """The values of each key, in the usual case that every row reports the same keys."""
    first = infos[0]
    if len(infos) == 1:
        return zip(first, zip(first.values()))  # noqa: B905
    # A defaultdict would invent what is missing.
    if sum(map(len, infos)) != len(first) * len(infos) or set(map(type, infos)) != {dict}:
        return None
    try:
        return [(key, [info[key] for info in infos]) for key in first]
    except KeyError:
        return None


def column_of(key: object, values: Sequence[Any], rows: Any, size: int) -> Any:
    """The batched values of one key. `rows` is None if every row has one."""
    kinds = set(map(type, values)) if len(values) > 1 else {type(values[0])}
    if key == "final_obs":
        dense = None
    elif isinstance(values[0], dict) and all(issubclass(kind, dict) for kind in kinds):
        return _batch(values, rows, size)
    else:
        dense = _numeric(values, kinds)
    if dense is None:
        dense = np.fromiter(values, object, len(values))
    return dense if rows is None else scatter(dense, rows, size)


def scatter(values: np.ndarray, rows: Any, size: int) -> np.ndarray:
    """A full column with `values` in `rows`, and zero or None elsewhere."""
    shape = (size, *values.shape[1:])
    column = np.empty(shape, object) if values.dtype.hasobject else np.zeros(shape, values.dtype)
    column[rows] = values
    return column


def is_numeric(kind: type) -> bool:
    """Whether Gymnasium gives values of this type a numeric column. `np.bool_` gets objects."""
    return kind in _NUMBERS or issubclass(kind, np.number)


def _numeric(values: Sequence[Any], kinds: set[type]) -> np.ndarray | None:
    """In the first value's dtype, as in Gymnasium, unless that would lose a value."""
    first = values[0]
    try:
        if len(kinds) == 1 and (type(first) in _NUMBERS or is_numeric(type(first))):
            return np.fromiter(values, type(first), len(values))
        if not (isinstance(first, np.ndarray) or is_numeric(type(first))):
            return None
        if kinds == {int, float} and type(first) is float and max(map(abs, values)) < 2**53:
            return np.fromiter(values, float, len(values))
        promoted = np.array(values)
        if kinds == {np.ndarray} and promoted.dtype == first.dtype and first.dtype.kind in "biu":
            return promoted
    except (OverflowError, ValueError):
        return None
    wanted = np.asarray(first).dtype
    if promoted.dtype.kind not in "biufc":
        return promoted if promoted.dtype.kind == wanted.kind else None
    if promoted.dtype.kind in "fc" and _rounds_integers(values, promoted):
        return None
    if promoted.dtype == wanted or promoted.dtype.kind == "c":
        return promoted
    if (
        wanted.kind in "biu"
        and promoted.dtype.kind == "f"
        and not all(map(float.is_integer, promoted.astype(float).flat))
    ):
        return promoted
    with np.errstate(all="ignore"):
        narrow = promoted.astype(wanted)
    return narrow if np.array_equal(narrow, promoted, equal_nan=True) else promoted


def _rounds_integers(values: Sequence[Any], promoted: np.ndarray) -> bool:
    rows = set((np.abs(promoted) >= np.float64(2**53)).nonzero()[0].tolist())
    return any(np.asarray(values[row]).dtype.kind in "iu" for row in rows)


def split_infos(batched: Info, size: int) -> list[Info]:
    """One dict per row."""
    infos: list[Info] = [{} for _ in range(size)]
    for key, column in batched.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in batched:
            continue
        if isinstance(column, dict):
            values: Any = split_infos(column, size)
        else:
            values = column.tolist() if getattr(column, "ndim", 0) == 1 else column
        mask = batched.get(f"_{key}")
        for row in range(size) if mask is None else np.flatnonzero(mask).tolist():
            infos[row][key] = values[row]
    return infos


def take_infos(batched: Info, rows: Any) -> Info:
    """The batched infos of some rows, without the keys that none of them reported."""
    taken = {}
    for key, column in batched.items():
        mask = batched.get(f"_{key}")
        if mask is not None and mask[rows].any():
            taken[key] = take_infos(column, rows) if isinstance(column, dict) else column[rows]
            taken[f"_{key}"] = mask[rows]
    return taken


def detach(value: Any) -> Any:
    """Copy the containers and arrays that an env may write to again; share all else."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        copied = {**value}
        for key, item in value.items():
            if type(item) not in _IMMUTABLE:
                copied[key] = detach(item)
        return copied
    return type(value)(map(detach, value)) if type(value) in (list, tuple) else value


def duplicate(value: Any) -> Any:
    """`copy.deepcopy`, without its cost for what observations usually are."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind is tuple and _IMMUTABLE.issuperset(map(type, value)):
        return value
    if kind is not dict and kind is not tuple:
        return value if kind in _IMMUTABLE else copy.deepcopy(value)
    copied = value.copy() if kind is dict else list(value)
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) not in _IMMUTABLE:
            copied[key] = duplicate(item)
    return copied if kind is dict else tuple(copied)
