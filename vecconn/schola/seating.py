"""Gives the agents of a level their rows. Unreal names them per actor, so its envs may differ."""

import dataclasses
from collections.abc import Sequence

from vecconn.core.definition import SINGLE_AGENT, Agents, TrainingDefinition, fits_beside

# For each position among an env's rows, the agent's name on the wire; None if the env has nobody.
Names = Sequence[str | None]


def seat(environments: list[Agents], by_type: bool) -> tuple[TrainingDefinition, list[Names]]:
    """An agent takes the position with its own name if it fits there, and else the first that fits.

    The definition calls each position after the first agent in it.
    """
    if not by_type:
        environments = [
            {name: dataclasses.replace(agent, agent_type="") for name, agent in agents.items()}
            for agents in environments
        ]
    seats: Agents = {}
    plans = [_seat_env(agents, seats) for agents in environments]
    labels = list(seats) if len(seats) > 1 else [SINGLE_AGENT]
    definitions = [
        {
            label: agents[plan[name]] if name in plan else first
            for label, (name, first) in zip(labels, seats.items(), strict=True)
        }
        for agents, plan in zip(environments, plans, strict=True)
    ]
    return TrainingDefinition(definitions), [[plan.get(name) for name in seats] for plan in plans]


def _seat_env(agents: Agents, seats: Agents) -> dict[str, str]:
    """By seat, the agent that has it. Adds the seats that are lacking."""
    plan = {
        name: name
        for name, agent in agents.items()
        if name in seats and fits_beside(seats[name], agent)
    }
    for name in [name for name in agents if name not in plan]:
        free = (
            each for each in seats if each not in plan and fits_beside(seats[each], agents[name])
        )
        chosen = next(free, None)
        if chosen is None:
            chosen = name
            while chosen in seats:
                chosen += "_"
            seats[chosen] = agents[name]
        plan[chosen] = name
    return plan
