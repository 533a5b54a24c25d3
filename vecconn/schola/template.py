"""Writes and reads series of like protobuf records with NumPy, in place of a message per env.

Without infos, every env's record has the same bytes but for its numbers, provided that zeros are
written out and integers padded to one width. Both are valid protobuf. The places of the numbers
are found by having protobuf encode a record with one number changed at a time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Numbers(NamedTuple):
    """A run of numbers in a record: float32 if `width` is 0, else varints of that many bytes."""

    shape: tuple[int, ...]
    width: int

    @classmethod
    def of_integers(cls, shape: tuple[int, ...], highest: int) -> "Numbers":
        return cls(shape, max(1, -(-int(highest).bit_length() // 7)))

    def probe(self, digit: int) -> np.ndarray:
        """Values whose every byte holds this digit."""
        if self.width:
            return np.full(self.shape, sum(digit << 7 * place for place in range(self.width)))
        return np.full(self.shape, 0x40404040 + 0x01010101 * digit, np.uint32).view(np.float32)

    @property
    def stored(self) -> tuple[str, tuple[int, ...]]:
        """How the bytes read as a NumPy field."""
        shape = (*self.shape, self.width) if self.width > 1 else self.shape
        return "u1" if self.width else "<f4", shape

    def encode(self, column: np.ndarray) -> np.ndarray:
        if self.width <= 1:
            return column
        digits = column.astype(np.int64)[..., None] >> 7 * np.arange(self.width) & 127
        digits[..., :-1] |= 128
        return digits

    def decode(self, field: np.ndarray) -> np.ndarray:
        if self.width <= 1:
            return field
        return ((field.astype(np.int64) & 127) << 7 * np.arange(self.width)).sum(axis=-1)


class Template:
    def __init__(self, runs: list[Numbers], write: Callable[[list[np.ndarray]], bytes]) -> None:
        """`write` encodes one record from one array per run."""
        plain = [run.probe(1) for run in runs]
        self._runs, self._record = runs, write(plain)
        record, offsets = np.frombuffer(self._record, np.uint8), []
        # The bits that are the same in every record, continuation bits included.
        fixed = np.full(len(record), 255, np.uint8)
        for index, run in enumerate(runs):
            changed = write([*plain[:index], run.probe(2), *plain[index + 1 :]])
            places = np.flatnonzero(np.frombuffer(changed, np.uint8) != record)
            assert len(places) == math.prod(run.shape) * (run.width or 4)
            offsets.append(places[0])
            fixed[places] = 128 if run.width else 0
        self._fixed, self._expected = fixed.tobytes(), (record & fixed).tobytes()
        self._names = [f"run{index}" for index in range(len(runs))]
        formats = [run.stored for run in runs]
        self._dtype = np.dtype(
            {"names": self._names, "formats": formats, "offsets": offsets, "itemsize": len(record)}
        )

    def encode(self, columns: list[np.ndarray]) -> bytes:
        data = bytearray(self._record) * len(columns[0])
        records = np.frombuffer(data, self._dtype)
        for name, run, column in zip(self._names, self._runs, columns, strict=True):
            records[name] = run.encode(column)
        return bytes(data)

    def decode(self, data: bytes) -> list[np.ndarray] | None:
        """One column per run; None if these bytes were not written by `encode`."""
        count, rest = divmod(len(data), len(self._record))
        if rest or not count:
            return None
        fixed = np.frombuffer(data, np.uint8) & np.frombuffer(self._fixed * count, np.uint8)
        if fixed.tobytes() != self._expected * count:
            return None
        records = np.frombuffer(data, self._dtype)
        return [
            run.decode(records[name]) for name, run in zip(self._names, self._runs, strict=True)
        ]
