"""The parent's end of a worker process: starting it, waiting for it and ending it."""

import contextlib
import dataclasses
import multiprocessing
import pickle
import signal
import time
from collections.abc import Callable
from multiprocessing import TimeoutError
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from gymnasium.vector.utils import clear_mpi_env_vars

from vecconn.backends.specs import BatchSpec
from vecconn.backends.workers import channel as wire
from vecconn.backends.workers import process_main
from vecconn.backends.workers.failures import WorkerError
from vecconn.backends.workers.handler import Reply, registered_specs
from vecconn.backends.workers.sharing import SharedBlock, unname
from vecconn.backends.workers.worker import Worker, message_of
from vecconn.core.buffers import Buffers

Result = TypeVar("Result")
# How often a wait looks for dead workers.
_POLL_SECONDS = 0.1
# How long `close` waits for a worker that is in the middle of a call, and for `env.close()`.
_BUSY_SECONDS, _CLOSING_SECONDS = 2.0, 8.0
_MAIN_GUARD = (
    "as it started; see its output. Workers import the main script again, so make the envs under "
    "`if __name__ == '__main__':`."
)


@dataclasses.dataclass(frozen=True)
class EndedProcess:
    """Stands in for a `Process`, which would keep two descriptors for as long as it is held."""

    pid: int | None = None
    exitcode: int | None = None

    def is_alive(self) -> bool:
        return False

    def join(self, timeout: float | None = None) -> None:
        pass

    kill = terminate = join


class Launcher:
    """What the workers of one pool share. It holds no reference to the pool, which may be freed.

    Attributes:
        fail_fast: Whether a wait for one worker also ends if another dies.
    """

    def __init__(
        self, count: int, context: str | None, daemon: bool, max_concurrency: int | None
    ) -> None:
        self.context: Any = multiprocessing.get_context(context)
        self.daemon, self.forks = daemon, self.context.get_start_method() == "fork"
        self.permits = self.context.Semaphore(max_concurrency) if max_concurrency else None
        self.registered = [] if self.forks else registered_specs()
        self.channels = SharedBlock(count * wire.BYTES)
        # One pipe for all, since Windows cannot wait for more than 63.
        self._wakes, self.alarm = self.context.Pipe(duplex=False)
        self.workers: list[ProcessWorker] = []
        self.buffers: Buffers | None = None
        self.fail_fast = True

    def sleep(self, workers: list["ProcessWorker"], seconds: float) -> None:
        """Until one of these may have finished."""
        while self._wakes.poll():
            self._wakes.recv_bytes()
        channels = [worker.channel for worker in workers if not worker.lost]
        try:
            for channel in channels:
                channel.words[wire.PARENT_SLEEPS] = True
                channel.fence()
            if not any(channel.has_finished() for channel in channels):
                self._wakes.poll(seconds)
        finally:
            for channel in channels:
                channel.words[wire.PARENT_SLEEPS] = False

    def release(self) -> None:
        self._wakes.close()
        self.alarm.close()
        self.workers, self.permits = [], None
        del self.channels


