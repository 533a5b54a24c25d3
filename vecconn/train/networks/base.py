"""What the trainer needs of a network."""

import abc
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from vecconn.train.actions import ActionShape
from vecconn.train.batches import Batch, Decisions
from vecconn.train.settings import Settings
from vecconn.train.simd.kernels import Given
from vecconn.train.simd.threads import Threads
from vecconn.train.tiles import Activations, Tile


class Outputs(NamedTuple):
    """`parameters` are those of the action distribution."""

    parameters: Activations
    values: Activations


class Design(Protocol):
    """All that a network's kernels depend on. Its `repr` is their key in the cache."""

    @property
    def actions(self) -> ActionShape: ...

    @property
    def memory(self) -> int:
        """The width of the state that the kernels carry along a sequence."""

    @property
    def lanes(self) -> int: ...

    @property
    def blocks(self) -> int:
        """In a tile of an update."""

    @property
    def tile_size(self) -> int:
        """The sequences in such a tile."""

    @property
    def work(self) -> int:
        """Roughly, the multiplications for one sample."""

    def forward(self, tile: Tile) -> Outputs:
        """Traced."""

    def __hash__(self) -> int: ...


class Network(abc.ABC):
    design: Design

    def initialize(self, generator: np.random.Generator) -> None:  # noqa: B027
        """Draw the first weights."""

    def arguments(self) -> Mapping[str, Given]:
        """What `design.forward` reads, besides the decisions."""
        return {}

    def outputs_at(self, decisions: Decisions, step: int) -> Mapping[str, Given]:
        """More of that, for a network that runs outside the kernel."""
        return {}

    @abc.abstractmethod
    def optimize(
        self, batch: Batch, settings: Settings, rate: float, threads: Threads
    ) -> np.ndarray:
        """A gradient step on each minibatch. Returns the sums of `loss.STATISTICS`.

        They are NaN if a gradient was not finite. No step is taken on such a one.
        """

    @abc.abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """The weights and the optimiser, for a checkpoint."""

    @abc.abstractmethod
    def load(self, state: Mapping[str, np.ndarray]) -> None: ...
