"""The abstract connector: status, callbacks, and one turn of the exchange with a trainer."""

import abc
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import error
from gymnasium.vector import AutoresetMode

from vecconn.backends.base import NO_IDS, Backend
from vecconn.backends.serial import SerialBackend, build_adapters
from vecconn.connector.state import InitialState, LiveState, TrainingState
from vecconn.connector.updates import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep
from vecconn.core import episodes
from vecconn.core.arguments import check_env_ids, check_time_limit, options_by_env, parse_mode
from vecconn.core.definition import AgentGroup, TrainingDefinition
from vecconn.core.seeding import expand_seeds
from vecconn.environment.adapters import environment_types
from vecconn.environment.adapters.team import EnvIds

Callback = Callable[["Connector"], object]
_RUNNING = ConnectorStatus.RUNNING


class Connector(abc.ABC):
    """Joins a batch of environments to a trainer.

    A subclass says when a trainer has arrived (`check_for_start`) and what it wants
    (`resolve_update`), and passes results on in the three `submit` hooks. `tick` does the rest.

    Args:
        environments: Envs, or factories of envs, to run in this process; or a back end.
        autoreset_mode: When a finished env is reset.
        max_episode_steps: A time limit for envs that run in this process.

    Attributes:
        training_definition: The spaces by env, then by agent.
        initial_state: The envs that the last call reset.
        first_step: True from a start until its first update is handled.
        on_started: Callbacks for a change to `RUNNING`. Each is given the connector.
        on_closed: Callbacks for a change to `CLOSED`.
        on_error: Callbacks for a change to `ERROR`.
    """

    def __init__(
        self,
        environments: Iterable[Any] | Backend,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        mode = parse_mode(autoreset_mode)
        if not isinstance(environments, Backend):
            limit = check_time_limit(max_episode_steps)
            environments = SerialBackend(build_adapters(environments), limit)
        elif max_episode_steps is not None:
            raise ValueError("A back end has its own time limit. Leave `max_episode_steps` out.")
        self.backend: Backend = environments
        self.training_definition: TrainingDefinition = environments.definition
        self.initial_state = InitialState(environments)
        self.first_step = True
        self.on_started: list[Callback] = []
        self.on_closed: list[Callback] = []
        self.on_error: list[Callback] = []
        self._buffers = environments.buffers
        # States refer back to the back end. Without them, a dropped batch ends its workers at once.
        weakref.finalize(self, self._buffers.drop_states)
        self._status = ConnectorStatus.NOT_STARTED
        self._released = False
        self._can_step = False
        self._everyone = range(self.num_envs)
        try:
            self.autoreset_mode = mode
            self.initialize(self.training_definition)
        except BaseException:
            environments.close()
            raise

    @staticmethod
    def collect_environments(source: Any) -> list[Any]:
        """Every env in a module, namespace, mapping or iterable, once, in the source's order."""
        kinds = environment_types()
        if isinstance(source, kinds):
            return [source]
        if not isinstance(source, Iterable):
            source = vars(source)
        values = source.values() if isinstance(source, Mapping) else source
        return list({id(value): value for value in values if isinstance(value, kinds)}.values())

    def initialize(self, definition: TrainingDefinition) -> None:  # noqa: B027
        """Hook: the environments are prepared."""

    @abc.abstractmethod
    def check_for_start(self) -> bool:
        """Hook: whether a trainer is ready."""

    @abc.abstractmethod
    def resolve_update(self) -> StateUpdate | None:
        """Hook: what the trainer wants next, if anything."""

    def submit_state(self, state: TrainingState) -> None:  # noqa: B027
        """Hook: after a step, unless the mode is same-step."""

    def submit_initial_state(self, initial_state: InitialState) -> None:  # noqa: B027
        """Hook: after a reset."""

    def submit_state_with_initial_state(  # noqa: B027
        self, state: TrainingState, initial_state: InitialState
    ) -> None:
        """Hook: after a step under same-step."""

    @property
    def environments(self) -> Sequence[Any]:
        """The envs, or stand-ins that get and set attributes if they live elsewhere."""
        return self.backend.environments

    @property
    def num_envs(self) -> int:
        """The number of envs. With many agents, each has several rows."""
        return self.training_definition.num_envs

    @property
    def groups(self) -> dict[str, AgentGroup]:
        """The agents with equal spaces, by group name."""
        return self.training_definition.groups

    @property
    def training_state(self) -> TrainingState:
        """The latest results."""
        frame = self._buffers.frame
        if frame.state is None:
            frame.state = LiveState(self.backend, frame)
        return frame.state

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When a finished env is reset. A change needs a full reset before the next step."""
        return self._autoreset_mode

    @autoreset_mode.setter
    def autoreset_mode(self, mode: AutoresetMode | str) -> None:
        mode = parse_mode(mode)
        self.backend.check_mode(episodes.MODE_CODES[mode])
        self._can_step &= self.backend.mode == episodes.MODE_CODES[mode]
        self._autoreset_mode, self.backend.mode = mode, episodes.MODE_CODES[mode]
        self._same_step = mode is AutoresetMode.SAME_STEP

    @property
    def status(self) -> ConnectorStatus:
        """Where the connector is in its life."""
        return self._status

    @property
    def is_running(self) -> bool:
        """Whether a trainer is driving the connector."""
        return self._status is ConnectorStatus.RUNNING

    @property
    def is_not_started(self) -> bool:
        """Whether the connector waits for a trainer, as it also does once closed."""
        return self._status in (ConnectorStatus.NOT_STARTED, ConnectorStatus.CLOSED)

    def set_status(self, status: ConnectorStatus) -> None:
        """Store a status and, if that is a change, fire its callbacks."""
        status = ConnectorStatus(status)
        if status is self._status:
            return
        self._status = status
        if status is ConnectorStatus.RUNNING:
            self.first_step = True
        else:
            self._can_step = False
        callbacks = {
            ConnectorStatus.RUNNING: self.on_started,
            ConnectorStatus.CLOSED: self.on_closed,
            ConnectorStatus.ERROR: self.on_error,
        }
        for callback in list(callbacks.get(status, ())):
            callback(self)

    def update_status(self, update: StateUpdate) -> None:
        """Adopt a close or an error that the update carries."""
        if update.status in (ConnectorStatus.CLOSED, ConnectorStatus.ERROR):
            self.set_status(update.status)

    def completed_environment_ids(self) -> np.ndarray:
        """The envs in which no agent is left running: just completed, or waiting for a reset."""
        if not self._can_step:
            return NO_IDS.copy()
        return (self._buffers.completed >= self._buffers.playing).nonzero()[0]  # Or not playing.

    def tick(self) -> tuple[TrainingState, InitialState]:
        """Take one turn: look for a trainer, then apply its update if there is one."""
        self._check_open()
        if self.is_not_started and self.check_for_start():
            self.set_status(ConnectorStatus.RUNNING)
        if self.is_running and (update := self.resolve_update()) is not None:
            self.update_status(update)
            if self.is_running and isinstance(update.request, TrainingReset):
                self.handle_reset(update.request)
            elif self.is_running and update.request is not None:
                self.handle_step(update.request)
        return self.training_state, self.initial_state

    def handle_step(self, step: TrainingStep) -> TrainingState:
        """Step every env and submit the result."""
        return self._step(step.actions)

    def _step(self, actions: Any) -> TrainingState:
        """Step every env with a batch of actions, one a row."""
        if not self._can_step:
            self._refuse_step()
        try:
            self.backend.step(actions)
        except BaseException:
            self._note_failure()
            raise
        return self._submit_step()

    def _submit_step(self) -> TrainingState:
        state = self._buffers.frame.state or self.training_state
        self.initial_state._named = None
        if self._same_step:
            self.submit_state_with_initial_state(state, self.initial_state)
        else:
            self.submit_state(state)
        return state

    def handle_reset(self, reset: TrainingReset) -> TrainingState:
        """Reset the envs named (seed, then options, then reset) and submit their initial state."""
        return self._reset(reset.seeds, reset.options, reset.env_ids)

    def _reset(self, seed: Any, options: Any, env_ids: Any) -> TrainingState:
        ids, seeds, by_env = self._reset_arguments(seed, options, env_ids)
        try:
            self.backend.reset(ids, seeds, by_env)
        except BaseException:
            self._note_failure()
            raise
        return self._submit_reset(ids)

    def _reset_arguments(self, seed: Any, options: Any, env_ids: Any) -> tuple[EnvIds, Any, Any]:
        if self._released:
            self._check_open()
        ids = self._everyone if env_ids is None else self._env_ids(env_ids, unique=True)
        if not self._can_step and len(ids) < self.num_envs:
            self._refuse_step()
        seeds = None if seed is None else expand_seeds(seed, ids)
        return ids, seeds, None if options is None else options_by_env(options, len(ids))

    def _submit_reset(self, env_ids: EnvIds) -> TrainingState:
        self.initial_state._named = env_ids
        self._can_step = True
        if self._status is not _RUNNING:
            self.set_status(_RUNNING)
        self.first_step = False
        self.submit_initial_state(self.initial_state)
        return self._buffers.frame.state or self.training_state

    def _guarded(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except BaseException:
            self._note_failure()
            raise

    def _note_failure(self) -> None:
        if not self.backend.intact:
            self.set_status(ConnectorStatus.ERROR)

    def _check_open(self) -> None:
        if self._released:
            raise error.ClosedEnvironmentError(
                "Trying to operate on these envs after a call to `close()`. Make new ones."
            )

    def _refuse_step(self) -> None:
        self._check_open()
        if self._status is ConnectorStatus.ERROR:
            raise error.ResetNeeded(
                "An earlier call failed part-way, so the envs are out of step. "
                "Call `reset()` on all of them first."
            )
        raise error.ResetNeeded(
            "The envs have not been reset. Call `reset()` on all of them first."
        )

    def _env_ids(self, env_ids: Any, unique: bool = False) -> EnvIds:
        return self._everyone if env_ids is None else check_env_ids(env_ids, self.num_envs, unique)

    def close(self) -> None:
        """Release the envs. Views of the buffers stay readable. A second call does nothing."""
        if not self._released:
            self._released = True
            try:
                self.backend.close()
            finally:
                self._can_step = False
                self.set_status(ConnectorStatus.CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(num_envs={self.num_envs}, backend={self.backend.name!r}, "
            f"autoreset_mode={self.autoreset_mode.value!r}, status={self._status.name})"
        )
