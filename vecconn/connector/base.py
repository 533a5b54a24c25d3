"""The abstract connector: status, callbacks, and one turn of the exchange with a trainer."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.backends.base import Backend, FailedPartWay, unsupported
from vecconn.backends.protocols import Attributes, Scheduling, offered
from vecconn.backends.serial import SerialBackend, build_adapters
from vecconn.connector.handles import Handles, Reach
from vecconn.connector.phase import FIRST_PHASES, READY, STATUSES, Pending, Phase, refusal
from vecconn.connector.state import InitialState, LiveState, TrainingState, first_results
from vecconn.connector.updates import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep
from vecconn.core import episodes
from vecconn.core.arguments import check_env_ids, check_time_limit, options_by_env, parse_mode
from vecconn.core.buffers import NO_IDS
from vecconn.core.definition import AgentGroup, EnvIds, TrainingDefinition
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds, expand_seeds
from vecconn.environment.adapters import environment_types
from vecconn.environment.adapters.env_list import Arguments

Callback = Callable[["Connector"], object]
Result = TypeVar("Result")
_BUSY = (Phase.WAITING, Phase.IN_FLIGHT, Phase.CLOSED)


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
        training_state: The latest results.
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
        self.training_definition: TrainingDefinition = environments.buffers.definition
        self.initial_state = InitialState(environments.buffers, environments.infos)
        self.on_started: list[Callback] = []
        self.on_closed: list[Callback] = []
        self.on_error: list[Callback] = []
        self._phase = Phase.NOT_STARTED
        self._pending = Pending("call", self._phase)
        self._everyone = range(self.num_envs)
        self._attributes = offered(environments, Attributes)
        self._scheduling = offered(environments, Scheduling)
        self._view_buffers()
        try:
            self.autoreset_mode = mode
            self.initialize(self.training_definition)
        except BaseException:
            environments.close()
            raise

    def _view_buffers(self) -> None:
        buffers, infos = self.backend.buffers, self.backend.infos
        self._first, self._second = (LiveState(buffers, infos, frame) for frame in buffers.frames)
        views = {state.frame: state for state in (self._first, self._second)}
        self.training_state: TrainingState = views.get(buffers.frame) or LiveState(
            buffers, infos, buffers.frame
        )

    def __getstate__(self) -> dict[str, object]:
        """A state that is copied is detached, so a copied connector makes its own."""
        views = ("training_state", "_first", "_second")
        return {name: value for name, value in vars(self).items() if name not in views}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._view_buffers()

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
        if isinstance(self.backend, SerialBackend):
            return self.backend.environments
        return Handles(Reach(self.num_envs, self.backend.name, self.look_up, self._assign))

    @property
    def num_envs(self) -> int:
        """The number of envs. With many agents, each has several rows."""
        return self.training_definition.num_envs

    @property
    def groups(self) -> dict[str, AgentGroup]:
        """The agents with equal spaces, by group name."""
        return self.training_definition.groups

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When a finished env is reset. A change needs a full reset before the next step."""
        return self._autoreset_mode

    @autoreset_mode.setter
    def autoreset_mode(self, mode: AutoresetMode | str) -> None:
        mode, buffers = self.check_mode(mode), self.backend.buffers
        if buffers.mode != episodes.MODE_CODES[mode] and self._phase is not Phase.CLOSED:
            if self._phase in _BUSY:
                raise refusal(self._phase)
            if self._phase is READY:
                self._enter(Phase.MODE_CHANGED)
        self._autoreset_mode, buffers.mode = mode, episodes.MODE_CODES[mode]
        self._same_step = mode is AutoresetMode.SAME_STEP

    def check_mode(self, mode: AutoresetMode | str) -> AutoresetMode:
        """Raise if these envs cannot take this auto-reset mode."""
        mode, fixed = parse_mode(mode), self.backend.traits.fixed_mode
        if fixed not in (None, mode):
            raise unsupported(
                self.backend, f"another auto-reset mode than it was made with, {fixed}"
            )
        return mode

    @property
    def status(self) -> ConnectorStatus:
        """Where the connector is in its life."""
        return STATUSES[self._pending.before if self._phase is Phase.WAITING else self._phase]

    @property
    def first_step(self) -> bool:
        """True until a trainer's first reset has been handled."""
        return self._phase in (Phase.NOT_STARTED, Phase.STARTED)

    @property
    def is_running(self) -> bool:
        """Whether a trainer is driving the connector."""
        return self.status is ConnectorStatus.RUNNING

    @property
    def is_not_started(self) -> bool:
        """Whether the connector waits for a trainer, as it also does once closed."""
        return self.status in (ConnectorStatus.NOT_STARTED, ConnectorStatus.CLOSED)

    def set_status(self, status: ConnectorStatus) -> None:
        """Store a status and, if that is a change, fire its callbacks."""
        status = ConnectorStatus(status)
        if status is not self.status and self._phase is not Phase.CLOSED:
            self._enter(FIRST_PHASES[status])

    def _enter(self, phase: Phase) -> None:
        """Change the phase, and fire the callbacks if that changes the status."""
        before = self.status
        self._phase = phase
        if self.status is before:
            return
        callbacks = {
            ConnectorStatus.RUNNING: self.on_started,
            ConnectorStatus.CLOSED: self.on_closed,
            ConnectorStatus.ERROR: self.on_error,
        }
        for callback in list(callbacks.get(self.status, ())):
            callback(self)

    def update_status(self, update: StateUpdate) -> None:
        """Adopt a close or an error that the update carries."""
        if update.status in (ConnectorStatus.CLOSED, ConnectorStatus.ERROR):
            self.set_status(update.status)

    def completed_environment_ids(self) -> np.ndarray:
        """The envs in which no agent is left running: just completed, or waiting for a reset."""
        if self._phase is not READY:
            return NO_IDS.copy()
        buffers = self.backend.buffers
        return (buffers.completed | ~buffers.playing).nonzero()[0]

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

    def _step(self, actions: Any, into: LiveState | None = None) -> TrainingState:
        """Step every env with a batch of actions, one a row.

        `into` is for a rollout: a view of the frame that the observations are to go to.
        """
        if self._phase is not READY:
            raise refusal(self._phase)
        if into is None:
            into = self._second if self.training_state is self._first else self._first
        try:
            self.backend.step(actions, into.frame)
        except FailedPartWay as failure:
            self._fail(failure)
        return self._submit_step(into)

    def _submit_step(self, state: TrainingState) -> TrainingState:
        self.training_state = state
        self.initial_state.named = None
        if self._same_step:
            self.submit_state_with_initial_state(state, self.initial_state)
        else:
            self.submit_state(state)
        return state

    def handle_reset(self, reset: TrainingReset) -> TrainingState:
        """Reset the envs named (seed, then options, then reset) and submit their initial state."""
        return self._reset(*self._reset_arguments(reset.seeds, reset.options, reset.env_ids))

    def _reset_arguments(
        self, seed: Any, options: Any, env_ids: Any
    ) -> tuple[EnvIds, Seeds | None, OptionsByEnv | None]:
        ids = self._env_ids(env_ids, unique=True)
        is_partial = len(ids) < len(self._everyone)
        if self._phase is not READY and (is_partial or self._phase is Phase.CLOSED):
            raise refusal(self._phase)
        seeds = None if seed is None else expand_seeds(seed, ids)
        return ids, seeds, None if options is None else options_by_env(options, len(ids))

    def _reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None
    ) -> TrainingState:
        self._guarded(self.backend.reset, env_ids, seeds, options)
        return self._submit_reset(env_ids)

    def _submit_reset(self, env_ids: EnvIds) -> TrainingState:
        self.initial_state.named = env_ids
        if self._phase is not READY:
            # A step that failed, or was given up, may have left the back end in another frame.
            self._view_buffers()
            self._enter(READY)
        self.submit_initial_state(self.initial_state)
        return self.training_state

    def _guarded(self, method: Callable[..., Result], *arguments: object) -> Result:
        """Call a method of the back end."""
        try:
            return method(*arguments)
        except FailedPartWay as failure:
            self._fail(failure)

    def _fail(self, failure: FailedPartWay) -> NoReturn:
        self._enter(Phase.FAILED)
        failure.raise_error()

    def _check_open(self) -> None:
        if self._phase is Phase.CLOSED:
            raise refusal(self._phase)

    def _idle_ids(self, env_ids: Any, unique: bool = False) -> EnvIds:
        """The ids for a call that moves no env."""
        if self._phase in _BUSY:
            raise refusal(self._phase)
        return self._everyone if env_ids is None else self._env_ids(env_ids, unique)

    def _env_ids(self, env_ids: Any, unique: bool = False) -> EnvIds:
        return self._everyone if env_ids is None else check_env_ids(env_ids, self.num_envs, unique)

    def look_up(self, name: str, indices: Any, arguments: Arguments) -> tuple[Any, ...]:
        """An attribute of each env. If `arguments` are given, a method is called with them."""
        ids = self._idle_ids(indices)
        if name == "reset" and arguments is not None:
            return self._reset_each(ids, *arguments)
        try:
            return tuple(self._attributes.get_attr(ids, name, arguments))
        except FailedPartWay as failure:
            self._fail(failure)

    def _reset_each(
        self, env_ids: EnvIds, positional: Sequence[object], named: Mapping[str, object]
    ) -> tuple[tuple[object, object], ...]:
        """What each env's own `reset` would return. The engine must know of a new episode."""
        if positional or not named.keys() <= {"seed", "options"}:
            raise TypeError("The `reset` of a batched env takes only `seed=` and `options=`.")
        seeds = [named.get("seed")] * len(env_ids)
        self._reset(*self._reset_arguments(seeds, named.get("options"), env_ids))
        return tuple(
            first_results(self.backend.buffers, self.backend.infos, env) for env in env_ids
        )

    def _assign(self, name: str, indices: Any, values: Sequence[object]) -> None:
        ids = self._idle_ids(indices)
        if len(values) != len(ids):
            raise ValueError(
                "Values must be a list or tuple with length equal to the number of environments. "
                f"Got `{len(values)}` values for {len(ids)} environments."
            )
        self._guarded(self._attributes.set_attr, ids, name, values)

    def close(self) -> None:
        """Release the envs. Views of the buffers stay readable. A second call does nothing."""
        if self._phase is not Phase.CLOSED:
            try:
                self.backend.close()
            finally:
                self._view_buffers()  # They may have left shared memory.
                self._enter(Phase.CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(num_envs={self.num_envs}, backend={self.backend.name!r}, "
            f"autoreset_mode={self.autoreset_mode.value!r}, status={self.status.name})"
        )
