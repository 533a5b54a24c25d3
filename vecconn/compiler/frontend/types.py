"""The types of Python values, as the front end knows them.

A type lists its *leaves*, the machine values that stand for a value of it. Types of one *kind* can
be joined into one type of that kind; types of different kinds join into a `Union`.
"""

import enum
import types
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.frontend.sites import Site
from vecconn.compiler.library import registry

PRIMITIVES: dict[type, ir.Primitive] = {
    **{bool: "i1", int: "i64", float: "double", np.bool_: "i1"},
    **{np.int8: "i8", np.int16: "i16", np.int32: "i32", np.int64: "i64"},
    **{np.uint8: "i8", np.uint16: "i16", np.uint32: "i32", np.uint64: "i64"},
    **{np.float32: "float", np.float64: "double"},
}
TAG: ir.Primitive = "i32"


class Origin(NamedTuple):
    """Where a constant object came from. `attribute` is set if the env itself holds it.

    Memory that `is_borrowed` is a library's. It is the env's to write, but not to keep.
    """

    label: str
    attribute: str | None = None
    is_borrowed: bool = False


Origins = frozenset[Origin]
FRESH: Origins = frozenset()


class Type:
    """Equal types have equal `parts`. A hash must not change when sites merge."""

    __slots__ = ("hash", "kind", "leaves")
    kind: object
    leaves: tuple[ir.Primitive, ...]
    hash: int

    def parts(self) -> object:
        return self.kind

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if type(other) is not type(self):
            return False
        assert isinstance(other, Type)
        return self.hash == other.hash and self.parts() == other.parts()


class Marker(Type):
    __slots__ = ()

    def __init__(self, name: str) -> None:
        self.kind, self.leaves, self.hash = name, (), hash(name)


# No value has this type: what has it is never reached, or not yet known to be.
NEVER = Marker("never")
# The result of something that was refused. It lets the search for other refusals go on.
UNKNOWN = Marker("unknown")
# What a variable or an attribute holds before it is assigned.
UNBOUND = Marker("unbound")


def fits_int64(number: int) -> bool:
    return -(2**63) <= number < 2**63


class Constant(Type):
    """One value that cannot change, such as a number, a string, a class or a function."""

    __slots__ = ("identity", "value")

    def __init__(self, value: object) -> None:
        self.value, self.leaves = value, ()
        cls = type(value)
        self.identity: object = id(value)
        if cls in (int, bool, str):
            self.identity = cls, value
        elif cls in PRIMITIVES or isinstance(value, np.dtype):
            self.identity = cls, repr(value)
        self.kind = self.identity
        if cls is str:
            self.kind = registry.MODELS[str]
        elif isinstance(value, enum.Enum):
            self.kind = cls if value._name_ in type(value).__members__ else self.identity
        elif cls in PRIMITIVES and not (isinstance(value, int) and not fits_int64(value)):
            self.kind = cls
        self.hash = hash(self.identity)

    def parts(self) -> object:
        return self.identity


