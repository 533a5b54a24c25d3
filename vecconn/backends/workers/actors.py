"""Workers that are Ray actors, anywhere on the caller's cluster."""

import contextlib
import os
import pickle
import time
from collections.abc import Callable, Iterator
from multiprocessing import TimeoutError
from typing import Any
from unittest import mock

import cloudpickle

from vecconn.backends.base import FailedPartWay
from vecconn.backends.protocols import Remote, Result, Share
from vecconn.backends.specs import BatchSpec
from vecconn.backends.workers.failures import Failure, WorkerError, first_of
from vecconn.backends.workers.handler import Handler, Reply, registered_specs
from vecconn.backends.workers.pool import Pool, Request
from vecconn.backends.workers.worker import Worker
from vecconn.core.arguments import worker_count
from vecconn.core.system import require

ray = require("ray", "ray")

_CLOSING_SECONDS = 8.0
# Ray waits for ever for resources that the cluster does not have.
_START_SECONDS = 120.0


class _Actor:
    """One message each way, as bytes: Ray's own serialiser is slow on many small arrays."""

    def __init__(self) -> None:
        self._handler = Handler()

    def answer(self, message: bytes) -> bytes:
        try:
            return cloudpickle.dumps(self._handler.answer(message))
        except (Exception, FailedPartWay) as error:
            return cloudpickle.dumps(Reply(failure=Failure(error)))

    def ping(self) -> None:
        pass


class ActorWorker(Worker):
    def __init__(self, share: range, actor_class: Any, start_timeout: float) -> None:
        super().__init__(share)
        self._class, self._start_timeout = actor_class, start_timeout
        self.actor: Any = None

    def _has_ray(self) -> bool:
        """Whether it can be reached. With no Ray, any call would start one, with no guard."""
        if not ray.is_initialized():
            self.lose("was lost, since Ray has been shut down. Make the envs again.")
        return not self.lost

    def start(self, spec: BatchSpec) -> None:
        self.lost = None
        if not self._has_ray():
            raise self.lose("")
        self.actor = self._class.remote()
        self._placed = self.actor.ping.remote(), time.monotonic() + self._start_timeout
        self.submit("build", spec, registered_specs())

    def send(self, message: bytes) -> None:
        if self._has_ray():
            self.future, self.busy = self.actor.answer.remote(message), True

    def result(self, deadline: float | None) -> Reply | None:
        if not self._has_ray():
            raise self.lose("")
        try:
            data = ray.get(self.future, timeout=deadline and max(0, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            placed, until = self._placed
            if time.monotonic() > until and not ray.wait([placed], timeout=0)[0]:
                raise self.lose(
                    f"found no place on the cluster within {self._start_timeout} s. Free some "
                    "CPUs, lower `num_workers`, or raise `start_timeout`."
                ) from None
            raise TimeoutError from None
        except ray.exceptions.RayError as error:
            raise self.lose(f"was lost: {error}") from None
        self.busy = False
        return pickle.loads(data)

    def is_ready(self) -> bool:
        return not self._has_ray() or bool(ray.wait([self.future], timeout=0)[0])

    def kill(self) -> None:
        actor, self.actor = self.actor, None
        if actor is not None and ray.is_initialized():
            ray.kill(actor)


class ActorPool(Pool[ActorWorker], Remote):
    name = "ray"
    # The pools on a Ray that one of them started. The last to close shuts it down.
    _local_users = 0

    def __init__(
        self,
        spec: BatchSpec,
        num_workers: int | str = "auto",
        max_restarts: int = 0,
        step_timeout: float | None = None,
        start_timeout: float = _START_SECONDS,
        actor_options: dict[str, Any] | None = None,
    ) -> None:
        count = None if num_workers == "auto" else worker_count(num_workers)
        self._uses_local = ActorPool._local_users > 0 or not ray.is_initialized()
        if not ray.is_initialized():
            with private_ray():
                ray.init("local", include_dashboard=False, logging_level="warning")
        ActorPool._local_users += self._uses_local
        options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "SPREAD"} | (
            actor_options or {}
        )
        self._class, self._start_timeout = ray.remote(**options)(_Actor), start_timeout
        self.workers = []
        try:
            cpus, each = ray.cluster_resources().get("CPU", 0), options["num_cpus"]
            if self._uses_local and count and count * each > cpus:
                raise ValueError(
                    f"{count} actors need {count * each} CPUs, but the local Ray has {cpus:g}. "
                    "Lower `num_workers`, or call ray.init on a larger cluster first."
                )
            super().__init__(
                spec, count or max(1, int(cpus / (each or 1))), max_restarts, step_timeout
            )
        except BaseException:
            self.close()
            raise

    def make_worker(self, share: range) -> ActorWorker:
        return ActorWorker(share, self._class, self._start_timeout)

    def wait_for_any(self, workers: list[ActorWorker], timeout: float) -> None:
        ray.wait([worker.future for worker in workers], timeout=timeout)

    def run_on_shares(self, function: Callable[[Share], Result]) -> list[Result | None]:
        self._begin_request()
        return self._moving(self._run, function)

    def _run(self, function: Callable[[Share], Result]) -> list[Result | None]:
        self._begin_move(Request("run", self._whole))
        for worker in self.workers:
            worker.submit("run", function, worker.share)
        return self._finish_move(None)

    def close(self) -> None:
        errors = []
        try:
            idle = [
                each
                for each in self.workers
                if each.actor and not each.busy and ray.is_initialized()
            ]
            for worker in idle:
                worker.submit("close")
            deadline = time.monotonic() + _CLOSING_SECONDS
            for worker in idle:
                with contextlib.suppress(WorkerError, TimeoutError):
                    if (reply := worker.result(deadline)) and reply.failure:
                        errors.append(reply.failure.rebuild())
        finally:
            for worker in self.workers:
                worker.lose("is closed.")
            ActorPool._local_users -= self._uses_local
            if self._uses_local and not ActorPool._local_users:
                ray.shutdown()
            self._uses_local = False
        if errors:
            raise first_of(errors)


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Ray nodes started meanwhile take the loopback address and contact nobody.

    Even with the dashboard and usage statistics off, Ray starts an API server that probes cloud
    metadata addresses, and on a machine with TPUs it asks there for their kind. No option prevents
    either, so both are patched out. If a Ray lacks these names, this raises and nothing starts.
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.accelerators.tpu._get_tpu_metadata", return_value=None),
    ):
        yield
