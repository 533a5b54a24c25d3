"""Workers that are processes of this machine, with the buffers in shared memory."""

import contextlib
import multiprocessing
import pickle
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing import TimeoutError, util
from multiprocessing.connection import wait
from typing import Any

import cloudpickle
import numpy as np
import threadpoolctl
from gymnasium.vector.utils import clear_mpi_env_vars

from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import info_slab, process_main
from vecconn.backends.workers.failures import WorkerError, first_of
from vecconn.backends.workers.host import Recipe, Reply, registered_specs
from vecconn.backends.workers.pool import Pool, Worker
from vecconn.backends.workers.sharing import SharedBlock, unname
from vecconn.core import memory
from vecconn.core.buffers import Buffers, layout_of
from vecconn.core.definition import spread
from vecconn.core.infos import Info
from vecconn.core.system import worker_count

# How often a wait looks for dead workers.
_POLL_SECONDS = 0.1
# How long `close` waits for a worker that is in the middle of a call, and for `env.close()`.
_BUSY_SECONDS, _CLOSING_SECONDS = 2.0, 8.0


class _Launcher:
    """What the workers of one pool share. It holds no reference to the pool, which may be freed."""

    def __init__(self, context: str | None, daemon: bool, max_concurrency: int | None) -> None:
        self.context: Any = multiprocessing.get_context(context)
        self.daemon, self.forks = daemon, self.context.get_start_method() == "fork"
        self.permits = max_concurrency and self.context.Semaphore(max_concurrency)
        self.libraries = threadpoolctl.ThreadpoolController() if self.forks else None
        self.specs = [] if self.forks else registered_specs()
        self.workers: list[ProcessWorker] = []
        self.buffers: Buffers | None = None
        self.block: SharedBlock | None = None
        self.fail_fast = True


