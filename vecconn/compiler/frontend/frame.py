"""What the handlers of Python's constructs work with while one function is being typed."""

import abc
import types
from collections.abc import Callable, Hashable, Mapping
from typing import NoReturn

from vecconn.compiler import ir
from vecconn.compiler.errors import Place, RefusedError
from vecconn.compiler.frontend.program import Program, Specialisation
from vecconn.compiler.frontend.sites import Site
from vecconn.compiler.frontend.types import (
    NEVER,
    PRIMITIVES,
    Constant,
    Memory,
    Origin,
    Origins,
    Reference,
    Struct,
    Type,
)
from vecconn.compiler.frontend.values import Atoms, Builder, UnreachableError, Value
from vecconn.compiler.kernel import Failure
from vecconn.compiler.library import registry
from vecconn.compiler.schema import forms
from vecconn.compiler.world import BAKED_ITEMS

Keywords = Mapping[str, Value]
NO_KEYWORDS: Keywords = {}
_SIMPLE = {type(None), str, type, types.FunctionType, types.ModuleType, *forms.NUMBERS}


class Frame(Builder, abc.ABC):
    """Adds errors, constants and the heap to a builder.

    Attributes:
        place: Of the operation at hand, unless that is the library's or generated code.
    """

    place: Place | None

    def __init__(self, program: Program, specialisation: Specialisation) -> None:
        super().__init__(program.inference, program.tags)
        self.program, self.specialisation, self.world = program, specialisation, program.world
        self.is_library = specialisation.is_library
        # Whether it does so on behalf of its caller's line.
        self.calls_python = False
        self.is_checked = specialisation.body.code not in registry.UNCHECKED

    @abc.abstractmethod
    def position(self) -> Hashable:
        """Tells the operation at hand from all others, and from its copies in unrolled loops."""

    @abc.abstractmethod
    def leave_with(self, status: ir.Atom) -> None:
        """End the current block with an exception."""

    @abc.abstractmethod
    def call(self, callee: Value, *arguments: Value, keywords: Keywords = NO_KEYWORDS) -> Value: ...

    @abc.abstractmethod
    def get_attribute(self, owner: Value, name: str) -> Value: ...

    @abc.abstractmethod
    def note_call(self, callee: Specialisation) -> None: ...

    def run(self, function: Callable[..., object], *arguments: Value) -> Value:
        """Call a builtin or a routine of the library."""
        return self.call(Value(Constant(function)), *arguments)

    # Errors.

    def status_of(self, cls: type[BaseException], *arguments: object) -> ir.Literal:
        return self.program.status(Failure(cls, arguments, False))

    def fail(self, cls: type[BaseException], *arguments: object) -> NoReturn:
        self.leave_with(self.status_of(cls, *arguments))
        raise UnreachableError

    def fail_if(
        self, condition: ir.Atom, cls: type[BaseException], message: str, is_guard: bool = False
    ) -> None:
        self.block, onward = self.fork(condition, is_guard)
        self.leave_with(self.status_of(cls, message))
        self.block = onward

    # Constants.

    def lift(self, value: object, origin: Origin) -> Value:
        """A live object, as a constant."""
        if type(value) in _SIMPLE:
            return Value(Constant(value))
        of = self.inference.describe(value, origin)
        return Value(of, self._atoms_of(value, of))

    def _atoms_of(self, value: object, of: Type) -> Atoms:
        if not of.leaves:
            return ()
        if isinstance(of, Reference):
            return (self.program.pooled(value, of, value),)
        if isinstance(of, Memory):
            assert isinstance(value, forms.Numbers)
            primitive = PRIMITIVES[of.element]
            items = (ir.literal(primitive, each) for each in value.array.tolist())
            return (ir.Table(primitive, tuple(items)),)
        assert isinstance(of, Struct)
        parts = value if isinstance(value, tuple) else self.inference.struct_parts(value)
        assert parts is not None
        memory = parts[0]
        if isinstance(memory, forms.Items) or (
            isinstance(memory, forms.Numbers) and memory.array.size > BAKED_ITEMS
        ):
            return (self.program.pooled(value, of, memory.owner),)
        pairs = zip(parts, of.items, strict=True)
        return tuple(atom for part, item in pairs for atom in self._atoms_of(part, item))

    def note_write(self, origins: Origins) -> None:
        """A constant that the env holds becomes state once it is written."""
        subject = self.program.subject
        for origin in sorted(origins, key=str):
            if origin.is_borrowed:
                subject.borrowed_writes.add(origin.label)
                continue
            if origin.attribute is None:
                raise RefusedError(
                    f"this can change `{origin.label}`, which all envs share, and so is read-only.",
                    "Give each env a copy of its own, and change that.",
                    is_shared_write=True,
                )
            subject.changed_in_place = True
            subject.make_state(origin.attribute)

    def note_python_call(self) -> None:
        if self.place is None:
            self.calls_python = True
        else:
            self.specialisation.python_places.add(self.place)

    def note_access(self, name: str, is_assignment: bool) -> None:
        """Of an attribute that is state."""
        self.specialisation.accesses.setdefault(self.block, []).append((name, is_assignment))

    # The heap.

    def site(self, cls: type, keys: tuple[object, ...] | None = None, role: Hashable = "") -> Site:
        """The site of the objects of a class that the operation at hand makes."""
        sites, key = self.specialisation.sites, (self.position(), cls, repr(keys), role)
        if key not in sites:
            sites[key] = Site(cls, keys)
        return sites[key].find()

    def keys_of(self, site: Site) -> tuple[object, ...] | None:
        site = site.find()
        site.outline.readers.add(self.specialisation)
        return site.keys

    def allocate(self, item: Site | ir.Primitive, count: ir.Atom = ir.ONE) -> ir.Atom:
        pointer = self.block.add(ir.Allocate(item), "ptr", count)
        missing = self.compute("icmp eq", "i1", pointer, ir.Literal("ptr", 0))
        self.fail_if(missing, MemoryError, "The env needs more memory than its limit")
        return pointer

    def load(self, owner: Value, name: str, index: ir.Atom = ir.ZERO) -> Value:
        assert isinstance(owner.type, Reference)
        site = owner.type.site
        of = self.inference.field(site, name, self.specialisation).type
        if of is NEVER:
            raise UnreachableError
        atoms = [
            self.block.add(ir.Load(ir.Location(site, name, leaf)), primitive, *owner.atoms, index)
            for leaf, primitive in enumerate(of.leaves)
        ]
        return Value(of, tuple(atoms))

    def store(self, owner: Value, name: str, value: Value, index: ir.Atom = ir.ZERO) -> None:
        assert isinstance(owner.type, Reference)
        site = owner.type.site
        self.note_write(owner.type.origins)
        self.inference.widen(site, name, value.type)
        of = self.inference.field(site, name, self.specialisation).type
        for leaf, atom in enumerate(self.convert(value, of)):
            self.block.do(ir.Store(ir.Location(site, name, leaf)), *owner.atoms, index, atom)
