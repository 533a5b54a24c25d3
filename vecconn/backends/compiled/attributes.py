"""`get_attr`, `set_attr` and `call` on a compiled batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vecconn.backends.compiled.live import Lives
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.streams import Streams
from vecconn.core.arguments import unknown_name
from vecconn.core.definition import EnvIds
from vecconn.core.objects import Copier
from vecconn.core.seeding import stream_of
from vecconn.core.spaces import convert
from vecconn.environment.adapters.env_list import Arguments
from vecconn.environment.base import Environment
from vecconn.environment.fields import Scalar
from vecconn.environment.options import check_changeable

# For each kind of column, the kinds of values that need no look from their field.
_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}


class Attributes:
    def __init__(self, env: Environment, state: BatchState, streams: Streams) -> None:
        self._state, self._streams = state, streams
        self._plan, self._env = state.plan, env

    @cached_property
    def _lives(self) -> Lives:
        return Lives(self._env, self._state, self._streams)

    def note_new_kernel(self) -> None:
        state = self._state
        self._lives.know(
            [*state.storage.kernel.attributes, *(n for e in state.extras.values() for n in e)]
        )

    def has_attr(self, env_id: int, name: str) -> bool:
        return hasattr(self._lives.visit(env_id, self._lives.loan()).env, name)

    def _holds(self, env_id: int, name: str) -> bool:
        """Without `__getattr__`, since to set what that gives would change nothing."""
        try:
            object.__getattribute__(self._lives.visit(env_id, self._lives.loan()).env, name)
        except AttributeError:
            return False
        return True

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        storage = self._state.storage
        array = storage.plain.get(name)
        if array is not None:
            rows = array if type(env_ids) is range else array[env_ids]
            return rows.tolist() if storage.is_python(name) else list(rows.copy())
        lives, values = self._lives, []
        loan = lives.loan()
        only_reads = name in storage.kernel.attributes or name in vars(self._env)
        for env_id in env_ids:
            visit = lives.visit(env_id, loan)
            is_call = False
            try:
                value = getattr(visit.env, name)
                if is_call := bool(arguments and callable(value)):
                    value = value(*arguments[0], **arguments[1])  # type: ignore[index]
            finally:
                # As in plain Python, what a method changed before it raised stays changed.
                if (not only_reads or is_call) and vars(visit.env) and not visit.finish():
                    loan = lives.loan()
            values.append(value)
        return values

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        state, env = self._state, self._env
        if name in self._plan.typed and name in state.storage.plain:
            array = state.storage.plain[name]
            given = np.asarray(values) if array.ndim == 1 else None
            if given is None or given.dtype != array.dtype or given.ndim != 1:
                given = self._parse(name, values, array)
            state.write(name, None if type(env_ids) is range else list(env_ids), given)
        elif name == "np_random":
            for generator in values:
                stream_of(generator)  # All are checked before any is taken.
            for env_id, generator in zip(env_ids, values, strict=True):
                self._streams.assign(env_id, generator, -1)
        elif name in self._plan.shared:
            if len(env_ids) < state.size or any(each is not values[0] for each in values):
                raise ValueError(f"`{name}` is shared: set one array for all envs.")
            state.share(name, env._options[name].parse(values[0]))
        elif name in env._structural:
            for value in values:
                check_changeable(env, name, value)
        else:
            self._assign(env_ids, name, values)

    def _assign(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        env = self._env
        is_property = isinstance(getattr(type(env), name, None), property)
        if not (is_property or name in env._fields or self._holds(env_ids[0], name)):
            raise AttributeError(unknown_name(f"{self._plan.title} field", name, env._fields))
        for env_id, value in zip(env_ids, values, strict=True):
            own = value if is_property else Copier().copy(value)
            self.get_attr([env_id], "__setattr__", ((name, own), {}))

    def _parse(self, name: str, values: Any, array: np.ndarray) -> np.ndarray:
        field = self._env._fields[name]
        if (
            isinstance(field, Scalar)
            and np.asarray(values).dtype.kind not in _KINDS[array.dtype.kind]
        ):
            values = [field.parse(value) for value in values]
        try:
            return convert(values, (len(values), *array.shape[1:]), array.dtype)
        except ValueError as error:
            raise ValueError(f"The batch of values for `{name}` {error}.") from None
