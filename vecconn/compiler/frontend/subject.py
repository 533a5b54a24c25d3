"""The env that is being compiled: which of its attributes are state, and which are constants."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vecconn.compiler import ir
from vecconn.compiler.components import Components
from vecconn.compiler.frontend.inference import Inference
from vecconn.compiler.frontend.sites import Fact, Field, Reader
from vecconn.compiler.frontend.types import Origin, Type
from vecconn.compiler.launcher.plan import Declared
from vecconn.compiler.ownership import Owners, outside_objects
from vecconn.compiler.world import MISSING, World

Samples = Mapping[str, Sequence[object]]


class Declarations(NamedTuple):
    """What is known about an env's attributes before its code is read.

    Attributes:
        given: The types of attributes that the launcher provides, and that code cannot assign.
        structural: The options that must not change.
        samples: For attributes that differ between envs, values that they must be able to hold.
        first_samples: The same, for the time before an env's first reset.
    """

    typed: Mapping[str, Declared] = {}
    given: Mapping[str, Type] = {}
    structural: frozenset[str] = frozenset()
    samples: Samples = {}
    first_samples: Samples = {}


def slot_of(name: str, leaf: int, primitive: ir.Primitive) -> ir.Slot:
    return ir.Slot(f"self.{name}.{leaf}", primitive)


class Subject:
    """An attribute is a constant until some code is found to change it.

    Args:
        changing: Attributes that an earlier attempt found to be state.
        set_by_reset: The state whose first value is taken to be of no account, until
            `keep_first_value` says otherwise. If it is not None, what code assigns joins it.

    Attributes:
        changed_in_place: Whether a constant turned out to be written. Its type may have spread by
            then, so the program is best typed again.
        borrowed_writes: The labels of the borrowed memory that code may write.
    """

    def __init__(
        self,
        components: Components,
        world: World,
        declarations: Declarations,
        changing: Iterable[str] = (),
        set_by_reset: Iterable[str] | None = None,
    ) -> None:
        self.components, self.declarations, self.world = components, declarations, world
        self.varying = {*declarations.samples, *declarations.first_samples}
        self.changing = {*changing, *declarations.typed, *self.varying}
        self.set_by_reset, self._drops_first_values = (
            set(set_by_reset or ()),
            set_by_reset is not None,
        )
        self.changed_in_place = False
        self.borrowed_writes: set[str] = set()
        self.inference = Inference(world, components.ids, self._owner)
        self.fields: dict[str, Field] = {}
        self._constants: dict[str, Fact] = {}
        self._any_state = Fact()
        self._owners: Owners | None = None

    def _owner(self, value: object) -> Origin | None:
        if self._owners is None:
            self._owners = Owners(self.components, self.changing)
        found = self._owners.of(value)
        return None if found is None else Origin(*found)

    def types(self) -> list[Type]:
        return [field.type for field in self.fields.values()]

    def constant_names(self) -> set[str]:
        """The attributes whose values, or absence, the code relies on."""
        return self._constants.keys() - self.changing

    def state_within(self, component: object, reader: Reader) -> list[str]:
        """The paths from a component to the attributes that are state."""
        self._any_state.readers.add(reader)
        prefix = self.components.name_of(component, "")
        return sorted(n.removeprefix(prefix) for n in self.changing if n.startswith(prefix))

    def field(self, name: str, reader: Reader | None) -> Field | None:
        """The field that holds an attribute, if that is state."""
        given = self.declarations.given
        if name not in self.changing and name not in given:
            fact = self._constants.setdefault(name, Fact())
            if reader is not None:
                fact.readers.add(reader)
            return None
        if name not in self.fields:
            self.fields[name] = Field(given[name] if name in given else self._initial(name))
        if reader is not None:
            self.fields[name].readers.add(reader)
        return self.fields[name]

    def _initial(self, name: str) -> Type:
        describe = self.inference.describe
        declared = self.declarations.typed.get(name)
        if declared is not None and declared.shape is None:
            return describe(declared.dtype.type(0), None)
        values = list(self.declarations.samples.get(name, ()))
        if name not in self.set_by_reset:
            self.world.read(outside_objects, self.components, (name, tuple(sorted(self.changing))))
            first = self.components.attributes.get(name, MISSING)
            values = [first, *self.declarations.first_samples.get(name, ()), *values]
        return self.inference.join_all(describe(value, None) for value in values)

    def keep_first_value(self, name: str) -> None:
        self.set_by_reset.remove(name)
        if name in self.fields:
            self.widen(name, self._initial(name))

    def make_state(self, name: str, is_assigned: bool = False) -> None:
        if name not in self.changing:
            self.changing.add(name)
            if is_assigned and self._drops_first_values:
                self.set_by_reset.add(name)
            self._owners = None
            self._constants.get(name, Fact()).changed()
            self._any_state.changed()

    def widen(self, name: str, stored: Type) -> None:
        field = self.fields[name]
        joined = self.inference.join(field.type, stored)
        if joined != field.type:
            field.type = joined
            field.changed()
