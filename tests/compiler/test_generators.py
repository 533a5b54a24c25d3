"""`np.random`, `RandomState` and `random` give their real streams, draw for draw."""

import random

import gymnasium
import numpy as np
import pytest
from judge import define
from side_by_side import compare

import vecconn

NUMPY = """
    rand() | rand(2, 3) | random() | random_sample(2) | randn() | randn(3) | standard_normal(2)
    randint(7) | randint(-3, 3, 4) | randint(5, 6) | randint(2**32, dtype=np.int64)
    randint(2**40, dtype=np.int64) | randint([2, 9]) | poisson(2, 3) | binomial(4, 0.5, size=2)
    zipf(2, 2) | multinomial(3, [0.5, 0.5], 2) | choice(3, 2, p=[0.2, 0.3, 0.5])
    randint(9, dtype=np.int32) | randint(9, size=5, dtype=np.uint8) | uniform() | uniform(3, -1, 2)
    normal(1, [2, 3]) | lognormal(0.5) | exponential(2) | gamma(0.4) | gamma(3.5, 2) | gamma(1)
    beta(0.5, 0.7) | beta(2, 3) | chisquare(3) | geometric(0.1) | geometric(0.6, 2) | poisson(3)
    poisson(40) | binomial(9, 0.3) | binomial(0, 0.3) | binomial(5, 0.0) | binomial(500, 0.4)
    multinomial(6, [0.2, 0.3, 0.5]) | dirichlet([0.5, 2]) | laplace() | triangular(0, 1, 3)
    choice(5) | choice([3, 5, 8], p=[0.1, 0.2, 0.7]) | choice(9, 4, False) | choice(4, (2, 2))
    choice(4, 2, False, [0.1, 0.2, 0.3, 0.4]) | permutation(5) | permutation([4, 2, 7])
    weibull(2) | pareto(3, 2) | zipf(3) | vonmises(0, 1) | multivariate_normal([0, 1], np.eye(2))
"""
PYTHON = """
    random() | randint(-2, 9) | randrange(1000) | randrange(2, 40, 3) | randrange(2**50)
    uniform(2, 5) | gauss(1, 2) | gauss() | normalvariate(0, 1) | expovariate(2) | getrandbits(40)
    choice("abc") | choice([(1, 2), (3, 4)]) | choices([1, 2, 3], k=2) | triangular(0, 3, 1)
    choices(["a", "b"], weights=[1, 3]) | choices(range(3), cum_weights=[0.1, 0.5, 1.0], k=3)
    sample(range(10), 3) | sample(list(range(90)), 7) | betavariate(2, 3) | gammavariate(0.5, 1)
"""


def env_that_draws(source, calls):
    entries = ", ".join(f"{call!r}: {source}.{call}" for call in calls)
    shuffled = f"cards = list(range(9)); {source}.shuffle(cards)"
    code = f"def draw(self):\n    {shuffled}\n    return {{'cards': cards, {entries}}}"

    class Draws(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        draw = define(code, random=random)["draw"]

        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.old = np.random.RandomState([seed, 3])
                self.plain = random.Random(seed + 2**40)
            return 0, {}

        def step(self, action):
            return 0, 0.0, False, False, self.draw()

    return Draws


@pytest.mark.parametrize(
    ("source", "calls"),
    [("np.random", NUMPY), ("random", PYTHON), ("self.old", "randn(3)"), ("self.plain", "gauss()")],
    ids=["np.random", "random", "RandomState", "Random"],
)
def test_every_draw(source, calls):
    listed = [call.strip() for line in calls.strip().splitlines() for call in line.split("|")]
    cls = env_that_draws(source, listed)
    compare(vecconn.make_vec(cls, 2, "compiled"), cls, 150)
