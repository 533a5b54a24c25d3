"""Runs jobs side by side, in processes of this machine or on a Ray cluster."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

import psutil

from vecconn.backends.workers.handler import register, registered_specs
from vecconn.backends.workers.process_main import THREAD_SETTINGS
from vecconn.core.arguments import positive_integer
from vecconn.core.system import require, usable_cpus
from vecconn.train.run_folder import LOCK
from vecconn.train.study.jobs import Job, Outcome, described, run

Parallel = int | str | None


class Runner(Protocol):
    """It runs one job at a time, so that a crash loses no other."""

    def start(self, job: Job) -> "Future[Outcome]": ...

    def close(self) -> None:
        """End any job at once. It can be started again."""


def _prepare_process(specs: list[bytes], parent: int, start_method: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    multiprocessing.set_start_method(start_method, force=True)  # For a run's own workers.
    register(specs)

    def exit_with_parent() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class _Process:
    """loky needs no main guard, and carries what a notebook has defined."""

    def __init__(self) -> None:
        self._executor: concurrent.futures.Executor | None = None

    def start(self, job: Job) -> "Future[Outcome]":
        import loky

        if self._executor is None:
            method = multiprocessing.get_all_start_methods()[0]
            self._executor = loky.ProcessPoolExecutor(
                max_workers=1,
                initializer=_prepare_process,
                initargs=(registered_specs(), os.getpid(), method),
                env=dict.fromkeys(THREAD_SETTINGS, "1"),
            )
        return self._executor.submit(run, job)

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]
        self._executor = None


def _run_elsewhere(job: Job, specs: list[bytes]) -> Outcome:
    register(specs)
    with tempfile.TemporaryDirectory() as scratch:
        outcome = run(job._replace(folder=Path(scratch)))
        files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
    return outcome._replace(files={name: data for name, data in files.items() if name != LOCK})


class _RayTask:
    def __init__(self) -> None:
        self._ray, self._task = require("ray", "ray"), None

    def start(self, job: Job) -> "Future[Outcome]":
        _require_cluster()
        remote = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_run_elsewhere)
        self._task = task = remote.remote(job, registered_specs())
        future: Future[Outcome] = task.future()
        return future

    def close(self) -> None:
        if self._task is not None and self._ray.is_initialized():
            self._ray.cancel(self._task, force=True)
        self._task = None


def _require_cluster() -> None:
    """With no Ray, any call would start one, with no guard on what it contacts."""
    if not require("ray", "ray").is_initialized():
        raise RuntimeError("parallel='ray' needs a cluster. Call ray.init(address) first.")


@contextlib.contextmanager
def opened(parallel: Parallel) -> Iterator[list[Runner]]:
    """A process starts only when it first has a job."""
    runners: list[Runner]
    if parallel == "ray":
        _require_cluster()
        cpus = int(require("ray", "ray").cluster_resources().get("CPU", 1))
        runners = [_RayTask() for _ in range(cpus)]
    else:
        count = usable_cpus() if parallel is None else positive_integer("parallel", parallel)
        runners = [_Process() for _ in range(count)]
    with contextlib.ExitStack() as stack:
        for runner in runners:
            stack.callback(runner.close)
        yield runners


def run_all(
    runners: list[Runner], jobs: Iterator[Job], finished: Callable[[Job, Outcome], None]
) -> None:
    """A job is asked for only when it can start, so it may depend on those that have finished."""
    idle, busy = list(runners), dict[Future[Outcome], tuple[Runner, Job]]()
    while True:
        while idle and (job := next(jobs, None)):
            runner = idle.pop()
            busy[runner.start(job)] = runner, job
        if not busy:
            return
        # With a time-out, since on Windows nothing else lets Ctrl-C through.
        for future in concurrent.futures.wait(busy, 1, concurrent.futures.FIRST_COMPLETED).done:
            runner, job = busy.pop(future)
            idle.append(runner)
            if error := future.exception():
                runner.close()
                finished(job, Outcome(described(error)))
            else:
                finished(job, future.result())
