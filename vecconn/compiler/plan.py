"""The columns that a compiled env needs, and the names under which its code reaches them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.compiler.errors import CompileError
from vecconn.compiler.fingerprint import Fingerprint
from vecconn.core.buffers import COLUMNS, PER_ENV
from vecconn.core.definition import TrainingDefinition
from vecconn.core.seeding import STREAM_WORDS
from vecconn.core.spaces import OBJECT, Leaf, children, leaves_of
from vecconn.environment import base
from vecconn.environment.fields import STATE, Array, Scalar

# A column up to this size per env is copied to the stack, where LLVM turns it into registers.
STAGED_ITEMS = 32


@dataclasses.dataclass(frozen=True)
class Column:
    """One array that the kernel reaches.

    Attributes:
        shape: Of one env's entry. Shared data has -1 for each size, found in `<name>.shape`.
        role: "state" is read and written; "input" is only read; "output" is only written;
            "cleared" is an output that starts at zero; "scratch" starts at zero and has no array;
            "whole" is one entry for all envs; "stream" is a random stream.
        by_agent: Whether the first axis of `shape` is the agent.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    role: str
    by_agent: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stride(self) -> int:
        """The bytes from one env's entry to the next."""
        return 0 if self.role in ("whole", "scratch") else self.size * self.dtype.itemsize

    @property
    def staged(self) -> bool:
        return self.role != "stream" and -1 not in self.shape and self.size <= STAGED_ITEMS


@dataclasses.dataclass(eq=False)
class Node:
    """An object that compiled code sees, such as `self`, `out` or a Dict observation.

    Attributes:
        members: Columns and nodes, by attribute name or by key.
        owner: The Python object that has the methods and constants, if any.
        agents: If set, the node is indexed by agent, and `members[0]` is what that gives.
        marks: For infos: the column to set when a key is written.
    """

    label: str
    members: dict[Any, "Column | Node"]
    owner: Any = None
    agents: tuple[str, ...] = ()
    marks: dict[Any, Column] = dataclasses.field(default_factory=dict)


