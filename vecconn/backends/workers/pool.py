"""The requests of a batch that is split over workers: in lock-step, and first-ready."""

import abc
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing import TimeoutError
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from vecconn.backends.base import FailedPartWay
from vecconn.backends.protocols import Attributes, FirstReady, NonBlocking, Scheduling
from vecconn.backends.workers.failures import WorkerError, first_of
from vecconn.backends.workers.supervisor import OwnWorker, Part, Supervisor
from vecconn.backends.workers.worker import Worker, message_of
from vecconn.core.actions import Columns, checked_columns
from vecconn.core.buffers import NO_IDS, Frame
from vecconn.core.definition import EnvIds, spread
from vecconn.core.schedule import OptionsByEnv, options_in
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.env_list import Arguments

Result = TypeVar("Result")
_PLAIN = {bool, int, float, str, type(None)}
# How often a first-ready wait looks for workers that have died or hung.
_POLL_SECONDS = 0.1


class Request(NamedTuple):
    """What the workers were last asked. `resets` has each one's arguments, in case it is lost."""

    kind: Literal["step", "reset", "run", "call"]
    parts: list[Part]
    resets: dict[Worker, tuple[object, ...]] = {}


class Pool(Supervisor[OwnWorker], Attributes, Scheduling, FirstReady, NonBlocking):
    _request = Request("call", [])
    # Envs that were restarted while the trainer held their old observations.
    _stale = NO_IDS

    @cached_property
    def _widths(self) -> list[int]:
        """How many rows each env has in each column of actions."""
        groups = self.buffers.definition.groups.values()
        return [len(group.agents) for group in groups for _ in group.action_leaves]

    @abc.abstractmethod
    def wait_for_any(self, workers: list[OwnWorker], timeout: float) -> None:
        """Return when one of these may have finished, or after the time-out."""

    def submit_step(self, columns: Columns) -> None:
        for worker in self.workers:
            first, stop = worker.share.start, worker.share.stop
            parts = [
                column[first * width : stop * width]
                for column, width in zip(columns, self._widths, strict=True)
            ]
            worker.submit("play", parts, None)

    def submit_some(self, worker: OwnWorker, columns: Columns, env_ids: np.ndarray) -> None:
        worker.submit("play", columns, (env_ids - worker.share.start).tolist())

    def _moving(self, method: Callable[..., Result], *arguments: object) -> Result:
        """`moves_envs`, for a pool, which must remember a failure until the next full reset."""
        try:
            return method(*arguments)
        except BaseException as error:
            self._has_failed = True
            raise FailedPartWay(error) from error

    # In lock-step.

    def step(self, actions: object, frame: Frame, waits: bool = True) -> None:
        everyone = self.buffers.definition.all_ids
        columns = checked_columns(self.buffers, actions, everyone, self.traits.checks_actions)
        self._begin_request()
        self._moving(self._step, columns, frame, waits)

    def start_step(self, actions: object, frame: Frame) -> None:
        self.step(actions, frame, waits=False)

    def _step(self, columns: Columns, frame: Frame, waits: bool) -> None:
        self._begin_move(self._step_request)
        self.buffers.frame = frame
        self.submit_step(columns)
        if waits:
            self._finish_move(None)

    @cached_property
    def _step_request(self) -> Request:
        return Request("step", self._whole)

    def _begin_move(self, request: Request) -> None:
        self._request, self.buffers.restarted_ids = request, NO_IDS
        self.buffers.forget_finals(None)

    def reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None, waits: bool = True
    ) -> None:
        self._begin_request()
        if self._has_failed:  # A connector then allows only a full reset.
            self._moving(self._rebuild, [worker for worker in self.workers if worker.lost])
        kinds = {type(value) for each in options or () if each for value in each.values()}
        if kinds and (self.traits.checks_actions or not kinds <= _PLAIN):
            # A worker that cannot unpickle them, or an env that refuses them, stops all.
            self._start_call("check_options", env_ids, by_env=options)
            self._replies(None)
            self._begin_request()
        self._moving(self._reset, env_ids, seeds, options, waits)

    def start_reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None
    ) -> None:
        self.reset(env_ids, seeds, options, waits=False)

    def _reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None, waits: bool
    ) -> None:
        if len(self._stale):
            self._stale = np.setdiff1d(self._stale, env_ids)
        parts, mode = self._split(env_ids, every_worker=True), self.buffers.mode
        resets: dict[Worker, tuple[object, ...]] = {
            worker: (mode, own_ids, seeds and _take(seeds, at), options and _take(options, at))
            for worker, own_ids, at in parts
        }
        self._begin_move(Request("reset", parts, resets))
        for worker, arguments in resets.items():
            worker.submit("reset", *arguments)
        if waits:
            self._finish_move(None)

    def wait(self, timeout: float | None) -> list[Any]:
        if self._request.kind == "call":
            return self._finish_call(timeout)
        return self._moving(self._finish_move, timeout)

    def _replies(self, timeout: float | None) -> tuple[list[Any], dict[Any, WorkerError]]:
        """A value for each part of the request, and the workers that are lost but may restart."""
        kind = self._request.kind
        asked = None if timeout is None else time.monotonic() + timeout
        hung = None if kind == "run" else self._deadline()
        deadline = hung if asked is None else min(asked, hung or asked)
        values, errors, lost = [], [], {}
        for worker, _, _ in self._request.parts:
            reply = None
            try:
                reply = worker.result(deadline)
            except TimeoutError:
                if deadline == asked:
                    raise TimeoutError(
                        f"The call to `{kind}_wait` has timed out after {timeout} second(s). "
                        f"{worker} has not answered."
                    ) from None
                lost[worker] = worker.lose(f"gave no answer within {self.step_timeout} s.")
            except WorkerError as error:
                lost[worker] = error.with_traceback(None)
            if lost and not self.restarts_left:
                self._moving(self._restart, *lost.popitem())  # This raises.
            try:
                values.append(reply and self._value(worker, reply))
            except Exception as error:
                errors.append(error)
        self._may_be_busy = False
        if errors:
            raise first_of(errors)
        return values, lost

    def _finish_move(self, timeout: float | None) -> list[Any]:
        values, lost = self._replies(timeout)
        kind = self._request.kind
        for worker, loss in lost.items():
            self._restart(worker, loss)
            if kind == "reset":
                self._ask(worker, "reset", *self._request.resets[worker])
        if kind == "step" and len(self._stale):
            self._drop_stale(self.buffers.definition.all_ids)
        self._has_failed = False
        return values

    # Calls, which move no env.

    def _start_call(
        self, method: str, env_ids: EnvIds, *common: object, by_env: Sequence[object] | None = None
    ) -> None:
        """Start a method of the workers' back ends. It gets ids, `common`, and its `by_env`."""
        self._begin_request()
        parts = self._split(env_ids)
        self._request = Request("call", parts)
        if by_env is None and parts is self._whole:
            message = message_of("invoke", method, None, *common)
            for each in self.workers:
                each.send(message)
            return
        for worker, own_ids, positions in parts:
            own = () if by_env is None else (_take(by_env, positions),)
            worker.submit("invoke", method, own_ids, *common, *own)

    def _finish_call(self, timeout: float | None) -> list[Any]:
        values, lost = self._replies(timeout)
        if lost:
            raise lost.popitem()[1]  # The next step rebuilds the worker, and marks its rows.
        placed: dict[int, object] = {}
        for part, own in zip(self._request.parts, values, strict=True):
            placed.update(zip(part.positions, own or (), strict=False))
        return [placed[position] for position in sorted(placed)]

    def _call(
        self, method: str, env_ids: EnvIds, *common: object, by_env: Sequence[object] | None = None
    ) -> list[Any]:
        self._start_call(method, env_ids, *common, by_env=by_env)
        return self._finish_call(None)

    def start_call(self, env_ids: EnvIds, name: str, arguments: Arguments) -> None:
        self._start_call("get_attr", env_ids, name, arguments)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        return self._call("get_attr", env_ids, name, arguments)

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        return self._call("has_attr", env_ids, name)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return self._call("is_wrapped", env_ids, wrapper)

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None:
        self._call("set_attr", env_ids, name, by_env=values)
        # Last set, last given back.
        self._attributes[name] = self._attributes.pop(name, {})
        self._attributes[name].update(zip(env_ids, values, strict=True))
        self._schedule.forget_options(env_ids, options_in(name, self.traits.option_fields))

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._call("set_options", env_ids, by_env=options)
        self._schedule.set_options(env_ids, options)

    def clear_options(self, env_ids: EnvIds) -> None:
        self._call("clear_options", env_ids)
        self._schedule.forget_options(env_ids)

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self._call("set_seeds", env_ids, by_env=seeds)
        self._schedule.set_seeds(env_ids, seeds)

    # First-ready.

    def send(self, actions: object, env_ids: np.ndarray) -> list[int]:
        columns = checked_columns(self.buffers, actions, env_ids, self.traits.checks_actions)
        if not any(worker.stepping is not None for worker in self.workers):
            self._begin_request()
        self._moving(self._send, columns, env_ids)
        return []

    def _send(self, columns: Columns, env_ids: np.ndarray) -> None:
        buffers = self.buffers
        if buffers.final_infos or buffers.final_objects:
            buffers.forget_finals(env_ids.tolist())
        if len(buffers.restarted_ids):
            buffers.restarted_ids = np.setdiff1d(buffers.restarted_ids, env_ids)
        worker: Any
        for worker, _, at in self._split(env_ids.tolist()):
            parts = [
                _take(column, at if width == 1 else spread(at, width))
                for column, width in zip(columns, self._widths, strict=True)
            ]
            worker.queue.append((parts, env_ids[at]))
            if worker.stepping is None:
                self._dispatch(worker)

    def _dispatch(self, worker: OwnWorker) -> None:
        columns, env_ids = worker.queue.popleft()
        worker.stepping, worker.deadline = env_ids, self._deadline()
        self.submit_some(worker, columns, env_ids)

    def collect(self, timeout: float | None) -> list[int]:
        return self._moving(self._collect, timeout)

    def _collect(self, timeout: float | None) -> list[int]:
        stepping = [worker for worker in self.workers if worker.stepping is not None]
        finished = [env for worker in stepping for env in self._finished_by(worker)]
        if not finished and timeout != 0:
            self.wait_for_any(stepping, min(timeout or _POLL_SECONDS, _POLL_SECONDS))
            finished = [env for worker in stepping for env in self._finished_by(worker)]
        return finished

    def _finished_by(self, worker: OwnWorker) -> list[int]:
        env_ids = worker.stepping
        assert env_ids is not None
        try:
            if worker.is_ready():
                reply = worker.result(None)
            elif worker.deadline is not None and time.monotonic() > worker.deadline:
                raise worker.lose(f"gave no answer within {self.step_timeout} s.")
            else:
                return []
        except WorkerError as error:
            self._restart(worker, error)
            env_ids = np.concatenate([env_ids, *(queued for _, queued in worker.queue)])
            worker.queue.clear()
            self._stale = np.setdiff1d(np.union1d(self._stale, worker.share), env_ids)
        else:
            self._value(worker, reply)
            if len(self._stale):
                self._drop_stale(env_ids)
        worker.stepping = None
        if worker.queue:
            self._dispatch(worker)
        return env_ids.tolist()

    def _drop_stale(self, env_ids: np.ndarray) -> None:
        """The first step after such a restart took an action meant for the old episode."""
        buffers, stale = self.buffers, np.intersect1d(self._stale, env_ids)
        buffers.active[buffers.definition.rows_of(stale)] = False
        buffers.restarted_ids = np.union1d(buffers.restarted_ids, stale)
        self._stale = np.setdiff1d(self._stale, stale)


def _take(values: Any, positions: Sequence[int] | np.ndarray) -> Any:
    if isinstance(values, np.ndarray):
        return values[positions]
    return [values[position] for position in positions]
