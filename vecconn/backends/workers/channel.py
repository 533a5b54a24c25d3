"""The line between the parent and one worker process.

The parent raises `TICKET` and releases a semaphore, and the worker sets `FINISHED` to the ticket
when its reply is written. So a time-out or a Ctrl-C can never pass off an old reply as new. Each
side watches for a moment and then sleeps: the worker on the semaphore, and the parent on a pipe,
since macOS has no timed wait for a semaphore.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from vecconn.backends.workers.sharing import SharedBlock
from vecconn.core.definition import TrainingDefinition
from vecconn.core.spaces import OBJECT, Leaf

# Of the columns of a batch of actions.
Dtypes = tuple[np.dtype[np.generic], ...]

# The parent writes the first cache line, and the worker the second.
TICKET, COMMAND, FRAME, PARENT_SLEEPS, REQUEST_SIZE = range(5)
FINISHED, REPLY_SIZE, HOLDS_PERMIT = range(8, 11)
# A mailbox follows the words. A message that does not fit takes the pipe, and has this size.
PIPED = -1
_WORD_BYTES, _MAILBOX_BYTES = 128, 2**14
BYTES = _WORD_BYTES + _MAILBOX_BYTES
# Commands: step every env; step those in the `chosen` column; answer a message.
STEP, STEP_CHOSEN, MESSAGE = range(3)

# A sleeping process takes longer to wake than a cheap step takes. Yielding keeps the spin harmless
# when processes outnumber cores.
_SPIN_SECONDS = 0.001
_yield = getattr(os, "sched_yield", lambda: time.sleep(0))
# Every action gets this many bytes a number, so that it arrives in the caller's dtype.
ITEM_BYTES = 8


class Channel:
    """One side's view of the words and the mailbox of a worker."""

    def __init__(self, block: SharedBlock, index: int) -> None:
        whole = memoryview(block.buffer)[index * BYTES : (index + 1) * BYTES]
        self.words, self.mailbox = whole[:_WORD_BYTES].cast("q"), whole[_WORD_BYTES:]
        self._lock = threading.Lock()
        self._lock.acquire()

    def fence(self) -> None:
        """Keep the reads and writes before this ahead of those after it, which ARM would not.

        Python has no barrier of its own, but to release a lock and then take it is one.
        """
        try:
            self._lock.release()
        finally:
            self._lock.acquire(False)

    def has_finished(self) -> bool:
        return self.words[FINISHED] == self.words[TICKET]

    def post(self, message: bytes) -> int:
        """Put a message into the mailbox if it fits. Returns its size, or `PIPED`."""
        if len(message) > _MAILBOX_BYTES:
            return PIPED
        self.mailbox[: len(message)] = message
        return len(message)


def spin(is_ready: Callable[[], bool]) -> bool:
    """Watch for a moment, without sleeping."""
    if is_ready():
        return True
    until = time.perf_counter() + _SPIN_SECONDS
    while time.perf_counter() < until:
        for _ in range(4):
            _yield()
            if is_ready():
                return True
    return False


def action_leaves(definition: TrainingDefinition) -> list[tuple[Leaf, int]]:
    groups = definition.groups.values()
    return [(leaf, group.num_rows) for group in groups for leaf in group.action_leaves]


def layout(definition: TrainingDefinition) -> dict[str, Any]:
    columns: dict[str, Any] = {"chosen": ((definition.num_envs,), np.dtype(np.bool_))}
    for index, (leaf, rows) in enumerate(action_leaves(definition)):
        columns[f"actions.{index}"] = (rows, *leaf.shape), np.dtype(f"V{ITEM_BYTES}")
    return columns


def fits(leaf: Leaf, column: Any) -> bool:
    """Whether shared memory can carry these actions with their type, dtype and value intact."""
    return (
        type(column) is np.ndarray
        and leaf.dtype is not OBJECT
        and column.shape[1:] == leaf.shape
        and column.dtype.kind in "biuf"
        and column.itemsize <= ITEM_BYTES
    )


def action_views(columns: dict[str, np.ndarray], dtypes: Dtypes) -> list[np.ndarray]:
    """The action columns in these dtypes. A row's place does not depend on them."""
    views = []
    for index, dtype in enumerate(dtypes):
        raw = columns[f"actions.{index}"]
        inner = np.empty(raw.shape[1:], dtype).strides
        views.append(np.ndarray(raw.shape, dtype, raw, strides=(raw.strides[0], *inner)))
    return views
