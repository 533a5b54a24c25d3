"""The tapes of a batch, and the infos and objects that are on them."""

import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled.storage import address_of
from vecconn.compiler.loading import runtime
from vecconn.compiler.schema import tape
from vecconn.core import infos
from vecconn.core.infos import Info

_MOST_LAYOUTS = 256


class Group(NamedTuple):
    """Envs whose values have one form. `block` has the tape of each."""

    rows: np.ndarray
    block: np.ndarray
    form: tape.Form


class Layout(NamedTuple):
    """A tape has this form if it has these words at these positions."""

    positions: np.ndarray
    words: np.ndarray
    form: tape.Form


class Tapes:
    """One tape for each env. `headers` is their column."""

    def __init__(self, headers: np.ndarray, holds_infos: bool) -> None:
        self.headers, self._holds_infos = headers, holds_infos
        self.lengths, self.changed = headers[:, tape.LENGTH], headers[:, tape.CHANGED]
        self._constants: Sequence[object] = ()
        self._layouts: dict[int, list[Layout]] = {}
        self.close = weakref.finalize(self, _release, headers)

    def start(self, constants: Sequence[object]) -> None:
        """Empty them, for a kernel that refers to these constants."""
        _release(self.headers)
        self._constants, self._layouts = constants, {}

    def forget(self, env: int) -> None:
        """Whatever is written next counts as a change."""
        _release(self.headers[env : env + 1])

    def groups(self, rows: np.ndarray) -> list[Group]:
        """For some envs, in order, none of whose tapes is empty."""
        if not len(rows):
            return []
        headers = self.headers.take(rows, 0)
        lengths = headers[:, tape.LENGTH]
        block = np.zeros((len(rows), lengths.max()), np.int64)
        block[0, 0] = block.shape[1]
        runtime().gather_tapes(address_of(headers), len(rows), address_of(block))
        found: list[Group] = []
        while True:
            positions, words, form = self._layout_of(block[0, : lengths[0]])
            is_alike = (block.take(positions, 1) == words).all(1) & (lengths == lengths[0])
            if is_alike.all():
                return [*found, Group(rows, block, form)]
            found.append(Group(rows[is_alike], block[is_alike], form))
            rows, block, lengths = rows[~is_alike], block[~is_alike], lengths[~is_alike]

    def layout_at(self, env: int) -> tuple[Layout, int]:
        """Of one env's tape, with its length."""
        words = self.groups(np.array([env]))[0].block[0]
        return self._layout_of(words), len(words)

    def _layout_of(self, words: np.ndarray) -> Layout:
        known = self._layouts.setdefault(len(words), [])
        for layout in known:
            if words.take(layout.positions).tobytes() == layout.words.tobytes():
                return layout
        parser = tape.Parser(words, self._constants)
        form = parser.entries() if self._holds_infos else parser.value()
        positions = np.unique(parser.formal)
        if sum(map(len, self._layouts.values())) >= _MOST_LAYOUTS:
            self._layouts = {}
        known.append(Layout(positions, words[positions], form))
        return known[-1]


def _release(headers: np.ndarray) -> None:
    runtime().release_tapes(address_of(headers), len(headers), 0)


def values_of(groups: Sequence[Group]) -> dict[int, object]:
    """By row."""
    found: dict[int, object] = {}
    for rows, block, form in groups:
        found.update(zip(rows.tolist(), form.values(block), strict=True))
    return found


def batched(groups: Sequence[Group], size: int) -> Info:
    """As `batch_infos`, but a column at a time. Each group's form is that of a dict."""
    by_key: dict[Hashable, list[Group]] = {}
    for rows, block, form in sorted(groups, key=lambda group: group.rows[0]):
        assert isinstance(form, tape.Entries)
        for key, inner in form.entries.items():
            by_key.setdefault(key, []).append(Group(rows, block, inner))
    found: Info = {}
    for key, parts in by_key.items():
        mask = np.zeros(size, np.bool_)
        for part in parts:
            mask[part.rows] = True
        found[key], found[f"_{key}"] = _column(key, parts, size), mask  # type: ignore[index]
    return found


def _column(key: Hashable, parts: list[Group], size: int) -> object:
    forms = [part.form for part in parts]
    if key != "final_obs":
        if all(isinstance(each, tape.Entries) and issubclass(each.cls, dict) for each in forms):
            return batched(parts, size)
        if (column := _numbers(parts, size)) is not None:
            return column
    rows, values = np.concatenate([part.rows for part in parts]), np.empty(size, object)
    for part in parts:
        values[part.rows] = np.fromiter(part.form.values(part.block), object, len(part.rows))
    rows.sort()
    return infos.column_of(key, values[rows].tolist(), None if len(rows) == size else rows, size)


def _numbers(parts: list[Group], size: int) -> np.ndarray | None:
    """None unless all the values are numbers, or arrays, of one class and shape."""
    forms = [part.form for part in parts if isinstance(part.form, tape.Numbers)]
    if len(forms) < len(parts) or len({(each.cls, each.shape) for each in forms}) > 1:
        return None
    if forms[0].shape is None and not infos.is_numeric(forms[0].cls):
        return None
    if len(parts[0].rows) == size:
        return forms[0].column(parts[0].block)
    column: np.ndarray = np.zeros((size, *(forms[0].shape or ())), forms[0].cls)
    for form, part in zip(forms, parts, strict=True):
        column[part.rows] = form.column(part.block)
    return column
