"""The interfaces that an environment implements. The engine owns the memory; the env writes."""

import abc
import inspect
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
from gymnasium.utils import seeding

from vecconn.core.arguments import unknown_name
from vecconn.core.definition import SINGLE_AGENT, Agents, InteractionDefinition
from vecconn.environment.fields import (
    UNSET,
    Array,
    Field,
    Scalar,
    Shared,
    collect_fields,
    options_of,
)
from vecconn.environment.options import parse_options

Class = TypeVar("Class", bound=type)
_NOTING = threading.RLock()


class _EnvironmentType(abc.ABCMeta):
    """Sets the options before `__init__` runs, so that it need not pass them on."""

    def __call__(cls: Any, *args: Any, **keywords: Any) -> Any:
        env = cls.__new__(cls)
        for name, field in cls._fields.items():
            if isinstance(field, Scalar) and (value := field.start(cls)) is not UNSET:
                vars(env)[name] = value
        if cls._compiled:
            vars(env)["_arguments"] = (*args, *keywords.values())
        keywords = {cls.option_aliases.get(name, name): value for name, value in keywords.items()}
        for name in [name for name in keywords if name not in cls._parameters]:
            if name == "render_mode":
                env.render_mode = keywords.pop(name)
            elif name in cls._options:
                vars(env)[name] = cls._options[name].parse(keywords.pop(name))
            elif not cls._takes_any:
                known = [*cls._options, *cls._parameters]
                raise TypeError(unknown_name(f"{cls.__name__} option", name, known))
        with _noting_reads(env):
            env.__init__(*args, **keywords)
        return env


