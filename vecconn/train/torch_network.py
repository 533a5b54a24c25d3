"""A user's `torch.nn.Module` in place of the default networks."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vecconn.core import archive
from vecconn.core.spaces import assemble
from vecconn.core.system import require
from vecconn.train.distributions import SCRATCH_ROWS, STATISTICS, loss_gradient
from vecconn.train.features import Features
from vecconn.train.mlp_kernels import BETAS, EPSILON

torch = require("torch", "torch")
# The most rows in one forward pass outside training, which bounds a CNN's activations.
_CHUNK = 2048


class TorchNetwork:
    """Has the methods of `MLP`. The module runs on the device that its parameters are on."""

    def __init__(self, module: Any, features: Features, outputs: int, num_log_stds: int) -> None:
        if not isinstance(module, torch.nn.Module) or not list(module.parameters()):
            raise TypeError(f"`network` must be a torch.nn.Module with parameters, got {module!r}.")
        self.module, self._features = module, features
        self._outputs, self._num_log_stds = outputs, num_log_stds
        self.device = next(module.parameters()).device
        # Used only if the module gives means alone.
        self._log_std = torch.nn.Parameter(torch.zeros(num_log_stds, device=self.device))
        self._trained = [*module.parameters(), self._log_std]
        self._rate, is_on_gpu = torch.zeros((), device=self.device), self.device.type == "cuda"
        self._adam = torch.optim.Adam(
            self._trained, betas=BETAS, eps=EPSILON, fused=True, capturable=is_on_gpu
        )
        module.eval()

    def initialize(self, generator: np.random.Generator) -> None:
        """The module keeps the weights that it came with."""

    def run(self, features: Any) -> tuple[Any, Any]:
        """The distribution's parameters and the values, as tensors."""
        layout = self._features
        parts = (features[:, span].reshape(-1, *shape) for span, shape in layout.parts)
        result = self.module(assemble(layout.space, parts))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("The network must return a pair: (distribution parameters, values).")
        parameters, values = result[0].flatten(1), result[1]
        if self._num_log_stds and parameters.shape[1] == self._outputs:
            parameters = torch.cat([parameters, self._log_std.expand(len(parameters), -1)], 1)
        if parameters.shape != (
            len(features),
            self._outputs + self._num_log_stds,
        ) or values.numel() != len(features):
            wanted = "means, or means and then log-deviations" if self._num_log_stds else "logits"
            raise ValueError(
                f"For {len(features)} observations the network returned shapes "
                f"{tuple(result[0].shape)} and {tuple(values.shape)}. Return {self._outputs} "
                f"{wanted} and one value for each."
            )
        return parameters, values.reshape(-1)

    def _infer(self, features: np.ndarray, which: int) -> np.ndarray:
        with torch.no_grad():
            chunks = torch.from_numpy(features).split(_CHUNK)
            return np.concatenate(
                [self.run(chunk.to(self.device))[which].float().cpu().numpy() for chunk in chunks]
            )

    def parameters(self, features: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._infer(features, 0).T)

    def values(self, features: np.ndarray) -> np.ndarray:
        return self._infer(features, 1) if len(features) else np.zeros(0, np.float32)

    def optimize(
        self,
        features: np.ndarray,
        batch: Any,
        order: np.ndarray,
        bounds: np.ndarray,
        rate: float,
        max_norm: float,
        threads: int,
    ) -> np.ndarray:
        statistics = np.zeros(len(STATISTICS))
        inputs, indices = (torch.from_numpy(each).to(self.device) for each in (features, order))
        with self.training(rate):
            for start, stop in itertools.pairwise(bounds):
                parameters, values = self.run(inputs.index_select(0, indices[start:stop]))
                outputs = torch.cat([parameters.T, values[None]]).float()
                numbers = np.ascontiguousarray(outputs.detach().cpu().numpy())
                gradient = np.empty_like(numbers)
                scratch = np.empty((SCRATCH_ROWS, stop - start), np.float32)
                loss_gradient(numbers, order[start:stop], batch, gradient, scratch, statistics)
                on_device = torch.from_numpy(gradient).to(self.device)
                if not self.descend(outputs, on_device, max_norm).isfinite():
                    return statistics + np.nan
        return statistics

    @contextlib.contextmanager
    def training(self, rate: float) -> Iterator[None]:
        group = self._adam.param_groups[0]
        # A CUDA graph can follow a tensor's changes, and not a number's.
        group["lr"] = self._rate.fill_(rate) if group["capturable"] else rate
        self.module.train()
        try:
            yield
        finally:
            self.module.eval()

    def descend(self, outputs: Any, gradient: Any, max_norm: float) -> Any:
        """One step of Adam, unless the gradient's norm, which this returns, is not finite."""
        self._adam.zero_grad()
        outputs.backward(gradient)
        norm = torch.nn.utils.clip_grad_norm_(self._trained, max_norm)
        self._adam.found_inf = (~norm.isfinite()).float()  # As `GradScaler` tells it to skip.
        self._adam.step()
        return norm

    def state(self) -> dict[str, Any]:
        sections = {
            f"adam.{index}": each for index, each in self._adam.state_dict()["state"].items()
        }
        sections |= {"module": self.module.state_dict(), "own": {"spread": self._log_std.detach()}}
        return {name: tensor.cpu().numpy() for name, tensor in archive.flatten(sections).items()}

    def load(self, state: dict[str, Any]) -> None:
        tensors = {name: torch.from_numpy(np.array(array)) for name, array in state.items()}
        self.module.load_state_dict(archive.section(tensors, "module"))
        self._log_std.data.copy_(tensors["own/spread"])
        moments = {i: archive.section(tensors, f"adam.{i}") for i in range(len(self._trained))}
        saved = {"state": {index: each for index, each in moments.items() if each}}
        self._adam.load_state_dict(self._adam.state_dict() | saved)
