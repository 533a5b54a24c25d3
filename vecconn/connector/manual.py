"""The connector that the caller drives."""

import numbers
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import TimeoutError
from typing import Any

import numpy as np
from gymnasium import error
from gymnasium.vector import AutoresetMode

from vecconn.backends.base import Backend
from vecconn.backends.protocols import (
    Attributes,
    FirstReady,
    Lending,
    NonBlocking,
    Remote,
    Result,
    Share,
    Snapshots,
    Stepper,
    offered,
)
from vecconn.backends.snapshot import Snapshot
from vecconn.connector.base import Connector
from vecconn.connector.phase import READY, WAITING, Pending, Phase, refusal
from vecconn.connector.state import TrainingState, gather
from vecconn.core.arguments import options_by_env, positive_integer
from vecconn.core.html import connector_html
from vecconn.core.seeding import expand_seeds

_PENDING_STEP = Pending("step", READY)


class ManualConnector(Connector):
    """A batch of envs that you reset and step yourself, on the engine's own buffers."""

    def __init__(
        self,
        environments: Iterable[Any] | Backend,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        super().__init__(environments, autoreset_mode, max_episode_steps)
        self._workers = self.backend if isinstance(self.backend, NonBlocking) else None
        self._first_ready = offered(self.backend, FirstReady)
        # While `IN_FLIGHT`: the envs sent and not yet received, and those of them that are ready.
        self._in_flight: set[int] = set()
        self._ready: deque[int] = deque()

    def check_for_start(self) -> bool:
        return False

    def resolve_update(self) -> None:
        return None

    def reset(self, seed: Any = None, options: Any = None, env_ids: Any = None) -> TrainingState:
        """Reset all envs, or those in `env_ids`, and return the whole batch.

        Args:
            seed: An integer, which gives env i `seed + i`, or one entry per env named.
            options: One dict, or one per env named. They hold for this episode only.
            env_ids: The envs to reset. The others are not touched.
        """
        return self._reset(*self._reset_arguments(seed, options, env_ids))

    step = Connector._step

    def resume(self) -> TrainingState:
        """Go on from where the back end stands, after another connector has reset or stepped it."""
        self._check_open()
        self._view_buffers()
        return self._submit_reset(())

    # Requests that `wait` completes. A back end that has no workers does the work at once.

    @property
    def pending(self) -> str | None:
        """What has been started and not completed: "step", "reset", "call" or None."""
        return self._pending.kind if self._phase is WAITING else None

    def step_async(self, actions: Any) -> None:
        """Start a step. `wait` completes it."""
        self._check_ready()
        start = self._workers.start_step if self._workers else self.backend.step
        self._guarded(start, actions, self.backend.buffers.spare_frame())
        self._wait_for(_PENDING_STEP)

    def reset_async(self, seed: Any = None, options: Any = None, env_ids: Any = None) -> None:
        """Start a reset. `wait` completes it."""
        ids, seeds, by_env = self._reset_arguments(seed, options, env_ids)
        start = self._workers.start_reset if self._workers else self.backend.reset
        self._guarded(start, ids, seeds, by_env)
        before = self._pending.before if self._phase is WAITING else self._phase
        self._wait_for(Pending("reset", before, ids))

    def call_async(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> None:
        """Start a `call` on workers. `call_wait` completes it."""
        ids, workers = self._idle_ids(indices), offered(self.backend, NonBlocking)
        self._guarded(workers.start_call, ids, name, (args, kwargs))
        self._wait_for(Pending("call", self._phase))

    def _wait_for(self, pending: Pending) -> None:
        self._pending = pending
        self._phase = WAITING

    def wait(self, timeout: float | None = None) -> TrainingState:
        """Complete the step or reset that was started. A time-out is a failure."""
        if self._phase is not WAITING or self._pending.kind == "call":
            self._check_open()
            raise error.NoAsyncCallError("Call `step_async` or `reset_async` first.", "step")
        self._complete(timeout)
        if self._pending.kind == "reset":
            return self._submit_reset(self._pending.env_ids)
        is_first = self.backend.buffers.frame is self._first.frame
        return self._submit_step(self._first if is_first else self._second)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Complete the call that was started."""
        self._check_open()
        if self.pending != "call":
            raise error.NoAsyncCallError("Call `call_async` first.", "call")
        return tuple(self._complete(timeout))

    def _complete(self, timeout: float | None) -> list[object]:
        self._phase = self._pending.before
        return self._guarded(self._workers.wait, timeout) if self._workers else []

    def _check_ready(self) -> None:
        if self._phase is not READY:
            raise refusal(self._phase)

    # First-ready stepping.

    def send(self, actions: Any, env_ids: Any = None) -> None:
        """Start a step of some envs, with their actions in that order. See `recv`."""
        if self._phase is not Phase.IN_FLIGHT:
            self._check_ready()
            self._in_flight, self._ready = set(), deque()
        ids = self._env_ids(env_ids, unique=True)
        if not self._in_flight.isdisjoint(ids):
            busy = sorted(self._in_flight.intersection(ids))
            raise error.AlreadyPendingCallError(
                f"Envs {busy} are in flight. Send to an env only after `recv` has returned it.",
                "send",
            )
        if len(ids):
            named = self.training_definition.id_array(ids)
            self._ready.extend(self._guarded(self._first_ready.send, actions, named))
            self._in_flight.update(ids)
            if self._phase is not Phase.IN_FLIGHT:
                self._enter(Phase.IN_FLIGHT)

    def recv(self, batch_size: int | None = None, timeout: float | None = None) -> TrainingState:
        """The results of the first `batch_size` envs to finish, or of all that are in flight.

        The state is a copy. Its rows follow its `env_ids`, which are in the order of finishing,
        so that no env starves. After a time-out the envs are still in flight.
        """
        if self._phase is Phase.IN_FLIGHT:
            flying = len(self._in_flight)
        else:
            self._check_ready()
            flying = 0
        count = flying if batch_size is None else positive_integer("batch_size", batch_size)
        if not 0 < count <= flying:
            raise ValueError(
                f"Cannot receive {count or 'any'}: {flying} envs are in flight. `send` first."
            )
        deadline = None if timeout is None else time.monotonic() + timeout
        while len(self._ready) < count:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            finished = self._guarded(self._first_ready.collect, left)
            if not finished and left == 0.0:
                raise TimeoutError(f"The call to `recv` has timed out after {timeout} second(s).")
            self._ready.extend(finished)
        env_ids = [self._ready.popleft() for _ in range(count)]
        self._in_flight.difference_update(env_ids)
        if not self._in_flight:
            self._enter(READY)
        buffers = self.backend.buffers
        return gather(buffers, self.backend.infos, buffers.frame, np.array(env_ids))

    def run_on_shares(self, function: Callable[[Share], Result]) -> list[Result | None]:
        """Call a function on each remote share of the envs, which it may step."""
        self._check_ready()
        return self._guarded(offered(self.backend, Remote).run_on_shares, function)

    def lend(self, threads: int, play: Callable[[Stepper], None]) -> None:
        """Let a trainer's compiled loop step the envs. The hooks see only its last step."""
        self._check_ready()
        self._guarded(offered(self.backend, Lending).lend, threads, play)
        self._submit_step(self.training_state)

    # Attributes.

    def call(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or of those in `indices`. Anything else is just read."""
        return self.look_up(name, indices, (args, kwargs))

    def get_attr(self, name: str, indices: Any = None) -> tuple[Any, ...]:
        """An attribute of each env, looked up through wrappers. Methods are not called."""
        return self.look_up(name, indices, None)

    def set_attr(self, name: str, values: Any, indices: Any = None) -> None:
        """Set an attribute at once, for good.

        A list or a tuple gives one value per env. So does an array that has a row for each env,
        if the attribute holds a number or an array with one axis fewer. Anything else goes to all.
        """
        if not isinstance(values, (list, tuple)):
            ids = self._idle_ids(indices)
            if not (isinstance(values, np.ndarray) and self._is_per_env(name, values, ids)):
                values = [values] * len(ids)
        self._assign(name, indices, values)

    def _is_per_env(self, name: str, values: np.ndarray, env_ids: Sequence[int]) -> bool:
        if not (values.ndim and len(env_ids) and self.has_attr(name, env_ids[:1])[0]):
            return False
        (held,) = self.get_attr(name, env_ids[:1])
        is_numeric = isinstance(held, numbers.Number | np.bool_ | np.ndarray)
        return is_numeric and values.shape[0] == len(env_ids) and values.ndim == np.ndim(held) + 1

    def has_attr(self, name: str, indices: Any = None) -> tuple[bool, ...]:
        """Whether each env has an attribute. One that is out of reach has none."""
        ids = self._idle_ids(indices)
        if not isinstance(self.backend, Attributes):
            return (False,) * len(ids)
        return tuple(self._guarded(self.backend.has_attr, ids, name))

    def is_wrapped(self, wrapper: type, indices: Any = None) -> tuple[bool, ...]:
        """Whether each env has a wrapper of this class."""
        ids = self._idle_ids(indices)
        if not isinstance(self.backend, Attributes):
            return (False,) * len(ids)
        return tuple(self._guarded(self.backend.is_wrapped, ids, wrapper))

    def render(self, indices: Any = None) -> tuple[Any, ...]:
        """One frame per env."""
        return self.call("render", indices=indices)

    def state(self) -> np.ndarray:
        """The global state of each world, for centralised critics."""
        return np.stack(self.call("state"))

    # The schedule.

    def set_options(self, options: Any, env_ids: Any = None) -> None:
        """Set options that last, from each env's next reset. One dict, or one per env."""
        ids = self._idle_ids(env_ids, unique=True)
        by_env = [each or {} for each in options_by_env(options, len(ids))]
        self._guarded(self._scheduling.set_options, ids, by_env)

    def set_seeds(self, seeds: Sequence[Sequence[int | None]], env_ids: Any = None) -> None:
        """Give each env a list of episode seeds.

        Each later reset that has no seed of its own, auto-resets included, takes the next one.
        After the last, the env's stream goes on.
        """
        ids = self._idle_ids(env_ids, unique=True)
        if np.isscalar(seeds) or len(seeds) != len(ids) or any(map(np.isscalar, seeds)):
            raise ValueError(f"Give {len(ids)} lists of seeds, one per env, got {seeds!r}.")
        checked = [expand_seeds(each, range(len(each))) for each in seeds]
        self._guarded(self._scheduling.set_seeds, ids, checked)

    # Snapshots.

    def snapshot(self) -> Snapshot:
        """Everything needed to go on from here exactly. For compiled envs."""
        self._check_ready()
        return offered(self.backend, Snapshots).snapshot()

    def restore(self, snapshot: Snapshot) -> TrainingState:
        """Go back to a snapshot of a batch like this one."""
        self._check_open()
        offered(self.backend, Snapshots).restore(snapshot)
        return self._submit_reset(())

    def _repr_html_(self) -> str:
        return connector_html(repr(self), self.training_definition)