class Environment(metaclass=_EnvironmentType):
    """What single-agent and multi-agent environments share.

    An annotated field with a default is an option; one without is state, which starts at zero.

    Attributes:
        metadata: As in Gymnasium, with `render_modes` and `render_fps`.
        max_episode_steps: The time limit that applies unless the caller gives another.
        reset_options: If set, `reset(options=)` ignores every other name.
        option_aliases: Other names of option fields, which options and old snapshots may use.
    """

    _vecconn_interface = True
    _compiled: ClassVar[bool] = False
    _fields: ClassVar[dict[str, Field]] = {}
    _options: ClassVar[dict[str, Scalar | Shared]] = {}
    _parameters: ClassVar[tuple[str, ...]] = ()
    _takes_any: ClassVar[bool] = False

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}
    max_episode_steps: ClassVar[int | None] = None
    reset_options: ClassVar[tuple[str, ...] | None] = None
    option_aliases: ClassVar[Mapping[str, str]] = {}
    render_mode: str | None = None

    _agents: Agents | None = None
    # What the env was made with. Other envs have the same objects.
    _arguments: tuple[Any, ...] = ()
    _structural: frozenset[str] = frozenset()
    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls._fields = collect_fields(cls)
        cls._options = options_of(cls._fields)
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        cls._parameters = tuple(each.name for each in parameters if each.kind in named)
        cls._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def __init__(self) -> None:
        """Runs after the keyword options are set."""

    @property
    def np_random(self) -> Any:
        """This env's own `np.random.Generator`."""
        if self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random()
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1

    @property
    def np_random_seed(self) -> int | None:
        """The seed of `np_random`; -1 if it was assigned."""
        self.np_random  # noqa: B018
        return self._np_random_seed

    def seed(self, seed: int) -> None:
        """Seed `np_random` as Gymnasium does."""
        generator, was_assigned = self._np_random, self._np_random_seed == -1
        self._np_random, self._np_random_seed = seeding.np_random(seed)
        if self._compiled and generator is not None and not was_assigned:
            # Compiled code has one generator an env, which its objects may keep.
            generator.bit_generator.state = self._np_random.bit_generator.state
            self._np_random = generator

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Set option fields, converting strings. Nothing is set unless all are valid."""
        for name, value in parse_options(self, options).items():
            setattr(self, name, value)

    def render(self) -> Any:
        """A picture of the current state, in `render_mode`. Always runs as plain Python."""
        raise NotImplementedError(f"{type(self).__name__} has no `render` method.")

    def close(self) -> None:
        """Release what the env holds."""


class SingleAgentEnvironment(Environment):
    """An environment with one agent."""

    _vecconn_interface = True

    @abc.abstractmethod
    def initialize(self) -> InteractionDefinition:
        """Return the observation and action space."""

    @abc.abstractmethod
    def reset(self, out: Any) -> None:
        """Write `out.observation`, and optionally `out.info`."""

    @abc.abstractmethod
    def step(self, action: Any, out: Any) -> None:
        """Write `out.observation` whole, and any of `reward`, `terminated`, `truncated`, `info`."""


class MultiAgentEnvironment(Environment):
    """An environment with several agents, reached by name or by position.

    Every agent starts an episode present. `out[agent].present = False` in `reset` keeps it out,
    and setting it to True in `step` lets it join. The episode is over when nobody is left.
    """

    _vecconn_interface = True

    @abc.abstractmethod
    def initialize(self) -> Mapping[str, InteractionDefinition]:
        """Return the spaces by agent name."""

    @abc.abstractmethod
    def reset(self, out: Any) -> None:
        """Write `out[agent].observation` for every agent that is present."""

    @abc.abstractmethod
    def step(self, actions: Any, out: Any) -> None:
        """Write `out[agent]` for every agent that is present."""


class SingleAgentView(MultiAgentEnvironment):
    """A single-agent env as a multi-agent env whose one agent is named "SingleAgent"."""

    def __init__(self, env: SingleAgentEnvironment) -> None:
        self.env = env

    def initialize(self) -> Agents:
        return agents_of(self.env)

    def reset(self, out: Any) -> None:
        self.env.reset(out[0])

    def step(self, actions: Any, out: Any) -> None:
        self.env.step(actions[0], out[0])

    def seed(self, seed: int) -> None:
        self.env.seed(seed)

    def set_options(self, options: Mapping[str, Any]) -> None:
        self.env.set_options(options)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


@contextmanager
def _noting_reads(env: Any) -> Iterator[None]:
    """Mark the options that a compiled class reads meanwhile as structural."""
    cls: Any = type(env)
    if not cls._compiled:
        yield
        return
    read = set()

    def note(self: Any, name: str) -> Any:
        if self is env:
            read.add(name)
        return object.__getattribute__(self, name)

    with _NOTING:
        outer = vars(cls).get("__getattribute__")
        cls.__getattribute__ = note
        try:
            yield
        finally:
            if outer is None:
                del cls.__getattribute__
            else:
                cls.__getattribute__ = outer
    scalars = {name: field for name, field in cls._options.items() if isinstance(field, Scalar)}
    env._structural |= {n for n, field in scalars.items() if n in read or field.dtype is None}


def agents_of(env: Any) -> Agents:
    """Initialise an env, once, and return its spaces by agent name."""
    if env._agents is None:
        with _noting_reads(env):
            found = env.initialize()
            for field in env._fields.values():
                if isinstance(field, Array):
                    for size in (field.name, *field.shape):
                        if isinstance(size, str):
                            getattr(env, size)
        agents = {SINGLE_AGENT: found} if isinstance(env, SingleAgentEnvironment) else found
        if not isinstance(agents, Mapping) or not all(
            isinstance(agent, InteractionDefinition) for agent in agents.values()
        ):
            raise TypeError(
                f"{type(env).__name__}.initialize returned {found!r}. Return an "
                "InteractionDefinition, or a dict of them by name if there are several agents."
            )
        env._agents = dict(agents)
    return env._agents


def option_fields(env: Environment) -> dict[str, str]:
    """By the name of each option, the field that holds it."""
    return {name: name for name in env._options} | dict(env.option_aliases)


def has_own_set_options(env: Environment) -> bool:
    return type(env).set_options is not Environment.set_options


def _set_typed(env: Any, name: str, value: Any) -> None:
    field = env._fields.get(name)
    if isinstance(field, Array):
        vars(env)[name] = field.coerce(value, getattr(env, name).shape)
    elif field is None:
        object.__setattr__(env, name, value)
    else:
        vars(env)[name] = field.coerce(value)


def compiled(cls: Class) -> Class:
    """Mark an environment class for compilation into a SIMD batch kernel.

    The class stays ordinary Python, and runs as such under `"sync"`. Its fields keep their
    declared types there too, so that both ways compute the same. Subclasses inherit the mark.
    """
    if not (isinstance(cls, type) and issubclass(cls, Environment)):
        raise TypeError(
            f"@vecconn.compiled needs a subclass of SingleAgentEnvironment or "
            f"MultiAgentEnvironment, got {cls!r}."
        )
    cls._compiled = True
    cls.__setattr__ = _set_typed  # type: ignore[method-assign]
    return cls
