"""The schema: how each value that Python may see is laid out, as plain data.

A value is a few *words*, each held here as an unsigned integer. In a record they sit 8 bytes
apart. An attribute of the env has a column for each.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from vecconn.compiler import ir

Words = tuple[int, ...]


@dataclass(frozen=True)
class Same:
    """Always this object, so it takes no words. `MISSING` stands for an unset attribute."""

    value: object
    width = 0


@dataclass(frozen=True)
class Scalar:
    cls: type
    width = 1


@dataclass(frozen=True)
class Choice:
    """A member of an enum, by its position."""

    members: tuple[enum.Enum, ...]
    width = 1


@dataclass(frozen=True)
class Numbers:
    """The address of plain numbers."""

    element: type
    may_be_constant: bool
    width = 1


@dataclass(frozen=True)
class Composite:
    """A tuple, a string, an array or some other value that is its items side by side.

    `build` makes the value of its items, unless it is a tuple.
    """

    cls: type
    items: tuple["Node", ...]
    width: int
    build: Callable[..., object] | None = None


@dataclass(eq=False)
class Record:
    """The layout of the objects of one site. `keys` is set for a fixed list or dict."""

    cls: type | None
    keys: tuple[object, ...] | None
    shape: ir.Shape
    fields: dict[str, "Node"] = field(default_factory=dict)


@dataclass(frozen=True)
class Pointer:
    """The address of an object. Its record has no class if it is a buffer."""

    record: Record
    may_be_constant: bool
    width = 1


@dataclass(frozen=True)
class Alternative:
    """`positions` says which of the words of an `Either` are this one's."""

    tag: int
    node: "Node"
    positions: tuple[int, ...]


@dataclass(frozen=True)
class Either:
    """One of several kinds of values. The first word is the tag."""

    alternatives: tuple[Alternative, ...]
    width: int


Node = Same | Scalar | Choice | Numbers | Composite | Pointer | Either
# The one field of a buffer.
ITEM = "item"


def objects_in(node: Node) -> list[object]:
    """The classes and the constants that a value of this layout may refer to."""
    found: list[object] = []
    waiting, seen = [node], set[Record]()
    while waiting:
        match waiting.pop():
            case Same(value):
                found.append(value)
            case Choice(members):
                found.append(type(members[0]))
            case Composite(cls, items):
                found.append(cls)
                waiting += items
            case Either(alternatives):
                waiting += [each.node for each in alternatives]
            case Pointer(record) if record not in seen:
                seen.add(record)
                found += [record.cls, *(type(key) for key in record.keys or ())]
                waiting += record.fields.values()
    return found
