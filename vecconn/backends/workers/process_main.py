"""The life of a worker process."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from typing import NamedTuple

import cloudpickle
import numpy as np
import threadpoolctl

from vecconn.backends.specs import BatchSpec
from vecconn.backends.workers import channel as wire
from vecconn.backends.workers.failures import Failure
from vecconn.backends.workers.handler import Handler, Reply
from vecconn.backends.workers.sharing import SharedBlock, receive_block
from vecconn.core import memory
from vecconn.core.buffers import share_of
from vecconn.core.definition import spread

THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Line(NamedTuple):
    """What a new worker gets from its parent.

    Attributes:
        requested: The semaphore that the parent releases for each request.
        alarm: The pipe on which the parent sleeps.
        permits: The semaphore of `max_concurrency`, if that is set.
    """

    block: SharedBlock
    position: int
    connection: Connection
    requested: Semaphore
    alarm: Connection
    permits: Semaphore | None


class ProcessHandler(Handler):
    def __init__(self, connection: Connection, inherited: BatchSpec | None) -> None:
        super().__init__()
        self._connection, self._inherited = connection, inherited
        self.is_closing = False
        self.actions: list[np.ndarray] = []

    def build_inherited(self) -> Reply:
        """After a fork the factories need no pickling."""
        assert self._inherited is not None
        return self.build(self._inherited, [])

    def attach_shared(self, layout: memory.Layout, num_envs: int, share: range) -> None:
        columns = memory.allocate(layout, lambda size: receive_block(self._connection, size))
        self._columns = share_of(columns, num_envs, share)
        self.attach(self._columns)

    def play_in(self, dtypes: wire.Dtypes, command: int) -> Reply | None:
        """A step through shared memory, with action dtypes that hold until further notice."""
        self.actions = wire.action_views(self._columns, dtypes)
        return self.play(self.actions, None) if command == wire.STEP else self.play_chosen()

    def play_chosen(self) -> Reply | None:
        chosen = self._columns["chosen"]
        if len(chosen) == 1:
            return self.play(self.actions, [0])
        ids = chosen.nonzero()[0]
        parts = [column[spread(ids, len(column) // len(chosen))] for column in self.actions]
        return self.play(parts, ids.tolist())

    def close(self) -> None:
        self.is_closing = True
        super().close()


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def wants_one_thread() -> bool:
    """Unless the user has chosen a number."""
    return not any(name in os.environ for name in THREAD_SETTINGS)


def _prepare(forked: bool) -> None:
    gc.freeze()  # Collecting inherited objects would copy the pages that they share.
    # Ctrl-C reaches the whole process group. The parent alone reports it, and keeps its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch = sys.modules.get("torch")
    if wants_one_thread():
        os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
        if not forked:
            threadpoolctl.threadpool_limits(1)
        if torch:
            torch.set_num_threads(1)
    # A fork copies the global streams, and every worker would play the same episodes.
    np.random.seed()  # noqa: NPY002
    if torch:
        torch.default_generator.seed()


def main(line: Line, inherited: BatchSpec | None) -> None:
    _prepare(forked=inherited is not None)
    if inherited is None:
        line.connection.send_bytes(b"started")
    channel, handler = (
        wire.Channel(line.block, line.position),
        ProcessHandler(line.connection, inherited),
    )
    words, is_requested = channel.words, partial(line.requested.acquire, False)
    while not handler.is_closing:
        # Until the envs are built, the other workers have better use for the CPU.
        if not (handler.is_attached and wire.spin(is_requested)):
            line.requested.acquire()
        ticket = words[wire.TICKET]
        data = _answer(handler, channel, line)
        words[wire.REPLY_SIZE] = size = channel.post(data) if data else 0
        channel.fence()
        words[wire.FINISHED] = ticket
        channel.fence()
        try:
            if words[wire.PARENT_SLEEPS]:
                line.alarm.send_bytes(b"!")
            if size == wire.PIPED:
                line.connection.send_bytes(data)
        except OSError:  # The parent has gone.
            return


def _answer(handler: ProcessHandler, channel: wire.Channel, line: Line) -> bytes:
    """The pickled reply to the request in the channel; empty if shared memory says it all."""
    words, permits = channel.words, None
    command, message = words[wire.COMMAND], b""
    if command == wire.MESSAGE:
        size = words[wire.REQUEST_SIZE]
        is_piped = size == wire.PIPED
        message = line.connection.recv_bytes() if is_piped else bytes(channel.mailbox[:size])
    if handler.is_attached:
        buffers, permits = handler.backend.buffers, line.permits
        buffers.frame = buffers.frames[words[wire.FRAME]]
    if permits:
        permits.acquire()
        words[wire.HOLDS_PERMIT] = True
    try:
        if command == wire.STEP:
            reply = handler.play(handler.actions, None)
        elif command == wire.STEP_CHOSEN:
            reply = handler.play_chosen()
        else:
            reply = handler.answer(message)
        return cloudpickle.dumps(tuple(reply)) if reply else b""
    except BaseException as error:
        return cloudpickle.dumps(tuple(Reply(failure=Failure(error))))
    finally:
        if permits:
            words[wire.HOLDS_PERMIT] = False
            permits.release()
