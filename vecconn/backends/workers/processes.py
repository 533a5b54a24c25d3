"""Workers that are processes of this machine, with the buffers in shared memory."""

import contextlib
import errno
from multiprocessing import util

import numpy as np
import threadpoolctl

from vecconn.backends.specs import BatchSpec, Built
from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import process_main, shared_infos
from vecconn.backends.workers.failures import first_of
from vecconn.backends.workers.handler import Reply
from vecconn.backends.workers.pool import Pool
from vecconn.backends.workers.process_worker import Launcher, ProcessWorker, close_workers
from vecconn.backends.workers.sharing import SharedBlock
from vecconn.backends.workers.worker import Worker
from vecconn.core import memory
from vecconn.core.actions import Columns
from vecconn.core.arguments import worker_count
from vecconn.core.buffers import Buffers, layout_of
from vecconn.core.definition import TrainingDefinition, spread

# The least that a process takes, even as a fork.
_BYTES_PER_WORKER = 2**22
_FEWER_WORKERS = "Pass num_workers='auto' to pack the envs onto one process a CPU"
_SHORTAGES = {
    errno.EMFILE: "this process may open no more files. {}, or raise the limit with `ulimit -n`.",
    errno.ENFILE: "the system may open no more files. {}.",
    errno.EAGAIN: "the system allows no more processes. {}, or raise the limit with `ulimit -u`.",
}


class _SharedMemory:
    """The one block with a pool's buffers, its actions and its flat infos."""

    def __init__(self, definition: TrainingDefinition) -> None:
        self.layout = layout_of(definition) | wire.layout(definition)
        self.layout |= shared_infos.layout(definition.num_rows)
        self.block = SharedBlock(memory.size_of(self.layout))
        self.columns = memory.allocate(self.layout, lambda size: self.block.buffer)
        self.buffers = Buffers(definition, self.columns, is_shared=True)
        self.infos = shared_infos.SharedInfos(self.buffers)
        self._leaves = [leaf for leaf, _ in wire.action_leaves(definition)]
        self._views: dict[wire.Dtypes, list[np.ndarray]] = {}

    def room_for(self, columns: Columns) -> tuple[wire.Dtypes, list[np.ndarray]] | None:
        """The shared action columns in the dtypes of these, if they can carry them."""
        if not all(map(wire.fits, self._leaves, columns)):
            return None
        dtypes = tuple([column.dtype for column in columns])
        if dtypes not in self._views:
            self._views[dtypes] = wire.action_views(self.columns, dtypes)
        return dtypes, self._views[dtypes]


class ProcessPool(Pool[ProcessWorker]):
    name = "async"

    def __init__(
        self,
        spec: BatchSpec,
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
        count = spec.num_envs
        if num_workers is not None:
            count = min(count, worker_count(num_workers))
        memory.require_memory(count * _BYTES_PER_WORKER, f"{_FEWER_WORKERS}.")
        self._shares_memory = shared_memory
        self._shared: _SharedMemory | None = None
        try:
            self._launcher = launcher = Launcher(max(count, 1), context, daemon, max_concurrency)
            # Runs at exit before multiprocessing waits for its children, and never in a fork.
            self._finalizer = util.Finalize(self, close_workers, (launcher, None), exitpriority=10)
            super().__init__(spec, count, max_restarts, step_timeout)
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
            cause = _SHORTAGES[error.errno].format(_FEWER_WORKERS)
            raise OSError(error.errno, f"Cannot start {count} workers: {cause}") from error
        launcher.fail_fast = not max_restarts

    def make_worker(self, share: range) -> ProcessWorker:
        self._launcher.workers.append(ProcessWorker(share, self._launcher))
        return self._launcher.workers[-1]

    def _build(self, workers: list[ProcessWorker]) -> list[Built]:
        # A fork inherits the limit. Setting it there would first start a pool of BLAS threads.
        inherits = workers and self._launcher.forks and process_main.wants_one_thread()
        with threadpoolctl.threadpool_limits(1) if inherits else contextlib.nullcontext():
            return super()._build(workers)

    def allocate(self, definition: TrainingDefinition) -> None:
        if not self._shares_memory:
            super().allocate(definition)
            return
        self._shared = shared = _SharedMemory(definition)
        self.buffers = self._launcher.buffers = shared.buffers
        self.infos = shared.infos

    def attach(self, worker: ProcessWorker) -> None:
        if self._shared is None:
            super().attach(worker)
            return
        num_envs = self.buffers.definition.num_envs
        worker.submit("attach_shared", self._shared.layout, num_envs, worker.share)
        worker.send_block(self._shared.block)

    def submit_step(self, columns: Columns) -> None:
        room = self._shared and self._shared.room_for(columns)
        if not room:
            super().submit_step(columns)
            return
        dtypes, views = room
        for view, column in zip(views, columns):  # noqa: B905
            view[...] = column
        for worker in self.workers:
            _request_step(worker, dtypes, wire.STEP)

    def submit_some(self, worker: ProcessWorker, columns: Columns, env_ids: np.ndarray) -> None:
        if self._shared is None or not (room := self._shared.room_for(columns)):
            super().submit_some(worker, columns, env_ids)
            return
        dtypes, views = room
        for view, column, width in zip(views, columns, self._widths, strict=True):
            view[env_ids if width == 1 else spread(env_ids, width)] = column
        chosen = self._shared.columns["chosen"]
        chosen[worker.share.start : worker.share.stop] = False
        chosen[env_ids] = True
        _request_step(worker, dtypes, wire.STEP_CHOSEN)

    def wait_for_any(self, workers: list[ProcessWorker], timeout: float) -> None:
        if not wire.spin(lambda: any(each.channel.has_finished() for each in workers)):
            self._launcher.sleep(workers, timeout)

    def absorb(self, worker: Worker, reply: Reply) -> None:
        if self._shared is not None and reply.schemas:
            self._shared.infos.learn(reply.schemas)
        super().absorb(worker, reply)

    def close(self) -> None:
        self._finalizer.cancel()
        try:
            errors = close_workers(self._launcher, self.close_timeout)
        finally:
            shared, self._shared = self._shared, None
            if shared is not None:
                shared.infos.stop_sharing()
                shared.buffers.stop_sharing()
        if errors:
            raise first_of(errors)


def _request_step(worker: ProcessWorker, dtypes: wire.Dtypes, command: int) -> None:
    if worker.dtypes == dtypes:
        worker.request(command)
        return
    worker.dtypes = None  # In case the message is interrupted.
    worker.submit("play_in", dtypes, command)
    worker.dtypes = dtypes
