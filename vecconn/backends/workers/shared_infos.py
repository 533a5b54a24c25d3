"""Flat numeric infos, such as MuJoCo's and Atari's, in shared memory: one record a row."""

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecconn.core.buffers import Buffers
from vecconn.core.info_readers import RowInfos
from vecconn.core.infos import Info, batch_infos, is_numeric, scatter

RECORD_BYTES = 512
# What a row's schema id is when its info is empty, and when it took the pipe.
EMPTY, PIPED = 0, -1
# The keys, and for each either its scalar type or its array's dtype and shape.
Schema = tuple[tuple[str, ...], tuple[Any, ...]]


class Packed(NamedTuple):
    """What must take the pipe: new schemas, and infos by row. With no records, all infos do."""

    schemas: dict[int, Schema] | None
    infos: dict[int, Info]


def layout(rows: int) -> dict[str, Any]:
    return {
        "info.schemas": ((rows,), np.dtype(np.int64)),
        "info.records": ((rows, RECORD_BYTES), np.dtype(np.uint8)),
    }


class InfoRecords:
    """A worker `pack`s, and tells the parent of each new schema once. The parent reads."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self._ids, self._bytes = columns["info.schemas"], columns["info.records"]
        self._id_of = self._ids.data
        self._packers: dict[Schema, tuple[int, Any]] = {}
        self._known: dict[int, tuple[Schema, np.ndarray]] = {}
        self._used = True

    def _records(self, schema: Schema) -> np.ndarray | None:
        kinds = schema[1]
        fits = all(
            kind[0].kind in "biuf"
            if isinstance(kind, tuple)
            else is_numeric(kind) or kind is np.bool_
            for kind in kinds
        )
        if not (fits and all(type(key) is str and key != "final_obs" for key in schema[0])):
            return None
        record = np.dtype([(f"f{index}", kind) for index, kind in enumerate(kinds)], align=True)
        if record.itemsize > RECORD_BYTES:
            return None
        return np.ndarray(len(self._ids), record, self._bytes, strides=(RECORD_BYTES,))

    def pack(self, infos: Sequence[Info], rows: Iterable[int] | None) -> Packed | None:
        if not (self._used or any(infos)):
            return None
        self._used = rows is not None or any(infos)
        new, piped = {}, {}
        for row in range(len(infos)) if rows is None else rows:
            info = infos[row]
            if not info:
                self._id_of[row] = EMPTY
                continue
            values = tuple(info.values())
            kinds: Any = tuple(map(type, values))
            if np.ndarray in kinds:
                kinds = tuple(
                    (v.dtype, v.shape) if type(v) is np.ndarray else type(v) for v in values
                )
            schema = tuple(info), kinds
            packer: Any = self._packers.get(schema)
            if packer is None:
                records = self._records(schema) if len(self._packers) < 1024 else None
                digest = hashlib.blake2b(repr(schema).encode(), digest_size=7).digest()
                packer = int.from_bytes(digest) + 1, records
                if records is not None:
                    new[packer[0]] = schema
                if len(self._packers) < 1024:
                    self._packers[schema] = packer
            try:
                packer[1][row] = values
                self._id_of[row] = packer[0]
            except (TypeError, OverflowError):  # No record for it, or a huge integer.
                self._id_of[row], piped[row] = PIPED, info
        return Packed(new, piped) if new or piped else None

    def learn(self, schemas: dict[int, Schema]) -> None:
        for number, schema in schemas.items():
            self._known[number] = schema, self._records(schema)  # type: ignore[assignment]

    def read(self, row: int, piped: Sequence[Info]) -> Info:
        """One row's info, with the types that its env gave."""
        number = self._id_of[row]
        if number in (EMPTY, PIPED):
            return {} if number == EMPTY else piped[row]
        (keys, kinds), records = self._known[number]
        values = (
            np.array(value, kind[0]) if isinstance(kind, tuple) else kind(value)
            for kind, value in zip(kinds, records[row].item(), strict=True)
        )
        return dict(zip(keys, values, strict=True))

    def batched(self, piped: Sequence[Info]) -> Info:
        """Whole columns at once if the rows that have an info agree on its schema."""
        ids = self._ids
        if not np.count_nonzero(ids):
            return {}
        number, *others = set(ids.tolist()) - {EMPTY}
        if others or number == PIPED:
            return batch_infos([self.read(row, piped) for row in range(len(ids))])
        (keys, kinds), records = self._known[number]
        mask = ids != EMPTY
        rows = None if mask.all() else mask
        infos = {}
        for key, kind, field in zip(keys, kinds, records.dtype.names or (), strict=True):
            column = records[field].copy() if rows is None else records[field][rows]
            if kind is np.bool_:
                column = np.fromiter(column, object, len(column))
            infos[key] = column if rows is None else scatter(column, rows, len(ids))
            infos[f"_{key}"] = mask.copy()
        return infos


class SharedInfos(RowInfos):
    """The parent's reader. The buffers have the infos that took the pipe."""

    def __init__(self, buffers: Buffers) -> None:
        super().__init__(buffers)
        self.records: InfoRecords | None = InfoRecords(buffers.columns)

    def batched(self) -> Info:
        return self.records.batched(self.buffers.infos) if self.records else super().batched()

    def by_row(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        if self.records is None:
            return super().by_row(rows)
        chosen = range(self.buffers.definition.num_rows) if rows is None else rows
        return [self.records.read(row, self.buffers.infos) for row in chosen]

    def learn(self, schemas: dict[int, Schema]) -> None:
        assert self.records is not None
        self.records.learn(schemas)

    def stop_sharing(self) -> None:
        # After a failure, a row may have a schema that its worker never reported.
        with contextlib.suppress(KeyError):
            self.buffers.infos = list(self.by_row())
        self.records = None
