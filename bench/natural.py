"""Envs in the style that people write them in, with no thought for a compiler."""

import enum
import heapq
import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

import vecconn

MOVES = {0: (-1, 0), 1: (0, 1), 2: (1, 0), 3: (0, -1)}


class Resource(enum.Enum):
    WOOD = "wood"
    STONE = "stone"
    BERRY = "berry"


@dataclass
class Mob:
    pos: tuple[int, int]
    health: int = 2

    def distance(self, other):
        return abs(self.pos[0] - other[0]) + abs(self.pos[1] - other[1])

    def act(self, env):
        down, right = MOVES[int(env.np_random.integers(4))]
        self.pos = env.clamp((self.pos[0] + down, self.pos[1] + right))


class Wolf(Mob):
    def act(self, env):
        if self.distance(env.pos) <= 1:
            env.health -= 1
        elif self.distance(env.pos) <= 4:
            steps = [env.clamp((self.pos[0] + r, self.pos[1] + c)) for r, c in MOVES.values()]
            self.pos = min(steps, key=lambda p: abs(p[0] - env.pos[0]) + abs(p[1] - env.pos[1]))
        else:
            super().act(env)


@vecconn.compiled
class Survival(vecconn.SingleAgentEnvironment):
    """Gather, hunt and eat among sheep and wolves. Each new achievement pays 1."""

    max_episode_steps = 200
    size: int = 12

    pos: tuple[int, int]
    health: int
    mobs: list[Mob]
    resources: dict[tuple[int, int], Resource]
    stock: dict[str, int]
    achievements: set[str]

    def initialize(self):
        seen = spaces.Dict(
            view=spaces.Box(0, 5, (5, 5), np.uint8),
            stats=spaces.Box(-np.inf, np.inf, (5,)),
        )
        self.codes = {Resource.WOOD: 1, Resource.STONE: 2, Resource.BERRY: 3}
        self.middle = self.size // 2
        return vecconn.InteractionDefinition(seen, spaces.Discrete(7))

    def clamp(self, pos):
        return max(0, min(self.size - 1, pos[0])), max(0, min(self.size - 1, pos[1]))

    def anywhere(self):
        return int(self.np_random.integers(self.size)), int(self.np_random.integers(self.size))

    def reset(self, out):
        self.pos, self.health = (self.middle, self.middle), 10
        self.mobs = [Mob(self.anywhere()) for _ in range(4)] + [Wolf(self.anywhere(), 3)]
        self.resources = {self.anywhere(): kind for kind in Resource for _ in range(6)}
        self.stock = {"wood": 0, "stone": 0, "berry": 0, "meat": 0}
        self.achievements = set()
        self.observe(out)

    def unlock(self, name):
        if name in self.achievements:
            return 0.0
        self.achievements.add(name)
        return 1.0

    def step(self, action, out):
        reward = 0.0
        if action in MOVES:
            down, right = MOVES[action]
            self.pos = self.clamp((self.pos[0] + down, self.pos[1] + right))
        elif action == 4 and self.pos in self.resources:
            kind = self.resources.pop(self.pos)
            self.stock[kind.value] += 1
            reward += self.unlock(f"collect_{kind.value}")
        elif action == 5:
            for mob in self.mobs:
                if mob.distance(self.pos) <= 1:
                    mob.health -= 2 if self.stock["stone"] else 1
                    if mob.health <= 0:
                        self.stock["meat"] += 1
                        reward += self.unlock("wolf" if isinstance(mob, Wolf) else "sheep")
            self.mobs = [mob for mob in self.mobs if mob.health > 0]
        elif action == 6:
            for food in ("meat", "berry"):
                if self.stock[food] > 0:
                    self.stock[food] -= 1
                    self.health = min(10, self.health + 2)
                    reward += self.unlock("eat")
                    break
        for mob in self.mobs:
            mob.act(self)
        if self.np_random.random() < 0.02:
            self.mobs.append((Wolf if self.np_random.random() < 0.3 else Mob)(self.anywhere()))
        out.reward, out.terminated = reward, self.health <= 0
        self.observe(out)

    def observe(self, out):
        view = np.zeros((5, 5), np.uint8)
        top, left = self.pos[0] - 2, self.pos[1] - 2
        for (row, column), kind in self.resources.items():
            if 0 <= row - top < 5 and 0 <= column - left < 5:
                view[row - top, column - left] = self.codes[kind]
        for mob in self.mobs:
            row, column = mob.pos[0] - top, mob.pos[1] - left
            if 0 <= row < 5 and 0 <= column < 5:
                view[row, column] = 5 if isinstance(mob, Wolf) else 4
        out.observation["view"] = view
        out.observation["stats"] = [self.health, *self.stock.values()]


