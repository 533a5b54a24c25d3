"""`out`: the view that a plain Python env has of its row."""

from collections.abc import Iterable
from typing import Any

from vecconn.core.buffers import Buffers
from vecconn.core.spaces import Path, children, misfit, missing, pick, store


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
            raise bad_results(self.owner, self.reward, self.terminated, self.truncated) from None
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


def bad_results(owner: str, reward: Any, terminated: Any, truncated: Any) -> ValueError:
    return ValueError(
        f"The step of {owner} gave {reward=}, {terminated=}, {truncated=}. "
        "Give a number and two bools."
    )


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
