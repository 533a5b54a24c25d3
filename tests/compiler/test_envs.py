"""Whole envs, compiled."""

import dataclasses
import enum
import inspect
import math
import random

import numba
import numpy as np
import pytest
from gymnasium import spaces

import vecconn

WIDE = spaces.Box(-np.inf, np.inf, (4,), np.float64)


@vecconn.compiled
class Base(vecconn.SingleAgentEnvironment):
    max_episode_steps = 7
    x: float
    n: int
    cells = vecconn.array(4, np.int8)

    def initialize(self):
        return vecconn.InteractionDefinition(WIDE, spaces.Discrete(4))

    def reset(self, out):
        self.x = self.np_random.uniform(-1, 1)
        out.observation[:] = 0


def with_step(step):
    return type("Case", (Base,), {"step": step})


class Move(enum.IntEnum):
    LEFT, RIGHT = 0, 1


@dataclasses.dataclass(frozen=True)
class Config:
    gain: float = 2.5


CONFIG = Config()
OFFSETS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
COSTS = {"step": -0.5, "crash": -10}
BY_ACTION = {0: 1.0, 1: 2, 2: 3.0, 3: 4.0}
TABLE = np.arange(8.0).reshape(4, 2)


def plain_helper(x, scale=2.0):
    return jitted_helper(x) * scale, x


@numba.njit
def jitted_helper(x):
    return math.tanh(x)


def nudge(env, generator, amount):
    env.x += amount * generator.normal()
    return env.doubled


class Language(Base):
    mode: str = "hard"
    size: int = 3
    bias: np.float32 = 0.1
    grid = vecconn.array(("size", "size"), np.float32)
    prices = vecconn.shared(np.float32, ndim=2)
    LIMIT = 5

    def __init__(self, extra=1):
        self.extra, self.nothing = extra, None
        self.weights = np.linspace(0, 1, self.size)

    def initialize(self):
        self.prices = np.arange(12).reshape(6, 2)
        return super().initialize()

    def reset(self, out):
        super().reset(out)
        self.grid[:] = 0
        self.cells = [1, 2, 3, 4]

    @property
    def doubled(self):
        return 2 * self.x

    @staticmethod
    def half(value):
        return value / 2

    @classmethod
    def limit(cls):
        return cls.LIMIT

    def step(self, action, out):
        down, right = OFFSETS[action]
        self.n = (self.n + down - right) % self.size
        self.grid[self.n, -1] += self.weights[self.n] + self.prices[self.n + 2, 1]
        self.cells[1:] = self.cells[:-1]
        self.cells[:] = self.cells[::-1]
        total = sum([cell * 2 for cell in self.cells]) + self.limit() + self.extra
        for offset, weight in zip(OFFSETS, self.cells):  # noqa: B905
            total += offset[0] * weight
        while total > 20:
            total -= 7
        if self.mode == "easy" or self.nothing is not None:
            out.reward = undefined_name  # noqa: F821
        elif action in (Move.LEFT, Move.RIGHT) or action in [2]:
            out.reward = COSTS["step"] * BY_ACTION[action] + self.bias
        position = np.array([self.x, self.half(total)]) + TABLE[action]
        clipped = np.clip(nudge(self, self.np_random, CONFIG.gain), -1, 1)
        out.terminated = np.linalg.norm(position) > 14
        out.observation = np.array(
            [plain_helper(clipped)[0], self.grid.sum(), position.max(), -7.5 % 2 + self.x % -0.3]
        )


def test_the_language_that_researchers_write():
    assert vecconn.check_env(Language, steps=40, extra=3, size=4).episodes > 8


def small_arrays(self, action, out):
    point = np.clip(np.array(OFFSETS[action]) + self.cells[:2], a_min=0, a_max=3)
    best = None
    for cell in point:
        if best is None or cell > best:
            best = cell
    out.observation = np.concatenate([point, [self.x, float(action > 1)]])
    out.observation = out.observation[::-1]
    out.observation[0] = best
    out.reward = np.linalg.norm(point) + np.dot(point, point) + TABLE[action] @ TABLE[1]
    out.terminated = any([cell > 0 for cell in point]) and all([action > 0, self.x > 0])  # noqa: C419


def test_small_array_numpy():
    assert vecconn.check_env(with_step(small_arrays), steps=20).episodes > 8


class Nested(vecconn.SingleAgentEnvironment):
    def initialize(self):
        inner = spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(3)])
        observed = spaces.Dict(
            grid=spaces.Box(0, 9, (8, 8), np.uint8), pair=inner, levels=spaces.MultiDiscrete([3, 4])
        )
        acted = spaces.Dict(
            push=spaces.Box(-1, 1, (2,)), pair=inner, levels=spaces.MultiDiscrete([3, 4])
        )
        infos = {"action_mask": spaces.MultiBinary(3), "speed": spaces.Box(-1, 1, ())}
        return vecconn.InteractionDefinition(observed, acted, infos)

    def reset(self, out):
        out.observation = {
            "grid": np.ones((8, 8), np.uint8),
            "pair": (1, [0, 1, 0]),
            "levels": (2, 3),
        }

    def step(self, action, out):
        out.observation["grid"][:] = action["pair"][0]
        out.observation["grid"][2:4, ::2] = 0
        out.observation["pair"][0] = 8 - action["pair"][0]
        out.observation["pair"][1] = action["pair"][1]
        out.observation["levels"][:] = action["levels"]
        out.terminated = action["push"][0] > 0.7
        if action["push"][1] > 0:
            out.info = {"speed": action["push"][1]}
        out.info["action_mask"] = 1 - action["pair"][1]


