"""Typed values, and the builder that converts them, splits them by kind and merges them again."""

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from vecconn.compiler import ir
from vecconn.compiler.frontend.inference import Inference
from vecconn.compiler.frontend.types import (
    BOOL,
    PRIMITIVES,
    TAG,
    UNBOUND,
    UNKNOWN,
    Constant,
    Head,
    Member,
    Struct,
    Type,
    Union,
    members_of,
    union_of,
    widened,
)
from vecconn.compiler.schema import forms

Atoms = tuple[ir.Atom, ...]


class Narrowing(NamedTuple):
    """What a test tells about the kinds that a value can have."""

    tested: "Value"
    if_true: list[Type]
    if_false: list[Type]


class Value:
    __slots__ = ("atoms", "narrowing", "type")

    def __init__(self, of: Type, atoms: Atoms = (), narrowing: Narrowing | None = None) -> None:
        self.type, self.atoms, self.narrowing = of, atoms, narrowing

    def items(self) -> list["Value"]:
        """Of a struct."""
        assert isinstance(self.type, Struct)
        found, start = [], 0
        for item in self.type.items:
            found.append(Value(item, self.atoms[start : start + len(item.leaves)]))
            start += len(item.leaves)
        return found


class UnreachableError(Exception):
    """The path that is being typed goes no further."""


def constant(value: object) -> Value:
    """A number, a string or some other value with no parts; or a tuple of them."""
    if isinstance(value, tuple):
        return struct(type(value), [constant(item) for item in value])
    return Value(Constant(value))


def struct(head: Head, items: Sequence[Value]) -> Value:
    if any(item.type is UNKNOWN for item in items):
        return Value(UNKNOWN)
    atoms = tuple(atom for item in items for atom in item.atoms)
    return Value(Struct(head, [item.type for item in items]), atoms)


def boolean(atom: ir.Atom) -> Value:
    return Value(BOOL, (atom,))


def variables(of: Type) -> tuple[ir.Variable, ...]:
    return tuple(map(ir.Variable, of.leaves))


def member_of(value: Value, member: Type) -> Value:
    """A union, where it is known to hold this member."""
    if not isinstance(value.type, Union):
        return value
    return Value(member, tuple(value.atoms[at] for at in value.type.positions[member.kind]))


