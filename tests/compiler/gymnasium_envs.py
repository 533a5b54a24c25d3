"""Gymnasium envs of ours, written as people write them, with no thought of a compiler."""

import dataclasses
import enum
import logging
import random
import warnings

import gymnasium
import numpy as np
from gymnasium import spaces

LOG = logging.getLogger(__name__)


class Walk(gymnasium.Env):
    """Attributes that start as None, change their type, or first appear in `reset`."""

    metadata = {"render_modes": ["ansi"]}

    def __init__(self, size=6, render_mode=None):
        self.size, self.render_mode = size, render_mode
        self.observation_space = spaces.Box(-99, 99, (2,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.position, self.total, self.episodes = None, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = (0, (options or {}).get("start", int(self.np_random.integers(3))))
        self.history, self.episodes = [], self.episodes + 1
        return np.array(self.position, np.float32), {"episode_number": self.episodes}

    def step(self, action):
        assert self.action_space.contains(action), f"{action} is not in {self.action_space}"
        self.position = np.add(self.position, (1, action - 1))
        self.total += self.np_random.random()
        self.history.append(action)
        done = self.position[0] >= self.size
        info = {"total": self.total, "moves": len(self.history)}
        return self.position.astype(np.float32), float(action), done, False, info

    def render(self):
        return f"{list(map(int, self.position))} after {len(self.history)}"

    def grow(self, by):
        self.size += by
        self.history.clear()
        return self.size


class Kind(enum.Enum):
    ORE = 1
    GEM = 2


@dataclasses.dataclass
class Find:
    kind: Kind
    worth: float


class Mine:
    def __init__(self, env):
        self.env, self.finds, self.map = env, [], np.full((3, 3), ".")

    def dig(self, row):
        self.map[row, self.env.np_random.integers(3)] = "#"
        self.finds.append(Find(Kind(1 + row % 2), self.env.luck()))


class Digger(gymnasium.Env):
    """Objects inside objects, a lambda, text in the observation, and infos of every kind."""

    def __init__(self):
        self.mine = Mine(self)
        self.luck = lambda: self.np_random.uniform(0, self.most)
        self.most = 2.0
        self.observation_space = spaces.Dict(
            {"dug": spaces.Discrete(10), "goal": spaces.Text(20, charset="abcdefgh 0123456789")}
        )
        self.action_space = spaces.MultiDiscrete([3, 2])

    def observe(self):
        return {"dug": int((self.mine.map == "#").sum()), "goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mine.finds, self.mine.map[:] = [], "."
        self.goal = f"ace {self.np_random.integers(100)}"
        return self.observe(), {"goal": self.goal, 7: None}

    def step(self, action):
        self.mine.dig(action[0])
        finds, info = self.mine.finds, {}
        info["last"] = dataclasses.replace(finds[-1])
        if action[1]:
            info["worths"] = [each.worth for each in finds]
            info["deep"] = {"kind": finds[-1].kind, "mask": np.arange(3) > action[0]}
        info |= {f"row {action[0]}": np.float32(len(finds)), "pair": (1, "a"), "odd": action[0] > 0}
        return self.observe(), finds[-1].worth, len(finds) > 3 + action[1], False, info


class Dice(gymnasium.Env):
    """Every kind of generator."""

    def __init__(self):
        self.observation_space = spaces.Box(-1e9, 1e9, (7,), np.float64)
        self.action_space = spaces.Discrete(2)
        self.old, self.plain = np.random.RandomState(), random.Random()

    def draws(self):
        own = (
            self.new.normal(),
            self.old.randn(),
            self.plain.gauss(0, 1),
            self.action_space.sample(),
        )
        shared = np.random.rand(), random.randint(1, 6), random.choice([2, 3, 5])
        return np.array([*own, *shared])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.new = np.random.default_rng(seed)
            self.old.seed(seed + 1)
            self.plain = random.Random(seed + 2)
            self.action_space.seed(seed + 3)
        return self.draws(), {}

    def step(self, action):
        return self.draws(), 0, np.random.random() < 0.2, False, {}

    def roll(self):
        return np.random.randint(1000)


class Levels(Walk):
    """Its `reset` does not compile."""

    def __init__(self):
        super().__init__()
        self.names = iter(["one", "three", "eleven"] * 300)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        self.size = len(next(self.names)) + np.random.randint(2)
        return observation, info | {"size": self.size}


class Noisy(Walk):
    def step(self, action):
        if action == 2:
            print("right", len(self.history))
            LOG.warning("went %s", "right")
            warnings.warn("too far right", stacklevel=1)
        return super().step(action)


class Market(gymnasium.Env):
    def __init__(self, table):
        self.table, self.columns = table, ["open", "close"]
        self.observation_space = spaces.Box(-1e9, 1e9, (14,), np.float64)
        self.action_space = spaces.Discrete(2)

    def observe(self):
        table, day = self.table, self.day
        row = self.window.iloc[day]
        cells = table.loc[day, "open"], table["close"].iloc[day], table.at[day, "volume"]
        more = row["close"], row.volume, table.iloc[day, 2], table.close[day], len(self.window)
        recent = table[self.columns].iloc[day : day + 2].values.ravel()
        return np.array([*cells, *more, *recent, table.close[: day + 1].mean(), row.date.month])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start, self.day = self.np_random.integers(5), 0
        self.window = self.table.iloc[start : start + 9].reset_index(drop=True)
        return self.observe(), {}

    def step(self, action):
        self.day += 1
        info = {"name": self.table.loc[self.day, "name"], "date": str(self.window.date[self.day])}
        return self.observe(), action * self.window.open.values[self.day], self.day > 6, False, info
