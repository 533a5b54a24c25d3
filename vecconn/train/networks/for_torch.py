"""A user's `torch.nn.Module` in place of the default networks."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gymnasium import spaces

from vecconn.core import archive
from vecconn.core.spaces import OBJECT, assembler, leaves_of
from vecconn.core.system import require
from vecconn.train import loss
from vecconn.train.actions import Actions, ActionShape
from vecconn.train.batches import Batch, Decisions
from vecconn.train.features import Features
from vecconn.train.networks.base import Design, Network, Outputs
from vecconn.train.optimiser import BETAS, EPSILON
from vecconn.train.settings import NetworkSettings, Settings
from vecconn.train.simd.control import each
from vecconn.train.simd.kernels import Call, Given, Phase, kernel
from vecconn.train.simd.threads import ALONE, Threads
from vecconn.train.tiles import Activations, Tile

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

# The most rows in one forward pass outside training, which bounds a CNN's activations.
_CHUNK = 2048


class GivenOutputs(NamedTuple):
    """A `Design` that reads the module's outputs: by sample, the parameters and then the value."""

    actions: ActionShape
    memory: int = 0
    lanes: int = 16
    blocks: int = 1
    tile_size: int = 16
    work: int = 1

    def forward(self, tile: Tile) -> Outputs:
        task, width = tile.task, self.actions.parameters + 1
        outputs = Outputs(Activations(tile, width - 1), Activations(tile, 1))
        given = task.array("outputs") + task.integer("first_sample") * -width
        for activations, first in zip(outputs, (0, width - 1), strict=True):
            for unit in each(activations.units):
                activations[0, unit] = tile.gather(given, 0, width, unit + first)

        def backward() -> None:
            # Sums, since the lanes that pad a tile repeat a sample, with no gradient.
            for lane, sample in tile.each_lane(0):
                row = task.array("by_outputs") + sample * width
                for activations, first in zip(outputs, (0, width - 1), strict=True):
                    for unit in each(activations.units):
                        row[unit + first] += activations.gradient.at(0, unit)[lane]

        tile.on_backward(backward)
        return outputs


def _loss_phases(design: Design) -> list[Phase]:
    return [partial(loss.minibatch_gradient, design)]