class Plan:
    """The layout of one environment class, for one choice of its structural options."""

    def __init__(self, env: base.Environment) -> None:
        self.env, self.title = env, type(env).__name__
        self.agents = base.agents_of(env)
        definition = TrainingDefinition([self.agents])
        self.multi_agent = isinstance(env, base.MultiAgentEnvironment)
        if len(definition.groups) > 1:
            raise self._refuse("its agents have different spaces; give them the same ones")
        if type(env).seed is not base.Environment.seed:
            raise self._refuse("it overrides `seed`; draw from `self.np_random` in `reset`")
        self.columns: dict[str, Column] = {}
        self._nesting: list[Any] = []
        group = definition.group
        # Observations come first: the kernel swaps their addresses at each step.
        observation = self._tree("observation", group.observation_space, "output")
        self.observations = list(self.columns.values())
        action = self._tree("action", group.action_space, "input")
        self.action_leaves = group.action_leaves
        self.actions = list(self.columns.values())[len(self.observations) :]
        info = self._infos(next(iter(self.agents.values())).info_space or {})
        self.finals = {
            column: self._add(f"final.{column.name}", column.shape, column.dtype, "state", True)
            for column in [*self.observations, *self.infos]
        }
        slot: dict[Any, Column | Node] = {"observation": observation, "info": info}
        for name in ("reward", "terminated", "truncated", "present"):
            dtype = np.float64 if name == "reward" else np.bool_
            slot[name] = self._per_agent(f"out.{name}", (), dtype, "scratch")
        names = definition.agents
        self.roots = (
            self._fields(),
            Node("actions", {0: action}, agents=names),
            Node("out", {0: Node("out", slot)}, agents=names),
            self._table(),
        )
        layout = [(c.name, c.shape, c.dtype.str, c.role) for c in self.columns.values()]
        interface = self._nesting, names, self.multi_agent, self._bounds()
        self.key = f"{self.fingerprint.digest}{layout}{interface}"

    def _refuse(self, reason: str) -> CompileError:
        return CompileError(
            f"{self.title} cannot be compiled: {reason}, or use vectorization_mode='sync'."
        )

    def _bounds(self) -> list[Any]:
        return [np.asarray(leaf.integer_range()).tolist() for leaf in self.action_leaves]

    def _add(self, name: str, shape: Any, dtype: Any, role: str, by_agent: bool = False) -> Column:
        dtype = np.dtype(dtype)
        if dtype.kind not in "biuf" or dtype == np.float16:
            raise self._refuse(f"`{name}` holds {dtype}; use bools, integers, float32 or float64")
        self.columns[name] = Column(name, tuple(map(int, shape)), dtype, role, by_agent)
        return self.columns[name]

    def _per_agent(self, name: str, shape: tuple[int, ...], dtype: Any, role: str) -> Column:
        return self._add(name, (len(self.agents), *shape), dtype, role, True)

    def _leaf(self, name: str, leaf: Leaf, role: str) -> Column:
        if leaf.dtype is OBJECT:
            raise self._refuse(f"{name} is a {leaf.space}; use spaces of a fixed size")
        return self._per_agent(name, leaf.shape, leaf.dtype, role)

    def _tree(self, name: str, space: spaces.Space[Any], role: str) -> Column | Node:
        parts = children(space)
        if parts is None:
            return self._leaf(name, leaves_of(space)[0], role)
        self._nesting.append((name, list(parts)))
        members = {key: self._tree(f"{name}[{key!r}]", part, role) for key, part in parts.items()}
        return Node(name, members)

    def _infos(self, declared: Mapping[str, spaces.Space[Any]]) -> Node:
        self.info = node = Node("out.info", {})
        self.infos: list[Column] = []
        for key, space in declared.items():
            if children(space) is not None:
                raise self._refuse(f"the info {key!r} is nested; declare each part by itself")
            value = self._leaf(f"info[{key!r}]", leaves_of(space)[0], "cleared")
            node.members[key] = value
            node.marks[key] = self._per_agent(f"{value.name}.mask", (), np.bool_, "cleared")
            self.infos += value, node.marks[key]
        return node

    def _fields(self) -> Node:
        env = self.env
        own = vars(env)
        scalars = {
            name: field
            for name, field in env._fields.items()
            if isinstance(field, Scalar) and field.dtype is not None and name not in env._structural
        }
        arrays = [name for name, field in env._fields.items() if isinstance(field, Array)]
        # Any other array that `__init__` or `initialize` left on the env is shared data too.
        data = [
            name
            for name, value in own.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and name not in arrays
        ]
        self.fingerprint = Fingerprint(env, {*scalars, *arrays, *data})
        self.fields: dict[str, Column] = {}
        for name, field in scalars.items():
            changes = field.default is STATE or name in self.fingerprint.stored
            role = "state" if changes else "input"
            self.fields[name] = self._add(f"self.{name}", (), field.dtype, role)
        for name in arrays:
            self.fields[name] = self._add(f"self.{name}", own[name].shape, own[name].dtype, "state")
        self.shared: dict[str, Column] = {}
        for name in data:
            ndim = own[name].ndim
            self.shared[name] = self._add(f"self.{name}", (-1,) * ndim, own[name].dtype, "whole")
            self._add(f"self.{name}.shape", (ndim,), np.int64, "whole")
        stream = self._add("streams", (STREAM_WORDS,), np.uint64, "stream")
        return Node("self", {**self.fields, **self.shared, "np_random": stream}, owner=env)

    def _table(self) -> Node:
        members: dict[Any, Column | Node] = {
            name: self._add(name, (1 if name in PER_ENV else len(self.agents),), dtype, "state")
            for name, dtype in COLUMNS.items()
        }
        members["flagged"] = self._add("flagged", (1,), np.bool_, "state")
        for name in ("mode", "time_limit", "command"):
            members[name] = self._add(name, (), np.int32, "whole")
        return Node("table", members)
