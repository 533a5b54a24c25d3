import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Twin

TRACK_LIMIT = 2.4
ANGLE_LIMIT = 12 * 2 * math.pi / 360


class CartPole(Twin):
    """Balance a pole on a cart (Barto, Sutton and Anderson, 1983).

    Action 0 pushes left and 1 right. Each step pays 1, until the cart or the pole passes its
    threshold. `length` is half the pole's; `low` and `high` bound the start state.
    """

    original = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}
    reset_options = ("low", "high")
    untracked = ("steps_beyond_terminated",)

    gravity: float = 9.8
    masscart: float = 1.0
    masspole: float = 0.1
    length: float = 0.5
    force_mag: float = 10.0
    tau: float = 0.02
    x_threshold: float = TRACK_LIMIT
    theta_threshold_radians: float = ANGLE_LIMIT
    sutton_barto_reward: bool = False
    low: float = -0.05
    high: float = 0.05

    position: float
    velocity: float
    angle: float
    spin: float

    def initialize(self) -> InteractionDefinition:
        limits = np.array([2 * TRACK_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf], np.float32)
        return InteractionDefinition(spaces.Box(-limits, limits), spaces.Discrete(2))

    def reset(self, out: Any) -> None:
        self.position = self.np_random.uniform(self.low, self.high)
        self.velocity = self.np_random.uniform(self.low, self.high)
        self.angle = self.np_random.uniform(self.low, self.high)
        self.spin = self.np_random.uniform(self.low, self.high)
        out.observation = self.coordinates

    def step(self, action: int, out: Any) -> None:
        force = self.force_mag if action == 1 else -self.force_mag
        sin, cos = math.sin(self.angle), math.cos(self.angle)
        per_mass, moment = 1 / self.total_mass, self.polemass_length
        push = (force + moment * self.spin**2 * sin) * per_mass
        inertia = self.length * (4 / 3 - self.masspole * cos**2 * per_mass)
        angular_acceleration = (self.gravity * sin - cos * push) / inertia

        self.position += self.tau * self.velocity
        self.velocity += self.tau * (push - moment * angular_acceleration * cos * per_mass)
        self.angle += self.tau * self.spin
        self.spin += self.tau * angular_acceleration

        fell = (
            abs(self.position) > self.x_threshold or abs(self.angle) > self.theta_threshold_radians
        )
        out.terminated = fell
        out.reward = (-1.0 if fell else 0.0) if self.sutton_barto_reward else 1.0
        out.observation = self.coordinates

    @property
    def total_mass(self) -> float:
        return self.masscart + self.masspole

    @property
    def polemass_length(self) -> float:
        return self.masspole * self.length

    @property
    def coordinates(self) -> tuple[float, ...]:
        return self.position, self.velocity, self.angle, self.spin

    @property
    def state(self) -> np.ndarray:
        return np.array(self.coordinates)

    @state.setter
    def state(self, state: Any) -> None:
        self.position, self.velocity, self.angle, self.spin = state

    def original_state(self) -> dict[str, Any]:
        return {"state": self.state, "_sutton_barto_reward": self.sutton_barto_reward}
