"""Rollouts, advantages, PPO, evaluation and checkpoints."""

from vecconn.train.algorithm import ppo
from vecconn.train.evaluation import Evaluation, evaluate, record
from vecconn.train.policy import Policy
from vecconn.train.result import Result, load
from vecconn.train.rollout import Rollout
from vecconn.train.settings import Settings

__all__ = [
    "Evaluation",
    "Policy",
    "Result",
    "Rollout",
    "Settings",
    "evaluate",
    "load",
    "ppo",
    "record",
]