RECIPES = {
    "axe": {"wood": 1},
    "spear": {"wood": 1, "stone": 1},
    "fence": {"wood": 2},
    "oven": {"stone": 2},
}


class Weather(enum.IntEnum):
    CLEAR = 0
    RAIN = 1
    STORM = 2


@dataclass(frozen=True)
class Event:
    day: int
    name: str


@vecconn.compiled
class Settlement(Survival):
    """Survival with crafting, hills, weather and a compass: 200 lines, for timing the compiler."""

    heights = vecconn.array(("size", "size"), np.float32)
    day: int
    weather: Weather
    tools: dict[str, int]
    fences: set[tuple[int, int]]
    diary: deque

    def initialize(self):
        seen = dict(super().initialize().observation_space)
        seen |= {"slope": spaces.Box(-9, 9, (3, 3)), "compass": spaces.Box(-99, 99, (3,))}
        self.changes = np.array([[0.9, 0.1, 0.0], [0.3, 0.6, 0.1], [0.2, 0.4, 0.4]])
        return vecconn.InteractionDefinition(spaces.Dict(seen), spaces.Discrete(7 + len(RECIPES)))

    def reset(self, out):
        noise = self.np_random.normal(size=(self.size, self.size))
        shifted = [np.roll(noise, shift, axis) for shift in (-1, 1) for axis in (0, 1)]
        self.heights[:] = np.clip(noise + np.mean(shifted, axis=0), -4, 4)
        self.day, self.weather = 0, Weather.CLEAR
        self.tools, self.fences, self.diary = {}, set(), deque(maxlen=8)
        super().reset(out)

    def craft(self, name):
        needs = RECIPES[name]
        if any(self.stock[item] < count for item, count in needs.items()):
            return 0.0
        for item, count in needs.items():
            self.stock[item] -= count
        if name == "fence":
            self.fences.add(self.pos)
        else:
            self.tools[name] = self.tools.get(name, 0) + 10
        self.diary.append(Event(self.day, name))
        return self.unlock(f"make_{name}")

    def wear_tools(self):
        for name in sorted(self.tools):
            self.tools[name] -= 1 + (self.weather is Weather.STORM)
            if self.tools[name] <= 0:
                del self.tools[name]
                self.diary.append(Event(self.day, "broken"))

    def way_to(self, wanted):
        """The cost and first step of the cheapest way to a resource, by Dijkstra's method."""
        frontier, seen = [(0.0, self.pos, -1)], set()
        while frontier:
            cost, place, first = heapq.heappop(frontier)
            if self.resources.get(place) is wanted:
                return cost, first
            if place in seen or cost > 6:
                continue
            seen.add(place)
            for action, (down, right) in MOVES.items():
                onto = self.clamp((place[0] + down, place[1] + right))
                if onto not in seen and onto not in self.fences:
                    climb = max(0.0, float(self.heights[onto] - self.heights[place]))
                    heapq.heappush(
                        frontier, (cost + 1 + climb, onto, action if first < 0 else first)
                    )
        return None

    def step(self, action, out):
        self.day += 1
        self.weather = Weather(self.np_random.choice(3, p=self.changes[self.weather]))
        crafted = self.craft(list(RECIPES)[action - 7]) if action >= 7 else 0.0
        self.wear_tools()
        super().step(action, out)
        out.reward += crafted

    def observe(self, out):
        super().observe(out)
        row, column = self.pos
        around = np.pad(self.heights, 1, mode="edge")[row : row + 3, column : column + 3]
        out.observation["slope"] = around - self.heights[self.pos]
        recent = sum(event.day > self.day - 5 for event in self.diary)
        out.observation["compass"] = (*(self.way_to(Resource.BERRY) or (-1, -1)), recent)