class ProcessWorker(Worker):
    def __init__(self, share: range, launcher: _Launcher) -> None:
        super().__init__(share)
        self._launcher = launcher
        self.process: Any = None
        self.lost = "has not started."

    def start(self, recipe: Recipe) -> None:
        launcher, context = self._launcher, self._launcher.context
        request = None if launcher.forks else cloudpickle.dumps(("build", (recipe, launcher.specs)))
        bells = context.Semaphore(0), context.Semaphore(0)
        self.channel = channel = wire.Channel(
            context.RawArray("q", wire.WORDS), *bells, launcher.permits
        )
        self._words, self._wake, self._acquire = channel.view(), bells[0].release, bells[1].acquire
        self.connection, theirs = context.Pipe()
        self.dtypes: Any = None
        self._answered, self._unsent = False, None
        arguments = channel, theirs, recipe if launcher.forks else None, launcher.libraries
        process = context.Process(target=process_main.main, args=arguments, daemon=launcher.daemon)
        with clear_mpi_env_vars(), theirs:
            process.start()
        self.process = process
        # Sent once all have been started: a full pipe would wait for this worker's imports.
        self._unsent = request or pickle.dumps(("build_inherited", ()))
        self.ring(wire.MESSAGE)

    def ring(self, command: int, announce: bool = False) -> None:
        words, buffers = self._words, self._launcher.buffers
        self.busy = True
        words[wire.COMMAND], words[wire.ANNOUNCE] = command, announce
        words[wire.FRAME] = buffers is not None and buffers.frame is buffers.frames[1]
        words[wire.TICKET] += 1
        self._wake()

    def submit(self, method: str, *arguments: Any) -> None:
        message = cloudpickle.dumps((method, arguments))
        if not self.lost:
            self._transfer(self._send, message)

    def _send(self, message: bytes) -> None:
        self.ring(wire.MESSAGE, self.stepping is not None)
        self.connection.send_bytes(message)

    def send_block(self, block: SharedBlock) -> None:
        self._transfer(block.send, self.connection, self.process.pid)

    def _transfer(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return operation(*arguments)
        except (OSError, EOFError):
            self.process.join(1)
            self.lose(self._cause())
        except BaseException:
            # Half a message would garble all that follow.
            self.lose("was ended, since a message to or from it was interrupted.")
            raise

    def result(self, deadline: float | None) -> Reply | None:
        words = self._words
        if not self.lost and self._unsent:
            message, self._unsent = self._unsent, None
            self._transfer(self.connection.send_bytes, message)
        if self.lost or not (
            wire.spin(self._acquire) and words[wire.FINISHED] == words[wire.TICKET]
        ):
            self._block(deadline)
        if not self._answered:
            self._answered = True
            unname(self.channel.request), unname(self.channel.reply)
        if not words[wire.HAS_REPLY]:
            self.busy = False
            return None
        data = self._transfer(self._receive)
        if self.lost:
            raise self.lose("")
        return pickle.loads(data) if data else None

    def _receive(self) -> bytes:
        data = self.connection.recv_bytes()
        self._words[wire.HAS_REPLY], self.busy = False, False
        return data

    def _block(self, deadline: float | None) -> None:
        launcher, words = self._launcher, self._words
        while not self.lost:
            finished = words[wire.FINISHED] == words[wire.TICKET]
            left = _POLL_SECONDS if deadline is None else deadline - time.monotonic()
            rung = self._acquire(True, 0 if finished else max(0, min(left, _POLL_SECONDS)))
            if finished or (rung and words[wire.FINISHED] == words[wire.TICKET]):
                return
            if not rung:
                for worker in launcher.workers if launcher.fail_fast else [self]:
                    if worker.busy and worker.is_ready() and not worker.has_finished():
                        raise worker.lose(worker._cause())
                if left <= 0:
                    raise TimeoutError
                self._wake()  # In case Ctrl-C came between the ticket and the bell.
        raise self.lose("")

    def has_finished(self) -> bool:
        return self._words[wire.FINISHED] == self._words[wire.TICKET]

    def is_alive(self) -> bool:
        return not self.lost and self.process.is_alive()

    def is_ready(self) -> bool:
        return self.has_finished() or not self.is_alive()

    def _cause(self) -> str:
        code = self.process.exitcode
        if code is not None and code < 0:
            return f"was killed by signal {-code} ({signal.Signals(-code).name})."
        if code == 1 and not (self._answered or self._launcher.forks):
            return (
                "ended with exit code 1 as it started; see its output. Workers import the main "
                "script again, so make the envs under `if __name__ == '__main__':`."
            )
        return f"ended with exit code {code}."

    def kill(self) -> None:
        if self.process is not None and not self.connection.closed:
            self.process.kill()
            self.process.join()
            self.connection.close()
            if self._words[wire.HOLDS_PERMIT]:
                self.channel.permits.release()


def _close(launcher: _Launcher, timeout: float | None) -> list[Exception]:
    """Let each worker close its envs, then end it. Returns what the envs raised."""
    launcher.fail_fast = False
    workers, errors = launcher.workers, []
    try:
        if timeout != 0:
            deadline = time.monotonic() + (timeout or _BUSY_SECONDS)
            for worker in workers:
                with contextlib.suppress(WorkerError, TimeoutError):
                    if worker.busy:
                        worker.result(deadline)
            idle = [worker for worker in workers if not (worker.busy or worker.lost)]
            for worker in idle:
                worker.submit("close")
            deadline = time.monotonic() + (timeout or _CLOSING_SECONDS)
            for worker in idle:
                with contextlib.suppress(WorkerError, TimeoutError):
                    if (reply := worker.result(deadline)) and reply.failure:
                        errors.append(reply.failure.rebuild())
                    worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.lose("is closed.")
        if launcher.block is not None:
            launcher.block.close()
        launcher.workers = []
    return errors


class ProcessPool(Pool):
    name = "async"

    def __init__(
        self,
        recipe: Recipe,
        num_workers: int | str | None = None,
        max_restarts: int = 0,
        step_timeout: float | None = None,
        shared_memory: bool = True,
        context: str | None = None,
        daemon: bool = True,
        max_concurrency: int | None = None,
    ) -> None:
        if max_concurrency is not None:
            if not isinstance(max_concurrency, int | np.integer):
                raise ValueError(
                    f"`max_concurrency` must be an integer or None, got {type(max_concurrency)}."
                )
            if max_concurrency < 1:
                raise ValueError(
                    f"`max_concurrency` must be a positive or None, got {max_concurrency}."
                )
        count = recipe.num_envs if num_workers is None else worker_count(num_workers)
        self._shares_memory = shared_memory
        self._launcher = launcher = _Launcher(context, daemon, max_concurrency)
        # Runs at exit before multiprocessing waits for its children, and never in a forked copy.
        self._finalizer = util.Finalize(self, _close, (launcher, None), exitpriority=10)
        self._slab: info_slab.InfoSlab | None = None
        self._views: dict[Any, list[np.ndarray]] = {}
        super().__init__(recipe, count, max_restarts, step_timeout)
        self._leaves = [leaf for leaf, _ in wire.action_leaves(self.definition)]
        launcher.fail_fast = not max_restarts

    def make_worker(self, share: range) -> ProcessWorker:
        self._launcher.workers.append(ProcessWorker(share, self._launcher))
        return self._launcher.workers[-1]

    def make_buffers(self) -> Buffers:
        if not self._shares_memory:
            return super().make_buffers()
        definition, launcher = self.definition, self._launcher
        self._layout = layout_of(definition) | wire.layout(definition)
        self._layout |= info_slab.layout(definition.num_rows)
        launcher.block = block = SharedBlock(memory.size_of(self._layout))
        self._columns = memory.allocate(self._layout, lambda size: block.buffer)
        self._slab = info_slab.InfoSlab(self._columns)
        launcher.buffers = Buffers(definition, self._columns)
        return launcher.buffers

    def attach(self, worker: ProcessWorker) -> None:
        if self._launcher.block is None:
            super().attach(worker)
        else:
            worker.submit("attach_shared", self._layout, self.definition.num_envs, worker.share)
            worker.send_block(self._launcher.block)

    def _shared_views(self, columns: list[Any]) -> tuple[Any, list[np.ndarray] | None]:
        if self._slab is None or not all(map(wire.fits, self._leaves, columns)):
            return None, None
        dtypes = tuple([column.dtype for column in columns])
        if dtypes not in self._views:
            self._views[dtypes] = wire.action_views(self._columns, dtypes)
        return dtypes, self._views[dtypes]

    def submit_step(self, columns: list[Any]) -> None:
        dtypes, views = self._shared_views(columns)
        if views is None:
            super().submit_step(columns)
            return
        for view, column in zip(views, columns):  # noqa: B905
            view[...] = column
        for worker in self.workers:
            if worker.dtypes == dtypes:
                worker.ring(wire.STEP)
            else:
                self._change_dtypes(worker, dtypes, wire.STEP)

    def submit_some(self, worker: ProcessWorker, columns: list[Any], env_ids: np.ndarray) -> None:
        dtypes, views = self._shared_views(columns)
        if views is None:
            super().submit_some(worker, columns, env_ids)
            return
        for view, column, width in zip(views, columns, self._widths, strict=True):
            view[env_ids if width == 1 else spread(env_ids, width)] = column
        self._columns["chosen"][worker.share.start : worker.share.stop] = False
        self._columns["chosen"][env_ids] = True
        if worker.dtypes == dtypes:
            worker.ring(wire.STEP_CHOSEN, True)
        else:
            self._change_dtypes(worker, dtypes, wire.STEP_CHOSEN)

    def _change_dtypes(self, worker: ProcessWorker, dtypes: Any, command: int) -> None:
        worker.dtypes = None
        worker.submit("play_in", dtypes, command)
        worker.dtypes = dtypes

    def wait_for_any(self, workers: list[Any], timeout: float) -> None:
        if not wire.spin(lambda _: any(worker.has_finished() for worker in workers)):
            wait([worker.connection for worker in workers], timeout)

    def absorb(self, worker: Worker, reply: Reply) -> None:
        if self._slab is not None:
            self._slab.learn(reply.schemas or {})
        super().absorb(worker, reply)

    def infos(self) -> Info:
        return self._slab.batched(self.buffers.infos) if self._slab else super().infos()

    def row_infos(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        if self._slab is None:
            return super().row_infos(rows)
        chosen = range(self.definition.num_rows) if rows is None else rows
        return [self._slab.read(row, self.buffers.infos) for row in chosen]

    def close(self) -> None:
        self._finalizer.cancel()
        if errors := _close(self._launcher, self.close_timeout):
            raise first_of(errors)
