"""An env of a compiled batch as a real instance of its class, on which code runs as Python."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from vecconn.backends.compiled.state import BatchState, substituted
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.unchanged.prototype import Instance, Prototype
from vecconn.compiler.components import Holder, attributes_of
from vecconn.compiler.errors import CompileError
from vecconn.compiler.mujoco import parts
from vecconn.compiler.mujoco.parts import Parts
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.world import MISSING
from vecconn.core.objects import walk

if TYPE_CHECKING:
    from vecconn.backends.compiled.unchanged.simulations import Simulations

Result = TypeVar("Result")


class Copy:
    """A copy of the prototype, which can take on one env's attributes after another's."""

    def __init__(
        self, prototype: Prototype, is_thorough: bool = False, simulation: Parts | None = None
    ) -> None:
        self.components, copier = prototype.copy(is_thorough, simulation)
        self.stand_ins = {key: each.made for key, each in copier.copies.items()}
        self._ids = set(map(id, self.stand_ins.values()))
        self._first = attributes_of(self.components)
        self.tables: SetTables = {}

    @property
    def holder(self) -> Holder:
        holder = self.components[""]
        assert isinstance(holder, Holder)
        return holder

    def assign(self, values: Values) -> None:
        for name, value in values.items():
            path, _, attribute = name.rpartition(".")
            if value is not MISSING:
                object.__setattr__(self.components[path], attribute, value)
                continue
            with contextlib.suppress(AttributeError):
                object.__delattr__(self.components[path], attribute)

    def clear(self) -> None:
        """Give every attribute the object that it had at first."""
        now = attributes_of(self.components)
        self.assign(
            {
                name: self._first.get(name, MISSING)
                for name in now.keys() | self._first.keys()
                if now.get(name, MISSING) is not self._first.get(name, MISSING)
            }
        )

    def is_reached_by(self, value: object) -> bool:
        return any(id(each) in self._ids for each in walk([value], set()))

    def is_spoilt_by(self, changed: Values) -> bool:
        """Whether one of its own objects may have changed, given the constants that did."""
        return any(id(self._first.get(name)) in self._ids for name in changed)


class Instances:
    def __init__(
        self,
        prototype: Prototype,
        state: BatchState,
        is_thorough: bool = False,
        simulations: "Simulations | None" = None,
    ) -> None:
        self._simulations = simulations
        self._prototype, self._state, self._is_thorough = prototype, state, is_thorough
        self._spare: Copy | None = None

    def load(self, env: int, copy: Copy) -> None:
        """Give a copy that is as it was made the attributes of an env."""
        state, storage = self._state, self._state.storage
        unheld = state.unheld(env)
        reader = storage.reader(env, lambda each: copy.stand_ins.get(id(each), each))
        extras = state.extras_of(env)
        copy.assign(substituted(extras, copy.stand_ins, {}))
        copy.assign({n: storage.number_or_array(n, env) for n in storage.plain.keys() - unheld})
        copy.assign(storage.read(env, reader, [n for n in storage.structured if n not in unheld]))
        copy.tables = reader.tables

    def store(self, env: int, instance: Instance, tables: SetTables) -> Values:
        """Make an env hold the attributes of an instance. Returns those that were constants."""
        state = self._state
        held = state.storage.kernel.attributes.keys() - state.unheld(env)
        known = held | state.extras_of(env).keys()
        values = self._prototype.values_of(instance, known, tables)
        state.store(env, values, tables)
        return {name: value for name, value in values.items() if name not in known}

    def visit(
        self, env: int, action: Callable[[Holder], Result], may_change: bool = True
    ) -> Result:
        """As in plain Python, what an action has changed before it raises stays changed."""
        if self._simulations is not None:
            return self._visit_with_simulation(self._simulations, env, action, may_change)
        copy, self._spare = self._spare or Copy(self._prototype, self._is_thorough), None
        self.load(env, copy)
        try:
            result = action(copy.holder)
        finally:
            changed = self.store(env, copy.components, copy.tables) if may_change else {}
        # What the caller or the env now holds must not change when the next env is loaded.
        if not (copy.is_reached_by(result) or copy.is_spoilt_by(changed)):
            copy.clear()
            self._spare = copy
        return result

    def _visit_with_simulation(
        self,
        simulations: "Simulations",
        env: int,
        action: Callable[[Holder], Result],
        may_change: bool,
    ) -> Result:
        copy = Copy(self._prototype, self._is_thorough, simulations.lend(env, may_change))
        self.load(env, copy)
        results = []
        try:
            results.append(action(copy.holder))
        finally:
            if may_change:
                self.store_whole(env, copy.components, copy.tables, results)
        return results[0]

    def store_whole(
        self, env: int, instance: Instance, tables: SetTables, given_out: Iterable[object] = ()
    ) -> None:
        """`store`, with the simulation too. `given_out` are values that the caller now has."""
        if self._simulations is None:
            self.store(env, instance, tables)
            return
        is_replaced = self._prototype.note_replaced_parts(instance)
        simulation, kernel = parts.parts_among(instance), self._state.storage.kernel
        self._simulations.check(env, simulation)
        views = self._prototype.kept_views(instance)
        if used := [name for name in views if name in {*kernel.attributes, *kernel.constants}]:
            raise CompileError.of([parts.kept_view(self._state.components.label(used[0]))])
        self.store(env, instance, tables)
        is_held = parts.may_hold_parts(given_out) or parts.may_hold_parts(
            attributes_of(instance).values(), map(id, instance.values())
        )
        self._simulations.take(env, simulation, is_held or is_replaced or bool(views))
