"""Thin per-env adapters: each kind of env, behind one interface that writes into its slots."""

import sys
from typing import Any

import gymnasium

from vecconn.environment.adapters.base import Adapter
from vecconn.environment.adapters.for_gymnasium import GymnasiumAdapter
from vecconn.environment.adapters.for_pettingzoo import PettingZooAdapter
from vecconn.environment.adapters.for_vecconn import NativeAdapter
from vecconn.environment.base import Environment


def environment_types() -> tuple[type, ...]:
    """The base classes of the envs that can be batched."""
    pettingzoo = sys.modules.get("pettingzoo")
    return (gymnasium.Env, Environment, *([pettingzoo.ParallelEnv] if pettingzoo else []))


def adapt(env: Any) -> Adapter:
    """The adapter for an env's kind."""
    if isinstance(env, gymnasium.Env):
        return GymnasiumAdapter(env)
    if isinstance(env, Environment):
        return NativeAdapter(env)
    if isinstance(env, environment_types()):
        return PettingZooAdapter(env)
    if hasattr(env, "agent_iter"):
        raise TypeError(
            f"{type(env).__name__} is a turn-based PettingZoo AECEnv. Use its `parallel_env()`, "
            "or convert it with pettingzoo.utils.conversions.turn_based_aec_to_parallel."
        )
    raise TypeError(
        f"{env!r} is not an environment. Give a gymnasium.Env, a PettingZoo ParallelEnv, "
        "or a vecconn SingleAgentEnvironment or MultiAgentEnvironment."
    )