@dataclass
class Car:
    arrived: int
    is_bus: bool


@vecconn.compiled
class Junction(vecconn.SingleAgentEnvironment):
    """Choose which of four lanes has the green light. Waiting costs, and a bus's costs more."""

    max_episode_steps = 300
    rate: float = 0.2
    capacity: int = 20

    lanes: list[deque]
    recent_waits: deque
    green: int
    amber: int
    time: int

    def initialize(self):
        infos = {"served": spaces.Discrete(3), "mean_wait": spaces.Box(0, np.inf, ())}
        return vecconn.InteractionDefinition(
            spaces.Box(0, np.inf, (12,)), spaces.Discrete(4), infos
        )

    def reset(self, out):
        self.lanes = [deque() for _ in range(4)]
        self.recent_waits = deque(maxlen=10)
        self.green = self.amber = self.time = 0
        self.observe(out)

    def step(self, action, out):
        self.time += 1
        for lane in self.lanes:
            for _ in range(self.np_random.poisson(self.rate)):
                if len(lane) < self.capacity:
                    lane.append(Car(self.time, self.np_random.random() < 0.1))
        if action != self.green and self.amber == 0:
            self.green, self.amber = action, 2
        served = 0
        if self.amber > 0:
            self.amber -= 1
        if self.amber == 0:
            lane = self.lanes[self.green]
            while lane and served < 2:
                self.recent_waits.append(self.time - lane.popleft().arrived)
                served += 1
        out.reward = -0.01 * sum(3 if car.is_bus else 1 for lane in self.lanes for car in lane)
        out.terminated = all(len(lane) == self.capacity for lane in self.lanes)
        out.info["served"] = served
        if self.recent_waits:
            out.info["mean_wait"] = sum(self.recent_waits) / len(self.recent_waits)
        self.observe(out)

    def observe(self, out):
        lengths = [len(lane) / self.capacity for lane in self.lanes]
        waits = [(self.time - lane[0].arrived) / 50 if lane else 0.0 for lane in self.lanes]
        lights = [float(index == self.green) for index in range(4)]
        out.observation = np.array(lengths + waits + lights, dtype=np.float32)


@vecconn.compiled
class ConnectFour(vecconn.SingleAgentEnvironment):
    """Against an opponent who wins or blocks where it can, and otherwise plays at random."""

    board = vecconn.array((6, 7), np.int8)

    def initialize(self):
        infos = {"action_mask": spaces.MultiBinary(7)}
        planes = spaces.Box(0, 1, (2, 6, 7), np.int8)
        return vecconn.InteractionDefinition(planes, spaces.Discrete(7), infos)

    def reset(self, out):
        self.board = np.zeros((6, 7), np.int8)
        self.observe(out)

    def legal(self):
        return [column for column in range(7) if self.board[0, column] == 0]

    def landing(self, column):
        return max(row for row in range(6) if self.board[row, column] == 0)

    def wins(self, row, column, player):
        for down, right in [(0, 1), (1, 0), (1, 1), (1, -1)]:
            count = 1
            for sign in (1, -1):
                r, c = row + sign * down, column + sign * right
                while 0 <= r < 6 and 0 <= c < 7 and self.board[r, c] == player:
                    count += 1
                    r, c = r + sign * down, c + sign * right
            if count >= 4:
                return True
        return False

    def play(self, column, player):
        row = self.landing(column)
        self.board[row, column] = player
        return self.wins(row, column, player)

    def reply(self):
        legal = self.legal()
        for player in (-1, 1):
            for column in legal:
                if self.wins(self.landing(column), column, player):
                    return column
        return int(self.np_random.choice(legal))

    def step(self, action, out):
        if action not in self.legal():
            out.reward, out.terminated = -1.0, True
        elif self.play(action, 1):
            out.reward, out.terminated = 1.0, True
        elif self.legal() and self.play(self.reply(), -1):
            out.reward, out.terminated = -1.0, True
        else:
            out.terminated = not (self.board == 0).any()
        self.observe(out)

    def observe(self, out):
        out.observation = np.stack([self.board == 1, self.board == -1])
        out.info["action_mask"] = self.board[0] == 0


