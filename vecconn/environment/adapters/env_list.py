"""The loops over the adapters of a batch. An exception leaves with a note that names its env."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vecconn.core.buffers import Buffers
from vecconn.core.definition import EnvIds
from vecconn.core.memory import HoldsMemoryviews
from vecconn.core.schedule import Schedule
from vecconn.environment.adapters.base import SlotAdapter

# If given, an attribute that is callable is called with these positional and keyword arguments.
Arguments = tuple[Sequence[Any], Mapping[str, Any]] | None


class EnvList(HoldsMemoryviews):
    """Visits each env's `SlotAdapter` in turn."""

    def __init__(
        self, adapters: Sequence[Any], buffers: Buffers, schedule: Schedule, first_id: int
    ) -> None:
        self.adapters, self.buffers, self.first_id = adapters, buffers, first_id
        self.schedule = schedule
        self._playing = buffers.playing.data
        for index, adapter in enumerate(adapters):
            if isinstance(adapter, SlotAdapter):
                adapter.bind(buffers, schedule, index, first_id + index)

    def note_env(self, error: Exception, env: int) -> None:
        error.add_note(f"Raised in env {self.first_id + env}.")

    def each(self, method: str, env_ids: EnvIds, *by_env: Iterable[Any]) -> list[Any]:
        """Call a method of each adapter, with its own entry of each of `by_env`."""
        results = []
        try:
            for env, *arguments in zip(env_ids, *by_env):  # noqa: B905
                results.append(getattr(self.adapters[env], method)(*arguments))
        except Exception as error:
            self.note_env(error, env)
            raise
        return results

    def step(self, env_ids: EnvIds, actions: Iterable[Any]) -> None:
        try:
            for env, action in zip(env_ids, actions):  # noqa: B905
                adapter = self.adapters[env]
                if self._playing[env]:
                    adapter.step(action)
                else:
                    adapter.rest()
        except Exception as error:
            self.note_env(error, env)
            raise

    def reset(self, env_ids: EnvIds, seeds: Iterable[Any], options: Iterable[Any]) -> None:
        self.each("reset", env_ids, seeds, options)

    def keep_finals(self, env_ids: EnvIds) -> None:
        """Copy what a same-step reset is about to replace."""
        self.each("keep_final", env_ids)

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        values = []
        try:
            for env in env_ids:
                value = self.adapters[env].get_attr(name)
                if arguments and callable(value):
                    value = value(*arguments[0], **arguments[1])
                values.append(value)
        except Exception as error:
            self.note_env(error, env)
            raise
        return values

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        self.each("set_attr", env_ids, [name] * len(values), values)


class MixedEnvList(EnvList):
    """Envs of several kinds, each left to the list of its kind."""

    def __init__(self, lists: list[EnvList]) -> None:
        first = lists[0]
        super().__init__(first.adapters, first.buffers, first.schedule, first.first_id)
        self._lists = lists

    def step(self, env_ids: EnvIds, actions: Iterable[Any]) -> None:
        for env, action in zip(env_ids, actions, strict=False):
            self._lists[env].step([env], [action])

    def reset(self, env_ids: EnvIds, seeds: Iterable[Any], options: Iterable[Any]) -> None:
        for env, seed, given in zip(env_ids, seeds, options, strict=False):
            self._lists[env].reset([env], [seed], [given])

    def keep_finals(self, env_ids: EnvIds) -> None:
        for env in env_ids:
            self._lists[env].keep_finals([env])

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        return [self._lists[env].get_attr([env], name, arguments)[0] for env in env_ids]

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(env_ids, values, strict=True):
            self._lists[env].set_attr([env], name, [value])
