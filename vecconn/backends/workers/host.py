"""What runs inside a worker: a back end over its share, and the report of what it did."""

import contextlib
import dataclasses
import inspect
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from vecconn.backends.serial import Description, SerialBackend, build_adapters, describe
from vecconn.backends.workers.failures import Failure
from vecconn.backends.workers.info_slab import InfoSlab
from vecconn.core.buffers import COLUMNS, Buffers
from vecconn.core.definition import TrainingDefinition
from vecconn.environment.adapters import environment_types


class PythonRecipe:
    """How to build Python envs."""

    def __init__(self, factories: list[Any], time_limit: int | None, first_id: int = 0) -> None:
        self.factories, self.time_limit, self.first_id = factories, time_limit, first_id
        self.num_envs = len(factories)
        # Workers hold copies, so an env that several factories return is known by its id here.
        distinct = {id(factory): factory for factory in factories}.values()
        self._captured = {id(env): env for each in distinct for env in _captured_envs(each)}

    def share(self, env_ids: range) -> "PythonRecipe":
        return PythonRecipe(
            self.factories[env_ids.start : env_ids.stop], self.time_limit, env_ids.start
        )

    def build(self) -> tuple[Description, list[int]]:
        self._adapters = build_adapters(self.factories, self.first_id)
        built = {id(getattr(each.env, "unwrapped", each.env)) for each in self._adapters}
        reused = [key for key, env in self._captured.items() if id(env) in built]
        return describe(self._adapters), reused

    def backend(self, columns: dict[str, np.ndarray] | None) -> Any:
        definition = TrainingDefinition(
            [adapter.agents for adapter in self._adapters[:1]], self.num_envs
        )
        buffers = Buffers(definition, columns)
        return SerialBackend(self._adapters, self.time_limit, buffers, self.first_id)

    def close(self) -> None:
        for adapter in getattr(self, "_adapters", ()):
            adapter.env.close()


def _captured_envs(factory: Any) -> Iterator[Any]:
    values = [factory]
    if inspect.isfunction(factory):
        with contextlib.suppress(ValueError):
            found = inspect.getclosurevars(factory)
            values += [
                *found.nonlocals.values(),
                *found.globals.values(),
                *(factory.__defaults__ or ()),
            ]
    kinds = environment_types()
    return (getattr(value, "unwrapped", value) for value in values if isinstance(value, kinds))


@dataclasses.dataclass
class CompiledRecipe:
    """How to build a compiled batch."""

    make: Callable[[], Any]
    per_env: dict[str, Any]
    num_envs: int
    time_limit: int | None
    first_id: int = 0

    def share(self, env_ids: range) -> "CompiledRecipe":
        per_env = {
            name: values[env_ids.start : env_ids.stop] for name, values in self.per_env.items()
        }
        return CompiledRecipe(self.make, per_env, len(env_ids), self.time_limit, env_ids.start)

    def build(self) -> tuple[Description, list[int]]:
        from vecconn.backends.compiled.backend import CompiledBackend

        self._backend = backend = CompiledBackend(
            self.make(), self.num_envs, self.time_limit, 1, self.per_env, self.first_id
        )
        return Description(
            [backend.plan.agents], dict(backend.metadata), backend.render_mode, True
        ), []

    def backend(self, columns: None) -> Any:
        return self._backend

    def close(self) -> None:
        pass


Recipe = PythonRecipe | CompiledRecipe


def registered_specs() -> list[bytes]:
    """This process's Gymnasium ids, for a worker that starts afresh."""
    specs = []
    for spec in gymnasium.registry.values():
        if spec.namespace != "vecconn":
            with contextlib.suppress(Exception):  # It matters only if a factory uses it.
                specs.append(cloudpickle.dumps(spec))
    return specs


@dataclasses.dataclass
class Reply:
    """What a request gave. Rows count from the worker's first.

    Attributes:
        columns: What shared memory does not hold. The current frame's names start "frame.".
    """

    value: Any = None
    failure: Failure | None = None
    columns: dict[str, np.ndarray] | None = None
    schemas: dict[int, Any] | None = None
    infos: dict[int, Any] | None = None
    final_infos: dict[int, Any] | None = None
    final_objects: dict[int, Any] | None = None


def result_columns(buffers: Buffers, objects_only: bool) -> dict[str, np.ndarray]:
    """The columns that a step writes, by a name that does not depend on the frame."""
    columns = {} if objects_only else {name: buffers.columns[name] for name in COLUMNS}
    for label, frame in (("frame", buffers.frame), ("final", buffers.final)):
        for group, leaves in enumerate(frame.leaves):
            for number, column in enumerate(leaves):
                if column.dtype.hasobject or not objects_only:
                    columns[f"{label}.{group}.{number}"] = column
    return columns


class Host:
    """Answers requests. A method returns a `Reply`, or None if shared memory says it all."""

    backend: Any = None
    _recipe: Recipe | None = None
    _slab: InfoSlab | None = None

    def build(self, recipe: Recipe, specs: list[bytes]) -> Reply:
        for spec in specs:
            with contextlib.suppress(Exception):
                found = pickle.loads(spec)
                gymnasium.registry[found.id] = found
        # A factory may import the package that registered these.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        self._recipe = recipe
        return Reply(recipe.build())

    def attach(self, columns: dict[str, np.ndarray] | None = None) -> None:
        assert self._recipe is not None
        self.backend = self._recipe.backend(columns)
        self._slab = None if columns is None else InfoSlab(columns)
        self._sends_columns = bool(result_columns(self.backend.buffers, columns is not None))

    def play(self, columns: list[Any], env_ids: list[int] | None) -> Reply | None:
        self.backend.play(columns, env_ids)
        return self.report(env_ids)

    def reset(self, mode: int, env_ids: np.ndarray, seeds: Any, options: Any) -> Reply | None:
        self.backend.mode = mode
        self.backend.reset(env_ids, seeds, options)
        return self.report(None)

    def invoke(self, method: str, arguments: Any, keywords: Any) -> Reply:
        return Reply(getattr(self.backend, method)(*arguments, **keywords))

    def run(self, function: Any, env_ids: range) -> Reply:
        value = function(self.backend, env_ids)
        return dataclasses.replace(self.report(None) or Reply(), value=value)

    def close(self) -> None:
        if closing := self.backend or self._recipe:
            closing.close()

    def report(self, env_ids: list[int] | None) -> Reply | None:
        backend, buffers = self.backend, self.backend.buffers
        if self._slab is None:
            packed: Any = None, {row: info for row, info in enumerate(backend.row_infos()) if info}
            final = backend.row_final_infos()
        else:
            rows = None if env_ids is None else backend.definition.rows_of(env_ids).tolist()
            packed, final = self._slab.pack(buffers.infos, rows), buffers.final_infos
        if not (packed or self._sends_columns or buffers.final_objects or any(final.values())):
            return None
        columns = result_columns(buffers, self._slab is not None)
        return Reply(None, None, columns, *(packed or (None, None)), final, buffers.final_objects)