@vecconn.compiled
class Probe(vecconn.SingleAgentEnvironment):
    """Steer a probe in a gravity well to a target, with whole-array arithmetic."""

    max_episode_steps = 200
    dt: float = 0.05
    top_speed: float = 2.0
    position = vecconn.array(3)
    velocity = vecconn.array(3)
    target = vecconn.array(3)

    def initialize(self):
        return vecconn.InteractionDefinition(
            spaces.Box(-np.inf, np.inf, (6,)), spaces.Box(-1, 1, (3,))
        )

    def reset(self, out):
        self.position = self.np_random.uniform(-1, 1, 3)
        self.target = self.np_random.uniform(-1, 1, 3)
        self.velocity = np.zeros(3)
        out.observation = np.concatenate([self.target - self.position, self.velocity])

    def step(self, action, out):
        before = self.position
        pull = -self.position / (np.dot(self.position, self.position) + 1.0)
        self.velocity += (np.clip(action, -1, 1) + pull) * self.dt
        speed = np.linalg.norm(self.velocity)
        if speed > self.top_speed:
            self.velocity = self.velocity * (self.top_speed / speed)
        self.position = self.position + self.velocity * self.dt
        distance = np.linalg.norm(self.target - self.position)
        out.reward = np.linalg.norm(self.target - before) - distance
        out.terminated = distance < 0.1 or np.abs(self.position).max() > 5
        out.observation = np.concatenate([self.target - self.position, self.velocity])


@vecconn.compiled
class ScalarProbe(vecconn.SingleAgentEnvironment):
    """`Probe`, written out by hand."""

    max_episode_steps = 200
    dt: float = 0.05
    top_speed: float = 2.0
    x: float
    y: float
    z: float
    vx: float
    vy: float
    vz: float
    tx: float
    ty: float
    tz: float

    initialize = Probe.initialize

    def reset(self, out):
        self.x, self.y, self.z = self.np_random.uniform(-1, 1, 3)
        self.tx, self.ty, self.tz = self.np_random.uniform(-1, 1, 3)
        self.vx = self.vy = self.vz = 0.0
        self.observe(out)

    def distance(self):
        return math.sqrt(
            (self.tx - self.x) ** 2 + (self.ty - self.y) ** 2 + (self.tz - self.z) ** 2
        )

    def step(self, action, out):
        before, depth = self.distance(), self.x * self.x + self.y * self.y + self.z * self.z + 1.0
        self.vx += (min(max(float(action[0]), -1.0), 1.0) - self.x / depth) * self.dt
        self.vy += (min(max(float(action[1]), -1.0), 1.0) - self.y / depth) * self.dt
        self.vz += (min(max(float(action[2]), -1.0), 1.0) - self.z / depth) * self.dt
        speed = math.sqrt(self.vx * self.vx + self.vy * self.vy + self.vz * self.vz)
        if speed > self.top_speed:
            scale = self.top_speed / speed
            self.vx, self.vy, self.vz = self.vx * scale, self.vy * scale, self.vz * scale
        self.x += self.vx * self.dt
        self.y += self.vy * self.dt
        self.z += self.vz * self.dt
        distance = self.distance()
        out.reward = before - distance
        out.terminated = distance < 0.1 or max(abs(self.x), abs(self.y), abs(self.z)) > 5
        self.observe(out)

    def observe(self, out):
        out.observation = (
            self.tx - self.x,
            self.ty - self.y,
            self.tz - self.z,
            self.vx,
            self.vy,
            self.vz,
        )
