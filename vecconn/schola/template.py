"""Writes and reads runs of like protobuf records with NumPy, in place of a message per env.

Without infos, every env's record has the same bytes but for its numbers, provided that zeros are
written out and integers padded to one width. Both are valid protobuf. The places of the numbers
are found by having protobuf encode a record with one number changed at a time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Slot(NamedTuple):
    """Some numbers of a record: float32 if `width` is 0, else varints of that many bytes."""

    shape: tuple[int, ...]
    width: int

    @classmethod
    def of_integers(cls, shape: tuple[int, ...], highest: int) -> "Slot":
        return cls(shape, max(1, -(-int(highest).bit_length() // 7)))

    def probe(self, digit: int) -> np.ndarray:
        """Values whose every byte holds this digit."""
        if self.width:
            return np.full(self.shape, sum(digit << 7 * place for place in range(self.width)))
        return np.full(self.shape, 0x40404040 + 0x01010101 * digit, np.uint32).view(np.float32)

    def encode(self, column: np.ndarray) -> np.ndarray:
        if not self.width:
            return np.ascontiguousarray(column, "<f4").reshape(len(column), -1).view(np.uint8)
        if self.width == 1:
            return column.reshape(len(column), -1)
        digits = column.astype(np.int64)[..., None] >> 7 * np.arange(self.width) & 127
        digits[..., :-1] |= 128
        return digits.reshape(len(column), -1)

    def decode(self, data: np.ndarray) -> np.ndarray:
        if not self.width:
            return data.view("<f4").reshape(-1, *self.shape)
        if self.width == 1:
            return data.reshape(-1, *self.shape)
        digits = data.reshape(-1, *self.shape, self.width).astype(np.int64) & 127
        return (digits << 7 * np.arange(self.width)).sum(axis=-1)


class Template:
    def __init__(self, slots: list[Slot], write: Callable[[list[np.ndarray]], bytes]) -> None:
        """`write` encodes one record from one array per slot."""
        plain = [slot.probe(1) for slot in slots]
        self._slots, self._record = slots, np.frombuffer(write(plain), np.uint8)
        self._places = []
        # The bits that are the same in every record, continuation bits included.
        self._fixed = np.full(len(self._record), 255, np.uint8)
        for index, slot in enumerate(slots):
            changed = write([*plain[:index], slot.probe(2), *plain[index + 1 :]])
            places = np.flatnonzero(np.frombuffer(changed, np.uint8) != self._record)
            assert len(places) == math.prod(slot.shape) * (slot.width or 4)
            self._places.append(slice(places[0], places[-1] + 1))
            self._fixed[places] = 128 if slot.width else 0
        self._expected = (self._record & self._fixed).tobytes()

    def encode(self, columns: list[np.ndarray]) -> bytes:
        records = np.empty((len(columns[0]), len(self._record)), np.uint8)
        records[:] = self._record
        for slot, place, column in zip(self._slots, self._places, columns, strict=True):
            records[:, place] = slot.encode(column)
        return records.tobytes()

    def decode(self, data: bytes) -> list[np.ndarray] | None:
        """One column per slot; None if these bytes were not written by `encode`."""
        count, rest = divmod(len(data), len(self._record))
        if rest or not count:
            return None
        records = np.frombuffer(data, np.uint8).reshape(count, -1)
        if (records & self._fixed).tobytes() != self._expected * count:
            return None
        pairs = zip(self._slots, self._places, strict=True)
        return [slot.decode(records[:, place].copy()) for slot, place in pairs]
