"""The connector that the caller drives."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import TimeoutError
from typing import Any

import numpy as np
from gymnasium import error

from vecconn.backends.snapshot import Snapshot
from vecconn.connector.base import Connector
from vecconn.connector.state import TrainingState, gather
from vecconn.core.arguments import options_by_env, positive_integer
from vecconn.core.html import connector_html
from vecconn.core.seeding import expand_seeds
from vecconn.environment.adapters.team import Arguments, EnvIds


class ManualConnector(Connector):
    """A batch of envs that you reset and step yourself, on the engine's own buffers."""

    _paused = False
    _resetting: EnvIds | None = None

    def __init__(self, *args: Any, **keywords: Any) -> None:
        # First-ready stepping: envs sent and not yet received, and those of them that are ready.
        self._in_flight: set[int] = set()
        self._ready: deque[int] = deque()
        super().__init__(*args, **keywords)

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
        return self._reset(seed, options, env_ids)

    step = Connector._step
    """`step(actions)` steps every env, with one action a row, and returns the `TrainingState`."""

    def step_async(self, actions: Any) -> None:
        """Start a step. `wait` completes it."""
        if not self._can_step:
            self._refuse_step()
        self._guarded(self.backend.start_step, actions)
        self._pause()

    def reset_async(self, seed: Any = None, options: Any = None, env_ids: Any = None) -> None:
        """Start a reset. `wait` completes it."""
        arguments = self._reset_arguments(seed, options, env_ids)
        self._guarded(self.backend.start_reset, *arguments)
        self._pause()
        self._resetting = arguments[0]

    def wait(self, timeout: float | None = None) -> TrainingState:
        """Complete the step or reset that was started. A time-out is a failure."""
        self._check_open()
        if not self._paused or self._in_flight:
            raise error.NoAsyncCallError("Call `step_async` or `reset_async` first.", "step")
        env_ids, self._resetting, self._paused = self._resetting, None, False
        self._can_step = self.is_running
        self._guarded(self.backend.wait, timeout)
        return self._submit_step() if env_ids is None else self._submit_reset(env_ids)

    def send(self, actions: Any, env_ids: Any = None) -> None:
        """Start a step of some envs, with their actions in that order. See `recv`."""
        if not (self._can_step or (self._in_flight and self.is_running)):
            self._refuse_step()
        ids = self._env_ids(env_ids, unique=True)
        if not self._in_flight.isdisjoint(ids):
            busy = sorted(self._in_flight.intersection(ids))
            raise error.AlreadyPendingCallError(
                f"Envs {busy} are in flight. Send to an env only after `recv` has returned it.",
                "send",
            )
        if len(ids):
            self._guarded(self.backend.send, actions, self.backend.as_array(ids))
            self._in_flight.update(ids)
            self._pause()

    def recv(self, batch_size: int | None = None, timeout: float | None = None) -> TrainingState:
        """The results of the first `batch_size` envs to finish, or of all that are in flight.

        The state is a copy. Its rows follow its `env_ids`, which are in the order of finishing,
        so that no env starves. After a time-out the envs are still in flight.
        """
        if not self.is_running:
            self._refuse_step()
        flying = len(self._in_flight)
        count = flying if batch_size is None else positive_integer("batch_size", batch_size)
        if not 0 < count <= flying:
            raise ValueError(
                f"Cannot receive {count or 'any'}: {flying} envs are in flight. `send` first."
            )
        deadline = None if timeout is None else time.monotonic() + timeout
        while len(self._ready) < count:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            finished = self._guarded(self.backend.collect, left)
            if not finished and left == 0.0:
                raise TimeoutError(f"The call to `recv` has timed out after {timeout} second(s).")
            self._ready.extend(finished)
        env_ids = [self._ready.popleft() for _ in range(count)]
        self._in_flight.difference_update(env_ids)
        if not self._in_flight:
            self._paused, self._can_step = False, True
        return gather(self.backend, self._buffers.frame, np.array(env_ids))

    def _pause(self) -> None:
        self._paused, self._can_step = True, False

    def _refuse_step(self) -> None:
        self._check_idle()
        super()._refuse_step()

    def _check_idle(self) -> None:
        self._check_open()
        if self._paused and self.is_running:
            finish = "recv" if self._in_flight else "wait"
            raise error.AlreadyPendingCallError(
                f"Envs are in flight. Call `{finish}` first.", "step"
            )

    def _submit_reset(self, env_ids: EnvIds) -> TrainingState:
        if self._paused:
            self._paused, self._resetting = False, None
            self._in_flight.clear()
            self._ready.clear()
            self.backend.forget_sent()
        return Connector._submit_reset(self, env_ids)

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """A method of the back end that moves no env."""
        self._check_idle()
        return self._guarded(method, *arguments)

    def _look_up(self, name: str, indices: Any, arguments: Arguments) -> tuple[Any, ...]:
        # `_ask`, spelt out: its calls would cost more than the look-up in a small batch.
        if self._paused or self._released:
            self._check_idle()
        ids = self._everyone if indices is None else self._env_ids(indices)
        try:
            return tuple(self.backend.get_attr(ids, name, arguments))
        except BaseException:
            self._note_failure()
            raise

    def call(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or of those in `indices`. Anything else is just read."""
        return self._look_up(name, indices, (args, kwargs))

    def get_attr(self, name: str, indices: Any = None) -> tuple[Any, ...]:
        """An attribute of each env, looked up through wrappers. Methods are not called."""
        return self._look_up(name, indices, None)

    def set_attr(self, name: str, values: Any, indices: Any = None) -> None:
        """Set an attribute at once, for good. A list or tuple gives one value per env."""
        if self._paused or self._released:
            self._check_idle()
        ids = self._everyone if indices is None else self._env_ids(indices)
        if not isinstance(values, (list, tuple)):
            values = self.backend.spread_value(name, values, len(ids))
        if len(values) != len(ids):
            raise ValueError(
                "Values must be a list or tuple with length equal to the number of environments. "
                f"Got `{len(values)}` values for {len(ids)} environments."
            )
        try:
            self.backend.set_attr(ids, name, values)
        except BaseException:
            self._note_failure()
            raise

    def set_options(self, options: Any, env_ids: Any = None) -> None:
        """Set options that last, from each env's next reset. One dict, or one per env."""
        ids = self._env_ids(env_ids, unique=True)
        by_env = [each or {} for each in options_by_env(options, len(ids))]
        self._ask(self.backend.set_options, ids, by_env)

    def set_seeds(self, seeds: Sequence[Sequence[int | None]], env_ids: Any = None) -> None:
        """Give each env a list of episode seeds.

        Each later reset that has no seed of its own, auto-resets included, takes the next one.
        After the last, the env's stream goes on.
        """
        ids = self._env_ids(env_ids, unique=True)
        if np.isscalar(seeds) or len(seeds) != len(ids) or any(map(np.isscalar, seeds)):
            raise ValueError(f"Give {len(ids)} lists of seeds, one per env, got {seeds!r}.")
        checked = [expand_seeds(each, range(len(each))) for each in seeds]
        self._ask(self.backend.set_seeds, ids, checked)

    def render(self, indices: Any = None) -> tuple[Any, ...]:
        """One frame per env."""
        return self.call("render", indices=indices)

    def state(self) -> np.ndarray:
        """The global state of each world, for centralised critics."""
        return np.stack(self.call("state"))

    def snapshot(self) -> Snapshot:
        """Everything needed to go on from here exactly. For compiled envs."""
        if not self._can_step:
            self._refuse_step()
        return self.backend.snapshot()

    def restore(self, snapshot: Snapshot) -> TrainingState:
        """Go back to a snapshot of a batch like this one."""
        self._check_open()
        self.backend.restore(snapshot)
        return self._submit_reset(())

    def _repr_html_(self) -> str:
        return connector_html(repr(self), self.training_definition)
