"""Thin per-env adapters: each kind of env, behind one interface that writes into its slots."""

import sys
from typing import Any

import gymnasium

from vecconn.core.buffers import Buffers
from vecconn.core.schedule import Schedule
from vecconn.environment.adapters.base import Adapter
from vecconn.environment.adapters.env_list import EnvList, MixedEnvList
from vecconn.environment.adapters.for_gymnasium import GymnasiumAdapter, GymnasiumEnvList
from vecconn.environment.adapters.for_pettingzoo import PettingZooAdapter
from vecconn.environment.adapters.for_vecconn import NativeAdapter
from vecconn.environment.base import Environment


def environment_types() -> tuple[type, ...]:
    """The base classes of the envs that can be batched."""
    pettingzoo = sys.modules.get("pettingzoo")
    return (gymnasium.Env, Environment, *([pettingzoo.ParallelEnv] if pettingzoo else []))


def env_list_of(
    adapters: list[Adapter], buffers: Buffers, schedule: Schedule, first_id: int
) -> EnvList:
    """Seat the adapters in these buffers. `first_id` is the first one's id in the whole batch."""
    kinds = [GymnasiumEnvList if type(each) is GymnasiumAdapter else EnvList for each in adapters]
    lists = {kind: kind(adapters, buffers, schedule, first_id) for kind in set(kinds)}
    return lists[kinds[0]] if len(lists) == 1 else MixedEnvList([lists[kind] for kind in kinds])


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
