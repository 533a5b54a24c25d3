"""`out`: the view that a plain Python env has of its row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from vecconn.core.buffers import Buffers
from vecconn.core.spaces import OBJECT, Path, children, pick, store


class Slot:
    """One agent's results. The observation goes straight into the batch."""

    __slots__ = (
        *("reward", "terminated", "truncated", "info", "present"),
        *(
            "row",
            "owner",
            "_buffers",
            "_group",
            "_group_row",
            "_leaves",
            "_space",
            "_results",
            "_only",
        ),
    )

    def __init__(self, buffers: Buffers, row: int, owner: str) -> None:
        self.row, self.owner, self._buffers = row, owner, buffers
        self._group, self._group_row = buffers.locate(row)
        group = list(buffers.definition.groups.values())[self._group]
        self._space = group.observation_space
        self._leaves = {leaf.path: (i, leaf) for i, leaf in enumerate(group.observation_leaves)}
        self._only = self._leaves.get((), (0, None))[1]
        self._results = buffers.results
        self.present = True
        self.clear()

    def clear(self) -> None:
        self.reward: Any = 0.0
        self.terminated: Any = False
        self.truncated: Any = False
        self.info: dict[str, Any] = {}

    def flush(self) -> None:
        """Move the reward, flags and info into the batch."""
        row, (rewards, terminated, truncated) = self.row, self._results
        try:
            rewards[row] = self.reward
            terminated[row] = self.terminated
            truncated[row] = self.truncated
        except (TypeError, ValueError):
            raise ValueError(
                f"The step of {self.owner} gave reward={self.reward!r}, terminated="
                f"{self.terminated!r}, truncated={self.truncated!r}. Give a number and two bools."
            ) from None
        self._buffers.infos[row] = self.info

    @property
    def observation(self) -> Any:
        return self.read(())

    @observation.setter
    def observation(self, value: Any) -> None:
        self.write((), value)

    def read(self, path: Path) -> Any:
        if path not in self._leaves:
            return _Branch(self, path, children(pick(self._space, path)) or {})
        return self._buffers.frame.leaves[self._group][self._leaves[path][0]][self._group_row]

    def write(self, path: Path, value: Any) -> None:
        columns = self._buffers.frame.leaves[self._group]
        if self._only and not path:
            store(self._only, columns[0], self._group_row, value, self.owner)
            return
        if path in self._leaves:
            index, leaf = self._leaves[path]
            store(leaf, columns[index], self._group_row, value, self.owner)
            return
        pick(self._space, path)  # A key that the space lacks is an error.
        for index, leaf in self._leaves.values():
            if leaf.path[: len(path)] == path:
                try:
                    part = pick(value, leaf.path[len(path) :])
                except (LookupError, TypeError):
                    raise ValueError(
                        f"The {leaf.label('observation')} of {self.owner} is missing. "
                        f"Give every part of {self._space}."
                    ) from None
                store(leaf, columns[index], self._group_row, part, self.owner)

    def holds_exactly(self, value: Any) -> bool:
        """Whether the batch's row is a faithful copy of this observation, type included."""
        leaf = self._only
        if leaf is None or leaf.dtype is OBJECT:
            return False
        if not leaf.shape:  # Read back as a Python number.
            return type(value) is int and leaf.dtype.kind == "i"
        return type(value) is np.ndarray and value.dtype == leaf.dtype


class _Branch:
    """A Dict or Tuple observation, whose parts can be assigned."""

    def __init__(self, slot: Slot, path: Path, keys: Iterable[Any]) -> None:
        self._slot, self._path, self._keys = slot, path, list(keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _child(self, key: Any) -> Path:
        return (*self._path, self._keys[key] if isinstance(key, int) and key < 0 else key)

    def __getitem__(self, key: Any) -> Any:
        return self._slot.read(self._child(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._slot.write(self._child(key), value)


class ByAgent(list[Any]):
    """One value per agent, reached by position or by name."""

    def __init__(self, values: Iterable[Any], positions: dict[str, int]) -> None:
        super().__init__(values)
        self._positions = positions

    def __getitem__(self, agent: Any) -> Any:
        return super().__getitem__(self._positions[agent] if isinstance(agent, str) else agent)