class Builder:
    """Appends to `block`. `tags` numbers the kinds, for the whole program."""

    def __init__(self, inference: Inference, tags: dict[Hashable, int]) -> None:
        self.inference, self._tags = inference, tags
        self.block = ir.Block()

    def compute(self, name: str, result: ir.Primitive, *arguments: ir.Atom) -> ir.Atom:
        return self.block.add(ir.Compute(name), result, *arguments)

    def select(self, condition: ir.Atom, then: ir.Atom, otherwise: ir.Atom) -> ir.Atom:
        if then == otherwise:
            return then
        return self.compute("select", then.primitive, condition, then, otherwise)

    def tag(self, member: Type) -> ir.Literal:
        # Memory starts as zeros, and so with nothing assigned.
        if member is UNBOUND:
            return ir.Literal(TAG, 0)
        return ir.Literal(TAG, self._tags.setdefault(member.kind, len(self._tags) + 1))

    def holds(self, value: Value, member: Type) -> ir.Atom:
        return self.compute("icmp eq", "i1", value.atoms[0], self.tag(member))

    # Conversions never branch and never fail.

    def atom(self, value: Value) -> ir.Atom:
        """The machine value of a number or a member."""
        return self.convert(value, widened(value.type))[0]

    def convert(self, value: Value, target: Type) -> Atoms:
        """The leaves of a value under a type that holds it."""
        source = value.type
        if source == target or target is UNKNOWN:
            return value.atoms if target is not UNKNOWN else ()
        if isinstance(source, Union):
            return self._convert_union(value, list(source.members.values()), target)
        if isinstance(target, Union):
            atoms: list[ir.Atom] = [ir.Literal(leaf, 0) for leaf in target.leaves]
            for at, atom in self._placed(value, target).items():
                atoms[at] = atom
            atoms[0] = self.tag(source)
            return tuple(atoms)
        if isinstance(source, Constant):
            return _constant_atoms(source.value)
        if isinstance(target, Struct):
            pairs = zip(value.items(), target.items, strict=True)
            return tuple(atom for item, of in pairs for atom in self.convert(item, of))
        return value.atoms

    def _placed(self, member: Value, target: Union) -> dict[int, ir.Atom]:
        kind = member.type.kind
        converted = self.convert(member, target.members[kind])
        return dict(zip(target.positions[kind], converted, strict=True))

    def _convert_union(self, value: Value, members: list[Type], target: Type) -> Atoms:
        assert isinstance(target, Union)
        chosen: dict[int, ir.Atom] = {0: value.atoms[0]}
        for member in members:
            for at, atom in self._placed(member_of(value, member), target).items():
                if chosen.setdefault(at, atom) != atom:
                    chosen[at] = self.select(self.holds(value, member), atom, chosen[at])
        return tuple(chosen.get(at, ir.Literal(leaf, 0)) for at, leaf in enumerate(target.leaves))

    def narrow(self, value: Value, members: list[Type]) -> Value:
        """A union, where it is known to hold one of these members."""
        if not members:
            raise UnreachableError
        if len(members) == 1:
            return member_of(value, members[0])
        target = union_of(members)
        return Value(target, self._convert_union(value, members, target))

    def pick(self, options: Sequence[Value], index: ir.Atom) -> Value:
        """`options[index]`, for an index in range."""
        joined = self.inference.join_all(option.type for option in options)
        if not options:
            raise UnreachableError
        columns = zip(*(self.convert(option, joined) for option in options), strict=True)
        return Value(joined, tuple(self._pick_atom(column, index) for column in columns))

    def _pick_atom(self, options: Atoms, index: ir.Atom) -> ir.Atom:
        baked = [each for each in options if isinstance(each, ir.Literal | ir.Table)]
        if len(baked) == len(options) > 4 and len(set(baked)) > 1:
            table = ir.Table(options[0].primitive, tuple(baked))
            return self.block.add(ir.Load(), table.item, table, index)
        chosen = options[-1]
        for position, option in enumerate(options[:-1]):
            if option != chosen:
                here = self.compute("icmp eq", "i1", index, ir.literal("i64", position))
                chosen = self.select(here, option, chosen)
        return chosen

    # Control flow.

    def fork(self, condition: ir.Atom, is_guard: bool = False) -> tuple[ir.Block, ir.Block]:
        blocks = ir.Block(), ir.Block()
        self.block.exit = ir.Branch(condition, *blocks, is_guard)
        return blocks

    def meet(self, arrivals: Sequence[tuple[ir.Block, Sequence[Value]]]) -> list[Value]:
        """Go on in one block from several, which each bring values for the same variables."""
        if not arrivals:
            raise UnreachableError
        if len(arrivals) == 1:
            self.block = arrivals[0][0]
            return list(arrivals[0][1])
        merged: list[Value] = []
        parameters: list[ir.Variable] = []
        passed: list[list[ir.Atom]] = [[] for _ in arrivals]
        for options in zip(*(values for _, values in arrivals), strict=True):
            if all(option is options[0] for option in options):
                merged.append(options[0])
                continue
            joined = self.inference.join_all(option.type for option in options)
            converted = []
            for (block, _), option in zip(arrivals, options, strict=True):
                self.block = block
                converted.append(self.convert(option, joined))
            atoms = []
            for column in zip(*converted, strict=True):
                if len(set(column)) == 1:
                    atoms.append(column[0])
                    continue
                parameters.append(ir.Variable(column[0].primitive))
                atoms.append(parameters[-1])
                for arguments, atom in zip(passed, column, strict=True):
                    arguments.append(atom)
            merged.append(Value(joined, tuple(atoms)))
        self.block = ir.Block(tuple(parameters))
        for (block, _), arguments in zip(arrivals, passed, strict=True):
            block.exit = ir.Jump(self.block, tuple(arguments))
        return merged

    def dispatch(self, value: Value, handle: Callable[[Value], Value]) -> Value:
        """Type `handle` once for each kind that a value may have."""
        if not isinstance(value.type, Union):
            return handle(value)
        members = list(members_of(value.type))
        tested = members[:-1]
        blocks = []
        for member in tested:
            chosen, self.block = self.fork(self.holds(value, member))
            blocks.append(chosen)
        arrivals, if_true, if_false = [], [], []
        for block, member in zip([*blocks, self.block], members, strict=True):
            self.block = block
            try:
                result = handle(member_of(value, member))
            except UnreachableError:
                continue
            arrivals.append((self.block, [result]))
            if result.type != _FALSE:
                if_true.append(member)
            if result.type != _TRUE:
                if_false.append(member)
        (result,) = self.meet(arrivals)
        if result.type == BOOL:
            return Value(BOOL, result.atoms, Narrowing(value, if_true, if_false))
        return result

    def dispatch_all(
        self, values: Sequence[Value], handle: Callable[[list[Value]], Value]
    ) -> Value:
        """`dispatch` over every combination of kinds."""
        for index, value in enumerate(values):
            if isinstance(value.type, Union):
                before, after = values[:index], values[index + 1 :]
                return self.dispatch(
                    value,
                    lambda member, a=before, b=after: self.dispatch_all([*a, member, *b], handle),  # type: ignore[misc]
                )
        return handle(list(values))


_TRUE, _FALSE = Constant(True), Constant(False)


def _constant_atoms(value: object) -> Atoms:
    if isinstance(value, enum.Enum):
        return (ir.literal("i64", Member(type(value)).members().index(value)),)
    if isinstance(value, str):
        characters = tuple(ir.literal("i32", each) for each in forms.text_characters(value))
        return ir.literal("i64", forms.text_code(value)), ir.Table("i32", characters)
    return (ir.literal(PRIMITIVES[type(value)], value),)  # type: ignore[arg-type]
