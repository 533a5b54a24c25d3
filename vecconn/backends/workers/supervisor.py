"""The workers of a batch: building them, taking in their results, and replacing lost ones."""

import abc
import bisect
import itertools
import time
from collections.abc import Sequence
from multiprocessing import TimeoutError
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.specs import BatchSpec, Built
from vecconn.backends.workers.failures import WorkerError
from vecconn.backends.workers.handler import Reply, result_columns
from vecconn.backends.workers.worker import Worker
from vecconn.core.buffers import NO_INFO, Buffers, share_of
from vecconn.core.definition import EnvIds, TrainingDefinition
from vecconn.core.info_readers import RowInfos
from vecconn.core.schedule import Schedule

OwnWorker = TypeVar("OwnWorker", bound=Worker)
# After a failure, how long to wait for a worker that is still busy with what was given up.
_GRACE_SECONDS = 5.0
_BUILD_POLL_SECONDS = 0.1


class Part(NamedTuple):
    """A worker's part of a request.

    Attributes:
        own_ids: Its envs that are named, counted from its first. None for all.
        positions: Where those stand among the envs that are named.
    """

    worker: Worker
    own_ids: list[int] | None
    positions: Sequence[int]


class Supervisor(Backend, Generic[OwnWorker]):
    """Splits the envs into consecutive shares, one a worker.

    Attributes:
        close_timeout: The seconds after which `close` ends a worker by force, if not the default.
    """

    close_timeout: float | None = None

    def __init__(
        self, spec: BatchSpec, count: int, max_restarts: int, step_timeout: float | None
    ) -> None:
        if not spec.num_envs:
            raise ValueError("There are no environments. Give at least one env or factory.")
        if not isinstance(max_restarts, int | np.integer) or max_restarts < 0:
            raise ValueError(f"`max_restarts` must be an integer from 0 up, got {max_restarts!r}.")
        if step_timeout is not None and not step_timeout > 0:
            raise ValueError(f"`step_timeout` must be positive seconds, got {step_timeout!r}.")
        self._spec, self.restarts_left, self.step_timeout = spec, max_restarts, step_timeout
        count = min(count, spec.num_envs)
        self._bounds = [spec.num_envs * index // count for index in range(count + 1)]
        self.workers: list[OwnWorker] = []
        # Whether a request was given up, and whether one that moved envs has failed.
        self._may_be_busy = self._has_failed = False
        try:
            for start, stop in itertools.pairwise(self._bounds):
                self.workers.append(self.make_worker(range(start, stop)))
            self._describe(self._build(self.workers))
            self._attach(self.workers)
        except BaseException:
            self.close_timeout = 1.0
            self.close()
            raise
        self._whole = [Part(worker, None, worker.share) for worker in self.workers]
        # What a rebuilt worker gets back. The attributes are by name, then by env.
        self._schedule = Schedule(self.buffers)
        self._attributes: dict[str, dict[int, object]] = {}

    @abc.abstractmethod
    def make_worker(self, share: range) -> OwnWorker: ...

    def allocate(self, definition: TrainingDefinition) -> None:
        """Set `buffers` and `infos`."""
        self.buffers = Buffers(definition)
        self.infos = RowInfos(self.buffers)

    def attach(self, worker: OwnWorker) -> None:
        worker.submit("attach")

    def _build(self, workers: list[OwnWorker]) -> list[Built]:
        for worker in workers:
            worker.start(self._spec.share(worker.share))
        # In the order of finishing, so that one failure is not held up by slow neighbours.
        built: dict[Worker, Built] = {}
        while waiting := [worker for worker in workers if worker not in built]:
            deadline = time.monotonic() + _BUILD_POLL_SECONDS
            for worker in waiting:
                try:
                    built[worker] = self._value(worker, worker.result(deadline))
                except TimeoutError:
                    continue
        reused = [key for each in built.values() for key in each.reused]
        if len(set(reused)) < len(reused):
            raise ValueError(
                "Several factories return the same object. Give factories that each build a new "
                "env, such as `lambda: gymnasium.make(...)`."
            )
        return [built[worker] for worker in workers]

    def _describe(self, built: list[Built]) -> None:
        self.traits = built[0].traits._replace(
            checks_actions=any(each.traits.checks_actions for each in built),
            option_fields=dict(
                item for each in built for item in each.traits.option_fields.items()
            ),
        )
        found, size = [agents for each in built for agents in each.environments], self._bounds[-1]
        self.allocate(TrainingDefinition(found if len(found) == size else found[:1], size))

    def _attach(self, workers: list[OwnWorker]) -> None:
        for worker in workers:
            self.attach(worker)
        for worker in workers:
            self._value(worker, worker.result(None))

    def _ask(self, worker: Worker, method: str, *arguments: object) -> None:
        worker.submit(method, *arguments)
        self._value(worker, worker.result(self._deadline()))

    def _deadline(self) -> float | None:
        return self.step_timeout and time.monotonic() + self.step_timeout

    def _value(self, worker: Worker, reply: Reply | None) -> Any:
        if reply is None:
            return None
        if reply.failure is not None:
            raise reply.failure.rebuild()
        if reply.columns is not None:
            self.absorb(worker, reply)
        return reply.value

    def absorb(self, worker: Worker, reply: Reply) -> None:
        """Write a worker's results into the batch."""
        buffers, definition = self.buffers, self.buffers.definition
        if reply.columns:
            everything = result_columns(buffers, objects_only=False)
            ours = share_of(everything, definition.num_envs, worker.share)
            for name, column in reply.columns.items():
                ours[name][...] = column
        first, stop = (
            env * definition.num_agents for env in (worker.share.start, worker.share.stop)
        )
        if reply.schemas is None and reply.infos is not None:
            buffers.infos[first:stop] = [NO_INFO] * (stop - first)
        for row, info in (reply.infos or {}).items():
            buffers.infos[first + row] = info
        for row, info in (reply.final_infos or {}).items():
            buffers.final_infos[first + row] = info
        for row, observation in (reply.final_objects or {}).items():
            buffers.final_objects[first + row] = observation

    def _begin_request(self) -> None:
        if self._may_be_busy:
            self._drain()
        self._may_be_busy = True

    def _drain(self) -> None:
        """Wait out the requests that were given up, so that no stale reply is ever read."""
        seconds = self.step_timeout or (_GRACE_SECONDS if self._has_failed else None)
        deadline = seconds and time.monotonic() + seconds
        for worker in self.workers:
            worker.queue.clear()
            worker.stepping = None
            if worker.busy:
                try:
                    reply = worker.result(deadline)
                    if reply is not None and reply.columns is not None:
                        self.absorb(worker, reply)
                except TimeoutError:
                    worker.lose(f"was ended, since it was still busy after {seconds} s.")
                except WorkerError:
                    continue
            elif self._has_failed and not worker.is_alive():
                worker.lose("has died.")

    def _rebuild(self, workers: list[OwnWorker]) -> None:
        try:
            self._build(workers)
            self._attach(workers)
            for worker in workers:
                self._give_back(worker)
        except BaseException:
            for worker in workers:
                worker.lose("could not be rebuilt.")
            raise

    def _give_back(self, worker: Worker) -> None:
        """What `set_attr`, `set_options` and `set_seeds` gave its envs."""

        def invoke(method: str, by_env: dict[int, Any], *name: str) -> None:
            if env_ids := [env for env in by_env if env in worker.share]:
                own_ids = [env - worker.share.start for env in env_ids]
                self._ask(worker, "invoke", method, own_ids, *name, [by_env[e] for e in env_ids])

        for name, values in self._attributes.items():
            invoke("set_attr", values, name)
        invoke("set_options", self._schedule.options)
        remaining = self._schedule.remaining_seeds()
        seeds = {env: remaining.get(env, ()) for env in self._schedule.seeds if env in worker.share}
        self._schedule.set_seeds(list(seeds), list(seeds.values()))
        invoke("set_seeds", seeds)

    def _restart(self, worker: OwnWorker, error: WorkerError) -> None:
        """Replace a lost worker, whose envs start new episodes; or raise if that is not allowed."""
        while self.restarts_left:
            self.restarts_left -= 1
            try:
                self._rebuild([worker])
                self._ask(worker, "reset", self.buffers.mode, None, None, None)
            except (WorkerError, TimeoutError):
                worker.lose("was lost again while it was being rebuilt.")
                continue
            self.buffers.restarted_ids = np.union1d(self.buffers.restarted_ids, worker.share)
            return
        raise _with_advice(error) from None

    def _split(self, env_ids: EnvIds, every_worker: bool = False) -> list[Part]:
        if type(env_ids) is range:
            return self._whole
        positions: dict[int, list[int]] = {}
        if every_worker:
            positions = {index: [] for index in range(len(self.workers))}
        for position, env in enumerate(env_ids):
            positions.setdefault(bisect.bisect_right(self._bounds, env) - 1, []).append(position)
        return [
            Part(self.workers[index], [env_ids[at] - self._bounds[index] for at in own], own)
            for index, own in positions.items()
        ]


def _with_advice(loss: WorkerError) -> WorkerError:
    """A new error, since the frames that it is to leave hold the old one."""
    error = WorkerError(*loss.args)
    error.add_note("A full `reset()` rebuilds it; with `max_restarts`, that needs no error.")
    return error
