"""The layers of the default networks. A call traces the forward pass, and notes the backward."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vecconn.train.features import Convolution
from vecconn.train.simd import functions
from vecconn.train.simd.control import each, each_backwards, panels
from vecconn.train.simd.memory import Index, Pointer, Variable
from vecconn.train.simd.products import Term, multiply, registers, transpose
from vecconn.train.simd.values import Value, constant, gradients, where
from vecconn.train.tiles import Activations, Tile

# With fewer outputs than this, a vector along them would be mostly empty.
_FEWEST_FOR_VECTORS = 4


class Parameter(NamedTuple):
    """A part of the flat array of weights. It starts orthogonal, times `gain`."""

    offset: int
    shape: tuple[int, ...]
    gain: float

    def within(self, flat: np.ndarray) -> np.ndarray:
        return flat[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)


class Parameters(dict[str, Parameter]):
    """By name. `size` is that of the flat array, which whole vectors cover."""

    size = 0

    def add(self, name: str, shape: tuple[int, ...], gain: float = 0.0) -> Parameter:
        self[name] = Parameter(self.size, shape, gain)
        self.size += -(-math.prod(shape) // 16) * 16
        return self[name]


class Storage(NamedTuple):
    """Where the weights are, and the gradient that the task adds to."""

    weights: Pointer
    gradient: Pointer


class Activation(NamedTuple):
    """`backward` takes the output, and the gradient by that."""

    forward: Callable[[Value], Value]
    backward: Callable[[Value, Value], Value]


TANH = Activation(functions.tanh, lambda output, gradient: gradient * (1 - output * output))
RELU = Activation(functions.relu, lambda output, gradient: gradient * (output > 0).to("float"))
LINEAR = Activation(lambda x: x, lambda _, gradient: gradient)


class _Run(NamedTuple):
    """Inputs that lie side by side. `row` is the first one's row of the weights."""

    source: Activations
    first: int
    length: int
    row: int


class _Windows(NamedTuple):
    """The places where the same weights apply, and the units from one's inputs to the next's."""

    height: int = 1
    width: int = 1
    down: int = 0
    right: int = 0

    def each(self) -> Iterator[tuple[Value, Value]]:
        """Each one's first input, and its own number."""
        for y in each(self.height):
            for x in each(self.width):
                yield y * self.down + x * self.right, y * self.width + x


