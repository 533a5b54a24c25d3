"""The protocol between a connector and the place where its envs run."""

import abc
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.backends.handles import Handles
from vecconn.core import episodes
from vecconn.core.actions import action_columns, strict_columns
from vecconn.core.buffers import Buffers
from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info, batch_infos, batch_sparse_infos
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.team import Arguments, EnvIds

Options = Mapping[str, Any]
# One entry per env named. Where all are alike, they are one object.
OptionsByEnv = Sequence[Options | None]
NO_IDS = np.zeros(0, np.int64)


class UnsupportedError(NotImplementedError):
    """This back end cannot do what was asked."""


class Backend(abc.ABC):
    """Steps a batch of envs into `buffers`.

    `EnvIds` are Python integers, and a `range` only if they are all the ids.

    Attributes:
        mode: The auto-reset mode, as one of the codes in `episodes`.
        intact: False from when envs start to move until all results are in. An error that leaves
            it True has changed nothing.
        restarted_ids: The envs that were rebuilt in the last step.
        own_buffers: Whether the next frame may be any memory of this process.
        has_infos: False if the envs are known never to give any.
        own_mode: The auto-reset mode of envs that reset themselves. It cannot change.
        seed_limit: If set, only seeds below this are sure to be accepted.
        takes_seed_lists: False if a reset takes only one integer.
        is_remote: Whether a step crosses a network, so that `run_on_shares` pays.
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
    own_mode: AutoresetMode | None = None
    seed_limit: int | None = None
    takes_seed_lists = True
    is_remote = False
    _finished: Sequence[int] = ()

    @cached_property
    def everyone(self) -> np.ndarray:
        """All env ids."""
        return np.arange(self.definition.num_envs)

    @abc.abstractmethod
    def step(self, actions: Any) -> None:
        """Check the actions, then step every env."""

    @abc.abstractmethod
    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        """Reset these envs, in the current frame."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the envs."""

    def check_mode(self, mode: int) -> None:
        """Raise if this auto-reset mode is out of reach."""
        if self.own_mode not in (None, episodes.MODES[mode]):
            raise self._refuse(f"another auto-reset mode than it was made with, {self.own_mode}")

    def as_array(self, env_ids: EnvIds) -> np.ndarray:
        return self.everyone if type(env_ids) is range else np.asarray(env_ids, np.int64)

    def start_step(self, actions: Any) -> None:
        """A step that `wait` completes."""
        self.step(actions)

    def start_reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None
    ) -> None:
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

    def check_reset_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:  # noqa: B027
        """Raise if an env is sure to refuse these options."""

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
        """By row, the infos that a same-step reset replaced. Empty ones may be left out."""
        return self.buffers.final_infos

    @property
    def environments(self) -> Sequence[Any]:
        return Handles(self)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        raise self._refuse(f"`{name}`: its envs are out of reach")

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        raise self._refuse(f"`{name}`: its envs are out of reach")

    def spread_value(self, name: str, value: Any, count: int) -> Any:
        """One value of `set_attr` as one per env."""
        return [value] * count

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        found = []
        for env in env_ids:
            try:
                found.append(bool(self.get_attr([env], name)))
            except AttributeError:
                found.append(False)
        return found

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        """Whether each env declares an option field of this name."""
        return [False] * len(env_ids)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return [False] * len(env_ids)

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        """Options that last, from each env's next reset."""
        raise self._refuse("`set_options`: its envs are out of reach")

    def clear_options(self, env_ids: EnvIds) -> None:  # noqa: B027
        """Forget what `set_options` gave, where it has not become a field's value."""

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        raise self._refuse("`set_seeds`: its envs are out of reach")

    def snapshot(self) -> Any:
        raise self._refuse("snapshots: only a compiled env declares all of its state")

    def restore(self, snapshot: Any) -> None:
        self.snapshot()

    def __getstate__(self) -> Any:
        raise self._refuse("copies or pickles. Use 'sync', or a compiled batch's `snapshot`")

    def _refuse(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"The {self.name!r} back end does not offer {what}.")
