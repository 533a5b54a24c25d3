"""What an environment class declares, and the columns that its spaces need. No code is read."""

import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from vecconn.compiler.components import Components
from vecconn.compiler.errors import CompileError
from vecconn.compiler.mujoco import parts
from vecconn.compiler.schema import tape
from vecconn.core.buffers import COLUMNS, PER_ENV
from vecconn.core.definition import Agents, TrainingDefinition
from vecconn.core.seeding import STREAM_WORDS
from vecconn.core.spaces import OBJECT, children, leaves_of
from vecconn.environment import base
from vecconn.environment.fields import STATE, Array, Scalar, Shared

# "state" is read and written; "input" is only read; "output" is only written; "cleared" is an
# output that starts at zero; "memory" is never copied; "uniform" is one word for all envs.
Role = typing.Literal["state", "input", "output", "cleared", "memory", "uniform"]
STREAM_SLOT = "self.np_random.0"
# A Gymnasium env's `step` and `reset` each have their own tapes.
STEP, RESET = "step", "reset"


class Column(NamedTuple):
    """One array that the kernel reaches.

    Attributes:
        shape: Of one env's entry.
        slot: Where the code finds the entry's address, or with `by_value` its only item.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    role: Role
    slot: str
    by_value: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stride(self) -> int:
        """The bytes from one env's entry to the next."""
        return self.size * self.dtype.itemsize


class Leaf(NamedTuple):
    """A part of a space that has a column. `shape` is that of one agent's value."""

    column: str
    shape: tuple[int, ...]
    element: type


class Branch(NamedTuple):
    """A Dict or Tuple space."""

    label: str
    is_dict: bool
    keys: tuple[str | int, ...]
    parts: tuple["Branch | Leaf", ...]


class Info(NamedTuple):
    key: str
    values: Leaf
    marks: Leaf


class Interface(NamedTuple):
    """All that the code around `step` and `reset` needs to know, as one constant."""

    agents: tuple[str, ...]
    multi_agent: bool
    observation: Branch | Leaf
    action: Branch | Leaf
    observations: tuple[Leaf, ...]
    infos: tuple[Info, ...]
    numpy_actions: bool


class Declared(NamedTuple):
    """A field that keeps its dtype. It is a number if it has no shape."""

    dtype: np.dtype[np.generic]
    shape: tuple[int, ...] | None = None


class Variation(NamedTuple):
    """What Python code has done to the envs' attributes, which the kernel must allow for.

    Attributes:
        samples: For attributes that may differ between envs, values that they must be able to hold.
        aliased: The attributes that share objects with others, and so must be on the heap.
        first_samples: The same as `samples`, for the time before an env's first reset.
    """

    samples: Mapping[str, Sequence[object]] = {}
    aliased: frozenset[str] = frozenset()
    first_samples: Mapping[str, Sequence[object]] = {}


def final_name(column: str) -> str:
    return f"final.{column}"


def tape_name(moment: str, what: str) -> str:
    return f"{moment} tape of {what}"


