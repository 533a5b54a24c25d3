"""How to build a batch, or a worker's share of one, in whichever process it is to run."""

import abc
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from vecconn.backends.base import Traits
from vecconn.backends.protocols import LocalBackend
from vecconn.backends.serial import SerialBackend, build_adapters, traits_of
from vecconn.core.buffers import Buffers
from vecconn.core.definition import Agents, TrainingDefinition
from vecconn.environment.adapters import environment_types


class Built(NamedTuple):
    """What a worker reports of its envs.

    Attributes:
        environments: The agents of each env, or of just one if all are alike.
        reused: The parent's `id`s of the envs that a factory returned, and did not build.
    """

    environments: list[Agents]
    traits: Traits
    reused: list[int]


class PythonSpec:
    """How to build Python envs. `total` is the whole batch's size, if all share one machine."""

    def __init__(
        self, factories: list[Any], time_limit: int | None, first_id: int = 0, total: int = 0
    ) -> None:
        self.factories, self.time_limit, self.first_id = factories, time_limit, first_id
        self.total = total
        self.num_envs = len(factories)
        # Workers hold copies, so an env that several factories return is known by its id here.
        distinct = {id(factory): factory for factory in factories}.values()
        self._captured = {id(env): env for each in distinct for env in _captured_envs(each)}

    def share(self, env_ids: range) -> "PythonSpec":
        return PythonSpec(
            self.factories[env_ids.start : env_ids.stop], self.time_limit, env_ids.start, self.total
        )

    def build(self) -> Built:
        self._adapters = build_adapters(self.factories, self.first_id, self.total)
        built = {id(getattr(each.env, "unwrapped", each.env)) for each in self._adapters}
        reused = [key for key, env in self._captured.items() if id(env) in built]
        return Built([each.agents for each in self._adapters], traits_of(self._adapters), reused)

    def backend(self, columns: dict[str, np.ndarray] | None) -> LocalBackend:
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


class CompiledSpec(abc.ABC):
    """How to build a compiled batch. The compiler is imported only then."""

    num_envs: int

    @abc.abstractmethod
    def share(self, env_ids: range) -> "CompiledSpec": ...

    @abc.abstractmethod
    def compile(self, threads: int | None) -> LocalBackend: ...

    def build(self) -> Built:
        self._backend = backend = self.compile(1)
        traits = backend.traits._replace(metadata=dict(backend.traits.metadata))
        return Built(backend.buffers.definition.distinct, traits, [])

    def backend(self, columns: dict[str, np.ndarray] | None) -> LocalBackend:
        return self._backend

    def close(self) -> None:  # noqa: B027
        pass


@dataclasses.dataclass
class NativeSpec(CompiledSpec):
    """For a `@vecconn.compiled` class."""

    make: Callable[[], Any]
    per_env: dict[str, Any]
    num_envs: int
    time_limit: int | None
    first_id: int = 0

    def share(self, env_ids: range) -> "NativeSpec":
        per_env = {
            name: values[env_ids.start : env_ids.stop] for name, values in self.per_env.items()
        }
        return NativeSpec(self.make, per_env, len(env_ids), self.time_limit, env_ids.start)

    def compile(self, threads: int | None) -> LocalBackend:
        from vecconn.backends.compiled.backend import CompiledBackend

        return CompiledBackend(
            self.make(), self.num_envs, self.time_limit, threads, self.per_env, self.first_id
        )


class GymnasiumSpec(CompiledSpec):
    """For Gymnasium's envs as they are."""

    def __init__(
        self, factories: list[Callable[[], object]], time_limit: int | None, first_id: int = 0
    ) -> None:
        self.factories, self.time_limit, self.first_id = factories, time_limit, first_id
        self.num_envs = len(factories)

    def share(self, env_ids: range) -> "GymnasiumSpec":
        factories = self.factories[env_ids.start : env_ids.stop]
        return GymnasiumSpec(factories, self.time_limit, env_ids.start)

    def compile(self, threads: int | None) -> LocalBackend:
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


BatchSpec = PythonSpec | CompiledSpec
