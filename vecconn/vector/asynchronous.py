"""The drop-in for Gymnasium's `AsyncVectorEnv`."""

from collections.abc import Callable, Iterable
from typing import Any

from gymnasium import error, logger
from gymnasium.vector import AutoresetMode

from vecconn.backends.specs import PythonSpec
from vecconn.backends.workers.processes import ProcessPool
from vecconn.connector.manual import ManualConnector
from vecconn.connector.updates import ConnectorStatus
from vecconn.core.arguments import check_time_limit, parse_mode
from vecconn.core.infos import Info
from vecconn.vector.base import (
    ConnectorVectorEnv,
    ObservationMode,
    StepResult,
    check_observation_mode,
)


class AsyncVectorEnv(ConnectorVectorEnv):
    """Runs envs in worker processes, which write their results into shared memory.

    Args:
        env_fns: Factories of Gymnasium, PettingZoo or vecconn envs.
        shared_memory: If False, everything travels through pipes.
        copy: Whether observations are copied. Everything else is always new.
        context: "fork", "forkserver" or "spawn"; by default Python's choice.
        daemon: Whether workers are daemons, which cannot start processes of their own.
        worker: Not supported: it exposes Gymnasium's pipe protocol.
        observation_mode: As for `SyncVectorEnv`.
        autoreset_mode: When a finished env is reset.
        max_concurrency: The most workers that may step or reset at once.
        num_workers: The processes to pack the envs onto, or "auto" for one a CPU. By default each
            env has its own, since some simulators keep global state.
        max_restarts: How many times in all a crashed or hung worker is rebuilt.
        step_timeout: The seconds after which a worker counts as hung. No limit by default.
        max_episode_steps: A time limit that the engine applies.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        *,
        num_workers: int | str | None = None,
        max_restarts: int = 0,
        step_timeout: float | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        if worker is not None:
            raise ValueError(
                "A custom `worker` speaks Gymnasium's pipe protocol, which vecconn does not use. "
                "Move its logic into a wrapper, or keep gymnasium.vector.AsyncVectorEnv."
            )
        check_observation_mode(observation_mode)
        mode = parse_mode(autoreset_mode)
        self.env_fns, self.shared_memory, self.worker = list(env_fns), shared_memory, worker
        self.context, self.daemon, self.max_concurrency = context, daemon, max_concurrency
        self._pool = ProcessPool(
            PythonSpec(self.env_fns, check_time_limit(max_episode_steps), total=len(self.env_fns)),
            num_workers=num_workers,
            max_restarts=max_restarts,
            step_timeout=step_timeout,
            shared_memory=shared_memory,
            context=context,
            daemon=daemon,
            max_concurrency=max_concurrency,
        )
        super().__init__(ManualConnector(self._pool, mode), copy, observation_mode)

    @property
    def processes(self) -> list[Any]:
        """The worker processes."""
        return [worker.process for worker in self._pool.workers]

    def _check_idle(self, name: str) -> None:
        """In Gymnasium's words."""
        if pending := self.connector.pending:
            raise error.AlreadyPendingCallError(
                f"Calling `{name}` while waiting for a pending call to `{pending}` to complete"
                + ("" if name == "reset_async" else "."),
                pending,
            )

    def _check_pending(self, name: str) -> None:
        is_closed = self.connector.status is ConnectorStatus.CLOSED  # The connector says so itself.
        if self.connector.pending != name and not is_closed:
            raise error.NoAsyncCallError(
                f"Calling `{name}_wait` without any prior call to `{name}_async`.", name
            )

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        self._check_idle("reset_async")
        return super().reset(seed=seed, options=options)

    def step(self, actions: Any) -> StepResult:
        self._check_idle("step_async")
        return super().step(actions)

    def reset_async(self, seed: Any = None, options: Any = None) -> None:
        """Start a reset."""
        self._check_idle("reset_async")
        self.connector.reset_async(*self._reset_arguments(seed, options))

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, Info]:
        """Complete the reset, or raise `multiprocessing.TimeoutError`."""
        self._check_pending("reset")
        return self._reset_result(self.connector.wait(timeout))

    def step_async(self, actions: Any) -> None:
        """Start a step. Returns at once."""
        self._check_idle("step_async")
        if self._disabled:
            self._check_playing()
        self.connector.step_async(actions)

    def step_wait(self, timeout: float | None = None) -> StepResult:
        """Complete the step, or raise `multiprocessing.TimeoutError`; then `reset` is needed."""
        self._check_pending("step")
        return self._step_result(self.connector.wait(timeout))

    def call(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        self.call_async(name, *args, indices=indices, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> None:
        """Start a `call`."""
        self._check_idle("call_async")
        if name in ("reset", "step", "close"):
            raise ValueError(
                f"Trying to call function `{name}` with `call`, use `{name}` directly instead."
            )
        self.connector.call_async(name, *args, indices=indices, **kwargs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Complete the call, or raise `multiprocessing.TimeoutError`."""
        self._check_pending("call")
        return self.connector.call_wait(timeout)

    def get_attr(self, name: str, indices: Any = None) -> tuple[Any, ...]:
        return self.call(name, indices=indices)

    def set_attr(self, name: str, values: Any, indices: Any = None) -> None:
        self._check_idle("set_attr")
        super().set_attr(name, values, indices)

    def close_extras(
        self, timeout: float | None = None, terminate: bool = False, **kwargs: Any
    ) -> None:
        """Close the envs. Workers are killed after `timeout`, or at once if `terminate`."""
        if pending := self.connector.pending:
            logger.warn(
                f"Calling `close` while waiting for a pending call to `{pending}` to complete."
            )
        self._pool.close_timeout = 0 if terminate else timeout
        self.connector.close()
