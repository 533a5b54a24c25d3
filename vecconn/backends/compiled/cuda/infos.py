"""The infos of Gymnasium envs on a GPU. They stay on their tapes until somebody looks."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import cached_property

import numpy as np
import torch

from vecconn.backends.compiled.unchanged import tapes
from vecconn.core.infos import Info


class LazyInfos(MutableMapping[str, object]):
    """A dict with the entries that are `ready`, and with others that the first look makes."""

    def __init__(self, ready: Info, make: Callable[[], Info]) -> None:
        self._ready, self._make = ready, make

    @cached_property
    def _entries(self) -> Info:
        ready, self._ready = self._ready, {}
        return self._make() | ready

    def __getitem__(self, key: str) -> object:
        return self._ready[key] if key in self._ready else self._entries[key]

    def __setitem__(self, key: str, value: object) -> None:
        self._entries[key] = value

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)

    def __reduce__(self) -> tuple[type, tuple[Info]]:
        return dict, (self._entries,)


def groups_of(
    parser: tapes.Forms, column: torch.Tensor, shown: torch.Tensor | None = None
) -> list[tapes.Group]:
    """Of a column whose rows are a length and a tape. `shown` is a mask of the envs that count."""
    lengths = (column[:, 0] if shown is None else column[:, 0] * shown).cpu().numpy()
    rows = lengths.nonzero()[0]
    if not len(rows):
        return []
    block = column[:, 1 : 1 + lengths.max()].cpu().numpy()[rows]
    return parser.groups(rows, block, lengths[rows])


def as_tensors(value: object, place: torch.device) -> object:
    """A copy of nested results on a GPU. Arrays of objects stay as they are."""
    if isinstance(value, Mapping):
        return {key: as_tensors(each, place) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(as_tensors(each, place) for each in value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return torch.from_numpy(value).to(place, copy=True)
    return value
