from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.environment.base import SingleAgentEnvironment, compiled
from vecconn.environment.fields import array

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
BODY, HEAD, FOOD = range(3)


@compiled
class Snake(SingleAgentEnvironment):
    """Steer a snake to food on a square grid. Actions 0 to 3 go up, right, down and left.

    The observation has a plane each for body, head and food. Food pays 1 and adds a segment.
    Hitting a wall or the body costs 1 and ends the episode, as does filling the grid, at no cost.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    max_episode_steps = 500

    size: int = 8

    # For how many more steps the snake covers each cell.
    covered = array(("size", "size"), np.int16)
    length: int
    row: int
    column: int
    food: int

    def initialize(self) -> InteractionDefinition:
        if not 2 <= self.size <= 128:
            raise ValueError(f"Snake needs a size from 2 to 128, got {self.size}.")
        planes = spaces.Box(0, 1, (3, self.size, self.size), np.uint8)
        return InteractionDefinition(planes, spaces.Discrete(len(MOVES)))

    def reset(self, out: Any) -> None:
        self.row, self.column = divmod(self.np_random.integers(self.size**2), self.size)
        self.length = 1
        self.covered[:] = 0
        self.covered[self.row, self.column] = 1
        self.place_food()
        self.observe(out)

    def step(self, action: int, out: Any) -> None:
        down, right = MOVES[action]
        row, column = self.row + down, self.column + right
        inside = 0 <= row < self.size and 0 <= column < self.size
        # The tail's cell is free by the time the head arrives.
        if not inside or self.covered[row, column] > 1:
            out.reward, out.terminated = -1.0, True
        elif row * self.size + column == self.food:
            self.length += 1
            self.advance(row, column)
            out.reward, out.terminated = 1.0, self.length == self.size**2
            if not out.terminated:
                self.place_food()
        else:
            for y in range(self.size):
                for x in range(self.size):
                    self.covered[y, x] = max(self.covered[y, x] - 1, 0)
            self.advance(row, column)
        self.observe(out)

    def advance(self, row: int, column: int) -> None:
        self.row, self.column = row, column
        self.covered[row, column] = self.length

    def place_food(self) -> None:
        self.food = self.np_random.integers(self.size**2)
        while self.covered[divmod(self.food, self.size)]:
            self.food = self.np_random.integers(self.size**2)

    def observe(self, out: Any) -> None:
        planes = out.observation
        planes[:] = 0
        for y in range(self.size):
            for x in range(self.size):
                planes[BODY, y, x] = self.covered[y, x] > 0
        planes[HEAD, self.row, self.column] = 1
        planes[FOOD, self.food // self.size, self.food % self.size] = 1

    def render(self) -> np.ndarray:
        cells = np.full((self.size, self.size, 3), (38, 42, 54), np.uint8)
        cells[divmod(self.food, self.size)] = 235, 90, 80
        cells[self.covered > 0] = 70, 170, 110
        cells[self.row, self.column] = 170, 240, 160
        tile = np.pad(np.ones((22, 22, 1), np.uint8), ((1, 1), (1, 1), (0, 0)))
        return np.kron(cells, tile)
