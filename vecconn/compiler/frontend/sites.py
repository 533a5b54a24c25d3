"""What is known about objects on the heap.

The objects that one place in the code makes form a *site*, and share their fields' types. Where
objects of one class meet in a variable, their sites merge. These facts only ever grow more
general, and whoever read one is typed again when it does.
"""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from vecconn.compiler import ir

if TYPE_CHECKING:
    from vecconn.compiler.frontend.types import Origin, Type


class Reader(Protocol):
    stale: bool


class Fact:
    def __init__(self) -> None:
        self.readers: set[Reader] = set()

    def changed(self) -> None:
        for reader in self.readers:
            reader.stale = True
        self.readers = set()


class Field(Fact):
    def __init__(self, initial: "Type") -> None:
        super().__init__()
        self.type = initial


class Sample(NamedTuple):
    """A live object that belongs to a site. It has an origin if it is a constant."""

    value: object
    origin: "Origin | None"


class Site:
    """Read all attributes but `cls` from `find()`.

    Attributes:
        keys: A list or dict whose length and keys never change is *fixed*: it is a record with a
            field for each of these keys, named by position. None for any other.
        outline: Changes with `keys`.
        names: Changes when a field is added.
    """

    def __init__(self, cls: type, keys: tuple[object, ...] | None = None) -> None:
        self.cls, self.keys = cls, keys
        self.fields: dict[str, Field] = {}
        self.samples: list[Sample] = []
        self.outline = Fact()
        self.names = Fact()
        self.merged_into: Site | None = None
        self._shape: ir.Shape | None = None

    def find(self) -> "Site":
        site = self
        while site.merged_into is not None:
            site = site.merged_into
        if site is not self:
            self.merged_into = site
        return site

    def shape(self) -> ir.Shape:
        site = self.find()
        if site._shape is None:
            site._shape = shape_of({name: each.type.leaves for name, each in site.fields.items()})
        return site._shape


def shape_of(fields: dict[str, tuple[ir.Primitive, ...]]) -> ir.Shape:
    pointers = sum(leaves.count("ptr") for leaves in fields.values())
    next_pointer, next_word = 0, pointers
    offsets = {}
    for name, leaves in fields.items():
        found = []
        for leaf in leaves:
            if leaf == "ptr":
                found.append(next_pointer)
                next_pointer += 1
            else:
                found.append(next_word)
                next_word += 1
        offsets[name] = tuple(found)
    return ir.Shape(next_word, pointers, offsets)
