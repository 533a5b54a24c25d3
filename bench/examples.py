"""Envs that nothing was tuned on. The compiled ones are written as a newcomer would write them."""

import math
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import vecconn


@vecconn.compiled
class Drone(vecconn.SingleAgentEnvironment):
    """A planar quadrotor that should hover at the origin."""

    max_episode_steps = 200
    mass: float = 0.5
    arm: float = 0.2
    drag: float = 0.1
    dt: float = 0.01
    x: float
    y: float
    vx: float
    vy: float
    angle: float
    spin: float

    def initialize(self):
        return vecconn.InteractionDefinition(
            spaces.Box(-np.inf, np.inf, (7,)), spaces.Box(0, 1, (2,))
        )

    def reset(self, out):
        self.x, self.y = self.np_random.uniform(-1, 1, size=2)
        self.vx = self.vy = self.spin = 0.0
        self.angle = self.np_random.normal(0, 0.1)
        out.observation = self.observe()

    def step(self, action, out):
        left, right = np.clip(action[0], 0, 1) * 5, np.clip(action[1], 0, 1) * 5
        for _ in range(2):
            self.vx += (
                self.dt * (-(left + right) * np.sin(self.angle) - self.drag * self.vx) / self.mass
            )
            self.vy += self.dt * (
                ((left + right) * np.cos(self.angle) - self.drag * self.vy) / self.mass - 9.81
            )
            self.spin += self.dt * (right - left) * self.arm / 0.05
            self.x += self.dt * self.vx
            self.y += self.dt * self.vy
            self.angle += self.dt * self.spin
        distance = math.sqrt(self.x**2 + self.y**2)
        out.reward = math.exp(-distance) - 0.01 * abs(self.spin)
        out.terminated = distance > 3
        out.observation = self.observe()

    def observe(self):
        return np.array(
            [self.x, self.y, self.vx, self.vy, np.sin(self.angle), np.cos(self.angle), self.spin],
            dtype=np.float32,
        )


DIRECTIONS = [(-1, 0), (0, 1), (1, 0), (0, -1)]


@vecconn.compiled
class Maze(vecconn.SingleAgentEnvironment):
    """A new maze each episode, by depth-first search, seen through a 3 by 3 window."""

    max_episode_steps = 100
    size: int = 9
    walls = vecconn.array(("size", "size"), np.uint8)
    row: int
    column: int

    def initialize(self):
        seen = spaces.Dict(view=spaces.Box(0, 1, (3, 3), np.uint8), position=spaces.Box(0, 1, (2,)))
        return vecconn.InteractionDefinition(seen, spaces.Discrete(4))

    def reset(self, out):
        self.walls[:] = 1
        self.walls[1, 1] = 0
        stack = [(1, 1)]
        while stack:
            row, column = stack[-1]
            options = []
            for down, right in DIRECTIONS:
                y, x = row + 2 * down, column + 2 * right
                if 0 < y < self.size and 0 < x < self.size and self.walls[y, x]:
                    options.append((y, x))
            if options:
                y, x = options[self.np_random.integers(len(options))]
                self.walls[y, x] = self.walls[(row + y) // 2, (column + x) // 2] = 0
                stack.append((y, x))
            else:
                stack.pop()
        self.row = self.column = 1
        self.observe(out)

    def step(self, action, out):
        down, right = DIRECTIONS[action]
        if not self.walls[self.row + down, self.column + right]:
            self.row += down
            self.column += right
        out.terminated = self.row == self.column == self.size - 2
        out.reward = 1.0 if out.terminated else -0.01
        self.observe(out)

    def observe(self, out):
        out.observation["view"][:] = self.walls[
            self.row - 1 : self.row + 2, self.column - 1 : self.column + 2
        ]
        out.observation["position"][:] = [self.row / self.size, self.column / self.size]


@vecconn.compiled
class Trading(vecconn.SingleAgentEnvironment):
    """Hold one of four assets, or cash, over a price table that all envs share."""

    max_episode_steps = 250
    window: int = 8
    fee: float = 0.001
    prices = vecconn.shared(np.float64, ndim=2)
    day: int
    held: int
    wealth: float

    def initialize(self):
        self.prices = np.exp(np.random.default_rng(0).normal(0, 0.01, (5000, 4)).cumsum(axis=0))
        return vecconn.InteractionDefinition(
            spaces.Box(-np.inf, np.inf, (self.window + 2,)), spaces.Discrete(5)
        )

    def reset(self, out):
        self.day = self.np_random.integers(self.window, len(self.prices) - 251)
        self.held, self.wealth = 0, 1.0
        self.observe(out)

    def step(self, action, out):
        growth = 1 - self.fee if action != self.held else 1.0
        self.held = action
        self.day += 1
        if self.held > 0:
            growth *= (
                self.prices[self.day, self.held - 1] / self.prices[self.day - 1, self.held - 1]
            )
        self.wealth *= growth
        out.reward = np.log(growth)
        out.terminated = self.wealth < 0.5
        self.observe(out)

    def observe(self, out):
        asset = max(self.held - 1, 0)
        recent = self.prices[self.day - self.window : self.day, asset]
        out.observation[: self.window] = recent / self.prices[self.day, asset] - 1
        out.observation[-2] = self.held
        out.observation[-1] = self.wealth


class Idle(gymnasium.Env):
    """Does no work, so that all the time is the vector env's."""

    observation_space, action_space, info = spaces.Box(0, 1, (4,)), spaces.Discrete(2), {}
    metadata, render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"
    level = 1

    def __init__(self):
        self.observation = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, self.info.copy()

    def step(self, action):
        return self.observation, 1.0, False, False, self.info.copy()

    def render(self):
        return None

    def action_masks(self):
        return np.array([self.level > 0, True])


class IdleInfos(Idle):
    info = {f"key{index}": [0.5, 3, True][index % 3] for index in range(10)}


class IdleDict(Idle):
    observation_space = spaces.Dict(
        position=spaces.Box(0, 1, (3,)),
        grid=spaces.Box(0, 9, (5, 5), np.uint8),
        mode=spaces.Discrete(4),
    )


class IdleImage(Idle):
    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)


