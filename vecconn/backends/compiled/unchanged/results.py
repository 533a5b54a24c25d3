"""The results that are no columns of numbers: infos, and observations such as text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled.driver import KernelInfos
from vecconn.backends.compiled.unchanged import tapes
from vecconn.backends.compiled.unchanged.number_infos import NumberInfos
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher.plan import RESET, STEP, tape_name
from vecconn.compiler.schema import tape
from vecconn.core import episodes
from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.infos import Info, batch_sparse_infos

_MOMENTS = STEP, RESET


class _Kept(NamedTuple):
    lengths: list[np.ndarray]
    given: dict[str, dict[int, Info]]


class Infos(KernelInfos):
    """The infos of each env's last step and of its last reset.

    Attributes:
        given: By moment and env, those that did not come from this kernel.
    """

    def __init__(self, buffers: Buffers) -> None:
        super().__init__(buffers)
        columns = buffers.columns
        self._tapes = {m: tapes.Tapes(columns[tape_name(m, "info")], True) for m in _MOMENTS}
        self._size = len(self._tapes[STEP].lengths)
        self.given: dict[str, dict[int, Info]] = {moment: {} for moment in _MOMENTS}
        self._written: list[np.ndarray] = []

    def start(self, kernel: Kernel) -> None:
        self.given = {moment: self.at(moment, None) for moment in _MOMENTS}
        self._written = []
        self._numbers = NumberInfos(list(self._tapes.values()), self.buffers.done)
        for moment, each in self._tapes.items():
            each.start(kernel.tokens)
            self._written += [each.lengths] if tape_name(moment, "info") in kernel.slots else []

    @property
    def are_written(self) -> bool:
        """Whether the kernel has code that gives an info."""
        return bool(self._written)

    def _may_be_any(self) -> bool:
        return bool(self._written or self.given[STEP] or self.given[RESET])

    def set_aside(self) -> _Kept:
        """Empty all, as the kernel needs them."""
        kept = _Kept([lengths.copy() for lengths in self._written], self.given)
        for lengths in self._written:
            lengths.fill(0)
        self.given = {STEP: {}, RESET: {}}
        return kept

    def put_back(self, kept: _Kept) -> None:
        for lengths, before in zip(self._written, kept.lengths, strict=True):
            lengths[...] = before
        self.given = kept.given

    def clear(self, env_ids: Sequence[int]) -> None:
        for lengths in self._written:
            lengths[env_ids] = 0
        for given in self.given.values():
            for env in env_ids:
                given.pop(env, None)

    def _groups(self, moment: str, shown: np.ndarray | None) -> list[tapes.Group]:
        lengths = self._tapes[moment].lengths
        return self._tapes[moment].groups(
            (lengths if shown is None else lengths * shown).nonzero()[0]
        )

    def at(self, moment: str, shown: np.ndarray | None) -> dict[int, Info]:
        """`shown` is a mask of the envs that count, or None for all."""
        given = {r: info for r, info in self.given[moment].items() if shown is None or shown[r]}
        return tapes.values_of(self._groups(moment, shown)) | given  # type: ignore[return-value]

    def _masks(self, shown: int) -> dict[str, np.ndarray | None]:
        if shown == tape.ENDINGS:
            return {STEP: self.buffers.done}
        return {STEP: None if shown == tape.ALL else ~self.buffers.done, RESET: None}

    def _batched(self, shown: int) -> Info:
        """No env may have an info that is shown at both moments."""
        if self.given[STEP] or self.given[RESET]:
            rows = [self.at(moment, mask) for moment, mask in self._masks(shown).items()]
            return batch_sparse_infos({r: i for each in rows for r, i in each.items()}, self._size)
        if (found := self._numbers.batched(shown)) is not None:
            return found
        masks = self._masks(shown).items()
        groups = [each for moment, mask in masks for each in self._groups(moment, mask)]
        return tapes.batched(groups, self._size)

    def _shown(self) -> int:
        """Under same-step auto-reset, the step of an env that has ended gave its final info."""
        return tape.BUT_ENDINGS if self.buffers.mode == episodes.SAME_STEP else tape.ALL

    def batched(self) -> Info:
        return self._batched(self._shown()) if self._may_be_any() else {}

    def final_batched(self) -> Info:
        is_any = self.buffers.mode == episodes.SAME_STEP and self._may_be_any()
        return self._batched(tape.ENDINGS) if is_any else {}

    def by_row(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        found: dict[int, Info] = {}
        for moment, shown in self._masks(self._shown()).items():
            found |= self.at(moment, shown)
        return [found.get(row, NO_INFO) for row in (range(self._size) if rows is None else rows)]

    def final_by_row(self) -> dict[int, Info]:
        is_same_step = self.buffers.mode == episodes.SAME_STEP
        return self.at(STEP, self.buffers.done) if is_same_step else {}

    def close(self) -> None:
        for each in self._tapes.values():
            each.close()


class Objects:
    """One leaf of the observation that holds objects. A tape is read only if it has changed."""

    def __init__(self, name: str, columns: Mapping[str, np.ndarray]) -> None:
        self.tapes = {m: tapes.Tapes(columns[tape_name(m, name)], False) for m in _MOMENTS}
        self._values = {m: np.empty(len(self.tapes[m].lengths), object) for m in _MOMENTS}

    def latest(self, moment: str) -> np.ndarray:
        """For each env, what its last step or its last reset gave."""
        source, values = self.tapes[moment], self._values[moment]
        if len(rows := source.changed.nonzero()[0]):
            source.changed[rows] = 0
            for row, value in tapes.values_of(source.groups(rows)).items():
                values[row] = value
        return values

    def give(self, moment: str, env: int, value: object) -> None:
        """Take a value that is not from the kernel."""
        self.latest(moment)[env] = value
        self.tapes[moment].forget(env)

    def start(self, kernel: Kernel) -> None:
        for moment, each in self.tapes.items():
            self.latest(moment)
            each.start(kernel.tokens)

    def close(self) -> None:
        for each in self.tapes.values():
            each.close()
