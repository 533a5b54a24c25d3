"""What an id, spec, class or factory stands for: a Python env, and perhaps a compiled one."""

import copy
import dataclasses
import difflib
import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from vecconn.core.arguments import unknown_name
from vecconn.environment.base import Environment, MultiAgentEnvironment
from vecconn.environment.fields import Scalar
from vecconn.factory.registry import ENTRY_POINTS
from vecconn.vector.single import to_gymnasium, to_pettingzoo

Wrappers = Sequence[Callable[[Any], Any]]


def built_in(name: str) -> type[Environment] | None:
    """A built-in env, by the name of its class or of the class that it is the twin of."""
    from vecconn.envs import OWN, TWINS

    twins = {original.partition(":")[2]: twin for original, twin in TWINS.items()}
    return (twins | {cls.__name__: cls for cls in OWN}).get(name)


def located(name: str) -> str:
    """A name that means the same env from any folder."""
    path, _, attribute = name.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{attribute}" if path.endswith(".py") else name


def _defined_in(path: Path, name: str) -> Any:
    """The file is imported as a script beside it would import it, so that workers can too."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Give an env as path/to/file.py:Class.")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ImportError(f"Another module is called {path.stem!r} already. Rename {path}.")
    if not callable(found := getattr(module, name, None)):
        defined = [n for n, each in vars(module).items() if callable(each)]
        raise ImportError(unknown_name(f"class or function in {path.name}", name, defined))
    return found


def find(name: Any) -> Any:
    """The spec, class or factory that a name stands for."""
    if isinstance(name, EnvSpec) or callable(name):
        return name
    if not isinstance(name, str):
        raise gymnasium.error.Error(
            f"Invalid id type: {type(name)}. Give an id, an EnvSpec, an environment class, or a "
            "factory that builds a new env on each call."
        )
    path, _, attribute = located(name).rpartition(":")
    if path.endswith(".py"):
        return _defined_in(Path(path), attribute)
    module, colon, attribute = name.partition(":")
    if colon and callable(found := getattr(importlib.import_module(module), attribute, None)):
        return found
    try:
        return registration._find_spec(name)
    except gymnasium.error.NameNotFound as error:
        close = difflib.get_close_matches(name, gymnasium.registry, 1)
        if close:  # Gymnasium looks only within one namespace.
            message = f"Environment `{name}` doesn't exist. Did you mean: `{close[0]}`?"
            raise type(error)(message) from None
        raise


@dataclasses.dataclass
class Target:
    """An env and its keywords.

    Attributes:
        source: A spec, a class or a factory.
        time_limit: None leaves the env's own; -1 removes it.
    """

    source: Any
    keywords: dict[str, Any]
    wrappers: Wrappers
    num_envs: int
    time_limit: int | None

    def __post_init__(self) -> None:
        self.spec = self.source if isinstance(self.source, EnvSpec) else None
        if self.spec is not None:
            self.keywords = copy.deepcopy(self.spec.kwargs) | self.keywords
            if self.time_limit is None:
                self.time_limit = self.spec.max_episode_steps
            entry = str(self.spec.entry_point)
            if entry.startswith(ENTRY_POINTS) and not self.spec.additional_wrappers:
                self.source = built_in(entry.removeprefix(ENTRY_POINTS))
        self.native = isinstance(self.source, type) and issubclass(self.source, Environment)
        if self.native:
            self.keywords.pop("disable_env_checker", None)

    @property
    def compiled_class(self) -> type[Environment] | None:
        if self.native:
            return self.source if self.source._compiled else None
        from vecconn.envs import TWINS

        entry = self.spec and self.spec.entry_point
        return TWINS.get(entry) if isinstance(entry, str) else None

    def obstacle(self) -> str | None:
        """Why no `@vecconn.compiled` class can stand for this, if none can."""
        cls = self.compiled_class
        if cls is None:
            return "it lacks @vecconn.compiled"
        if self.wrappers or (self.spec and self.spec.additional_wrappers):
            return "wrappers of single envs need Python envs; use vector wrappers"
        from vecconn.envs import Twin

        keywords = dict(self.keywords)
        keywords.pop("disable_env_checker", None)
        render_mode = keywords.pop("render_mode", None)
        if issubclass(cls, Twin) and not (
            render_mode in (None, *cls.metadata["render_modes"]) and cls.honours(keywords)
        ):
            return f"its twin cannot honour {self.keywords}"
        return None

    def listed_options(self, cls: type[Environment]) -> dict[str, Any]:
        """The numeric options that were given env by env."""
        return {
            name: value
            for name, value in self.keywords.items()
            if isinstance(field := cls._options.get(cls.option_aliases.get(name, name)), Scalar)
            and field.dtype is not None
            and np.ndim(value) == 1
        }

    def per_env(self, cls: type[Environment]) -> dict[str, Any]:
        """The same, checked."""
        found = self.listed_options(cls)
        for name, values in found.items():
            if len(values) != self.num_envs:
                raise ValueError(
                    f"`{name}` has {len(values)} values. Give one, or one for each of the "
                    f"{self.num_envs} envs."
                )
        return found

    def prototype(self) -> tuple[Callable[[], Environment], dict[str, Any]]:
        """A factory of the compiled class as env 0 has it, and the options that vary by env."""
        cls = self.compiled_class
        assert cls is not None
        varying = self.per_env(cls)
        keywords = self.keywords | {name: values[0] for name, values in varying.items()}
        keywords.pop("disable_env_checker", None)
        from vecconn.envs import Twin

        if self.spec is None or not issubclass(cls, Twin):
            return partial(cls, **keywords), varying
        limit = None if self.time_limit == -1 else self.time_limit
        spec = dataclasses.replace(self.spec, kwargs=self.keywords, max_episode_steps=limit)
        return partial(_twin, cls, keywords, spec), varying

    def factories(self) -> tuple[list[Callable[[], Any]], int | None]:
        """A factory for each Python env, and the time limit that the engine must apply."""
        if self.spec is not None and not self.native:
            if self.spec.entry_point is None:
                raise gymnasium.error.Error(
                    f"Cannot create vectorized environment for {self.spec.id} because it doesn't "
                    "have an entry point defined."
                )
            make = partial(gymnasium.make, self.spec, self.time_limit, **self.keywords)
            return [partial(_build, make, self.wrappers, None)] * self.num_envs, None
        varying = self.per_env(self.source) if self.native else {}
        makers = [
            partial(self.source, **self.keywords | {name: varying[name][env] for name in varying})
            for env in range(self.num_envs if varying else 1)
        ]
        makers *= self.num_envs // len(makers)
        if not self.wrappers:
            return list(makers), self.time_limit
        return [partial(_build, make, self.wrappers, self.time_limit) for make in makers], None


def _twin(cls: Callable[..., Any], keywords: dict[str, Any], spec: EnvSpec) -> Environment:
    twin = cls(**keywords)
    twin.record_spec(spec)
    return twin


def _build(make: Callable[[], Any], wrappers: Wrappers, time_limit: int | None) -> Any:
    """The time limit goes inside the wrappers, so that they see it."""
    env = make()
    if isinstance(env, MultiAgentEnvironment):
        env = to_pettingzoo(env, time_limit)
    elif isinstance(env, Environment):
        env = to_gymnasium(env, time_limit)
    elif isinstance(env, gymnasium.Env) and time_limit not in (None, -1):
        env = gymnasium.wrappers.TimeLimit(env, time_limit)
    elif time_limit not in (None, -1):
        raise ValueError("With `wrappers`, give a PettingZoo env its own limit, as `max_cycles`.")
    for wrapper in wrappers:
        env = wrapper(env)
    return env
