"""The parent's end of one worker, whatever carries its messages."""

import abc
from collections import deque

import cloudpickle
import numpy as np

from vecconn.backends.specs import BatchSpec
from vecconn.backends.workers.failures import WorkerError
from vecconn.backends.workers.handler import Reply
from vecconn.core.actions import Columns


def message_of(method: str, *arguments: object) -> bytes:
    return cloudpickle.dumps((method, arguments))


class Worker(abc.ABC):
    """The parent's end of one worker.

    Attributes:
        busy: A request is under way.
        lost: Why the worker is gone, if it is.
        queue: First-ready steps that wait for it, as actions and env ids.
        stepping: The envs of the first-ready step that it is taking, which has a `deadline`.
    """

    def __init__(self, share: range) -> None:
        self.share, self.busy = share, False
        self.lost: str | None = None
        self.queue: deque[tuple[Columns, np.ndarray]] = deque()
        self.stepping: np.ndarray | None = None
        self.deadline: float | None = None

    def __str__(self) -> str:
        first, last = self.share[0], self.share[-1]
        return (
            f"The worker of env {first}"
            if first == last
            else f"The worker of envs {first} to {last}"
        )

    @abc.abstractmethod
    def start(self, spec: BatchSpec) -> None:
        """Launch it, and submit the building of its envs."""

    def submit(self, method: str, *arguments: object) -> None:
        """Start a method of `Handler`. A dead worker shows in `result`, not here."""
        self.send(message_of(method, *arguments))

    @abc.abstractmethod
    def send(self, message: bytes) -> None:
        """`submit`, for what `message_of` gave."""

    @abc.abstractmethod
    def result(self, deadline: float | None) -> Reply | None:
        """Wait for the reply. Raises `TimeoutError`, or `WorkerError` if the worker is lost."""

    @abc.abstractmethod
    def kill(self) -> None:
        """End it now."""

    @abc.abstractmethod
    def is_ready(self) -> bool:
        """Whether `result` would return or raise at once."""

    def is_alive(self) -> bool:
        return not self.lost

    def lose(self, reason: str) -> WorkerError:
        self.busy, self.lost = False, self.lost or reason
        self.kill()
        return WorkerError(f"{self} {self.lost}")
