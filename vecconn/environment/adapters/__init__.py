"""Thin per-env adapters: each kind of env, behind one interface that writes into its slots."""

import sys
from typing import Any

import gymnasium

from vecconn.core.buffers import Buffers
from vecconn.environment.adapters.base import Adapter
from vecconn.environment.adapters.for_gymnasium import GymnasiumAdapter, GymnasiumTeam
from vecconn.environment.adapters.for_pettingzoo import PettingZooAdapter
from vecconn.environment.adapters.for_vecconn import NativeAdapter
from vecconn.environment.adapters.team import MixedTeam, Team
from vecconn.environment.base import Environment


def environment_types() -> tuple[type, ...]:
    """The base classes of the envs that can be batched."""
    pettingzoo = sys.modules.get("pettingzoo")
    return (gymnasium.Env, Environment, *([pettingzoo.ParallelEnv] if pettingzoo else []))


def team_of(adapters: list[Adapter], buffers: Buffers, first_id: int) -> Team:
    """Seat the adapters in these buffers. `first_id` is the first one's id in the whole batch."""
    kinds = [GymnasiumTeam if type(each) is GymnasiumAdapter else Team for each in adapters]
    teams = {kind: kind(adapters, buffers, first_id) for kind in set(kinds)}
    return teams[kinds[0]] if len(teams) == 1 else MixedTeam([teams[kind] for kind in kinds])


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
