"""Python envs, one after another in this process. A worker runs this over its share."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from vecconn.backends.base import Backend, OptionsByEnv
from vecconn.core import episodes, memory
from vecconn.core.buffers import NO_INFO, Buffers, layout_of
from vecconn.core.definition import Agents, TrainingDefinition
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assembler
from vecconn.core.table import EpisodeTable
from vecconn.environment.adapters import Adapter, adapt, environment_types, team_of
from vecconn.environment.adapters.team import EnvIds

_NOTHING = repeat(None)


class Description(NamedTuple):
    """What a connector must know of some envs, wherever they run."""

    environments: list[Agents]
    metadata: dict[str, Any]
    render_mode: str | None
    strict: bool


def build_adapters(sources: Iterable[Any], first_id: int = 0) -> list[Adapter]:
    """Adapt envs, or what factories return. Closes what it built if one fails."""
    sources = list(sources)
    if not sources:
        raise ValueError("There are no environments. Give at least one env or factory.")
    adapters: list[Adapter] = []
    seen: dict[int, int] = {}
    with contextlib.ExitStack() as built:
        for env_id, source in enumerate(sources, first_id):
            try:
                env = source
                if callable(source) and not isinstance(source, environment_types()):
                    env = source()
                adapters.append(adapt(env))
                if env is not source:
                    built.callback(env.close)
            except Exception as error:
                error.add_note(f"Raised while building env {env_id}.")
                raise
            twin = seen.setdefault(id(getattr(env, "unwrapped", env)), env_id)
            if twin != env_id:
                raise ValueError(
                    f"Envs {twin} and {env_id} are the same object. Give factories that each "
                    "build a new env, such as `lambda: gymnasium.make(...)`."
                )
            if env_id == first_id:
                whole = TrainingDefinition([adapters[0].agents], len(sources))
                memory.require_memory(memory.size_of(layout_of(whole)))
        built.pop_all()
    return adapters


def describe(adapters: Sequence[Adapter]) -> Description:
    env = adapters[0].env
    return Description(
        [adapter.agents for adapter in adapters],
        dict(getattr(env, "metadata", {})),
        getattr(env, "render_mode", None),
        any(adapter.strict for adapter in adapters),
    )


class SerialBackend(Backend):
    name = "sync"

    def __init__(
        self,
        adapters: list[Adapter],
        time_limit: int | None = None,
        buffers: Buffers | None = None,
        first_id: int = 0,
    ) -> None:
        """`time_limit` overrides the envs' own; -1 removes it."""
        self.adapters = adapters
        agents, self.metadata, self.render_mode, self.strict = describe(adapters)
        try:
            self.buffers = buffers or Buffers(TrainingDefinition(agents))
            if time_limit is None:
                time_limit = _common_time_limit(adapters)
        except BaseException:
            self.close()
            raise
        self.definition = definition = self.buffers.definition
        self.buffers.infos = [NO_INFO] * definition.num_rows
        self._team = team = team_of(adapters, self.buffers, first_id)
        self.get_attr, self.set_attr = team.get_attr, team.set_attr  # type: ignore[method-assign]
        self._table = EpisodeTable(self.buffers, None if time_limit == -1 else time_limit)
        self._split = _splitter(definition, all(adapter.strict for adapter in adapters))
        self._all = range(len(adapters))
        self._schedules: dict[int, Seeds] = {}

    @property
    def environments(self) -> list[Any]:
        return [adapter.env for adapter in self.adapters]

    def step(self, actions: Any) -> None:
        self.play(self.checked_columns(actions, self.everyone), None)

    def play(self, columns: list[Any], env_ids: list[int] | None) -> None:
        actions = self._split(columns)
        buffers = self.buffers
        self.intact = False
        if buffers.final_infos:
            buffers.forget_finals(env_ids)
        if env_ids is None:
            buffers.frame = buffers.frame.next
        self._team.step(self._all if env_ids is None else env_ids, actions)
        if due := self._table.advance(self.mode, env_ids):
            if self.mode == episodes.SAME_STEP:
                self._team.keep_finals(due)
            self._reset(due, _NOTHING, _NOTHING)
        self.intact = True

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        if options:
            self.check_reset_options(env_ids, options)
        buffers = self.buffers
        self.intact = False
        buffers.clear(env_ids)
        buffers.forget_finals(None)
        if len(env_ids) < len(self._all):
            buffers.infos = [NO_INFO] * self.definition.num_rows
        self._reset(env_ids, seeds or _NOTHING, options or _NOTHING)
        self.intact = True

    def _reset(self, env_ids: EnvIds, seeds: Iterable[Any], options: Iterable[Any]) -> None:
        if self._schedules:
            seeds = map(self._scheduled, env_ids, seeds)
        self._team.reset(env_ids, seeds, options)
        self._table.begin(env_ids)

    def _scheduled(self, env: int, seed: int | None) -> int | None:
        seeds, used = self._schedules.get(env, ()), self.buffers.seeds_used[env]
        if seed is not None or used >= len(seeds):
            return seed
        self.buffers.seeds_used[env] += 1
        return seeds[used]

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self._schedules.update(zip(env_ids, seeds, strict=True))
        self.buffers.seeds_used[env_ids] = 0

    def check_reset_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        if self.strict:
            self._team.each("check_options", env_ids, repeat(False), options)

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._team.each("check_options", env_ids, repeat(True), options)
        self._team.has_options = True
        for env, given in zip(env_ids, options, strict=True):
            self.adapters[env].options |= given or {}

    def clear_options(self, env_ids: EnvIds) -> None:
        for env in env_ids:
            self.adapters[env].options = {}

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        return self._team.each("has_option", env_ids, repeat(name))

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return self._team.each("is_wrapped", env_ids, repeat(wrapper))

    def __getstate__(self) -> Any:
        return vars(self)

    def close(self) -> None:
        # One env that fails to close does not keep the others open.
        with contextlib.ExitStack() as closing:
            for adapter in reversed(self.adapters):
                closing.callback(adapter.env.close)


def _common_time_limit(adapters: Sequence[Adapter]) -> int | None:
    limits = {adapter.time_limit for adapter in adapters}
    if len(limits) > 1:
        raise ValueError(
            f"These envs declare different time limits, {limits}. Pass one `max_episode_steps`."
        )
    return limits.pop()


def _splitter(definition: TrainingDefinition, native: bool) -> Callable[[list[Any]], Any]:
    """A function from action columns to one action per env."""
    if definition.flat_actions and not definition.multi_agent:
        return partial(_entries, native, 0)
    nests = [assembler(group.action_space) for group in definition.groups.values()]
    return partial(_split_nested, definition, native, nests)


def _entries(native: bool, index: int, columns: list[Any]) -> Any:
    column = columns[index]
    if not isinstance(column, np.ndarray):
        return column
    if column.ndim > 1:
        return column.copy()  # Rows are views, which an env may keep.
    return column.tolist() if native else column


def _split_nested(definition: TrainingDefinition, native: bool, nests: Any, columns: Any) -> Any:
    indices = iter(range(len(columns)))
    by_position: list[Any] = [None] * definition.num_agents
    for group, nest in zip(definition.groups.values(), nests, strict=True):
        parts = [_entries(native, next(indices), columns) for _ in group.action_leaves]
        rows = parts[0] if nest is next else [nest(iter(row)) for row in zip(*parts, strict=True)]
        for place, position in enumerate(group.positions):
            by_position[position] = rows[place :: len(group.positions)]
    return list(zip(*by_position, strict=True)) if definition.multi_agent else by_position[0]
