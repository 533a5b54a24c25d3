"""What a Gymnasium env may do with the objects that it is made of, and with its attributes."""

import copy
import dataclasses
import functools
import itertools
from collections import defaultdict, deque

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from side_by_side import assert_same, compare, reference

import vecconn


@dataclasses.dataclass
class Pawn:
    place: int = 0
    seen: list = dataclasses.field(default_factory=list)

    def move(self, by):
        self.place += by
        self.seen.append(self.place)


class Slotted:
    __slots__ = ("count", "spare")

    def __init__(self):
        self.count = 0


class Base(gymnasium.Env):
    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(-1e9, 1e9, ()), spaces.Discrete(3)
        self.white, self.black, self.turns = Pawn(), Pawn(5), 0

    def start(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns = 0
        return np.float32(0), {"start": [self.start()]}

    def step(self, action):
        self.turns += 1
        found = self.play(action)
        return np.float32(self.white.place), 0, self.turns > 4, False, {"found": [found]}


class Swaps(Base):
    def play(self, action):
        self.white.move(action)
        self.white, self.black = self.black, self.white
        return self.white.place, self.black == self.white


class ListsThem(Base):
    def start(self):
        self.all = [self.white, Pawn(9), self.black]

    def play(self, action):
        self.all[action].move(1)
        return [pawn.place for pawn in self.all], self.all[action] is self.black


class LooksAhead(Base):
    def play(self, action):
        trial = copy.deepcopy(self.white)
        trial.move(10)
        self.white.move(action)
        return trial.seen[-2:], copy.copy(self.white).seen is self.white.seen


class Replaces(Base):
    def play(self, action):
        before = self.white
        if action == 2:
            self.white = Pawn(-before.place)
        before.move(1)
        return before.place


class RemembersEpisodes(Base):
    best = None

    def start(self):
        if hasattr(self, "last"):
            self.best = self.last if self.best is None else max(self.best, self.last)
        try:
            self.ratio = 1 / int(self.np_random.integers(2))
        except ZeroDivisionError:
            return getattr(self, "ratio", "none yet")
        return self.best

    def play(self, action):
        self.last = action * self.turns


class HasSlots(Base):
    def __init__(self):
        super().__init__()
        self.held = Slotted()

    def play(self, action):
        self.held.count += action
        if action == 2:
            self.held.spare = self.held.count
        return getattr(self.held, "spare", None)


class Caches(Base):
    @functools.cached_property
    def table(self):
        return self.np_random.integers(9, size=3)

    def play(self, action):
        return self.table[action]


class Aliases(Base):
    def __init__(self):
        super().__init__()
        self.board = np.zeros((3, 3), int)
        self.row, self.levels = self.board[1], [[1, 2], [3], [4, 5]]
        self.level, self.counts, self.recent = self.levels[1], defaultdict(int), deque(maxlen=2)

    def play(self, action):
        self.board[:, action] += 1
        self.counts[int(action)] += 1
        self.recent.append(self.level is self.levels[1])
        self.level = self.levels[action]
        return self.row.sum(), list(self.counts.items()), list(self.recent), sum(self.level)


def drawn_at_birth():
    """A factory whose envs differ in the shapes, types and lengths of their data."""
    numbers = itertools.count()

    class Drawn(Base):
        def __init__(self):
            super().__init__()
            number = next(numbers) % 12
            self.maze = np.random.default_rng(number).integers(9, size=(2 + number // 5, 3))
            self.name, self.bonus = "x" * number, None if number < 10 else 0.5
            self.white.seen += range(number)

        def play(self, action):
            self.white.move(self.maze[-1, action])
            return len(self.name) + len(self.white.seen) + (self.bonus or 0)

    return Drawn


CLASSES = [Swaps, ListsThem, LooksAhead, Replaces, RemembersEpisodes, HasSlots, Caches, Aliases]


@pytest.mark.parametrize("cls", [*CLASSES, drawn_at_birth()])
def test_it_plays_as_in_python_through_calls_and_snapshots(cls):
    envs = vecconn.make_vec(cls, 12, "compiled")
    assert not envs.connector.backend.runner.kernel.python_reset
    compare(envs, cls, 30)
    envs, theirs = vecconn.make_vec(cls, 12, "compiled"), reference(cls, 12)
    assert_same(envs.reset(seed=1), theirs.reset(seed=1))
    envs.action_space.seed(0)
    for step in range(12):
        actions = envs.action_space.sample()
        assert_same(envs.step(actions), theirs.step(actions), f"step {step}")
        if step % 3 == 0:
            assert_same(
                envs.call("play", np.int64(step % 4 % 3)),
                theirs.call("play", np.int64(step % 4 % 3)),
            )
        if step % 5 == 0:
            envs.restore(envs.snapshot())
    assert_same(envs.get_attr("white"), theirs.get_attr("white"))
