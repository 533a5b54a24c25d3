"""Traced functions, their gradients, and the tasks of a kernel."""

import numpy as np
import pytest

from vecconn.train.simd import functions
from vecconn.train.simd.control import each
from vecconn.train.simd.kernels import Call, Kernel, _compiled
from vecconn.train.simd.threads import ALONE, Threads
from vecconn.train.simd.values import gradients

LANES = 16


def traced(function, x):
    """The function's values and its derivatives."""

    def phase(task):
        for at in each(0, len(x), LANES):
            given = (task.array("x") + at).load(LANES)
            (task.array("y") + at).store(result := function(given))
            (task.array("slope") + at).store(*gradients(result, result.like(1), [given]))

    call, (y, slope) = Call(Kernel(_compiled([phase]))), np.zeros((2, len(x)), np.float32)
    call.set({"x": x, "y": y, "slope": slope})
    ALONE.run(call, [1])
    return y, slope


@pytest.mark.parametrize(
    ("function", "plain", "low", "high"),
    [
        (functions.exp, np.exp, -80, 80),
        (functions.log, np.log, 0.01, 50),
        (functions.tanh, np.tanh, -20, 20),
        (functions.sin, np.sin, -np.pi / 2, np.pi / 2),
        (functions.sigmoid, lambda x: 1 / (1 + np.exp(-x)), -20, 20),
        (lambda x: (x * x - 3 * x).clamp(-1, 2), lambda x: (x * x - 3 * x).clip(-1, 2), -4, 4),
    ],
)
def test_values_and_gradients(function, plain, low, high):
    x = np.linspace(low, high, 4096, dtype=np.float32)
    (y, slope), wide = traced(function, x), x.astype(float)
    np.testing.assert_allclose(y, plain(wide), 1e-6, 1e-6)
    np.testing.assert_allclose(slope, (plain(wide + 1e-7) - plain(wide - 1e-7)) / 2e-7, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "relu"])
def test_a_nan_is_not_lost(name):
    assert np.isnan(traced(getattr(functions, name), np.full(LANES, np.nan, np.float32))[0]).all()


def test_a_phase_starts_when_the_one_before_has_ended():
    def count(task):
        counts = task.array("counts", np.int64)
        counts[task.index] = counts[task.index] + 1

    def add_up(task):
        counts, totals = task.array("counts", np.int64), task.array("totals", np.int64)
        for index in each(5):
            totals[task.round] = totals[task.round] + counts[index]

    call, totals = Call(Kernel(_compiled([count, add_up]))), np.zeros(20_000, np.int64)
    call.set({"counts": np.zeros(5, np.int64), "totals": totals})
    with Threads(4) as threads:
        threads.run(call, [5, 1], rounds=len(totals))
    assert totals.tolist() == list(range(5, 100_001, 5))
