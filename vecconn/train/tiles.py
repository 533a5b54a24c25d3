"""A tile: the samples that one thread takes through a network at a time, in traced code.

It is a few blocks of samples, with one sample in each lane. A sample is `step * rows + row` of a
rollout. Where the network has memory, a lane is a sequence, and the blocks are its steps.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from vecconn.train.simd.control import each
from vecconn.train.simd.kernels import Task
from vecconn.train.simd.memory import Index, Pointer, on_stack
from vecconn.train.simd.values import Operand, Value, constant


class Tile:
    """The caller sets `samples` and `blocks`.

    Attributes:
        samples: `[block, lane]`.
        blocks: How many are in use, of `most_blocks`.
        learns: Whether gradients will be asked for.
    """

    def __init__(self, task: Task, lanes: int, most_blocks: int, learns: bool) -> None:
        self.task, self.lanes, self.most_blocks, self.learns = task, lanes, most_blocks, learns
        self.samples = on_stack(np.int64, most_blocks * lanes)
        self.blocks: Index = most_blocks
        self._backward: list[Callable[[], None]] = []

    def constant(self, number: float) -> Value:
        return constant(number, "float", self.lanes)

    def each_block(self) -> Iterator[Value]:
        return each(self.blocks)

    def each_lane(self, block: Index) -> Iterator[tuple[Value, Value]]:
        """With its sample."""
        for lane in each(self.lanes):
            yield lane, self.samples[lane + block * self.lanes]

    def gather(self, array: Pointer, block: Index, width: int = 1, at: Index = 0) -> Value:
        """`array[sample, at]`, as floats."""
        gathered = on_stack(np.float32, self.lanes)
        for lane, sample in self.each_lane(block):
            gathered[lane] = array.real(sample * width + at)
        return gathered.load(self.lanes)

    def scatter(
        self, values: Value, array: Pointer, block: Index, width: int = 1, at: Index = 0
    ) -> None:
        (scattered := on_stack(np.float32, self.lanes)).store(values)
        for lane, sample in self.each_lane(block):
            array[sample * width + at] = scattered[lane]

    def on_backward(self, step: Callable[[], None]) -> None:
        """A layer leaves here how to pass gradients back through it."""
        self._backward.append(step)

    def backward(self) -> None:
        for step in reversed(self._backward):
            step()


class Activations:
    """`[block, unit]` gives a value with the block's lanes.

    Attributes:
        needs_gradient: False for a network's inputs.
        has_gradient: Whether code has been written that sets it, so that more must be added.
    """

    def __init__(
        self, tile: Tile, units: int, needs_gradient: bool = True, blocks: int | None = None
    ) -> None:
        self.tile, self.units, self.needs_gradient = tile, units, needs_gradient
        self.has_gradient = False
        # An odd number of units keeps the blocks out of each other's cache sets.
        self._pitch = (units | 1) * tile.lanes
        self._first = tile.task.workspace((blocks or tile.most_blocks) * self._pitch)

    @cached_property
    def gradient(self) -> "Activations":
        """Of the loss, by these."""
        return Activations(self.tile, self.units)

    def at(self, block: Index, unit: Index = 0) -> Pointer:
        return self._first + block * self._pitch + unit * self.tile.lanes

    def __getitem__(self, place: tuple[Index, Index]) -> Value:
        return self.at(*place).load(self.tile.lanes)

    def __setitem__(self, place: tuple[Index, Index], value: Operand) -> None:
        self.at(*place).store(self.tile.constant(0).like(value))

    def clear(self, block: Index) -> None:
        self.at(block).clear(self.units * self.tile.lanes)
