import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Twin

MAX_SPEED = 8.0
MAX_TORQUE = 2.0


class Pendulum(Twin):
    """Swing a rod of mass `m` and length `l` upright with a torque that is too weak to lift it.

    Each step costs the squared angle, plus a little for speed and torque. `x_init` and `y_init`
    bound the start angle and speed.
    """

    original = "gymnasium.envs.classic_control.pendulum:PendulumEnv"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    reset_options = ("x_init", "y_init")

    g: float = 10.0
    m: float = 1.0
    l: float = 1.0  # noqa: E741
    dt: float = 0.05
    max_speed: float = MAX_SPEED
    max_torque: float = MAX_TORQUE
    x_init: float = math.pi
    y_init: float = 1.0

    angle: float
    spin: float
    torque: float

    def initialize(self) -> InteractionDefinition:
        limits = np.array([1, 1, MAX_SPEED], np.float32)
        return InteractionDefinition(
            spaces.Box(-limits, limits), spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))
        )

    def reset(self, out: Any) -> None:
        self.angle = self.np_random.uniform(-self.x_init, self.x_init)
        self.spin = self.np_random.uniform(-self.y_init, self.y_init)
        self.torque = math.nan  # None yet, so the picture has no arrow.
        self.observe(out)

    def step(self, action: np.ndarray, out: Any) -> None:
        self.torque = min(max(float(action[0]), -self.max_torque), self.max_torque)
        from_upright = (self.angle + math.pi) % math.tau - math.pi
        out.reward = -(from_upright**2 + 0.1 * self.spin**2 + 0.001 * self.torque**2)

        moment = self.m * self.g * self.l / 2 * math.sin(self.angle) + self.torque
        spin = self.spin + self.dt * 3 * moment / (self.m * self.l**2)
        self.spin = min(max(spin, -self.max_speed), self.max_speed)
        self.angle += self.dt * self.spin
        self.observe(out)

    def observe(self, out: Any) -> None:
        out.observation = math.cos(self.angle), math.sin(self.angle), self.spin

    @property
    def state(self) -> np.ndarray:
        return np.array([self.angle, self.spin])

    @state.setter
    def state(self, state: Any) -> None:
        self.angle, self.spin = state

    def original_state(self) -> dict[str, Any]:
        return {"state": self.state, "last_u": None if math.isnan(self.torque) else self.torque}
