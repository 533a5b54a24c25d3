"""The line between the parent and one worker process.

The truth is in shared words: the parent raises `TICKET`, and the worker sets `FINISHED` to it. The
semaphores only wake the other side, so one that rings twice, or not at all after a Ctrl-C, can
never pass off an old reply as new.
"""

import dataclasses
import os
import time
from typing import Any

import numpy as np

from vecconn.core.definition import TrainingDefinition
from vecconn.core.spaces import OBJECT, Leaf

# With `ANNOUNCE`, the worker also writes to its pipe, since one can wait for any of several pipes.
TICKET, COMMAND, FRAME, ANNOUNCE, REQUEST_SIZE = range(5)
FINISHED, REPLY_SIZE, HOLDS_PERMIT, IMPORTING = range(8, 12)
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


@dataclasses.dataclass
class Channel:
    memory: Any
    request: Any
    reply: Any
    permits: Any

    def views(self) -> tuple[memoryview, memoryview]:
        """The words and the mailbox."""
        whole = memoryview(self.memory).cast("B")
        return whole[:_WORD_BYTES].cast("q"), whole[_WORD_BYTES:]


def post(mailbox: memoryview, message: bytes) -> int:
    """Put a message into the mailbox if it fits. Returns its size, or `PIPED`."""
    if len(message) > _MAILBOX_BYTES:
        return PIPED
    mailbox[: len(message)] = message
    return len(message)


def spin(acquire: Any) -> bool:
    """Try a semaphore for a moment, without sleeping."""
    if acquire(False):
        return True
    until = time.perf_counter() + _SPIN_SECONDS
    while time.perf_counter() < until:
        for _ in range(4):
            _yield()
            if acquire(False):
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


def action_views(columns: dict[str, np.ndarray], dtypes: tuple[Any, ...]) -> list[np.ndarray]:
    """The action columns in these dtypes. A row's place does not depend on them."""
    views = []
    for index, dtype in enumerate(dtypes):
        raw = columns[f"actions.{index}"]
        inner = np.empty(raw.shape[1:], dtype).strides
        views.append(np.ndarray(raw.shape, dtype, raw, strides=(raw.strides[0], *inner)))
    return views
