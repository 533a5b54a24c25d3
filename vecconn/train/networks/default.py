"""The default networks: shared convolutions and memory, then a policy and a value tower."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from vecconn.core import memory
from vecconn.train import loss, optimiser
from vecconn.train.actions import Actions, ActionShape
from vecconn.train.batches import LONGEST_SEQUENCE, Batch
from vecconn.train.features import Features, Input
from vecconn.train.networks import inputs
from vecconn.train.networks.base import Network, Outputs
from vecconn.train.networks.layers import (
    GRU,
    LINEAR,
    RELU,
    TANH,
    Activation,
    Conv,
    Dense,
    Grid,
    LearntConstants,
    Parameters,
    Storage,
)
from vecconn.train.settings import NetworkSettings, Settings
from vecconn.train.simd.kernels import Call, Given, Phase, Task, kernel
from vecconn.train.simd.products import registers
from vecconn.train.simd.threads import Threads
from vecconn.train.tiles import Tile

# A tile has this many samples, unless its widest layer would then pass this many numbers.
_TILE_SAMPLES, _TILE_NUMBERS = 128, 2**19
# A minibatch is split for the threads. Each piece has a gradient, so large networks have fewer.
_MOST_PIECES, _GRADIENT_NUMBERS = 16, 2**23


class Layers:
    def __init__(self, design: "Architecture") -> None:
        self.parameters = parameters = Parameters()
        self.convolutions: dict[int, list[Dense]] = {}
        self.flat = [at for at, each in enumerate(design.inputs) if not each.treatment.convolutions]
        width = sum(design.inputs[at].units for at in self.flat)
        for at, leaf in enumerate(design.inputs):
            grid = Grid(leaf.height, leaf.width, leaf.units // (leaf.height * leaf.width))
            for depth, kind in enumerate(leaf.treatment.convolutions):
                layer = Conv(parameters, f"conv{at}.{depth}", grid, kind)
                self.convolutions.setdefault(at, []).append(layer)
                grid = layer.grid
            if leaf.treatment.summary:
                summary = Dense(
                    parameters, f"summary{at}", layer.units, leaf.treatment.summary, RELU
                )
                self.convolutions[at].append(summary)
        width += sum(stack[-1].units for stack in self.convolutions.values())
        self.recurrent: list[Dense | GRU] = []
        if design.memory:
            embedding = Dense(parameters, "embedding", width, design.memory, TANH)
            self.recurrent = [embedding, GRU(parameters, "memory", design.memory, design.memory)]
            width = design.memory
        # A small gain makes the first policy almost uniform.
        outputs = design.actions.options + design.actions.reals
        self.policy = self._tower("policy", (width, *design.hidden_sizes), outputs, 0.01, TANH)
        self.log_stds = LearntConstants(parameters, "log_stds", design.actions.reals)
        activation = RELU if design.value_activation == "relu" else TANH
        self.value = self._tower("value", (width, *design.value_sizes), 1, 1.0, activation)
        stacks = self.convolutions.values()
        self.all = [
            *(x for stack in stacks for x in stack),
            *self.recurrent,
            *self.policy,
            *self.value,
        ]

    def _tower(
        self, name: str, widths: tuple[int, ...], outputs: int, gain: float, activation: Activation
    ) -> list[Dense]:
        hidden = [
            Dense(self.parameters, f"{name}.{depth}", widths[depth], widths[depth + 1], activation)
            for depth in range(len(widths) - 1)
        ]
        last = Dense(self.parameters, f"{name}.{len(hidden)}", widths[-1], outputs, LINEAR, gain)
        return [*hidden, last]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A `Design`."""

    inputs: tuple[Input, ...]
    memory: int
    hidden_sizes: tuple[int, ...]
    actions: ActionShape
    value_sizes: tuple[int, ...]
    value_activation: str

    @cached_property
    def layers(self) -> Layers:
        return Layers(self)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Architecture, tuple(getattr(self, each.name) for each in dataclasses.fields(self))

    @property
    def lanes(self) -> int:
        """Two vectors, but few enough that a small minibatch of sequences is several tiles."""
        return 16 if self.memory else max(2 * registers().lanes, 16)

    @property
    def blocks(self) -> int:
        if self.memory:
            return LONGEST_SEQUENCE
        widest = max(each.units for each in (*self.inputs, *self.layers.all))
        return max(min(_TILE_SAMPLES, _TILE_NUMBERS // widest) // self.lanes, 1)

    @property
    def tile_size(self) -> int:
        return self.lanes if self.memory else self.lanes * self.blocks

    @property
    def work(self) -> int:
        return sum(layer.work for layer in self.layers.all)

    def storage(self, task: Task, learns: bool) -> Storage:
        weights = task.array("weights")
        if not learns:
            return Storage(weights, weights)
        return Storage(weights, task.array("gradients") + task.index * self.layers.parameters.size)

    def forward(self, tile: Tile) -> Outputs:
        layers, storage = self.layers, self.storage(tile.task, tile.learns)
        shared = [inputs.read(tile, self.inputs, layers.flat)] if layers.flat else []
        for at, stack in layers.convolutions.items():
            grid = inputs.read(tile, self.inputs, [at])
            for convolution in stack:
                grid = convolution(storage, grid)
            shared.append(grid)
        for layer in layers.recurrent:
            shared = [layer(storage, *shared)]
        outputs = []
        for tower, more_units in ((layers.policy, layers.log_stds.count), (layers.value, 0)):
            below = shared
            for dense in tower[:-1]:
                below = [dense(storage, *below)]
            outputs.append(tower[-1](storage, *below, more_units=more_units))
        layers.log_stds(storage, outputs[0])
        return Outputs(*outputs)


def _gradient_of_piece(design: Architecture, task: Task) -> None:
    design.storage(task, learns=True).gradient.clear(design.layers.parameters.size)
    loss.minibatch_gradient(design, task)


def _update_phases(design: Architecture) -> list[Phase]:
    size = design.layers.parameters.size
    adam = partial(optimiser.sum_gradients, size), partial(optimiser.descend, size)
    return [partial(_gradient_of_piece, design), *adam]


class DefaultNetwork(Network):
    """`weights` is one flat array, and `named` gives its parts."""

    design: Architecture

    def __init__(self, features: Features, actions: Actions, settings: Settings) -> None:
        self._features, self._actions = features, actions
        leaves, own = tuple(feature.input for feature in features), NetworkSettings.of(settings)
        self.design = Architecture(
            leaves,
            settings.memory or 0,
            settings.hidden_sizes,
            actions.shape,
            own.value_sizes,
            own.value_activation,
        )
        self._initial_std = own.initial_std
        size = self.design.layers.parameters.size
        memory.require_memory(16 * size, "Use smaller observations or `hidden_sizes`.")
        self.weights, self.adam = np.zeros(size, np.float32), optimiser.Adam(size)
        self._update: Call | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_update": None}

    def named(self, flat: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Views of the weights, or of another array that is laid out as they are."""
        parameters = self.design.layers.parameters
        return {
            n: each.within(self.weights if flat is None else flat) for n, each in parameters.items()
        }

    def _decay_inputs(self, factor: float) -> None:
        for name, each in self.named().items():
            if name.startswith(("policy.0", "value.0")) and each.ndim > 1:
                each *= np.float32(factor)

    def initialize(self, generator: np.random.Generator) -> None:
        self.named()["log_stds"][:] = np.log(self._initial_std)
        for parameter in self.design.layers.parameters.values():
            if parameter.gain:
                drawn = generator.normal(size=sorted(parameter.shape, reverse=True))
                basis, triangle = np.linalg.qr(drawn)
                basis *= parameter.gain * np.sign(np.diag(triangle))
                parameter.within(self.weights)[:] = (
                    basis if basis.shape == parameter.shape else basis.T
                )

    def arguments(self) -> Mapping[str, Given]:
        return {"weights": self.weights, **self._features.arguments()}

    def optimize(
        self, batch: Batch, settings: Settings, rate: float, threads: Threads
    ) -> np.ndarray:
        bounds, size = batch.minibatches.bounds, len(self.weights)
        tiles = -(-int(np.diff(bounds).max()) // self.design.tile_size)
        pieces, rounds = (
            min(tiles, _MOST_PIECES, max(_GRADIENT_NUMBERS // size, 2)),
            len(bounds) - 1,
        )
        statistics = np.zeros((pieces, loss.STATISTICS_WIDTH))
        steps = self.adam.arguments(rounds, rate, settings.max_gradient_norm)
        call = self._update = self._update or Call(kernel(_update_phases, self.design))
        call.set({**batch.arguments(), **self.arguments(), **self._actions.arguments(), **steps})
        call.set({name: getattr(settings, name) for name in loss.Coefficients._fields})
        gradients = np.empty((pieces, size), np.float32)
        call.set({"pieces": pieces, "gradients": gradients, "statistics": statistics})
        threads.run(call, [pieces, self.adam.chunks, self.adam.chunks], rounds)
        call.forget_arrays()
        if settings.input_decay:
            self._decay_inputs(math.exp(-rate * rounds * settings.input_decay))
        sums = statistics.sum(0)[: len(loss.STATISTICS)]
        return sums + np.nan if np.any(steps["diverged"]) else sums

    def _sections(self) -> dict[str, np.ndarray]:
        flats = zip(("weights", "first", "second"), (self.weights, *self.adam.moments), strict=True)
        return {f"{kind}/{n}": each for kind, flat in flats for n, each in self.named(flat).items()}

    def state(self) -> dict[str, np.ndarray]:
        return self._sections() | {"steps": np.array(self.adam.steps)}

    def load(self, state: Mapping[str, np.ndarray]) -> None:
        for name, part in self._sections().items():
            part[...] = state[name]
        self.adam.steps = int(state["steps"])
