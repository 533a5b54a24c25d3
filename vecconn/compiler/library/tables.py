"""Looking things up in pandas' frames and series. Their columns are those of `schema.tables`."""

import operator
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd

from vecconn.compiler.library import cursors, sequences, text
from vecconn.compiler.library.primitives import fixed_keys, fold, in_python, joined, known, refuse
from vecconn.compiler.library.registry import Item, Value, implements, models, struct
from vecconn.compiler.library.sequences import as_index, indices, is_integer
from vecconn.compiler.schema.tables import Times
from vecconn.core.objects import NUMBERS

_ALL = slice(None)
_ON_ARRAYS = "Take an array first, with `.to_numpy()`."


def _length(column: Value) -> int:
    return len(column.counts if isinstance(column, Times) else column)


def _cells(column: Value, where: Value) -> Value:
    """One item, or a slice of them."""
    if not isinstance(column, Times):
        return column[where]
    if isinstance(where, slice):
        return Times(column.counts[where], column.unit, column.zone)
    return Timestamp(int(column.counts[where]), column.unit, column.zone)


def _by_position(key: Value) -> Value:
    if not (isinstance(key, slice) or is_integer(key)):
        refuse("only an integer or a slice of rows compiles.", _ON_ARRAYS)
    return key if isinstance(key, slice) else as_index(key)


def _search(index: Value, label: Value) -> int:
    """The position of a label, or -1."""
    if isinstance(index, range):
        return (int(label) - index.start) // index.step if label in index else -1
    if isinstance(index, Times) and not isinstance(label, Timestamp):
        refuse("only a timestamp compiles as a label here.", "Look the row up with `.iloc`.")
    for position in sequences.positions(index.counts if isinstance(index, Times) else index):
        if _cells(index, position) == label:
            return position
    return -1


def _by_label(table: Value, key: Value) -> Value:
    """A position, or a slice of them. A slice of labels includes its end."""
    index = table.labels
    if not table.is_unique:
        refuse("these rows share labels, so `loc` may give many.", "Look them up with `.iloc`.")
    if isinstance(key, (list, np.ndarray, Series)):
        refuse("only one label or a slice of rows compiles.", _ON_ARRAYS)
    if not isinstance(key, slice):
        if (position := _search(index, key)) < 0:
            raise KeyError(key)
        return position
    if key.start is None and key.stop is None:
        return key
    if not isinstance(index, range) or not known(index.step) or index.step != 1 or key.step:
        refuse("a slice of such labels does not compile.", "Slice with `.iloc`.")
    start = 0 if key.start is None else max(as_index(key.start) - index.start, 0)
    return slice(start, None if key.stop is None else max(as_index(key.stop) + 1 - index.start, 0))


@struct("table", "by_label")
class Indexer:
    """`loc` and `at`, or `iloc` and `iat`."""

    table: Value
    by_label: bool

    def __getitem__(self, key: Value) -> Value:
        table = self.table
        rows, columns = key if isinstance(key, tuple) else (key, _ALL)
        where = _by_label(table, rows) if self.by_label else _by_position(rows)
        if isinstance(table, Frame):
            table = table.by_names(columns) if self.by_label else table.by_positions(columns)
        return table.rows(where)

    def __setitem__(self, key: Item, value: Item) -> None:
        self.table[key] = value


class _Table:
    labels: Value
    is_unique: bool

    def __len__(self) -> int:
        return _length(self.labels)

    @property
    def index(self) -> Value:
        return Index(self.labels)

    @property
    def empty(self) -> bool:
        return 0 in self.shape  # type: ignore[attr-defined]

    @property
    def loc(self) -> Indexer:
        return Indexer(self, True)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, False)

    at, iat = loc, iloc

    @property
    def values(self) -> Value:
        return self.to_numpy()  # type: ignore[attr-defined]

    def __array__(self) -> Value:
        return self.values

    def head(self, n: Value = 5) -> Value:
        return self.iloc[:n]

    def tail(self, n: Value = 5) -> Value:
        return self.iloc[-n:] if n else self.iloc[:0]

    def copy(self) -> Value:
        """Nothing can change it."""
        return self

    def __setitem__(self, key: Item, value: Item) -> NoReturn:
        refuse("pandas' data is read-only in compiled code.", "Keep what changes in an array.")

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a Series or DataFrame is ambiguous")

    def renumbered(self, drop: Value) -> Value:
        if not drop:
            refuse("`reset_index` compiles only with `drop=True`.", "Drop the index.")
        return range(len(self))