class TorchNetwork(Network):
    """The module runs on the `device` that its parameters are on."""

    def __init__(
        self,
        module: "torch.nn.Module",
        space: spaces.Space[object],
        features: Features,
        actions: Actions,
        settings: Settings,
    ) -> None:
        if not isinstance(module, torch.nn.Module) or not list(module.parameters()):
            raise TypeError(f"`network` must be a torch.nn.Module with parameters, got {module!r}.")
        self.module, self._features, self._actions = module, features, actions
        self.design, self._memory = GivenOutputs(actions.shape), settings.memory
        self._nest = assembler(space)
        self._is_numeric = [leaf.dtype is not OBJECT for leaf in leaves_of(space)]
        self.device = next(module.parameters()).device
        # Used only if the module gives means alone.
        log_std = math.log(NetworkSettings.of(settings).initial_std)
        self._log_std = torch.nn.Parameter(
            torch.full((actions.shape.reals,), log_std, device=self.device)
        )
        self._trained = [*module.parameters(), self._log_std]
        self._adam = torch.optim.Adam(self._trained, betas=BETAS, eps=EPSILON, fused=True)
        module.eval()

    def nested(self, inputs: Sequence["torch.Tensor"]) -> object:
        """As the module takes them, with None for a part that is left out."""
        remaining = iter(inputs)
        return self._nest(next(remaining) if kept else None for kept in self._is_numeric)

    def run(
        self, inputs: Sequence["torch.Tensor"], memory: "torch.Tensor | None" = None
    ) -> tuple["torch.Tensor", "torch.Tensor | None"]:
        """By row, the distribution's parameters and then the value; and the next memory."""
        shape, rows, observations = self._actions.shape, len(inputs[0]), self.nested(inputs)
        result = self.module(observations, memory) if self._memory else self.module(observations)
        if not isinstance(result, tuple | list) or len(result) != (3 if self._memory else 2):
            raise TypeError(
                "The network must return a pair: (distribution parameters, values). With `memory` "
                "it is given that too, and returns the next as a third."
            )
        parameters, values = result[0].flatten(1), result[1]
        parts, given = [parameters, values.reshape(-1, 1)], shape.options + shape.reals
        if shape.reals and parameters.shape[1] == given:
            parts.insert(1, self._log_std.expand(len(parameters), -1))
        is_right = parameters.shape in ((rows, given), (rows, shape.parameters))
        if not is_right or values.numel() != rows:
            kinds = {"logits": shape.options, "means (log-deviations may follow)": shape.reals}
            wanted = " and ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
            raise ValueError(
                f"For {rows} observations the network returned shapes {tuple(result[0].shape)} and "
                f"{tuple(values.shape)}. Return {wanted} and one value for each."
            )
        if self._memory and result[2].shape != (rows, self._memory):
            raise ValueError(
                f"The network returned a memory of shape {tuple(result[2].shape)}. "
                f"Return {(rows, self._memory)}, as it was given."
            )
        return torch.cat(parts, 1).float(), result[2] if self._memory else None

    def _tensor(self, array: np.ndarray) -> "torch.Tensor":
        return torch.from_numpy(array).to(self.device)

    def _run_on(
        self, decisions: Decisions, samples: np.ndarray | slice, memory: "torch.Tensor | None"
    ) -> tuple["torch.Tensor", "torch.Tensor | None"]:
        """With no `memory`, it is that which the rollout has for these samples."""
        pairs = zip(self._features, decisions.observations, strict=True)
        inputs = [self._tensor(feature.encode(_flat(leaf)[samples])) for feature, leaf in pairs]
        if self._memory:
            memory = self._tensor(_flat(decisions.memory)[samples]) if memory is None else memory
            memory = memory.masked_fill(self._tensor(_flat(decisions.starts)[samples, None]), 0)
        return self.run(inputs, memory)

    def outputs_at(self, decisions: Decisions, step: int) -> Mapping[str, Given]:
        rows = decisions.starts.shape[1]
        outputs, first = (
            np.empty((rows, self._actions.shape.parameters + 1), np.float32),
            step * rows,
        )
        with torch.no_grad():
            for start in range(0, rows, _CHUNK):
                stop = min(start + _CHUNK, rows)
                found, memory = self._run_on(decisions, slice(first + start, first + stop), None)
                outputs[start:stop] = found.cpu().numpy()
                if memory is not None:
                    decisions.memory[step + 1, start:stop] = memory.float().cpu().numpy()
        return {"outputs": outputs, "first_sample": first}

    def optimize(
        self, batch: Batch, settings: Settings, rate: float, threads: Threads
    ) -> np.ndarray:
        order, bounds, length, inverse_sizes = batch.minibatches
        statistics, rows = np.zeros(loss.STATISTICS_WIDTH), batch.active.shape[1]
        call = Call(kernel(_loss_phases, self.design))
        call.set({name: getattr(settings, name) for name in loss.Coefficients._fields})
        call.set(
            {**self._actions.arguments(), "pieces": 1, "first_sample": 0, "statistics": statistics}
        )
        with self._training(rate):
            for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
                # Past the rollout's end, a sequence repeats its first step, which counts as none.
                steps = order[start:stop] + rows * np.arange(length)[:, None]
                is_real = steps < batch.active.size
                steps = np.where(is_real, steps, steps[0])
                found, memory = [], None
                for samples in steps:
                    outputs, memory = self._run_on(batch.decisions, samples, memory)
                    found.append(outputs)
                outputs = torch.cat(found) if length > 1 else found[0]
                call.set({"inverse_sizes": inverse_sizes[number:]})
                gradient = _loss_gradient(call, batch, steps.ravel(), is_real.ravel(), outputs)
                if not self._descend(outputs, gradient, settings.max_gradient_norm):
                    statistics += np.nan
                    break
        return statistics[: len(loss.STATISTICS)]

    @contextlib.contextmanager
    def _training(self, rate: float) -> Iterator[None]:
        self._adam.param_groups[0]["lr"] = rate
        self.module.train()
        try:
            yield
        finally:
            self.module.eval()

    def _descend(self, outputs: "torch.Tensor", gradient: np.ndarray, max_norm: float) -> bool:
        """One step of Adam, if the gradient is finite. Returns whether it was."""
        self._adam.zero_grad()
        outputs.backward(self._tensor(gradient))
        is_finite = bool(torch.nn.utils.clip_grad_norm_(self._trained, max_norm).isfinite())
        if is_finite:
            self._adam.step()
        return is_finite

    def state(self) -> dict[str, np.ndarray]:
        moments = self._adam.state_dict()["state"]
        sections = {f"adam.{index}": each for index, each in moments.items()}
        sections |= {"module": self.module.state_dict(), "own": {"spread": self._log_std.detach()}}
        return {name: tensor.cpu().numpy() for name, tensor in archive.flatten(sections).items()}

    def load(self, state: Mapping[str, np.ndarray]) -> None:
        tensors = {name: torch.from_numpy(np.array(array)) for name, array in state.items()}
        self.module.load_state_dict(archive.section(tensors, "module"))
        self._log_std.data.copy_(tensors["own/spread"])
        moments = {i: archive.section(tensors, f"adam.{i}") for i in range(len(self._trained))}
        saved = {"state": {index: each for index, each in moments.items() if each}}
        self._adam.load_state_dict(self._adam.state_dict() | saved)


def _flat(column: np.ndarray) -> np.ndarray:
    """By sample."""
    return column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])


def _loss_gradient(
    call: Call, batch: Batch, samples: np.ndarray, is_real: np.ndarray, outputs: "torch.Tensor"
) -> np.ndarray:
    """By the outputs. The kernel is given these samples as a whole batch."""
    decisions, count = batch.decisions, len(samples)
    columns = {"draws": decisions.draws, "log_probs": decisions.log_probs, "masks": decisions.masks}
    columns |= {"advantages": batch.advantages, "returns": batch.returns}
    call.set({n: None if each is None else _flat(each)[samples] for n, each in columns.items()})
    given = np.ascontiguousarray(outputs.detach().cpu().numpy())
    gradient, active = np.zeros_like(given), _flat(batch.active)[samples] & is_real
    call.set({"order": np.arange(count), "bounds": np.array([0, count]), "samples": count})
    call.set({"outputs": given, "by_outputs": gradient, "active": active})
    ALONE.run(call, [1])
    return gradient
