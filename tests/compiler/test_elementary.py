"""The error of the vectorised functions, as `docs/environments.md` states it."""

import math

import numpy as np
import pytest
from gymnasium import spaces

import vecconn

# The most units in the last place from NumPy's result.
BOUNDS = {
    "sin": 2,
    "cos": 2,
    "tan": 4,
    "exp": 1,
    "log": 1,
    "tanh": 3,
    "arctan": 2,
    "arctan2": 3,
    "hypot": 1,
    "sqrt": 0,
    "mod": 0,
}
SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    1e-310,
    1.0,
    -1.0,
    709.78,
    710,
    -745,
    -746,
    1.7e308,
    2.0**30,
]


@vecconn.compiled
class Functions(vecconn.SingleAgentEnvironment):
    x: float
    y: float

    def initialize(self):
        results = spaces.Box(-np.inf, np.inf, (len(BOUNDS),), np.float64)
        return vecconn.InteractionDefinition(
            spaces.Tuple([spaces.Box(-np.inf, np.inf, (), np.float64)] * results.shape[0]),
            spaces.Discrete(1),
        )

    def reset(self, out):
        pass

    def step(self, action, out):
        x, y = self.x, self.y
        out.observation = (
            np.sin(x),
            np.cos(x),
            np.tan(x),
            np.exp(x),
            np.log(x),
            np.tanh(x),
            math.atan(x),
            math.atan2(x, y),
            np.hypot(x, y),
            np.sqrt(x),
            np.mod(x, y),
        )


@pytest.fixture(scope="module")
def results():
    generator = np.random.default_rng(0)

    def spread():
        anywhere = generator.integers(2**64, size=100_000, dtype=np.uint64).view(np.float64)
        ordinary = generator.normal(size=300_000) * 10 ** generator.uniform(-3, 10, 300_000)
        return [anywhere, ordinary, generator.uniform(-3, 3, 100_000)]

    near_zeros = np.arange(20_000) * (np.pi / 2)
    pairs = np.array(np.meshgrid(SPECIAL, SPECIAL)).reshape(2, -1)
    x, y = (
        np.concatenate([*spread(), near_zeros, pairs[0]]),
        np.concatenate([*spread(), np.full(20_000, np.pi / 2), pairs[1]]),
    )
    connector = vecconn.make_connector(Functions, len(x))
    assert connector.backend.runner.obstacle == ""
    connector.reset()
    connector.set_attr("x", x), connector.set_attr("y", y)
    return x, y, dict(zip(BOUNDS, connector.step(np.zeros(len(x), int)).observations, strict=True))


@pytest.mark.parametrize("name", BOUNDS)
def test_error_over_the_whole_range(name, results):
    x, y, found = results[0], results[1], results[2][name]
    function = getattr(np, name)
    with np.errstate(all="ignore"):
        expected = function(*(x, y)[: function.nin])
        finite = np.isfinite(expected)
        error = np.abs(found - expected)[finite] / np.spacing(np.abs(expected[finite]))
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert (np.signbit(found) == np.signbit(expected))[finite].all()
    assert error.max() <= BOUNDS[name]
