"""The env that is being compiled: which of its attributes are state, and which are constants."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vecconn.compiler import ir
from vecconn.compiler.frontend.inference import Inference
from vecconn.compiler.frontend.sites import Fact, Field, Reader
from vecconn.compiler.frontend.types import Origin, Type
from vecconn.compiler.launcher.plan import Declared
from vecconn.compiler.ownership import Owners, outside_objects
from vecconn.compiler.world import MISSING, World


class Declarations(NamedTuple):
    """What is known about an env's attributes before its code is read.

    Attributes:
        given: The types of attributes that the launcher provides, and that code cannot assign.
        structural: The options that must not change.
        samples: For attributes that differ between envs, values that they must be able to hold.
    """

    typed: Mapping[str, Declared] = {}
    given: Mapping[str, Type] = {}
    structural: frozenset[str] = frozenset()
    samples: Mapping[str, Sequence[object]] = {}


def slot_of(name: str, leaf: int, primitive: ir.Primitive) -> ir.Slot:
    return ir.Slot(f"self.{name}.{leaf}", primitive)


class Subject:
    """An attribute is a constant until some code is found to change it.

    Args:
        changing: Attributes that an earlier attempt found to be state.

    Attributes:
        changed_in_place: Whether a constant turned out to be written. Its type may have spread by
            then, so the program is best typed again.
    """

    def __init__(
        self, env: object, declarations: Declarations, changing: Iterable[str] = ()
    ) -> None:
        self.env, self.declarations, self.world = env, declarations, World(env)
        self.changing = {*changing, *declarations.typed, *declarations.samples}
        self.changed_in_place = False
        self.inference = Inference(self.world, env, self._owner)
        self.fields: dict[str, Field] = {}
        self._constants: dict[str, Fact] = {}
        self._owners: Owners | None = None

    def _owner(self, value: object) -> Origin | None:
        if self._owners is None:
            self._owners = Owners(self.env, self.changing)
        found = self._owners.of(value)
        return None if found is None else Origin(*found)

    def types(self) -> list[Type]:
        return [field.type for field in self.fields.values()]

    def constant_names(self) -> set[str]:
        """The attributes whose values, or absence, the code relies on."""
        return self._constants.keys() - self.changing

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
        self.world.read(outside_objects, self.env, (name, tuple(sorted(self.changing))))
        values = [vars(self.env).get(name, MISSING), *self.declarations.samples.get(name, ())]
        return self.inference.join_all(describe(value, None) for value in values)

    def make_state(self, name: str) -> None:
        if name not in self.changing:
            self.changing.add(name)
            self._owners = None
            self._constants.get(name, Fact()).changed()

    def widen(self, name: str, stored: Type) -> None:
        field = self.fields[name]
        joined = self.inference.join(field.type, stored)
        if joined != field.type:
            field.type = joined
            field.changed()
