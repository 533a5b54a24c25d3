"""pandas' frames, series and timestamps as the fields of the library's models, and back.

Importing this imports pandas, so that happens only once a value of pandas' has been met.

A *column* is an array of numbers, a `Times`, or else a list. An index is a range or a column.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vecconn.core.objects import NUMBERS


class Times(NamedTuple):
    """Points in time, each as a count of units since 1970."""

    counts: np.ndarray
    unit: str
    zone: str | None


Column = np.ndarray | Times | Sequence[object]


def _column(values: pd.Series | pd.Index) -> Column:
    if isinstance(values, pd.RangeIndex):
        return range(values.start, values.stop, values.step)
    if isinstance(values.dtype, np.dtype) and values.dtype.type in NUMBERS:
        return values.to_numpy()
    if values.dtype.kind == "M" and not values.hasnans:
        times = pd.DatetimeIndex(values)
        return Times(times.asi8, times.unit, times.tz and str(times.tz))
    return list(values.array)


def _restored(column: Column) -> object:
    if not isinstance(column, Times):
        return column
    times = pd.DatetimeIndex(column.counts.view(f"M8[{column.unit}]"))
    return times if column.zone is None else times.tz_localize("UTC").tz_convert(column.zone)


def _are_names(labels: pd.Index) -> bool:
    return labels.is_unique and all(type(each) in (str, int) for each in labels.tolist())


def parts_of(value: object) -> tuple[object, ...] | None:
    """None for what has no model, such as a frame whose rows or columns share labels."""
    if isinstance(value, pd.Timestamp):
        return int(value.asm8.view(np.int64)), value.unit, value.tz and str(value.tz)
    if type(value) not in (pd.DataFrame, pd.Series):
        return None
    assert isinstance(value, pd.DataFrame | pd.Series)
    if value.index.nlevels > 1:
        return None
    index = _column(value.index), value.index.is_unique
    if isinstance(value, pd.Series):
        return _column(value), *index, value.name
    if not _are_names(value.columns):
        return None
    columns = tuple(_column(column) for _, column in value.items())
    matrix = value.to_numpy()
    is_numeric = matrix.dtype.type in NUMBERS
    return tuple(value.columns.tolist()), columns, *index, matrix if is_numeric else None


def _frame(
    names: tuple[Hashable, ...], columns: tuple[Column, ...], index: Column, *_: object
) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, map(_restored, columns), strict=True)), _restored(index))


def _series(values: Column, index: Column, _: bool, name: Hashable) -> pd.Series:
    dtype = object if type(values) is tuple else None
    return pd.Series(_restored(values), _restored(index), dtype, name)


def timestamp(count: int, unit: str, zone: str | None) -> pd.Timestamp:
    time = pd.Timestamp(np.datetime64(count, unit))  # type: ignore[call-overload]
    return time if zone is None else time.tz_localize("UTC").tz_convert(zone)


BUILDERS: dict[type, Callable[..., object]] = {
    pd.DataFrame: _frame,
    pd.Series: _series,
    pd.Timestamp: timestamp,
}
