"""What a back end may offer besides `step`, `reset` and `close`. It inherits those that it does.

`missing` is what a user is told that a back end lacks.
"""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from vecconn.backends.base import Backend, UnsupportedError, unsupported
from vecconn.backends.snapshot import Snapshot
from vecconn.core.actions import Columns, checked_columns
from vecconn.core.buffers import Frame
from vecconn.core.definition import EnvIds
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.env_list import Arguments


class Optional(abc.ABC):
    missing: ClassVar[str]


Offered = TypeVar("Offered", bound=Optional)
Result = TypeVar("Result")


class _Missing:
    def __init__(self, error: UnsupportedError) -> None:
        self._message = str(error)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(self._message)


def offered(backend: Backend, protocol: Callable[..., Offered]) -> Offered:
    """The back end, if it has this protocol; else a stand-in that refuses any use."""
    assert isinstance(protocol, type)
    assert issubclass(protocol, Optional)
    found = (
        backend
        if isinstance(backend, protocol)
        else _Missing(unsupported(backend, protocol.missing))
    )
    return cast(Offered, found)


class Attributes(Optional):
    """Reaches into the envs."""

    missing = "attributes or calls: its envs are out of reach"

    @abc.abstractmethod
    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]: ...

    @abc.abstractmethod
    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None: ...

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        found = []
        for env in env_ids:
            try:
                self.get_attr([env], name)
                found.append(True)
            except AttributeError:
                found.append(False)
        return found

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return [False] * len(env_ids)


class Scheduling(Optional):
    """Keeps a `Schedule`, and follows it at each reset."""

    missing = "`set_seeds` or `set_options`: its envs are out of reach"

    @abc.abstractmethod
    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None: ...

    @abc.abstractmethod
    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None: ...

    @abc.abstractmethod
    def clear_options(self, env_ids: EnvIds) -> None:
        """Forget what `set_options` gave, where it has not become a field's value."""


class Snapshots(Optional):
    missing = "snapshots: only a compiled env declares all of its state"

    @abc.abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abc.abstractmethod
    def restore(self, snapshot: Snapshot) -> None: ...


class FirstReady(Optional):
    """Steps some envs, in `buffers.frame`, while others may be under way."""

    missing = "first-ready stepping; use `step`"

    @abc.abstractmethod
    def send(self, actions: object, env_ids: np.ndarray) -> list[int]:
        """Start their step. Returns those that have finished it already."""

    def collect(self, timeout: float | None) -> list[int]:
        """The others that have finished since the last call. May wait a while if there are none."""
        return []


class NonBlocking(Optional):
    """Starts a request, and leaves the caller free until `wait`."""

    missing = "calls that return at once"

    @abc.abstractmethod
    def start_step(self, actions: object, frame: Frame) -> None: ...

    @abc.abstractmethod
    def start_reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None
    ) -> None: ...

    @abc.abstractmethod
    def start_call(self, env_ids: EnvIds, name: str, arguments: Arguments) -> None: ...

    @abc.abstractmethod
    def wait(self, timeout: float | None) -> list[object]:
        """Complete the request. Returns the values of a call."""


class LocalBackend(Backend, Attributes, Scheduling, FirstReady):
    """Envs in this process. A worker runs one of these over its share."""

    @abc.abstractmethod
    def play(self, columns: Columns, frame: Frame, env_ids: list[int] | None) -> None:
        """Step these envs, or all, with actions that have been checked."""

    def check_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        """Raise if an env is sure to refuse these options in a reset."""

    def send(self, actions: object, env_ids: np.ndarray) -> list[int]:
        columns = checked_columns(self.buffers, actions, env_ids, self.traits.checks_actions)
        self.play(columns, self.buffers.frame, env_ids.tolist())
        return env_ids.tolist()


class Stepper(NamedTuple):
    """`function(words_address, address of a row of blocks, first, stop)` steps up to 512 envs.

    It is a C function, which returns 0 unless an env has failed. Each thread takes its own row.
    """

    function: int
    words_address: int
    blocks: np.ndarray


class InfoColumns(NamedTuple):
    """Where a declared info is, and the masks of the rows that gave it."""

    values: np.ndarray
    given: np.ndarray
    final_values: np.ndarray
    final_given: np.ndarray


class Lending(Optional):
    """Envs that a trainer's compiled loop can step, with no return to Python in between.

    Attributes:
        action_columns: Where that loop writes the actions, which must be valid.
        info_columns: By key.
    """

    missing = "steps from compiled code"
    action_columns: list[np.ndarray]
    info_columns: dict[str, InfoColumns]

    @abc.abstractmethod
    def limit_threads(self, limit: int) -> None:
        """Step on no more threads than this."""

    @abc.abstractmethod
    def can_lend(self) -> bool:
        """False while Python has a part in each step."""

    @abc.abstractmethod
    def lend(self, threads: int, play: Callable[[Stepper], None]) -> None:
        """`play` must step all envs equally often. They write into `buffers.frame`."""


class Share(NamedTuple):
    """Some envs of a batch, where they live. `kept` is the caller's, from one call to the next."""

    backend: LocalBackend
    env_ids: range
    kept: dict[str, object]


class Remote(Optional):
    """Envs across a network, where it pays to send the work to them."""

    missing = "work on other machines"

    @abc.abstractmethod
    def run_on_shares(self, function: Callable[[Share], Result]) -> list[Result | None]:
        """The function may step its envs. A share whose worker was restarted gives None."""
