"""Workers that are processes of this machine, with the buffers in shared memory."""

import contextlib
from collections.abc import Sequence
from multiprocessing import util
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import threadpoolctl

from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import info_slab, process_main
from vecconn.backends.workers.failures import first_of
from vecconn.backends.workers.host import Reply
from vecconn.backends.workers.pool import Pool
from vecconn.backends.workers.process_worker import Launcher, ProcessWorker, close_workers
from vecconn.backends.workers.recipes import Recipe
from vecconn.backends.workers.sharing import SharedBlock
from vecconn.backends.workers.worker import Worker
from vecconn.core import memory
from vecconn.core.arguments import worker_count
from vecconn.core.buffers import Buffers, layout_of
from vecconn.core.definition import spread
from vecconn.core.infos import Info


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
        self._launcher = launcher = Launcher(context, daemon, max_concurrency)
        # Runs at exit before multiprocessing waits for its children, and never in a forked copy.
        self._finalizer = util.Finalize(self, close_workers, (launcher, None), exitpriority=10)
        self._slab: info_slab.InfoSlab | None = None
        self._views: dict[Any, list[np.ndarray]] = {}
        super().__init__(recipe, count, max_restarts, step_timeout)
        self._leaves = [leaf for leaf, _ in wire.action_leaves(self.definition)]
        launcher.fail_fast = not max_restarts

    def make_worker(self, share: range) -> ProcessWorker:
        self._launcher.workers.append(ProcessWorker(share, self._launcher))
        return self._launcher.workers[-1]

    def _build(self, workers: list[Any]) -> list[Any]:
        # A fork inherits the limit. Setting it there would first start a pool of BLAS threads.
        inherits = workers and self._launcher.forks and process_main.wants_one_thread()
        with threadpoolctl.threadpool_limits(1) if inherits else contextlib.nullcontext():
            return super()._build(workers)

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
        if errors := close_workers(self._launcher, self.close_timeout):
            raise first_of(errors)
