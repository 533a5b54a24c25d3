"""Python envs, one after another in this process. A worker runs this over its share."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from vecconn.backends.base import FailedPartWay, Traits, moves_envs
from vecconn.backends.protocols import LocalBackend
from vecconn.core import episodes, memory
from vecconn.core.actions import Columns, checked_columns
from vecconn.core.buffers import Buffers, Frame, layout_of
from vecconn.core.definition import EnvIds, TrainingDefinition
from vecconn.core.info_readers import RowInfos
from vecconn.core.schedule import Options, OptionsByEnv, Schedule
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assembler
from vecconn.core.tracker import EpisodeTracker
from vecconn.environment.adapters import Adapter, adapt, env_list_of, environment_types
from vecconn.environment.adapters.env_list import Arguments

_NOTHING = repeat(None)


def build_adapters(sources: Iterable[Any], first_id: int = 0, total: int = 0) -> list[Adapter]:
    """Adapt envs, or what factories return. Closes what it built if one fails.

    `total` counts those of other workers on this machine too, for the check of its memory.
    """
    sources = list(sources)
    if not sources:
        raise ValueError("There are no environments. Give at least one env or factory.")
    adapters: list[Adapter] = []
    seen: dict[int, int] = {}
    forecast = memory.Forecast(total or len(sources))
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
            forecast.add_one()
        built.pop_all()
    return adapters


def traits_of(adapters: Sequence[Adapter]) -> Traits:
    env = adapters[0].env
    return Traits(
        metadata=dict(getattr(env, "metadata", {})),
        render_mode=getattr(env, "render_mode", None),
        checks_actions=any(adapter.strict for adapter in adapters),
        option_fields=dict(item for adapter in adapters for item in adapter.option_fields.items()),
    )


class SerialBackend(LocalBackend):
    name = "sync"

    def __init__(
        self,
        adapters: list[Adapter],
        time_limit: int | None = None,
        buffers: Buffers | None = None,
        first_id: int = 0,
    ) -> None:
        """`time_limit` overrides the envs' own; -1 removes it."""
        self.adapters, self.traits = adapters, traits_of(adapters)
        try:
            buffers = buffers or Buffers(TrainingDefinition([each.agents for each in adapters]))
            if time_limit is None:
                time_limit = _common_time_limit(adapters)
        except BaseException:
            self.close()
            raise
        self.buffers, self.infos, self._schedule = buffers, RowInfos(buffers), Schedule(buffers)
        self._envs = env_list_of(adapters, buffers, self._schedule, first_id)
        self._episodes = EpisodeTracker(buffers, None if time_limit == -1 else time_limit)
        self._split = _splitter(buffers.definition, all(each.strict for each in adapters))
        self._all, self._all_ids = range(len(adapters)), buffers.definition.all_ids

    @property
    def environments(self) -> list[Any]:
        return [adapter.env for adapter in self.adapters]

    def step(self, actions: object, frame: Frame) -> None:
        columns = checked_columns(self.buffers, actions, self._all_ids, self.traits.checks_actions)
        self.play(columns, frame, None)

    def play(self, columns: Columns, frame: Frame, env_ids: list[int] | None) -> None:
        actions, buffers = self._split(columns), self.buffers
        try:
            if buffers.final_infos:
                buffers.forget_finals(env_ids)
            buffers.frame = frame
            self._envs.step(self._all if env_ids is None else env_ids, actions)
            if due := self._episodes.advance(env_ids):
                if buffers.mode == episodes.SAME_STEP:
                    self._envs.keep_finals(due)
                self._begin_episodes(due, _NOTHING, _NOTHING)
        except BaseException as error:
            raise FailedPartWay(error) from error

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        if options:
            self.check_options(env_ids, options)
        self._reset(env_ids, seeds, options)

    @moves_envs
    def _reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        self.buffers.clear(env_ids)
        self.buffers.forget_finals(None)
        if len(env_ids) < len(self._all):
            self.buffers.clear_infos()
        self._begin_episodes(env_ids, seeds or _NOTHING, options or _NOTHING)

    def _begin_episodes(
        self, env_ids: EnvIds, seeds: Iterable[int | None], options: Iterable[Options | None]
    ) -> None:
        if self._schedule.seeds:
            seeds = map(self._schedule.take_seed, env_ids, seeds)
        self._envs.reset(env_ids, seeds, options)
        self._episodes.begin(env_ids)

    def check_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        if self.traits.checks_actions:  # Only vecconn's own envs declare their options.
            self._envs.each("check_options", env_ids, repeat(False), options)

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self._schedule.set_seeds(env_ids, seeds)

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._envs.each("check_options", env_ids, repeat(True), options)
        self._schedule.set_options(env_ids, options)

    def clear_options(self, env_ids: EnvIds) -> None:
        self._schedule.forget_options(env_ids)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        return self._envs.get_attr(env_ids, name, arguments)

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None:
        self._envs.set_attr(env_ids, name, values)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return self._envs.each("is_wrapped", env_ids, repeat(wrapper))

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