class Dense:
    """`activation(inputs @ weights + biases)`."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        inputs: int,
        outputs: int,
        activation: Activation,
        gain: float = math.sqrt(2),
    ) -> None:
        self.outputs, self.activation, self.windows = outputs, activation, _Windows()
        self.weights = parameters.add(f"{name}.weights", (inputs, outputs), gain)
        self.biases = parameters.add(f"{name}.biases", (outputs,))

    @property
    def units(self) -> int:
        return self.windows.height * self.windows.width * self.outputs

    @property
    def work(self) -> int:
        return self.units * self.weights.shape[0]

    def runs(self, sources: Sequence[Activations]) -> list[_Run]:
        rows = np.cumsum([0, *(source.units for source in sources)]).tolist()
        return [_Run(each, 0, each.units, row) for each, row in zip(sources, rows, strict=False)]

    def __call__(self, storage: Storage, *sources: Activations, more_units: int = 0) -> Activations:
        """The inputs are the sources, one after another. The caller fills any `more_units`."""
        tile = sources[0].tile
        output = Activations(tile, self.units + more_units)
        for block in tile.each_block():
            self.forward(storage, sources, output, block)

        def backward() -> None:
            are_first = [not source.has_gradient for source in sources]
            for block in tile.each_block():
                self.pass_back(storage, sources, output, block, are_first)
            for source in sources:
                source.has_gradient = True
            self.add_gradient(storage, sources, output)

        tile.on_backward(backward)
        return output

    def forward(
        self, storage: Storage, sources: Sequence[Activations], output: Activations, block: Index
    ) -> None:
        weights, biases = (storage.weights + each.offset for each in (self.weights, self.biases))
        lanes = output.tile.lanes
        for first, window in self.windows.each():
            terms = [
                Term(
                    length=run.length,
                    vectors=run.source.at(block, first + run.first),
                    vector_step=lanes,
                    factors=weights + run.row * self.outputs,
                    factor_step=self.outputs,
                )
                for run in self.runs(sources)
            ]
            sums = _Rows(output.at(block, window * self.outputs), lanes, lanes)
            multiply(terms.__iter__, self.outputs, 1, lanes, biases.__getitem__, sums.store)
            # Apart from the product, whose sums leave no register for anything else.
            for unit in each(self.outputs if self.activation is not LINEAR else 0):
                sums.store(unit, self.activation.forward(sums.load(unit)))

    def pass_back(
        self,
        storage: Storage,
        sources: Sequence[Activations],
        output: Activations,
        block: Index,
        are_first: Sequence[bool],
    ) -> None:
        """To the sources' gradients. `output.gradient` becomes that before the activation."""
        deltas, lanes = output.gradient, output.tile.lanes
        for unit in each(self.units if self.activation is not LINEAR else 0):
            deltas[block, unit] = self.activation.backward(output[block, unit], deltas[block, unit])
        unset = [source for source, is_first in zip(sources, are_first, strict=True) if is_first]
        if self.windows != _Windows():  # They overlap, so each must add to what is there.
            while unset and (source := unset.pop()).needs_gradient:
                source.gradient.clear(block)
        for first, window in self.windows.each():
            for run in self.runs(sources):
                if not run.source.needs_gradient:
                    continue
                term = Term(
                    length=self.outputs,
                    vectors=deltas.at(block, window * self.outputs),
                    vector_step=lanes,
                    factors=storage.weights + (self.weights.offset + run.row * self.outputs),
                    factor_step=1,
                )
                sums = _Rows(run.source.gradient.at(block, first + run.first), lanes, lanes)
                start = sums.zero if run.source in unset else sums.load
                multiply([term].__iter__, run.length, self.outputs, lanes, start, sums.store)

    def add_gradient(
        self, storage: Storage, sources: Sequence[Activations], output: Activations
    ) -> None:
        """That of the weights and biases, over all blocks."""
        deltas, runs = output.gradient, self.runs(sources)
        for unit in each(self.outputs):
            self._add_sum(storage.gradient + (unit + self.biases.offset), deltas, unit)
        weights = storage.gradient + self.weights.offset
        if self.outputs >= _FEWEST_FOR_VECTORS:
            self._add_products(weights, runs, deltas)
            return
        for run in runs:
            for at in each(run.length):
                for unit in each(self.outputs):
                    place = weights + ((at + run.row) * self.outputs + unit)
                    self._add_sum(place, deltas, unit, run.source, at + run.first)

    def _add_sum(
        self,
        place: Pointer,
        deltas: Activations,
        unit: Value,
        source: Activations | None = None,
        input_unit: Index = 0,
    ) -> None:
        """Of one output's deltas, times one input if there is a source."""
        total = Variable(deltas.tile.constant(0))
        for block in deltas.tile.each_block():
            for first, window in self.windows.each():
                factor = source[block, first + input_unit] if source else 1
                total.value += deltas[block, window * self.outputs + unit] * factor
        place[0] += total.value.sum()

    def _add_products(self, weights: Pointer, runs: Sequence[_Run], deltas: Activations) -> None:
        """With vectors along the outputs, which spares a sum over the lanes for each weight."""
        tile, by_sample = deltas.tile, _BySample(deltas, self.units // self.outputs, self.outputs)
        for first_output, width in panels(self.outputs, 2 * registers().lanes):
            for run in runs:

                def terms(run: _Run = run, first_output: Value = first_output) -> Iterator[Term]:
                    for block in tile.each_block():
                        for first, window in self.windows.each():
                            yield Term(
                                length=tile.lanes,
                                vectors=by_sample.at(block, window) + first_output,
                                vector_step=by_sample.pitch,
                                factors=run.source.at(block, first + run.first),
                                factor_step=1,
                            )

                sums = _Rows(weights + (first_output + run.row * self.outputs), self.outputs, width)
                multiply(terms, run.length, tile.lanes, width, sums.load, sums.store)


class _Rows(NamedTuple):
    """Vectors that start `step` numbers apart."""

    first: Pointer
    step: int
    lanes: int

    def load(self, row: Value) -> Value:
        return (self.first + row * self.step).load(self.lanes)

    def store(self, row: Value, vector: Value) -> None:
        (self.first + row * self.step).store(vector)

    def zero(self, row: Value) -> Value:
        return constant(0, "float", self.lanes)


class _BySample:
    """A copy of some activations, as `[block, window, lane, output]`."""

    def __init__(self, source: Activations, windows: int, outputs: int) -> None:
        tile = source.tile
        # An odd number of cache lines keeps the rows out of each other's cache sets.
        self.pitch = (-(-outputs // 16) | 1) * 16
        self._windows, self._size = windows, tile.lanes * self.pitch
        self._first = tile.task.scratch(tile.most_blocks * windows * self._size)
        for block in tile.each_block():
            for window in each(windows):
                first = source.at(block, window * outputs)
                transpose(first, outputs, tile.lanes, self.at(block, window), self.pitch)

    def at(self, block: Value, window: Value) -> Pointer:
        return self._first + (block * self._windows + window) * self._size


class Grid(NamedTuple):
    """The shape of units that are `[y, x, channel]`."""

    height: int
    width: int
    channels: int


class Conv(Dense):
    """A dense layer on each window of a grid. Its weights' rows are `[y, x, channel]` too."""

    def __init__(self, parameters: Parameters, name: str, grid: Grid, kind: Convolution) -> None:
        inputs = kind.size * kind.size * grid.channels
        super().__init__(parameters, name, inputs, kind.channels, RELU)
        self._size, self._line, self._run = (
            kind.size,
            grid.width * grid.channels,
            inputs // kind.size,
        )
        height, width = ((side - kind.size) // kind.stride + 1 for side in grid[:2])
        self.windows = _Windows(
            height, width, kind.stride * self._line, kind.stride * grid.channels
        )
        self.grid = Grid(height, width, kind.channels)

    def runs(self, sources: Sequence[Activations]) -> list[_Run]:
        (source,) = sources
        return [_Run(source, y * self._line, self._run, y * self._run) for y in range(self._size)]


class LearntConstants:
    """Units that do not depend on the input, as a Gaussian's `log_std`s."""

    def __init__(self, parameters: Parameters, name: str, count: int) -> None:
        self.count, self._offset = count, parameters.add(name, (count,)).offset

    def __call__(self, storage: Storage, output: Activations) -> None:
        """They are the last of `output`."""
        tile, first = output.tile, output.units - self.count
        for unit in each(self.count):
            for block in tile.each_block():
                output[block, unit + first] = storage.weights[unit + self._offset]

        def backward() -> None:
            for unit in each(self.count):
                for block in tile.each_block():
                    total = output.gradient[block, unit + first].sum()
                    storage.gradient[unit + self._offset] += total

        tile.on_backward(backward)


def gru_cell(from_input: Sequence[Value], from_state: Sequence[Value], state: Value) -> Value:
    """One unit's next state (Cho et al., 2014), from its three sums of each kind."""
    reset = functions.sigmoid(from_input[0] + from_state[0])
    update = functions.sigmoid(from_input[1] + from_state[1])
    candidate = functions.tanh(from_input[2] + reset * from_state[2])
    return candidate + update * (state - candidate)


class GRU:
    """Takes a tile's blocks as steps. It starts from the `memory` of the first one's samples."""

    def __init__(self, parameters: Parameters, name: str, inputs: int, width: int) -> None:
        self.units = width
        self._from_input = Dense(parameters, f"{name}.from_input", inputs, 3 * width, LINEAR, 1)
        self._from_state = Dense(parameters, f"{name}.from_state", width, 3 * width, LINEAR, 1)
        self.work = self._from_input.work + self._from_state.work

    def __call__(self, storage: Storage, source: Activations) -> Activations:
        tile, width = source.tile, self.units
        memory, starts = tile.task.array("memory"), tile.task.array("starts", np.bool_)
        from_input, from_state = self._from_input(storage, source), Activations(tile, 3 * width)
        before, after, kept = (
            Activations(tile, width),
            Activations(tile, width),
            Activations(tile, 1),
        )
        carried = Activations(tile, width, blocks=1)

        def cell(block: Value, unit: Value) -> tuple[Value, list[Value]]:
            """The next state, and what it was made of."""
            sums = [
                s[block, unit + gate * width] for s in (from_input, from_state) for gate in range(3)
            ]
            state = before[block, unit]
            return gru_cell(sums[:3], sums[3:], state), [*sums, state]

        _read_rows(tile, memory, carried)
        for block in tile.each_block():
            kept[block, 0] = 1 - tile.gather(starts, block)
            for unit in each(width):
                before[block, unit] = where(kept[block, 0] > 0, carried[0, unit], 0)
            self._from_state.forward(storage, [before], from_state, block)
            for unit in each(width):
                after[block, unit] = carried[0, unit] = cell(block, unit)[0]
        if not tile.learns:
            _write_rows(tile, carried, memory + tile.task.integer("rows") * width)

        def backward() -> None:
            carried.clear(0)
            for block in each_backwards(tile.blocks):
                for unit in each(width):
                    state, parts = cell(block, unit)
                    by_state = after.gradient[block, unit] + carried[0, unit]
                    *by_sums, before.gradient[block, unit] = gradients(state, by_state, parts)
                    for at, by_sum in enumerate(by_sums):
                        sums = from_input if at < 3 else from_state
                        sums.gradient[block, unit + at % 3 * width] = by_sum
                self._from_state.pass_back(storage, [before], from_state, block, [False])
                for unit in each(width):
                    carried[0, unit] = before.gradient[block, unit] * kept[block, 0]
            self._from_state.add_gradient(storage, [before], from_state)

        tile.on_backward(backward)
        return after


def _read_rows(tile: Tile, rows: Pointer, target: Activations) -> None:
    """Of the first block's samples."""
    for lane, sample in tile.each_lane(0):
        for unit in each(target.units):
            target.at(0, unit)[lane] = rows[sample * target.units + unit]


def _write_rows(tile: Tile, source: Activations, rows: Pointer) -> None:
    for lane, sample in tile.each_lane(0):
        for unit in each(source.units):
            rows[sample * source.units + unit] = source.at(0, unit)[lane]
