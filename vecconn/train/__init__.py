"""Rollouts, advantages, PPO, evaluation, checkpoints, sweeps, and exports."""

from vecconn.train.algorithm import ppo
from vecconn.train.datasets import collect
from vecconn.train.evaluation import Evaluation, evaluate, record
from vecconn.train.policy import Policy
from vecconn.train.result import Result, load
from vecconn.train.rollout import Rollout
from vecconn.train.settings import Settings
from vecconn.train.study.comparison import Comparison, compare
from vecconn.train.study.sweeping import Sweep, sweep

__all__ = [
    "Comparison",
    "Evaluation",
    "Policy",
    "Result",
    "Rollout",
    "Settings",
    "Sweep",
    "collect",
    "compare",
    "evaluate",
    "load",
    "ppo",
    "record",
    "sweep",
]
