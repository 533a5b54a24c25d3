"""`out`: the view that a plain Python env has of its row."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vecconn.core.buffers import Buffers
from vecconn.core.spaces import Leaf, Path, children, convert, misfit, missing, pick, store

RETURNED_RESULTS = (
    "A vecconn env writes its results into `out`, as in `out.reward = 1.0`, and returns nothing."
)


class Slot:
    """One agent's results. The observation goes straight into the batch."""

    __slots__ = (
        *("reward", "terminated", "truncated", "info", "present", "row", "owner"),
        *("_buffers", "_group", "_group_row", "_leaves", "_space"),
    )

    def __init__(self, buffers: Buffers, row: int, owner: str) -> None:
        self.row, self.owner, self._buffers = row, owner, buffers
        self._group, self._group_row = buffers.locate(row)
        group = list(buffers.definition.groups.values())[self._group]
        self._space = group.observation_space
        self._leaves = {leaf.path: (i, leaf) for i, leaf in enumerate(group.observation_leaves)}
        self.present = True
        self.clear()

    def clear(self) -> None:
        self.reward: Any = 0.0
        self.terminated: Any = False
        self.truncated: Any = False
        self.info: dict[str, Any] = {}

    def flush(self) -> None:
        """Move the reward, flags and info into the batch."""
        row, buffers = self.row, self._buffers
        try:
            buffers.reward_view[row] = self.reward
            buffers.terminated_view[row] = self.terminated
            buffers.truncated_view[row] = self.truncated
        except (TypeError, ValueError):
            store_results(buffers, row, self.owner, self.reward, self.terminated, self.truncated)
        buffers.infos[row] = self.info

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
        if path in self._leaves:
            index, leaf = self._leaves[path]
            try:
                store(leaf, self._buffers.frame.leaves[self._group][index], self._group_row, value)
            except (ValueError, OverflowError) as error:
                raise misfit(leaf, self.owner, error) from None
            return
        pick(self._space, path)  # A key that the space lacks is an error.
        for _, leaf in self._leaves.values():
            if leaf.path[: len(path)] == path:
                try:
                    part = pick(value, leaf.path[len(path) :])
                except (LookupError, TypeError):
                    raise missing(leaf, self.owner, self._space) from None
                self.write(leaf.path, part)


class TypedSlot(Slot):
    """For a class that can be compiled: its infos take their declared dtypes, as they do there."""

    __slots__ = ("_declared", "_info")

    def __init__(
        self, buffers: Buffers, row: int, owner: str, declared: Mapping[str, Leaf]
    ) -> None:
        self._declared = declared
        super().__init__(buffers, row, owner)

    def clear(self) -> None:
        self.reward, self.terminated, self.truncated = 0.0, False, False
        self._info = _Info(self._declared)

    def flush(self) -> None:
        super().flush()
        self._buffers.infos[self.row] = dict(self._info)

    @property
    def info(self) -> dict[str, Any]:
        return self._info

    @info.setter
    def info(self, entries: dict[str, Any]) -> None:
        if not isinstance(entries, dict):
            raise TypeError("`out.info` must be a dict.")
        self._info.update(entries)
        for key in self._info.keys() - entries.keys():
            del self._info[key]


class _Info(dict[str, Any]):
    """Converts a declared value as it is stored. Its keys are in the order of their declaration."""

    def __init__(self, declared: Mapping[str, Leaf]) -> None:
        self._declared = declared

    def __setitem__(self, key: str, value: Any) -> None:
        leaf = self._declared.get(key)
        if leaf is None:
            super().__setitem__(key, value)
            return
        try:
            array = convert(value, leaf.shape, leaf.dtype).astype(leaf.dtype)
        except ValueError as error:
            raise ValueError(f"The info {key!r} {error}. Change it, or its space.") from None
        if key in self and leaf.shape:
            self[key][...] = array
            return
        # Gymnasium batches Python's bools as bools, and NumPy's as objects.
        is_flag = leaf.dtype.kind == "b"
        super().__setitem__(key, array if leaf.shape else bool(array) if is_flag else array[()])
        if len(self) > 1:
            super().update([(each, self.pop(each)) for each in self._declared if each in self])

    def update(self, *others: Any, **named: Any) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __ior__(self, other: Any) -> "_Info":  # type: ignore[override,misc]
        self.update(other)
        return self

    def __reduce__(self) -> Any:
        return _Info, (self._declared,), None, None, iter(self.items())


def store_results(
    buffers: Buffers, row: int, owner: str, reward: Any, terminated: Any, truncated: Any
) -> None:
    """For those that a memoryview would not take. An array of one item is that item."""
    try:
        buffers.reward_view[row] = reward.item() if isinstance(reward, np.ndarray) else reward
        buffers.terminated_view[row] = terminated
        buffers.truncated_view[row] = truncated
    except (TypeError, ValueError):
        raise ValueError(
            f"The step of {owner} gave {reward=}, {terminated=}, {truncated=}. "
            "Give a number and two bools."
        ) from None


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
