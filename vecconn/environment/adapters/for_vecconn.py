"""The adapter of vecconn's own envs."""

from typing import Any

from vecconn.core.buffers import NO_INFO, Buffers
from vecconn.core.schedule import Options, Schedule, options_in
from vecconn.core.spaces import ARRAY_SPACES, leaves_of
from vecconn.environment import base
from vecconn.environment.adapters.base import SlotAdapter
from vecconn.environment.options import episode_options, parse_options, set_attribute
from vecconn.environment.slot import RETURNED_RESULTS, ByAgent, Slot, TypedSlot


class NativeAdapter(SlotAdapter):
    """A `SingleAgentEnvironment` or `MultiAgentEnvironment`, as plain Python."""

    strict = True

    def __init__(self, env: base.Environment) -> None:
        super().__init__(env, base.agents_of(env))
        self.time_limit, self.option_fields = env.max_episode_steps, base.option_fields(env)
        self._single = isinstance(env, base.SingleAgentEnvironment)
        self._positions = {agent: position for position, agent in enumerate(self.agents)}
        self._undo: dict[str, Any] = {}

    def bind(self, buffers: Buffers, schedule: Schedule, index: int, env_id: int) -> None:
        super().bind(buffers, schedule, index, env_id)
        self._out: Any = self.slots[0] if self._single else ByAgent(self.slots, self._positions)

    def make_slot(self, row: int, owner: str, agent: str) -> Slot:
        spaces = self.agents[agent].info_space
        if not (spaces and self.env._compiled):
            return super().make_slot(row, owner, agent)
        leaves = {
            k: leaves_of(space)[0] for k, space in spaces.items() if isinstance(space, ARRAY_SPACES)
        }
        return TypedSlot(self.buffers, row, owner, leaves)

    def _returned(self, method: str) -> TypeError:
        return TypeError(f"{type(self.env).__name__}.{method} returned a tuple. {RETURNED_RESULTS}")

    def reset(self, seed: int | None, options: Options | None) -> None:
        env, buffers = self.env, self.buffers
        if seed is not None:
            env.seed(seed)
        if options or self.schedule.options or self._undo:
            self._apply(episode_options(env, options))
        for slot in self.slots:
            slot.clear()
            slot.present = True
        if isinstance(env.reset(self._out), tuple):
            raise self._returned("reset")
        for slot in self.slots:
            buffers.infos[slot.row] = dict(slot.info) if slot.present else NO_INFO
            buffers.present[slot.row] = slot.present

    def _apply(self, episode: Options) -> None:
        env = self.env
        vars(env).update(self._undo)
        self._undo = {}
        if lasting := self.schedule.take_options(self.index):
            env.set_options(lasting)
        if episode:
            before = {name: getattr(env, name, None) for name in env._options}
            env.set_options(episode)
            self._undo = {
                name: value
                for name, value in before.items()
                if name in episode or getattr(env, name, None) is not value
            }

    def step(self, action: Any) -> None:
        if self._single:
            slot = self._out
            slot.clear()
            if isinstance(self.env.step(action, slot), tuple):
                raise self._returned("step")
            slot.flush()
            return
        buffers = self.buffers
        for slot in self.slots:
            slot.clear()
            slot.present = bool(buffers.running[slot.row])
        actions = action if buffers.definition.multi_agent else [action]
        if isinstance(self.env.step(ByAgent(actions, self._positions), self._out), tuple):
            raise self._returned("step")
        for slot in self.slots:
            slot.flush()
            buffers.present[slot.row] = slot.present

    def check_options(self, lasting: bool, options: Options) -> None:
        if not base.has_own_set_options(self.env):
            env = self.env
            parse_options(env, options if lasting else episode_options(env, options))

    def set_attr(self, name: str, value: Any) -> None:
        set_attribute(self.env, name, value)
        self._undo.pop(name, None)
        self.schedule.forget_options([self.index], options_in(name, self.option_fields))
