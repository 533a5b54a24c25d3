"""The fields and methods of a compiled batch, as Python sees them."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vecconn.backends.compiled.live import live_class
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.streams import Streams
from vecconn.compiler.control import TILE
from vecconn.compiler.plan import Plan
from vecconn.core.arguments import unknown_name
from vecconn.core.seeding import stream_of
from vecconn.core.spaces import convert
from vecconn.environment.adapters.team import Arguments, EnvIds
from vecconn.environment.fields import Scalar
from vecconn.environment.options import check_changeable

# For each kind of column, the kinds of values that need no look from their field.
_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}


class Attributes:
    """Reads and writes the envs' fields in their columns.

    Attributes:
        arrays: The column of each field.
        pending: For each option that changes at a next reset: a mask of envs and their values.
    """

    def __init__(
        self, plan: Plan, columns: dict[str, np.ndarray], runner: Runner, streams: Streams
    ) -> None:
        self.plan, self.env, self.streams, self._runner = plan, plan.env, streams, runner
        self.arrays = {name: columns[column.name] for name, column in plan.fields.items()}
        self.pending: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._size = len(columns["seeds"])
        for name, array in self.arrays.items():
            # Pages of zeros cost nothing until they are written.
            if (value := getattr(self.env, name)) is not False and np.count_nonzero(value):
                array[...] = value
            runner.set_alike(plan.fields[name], self._size > TILE)
        for name in plan.shared:
            self.share(name, getattr(self.env, name))

    def share(self, name: str, data: np.ndarray) -> None:
        column = self.plan.shared[name]
        vars(self.env)[name] = data = np.ascontiguousarray(data, column.dtype)
        self._runner.point(column, data)
        shape = np.array(data.shape, np.int64)
        self._runner.point(self.plan.columns[f"{column.name}.shape"], shape)

    def write(self, name: str, rows: Any, values: Any) -> None:
        """`rows` are env ids, or `...` for all."""
        array = self.arrays[name]
        array[rows] = values
        if self._size > TILE:
            whole = rows is ... or len(rows) == self._size
            self._runner.set_alike(self.plan.fields[name], whole and (array == array[0]).all())

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[Any]:
        array = self.arrays.get(name)
        if array is not None:
            rows = array if type(env_ids) is range else array[env_ids]
            return rows.tolist() if rows.ndim == 1 else list(rows.copy())
        values, live, new = [], self._live, object.__new__
        for env_id in env_ids:
            env = new(live)
            env._env_id = env_id
            value = getattr(env, name)
            if arguments and callable(value):
                value = value(*arguments[0], **arguments[1])
            if env._np_random is not None:
                self.streams.assign(env_id, env._np_random, env._np_random_seed)
            values.append(value)
        return values

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[Any]) -> None:
        array = self.arrays.get(name)
        if array is not None:
            given = np.asarray(values) if array.ndim == 1 else None
            if given is None or given.dtype is not array.dtype or given.ndim != 1:
                given = self._parse(name, values)
            rows = ... if type(env_ids) is range else env_ids
            self.write(name, rows, given)
            if name in self.pending:
                self.pending[name][0][rows] = False
        elif name == "np_random":
            for generator in values:
                stream_of(generator)  # All are checked before any is taken.
            for env_id, generator in zip(env_ids, values, strict=True):
                self.streams.assign(env_id, generator, -1)
        elif name in self.plan.shared and name in self.env._fields:
            if len(env_ids) < self._size or any(each is not values[0] for each in values):
                raise ValueError(f"`{name}` is shared: set one array for all envs.")
            self.share(name, self.env._options[name].parse(values[0]))
        elif isinstance(getattr(type(self.env), name, None), property):
            for env_id, value in zip(env_ids, values, strict=True):
                self.get_attr([env_id], "__setattr__", ((name, value), {}))
        elif name in self.env._structural:
            for value in values:
                check_changeable(self.env, name, value)
        else:
            raise AttributeError(unknown_name(f"{self.plan.title} field", name, self.env._fields))

    def _parse(self, name: str, values: Any) -> np.ndarray:
        field, column = self.env._fields[name], self.plan.fields[name]
        kinds = _KINDS[column.dtype.kind]
        if isinstance(field, Scalar) and np.asarray(values).dtype.kind not in kinds:
            values = [field.parse(value) for value in values]
        try:
            return convert(values, (len(values), *column.shape), column.dtype)
        except ValueError as error:
            raise ValueError(f"The batch of values for `{name}` {error}.") from None

    def detached(self, env_id: int) -> Any:
        """A copy of one env, as plain Python."""
        env = copy.copy(self.env)
        vars(env).update({name: self.get_attr([env_id], name)[0] for name in self.arrays})
        env._np_random = self.streams.generator(env_id)
        env._np_random_seed = self.streams.seed_of(env_id)
        return env

    @cached_property
    def _live(self) -> Any:
        return live_class(self)
