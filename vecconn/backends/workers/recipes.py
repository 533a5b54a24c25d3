"""How a worker builds its share of the envs."""

import abc
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.serial import Description, SerialBackend, build_adapters, describe
from vecconn.core.buffers import Buffers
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


class CompiledRecipe(abc.ABC):
    """How to build a compiled batch. The compiler is imported only then."""

    num_envs: int

    @abc.abstractmethod
    def share(self, env_ids: range) -> "CompiledRecipe": ...

    @abc.abstractmethod
    def compile(self, threads: int | None) -> Backend: ...

    def build(self) -> tuple[Description, list[int]]:
        self._backend = backend = self.compile(1)
        agents = backend.definition.distinct[0]
        return Description([agents], dict(backend.metadata), backend.render_mode, True), []

    def backend(self, columns: dict[str, np.ndarray] | None) -> Backend:
        return self._backend

    def close(self) -> None:  # noqa: B027
        pass


@dataclasses.dataclass
class NativeRecipe(CompiledRecipe):
    """For a `@vecconn.compiled` class."""

    make: Callable[[], Any]
    per_env: dict[str, Any]
    num_envs: int
    time_limit: int | None
    first_id: int = 0

    def share(self, env_ids: range) -> "NativeRecipe":
        per_env = {
            name: values[env_ids.start : env_ids.stop] for name, values in self.per_env.items()
        }
        return NativeRecipe(self.make, per_env, len(env_ids), self.time_limit, env_ids.start)

    def compile(self, threads: int | None) -> Backend:
        from vecconn.backends.compiled.backend import CompiledBackend

        return CompiledBackend(
            self.make(), self.num_envs, self.time_limit, threads, self.per_env, self.first_id
        )


class GymnasiumRecipe(CompiledRecipe):
    """For Gymnasium's envs as they are."""

    def __init__(
        self, factories: list[Callable[[], object]], time_limit: int | None, first_id: int = 0
    ) -> None:
        self.factories, self.time_limit, self.first_id = factories, time_limit, first_id
        self.num_envs = len(factories)

    def share(self, env_ids: range) -> "GymnasiumRecipe":
        factories = self.factories[env_ids.start : env_ids.stop]
        return GymnasiumRecipe(factories, self.time_limit, env_ids.start)

    def compile(self, threads: int | None) -> Backend:
        from vecconn.backends.compiled.unchanged.backend import GymnasiumBackend
        from vecconn.backends.compiled.unchanged.construction import Construction

        construction = Construction(self.factories, self.first_id)
        with contextlib.ExitStack() as failing:
            failing.callback(construction.abandon)
            backend = GymnasiumBackend(
                construction, self.num_envs, self.time_limit, threads, self.first_id
            )
            failing.pop_all()
        return backend


Recipe = PythonRecipe | CompiledRecipe
