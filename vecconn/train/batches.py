"""A rollout as a policy saw it, and as minibatches to learn from."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vecconn.core import memory
from vecconn.train.actions import ActionShape
from vecconn.train.simd.kernels import Given

# Gradients flow back through at most this many steps.
LONGEST_SEQUENCE = 32


@dataclasses.dataclass
class Decisions:
    """What a policy saw and did, as `[step, row, ...]`.

    Attributes:
        observations: The numeric leaves.
        masks: None while all actions are allowed.
        starts: Where an episode starts, so that the memory counts as zeros.
        memory: As it was before each step, and after the last.
        draws: Before they were scaled and clipped into actions.
    """

    observations: list[np.ndarray]
    masks: np.ndarray | None
    starts: np.ndarray
    memory: np.ndarray
    draws: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray

    @classmethod
    def around(cls, observations: Sequence[np.ndarray], actions: ActionShape, width: int) -> Self:
        """`width` is that of the memory."""
        steps, rows = observations[0].shape[:2]
        real = np.dtype(np.float32)
        layout = {
            "starts": ((steps, rows), np.dtype(np.bool_)),
            "memory": ((steps + 1, rows, width), real),
            "draws": ((steps, rows, actions.draws), real),
            "log_probs": ((steps, rows), real),
            "values": ((steps, rows), real),
        }
        return cls(list(observations), None, **memory.allocate(layout))

    def allow_masks(self, actions: ActionShape) -> None:
        if self.masks is None:
            self.masks = np.ones((*self.starts.shape, actions.options), np.bool_)

    def arguments(self) -> dict[str, Given]:
        """For a kernel."""
        named: dict[str, Given] = {
            f"observations{at}": each for at, each in enumerate(self.observations)
        }
        others = {name: each for name, each in vars(self).items() if name != "observations"}
        return named | others | {"rows": self.starts.shape[1]}


class Minibatches(NamedTuple):
    """Minibatch k is the sequences that start at the samples `order[bounds[k]:bounds[k + 1]]`.

    Attributes:
        sequence_length: 1 if the policy has no memory. A rollout's last ones may be shorter.
        inverse_sizes: One over each minibatch's number of real transitions.
    """

    order: np.ndarray
    bounds: np.ndarray
    sequence_length: int
    inverse_sizes: np.ndarray


def shuffled(
    active: np.ndarray, has_memory: bool, epochs: int, count: int, generator: np.random.Generator
) -> Minibatches:
    """`count` minibatches in each epoch, of the sequences that have a real transition."""
    horizon, length = len(active), 1
    sizes = active.ravel()
    if has_memory:
        length = -(-horizon // -(-horizon // LONGEST_SEQUENCE))
        by_start = np.zeros(active.shape, np.int64)
        by_start[::length] = np.add.reduceat(active, range(0, horizon, length), dtype=np.int64)
        sizes = by_start.ravel()
    starts = np.flatnonzero(sizes)
    count, orders = min(count, len(starts)), [generator.permutation(starts)]
    while len(orders) < epochs:  # Dealt out like cards, which is far quicker than a new shuffle.
        orders.append(np.concatenate([orders[-1][hand::count] for hand in range(count)]))
    order, total = np.concatenate(orders), epochs * count
    bounds = np.arange(total + 1, dtype=np.int64) * len(order) // total
    real = np.add.reduceat(sizes[order], bounds[:-1]) if has_memory else np.diff(bounds)
    return Minibatches(order, bounds, length, (1 / real).astype(np.float32))


class Batch(NamedTuple):
    """All that an update takes. The arrays are `[step, row]`."""

    decisions: Decisions
    active: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    minibatches: Minibatches

    def arguments(self) -> dict[str, Given]:
        """For a kernel."""
        own = {"active": self.active, "advantages": self.advantages, "returns": self.returns}
        sizes = {"samples": self.active.size}
        return {**self.decisions.arguments(), **self.minibatches._asdict(), **own, **sizes}
