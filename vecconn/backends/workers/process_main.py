"""The life of a worker process."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from typing import Any

import cloudpickle
import numpy as np
import threadpoolctl

from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import preloading
from vecconn.backends.workers.failures import Failure
from vecconn.backends.workers.host import Host, Reply
from vecconn.backends.workers.sharing import receive_block
from vecconn.core import memory
from vecconn.core.buffers import share_of
from vecconn.core.definition import spread

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class ProcessHost(Host):
    def __init__(self, connection: Any, words: memoryview, inherited: Any) -> None:
        self._connection, self._words, self._inherited = connection, words, inherited
        self.frames: Any = None
        self.closing = False
        self.actions: list[np.ndarray] = []

    def build_inherited(self, announce: bool) -> Reply:
        """After a fork the factories need no pickling."""
        with preloading.announcing(self._words) if announce else contextlib.nullcontext():
            return self.build(self._inherited, [])

    def attach_shared(self, layout: memory.Layout, num_envs: int, share: range) -> None:
        columns = memory.allocate(layout, lambda size: receive_block(self._connection, size))
        self._columns = share_of(columns, num_envs, share)
        self.attach(self._columns)
        # The parent says which frame to write.
        self.frames = self.backend.buffers.frames
        for frame in self.frames:
            frame.next = frame

    def play_in(self, dtypes: tuple[Any, ...], command: int) -> Reply | None:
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

    def answer_message(self, message: bytes) -> Reply | None:
        method, arguments = pickle.loads(message)
        self.closing = method == "close"
        return getattr(self, method)(*arguments)


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def wants_one_thread() -> bool:
    """Unless the user has chosen a number."""
    return not any(name in os.environ for name in _THREAD_SETTINGS)


def _prepare(forked: bool) -> None:
    gc.freeze()  # Collecting inherited objects would copy the pages that they share.
    # Ctrl-C reaches the whole process group. The parent alone reports it, and keeps its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch = sys.modules.get("torch")
    if wants_one_thread():
        os.environ.update(dict.fromkeys(_THREAD_SETTINGS, "1"))
        if not forked:
            threadpoolctl.threadpool_limits(1)
        if torch:
            torch.set_num_threads(1)
    # A fork copies the global streams, and every worker would play the same episodes.
    np.random.seed()  # noqa: NPY002
    if torch:
        torch.default_generator.seed()


def main(channel: wire.Channel, connection: Any, recipe: Any) -> None:
    _prepare(forked=recipe is not None)
    words, mailbox = channel.views()
    host, permits = ProcessHost(connection, words, recipe), channel.permits
    acquire, release = channel.request.acquire, channel.reply.release
    while not host.closing:
        # Until the envs are built, the other workers have better use for the CPU.
        if not (host.backend and wire.spin(acquire)):
            acquire()
        ticket, command = words[wire.TICKET], words[wire.COMMAND]
        if ticket == words[wire.FINISHED]:
            continue
        if host.frames:
            host.backend.buffers.frame = host.frames[words[wire.FRAME]]
        message: Any = b""
        if command == wire.MESSAGE:
            size = words[wire.REQUEST_SIZE]
            message = connection.recv_bytes() if size == wire.PIPED else mailbox[:size]
        if limited := permits and host.backend:
            permits.acquire()
            words[wire.HOLDS_PERMIT] = True
        try:
            if command == wire.STEP:
                reply = host.play(host.actions, None)
            else:
                reply = host.answer_message(message) if message else host.play_chosen()
            data = reply and cloudpickle.dumps(tuple(reply))
        except BaseException as error:
            data = cloudpickle.dumps(tuple(Reply(failure=Failure(error))))
        if limited:
            words[wire.HOLDS_PERMIT] = False
            permits.release()
        size = 0 if data is None else wire.post(mailbox, data)
        announced, words[wire.REPLY_SIZE] = words[wire.ANNOUNCE], size
        words[wire.FINISHED] = ticket
        release()
        if announced or size == wire.PIPED:
            with contextlib.suppress(OSError):  # The parent has gone.
                connection.send_bytes(data if size == wire.PIPED else b"")
