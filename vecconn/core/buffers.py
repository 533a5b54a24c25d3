"""The struct-of-arrays buffers of a batch: one array per field, one row per agent slot.

The masks, each true where:

| Mask | One per | True where |
|---|---|---|
| `active` | row | The last step was a real transition |
| `alive` | row | The next action will be used |
| `running` | row | The same. It is the engine's own copy, since users may write to `alive` |
| `done` | row | The last step ended the episode: `terminated` or `truncated` |
| `present` | row | A multi-agent env says that the agent takes part. `running` then follows it |
| `playing` | env | Some row is `running` |
| `completed` | env | The last step ended its last running row |
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecconn.core import episodes, memory
from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info
from vecconn.core.spaces import assemble

# What users see. The engine never reads these back, so writing to them changes no env.
RESULTS = {
    "rewards": np.float64,
    "terminated": np.bool_,
    "truncated": np.bool_,
    "active": np.bool_,
    "alive": np.bool_,
    "episode_returns": np.float64,
    "episode_lengths": np.int64,
}
_PRIVATE = {
    "done": np.bool_,
    "running": np.bool_,
    "present": np.bool_,
    "steps": np.int32,
    "totals": np.float64,
}
PER_ENV = {"playing": np.bool_, "completed": np.bool_, "elapsed": np.int32, "seeds_used": np.int64}
COLUMNS = RESULTS | _PRIVATE | PER_ENV
NO_INFO: Info = {}
NO_IDS = np.zeros(0, np.int64)
_FRAMES = ("observations0", "observations1", "final")


class Frame:
    """One batch of observations: `leaves[group][leaf]` is a column."""

    def __init__(self, definition: TrainingDefinition, leaves: list[list[np.ndarray]]) -> None:
        self.leaves, self.address = leaves, 0
        self.groups = {
            name: assemble(group.observation_space, columns)
            for (name, group), columns in zip(definition.groups.items(), leaves, strict=True)
        }
        self.tree = self.groups if len(leaves) > 1 else next(iter(self.groups.values()))

    def numeric_leaves(self) -> list[np.ndarray]:
        return [leaf for group in self.leaves for leaf in group if not leaf.dtype.hasobject]

    def locate(self) -> int:
        """For a kernel: list the addresses of the numeric leaves, and keep the list's `address`."""
        self._addresses = np.array([leaf.ctypes.data for leaf in self.numeric_leaves()], np.int64)
        self.address = self._addresses.ctypes.data
        return self.address

    def copy_from(self, source: "Frame") -> None:
        for targets, sources in zip(self.leaves, source.leaves, strict=True):
            for target, column in zip(targets, sources, strict=True):
                target[...] = column


