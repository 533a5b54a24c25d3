"""The struct-of-arrays buffers of a batch: one array per field, one row per agent slot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecconn.core import memory
from vecconn.core.definition import TrainingDefinition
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
    "running": np.bool_,  # The engine's own copy of `alive`.
    "present": np.bool_,  # A multi-agent env's word on who takes part.
    "steps": np.int32,
    "totals": np.float64,
}
PER_ENV = {"playing": np.bool_, "completed": np.bool_, "elapsed": np.int32, "seeds_used": np.int64}
COLUMNS = RESULTS | _PRIVATE | PER_ENV
NO_INFO: dict[str, Any] = {}


class Frame:
    """One batch of observations: `leaves[group][leaf]` is a column."""

    next: "Frame"

    def __init__(self, definition: TrainingDefinition, leaves: list[list[np.ndarray]]) -> None:
        self.leaves = leaves
        self.groups = {
            name: assemble(group.observation_space, columns)
            for (name, group), columns in zip(definition.groups.items(), leaves, strict=True)
        }
        self.tree = self.groups if len(leaves) > 1 else next(iter(self.groups.values()))
        # What the layers above derive from a frame, so that a step builds nothing.
        self.state: Any = None
        self.addresses = 0
        self.table: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"state": None}


class Buffers(memory.HoldsMemoryviews):
    """The columns of a batch, or of one worker's share of it.

    Attributes:
        frame: The current observations. A step moves on to `frame.next` and writes there.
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
    seeds_used: np.ndarray

    def __init__(
        self, definition: TrainingDefinition, columns: dict[str, np.ndarray] | None = None
    ) -> None:
        self.definition = definition
        self.columns = columns or memory.allocate(layout_of(definition))
        for name in COLUMNS:
            setattr(self, name, self.columns[name])
        # For writes of one row, which these take in a third of the time.
        self.reward_view: Any = self.rewards.data
        self.terminated_view: Any = self.terminated.data
        self.truncated_view: Any = self.truncated.data
        if not definition.multi_agent:
            self.completed = self.done
        self._transition = [self.rewards, self.terminated, self.truncated, self.done, self.active]
        self._transition += [self.completed] * definition.multi_agent
        first, second, self.final = (self._frame(name) for name in _FRAMES)
        first.next, second.next = second, first
        self.frames = first, second
        self.frame = first
        self.infos: list[dict[str, Any]] = []
        self.final_infos: dict[int, dict[str, Any]] = {}
        self.final_objects: dict[int, Any] = {}
        # By an agent's position: its group, the group's size and its place in the group.
        self._seats = {
            position: (index, len(group.positions), place)
            for index, group in enumerate(definition.groups.values())
            for place, position in enumerate(group.positions)
        }

    def _frame(self, name: str) -> Frame:
        leaves = [
            [
                self.columns[f"{name}.{index}.{leaf}"]
                for leaf in range(len(group.observation_leaves))
            ]
            for index, group in enumerate(self.definition.groups.values())
        ]
        return Frame(self.definition, leaves)

    def drop_states(self) -> None:
        for frame in (self.frame, *self.frames):
            frame.state = None

    def locate(self, row: int) -> tuple[int, int]:
        """A row's group, and its row within that group."""
        env, position = divmod(row, self.definition.num_agents)
        group, size, place = self._seats[position]
        return group, env * size + place

    def clear(self, env_ids: Any) -> None:
        """Forget the last step of envs that hold no transition."""
        if len(env_ids) == self.definition.num_envs:
            for column in self._transition:
                column.fill(0)
            return
        rows = self.definition.rows_of(env_ids)
        for column in self._transition:
            column[rows if len(column) == len(self.done) else env_ids] = 0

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


_FRAMES = ("observations0", "observations1", "final")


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
