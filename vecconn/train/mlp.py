"""The default networks: separate tanh MLPs for policy and value."""

import itertools
import threading
from functools import cache
from typing import Any

import numpy as np
import threadpoolctl
from numba.extending import get_cython_function_address

from vecconn.train import mlp_kernels as kernels
from vecconn.train.distributions import SCRATCH_ROWS, STATISTICS
from vecconn.train.mlp_kernels import PITCH, TILE

_PIECE_ROWS, _MOST_PIECES = 2 * TILE, 16


@cache
def _blas() -> tuple[int, threadpoolctl.ThreadpoolController]:
    address = get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
    return address, threadpoolctl.ThreadpoolController().select(user_api="blas")


def single_threaded_blas() -> Any:
    """A context for our own threads, which BLAS's would only get in the way of."""
    return _blas()[1].limit(limits=1)


def _lines(count: int) -> np.ndarray:
    """Rows of a tile, each starting on a cache line."""
    block = np.empty(count * PITCH + 16, np.float32)
    return block[-block.ctypes.data % 64 // 4 :][: count * PITCH].reshape(count, PITCH)


class MLP:
    """Weights, and Adam's state for them."""

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], outputs: int, num_log_stds: int
    ) -> None:
        self.outputs, self.num_log_stds = outputs + num_log_stds, num_log_stds
        networks, offset = [], 0
        for last, extra in ((outputs, num_log_stds), (1, 0)):
            layers, first = [], 0
            for size, width in itertools.pairwise((inputs, *hidden, last)):
                layers.append((size, width, offset, first))
                offset, first = offset + (size + 1) * width, first + width
            networks.append(layers)
            offset += extra
        self.layers = np.array(networks, np.int64)
        self.weights = np.zeros(offset, np.float32)
        self.moments = np.zeros((2, offset), np.float32)
        self.steps = 0
        self._height = sum(hidden) + self.outputs

    def layer(self, net: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Views of a layer's weights and biases. Network 0 is the policy and 1 the value."""
        size, width, offset, _ = self.layers[net, index]
        block = self.weights[offset : offset + (size + 1) * width]
        return block[:-width].reshape(width, size), block[-width:]

    def initialize(self, generator: np.random.Generator) -> None:
        """Orthogonal weights, with a policy that starts out almost uniform."""
        depth = self.layers.shape[1]
        for net, index in np.ndindex(2, depth):
            matrix = self.layer(net, index)[0]
            basis, triangle = np.linalg.qr(
                generator.normal(size=sorted(matrix.shape, reverse=True))
            )
            basis *= np.sign(np.diag(triangle))
            gain = 2**0.5 if index < depth - 1 else (0.01, 1.0)[net]
            matrix[:] = gain * (basis if basis.shape == matrix.shape else basis.T)

    def _model(self) -> tuple[Any, ...]:
        return _blas()[0], self.weights, self.layers, self.num_log_stds

    def _predict(self, net: int, outputs: int, features: np.ndarray) -> np.ndarray:
        out = np.empty((outputs, len(features)), np.float32)
        kernels.predict(self._model(), net, features, out, _lines(self._height))
        return out

    def parameters(self, features: np.ndarray) -> np.ndarray:
        """The distribution's parameters, `[parameter, row]`."""
        return self._predict(0, self.outputs, features)

    def values(self, features: np.ndarray) -> np.ndarray:
        return self._predict(1, 1, features)[0]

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
        """A gradient step on each `order[bounds[k]:bounds[k + 1]]`. Returns summed statistics."""
        pieces = min(-(-int(np.diff(bounds).max()) // _PIECE_ROWS), _MOST_PIECES)
        gradients = np.empty((pieces, len(self.weights)), np.float32)
        statistics = np.zeros((2 * pieces, 16))  # Wide, so that tasks share no cache line.
        words = np.zeros(32, np.int64)
        words[kernels.RELEASED_TASKS] = 2 * pieces

        def work(leads: bool) -> bool:
            inputs = np.empty((TILE, features.shape[1]), np.float32)
            space = inputs, *map(_lines, (self._height, self._height, SCRATCH_ROWS))
            return kernels.optimize(
                *(self._model(), features, batch, order, bounds, space, gradients, statistics),
                *(self.moments, self.steps, rate, max_norm, words.ctypes.data, leads),
            )

        # The leader is a thread too: a Ctrl-C that stopped it early would leave helpers spinning.
        results: list[bool] = []
        kernels.optimize.load()
        team = [threading.Thread(target=lambda: results.append(work(True)))]
        team += [
            threading.Thread(target=work, args=(False,))
            for _ in range(min(threads, 2 * pieces) - 1)
        ]
        for thread in team:
            thread.start()
        for thread in team:
            thread.join()
        self.steps += len(bounds) - 1
        return statistics.sum(axis=0)[: len(STATISTICS)] + (0 if results[0] else np.nan)

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights, "moments": self.moments, "steps": self.steps}

    def load(self, state: dict[str, Any]) -> None:
        self.weights[:], self.moments[:] = state["weights"], state["moments"]
        self.steps = int(state["steps"])