def test_nested_spaces_and_infos():
    compiled = vecconn.compiled(type("Compiled", (Nested,), {}))
    assert vecconn.check_env(compiled, steps=30).episodes > 8
    envs = vecconn.make_vec(compiled, 2)
    envs.reset()
    actions = envs.action_space.sample()
    actions["levels"][1] = 2, 4
    with pytest.raises(ValueError, match=r"action\['levels'\] for env 1"):
        envs.step(actions)
    with pytest.raises(ValueError, match=r"actions\['push'\] is missing"):
        envs.step({key: value for key, value in actions.items() if key != "push"})


def failing(self, action, out):
    out.observation[:] = 0
    if self.n == 1:
        out.reward = self.cells[action + 4]
    elif self.n == 2:
        self.cells[action - 5] = 1
    elif self.n == 3:
        out.reward = 5 // action
    elif self.n == 4:
        raise KeyError("my own words")
    elif self.n == 5:
        assert action, "no action"
    elif self.n == 6:
        out.reward = int(self.x * math.nan)
    elif self.n == 7:
        self.cells[0] = 300 + action
    elif self.n == 8:
        out.observation[:] = self.cells[:3]
    elif self.n == 9:
        out.reward = OFFSETS[action + 4][0]
    elif self.n == 10:
        self.n = self.x
    elif self.n == 11:
        out.observation = 1.0
    elif self.n == 12:
        self.n = (action + 5) ** 40


FAILURES = [
    IndexError,
    IndexError,
    ZeroDivisionError,
    KeyError,
    AssertionError,
    ValueError,
    OverflowError,
    ValueError,
    IndexError,
    TypeError,
    ValueError,
    OverflowError,
]


@pytest.mark.parametrize(("case", "kind"), list(enumerate(FAILURES, 1)))
def test_an_exception_reaches_the_caller_with_the_env_id(case, kind):
    # pytest rewrites the asserts in this file into code that does not compile.
    namespace = {"math": math, "OFFSETS": OFFSETS}
    exec(inspect.getsource(failing), namespace)
    connector = vecconn.make_connector(with_step(namespace["failing"]), 9000, num_workers=2)
    connector.reset()
    connector.set_attr("n", case, indices=[8999, 5000])
    with pytest.raises(kind, match="env 5000"):
        connector.step(np.zeros(9000, int))
    assert connector.status is vecconn.ConnectorStatus.ERROR
    connector.set_attr("n", 0)
    connector.reset()
    assert connector.step(np.zeros(9000, int)).active.all()


def test_a_raise_keeps_the_loop_simd():
    def step(self, action, out):
        if self.x > 5:
            raise ValueError("too far")
        self.x += math.sin(action) + math.sqrt(abs(self.x)) % 0.1
        out.observation = (
            math.exp(self.x),
            np.log(1.5 + action),
            math.atan2(self.x, 2),
            np.tanh(self.x),
        )
        out.terminated = self.x > 3

    assert vecconn.check_env(with_step(step), steps=20).vectorised


def test_structural_options_and_shared_data():
    envs = vecconn.make_vec(Language, 2, size=2, bias=[0.0, 1.0])
    assert envs.get_attr("grid")[0].shape == (2, 2)
    for change in (lambda: envs.set_attr("size", 3), lambda: envs.reset(options={"mode": "easy"})):
        with pytest.raises(ValueError, match="structural"):
            change()
    envs.reset(seed=0)
    assert envs.step([0, 0])[1].tolist() == [-0.5, 0.5]
    envs.set_attr("prices", np.zeros((2, 2)))
    with pytest.raises(IndexError, match=r"self\.prices\[self\.n \+ 2, 1\]"):
        envs.step([0, 0])
    with pytest.raises(AttributeError, match="Did you mean 'bias'"):
        envs.set_attr("bais", 1)


@pytest.mark.parametrize("mode", ["sync", "compiled"])
def test_an_envs_own_set_options_and_methods(mode):
    class Levels(Base):
        goal: int = 1

        def set_options(self, options):
            self.goal = 10 * int(options["level"])

        def step(self, action, out):
            out.observation[:] = self.goal
            out.terminated = True

        def bump(self, amount):
            self.n += amount
            return self.n

    connector = vecconn.make_connector(Levels, 2, mode)
    connector.reset(options=[{"level": 2}, None])
    assert connector.step([0, 0]).final_observations[:, 0].tolist() == [20, 1]
    assert connector.step([0, 0]).final_observations[:, 0].tolist() == [1, 1]
    assert connector.call("bump", 3, indices=[1]) == (3,)
    assert connector.get_attr("n") == (0, 3)


def unwritten(self, action, out):
    out.observation[:3] = 1


def stateful(self, action, out):
    out.observation[:] = random.random()


def outside(self, action, out):
    out.observation[:] = math.nan


def overflowing(self, action, out):
    out.observation[:] = float((action + 5) ** 40)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (unwritten, "not written whole"),
        (stateful, "two runs with one seed"),
        (outside, "outside its space"),
        (overflowing, "plain Python and compiled"),
    ],
)
def test_check_env_catches(step, message):
    cls = with_step(step)
    cls._compiled = step is not stateful
    with pytest.raises(vecconn.CheckError, match=message):
        vecconn.check_env(cls, steps=5)
