"""Adam (Kingma and Ba, 2015) with a limit on the gradient's norm, as two phases of a kernel.

Each piece of a minibatch has a gradient of its own. They are summed in order, so the result does
not depend on which thread ran which.
"""

from collections.abc import Iterator

import numpy as np

from vecconn.train.simd.control import each, when
from vecconn.train.simd.kernels import Given, Task
from vecconn.train.simd.memory import Variable
from vecconn.train.simd.values import Value, constant, where

BETAS, EPSILON = (0.9, 0.999), 1e-5
LANES = 16
_LEAST_CHUNK, _MOST_CHUNKS = 4096, 16
# Below this a moment is taken for 0, since many processors are slow on the tiniest floats.
_NEGLIGIBLE = 1e-30


class Adam:
    """Its state, for a number of weights that `LANES` divides."""

    def __init__(self, size: int) -> None:
        self.moments, self.steps = np.zeros((2, size), np.float32), 0
        self.chunks = min(max(size // _LEAST_CHUNK, 1), _MOST_CHUNKS)

    def arguments(self, rounds: int, rate: float, max_norm: float) -> dict[str, Given]:
        """For the next so many steps. The kernel sets `diverged` if it had to leave one out."""
        counts = self.steps + np.arange(1, rounds + 1)
        self.steps += rounds
        return {
            "first_moments": self.moments[0],
            "second_moments": self.moments[1],
            "step_sizes": (rate / (1 - BETAS[0] ** counts)).astype(np.float32),
            "corrections": (1 / (1 - BETAS[1] ** counts)).astype(np.float32),
            "max_norm": max_norm,
            "chunks": self.chunks,
            "squares": np.zeros((self.chunks, LANES), np.float32),
            "diverged": np.zeros(1, np.bool_),
        }


def _own_chunk(size: int, task: Task) -> Iterator[Value]:
    vectors, chunks = size // LANES, task.integer("chunks")
    for vector in each(task.index * vectors // chunks, (task.index + 1) * vectors // chunks):
        yield vector * LANES


def sum_gradients(size: int, task: Task) -> None:
    """Into the first piece's."""
    gradients, squares = task.array("gradients"), Variable(constant(0, "float", LANES))
    for at in _own_chunk(size, task):
        total = Variable((gradients + at).load(LANES))
        for piece in each(1, task.integer("pieces")):
            total.value += (gradients + (piece * size + at)).load(LANES)
        (gradients + at).store(total.value)
        squares.value += total.value * total.value
    task.array("squares")[task.index * LANES] = squares.value.sum()


def descend(size: int, task: Task) -> None:
    square = Variable(constant(0, "float"))
    for chunk in each(task.integer("chunks")):
        square.value += task.array("squares")[chunk * LANES]
    norm = square.value.intrinsic("sqrt")
    is_finite = norm < np.inf
    with when(~is_finite):
        task.array("diverged", np.bool_)[0] = 1
    with when(is_finite):
        shrink = (task.real("max_norm") / (norm + 1e-6)).minimum(1)
        step_size, correction = (
            task.array(name)[task.round] for name in ("step_sizes", "corrections")
        )
        for at in _own_chunk(size, task):
            weights, first, second = (
                task.array(name) + at for name in ("weights", "first_moments", "second_moments")
            )
            gradient = (task.array("gradients") + at).load(LANES) * shrink
            mean = _moved(first.load(LANES), gradient, BETAS[0])
            variance = _moved(second.load(LANES), gradient * gradient, BETAS[1])
            first.store(mean)
            second.store(variance)
            deviation = (variance * correction).intrinsic("sqrt")
            weights.store(weights.load(LANES) - step_size * mean / (deviation + EPSILON))


def _moved(moment: Value, towards: Value, beta: float) -> Value:
    moved = moment + (1 - beta) * (towards - moment)
    return where(moved.intrinsic("fabs") < _NEGLIGIBLE, 0, moved)
