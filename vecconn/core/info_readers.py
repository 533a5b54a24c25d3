"""Each back end keeps infos in its own form. A reader converts them when they are asked for."""

import abc
from collections.abc import Sequence

from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.infos import Info, batch_infos, batch_sparse_infos, split_infos, take_infos


class InfoReader(abc.ABC):
    """The final infos are those that a same-step reset has just replaced.

    Attributes:
        can_be_any: False if the envs are known never to give an info.
    """

    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.can_be_any = buffers, True

    @abc.abstractmethod
    def batched(self) -> Info: ...

    @abc.abstractmethod
    def final_batched(self) -> Info: ...

    @abc.abstractmethod
    def by_row(self, rows: Sequence[int] | None = None) -> Sequence[Info]: ...

    @abc.abstractmethod
    def final_by_row(self) -> dict[int, Info]:
        """Empty ones may be left out."""


class RowInfos(InfoReader):
    """For a dict a row, in the buffers."""

    def __init__(self, buffers: Buffers) -> None:
        super().__init__(buffers)
        buffers.clear_infos()

    def batched(self) -> Info:
        return batch_infos(self.buffers.infos)

    def final_batched(self) -> Info:
        return batch_sparse_infos(self.buffers.final_infos, self.buffers.definition.num_rows)

    def by_row(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        infos = self.buffers.infos
        return infos if rows is None else [infos[row] for row in rows]

    def final_by_row(self) -> dict[int, Info]:
        return self.buffers.final_infos


class BatchedInfos(InfoReader):
    """For infos that are columns already."""

    def by_row(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        size, batched = self.buffers.definition.num_rows, self.batched()
        infos = split_infos(batched, size) if batched else [NO_INFO] * size
        return infos if rows is None else [infos[row] for row in rows]

    def final_by_row(self) -> dict[int, Info]:
        if not (batched := self.final_batched()):
            return {}
        rows = self.buffers.replaced_rows().nonzero()[0]
        found = split_infos(take_infos(batched, rows), len(rows))
        return dict(zip(rows.tolist(), found, strict=True))