@struct()
class Index:
    labels: Value

    def __len__(self) -> int:
        return _length(self.labels)

    def __getitem__(self, position: Value) -> Value:
        found = _cells(self.labels, _by_position(position))
        return Index(found) if isinstance(position, slice) else found

    item_at = __getitem__

    def cursor(self) -> Value:
        labels = self.labels
        return cursors.iterate(labels) if type(labels) is tuple else cursors.forwards(self)

    def __contains__(self, label: Value) -> bool:
        return _search(self.labels, label) >= 0

    def to_numpy(self) -> Value:
        if not isinstance(self.labels, (range, np.ndarray)):
            refuse("only labels that are numbers compile as an array.", "Use `index[position]`.")
        return np.asarray(self.labels)

    values = property(to_numpy)

    def get_loc(self, label: Value) -> int:
        if (position := _search(self.labels, label)) < 0:
            raise KeyError(label)
        return position

    def tolist(self) -> Value:
        return [_as_python(label) for label in self.cursor()]


def _as_python(cell: Value) -> Value:
    return cell.item() if isinstance(cell, np.generic) else cell


@models(pd.Series)
@struct("cells", "labels")
class Series(_Table):
    """A column, or a row. A row's labels are a tuple, as are cells that are not all numbers."""

    cells: Value
    labels: Value
    is_unique: bool
    name: Item

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def size(self) -> int:
        return len(self)

    def rows(self, where: Value) -> Value:
        found = _cells(self.cells, where)
        if not isinstance(where, slice):
            return found
        return Series(found, _cells(self.labels, where), self.is_unique, self.name)

    def __getitem__(self, key: Value) -> Value:
        if isinstance(key, list) and type(self.labels) is tuple and fixed_keys(key) is not None:
            cells: tuple[Item, ...] = ()
            for label in tuple(key):
                cells = joined(cells, (self.loc[label],))
            is_array = isinstance(self.cells, np.ndarray)
            return Series(np.array(cells) if is_array else cells, tuple(key), True, self.name)
        is_position = isinstance(key, slice) and not isinstance(key.start or key.stop, str)
        return self.iloc[key] if is_position else self.loc[key]

    def __getattr__(self, name: str) -> Value:
        if type(self.labels) is not tuple or name not in self.labels:
            refuse(f"`{name}` of a Series does not compile.", _ON_ARRAYS)
        return self.loc[name]

    def __contains__(self, label: Value) -> bool:
        return label in self.index

    def get(self, key: Value, default: Item = None) -> Item:
        return self[key] if key in self else default

    def item_at(self, position: int) -> Value:
        cell = _cells(self.cells, position)
        return cell if type(self.cells) is tuple else _as_python(cell)

    def cursor(self) -> Value:
        return cursors.forwards(self)

    def tolist(self) -> Value:
        return list(self.cursor())

    to_list = tolist

    def to_numpy(self, dtype: Value = None) -> Value:
        if not isinstance(self.cells, np.ndarray) and dtype is None:
            refuse("these cells are not all numbers of one dtype.", "Give a `dtype`.")
        return np.asarray(self.cells, dtype)

    def astype(self, dtype: Value) -> Value:
        return Series(self.to_numpy(dtype), self.labels, self.is_unique, self.name)

    def reset_index(self, drop: Value = False) -> Value:
        return Series(self.cells, self.renumbered(drop), True, self.name)

    def present(self) -> Value:
        """pandas leaves NaN out of its sums and the like."""
        cells = self.values
        return cells[cells == cells]

    def sum(self) -> Value:
        return self.present().sum()

    def mean(self) -> Value:
        return cells.mean() if len(cells := self.present()) else np.nan

    def min(self) -> Value:
        return cells.min() if len(cells := self.present()) else np.nan

    def max(self) -> Value:
        return cells.max() if len(cells := self.present()) else np.nan

    def std(self, ddof: Value = 1) -> Value:
        return cells.std(ddof=ddof) if len(cells := self.present()) > ddof else np.nan


def _common_class(*classes: type | None) -> type | None:
    """Of a row or a matrix. None stands for objects."""
    if None in classes or 0 < classes.count(np.bool_) < len(classes):
        return None
    found = np.result_type(*classes).type
    return found if found in NUMBERS else None