class Component(Type):
    """One of the objects that the env is made of. Its attributes are the subject's."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value, self.kind, self.leaves = value, (Component, id(value)), ()
        self.hash = hash(id(value))


class Number(Type):
    """A Python or NumPy scalar. `int` and `np.int64` are different types."""

    __slots__ = ("cls",)

    def __init__(self, cls: type) -> None:
        self.cls = self.kind = cls
        self.leaves, self.hash = (PRIMITIVES[cls],), hash(cls)


class Member(Type):
    """A member of an enum, held as its position."""

    __slots__ = ("cls",)

    def __init__(self, cls: type[enum.Enum]) -> None:
        self.cls = self.kind = cls
        self.leaves, self.hash = ("i64",), hash(cls)

    def members(self) -> list[enum.Enum]:
        return list(dict.fromkeys(self.cls.__members__.values()))


class Memory(Type):
    """A pointer to plain numbers: the items of an array, or the characters of a string."""

    __slots__ = ("element", "origins")

    def __init__(self, element: type, origins: Origins = FRESH) -> None:
        self.element, self.origins, self.kind = element, origins, (Memory, element)
        self.leaves, self.hash = ("ptr",), hash((element, origins))

    def parts(self) -> object:
        return self.element, self.origins


class Reference(Type):
    """A pointer to an object of a site. `origins` names the constants that it may be."""

    __slots__ = ("origins", "site")

    def __init__(self, site: Site, origins: Origins = FRESH) -> None:
        self.site, self.origins, self.kind = site, origins, site.cls
        self.leaves, self.hash = ("ptr",), hash((site.cls, origins))

    def parts(self) -> object:
        return self.site.find(), self.origins


class Closure(NamedTuple):
    """The head of an inner function. Its items are its defaults and what it captured."""

    code: types.CodeType
    outermost: types.FunctionType


class Resumption(NamedTuple):
    """The head of a paused generator. Its items are the values of `names`."""

    code: types.CodeType
    outermost: types.FunctionType
    offset: int
    names: tuple[str, ...]


Head = type | Closure | Resumption


class Struct(Type):
    """A few values that never change, side by side: a tuple, a closure or a library struct."""

    __slots__ = ("head", "items")

    def __init__(self, head: Head, items: Iterable[Type]) -> None:
        self.head, self.items = head, tuple(items)
        self.leaves = tuple([leaf for item in self.items for leaf in item.leaves])
        self.hash = hash((head, *[item.hash for item in self.items]))
        declared = registry.STRUCTS.get(head)
        if declared is None:
            self.kind = head, len(self.items)
        elif declared.distinct:
            self.kind = head, *(self.items[index].kind for index in declared.distinct)
        else:
            self.kind = head

    def parts(self) -> object:
        return self.head, self.items


class Union(Type):
    """A value of one of several kinds: a tag, then leaves that the members share.

    A pointer that the present member does not use is null or still valid, so that the collector
    need not read tags.
    """

    __slots__ = ("members", "positions")

    def __init__(self, members: dict[Hashable, Type]) -> None:
        self.members, self.kind = members, frozenset(members)
        counts: dict[ir.Primitive, int] = {}
        for member in members.values():
            for leaf in set(member.leaves):
                counts[leaf] = max(counts.get(leaf, 0), member.leaves.count(leaf))
        self.leaves = (TAG, *(leaf for leaf in sorted(counts) for _ in range(counts[leaf])))
        self.positions = {kind: self._place(member) for kind, member in members.items()}
        self.hash = hash(frozenset(map(hash, members.values())))

    def _place(self, member: Type) -> list[int]:
        return [
            self.leaves.index(leaf, 1) + member.leaves[:index].count(leaf)
            for index, leaf in enumerate(member.leaves)
        ]

    def parts(self) -> object:
        return self.members


def depth_of(of: Type) -> int:
    """How deeply structs nest."""
    inside = (item for each in members_of(of) if isinstance(each, Struct) for item in each.items)
    return 1 + max(map(depth_of, inside), default=0)


BOOL, INT, FLOAT, NONE = Number(bool), Number(int), Number(float), Constant(None)


def members_of(of: Type) -> Iterable[Type]:
    if isinstance(of, Union):
        return of.members.values()
    return () if of is NEVER else (of,)


def union_of(members: Iterable[Type]) -> Type:
    """Members of distinct kinds as one type."""
    by_kind = {member.kind: member for member in members}
    if len(by_kind) > 1:
        return Union(by_kind)
    return next(iter(by_kind.values()), NEVER)


def tuple_items(of: Type) -> tuple[Type, ...] | None:
    """The items of a tuple or named tuple whose length is known."""
    if isinstance(of, Struct) and isinstance(of.head, type) and issubclass(of.head, tuple):
        return of.items
    return None


def number_class(of: Type) -> type | None:
    if isinstance(of, Number):
        return of.cls
    if isinstance(of, Constant) and type(of.value) in PRIMITIVES:
        return type(of.value)
    return None


def class_of(of: Type) -> type:
    """What `type()` gives in Python."""
    match of:
        case Constant() | Component():
            return type(of.value)
        case Number() | Member():
            return of.cls
        case Reference():
            return of.site.cls
        case Struct(head=type() as head):
            return registry.STANDS_FOR.get(head, head)
        case Struct():
            return types.FunctionType
        case Memory():
            return registry.Memory
    return object


def name_of(of: Type) -> str:
    """A type in the user's words."""
    names = []
    for member in members_of(of):
        cls = class_of(member)
        names.append(f"np.{cls.__name__}" if issubclass(cls, np.generic) else cls.__name__)
    return " | ".join(dict.fromkeys(names))


def widened(of: Type) -> Type:
    """A constant number, string or member as any value of its class."""
    if isinstance(of, Union):
        return union_of(map(widened, of.members.values()))
    if not isinstance(of, Constant) or of.kind == of.identity:
        return of
    if isinstance(of.value, enum.Enum):
        return Member(type(of.value))
    if type(of.value) is str:
        return Struct(registry.MODELS[str], (INT, Memory(np.uint32)))
    return Number(type(of.value))


def loosened(of: Type) -> Type:
    """`widened`, also inside tuples."""
    items = tuple_items(of)
    if items is not None and isinstance(of, Struct):
        return Struct(of.head, map(loosened, items))
    return widened(of)


def is_known(of: Type) -> bool:
    """Whether the type is that of one constant, or of a tuple of them."""
    items = tuple_items(of)
    return isinstance(of, Constant) if items is None else all(map(is_known, items))


def known_value(of: Type) -> object:
    if isinstance(of, Constant):
        return of.value
    assert isinstance(of, Struct)
    assert isinstance(of.head, type)
    return tuple.__new__(of.head, map(known_value, of.items))
