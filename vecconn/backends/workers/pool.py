"""The requests of a batch that is split over workers: in lock-step, and first-ready."""

import abc
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing import TimeoutError
from typing import Any

import numpy as np

from vecconn.backends.base import NO_IDS, Backend, OptionsByEnv
from vecconn.backends.workers.crew import Crew
from vecconn.backends.workers.failures import WorkerError, first_of
from vecconn.backends.workers.worker import Worker, message_of
from vecconn.core.definition import spread
from vecconn.core.seeding import Seeds
from vecconn.environment.adapters.team import Arguments, EnvIds

_PLAIN = {bool, int, float, str, type(None)}


class Pool(Crew):
    # The kind of request under way, its workers, and what `wait` needs to complete it.
    _pending: tuple[str, list[Worker], Any] = ("", [], None)
    # Envs that were restarted while the trainer held their old observations.
    _stale = NO_IDS

    @cached_property
    def _widths(self) -> list[int]:
        """How many rows each env has in each column of actions."""
        groups = self.definition.groups.values()
        return [len(group.agents) for group in groups for _ in group.action_leaves]

    @abc.abstractmethod
    def wait_for_any(self, workers: list[Any], timeout: float) -> None:
        """Return when one of these may have finished, or after the time-out."""

    def submit_step(self, columns: list[Any]) -> None:
        for worker in self.workers:
            first, stop = worker.share.start, worker.share.stop
            parts = [
                column[first * n : stop * n]
                for column, n in zip(columns, self._widths, strict=True)
            ]
            worker.submit("play", parts, None)

    def submit_some(self, worker: Any, columns: list[Any], env_ids: np.ndarray) -> None:
        worker.submit("play", columns, (env_ids - worker.share.start).tolist())

    def step(self, actions: Any) -> None:
        self.start_step(actions)
        self.wait()

    def start_step(self, actions: Any) -> None:
        columns = self.checked_columns(actions, self.everyone)
        self._begin()
        buffers = self.buffers
        self.intact, self.restarted_ids = False, NO_IDS
        buffers.frame = buffers.frame.next
        buffers.forget_finals(None)
        self._pending = "step", self.workers, None
        self.submit_step(columns)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        self.start_reset(env_ids, seeds, options)
        self.wait()

    def start_reset(
        self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None
    ) -> None:
        self._begin()
        if len(env_ids) == len(self.everyone) and not self.intact:
            self._rebuild([worker for worker in self.workers if worker.lost])
        kinds = {type(value) for each in options or () if each for value in each.values()}
        if kinds and (self.strict or not kinds <= _PLAIN):
            # A worker that cannot unpickle them, or an env that refuses them, stops all.
            self.start_call("check_reset_options", env_ids, by_env=options, kind="check")
            self.wait()
            self._begin()
        self.intact, self.restarted_ids = False, NO_IDS
        self.buffers.forget_finals(None)
        self._stale = np.setdiff1d(self._stale, env_ids) if len(self._stale) else NO_IDS
        requests = {
            worker: (self.mode, ids, seeds and _take(seeds, at), options and _take(options, at))
            for worker, ids, at in self._split(env_ids, every_worker=True)
        }
        self._pending = "reset", self.workers, requests
        for worker, request in requests.items():
            worker.submit("reset", *request)

    def start_call(
        self, method: str, env_ids: EnvIds, *common: Any, by_env: Any = None, kind: str = "call"
    ) -> None:
        """Start a method of the workers' back ends. It gets ids, `common`, and its `by_env`."""
        self._begin()
        parts = self._split(env_ids)
        self._pending = kind, [worker for worker, _, _ in parts], parts
        if by_env is None and parts is self._whole:
            message = message_of("invoke", method, None, *common)
            for worker in self.workers:
                worker.send(message)
            return
        for worker, ids, at in parts:
            own = () if by_env is None else (_take(by_env, at),)
            worker.submit("invoke", method, ids, *common, *own)

    def _call(self, method: str, env_ids: EnvIds, *common: Any, by_env: Any = None) -> list[Any]:
        self.start_call(method, env_ids, *common, by_env=by_env)
        return self.wait()

    def wait(self, timeout: float | None = None) -> Any:
        kind, workers, extra = self._pending
        moves = kind in ("step", "reset", "run")
        asked = None if timeout is None else time.monotonic() + timeout
        hung = self._deadline() if kind != "run" else None
        deadline = hung if asked is None else asked if hung is None else min(asked, hung)
        values: list[Any] = []
        errors, lost = [], []
        for worker in workers:
            try:
                try:
                    reply = worker.result(deadline)
                except TimeoutError:
                    if deadline == asked:
                        raise TimeoutError(
                            f"The call to `{kind}_wait` has timed out after {timeout} second(s). "
                            f"{worker} has not answered."
                        ) from None
                    raise worker.lose(f"gave no answer within {self.step_timeout} s.") from None
            except WorkerError as error:
                lost.append((worker, error))
                values.append(None)
                if not self.restarts_left:
                    self.intact = False
                    self._restart(worker, error)
                continue
            try:
                values.append(reply and self._value(worker, reply))
            except Exception as error:
                errors.append(error)
        self._unsettled = False
        if errors:
            raise first_of(errors)
        for worker, loss in lost:
            if kind == "call":
                raise loss  # The next step rebuilds it, and marks the rows.
            if moves:
                self._restart(worker, loss)
            if kind == "reset":
                self._ask(worker, "reset", *extra[worker])
        if moves:
            if kind == "step":
                self._drop_stale(self.everyone)
            self.intact = True
            return values
        placed: dict[int, Any] = {}
        for (_, _, at), value in zip(extra, values, strict=True):
            placed.update(zip(at, value or (), strict=False))
        return [placed[index] for index in sorted(placed)]

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        return self._call("get_attr", env_ids, name, arguments)

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        return self._call("has_attr", env_ids, name)

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        return self._call("has_option", env_ids, name)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return self._call("is_wrapped", env_ids, wrapper)

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        self._call("set_attr", env_ids, name, by_env=values)
        self._remember("set_attr", env_ids, [{name: value} for value in values])

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._call("set_options", env_ids, by_env=options)
        self._remember("set_options", env_ids, options)

    def clear_options(self, env_ids: EnvIds) -> None:
        self._call("clear_options", env_ids)
        for worker in self.workers:
            worker.lasting = {k: v for k, v in worker.lasting.items() if k[0] != "set_options"}

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self._call("set_seeds", env_ids, by_env=seeds)
        self.buffers.seeds_used[env_ids] = 0
        self._remember("set_seeds", env_ids, [{None: each} for each in seeds])

    def _remember(self, method: str, env_ids: EnvIds, settings: Sequence[Any]) -> None:
        for worker, _, at in self._split(env_ids):
            for index in at:
                for name, value in settings[index].items():
                    # Last set, last replayed.
                    worker.lasting.pop((method, name, env_ids[index]), None)
                    worker.lasting[method, name, env_ids[index]] = value

    def run_on_shares(self, function: Callable[[Backend, range], Any]) -> list[Any]:
        """A share whose worker was restarted gives None."""
        self._begin()
        self.intact, self.restarted_ids = False, NO_IDS
        self.buffers.forget_finals(None)
        self._pending = "run", self.workers, None
        for worker in self.workers:
            worker.submit("run", function, worker.share)
        return self.wait()

    def send(self, actions: Any, env_ids: np.ndarray) -> None:
        columns = self.checked_columns(actions, env_ids)
        if not any(worker.stepping is not None for worker in self.workers):
            self._begin()
        self.intact = False
        if self.buffers.final_infos or self.buffers.final_objects:
            self.buffers.forget_finals(env_ids.tolist())
        if len(self.restarted_ids):
            self.restarted_ids = np.setdiff1d(self.restarted_ids, env_ids)
        for worker, _, at in self._split(env_ids.tolist()):
            parts = [
                _take(c, at if n == 1 else spread(at, n))
                for c, n in zip(columns, self._widths, strict=True)
            ]
            worker.queue.append((parts, env_ids[at]))
            if worker.stepping is None:
                self._dispatch(worker)
        self.intact = True

    def _dispatch(self, worker: Worker) -> None:
        columns, env_ids = worker.queue.popleft()
        worker.stepping, worker.deadline = env_ids, self._deadline()
        self.submit_some(worker, columns, env_ids)

    def collect(self, timeout: float | None) -> list[int]:
        self.intact = False
        flying = [worker for worker in self.workers if worker.stepping is not None]
        finished = self._harvest(flying)
        if not finished and timeout != 0:
            self.wait_for_any(flying, 0.1 if timeout is None else min(timeout, 0.1))
            finished = self._harvest(flying)
        self.intact = True
        return finished

    def _drop_stale(self, env_ids: np.ndarray) -> None:
        """The first step after such a restart took an action meant for the old episode."""
        if len(self._stale):
            stale = np.intersect1d(self._stale, env_ids)
            self.buffers.active[self.definition.rows_of(stale)] = False
            self.restarted_ids = np.union1d(self.restarted_ids, stale)
            self._stale = np.setdiff1d(self._stale, stale)

    def _harvest(self, workers: list[Any]) -> list[int]:
        finished = []
        for worker in workers:
            try:
                if worker.is_ready():
                    reply = worker.result(None)
                elif worker.deadline is not None and time.monotonic() > worker.deadline:
                    raise worker.lose(f"gave no answer within {self.step_timeout} s.")
                else:
                    continue
            except WorkerError as error:
                self._restart(worker, error)
                queued = [worker.queue.popleft()[1] for _ in range(len(worker.queue))]
                worker.stepping = np.concatenate([worker.stepping, *queued])
                self._stale = np.setdiff1d(np.union1d(self._stale, worker.share), worker.stepping)
            else:
                self._value(worker, reply)
                self._drop_stale(worker.stepping)
            finished += worker.stepping.tolist()
            worker.stepping = None
            if worker.queue:
                self._dispatch(worker)
        return finished


def _take(values: Any, at: Any) -> Any:
    return values[at] if isinstance(values, np.ndarray) else [values[i] for i in at]
