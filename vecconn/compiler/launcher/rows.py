"""What a kernel does for one env. To `episodes`, that env is a batch of one."""

import numpy as np

from vecconn.compiler.launcher import control, slots
from vecconn.compiler.launcher.plan import Branch, Interface, Leaf, final_name
from vecconn.compiler.library import dicts, sequences
from vecconn.compiler.library.arrays import creation
from vecconn.compiler.library.builtins import as_real
from vecconn.compiler.library.primitives import (
    clear_items,
    column,
    copy_items,
    fold,
    joined,
    machine,
    read_slot,
    refuse,
)
from vecconn.compiler.library.registry import Item, Value, struct
from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS
from vecconn.environment.slot import RETURNED_RESULTS

_FEW_AGENTS = 8


@struct("interface")
class Columns:
    """The `columns` of `episodes`."""

    interface: Interface

    def __getattr__(self, name: str) -> Value:
        if name in ("mode", "time_limit"):
            return read_slot(name, np.int32)
        if name == "agents":
            return len(self.interface.agents)
        if name == "multi_agent":
            return self.interface.multi_agent
        return column(name, fold(_element_of, name))

    def leaves(self) -> tuple[Leaf, ...]:
        found = self.interface.observations
        for info in self.interface.infos:
            found = joined(found, (info.values, info.marks))
        return found

    def save_final(self, row: int) -> None:
        for leaf in self.leaves():
            _copy(_final(leaf, row), slots.entry(leaf, row))

    def repeat_final(self, row: int) -> None:
        for leaf in self.interface.observations:
            _copy(slots.entry(leaf, row), _final(leaf, row))

    def blank(self, row: int) -> None:
        for leaf in self.leaves():
            array = slots.entry(leaf, row)
            clear_items(array.memory, array.offset, array.size)


def _element_of(name: str) -> type:
    return COLUMNS.get(name, np.bool_)


def _final(leaf: Leaf, row: int) -> Value:
    return slots.entry(leaf, row, fold(final_name, leaf.column))


def _copy(target: Value, source: Value) -> None:
    copy_items(target.memory, target.offset, source.memory, source.offset, source.size)


def _action(interface: Interface, part: Branch | Leaf, agent: int) -> Value:
    """The env may keep or change its action, so arrays are copies."""
    if isinstance(part, Leaf):
        array = slots.entry(part, agent)
        if part.shape:
            return array.copy()
        return array.at(()) if interface.numpy_actions else creation.as_python(array.at(()))
    values: tuple[Item, ...] = ()
    for each in part.parts:
        values = joined(values, (_action(interface, each, agent),))
    if not part.is_dict:
        return values
    entries = dicts.fixed()
    for position in sequences.indices(len(values)):
        entries = {**entries, part.keys[position]: values[position]}
    return entries


def _actions(interface: Interface) -> Value:
    count = len(interface.agents)
    if count > _FEW_AGENTS:
        actions = sequences.with_room(list, count)
        for agent in range(count):
            actions.items[agent] = _action(interface, interface.action, agent)
    else:
        actions = ()
        for agent in sequences.indices(count):
            actions = joined(actions, (_action(interface, interface.action, agent),))
    return slots.ByAgent(interface.agents, actions.item_at)


def _out(interface: Interface, results: slots.Results) -> Value:
    if not interface.multi_agent:
        return slots.Slot(interface, results, 0)
    return slots.ByAgent(interface.agents, lambda agent: slots.Slot(interface, results, agent))


def _check_returned(returned: Value) -> None:
    if isinstance(returned, tuple):
        refuse("the env's `step` or `reset` returns a tuple.", RETURNED_RESULTS)


def _reward(given: Value) -> float:
    try:
        return as_real(given.item() if isinstance(given, np.ndarray) else given)
    except (TypeError, ValueError):
        raise ValueError("The reward must be a number.") from None


def step_row(env: Value, interface: Interface) -> None:
    columns, results = Columns(interface), slots.new_results(len(interface.agents))
    if interface.multi_agent:
        for agent in range(columns.agents):
            results.present[agent] = bool(columns.running[agent])
        if machine(bool, "likely", columns.playing[0]):
            _check_returned(env.step(_actions(interface), _out(interface, results)))
        for agent in range(columns.agents):
            columns.present[agent] = bool(results.present[agent])
    elif machine(bool, "likely", columns.running[0]):
        _check_returned(env.step(_action(interface, interface.action, 0), _out(interface, results)))
    for agent in range(columns.agents):
        columns.rewards[agent] = _reward(results.reward[agent])
        columns.terminated[agent] = bool(results.terminated[agent])
        columns.truncated[agent] = bool(results.truncated[agent])
    if interface.multi_agent:
        columns.flagged[0] = episodes.count_world_step(columns, 0)
    else:
        columns.flagged[0] = episodes.count_step(columns, 0)


def boundary_row(env: Value, interface: Interface) -> None:
    columns, tasks = Columns(interface), read_slot("tasks", int)
    is_due = bool(episodes.conclude(columns, 0)) if tasks & control.CONCLUDE else True
    columns.flagged[0] = is_due
    if not (is_due and tasks & control.RESTART):
        return
    results = slots.new_results(columns.agents)
    for agent in range(columns.agents):
        slots.Infos(interface, agent).clear()
    _check_returned(env.reset(_out(interface, results)))
    if interface.multi_agent:
        for agent in range(columns.agents):
            columns.present[agent] = bool(results.present[agent])
    episodes.begin(columns, 0)
