"""`out` in compiled code. It behaves as `environment.slot` does in plain Python."""

from typing import NoReturn

import numpy as np

from vecconn.compiler.launcher.plan import Branch, Interface, Leaf
from vecconn.compiler.library import boundary, dicts, registry, sequences
from vecconn.compiler.library.arrays import core, elementwise
from vecconn.compiler.library.primitives import (
    clear_items,
    column,
    fold,
    known,
    new_buffer,
    refuse,
)
from vecconn.compiler.library.registry import Buffer, Item, Value, struct, unchecked
from vecconn.core.arguments import unknown_name

_RESULTS = ("reward", "terminated", "truncated", "present")
_NO_DEFAULT = object()


@unchecked
def entry(leaf: Leaf, agent: int, name: str = "") -> Value:
    """One agent's array in a leaf's column, or in another of that shape."""
    memory = column(name or leaf.column, leaf.element)
    return core.Array(
        memory, agent * core.size_of(leaf.shape), leaf.shape, core.contiguous(leaf.shape)
    )


def _read(part: Branch | Leaf, agent: int) -> Value:
    return Parts(part, agent) if isinstance(part, Branch) else core.unwrapped(entry(part, agent))


def write_leaf(leaf: Leaf, agent: int, value: Value, label: str) -> None:
    stored = boundary.as_stored(value, label, leaf.element, leaf.shape)
    elementwise.assign(entry(leaf, agent), stored)


def part_of(branch: Branch, position: int, value: Value) -> Item:
    try:
        return value[branch.keys[position]]
    except (LookupError, TypeError):
        raise ValueError(f"The {branch.label} needs the parts {branch.keys}.") from None


def _write(part: Branch | Leaf, agent: int, value: Value) -> None:
    if isinstance(part, Leaf):
        write_leaf(part, agent, value, f"`out.{part.column}`")
        return
    for position in sequences.indices(len(part.keys)):
        _write(part.parts[position], agent, part_of(part, position, value))


@struct("branch")
class Parts:
    """A Dict or Tuple observation, whose parts can be assigned."""

    branch: Branch
    agent: int

    def __len__(self) -> int:
        return len(self.branch.keys)

    def visit(self, key: Value, action: Item) -> Item:
        keys = self.branch.keys
        for position in sequences.indices(len(keys)):
            if key == keys[position] or key == position - len(keys):
                return action(self.branch.parts[position])
        if known(key):
            refuse(f"`out.{self.branch.label}` has no part {key!r}.", f"It has {keys}.")
        raise KeyError(key)

    def __getitem__(self, key: Value) -> Value:
        return self.visit(key, lambda part: _read(part, self.agent))

    def __setitem__(self, key: Value, value: Item) -> None:
        self.visit(key, lambda part: _write(part, self.agent, value))


@struct("interface")
class Infos(dicts.Mapping):
    """`out.info`: a dict of the declared keys, whose values go straight into their columns."""

    interface: Interface
    agent: int

    def extent(self) -> int:
        return len(self.interface.infos)

    def visit(self, position: int, action: Item) -> Item:
        for each in sequences.indices(self.extent()):
            if position == each:
                return action(self.interface.infos[each])
        raise KeyError(position)

    def is_used(self, position: int) -> bool:
        return self.visit(position, lambda info: bool(entry(info.marks, self.agent).at(())))

    def __len__(self) -> int:
        return sum(self.is_used(position) for position in range(self.extent()))

    def position_of(self, key: Value) -> int:
        for position in sequences.indices(self.extent()):
            if key == self.interface.infos[position].key:
                return position
        return -1

    def find(self, key: Item) -> int:
        position = self.position_of(key)
        return position if position >= 0 and self.is_used(position) else -1

    def __getitem__(self, key: Item) -> Item:
        if self.find(key) < 0:
            raise KeyError(key)
        return self.value_at(self.position_of(key))

    def get(self, key: Item, default: Item = None) -> Item:
        return self[key] if key in self else default

    def key_at(self, position: int) -> Item:
        return self.visit(position, lambda info: info.key)

    def value_at(self, position: int) -> Item:
        return self.visit(position, lambda info: _shown(_read(info.values, self.agent)))

    def __setitem__(self, key: Value, value: Item) -> None:
        def write(info: Value) -> None:
            _write(info.values, self.agent, value)
            entry(info.marks, self.agent).put((), True)

        position = self.position_of(key)
        if known(position) and position < 0:
            refuse(
                f"the info {key!r} is not declared." if known(key) else "no info is declared.",
                "Add it to `info_space`, in the InteractionDefinition.",
            )
        if position < 0:
            raise KeyError(f"The info {key!r} is not in the env's `info_space`.")
        self.visit(position, write)

    def forget(self, info: Value) -> None:
        for leaf in (info.values, info.marks):
            array = entry(leaf, self.agent)
            clear_items(array.memory, array.offset, array.size)

    def clear(self) -> None:
        for info in self.interface.infos:
            self.forget(info)

    def pop(self, key: Item, default: Item = _NO_DEFAULT) -> Item:
        if key not in self and default is not _NO_DEFAULT:
            return default
        value = _detached(self[key])
        self.visit(self.position_of(key), self.forget)
        return value

    def __delitem__(self, key: Item) -> None:
        self.pop(key)

    def setdefault(self, key: Item, default: Item) -> Item:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, other: Value = (), /, **named: Item) -> None:
        dicts.copy_entries(other, self)
        dicts.copy_entries(named, self)

    def __ior__(self, other: Value) -> Value:
        self.update(other)
        return self

    def copy(self) -> Value:
        return {key: _detached(value) for key, value in self.items()}


