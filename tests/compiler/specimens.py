"""The globals of the judge's programs."""

import bisect  # noqa: F401
import copy  # noqa: F401
import dataclasses
import enum
import functools  # noqa: F401
import heapq  # noqa: F401
import itertools  # noqa: F401
import math  # noqa: F401
import operator  # noqa: F401
import types
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple  # noqa: F401
from typing import NamedTuple

import numpy as np


class Move(enum.IntEnum):
    LEFT, RIGHT, UP = range(3)

    @property
    def step(self):
        return STEPS[self]


class Colour(enum.Enum):
    RED, GREEN, BLUE = "r", "g", "b"

    def following(self):
        return list(Colour)[(list(Colour).index(self) + 1) % 3]


class Tool(enum.StrEnum):
    AXE, ROPE = "axe", "rope"


class Point(NamedTuple):
    x: int
    y: float = 0.5

    def plus(self, other):
        return Point(self.x + other.x, self.y + other.y)


@dataclasses.dataclass(frozen=True, order=True)
class Cell:
    row: int
    column: int


@dataclasses.dataclass
class Bag:
    size: int = 1
    things: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.spare = self.size * 2


class Animal:
    legs = 4

    def __init__(self, health):
        self.health, self.friend = health, None

    def sound(self):
        return 0

    def hurt(self, amount=1):
        self.health -= amount
        return self.health

    @property
    def alive(self):
        return self.health > 0

    @classmethod
    def newborn(cls):
        return cls(1)


class Wolf(Animal):
    def __init__(self, health):
        super().__init__(health * 2)
        self.prey = []

    def sound(self):
        return 1.5 + super().sound()


class Bird(Animal):
    legs = 2

    def sound(self):
        return self.legs * self.health


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __eq__(self, other):
        return isinstance(other, Vector) and (self.x, self.y) == (other.x, other.y)

    def __hash__(self):
        return hash((self.x, self.y))

    def __bool__(self):
        return bool(self.x or self.y)

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]

    def __iter__(self):
        yield self.x
        yield self.y


class Lazy:
    def __init__(self, early):
        if early:
            self.value = 1
        self.seen = getattr(self, "value", None)


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left


class GameError(ValueError):
    pass


@dataclasses.dataclass(frozen=True)
class Config:
    gain: float = 2.5
    sizes: tuple = (2, 3)


class State:
    """What a program may change, and finds again at its next call."""

    def __init__(self):
        self.count, self.maybe = 0, None
        self.grid = np.arange(12).reshape(3, 4)
        self.bytes = np.array([3, 200, 0, 255], np.uint8)
        self.reals = np.array([0.7, -1.5, 2.0, 0.25], np.float32)
        self.items = [3, 1, 2]
        self.table = {1: 10, 2: 20}
        self.marks = {4, 12}
        self.queue = deque([1, 2], 4)
        self.pets = [Wolf(2), Bird(3)]


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def evens(stop):
    for number in range(stop):
        if number % 2 == 0:
            yield number


def combine(a, b=2, *rest, scale=1, **named):
    return (a + b + sum(rest)) * scale + len(named)


STEPS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
PRICES = {0: 10, 1: 20}
SETTINGS = {"name": "maze", "size": 3, "rates": [0.5, 0.25], "goal": (1, 2)}
LONG = list(range(40))
LONGER = [float(number) for number in range(100)]
WORDS = {"wood", "stone"}
TABLE = np.arange(8.0).reshape(4, 2)
LARGE = np.arange(200).reshape(10, 20)
CONFIG = Config()
LEVELS = [Config(1.0), Config(3.0, (4, 5))]
NAMESPACE = types.SimpleNamespace(depth=2)
