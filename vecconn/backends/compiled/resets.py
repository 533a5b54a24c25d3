"""The options of a `@vecconn.compiled` class, in the columns that its kernel applies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.storage import address_of
from vecconn.backends.compiled.streams import Streams
from vecconn.compiler.launcher import control
from vecconn.core.schedule import OptionsByEnv, Schedule
from vecconn.environment.base import Environment, has_own_set_options
from vecconn.environment.options import episode_options, parse_options


class Change(NamedTuple):
    """New values of one option. One value may stand for all."""

    name: str
    env_ids: np.ndarray
    values: Sequence[object] | np.ndarray


class Pending(NamedTuple):
    mask: np.ndarray
    values: np.ndarray


class Resets:
    """The kernel applies what waits, except for a class's own `set_options`, which is Python.

    Attributes:
        pending: The option fields that change at a next reset. The options for a class's own
            `set_options` stay in the schedule.
    """

    def __init__(
        self,
        env: Environment,
        state: BatchState,
        attributes: Attributes,
        streams: Streams,
        schedule: Schedule,
    ) -> None:
        self._state, self._attributes, self._streams = state, attributes, streams
        self.env, self._schedule = env, schedule
        self.has_own = has_own_set_options(self.env)
        self.pending: dict[str, Pending] = {}
        self.is_waiting = False

    def parse(self, env_ids: np.ndarray, options: OptionsByEnv, lasting: bool) -> list[Change]:
        """What these options would change. Changes nothing itself."""
        if self.has_own or not any(options):
            return []
        env, plan = self.env, self._state.plan
        alike = len(set(map(id, options))) == 1
        changes: dict[str, tuple[list[np.ndarray], list[object]]] = {}
        for ids, given in zip([env_ids] if alike else env_ids[:, None], options, strict=False):
            parsed = parse_options(env, (given or {}) if lasting else episode_options(env, given))
            for name, value in parsed.items():
                if name in plan.shared:
                    raise ValueError(f"`{name}` is shared by all envs. Swap it with `set_attr`.")
                if name in plan.typed:
                    found = changes.setdefault(name, ([], []))
                    found[0].append(ids)
                    found[1].append(value)
        return [
            Change(name, np.concatenate(ids), values) for name, (ids, values) in changes.items()
        ]

    def set_options(self, env_ids: np.ndarray, options: OptionsByEnv) -> None:
        for change in self.parse(env_ids, options, lasting=True):
            self.postpone(change)
        if self.has_own:
            self._schedule.set_options(env_ids.tolist(), options)
        self.publish()

    def postpone(self, change: Change) -> None:
        """Set an option at these envs' next resets, once that is published."""
        column = self._state.storage.plain[change.name]
        if change.name not in self.pending:
            self.pending[change.name] = Pending(
                np.zeros(len(column), np.bool_), np.zeros_like(column)
            )
        mask, values = self.pending[change.name]
        mask[change.env_ids], values[change.env_ids] = True, change.values

    def forget(self, env_ids: np.ndarray, name: str | None = None) -> None:
        """Drop what waits for one option, or for all."""
        for each in self.pending.keys() & {name} if name else self.pending:
            self.pending[each].mask[env_ids] = False
        self._schedule.forget_options(env_ids.flat, None if name is None else [name])

    def publish(self) -> None:
        """Tell the kernel what waits."""
        state, runner, rows = self._state, self._state.runner, []
        for name, (mask, values) in list(self.pending.items()):
            is_over = not mask.any()
            state.note_written(name, is_whole=is_over)
            if is_over:
                del self.pending[name]
                continue
            column = state.storage.plain[name]
            rows.append([*map(address_of, (mask, values, column)), column.strides[0]])
        runner.set_table(control.CHANGES, np.array(rows, np.int64))
        runner.set_table(control.SCHEDULE, self._streams.seed_table)
        runner.words[control.NUM_CHANGES] = len(rows)
        self.is_waiting = bool(rows) or self._streams.seed_table is not None

    def begin_episodes(
        self, env_ids: np.ndarray, options: OptionsByEnv | None, changes: Sequence[Change]
    ) -> None:
        """Apply the lasting options, then those for this episode, which the next reset undoes."""
        if self.has_own:
            for env, given in zip(env_ids.tolist(), options or [None] * len(env_ids), strict=True):
                self._call_own(env, episode_options(self.env, given))
        for name, ids, values in changes:
            self.postpone(Change(name, ids, self._state.storage.plain[name][ids]))
            self._state.write(name, ids, values)
        if self.pending:
            self.publish()

    def _call_own(self, env: int, episode: Mapping[str, Any]) -> None:
        if lasting := self._schedule.take_options(env):
            self._attributes.get_attr([env], "set_options", ((lasting,), {}))
        if not episode:
            return
        names = self.env._options.keys() & self._state.plan.typed.keys()
        before = {name: self._state.storage.plain[name].item(env) for name in names}
        self._attributes.get_attr([env], "set_options", ((episode,), {}))
        for name, value in before.items():
            if name in episode or self._state.storage.plain[name][env] != value:
                self.postpone(Change(name, np.array([env]), [value]))
