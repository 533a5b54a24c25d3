"""Batches infos that hold only numbers and arrays, in one compiled pass over the tapes.

Most infos are such, and take one of a few forms. For a small batch, NumPy's calls for each form
and key would cost as much as the step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled.storage import address_of
from vecconn.backends.compiled.unchanged.tapes import Layout, Tapes
from vecconn.compiler.loading import runtime
from vecconn.compiler.schema import tape
from vecconn.core.infos import Info, is_numeric

_BOOL = np.dtype(np.bool_)


class _Column(NamedTuple):
    """The values of one key that have one class and shape."""

    key: str
    cls: type
    shape: tuple[int, ...] | None


class _Entry(NamedTuple):
    """An array of the batched info, and where it is in the memory that the pass has filled."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    offset: int


def _columns_of(form: tape.Form) -> dict[_Column, int] | None:
    """With the position of each on the tape. None if there is anything else."""
    assert isinstance(form, tape.Entries)
    found = {}
    for key, value in form.entries.items():
        if key == "final_obs" or not isinstance(value, tape.Numbers):
            return None
        if value.shape is None and not is_numeric(value.cls):
            return None
        found[_Column(key, value.cls, value.shape)] = value.at  # type: ignore[arg-type]
    return found


class NumberInfos:
    """For the tapes of one kernel: those of steps, and those of resets."""

    def __init__(self, tapes: Sequence[Tapes], done: np.ndarray) -> None:
        self._tapes, self._size, self._bytes = tapes, len(done), 0
        self._forms: list[dict[_Column, int] | None] = []
        # The values, and the mask.
        self._places: dict[_Column, tuple[_Entry, _Entry]] = {}
        self._entries: dict[int, list[_Entry] | None] = {}
        self._words = [
            self._size,
            *(address_of(each.headers) for each in tapes),
            address_of(done),
            0,
        ]
        self._publish()

    def _publish(self) -> None:
        self._words[tape.NUM_FORMS] = len(self._forms)
        self._table = np.array(self._words, np.int64)
        self._address = address_of(self._table)

    def batched(self, shown: int) -> Info | None:
        """Of the tapes that `shown` selects. None if any holds something else."""
        while len(self._forms) <= tape.MOST_FORMS:
            memory = np.zeros(self._bytes, np.uint8)
            met = runtime().scatter_tapes(self._address, address_of(memory), shown)
            if met >= 0:
                if met not in self._entries:
                    self._entries[met] = self._entries_of(met)
                if (entries := self._entries[met]) is None:
                    return None
                return {
                    key: np.ndarray(shape, dtype, memory, at) for key, shape, dtype, at in entries
                }
            env, moment = divmod(~met, len(self._tapes))
            self._learn(*self._tapes[moment].layout_at(env))
        return None

    def _entries_of(self, met: int) -> list[_Entry] | None:
        """`met` has the number of each form that was met, from 1, the first one highest."""
        columns: dict[_Column, int] = {}
        for shift in reversed(range(0, met.bit_length(), tape.FORM_BITS)):
            form = self._forms[(met >> shift & tape.MOST_FORMS) - 1]
            if form is None:
                return None
            columns |= form
        entries = [entry for column in columns for entry in self._places[column]]
        return entries if len({entry.key for entry in entries}) == len(entries) else None

    def _reserve(self, key: str, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> _Entry:
        entry = _Entry(key, (self._size, *shape), dtype, self._bytes)
        self._bytes += -(-math.prod(entry.shape) * dtype.itemsize // 8) * 8
        return entry

    def _learn(self, layout: Layout, length: int) -> None:
        columns = _columns_of(layout.form)
        self._forms.append(columns)
        self._words += [length, len(layout.positions), len(columns or ())]
        self._words += np.stack([layout.positions, layout.words], 1).ravel().tolist()
        for column, at in (columns or {}).items():
            if column not in self._places:
                values = self._reserve(column.key, column.shape or (), np.dtype(column.cls))
                self._places[column] = values, self._reserve(f"_{column.key}", (), _BOOL)
            values, mask = self._places[column]
            size = math.prod(values.shape[1:]) * values.dtype.itemsize
            is_narrowed = column.shape is None and column.cls is np.float32
            self._words += [at, size, values.offset, mask.offset, is_narrowed]
        self._publish()
