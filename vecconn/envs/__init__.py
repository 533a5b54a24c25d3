"""The built-in envs, written as a user would write them."""

from typing import Any

from vecconn.envs.acrobot import Acrobot
from vecconn.envs.blackjack import Blackjack
from vecconn.envs.cartpole import CartPole
from vecconn.envs.mountain_car import MountainCar, MountainCarContinuous
from vecconn.envs.pendulum import Pendulum
from vecconn.envs.snake import Snake
from vecconn.envs.tabular import CliffWalking, FrozenLake, Taxi
from vecconn.envs.tag import Tag
from vecconn.envs.twin import Twin

# A twin stands in for whichever spec names its original as the entry point.
TWINS: dict[Any, type[Twin]] = {
    twin.original: twin
    for twin in (
        *(CartPole, Pendulum, Acrobot, MountainCar, MountainCarContinuous),
        *(FrozenLake, CliffWalking, Taxi, Blackjack),
    )
}
OWN = Snake, Tag