class IdleEnding(IdleDict):
    """Ends every other step, with infos."""

    info, steps = {"lives": 3, "mask": np.ones(4, np.int8)}, 0

    def step(self, action):
        self.steps += 1
        return self.observation, 1.0, self.steps % 2 == 0, False, self.info.copy()


@vecconn.compiled
class CompiledIdleImage(vecconn.SingleAgentEnvironment):
    def initialize(self):
        return vecconn.InteractionDefinition(IdleImage.observation_space, Idle.action_space)

    def reset(self, out):
        out.observation[:] = 0

    def step(self, action, out):
        out.observation[:] = action


@vecconn.compiled
class CompiledIdleDict(vecconn.SingleAgentEnvironment):
    level: int = 1
    action_masks = Idle.action_masks

    def initialize(self):
        return vecconn.InteractionDefinition(IdleDict.observation_space, Idle.action_space)

    def reset(self, out):
        self.step(0, out)

    def step(self, action, out):
        out.observation["position"][:] = action
        out.observation["grid"][:] = action
        out.observation["mode"] = action


@vecconn.compiled
class CompiledIdleInfos(vecconn.SingleAgentEnvironment):
    def initialize(self):
        infos = dict.fromkeys(IdleInfos.info, spaces.Box(0, 9, (), np.float64))
        return vecconn.InteractionDefinition(Idle.observation_space, Idle.action_space, infos)

    def reset(self, out):
        self.step(0, out)

    def step(self, action, out):
        out.observation[:] = action
        info = out.info
        info["key0"], info["key1"], info["key2"], info["key3"], info["key4"] = 0, 1, 2, 3, 4
        info["key5"], info["key6"], info["key7"], info["key8"], info["key9"] = 5, 6, 7, 8, 9


class Sleepy(Idle):
    """Sleeps 1 ms a step, and 50 ms on one step in 50."""

    def step(self, action):
        time.sleep(0.05 if self.np_random.random() < 0.02 else 0.001)
        return super().step(action)


class Busy(Idle):
    """Computes for a set time each step."""

    seconds = 0.001

    def step(self, action):
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        return super().step(action)


class Busy100us(Busy):
    seconds = 1e-4


class Busy30us(Busy):
    seconds = 3e-5


class Busy10us(Busy):
    seconds = 1e-5
