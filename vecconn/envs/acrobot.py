import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Twin

GRAVITY = 9.8
MAX_SPINS = (4 * math.pi, 9 * math.pi)
State = tuple[float, float, float, float]


def moved(state: State, rate: State, time: float) -> State:
    return (
        state[0] + time * rate[0],
        state[1] + time * rate[1],
        state[2] + time * rate[2],
        state[3] + time * rate[3],
    )


def wrapped(angle: float) -> float:
    return angle - math.tau * np.rint(angle * (1 / math.tau))


class Acrobot(Twin):
    """Swing the tip of two hanging links above the bar (Sutton and Barto, 1998).

    Actions 0, 1 and 2 put a torque of -1, 0 and 1 on the elbow. Each step before the last costs 1.
    `low` and `high` bound the start state.
    """

    original = "gymnasium.envs.classic_control.acrobot:AcrobotEnv"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}
    reset_options = ("low", "high")

    LINK_LENGTH_1: float = 1.0
    LINK_MASS_1: float = 1.0
    LINK_MASS_2: float = 1.0
    LINK_COM_POS_1: float = 0.5
    LINK_COM_POS_2: float = 0.5
    LINK_MOI: float = 1.0
    dt: float = 0.2
    low: float = -0.1
    high: float = 0.1

    shoulder: float
    elbow: float
    shoulder_spin: float
    elbow_spin: float

    def initialize(self) -> InteractionDefinition:
        limits = np.array([1, 1, 1, 1, *MAX_SPINS], np.float32)
        return InteractionDefinition(spaces.Box(-limits, limits), spaces.Discrete(3))

    def reset(self, out: Any) -> None:
        self.state = self.draw(), self.draw(), self.draw(), self.draw()
        self.observe(out)

    def draw(self) -> Any:
        return np.float32(self.np_random.uniform(self.low, self.high))

    def step(self, action: int, out: Any) -> None:
        # One step of classical Runge-Kutta.
        torque, start, dt = action - 1.0, self.coordinates, self.dt
        first = self.rate(start, torque)
        second = self.rate(moved(start, first, dt / 2), torque)
        third = self.rate(moved(start, second, dt / 2), torque)
        fourth = self.rate(moved(start, third, dt), torque)
        total = moved(moved(moved(first, second, 2.0), third, 2.0), fourth, 1.0)
        end = moved(start, total, dt * (1 / 6))

        self.shoulder, self.elbow = wrapped(end[0]), wrapped(end[1])
        self.shoulder_spin = min(max(end[2], -MAX_SPINS[0]), MAX_SPINS[0])
        self.elbow_spin = min(max(end[3], -MAX_SPINS[1]), MAX_SPINS[1])
        out.terminated = self.observe(out) > 1
        out.reward = 0.0 if out.terminated else -1.0

    def rate(self, state: State, torque: float) -> State:
        """Solves the equations of motion, inertia times acceleration equals force."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin1, cos1 = math.sin(shoulder), math.cos(shoulder)
        sin2, cos2 = math.sin(elbow), math.cos(elbow)
        length, outer_moment = self.LINK_LENGTH_1, self.LINK_MASS_2 * self.LINK_COM_POS_2
        inner_moment = self.LINK_MASS_1 * self.LINK_COM_POS_1
        coupling = outer_moment * length
        outer = outer_moment * self.LINK_COM_POS_2 + self.LINK_MOI
        cross = outer + coupling * cos2
        inner = inner_moment * self.LINK_COM_POS_1 + self.LINK_MASS_2 * length**2 + self.LINK_MOI
        inner += cross + coupling * cos2

        outer_weight = outer_moment * GRAVITY * (sin1 * cos2 + cos1 * sin2)
        inner_weight = (inner_moment + self.LINK_MASS_2 * length) * GRAVITY * sin1
        coriolis = coupling * sin2 * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        on_shoulder = coriolis - inner_weight - outer_weight
        on_elbow = torque - coupling * sin2 * shoulder_spin**2 - outer_weight
        scale = 1 / (inner * outer - cross**2)
        return (
            shoulder_spin,
            elbow_spin,
            (outer * on_shoulder - cross * on_elbow) * scale,
            (inner * on_elbow - cross * on_shoulder) * scale,
        )

    def observe(self, out: Any) -> float:
        """Writes the observation, and returns the height of the tip."""
        sin1, cos1 = math.sin(self.shoulder), math.cos(self.shoulder)
        sin2, cos2 = math.sin(self.elbow), math.cos(self.elbow)
        out.observation = cos1, sin1, cos2, sin2, self.shoulder_spin, self.elbow_spin
        return sin1 * sin2 - cos1 * cos2 - cos1

    @property
    def coordinates(self) -> State:
        return self.shoulder, self.elbow, self.shoulder_spin, self.elbow_spin

    @property
    def state(self) -> np.ndarray:
        return np.array(self.coordinates)

    @state.setter
    def state(self, state: Any) -> None:
        self.shoulder, self.elbow, self.shoulder_spin, self.elbow_spin = state

    def original_state(self) -> dict[str, Any]:
        return {"state": self.state}