registry.STANDS_FOR[Infos] = dict


def _shown(value: Value) -> Value:
    """Gymnasium batches Python's bools as bools, and NumPy's as objects."""
    return bool(value) if isinstance(value, np.bool_) else value


def _detached(value: Value) -> Value:
    return value.copy() if isinstance(value, np.ndarray) else value


@struct()
class Results:
    """Each agent's reward and flags, as the env gave them."""

    reward: Buffer
    terminated: Buffer
    truncated: Buffer
    present: Buffer


def new_results(agents: int) -> Results:
    results = Results(
        new_buffer(agents), new_buffer(agents), new_buffer(agents), new_buffer(agents)
    )
    for agent in range(agents):
        results.reward[agent], results.present[agent] = 0.0, True
        results.terminated[agent] = results.truncated[agent] = False
    return results


def _unknown(name: str) -> NoReturn:
    hint = fold(unknown_name, "part of `out`", name, (*_RESULTS, "observation", "info"))
    refuse("there is no such part.", hint)


@struct("interface")
class Slot:
    interface: Interface
    results: Results
    agent: int

    def __getattr__(self, name: str) -> Item:
        if name == "observation":
            return _read(self.interface.observation, self.agent)
        if name == "info":
            return Infos(self.interface, self.agent)
        return getattr(self.results, name)[self.agent] if name in _RESULTS else _unknown(name)

    def __setattr__(self, name: str, value: Item) -> None:
        if name == "observation":
            _write(self.interface.observation, self.agent, value)
        elif name == "info":
            _replace_info(Infos(self.interface, self.agent), value)
        elif name in _RESULTS:
            getattr(self.results, name)[self.agent] = value
        else:
            _unknown(name)


def _replace_info(infos: Value, entries: Value) -> None:
    if isinstance(entries, Infos) and entries.agent == infos.agent:  # After `out.info |= ...`.
        return
    if not isinstance(entries, dict):
        raise TypeError("`out.info` must be a dict.")
    # The new values may be views of the old ones.
    infos.update(entries)
    for info in infos.interface.infos:
        if info.key not in entries:
            infos.forget(info)


@struct("names")
class ByAgent(sequences.Sequence):
    """One value for each agent, reached by position or by name."""

    names: tuple[str, ...]
    value_of: Item
    family = list

    def __len__(self) -> int:
        return len(self.names)

    def item_at(self, position: int) -> Item:
        return self.value_of(position)

    def __getitem__(self, agent: Value) -> Item:
        if isinstance(agent, slice):
            return sequences.sliced(list, self, agent)
        if not isinstance(agent, str):
            return self.item_at(sequences.within(sequences.as_index(agent), len(self)))
        position = self.names.find(agent)  # type: ignore[attr-defined]
        if position < 0:
            raise KeyError(agent)
        return self.item_at(position)


registry.STANDS_FOR[ByAgent] = list
