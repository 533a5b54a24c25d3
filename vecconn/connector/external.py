"""A connector that a trainer in another process drives."""

import abc
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from vecconn.backends.base import Backend, FailedPartWay
from vecconn.connector.base import Connector
from vecconn.connector.phase import Phase
from vecconn.connector.state import InitialState, TrainingState
from vecconn.connector.updates import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep
from vecconn.core.definition import TrainingDefinition
from vecconn.core.schedule import OptionsByEnv

Request = TypeVar("Request", TrainingStep, TrainingReset)
# How long one `tick` waits, so that its caller can stop or do other work.
_TICK_SECONDS = 0.1


class Transport(abc.ABC):
    """Carries one trainer's conversation at a time. Every update gets `answer` or `refuse`."""

    @property
    @abc.abstractmethod
    def address(self) -> str:
        """Where trainers connect."""

    @abc.abstractmethod
    def open(self, connector: "ExternalConnector") -> None:
        """Start listening."""

    @abc.abstractmethod
    def accept(self, timeout: float) -> Any:
        """Wait for a trainer. Returns the auto-reset mode that it asks for, or None."""

    @abc.abstractmethod
    def receive(self, timeout: float) -> StateUpdate | None:
        """Wait for the trainer's next update."""

    @abc.abstractmethod
    def answer(self, state: TrainingState | None, initial_state: InitialState | None) -> None:
        """Send the results of the update."""

    @abc.abstractmethod
    def refuse(self, error: Exception, moved: bool) -> None:
        """Tell the trainer why its update failed, and whether any env moved."""

    @abc.abstractmethod
    def hang_up(self) -> None:
        """End the conversation, so that another trainer may start."""

    @abc.abstractmethod
    def close(self) -> None:
        """Stop listening."""


class ExternalConnector(Connector):
    """Serves envs to one trainer after another.

    Args:
        environments: As for `Connector`.
        transport: How trainers are reached, such as the gRPC server that `make_server` uses.
        timeout: A trainer that sends no update for this many seconds is dropped: the status
            becomes `ERROR`, and the next trainer may start.

    Attributes:
        last_error: Why the status last became `ERROR`.
    """

    def __init__(
        self,
        environments: Iterable[Any] | Backend,
        transport: Transport,
        timeout: float = 30.0,
        max_episode_steps: int | None = None,
    ) -> None:
        self.transport, self.timeout = transport, timeout
        self.last_error: Exception | None = None
        self._heard = 0.0
        self._replaced: dict[str, tuple[object, ...]] | None = None
        fixed = environments.traits.fixed_mode if isinstance(environments, Backend) else None
        super().__init__(environments, fixed or "SameStep", max_episode_steps)

    def initialize(self, definition: TrainingDefinition) -> None:
        if not self.timeout > 0:
            raise ValueError(f"`timeout` must be positive seconds, got {self.timeout!r}.")
        self.transport.open(self)

    def check_for_start(self) -> bool:
        mode = self.transport.accept(_TICK_SECONDS)
        if mode is not None:
            self.autoreset_mode, self._heard = mode, time.monotonic()
        return mode is not None

    def resolve_update(self) -> StateUpdate | None:
        update = self.transport.receive(min(_TICK_SECONDS, self.timeout))
        if update is None and time.monotonic() - self._heard > self.timeout:
            self.last_error = TimeoutError(f"The trainer sent no update for {self.timeout} s.")
            return StateUpdate(status=ConnectorStatus.ERROR)
        if update is not None and update.status is ConnectorStatus.ERROR:
            self.last_error = ConnectionError("The trainer reported an error, or has gone.")
        return update

    def submit_state(self, state: TrainingState) -> None:
        self._answer(state, None)

    def submit_initial_state(self, initial_state: InitialState) -> None:
        self._answer(None, initial_state)

    def submit_state_with_initial_state(
        self, state: TrainingState, initial_state: InitialState
    ) -> None:
        self._answer(state, initial_state)

    def _answer(self, state: TrainingState | None, initial_state: InitialState | None) -> None:
        try:
            self.transport.answer(state, initial_state)
        except Exception as error:  # The trainer will never see that the envs have moved.
            self._fail(FailedPartWay(error))
        self._heard = time.monotonic()

    def handle_step(self, step: TrainingStep) -> TrainingState:
        return self._handle(super().handle_step, step)

    def handle_reset(self, reset: TrainingReset) -> TrainingState:
        """A trainer's options last until it changes them, but not into the next trainer's turn."""
        return self._handle(self._apply_reset, reset)

    def _apply_reset(self, reset: TrainingReset) -> TrainingState:
        env_ids, seeds, options = self._reset_arguments(reset.seeds, reset.options, reset.env_ids)
        if self.first_step and self._replaced is not None:
            self._forget_options(self._replaced)
        if options and any(options):
            self._note_options(options)
            self._guarded(self._scheduling.set_options, env_ids, [each or {} for each in options])
        return self._reset(env_ids, seeds, None)

    def _note_options(self, options: OptionsByEnv) -> None:
        """A vecconn env keeps its options in fields, so only their old values can undo them."""
        self._replaced = replaced = self._replaced or {}
        fields = self.backend.traits.option_fields
        named = {fields[name] for each in options for name in each or () if name in fields}
        for name in named - replaced.keys():
            replaced[name] = self.look_up(name, None, None)

    def _forget_options(self, replaced: dict[str, tuple[object, ...]]) -> None:
        self._guarded(self._scheduling.clear_options, self._everyone)
        for name, values in replaced.items():
            self._assign(name, None, values)
        self._replaced = None

    def _handle(
        self, handler: Callable[[Request], TrainingState], request: Request
    ) -> TrainingState:
        """A failure goes to the trainer. The server lives on."""
        try:
            return handler(request)
        except Exception as error:
            self.last_error = error
            self.transport.refuse(error, not self.is_running)
            return self.training_state

    def _fail(self, failure: FailedPartWay) -> NoReturn:
        if isinstance(failure.error, Exception):
            self.last_error = failure.error  # Before the callbacks run.
        super()._fail(failure)

    def tick(self) -> tuple[TrainingState, InitialState]:
        if self.status is ConnectorStatus.ERROR:
            self.set_status(ConnectorStatus.NOT_STARTED)
        was_running = self.is_running
        result = super().tick()
        if not self.is_running and (was_running or self._heard):
            self._heard = 0.0
            self.transport.hang_up()
        return result

    def serve(self, stop: threading.Event | None = None) -> None:
        """Take turns until `stop` is set, or for ever."""
        while not (stop and stop.is_set()):
            self.tick()

    def close(self) -> None:
        if self._phase is not Phase.CLOSED:
            self.transport.close()
        super().close()