@models(pd.DataFrame)
@struct("names", "labels")
class Frame(_Table):
    """`matrix` is all its numbers, where those are at hand."""

    names: tuple[str, ...]
    cells: tuple[Value, ...]
    labels: Value
    is_unique: bool
    matrix: Value

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    @property
    def columns(self) -> Index:
        return Index(self.names)

    def element(self) -> Value:
        classes: tuple[Item, ...] = ()
        for column in self.cells:
            is_array = isinstance(column, np.ndarray)
            classes = joined(classes, (column.element if is_array else None,))
        return fold(_common_class, *classes)

    def column(self, position: int) -> Value:
        return Series(self.cells[position], self.labels, self.is_unique, self.names[position])

    def some(self, positions: Value) -> Value:
        names: tuple[Item, ...] = ()
        cells: tuple[Item, ...] = ()
        if not known(positions):
            refuse("these columns must be known before the code runs.", "Use a constant list.")
        for position in positions:
            names = joined(names, (self.names[position],))
            cells = joined(cells, (self.cells[position],))
        matrix = self.matrix if positions == indices(len(self.names)) else None
        return Frame(names, cells, self.labels, self.is_unique, matrix)

    def by_positions(self, key: Value) -> Value:
        if is_integer(key):
            return self.column(sequences.within(as_index(key), len(self.names)))
        return self.some(indices(len(self.names))[key] if isinstance(key, slice) else tuple(key))

    def by_names(self, key: Value) -> Value:
        if isinstance(key, slice):
            first = None if key.start is None else self.columns.get_loc(key.start)
            stop = None if key.stop is None else self.columns.get_loc(key.stop) + 1
            return self.by_positions(slice(first, stop, key.step))
        if not isinstance(key, (list, Index)):
            return self.column(self.position_of(key))
        names = key.labels if isinstance(key, Index) else tuple(key)
        if not known(names):
            refuse("these columns must be known before the code runs.", "Use a constant list.")
        positions: tuple[Item, ...] = ()
        for name in names:
            positions = joined(positions, (self.position_of(name),))
        return self.some(positions)

    def position_of(self, name: Value) -> int:
        if not isinstance(name, (str, int, np.integer)):
            refuse("only names of columns, or a slice of rows, compile here.", _ON_ARRAYS)
        if known(name) and name in self.names:
            return fold(operator.indexOf, self.names, name)
        return self.columns.get_loc(name)

    def rows(self, where: Value) -> Value:
        cells: tuple[Item, ...] = ()
        for column in self.cells:
            cells = joined(cells, (_cells(column, where),))
        label = _cells(self.labels, where)
        if isinstance(where, slice):
            matrix = None if self.matrix is None else self.matrix[where]
            return Frame(self.names, cells, label, self.is_unique, matrix)
        row = cells if self.element() is None else np.array(cells, self.element())
        return Series(row, self.names, True, label)

    def __getitem__(self, key: Value) -> Value:
        return self.iloc[key] if isinstance(key, slice) else self.by_names(key)

    def __getattr__(self, name: str) -> Value:
        if name not in self.names:
            refuse(f"`{name}` of a DataFrame does not compile.", _ON_ARRAYS)
        return self[name]

    def __contains__(self, name: Value) -> bool:
        return name in self.names

    def cursor(self) -> Value:
        return self.columns.cursor()

    def to_numpy(self, dtype: Value = None) -> Value:
        if self.matrix is not None:
            return np.asarray(self.matrix, dtype)
        if dtype is None and self.element() is None:
            refuse("these columns are not all numbers of one kind.", "Give a `dtype`.")
        made = np.empty(self.shape[::-1], self.element() if dtype is None else dtype)
        for position in indices(len(self.names)):
            made[position] = self.cells[position]
        return made.T

    def reset_index(self, drop: Value = False) -> Value:
        return Frame(self.names, self.cells, self.renumbered(drop), True, self.matrix)


def _call_method(time: object, name: str, arguments: tuple[object, ...]) -> object:
    return getattr(time, name)(*arguments)


@models(pd.Timestamp)
@struct("unit", "zone")
class Timestamp:
    """What depends on the calendar is left to Python."""

    count: int
    unit: str
    zone: str | None

    def __str__(self) -> str:
        return text.owned(in_python(str, "", self))

    def strftime(self, format: Value) -> str:
        return text.owned(in_python(_call_method, "", self, "strftime", (format,)))

    def weekday(self) -> int:
        return self.dayofweek  # type: ignore[attr-defined]


def _add_comparison(relation: Callable[[int, int], bool]) -> None:
    def compare(self: Value, other: Value) -> bool:
        if not isinstance(other, Timestamp) or (self.unit, self.zone) != (other.unit, other.zone):
            refuse("a timestamp compares only with another of its unit and zone.", _ON_ARRAYS)
        return relation(self.count, other.count)

    setattr(Timestamp, f"__{relation.__name__}__", compare)


def _add_part(name: str) -> None:
    setattr(Timestamp, name, property(lambda self: in_python(getattr, 0, self, name)))


for _relation in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    _add_comparison(_relation)
for _name in "year quarter month day hour minute second dayofweek dayofyear".split():  # noqa: SIM905
    _add_part(_name)


@implements(pd.isna, pd.isnull)
def is_missing(value: Value) -> Value:
    if isinstance(value, (Series, Frame, list)):
        refuse("this compiles only for one value or an array.", _ON_ARRAYS)
    return (
        value != value if isinstance(value, np.ndarray) else bool(value is None or value != value)
    )


@implements(pd.notna, pd.notnull)
def is_present(value: Value) -> Value:
    return ~is_missing(value) if isinstance(value, np.ndarray) else not is_missing(value)
