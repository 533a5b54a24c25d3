"""The adapter of PettingZoo's parallel envs."""

from collections.abc import Mapping
from typing import Any

from vecconn.core.buffers import NO_INFO
from vecconn.core.definition import InteractionDefinition
from vecconn.core.schedule import Options
from vecconn.environment.adapters.base import SlotAdapter
from vecconn.environment.slot import Slot


class PettingZooAdapter(SlotAdapter):
    """A PettingZoo `ParallelEnv`."""

    def __init__(self, env: Any) -> None:
        agents = {
            agent: InteractionDefinition(env.observation_space(agent), env.action_space(agent))
            for agent in env.possible_agents
        }
        super().__init__(env, agents)

    def reset(self, seed: int | None, options: Options | None) -> None:
        options = self.schedule.options_for(self.index, options)
        observations, infos = self.env.reset(seed=seed, options=options)
        playing = self._playing()
        for agent, slot in zip(self.agents, self.slots, strict=True):
            self.buffers.present[slot.row] = present = agent in playing
            self.buffers.infos[slot.row] = dict(infos.get(agent, ())) if present else NO_INFO
            if present:
                self._observe(slot, observations, agent)

    def step(self, action: Any) -> None:
        buffers, first = self.buffers, self.slots[0].row
        running = buffers.running[first : first + len(self.slots)].tolist()
        actions = {agent: action[i] for i, agent in enumerate(self.agents) if running[i]}
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        playing = self._playing()
        for agent, slot in zip(self.agents, self.slots, strict=True):
            buffers.present[slot.row] = present = agent in playing
            if present or agent in actions:
                slot.reward = rewards.get(agent, 0.0)
                slot.terminated = terminated.get(agent, False)
                slot.truncated = truncated.get(agent, False)
                slot.info = dict(infos.get(agent, ()))
                self._observe(slot, observations, agent)
            else:
                slot.clear()
            slot.flush()

    def _playing(self) -> set[Any]:
        playing = set(self.env.agents)
        if not playing <= self.agents.keys():
            raise ValueError(
                f"Env {self.env_id} has the agents {sorted(playing - self.agents.keys())}, which "
                "have no row. List every agent in `possible_agents`."
            )
        return playing

    def _observe(self, slot: Slot, observations: Mapping[Any, Any], agent: Any) -> None:
        if agent not in observations:
            raise ValueError(
                f"There is no observation for {slot.owner}. "
                "Report an agent on every step that it takes part in, its last included."
            )
        slot.write((), observations[agent])

    def get_attr(self, name: str) -> Any:
        return getattr(self.env if hasattr(self.env, name) else self.env.unwrapped, name)

    def set_attr(self, name: str, value: Any) -> None:
        # PettingZoo's wrappers forward reads but not writes.
        setattr(self.env if name in vars(self.env) else self.env.unwrapped, name, value)
