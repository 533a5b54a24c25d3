"""The fields of a compiled batch, as Python sees them: attributes, options and seeds."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.base import OptionsByEnv
from vecconn.backends.compiled.runner import Runner
from vecconn.compiler.plan import Plan
from vecconn.core import seeding
from vecconn.core.spaces import convert
from vecconn.environment import base
from vecconn.environment.fields import Scalar, unknown_name
from vecconn.environment.options import episode_options, has_own_set_options

# For each option, the envs that it is set for and their values.
Changes = list[tuple[str, np.ndarray, Any]]
# Where `seeds` has this, the seed is in `large_seeds`, or the stream was assigned.
_ELSEWHERE = 2**64 - 1


class Attributes:
    """Reads and writes the envs' fields in their columns.

    Attributes:
        pending: For each option that changes at a next reset: a mask of envs and their values.
        schedules: The episode seeds of the envs that have some.
        large_seeds: The `np_random_seed` of envs where it does not fit the column.
    """

    def __init__(self, plan: Plan, columns: dict[str, np.ndarray], runner: Runner) -> None:
        self._plan, self._columns, self._runner = plan, columns, runner
        self.env = env = plan.env
        self.pending: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.schedules: dict[int, seeding.Seeds] = {}
        self.large_seeds: dict[int, int] = {}
        self._everyone = np.arange(len(columns["seeds"]))
        for name, column in plan.fields.items():
            if np.any(getattr(env, name)):
                columns[column.name][...] = getattr(env, name)
            runner.point(column, columns[column.name], alike=column.role == "input")
        for name in plan.shared:
            self.share(name, getattr(env, name))
        self._seed(
            self._everyone, np.random.default_rng().integers(2**63, size=len(self._everyone))
        )

    def share(self, name: str, data: np.ndarray) -> None:
        column = self._plan.shared[name]
        vars(self.env)[name] = data = np.ascontiguousarray(data, column.dtype)
        self._runner.point(column, data)
        self._runner.point(
            self._plan.columns[f"{column.name}.shape"], np.array(data.shape, np.int64)
        )

    def column(self, name: str) -> np.ndarray:
        return self._columns[self._plan.fields[name].name]

    def write(self, name: str, env_ids: Any, values: Any) -> None:
        column, array = self._plan.fields[name], self.column(name)
        array[env_ids] = values
        whole = len(env_ids) == len(array) and column.role == "input"
        self._runner.point(column, array, alike=whole and bool((array == array[0]).all()))

    def get(self, name: str, env_ids: np.ndarray) -> list[Any]:
        if name in self._plan.fields:
            values = self.column(name)[env_ids]
            return values.tolist() if values.ndim == 1 else list(values)
        if name in vars(self.env) and not name.startswith("_"):
            return [getattr(self.env, name)] * len(env_ids)
        return [getattr(self.materialize(env), name) for env in env_ids.tolist()]

    def set(self, name: str, env_ids: np.ndarray, values: Any) -> None:
        if name == "np_random":
            self._columns["streams"][env_ids] = np.array(
                list(map(seeding.stream_of, values)), np.uint64
            )
            self._columns["seeds"][env_ids] = _ELSEWHERE
            self.large_seeds |= dict.fromkeys(env_ids.tolist(), -1)
        elif name in self._plan.fields:
            self.write(name, env_ids, self._parse(name, values))
            if name in self.pending:
                self.pending[name][0][env_ids] = False
        elif name in self._plan.shared and name in self.env._fields:
            if len(env_ids) < len(self._everyone) or any(each is not values[0] for each in values):
                raise ValueError(f"`{name}` is shared: set one array for all envs.")
            self.share(name, self.env._options[name].parse(values[0]))
        elif isinstance(getattr(type(self.env), name, None), property):
            for env_id, value in zip(env_ids.tolist(), values, strict=True):
                self.call(env_id, "__setattr__", (name, value), {})
        elif name in self.env._structural:
            for value in values:
                base.check_changeable(self.env, name, value)
        else:
            raise AttributeError(unknown_name(f"{self._plan.title} field", name, self.env._fields))

    def _parse(self, name: str, values: Any) -> Any:
        field, column = self.env._fields[name], self._plan.fields[name]
        if (
            isinstance(field, Scalar)
            and np.asarray(values).dtype.kind not in "b" + _KINDS[column.dtype.kind]
        ):
            values = [field.parse(value) for value in values]
        try:
            return convert(values, (len(values), *column.shape), column.dtype)
        except ValueError as error:
            raise ValueError(f"The batch of values for `{name}` {error}.") from None

    def materialize(self, env_id: int) -> Any:
        """One env as a plain Python object. Its arrays are views of the batch."""
        env = copy.copy(self.env)
        for name in self._plan.fields:
            value = self.column(name)[env_id]
            vars(env)[name] = value if value.ndim else value.item()
        seed = int(self._columns["seeds"][env_id])
        env._np_random = seeding.generator_of(self._columns["streams"][env_id])
        env._np_random_seed = self.large_seeds[env_id] if seed == _ELSEWHERE else seed
        return env

    def call(self, env_id: int, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Run a method as plain Python, and keep what it changed."""
        env = self.materialize(env_id)
        before = dict(vars(env))
        result = getattr(env, name)(*args, **keywords)
        for field in self._plan.fields:
            if vars(env)[field] is not before[field]:
                self.set(field, self._everyone[env_id : env_id + 1], [vars(env)[field]])
        for field in self._plan.shared:
            if vars(env)[field] is not before[field]:
                self.share(field, vars(env)[field])
        self._columns["streams"][env_id] = np.array(seeding.stream_of(env.np_random), np.uint64)
        if env._np_random_seed != before["_np_random_seed"]:
            self._columns["seeds"][env_id] = _ELSEWHERE
            self.large_seeds[env_id] = env._np_random_seed
        return result

    def parse_options(self, env_ids: np.ndarray, options: OptionsByEnv, lasting: bool) -> Changes:
        """What these options would change. Changes nothing itself."""
        if not any(options):
            return []
        own = has_own_set_options(self.env)
        alike = not own and len(set(map(id, options))) == 1
        groups = [env_ids] if alike else env_ids[:, None]
        changes: dict[str, tuple[list[Any], list[Any]]] = {}
        for ids, given in zip(groups, options, strict=False):
            given = (given or {}) if lasting else episode_options(self.env, given)
            parsed = (
                self._try_options(ids[0], given) if own else base.parse_options(self.env, given)
            )
            for name, value in parsed.items():
                if name in self._plan.shared:
                    raise ValueError(f"`{name}` is shared by all envs. Swap it with `set_attr`.")
                if name in self._plan.fields:
                    found = changes.setdefault(name, ([], []))
                    found[0].append(ids)
                    found[1].append(value)
        return [(name, np.concatenate(ids), values) for name, (ids, values) in changes.items()]

    def _try_options(self, env_id: int, options: Mapping[str, Any]) -> dict[str, Any]:
        env = copy.deepcopy(
            self.materialize(env_id),
            {id(vars(self.env)[n]): vars(self.env)[n] for n in self._plan.shared},
        )
        before = dict(vars(env))
        if options:
            env.set_options(options)
        changed = {n: v for n, v in vars(env).items() if n in options or v is not before.get(n)}
        for name in changed.keys() - self._plan.fields.keys():
            base.check_changeable(self.env, name, changed.pop(name))
        return changed

    def postpone(self, name: str, env_ids: np.ndarray, values: Any) -> None:
        """Set a field at these envs' next resets."""
        column = self.column(name)
        if name not in self.pending:
            self.pending[name] = np.zeros(len(column), np.bool_), np.zeros_like(column)
        mask, later = self.pending[name]
        mask[env_ids], later[env_ids] = True, values

    def prepare_reset(
        self, env_ids: np.ndarray, seeds: seeding.Seeds | None, episode: Changes
    ) -> None:
        """Apply seeds, then lasting options, then those for this episode."""
        if self.schedules:
            given = [None] * len(env_ids) if seeds is None else seeds
            seeds = list(map(self._scheduled, env_ids.tolist(), given))
        if seeds is not None and None in seeds:
            chosen = [index for index, seed in enumerate(seeds) if seed is not None]
            self._seed(env_ids[chosen], [seeds[index] for index in chosen])
        elif seeds is not None:
            self._seed(env_ids, seeds)
        for name, (mask, later) in list(self.pending.items()):
            due = env_ids[mask[env_ids]]
            self.write(name, due, later[due])
            mask[due] = False
            if not mask.any():
                del self.pending[name]
        for name, ids, values in episode:
            if name in self.env._options:
                self.postpone(name, ids, self.column(name)[ids])
            self.write(name, ids, values)

    def _scheduled(self, env_id: int, seed: int | None) -> int | None:
        if seed is not None or env_id not in self.schedules:
            return seed
        first, *rest = self.schedules.pop(env_id)
        self._columns["seeds_used"][env_id] += 1
        if rest:
            self.schedules[env_id] = rest
        return first

    def _seed(self, env_ids: np.ndarray, seeds: Any) -> None:
        if not len(env_ids):
            return
        small = seeds
        if isinstance(seeds, list) and max(seeds) >= _ELSEWHERE:
            small = [min(seed, _ELSEWHERE) for seed in seeds]
            self.large_seeds |= dict(zip(env_ids.tolist(), seeds, strict=True))
        else:
            small = seeds = np.array(seeds, np.uint64)
        self._columns["seeds"][env_ids] = np.asarray(small, np.uint64)
        self._columns["streams"][env_ids] = seeding.streams_from(seeds)


_KINDS = {"b": "", "i": "iu", "u": "iu", "f": "iuf"}