class Buffers(memory.HoldsMemoryviews):
    """The columns of a batch, or of one worker's share of it.

    Nothing here refers to a back end or to itself, so a batch is freed as soon as it is dropped.

    Attributes:
        mode: The auto-reset mode, as one of the codes in `episodes`. It holds from a full reset.
        frame: The current observations.
        frames: The two frames that steps write in turn.
        is_shared: Whether other processes write these columns. They can reach no other frame.
        restarted_ids: The envs that were rebuilt in the last step.
        infos: The latest info of each row, for Python envs.
        final_infos: By row, the infos that a same-step reset has just replaced.
        final_objects: By row, the observations that it replaced, where they were not arrays of
            the space's dtype.
    """

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray
    alive: np.ndarray
    episode_returns: np.ndarray
    episode_lengths: np.ndarray
    done: np.ndarray
    running: np.ndarray
    present: np.ndarray
    playing: np.ndarray
    completed: np.ndarray
    steps: np.ndarray
    seeds_used: np.ndarray

    def __init__(
        self,
        definition: TrainingDefinition,
        columns: dict[str, np.ndarray] | None = None,
        is_shared: bool = False,
    ) -> None:
        self.definition, self.is_shared = definition, is_shared
        self.mode, self.restarted_ids = episodes.SAME_STEP, NO_IDS
        self._use(columns or memory.allocate(layout_of(definition)))
        self.frame = self.frames[0]
        self.infos: list[Info] = []
        self.final_infos: dict[int, Info] = {}
        self.final_objects: dict[int, object] = {}
        # By an agent's position: its group, the group's size and its place in the group.
        self._seats = {
            position: (index, len(group.positions), place)
            for index, group in enumerate(definition.groups.values())
            for place, position in enumerate(group.positions)
        }

    def _use(self, columns: dict[str, np.ndarray]) -> None:
        self.columns, multi_agent = columns, self.definition.multi_agent
        for name in COLUMNS:
            setattr(self, name, columns[name])
        # For writes of one row, which these take in a third of the time.
        self.reward_view: Any = self.rewards.data
        self.terminated_view: Any = self.terminated.data
        self.truncated_view: Any = self.truncated.data
        self._transition = [self.rewards, self.terminated, self.truncated, self.done, self.active]
        if multi_agent:
            self._transition.append(self.completed)
        else:
            self.completed = self.done
        first, second, self.final = (self._frame(name) for name in _FRAMES)
        self.frames = first, second

    def _frame(self, name: str) -> Frame:
        leaves = [
            [
                self.columns[f"{name}.{index}.{leaf}"]
                for leaf in range(len(group.observation_leaves))
            ]
            for index, group in enumerate(self.definition.groups.values())
        ]
        return Frame(self.definition, leaves)

    def spare_frame(self) -> Frame:
        """The one of `frames` that does not hold the current observations."""
        first, second = self.frames
        return second if self.frame is first else first

    def stop_sharing(self) -> None:
        """Move to a private copy. The shared memory goes with the last view that a user has."""
        current = self.frames.index(self.frame)
        self._use({name: self.columns[name].copy() for name in layout_of(self.definition)})
        self.frame, self.is_shared = self.frames[current], False

    def locate(self, row: int) -> tuple[int, int]:
        """A row's group, and its row within that group."""
        env, position = divmod(row, self.definition.num_agents)
        group, size, place = self._seats[position]
        return group, env * size + place

    def clear(self, env_ids: Sequence[int] | np.ndarray) -> None:
        """Forget the last step of envs that hold no transition."""
        if len(env_ids) == self.definition.num_envs:
            for column in self._transition:
                column.fill(0)
            return
        rows = self.definition.rows_of(env_ids)
        for column in self._transition:
            column[rows if len(column) == len(self.done) else env_ids] = 0

    def clear_infos(self) -> None:
        self.infos = [NO_INFO] * self.definition.num_rows

    def replaced_rows(self) -> np.ndarray:
        """A mask of the rows that ended along with their env, which same-step resets at once."""
        if not self.definition.multi_agent:
            return self.done
        return self.done & self.completed.repeat(self.definition.num_agents)

    def forget_finals(self, env_ids: Sequence[int] | None) -> None:
        """Drop the final infos and objects of these envs, or of all."""
        if env_ids is None:
            self.final_infos, self.final_objects = {}, {}
            return
        for row in self.definition.rows_of(env_ids).tolist():
            self.final_infos.pop(row, None)
            self.final_objects.pop(row, None)


def layout_of(definition: TrainingDefinition) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """The shape and dtype of every column."""
    layout: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {
        name: ((definition.num_envs if name in PER_ENV else definition.num_rows,), np.dtype(dtype))
        for name, dtype in COLUMNS.items()
    }
    for name in _FRAMES:
        for index, group in enumerate(definition.groups.values()):
            for number, leaf in enumerate(group.observation_leaves):
                layout[f"{name}.{index}.{number}"] = (group.num_rows, *leaf.shape), leaf.dtype
    return layout


def by_env(column: np.ndarray, num_envs: int) -> np.ndarray:
    """A view of a column whose first axis is the env."""
    return column.reshape(num_envs, len(column) // num_envs, *column.shape[1:])


def share_of(
    columns: dict[str, np.ndarray], num_envs: int, share: Sequence[int]
) -> dict[str, np.ndarray]:
    """Views of the columns for a run of consecutive envs."""
    start, stop = share[0], share[-1] + 1
    return {
        name: column[start * len(column) // num_envs : stop * len(column) // num_envs]
        for name, column in columns.items()
    }
