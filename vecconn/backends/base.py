"""The protocol between a connector and the place where its envs run."""

import abc
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vecconn.core import episodes
from vecconn.core.actions import action_columns, strict_columns
from vecconn.core.buffers import Buffers
from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info, batch_infos, batch_sparse_infos
from vecconn.core.seeding import Seeds

Options = Mapping[str, Any]
# One entry per env named. Where all are alike, they are one object.
OptionsByEnv = Sequence[Options | None]
NO_IDS = np.zeros(0, np.int64)


class UnsupportedError(NotImplementedError):
    """This back end cannot do what was asked."""


class Backend(abc.ABC):
    """Steps a batch of envs into `buffers`.

    Attributes:
        mode: The auto-reset mode, as one of the codes in `episodes`.
        intact: False from when envs start to move until all results are in. An error that leaves
            it True has changed nothing.
        restarted_ids: The envs that were rebuilt in the last step.
        own_buffers: Whether the next frame may be any memory of this process.
        has_infos: False if the envs are known never to give any.
        strict: Whether actions are checked against their spaces and cast to their dtypes.
    """

    name: str
    definition: TrainingDefinition
    buffers: Buffers
    metadata: Mapping[str, Any] = {}
    render_mode: str | None = None
    mode = episodes.SAME_STEP
    intact = True
    restarted_ids = NO_IDS
    own_buffers = True
    strict = False
    has_infos = True
    _finished: Sequence[int] = ()

    @cached_property
    def everyone(self) -> np.ndarray:
        """All env ids."""
        return np.arange(self.definition.num_envs)

    @abc.abstractmethod
    def step(self, actions: Any) -> None:
        """Check the actions, then step every env."""

    @abc.abstractmethod
    def reset(self, env_ids: np.ndarray, seeds: Seeds, options: OptionsByEnv) -> None:
        """Reset these envs, in the current frame."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the envs."""

    def check_mode(self, mode: int) -> None:  # noqa: B027
        """Raise if this auto-reset mode is out of reach."""

    def start_step(self, actions: Any) -> None:
        """A step that `wait` completes."""
        self.step(actions)

    def start_reset(self, env_ids: np.ndarray, seeds: Seeds, options: OptionsByEnv) -> None:
        """A reset that `wait` completes."""
        self.reset(env_ids, seeds, options)

    def wait(self, timeout: float | None = None) -> Any:  # noqa: B027
        """Complete what was started."""

    def checked_columns(self, actions: Any, env_ids: np.ndarray) -> list[Any]:
        """The actions for these envs, one column per leaf."""
        columns = action_columns(self.definition, actions, len(env_ids))
        if self.strict:
            return strict_columns(self.definition, columns, env_ids, self.buffers.running)
        return columns

    def check_reset_options(self, env_ids: np.ndarray, options: OptionsByEnv) -> None:
        """Raise if an env is sure to refuse these options."""
        self.each("check_options", env_ids, False, values=[each or {} for each in options])

    def play(self, columns: list[Any], env_ids: list[int] | None) -> None:
        """Step every env into the next frame, or some envs in the current one."""
        raise self._refuse("first-ready stepping; use `step`")

    def send(self, actions: Any, env_ids: np.ndarray) -> None:
        """Start a step of some envs, in the current frame."""
        self.play(self.checked_columns(actions, env_ids), env_ids.tolist())
        self._finished = [*self._finished, *env_ids.tolist()]

    def collect(self, timeout: float | None) -> Sequence[int]:
        """The envs that have finished since the last call. May wait a while if there are none."""
        finished, self._finished = self._finished, ()
        return finished

    def forget_sent(self) -> None:
        """After a full reset, nothing is in flight."""
        self._finished = ()

    def run_on_shares(self, function: Callable[["Backend", range], Any]) -> list[Any]:
        """Call `function(backend, env_ids)` wherever a share of the envs lives."""
        return [function(self, range(self.definition.num_envs))]

    def infos(self) -> Info:
        return batch_infos(self.row_infos())

    def final_infos(self) -> Info:
        return batch_sparse_infos(self.row_final_infos(), self.definition.num_rows)

    def row_infos(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        infos = self.buffers.infos
        return infos if rows is None else [infos[row] for row in rows]

    def row_final_infos(self) -> dict[int, Info]:
        return self.buffers.final_infos

    @property
    def environments(self) -> Sequence[Any]:
        return _Handles(self)

    def each(
        self, operation: str, env_ids: np.ndarray, *common: Any, values: Any = None
    ) -> list[Any]:
        """Run a method of `Adapter` for these envs. Each gets `common`, then its own value."""
        raise self._refuse(f"`{operation}`: its envs are out of reach")

    def spread_value(self, name: str, value: Any, count: int) -> Any:
        """One value of `set_attr` as one per env."""
        return [value] * count

    def set_seeds(self, env_ids: np.ndarray, seeds: Sequence[Seeds]) -> None:
        self.each("set_seeds", env_ids, values=seeds)
        self.buffers.seeds_used[env_ids] = 0

    def set_options(self, env_ids: np.ndarray, options: OptionsByEnv) -> None:
        self.each("check_options", env_ids, True, values=options)
        self.each("set_options", env_ids, values=options)

    def snapshot(self) -> Any:
        raise self._refuse("snapshots: only a compiled env declares all of its state")

    def restore(self, snapshot: Any) -> None:
        self.snapshot()

    def _refuse(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"The {self.name!r} back end does not offer {what}.")


class _Handles(Sequence[Any]):
    """Stand-ins for envs that are no Python objects of this process."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __len__(self) -> int:
        return self._backend.definition.num_envs

    def __getitem__(self, env_id: Any) -> Any:
        index = range(len(self))[env_id]
        if isinstance(index, range):
            return [self[i] for i in index]
        return _Handle(self._backend, np.array([index]))


class _Handle:
    def __init__(self, backend: Backend, env_ids: np.ndarray) -> None:
        vars(self).update(_backend=backend, _env_ids=env_ids)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._backend.each("get_attr", self._env_ids, name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._backend.each("set_attr", self._env_ids, name, values=[value])

    def __repr__(self) -> str:
        return f"<env {self._env_ids[0]} of a {self._backend.name} batch>"
