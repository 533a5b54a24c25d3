import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Twin

LEFT_EDGE, RIGHT_EDGE = -1.2, 0.6
MAX_SPEED = 0.07


class _Valley(Twin):
    """A car that must rock back and forth to leave a valley (Moore, 1990)."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    reset_options = ("low", "high")
    # As attributes, Gymnasium has these names for the bounds of the observations.
    option_aliases = {"low": "start_low", "high": "start_high"}

    gravity: float = 0.0025
    goal_position: float = 0.5
    goal_velocity: float = 0.0
    start_low: float = -0.6
    start_high: float = -0.4

    position: float
    velocity: float

    def valley_space(self) -> spaces.Box:
        limits = np.array([[LEFT_EDGE, -MAX_SPEED], [RIGHT_EDGE, MAX_SPEED]], np.float32)
        return spaces.Box(*limits)

    def reset(self, out: Any) -> None:
        self.position, self.velocity = self.np_random.uniform(self.start_low, self.start_high), 0.0
        out.observation = self.position, self.velocity

    def drive(self, push: float, out: Any) -> None:
        velocity = self.velocity + (push - self.gravity * math.cos(3 * self.position))
        velocity = min(max(velocity, -MAX_SPEED), MAX_SPEED)
        self.position = min(max(self.position + velocity, LEFT_EDGE), RIGHT_EDGE)
        self.velocity = 0.0 if self.position == LEFT_EDGE and velocity < 0 else velocity
        out.terminated = self.position >= self.goal_position and self.velocity >= self.goal_velocity
        out.observation = self.position, self.velocity

    @property
    def state(self) -> np.ndarray:
        return np.array([self.position, self.velocity])

    @state.setter
    def state(self, state: Any) -> None:
        self.position, self.velocity = state

    def original_state(self) -> dict[str, Any]:
        return {"state": self.state}


class MountainCar(_Valley):
    """Rock a car out of a valley. Actions 0, 1 and 2 push left, not at all and right.

    Each step costs 1. The options `low` and `high` bound the start position.
    """

    original = "gymnasium.envs.classic_control.mountain_car:MountainCarEnv"

    force: float = 0.001

    def initialize(self) -> InteractionDefinition:
        return InteractionDefinition(self.valley_space(), spaces.Discrete(3))

    def step(self, action: int, out: Any) -> None:
        self.drive((action - 1) * self.force, out)
        out.reward = -1.0


class MountainCarContinuous(_Valley):
    """Rock a car out of a valley with a throttle from -1 to 1.

    The goal pays 100, and each step costs a tenth of the squared throttle.
    """

    original = "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv"

    power: float = 0.0015
    goal_position: float = 0.45

    def initialize(self) -> InteractionDefinition:
        return InteractionDefinition(self.valley_space(), spaces.Box(-1, 1, (1,)))

    def step(self, action: np.ndarray, out: Any) -> None:
        throttle = float(action[0])
        self.drive(min(max(throttle, -1.0), 1.0) * self.power, out)
        out.reward = (100.0 if out.terminated else 0.0) - 0.1 * throttle**2
