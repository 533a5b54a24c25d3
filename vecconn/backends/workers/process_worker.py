"""The parent's end of a worker process: starting it, waiting for it and ending it."""

import contextlib
import multiprocessing
import pickle
import signal
import time
from collections.abc import Callable
from multiprocessing import TimeoutError
from typing import Any

from gymnasium.vector.utils import clear_mpi_env_vars

from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import preloading, process_main
from vecconn.backends.workers.failures import WorkerError
from vecconn.backends.workers.host import Reply, registered_specs
from vecconn.backends.workers.recipes import Recipe
from vecconn.backends.workers.sharing import SharedBlock, unname
from vecconn.backends.workers.worker import Worker, message_of
from vecconn.core.buffers import Buffers

# How often a wait looks for dead workers.
_POLL_SECONDS = 0.1
# How long `close` waits for a worker that is in the middle of a call, and for `env.close()`.
_BUSY_SECONDS, _CLOSING_SECONDS = 2.0, 8.0


class Launcher:
    """What the workers of one pool share. It holds no reference to the pool, which may be freed."""

    def __init__(self, context: str | None, daemon: bool, max_concurrency: int | None) -> None:
        self.context: Any = multiprocessing.get_context(context)
        self.daemon, self.forks = daemon, self.context.get_start_method() == "fork"
        self.permits = max_concurrency and self.context.Semaphore(max_concurrency)
        self.specs = [] if self.forks else registered_specs()
        self.workers: list[ProcessWorker] = []
        self.buffers: Buffers | None = None
        self.block: SharedBlock | None = None
        self.fail_fast = True


class ProcessWorker(Worker):
    def __init__(self, share: range, launcher: Launcher) -> None:
        super().__init__(share)
        self._launcher = launcher
        self.process: Any = None
        self.lost = "has not started."

    def start(self, recipe: Recipe) -> None:
        launcher, context = self._launcher, self._launcher.context
        request = None if launcher.forks else message_of("build", recipe, launcher.specs)
        bells = context.Semaphore(0), context.Semaphore(0)
        memory = context.RawArray("b", wire.BYTES)
        self.channel = channel = wire.Channel(memory, *bells, launcher.permits)
        self._words, self._mailbox = channel.views()
        self._wake, self._acquire = bells[0].release, bells[1].acquire
        self.connection, theirs = context.Pipe()
        self.dtypes: Any = None
        self._answered = False
        self._unsent: bytes | None = None
        arguments = channel, theirs, recipe if launcher.forks else None
        process = context.Process(target=process_main.main, args=arguments, daemon=launcher.daemon)
        with clear_mpi_env_vars(), theirs:
            process.start()
        self.process = process
        if launcher.forks:
            leads = self is launcher.workers[0] and len(launcher.workers) > 2
            self.submit("build_inherited", leads)
            if leads:
                preloading.follow(self._words, self.is_ready)
        else:
            # Sent once all have been started: a full pipe would wait for this worker's imports.
            self._unsent, self._words[wire.REQUEST_SIZE] = request, wire.PIPED
            self.ring(wire.MESSAGE)

    def ring(self, command: int, announce: bool = False) -> None:
        words, buffers = self._words, self._launcher.buffers
        self.busy = True
        words[wire.COMMAND], words[wire.ANNOUNCE] = command, announce
        words[wire.FRAME] = buffers is not None and buffers.frame is buffers.frames[1]
        words[wire.TICKET] += 1
        self._wake()

    def send(self, message: bytes) -> None:
        if not self.lost:
            self._transfer(self._send, message)

    def _send(self, message: bytes) -> None:
        self._words[wire.REQUEST_SIZE] = size = wire.post(self._mailbox, message)
        self.ring(wire.MESSAGE, self.stepping is not None)
        if size == wire.PIPED:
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
        rung = not self.lost and self._answered and wire.spin(self._acquire)
        if not (rung and words[wire.FINISHED] == words[wire.TICKET]):
            self._block(deadline)
        if not self._answered:
            self._answered = True
            unname(self.channel.request)
            unname(self.channel.reply)
        size = words[wire.REPLY_SIZE]
        data = self._mailbox[:size] if size > 0 else None
        if self.busy and (size == wire.PIPED or words[wire.ANNOUNCE]):
            data = self._transfer(self._receive) or data
            if self.lost:
                raise self.lose("")
        self.busy = False
        return Reply(*pickle.loads(data)) if data else None

    def _receive(self) -> bytes:
        data = self.connection.recv_bytes()
        self.busy = False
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


def close_workers(launcher: Launcher, timeout: float | None) -> list[Exception]:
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
