import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.environment.base import MultiAgentEnvironment, compiled
from vecconn.environment.fields import array


@compiled
class Tag(MultiAgentEnvironment):
    """Runners flee a scripted chaser, which heads for the nearest, in a square from -1 to 1.

    Action 0 stays; 1 to 4 go left, right, up and down. A runner sees its position and the way to
    the chaser. It earns 0.1 a step until it is tagged, and the others play on.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15, "name": "tag_v0"}
    max_episode_steps = 100

    runners: int = 3
    runner_speed: float = 0.1
    chaser_speed: float = 0.06
    reach: float = 0.1

    positions = array(("runners", 2))
    free = array("runners", np.bool_)
    chaser_x: float
    chaser_y: float

    def initialize(self) -> dict[str, InteractionDefinition]:
        runner = InteractionDefinition(spaces.Box(-2, 2, (4,)), spaces.Discrete(5))
        return {f"runner_{index}": runner for index in range(self.runners)}

    def reset(self, out: Any) -> None:
        self.chaser_x, self.chaser_y = 0.0, 0.0
        self.free[:] = True
        for runner in range(self.runners):
            angle, distance = self.np_random.uniform(0, math.tau), self.np_random.uniform(0.5, 1)
            self.positions[runner] = distance * math.cos(angle), distance * math.sin(angle)
            self.observe(runner, out[runner])

    def step(self, actions: Any, out: Any) -> None:
        self.chase()
        for runner in range(self.runners):
            if self.free[runner]:
                action = actions[runner]
                self.run(runner, 0, int(action == 2) - int(action == 1))
                self.run(runner, 1, int(action == 4) - int(action == 3))
                x, y = self.way_to(runner)
                tagged = x * x + y * y < self.reach**2
                self.free[runner] = not tagged
                out[runner].reward, out[runner].terminated = (0.0 if tagged else 0.1), tagged
                self.observe(runner, out[runner])

    def chase(self) -> None:
        nearest, toward_x, toward_y = math.inf, 0.0, 0.0
        for runner in range(self.runners):
            x, y = self.way_to(runner)
            if self.free[runner] and x * x + y * y < nearest:
                nearest, toward_x, toward_y = x * x + y * y, x, y
        fraction = self.chaser_speed / max(math.sqrt(nearest), self.chaser_speed, 1e-9)
        self.chaser_x += fraction * toward_x
        self.chaser_y += fraction * toward_y

    def run(self, runner: int, axis: int, direction: int) -> None:
        position = self.positions[runner, axis] + direction * self.runner_speed
        self.positions[runner, axis] = min(max(position, -1.0), 1.0)

    def way_to(self, runner: int) -> tuple[float, float]:
        return self.positions[runner, 0] - self.chaser_x, self.positions[runner, 1] - self.chaser_y

    def observe(self, runner: int, out: Any) -> None:
        x, y = self.way_to(runner)
        out.observation = self.positions[runner, 0], self.positions[runner, 1], -x, -y

    def state(self) -> np.ndarray:
        """The chaser's position, the runners' positions, and which runners are free."""
        chaser = [self.chaser_x, self.chaser_y]
        return np.concatenate([chaser, self.positions.ravel(), self.free]).astype(np.float32)

    def render(self) -> np.ndarray:
        image = np.full((192, 192, 3), (38, 42, 54), np.uint8)
        y, x = np.ogrid[-1.1:1.1:192j, -1.1:1.1:192j]
        colours = [(90, 170, 250) if free else (85, 90, 105) for free in self.free]
        dots = [
            *zip(self.positions, colours, strict=True),
            ((self.chaser_x, self.chaser_y), (235, 90, 80)),
        ]
        for (centre_x, centre_y), colour in dots:
            image[np.hypot(x - centre_x, y - centre_y) < 0.06] = colour
        return image