class ProcessWorker(Worker):
    """`channel` and `connection` exist only while it is not `lost`.

    Attributes:
        dtypes: Those that it reads the shared actions in.
    """

    def __init__(self, share: range, launcher: Launcher) -> None:
        super().__init__(share)
        self._launcher, self._position = launcher, len(launcher.workers)
        self.process: BaseProcess | EndedProcess = EndedProcess()
        self.dtypes: wire.Dtypes | None = None
        self.lost = "has not started."

    def start(self, spec: BatchSpec) -> None:
        launcher, context = self._launcher, self._launcher.context
        # Sent once all have been started: a full pipe would wait for this worker's imports.
        self._unsent = None if launcher.forks else message_of("build", spec, launcher.registered)
        channel, requested = wire.Channel(launcher.channels, self._position), context.Semaphore(0)
        for word in range(len(channel.words)):
            channel.words[word] = 0
        connection, theirs = context.Pipe()
        line = process_main.Line(
            launcher.channels, self._position, theirs, requested, launcher.alarm, launcher.permits
        )
        arguments = line, spec if launcher.forks else None
        process = context.Process(target=process_main.main, args=arguments, daemon=launcher.daemon)
        try:
            with clear_mpi_env_vars(), theirs:
                process.start()
        except (ConnectionError, EOFError):  # The fork server, which imports the script, has ended.
            raise WorkerError(f"{self} ended {_MAIN_GUARD}") from None
        self.channel, self.connection, self._requested = channel, connection, requested
        self.process, self.lost, self.dtypes, self._has_answered = process, None, None, False
        if launcher.forks:
            self.submit("build_inherited")
        else:
            channel.words[wire.REQUEST_SIZE] = wire.PIPED
            self.request(wire.MESSAGE)

    def request(self, command: int) -> None:
        """Start one of the channel's commands. A dead worker shows in `result`, not here."""
        if self.lost:
            return
        words, buffers = self.channel.words, self._launcher.buffers
        self.busy, words[wire.COMMAND] = True, command
        words[wire.FRAME] = buffers is not None and buffers.frame is buffers.frames[1]
        try:
            words[wire.TICKET] += 1
        finally:  # Even Ctrl-C must not come between the two.
            self._requested.release()

    def send(self, message: bytes) -> None:
        if not self.lost:
            self._transfer(self._send, message)

    def _send(self, message: bytes) -> None:
        self.channel.words[wire.REQUEST_SIZE] = size = self.channel.post(message)
        self.request(wire.MESSAGE)
        if size == wire.PIPED:
            self.connection.send_bytes(message)

    def send_block(self, block: SharedBlock) -> None:
        if not self.lost:
            self._transfer(block.send, self.connection, self.process.pid)

    def _transfer(self, operation: Callable[..., Result], *arguments: object) -> Result | None:
        try:
            return operation(*arguments)
        except (OSError, EOFError):
            self.process.join(1)
            self.lose(self._cause())
            return None
        except BaseException:
            # Half a message would garble all that follow.
            self.lose("was ended, since a message to or from it was interrupted.")
            raise

    def result(self, deadline: float | None) -> Reply | None:
        if not self.lost and self._unsent:
            message, self._unsent = self._unsent, None
            self._transfer(self._send_first, message)
        if self.lost or not (self._has_answered and wire.spin(self.channel.has_finished)):
            self._sleep(deadline)
        self.channel.fence()
        if not self._has_answered:
            self._has_answered = True
            unname(self._requested)
        size, data = self.channel.words[wire.REPLY_SIZE], None
        if size > 0:
            data = bytes(self.channel.mailbox[:size])
        elif size == wire.PIPED and self.busy:
            data = self._transfer(self._receive)
            if self.lost:
                raise self.lose("")
        self.busy = False
        return Reply(*pickle.loads(data)) if data else None

    def _send_first(self, message: bytes) -> None:
        """On Windows, a pipe stays open for good if the worker dies before it takes its end."""
        assert isinstance(self.process, BaseProcess)
        if self.connection not in wait([self.connection, self.process.sentinel]):
            raise EOFError
        self.connection.recv_bytes()
        self.connection.send_bytes(message)

    def _receive(self) -> bytes:
        data = self.connection.recv_bytes()
        self.busy = False
        return data

    def _sleep(self, deadline: float | None) -> None:
        launcher = self._launcher
        while not self.lost:
            left = _POLL_SECONDS if deadline is None else deadline - time.monotonic()
            launcher.sleep([self], max(0, min(left, _POLL_SECONDS)))
            if self.channel.has_finished():
                return
            for worker in launcher.workers if launcher.fail_fast else [self]:
                if worker.busy and not worker.is_alive() and not worker.channel.has_finished():
                    raise worker.lose(worker._cause())
            if left <= 0:
                raise TimeoutError
        raise self.lose("")

    def is_alive(self) -> bool:
        return not self.lost and self.process.is_alive()

    def is_ready(self) -> bool:
        return bool(self.lost) or self.channel.has_finished() or not self.process.is_alive()

    def _cause(self) -> str:
        code = self.process.exitcode
        if code is not None and code < 0:
            return f"was killed by signal {-code} ({signal.Signals(-code).name})."
        if code == 1 and not (self._has_answered or self._launcher.forks):
            return f"ended with exit code 1 {_MAIN_GUARD}"
        return f"ended with exit code {code}."

    def kill(self) -> None:
        if isinstance(self.process, EndedProcess):
            return
        self.process.kill()
        self.process.join()
        self.process = EndedProcess(self.process.pid, self.process.exitcode)
        self.connection.close()
        if self.channel.words[wire.HOLDS_PERMIT] and self._launcher.permits:
            self._launcher.permits.release()
        del self.channel, self._requested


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
        launcher.release()
    return errors