class Plan:
    """The interface of a kernel: the columns that some spaces need.

    Attributes:
        observations: The columns of the observation's leaves, but for those that hold objects.
        per_env: The columns for an env's seeds and the like, which `Buffers` does not have.
        typed: The attributes that keep a declared dtype.
        shared: The arrays that all envs read, with their dtypes and numbers of axes.
        structural: The options that cannot change.
        untyped: Declared state that is no number and no array. Its type comes from the code.
    """

    numpy_actions = False

    def __init__(self, title: str, components: Components, agents: Agents) -> None:
        self.title, self.components, self.agents = title, components, agents
        self.typed: dict[str, Declared] = {}
        self.shared: dict[str, tuple[np.dtype[np.generic], int]] = {}
        self.structural: set[str] = set()
        self.untyped: list[str] = []
        definition = TrainingDefinition([self.agents])
        if len(definition.groups) > 1:
            raise self._refuse("its agents have different spaces; give them the same ones")
        self.columns: dict[str, Column] = {}
        group = definition.group
        # Observations come first: the kernel swaps their addresses at each step.
        observation = self._tree("observation", group.observation_space, "output")
        self.observations = list(self.columns.values())
        action = self._tree("action", group.action_space, "input")
        self.action_leaves = group.action_leaves
        self.actions = list(self.columns.values())[len(self.observations) :]
        infos = self._infos(next(iter(self.agents.values())).info_space or {})
        self.infos = [self.columns[leaf.column] for info in infos for leaf in info[1:]]
        self.finals = {
            column: self._add(final_name(column.name), column.shape, column.dtype, "memory")
            for column in [*self.observations, *self.infos]
        }
        for name, dtype in (COLUMNS | {"flagged": np.bool_}).items():
            is_per_env = name in PER_ENV or name == "flagged"
            self._add(name, (1 if is_per_env else len(self.agents),), np.dtype(dtype), "state")
        streams = Column("streams", (STREAM_WORDS,), np.dtype(np.uint64), "memory", STREAM_SLOT)
        self.columns["streams"] = streams
        seeds = self._add("seeds", (), np.dtype(np.uint64), "memory")
        self.per_env = [streams, seeds, self._add("is_seeded", (), np.dtype(np.bool_), "memory")]
        leaves = tuple(Leaf(c.name, c.shape[1:], c.dtype.type) for c in self.observations)
        is_multi_agent = isinstance(components.root, base.MultiAgentEnvironment)
        self.interface = Interface(
            definition.agents,
            is_multi_agent,
            observation,
            action,
            leaves,
            infos,
            self.numpy_actions,
        )

    @property
    def key(self) -> str:
        """All of the plan that a kernel depends on."""
        bounds = [np.asarray(leaf.integer_range()).tolist() for leaf in self.action_leaves]
        return repr((self.interface, bounds, self.typed, self.shared, sorted(self.structural)))

    def _refuse(self, reason: str) -> CompileError:
        return CompileError(
            f"{self.title} cannot be compiled: {reason}, or use vectorization_mode='sync'."
        )

    def _checked(self, name: str, dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
        if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
            raise self._refuse(f"`{name}` holds {dtype}; use bools, integers, float32 or float64")
        return np.dtype(dtype.str)

    def _add(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype[np.generic], role: Role
    ) -> Column:
        self.columns[name] = Column(
            name, tuple(map(int, shape)), self._checked(name, dtype), role, name
        )
        return self.columns[name]

    def _leaf(self, name: str, space: spaces.Space[object], role: Role) -> Leaf:
        (leaf,) = leaves_of(space)
        if leaf.dtype is OBJECT:
            raise self._refuse(f"{name} is a {space}; use spaces of a fixed size")
        column = self._add(name, (len(self.agents), *leaf.shape), leaf.dtype, role)
        return Leaf(name, column.shape[1:], column.dtype.type)

    def _tree(self, name: str, space: spaces.Space[object], role: Role) -> Branch | Leaf:
        inner = children(space)
        if inner is None:
            return self._leaf(name, space, role)
        trees = tuple(self._tree(f"{name}[{key!r}]", part, role) for key, part in inner.items())
        return Branch(name, isinstance(space, spaces.Dict), tuple(inner), trees)

    def _infos(self, declared: Mapping[str, spaces.Space[object]]) -> tuple[Info, ...]:
        found = []
        for key, space in declared.items():
            if children(space) is not None:
                raise self._refuse(f"the info {key!r} is nested; declare each part by itself")
            values = self._leaf(f"info[{key!r}]", space, "cleared")
            marks = self._add(
                f"{values.column}.mask", (len(self.agents),), np.dtype(bool), "cleared"
            )
            found.append(Info(key, values, Leaf(marks.name, (), np.bool_)))
        return tuple(found)


class NativePlan(Plan):
    """For a `@vecconn.compiled` class, with one choice of its structural options."""

    def __init__(self, env: base.Environment) -> None:
        self.env, agents = env, base.agents_of(env)
        super().__init__(type(env).__name__, Components({"": env}, env._arguments), agents)
        if type(env).seed is not base.Environment.seed:
            raise self._refuse("it overrides `seed`; draw from `self.np_random` in `reset`")
        for name, field in env._fields.items():
            match field:
                case Array():
                    shape = getattr(env, name).shape
                    self.typed[name] = Declared(self._checked(f"self.{name}", field.dtype), shape)
                case Shared() if name in vars(env):
                    self.shared[name] = self._checked(f"self.{name}", field.dtype), field.ndim
                case Scalar(dtype=np.dtype() as dtype) if name not in env._structural:
                    self.typed[name] = Declared(self._checked(f"self.{name}", dtype))
                case Scalar(dtype=np.dtype()):
                    self.structural.add(name)
                case Scalar() if field.default is STATE:
                    self.untyped.append(name)


class GymnasiumPlan(Plan):
    """For a `gymnasium.Env` as it is.

    Args:
        sample_resets: Gives the values that `reset`, run as Python, leaves in the attributes that
            it changes. It is told why `reset` does not compile.

    Attributes:
        objects: The names of the observation's leaves that hold objects, such as text.
    """

    numpy_actions = True

    def __init__(
        self,
        title: str,
        components: Components,
        agents: Agents,
        sample_resets: Callable[[CompileError], Mapping[str, Sequence[object]]],
    ) -> None:
        self.objects: list[str] = []
        self.sample_resets = sample_resets
        super().__init__(title, components, agents)
        self.per_env.append(self._add("was_reset", (), np.dtype(np.bool_), "memory"))
        if owners := parts.owners_among(parts.parts_among(components.objects)):
            self.per_env.append(
                self._add(parts.ADDRESSES, (len(owners),), np.dtype(np.int64), "memory")
            )
        for what in ["info", *self.objects]:
            for moment in (STEP, RESET):
                name = tape_name(moment, what)
                header = self._add(name, (tape.HEADER_WORDS,), np.dtype(np.int64), "memory")
                self.per_env.append(header)

    def _leaf(self, name: str, space: spaces.Space[object], role: Role) -> Leaf:
        if role == "output" and leaves_of(space)[0].dtype is OBJECT:
            self.objects.append(name)
            return Leaf(name, (), object)
        return super()._leaf(name, space, role)
