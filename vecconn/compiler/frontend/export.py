"""Turns the types that Python may see into the schema."""

from collections.abc import Callable, Hashable

from vecconn.compiler.frontend.sites import Site
from vecconn.compiler.frontend.types import (
    NEVER,
    UNBOUND,
    Component,
    Constant,
    Member,
    Memory,
    Number,
    Reference,
    Struct,
    Type,
    Union,
    class_of,
    tuple_items,
)
from vecconn.compiler.library import exceptions, registry
from vecconn.compiler.schema import forms, nodes
from vecconn.compiler.world import MISSING


class Exporter:
    """Makes one record for each site.

    Attributes:
        opaque: The types met so far that have no form in Python, such as paused generators.
    """

    def __init__(self, tags: dict[Hashable, int]) -> None:
        self._tags = tags
        self._records: dict[Site, nodes.Record] = {}
        self.opaque: list[Type] = []

    def node(self, of: Type) -> nodes.Node:
        match of:
            case Constant() | Component():
                return nodes.Same(of.value)
            case Number():
                return nodes.Scalar(of.cls)
            case Member():
                return nodes.Choice(tuple(of.members()))
            case Memory():
                return nodes.Numbers(of.element, bool(of.origins))
            case Reference() if not _is_internal(of.site.cls):
                return nodes.Pointer(self.record(of.site), bool(of.origins))
            case Union():
                alternatives = (
                    nodes.Alternative(
                        self.tag(member), self.node(member), tuple(of.positions[kind])
                    )
                    for kind, member in of.members.items()
                )
                # A tuple of a known length is tried before one of any length.
                ordered = sorted(
                    alternatives, key=lambda each: isinstance(each.node, nodes.Pointer)
                )
                return nodes.Either(tuple(ordered), len(of.leaves))
            case Struct() if tuple_items(of) is not None or _builder(of) is not None:
                items = tuple(map(self.node, of.items))
                return nodes.Composite(class_of(of), items, len(of.leaves), _builder(of))
        if of is UNBOUND:
            return nodes.Same(MISSING)
        if of is NEVER:
            return nodes.Either((), 0)
        self.opaque.append(of)
        return nodes.Composite(_Opaque, (), len(of.leaves), _Opaque)

    def tag(self, member: Type) -> int:
        return 0 if member is UNBOUND else self._tags.setdefault(member.kind, len(self._tags) + 1)

    def record(self, site: Site) -> nodes.Record:
        site = site.find()
        if site not in self._records:
            cls = None if site.cls is registry.Buffer else site.cls
            self._records[site] = record = nodes.Record(cls, site.keys, site.shape())
            names = site.fields if site.keys is None else sorted(site.fields, key=int)
            record.fields.update({name: self.node(site.fields[name].type) for name in names})
        return self._records[site]


class _Opaque:
    def __repr__(self) -> str:
        return "<a value of compiled code>"


def _is_internal(cls: type) -> bool:
    return cls is not registry.Buffer and cls.__module__.startswith("vecconn.compiler.")


def _builder(of: Struct) -> Callable[..., object] | None:
    if of.head is exceptions.Message:
        return exceptions.Message.in_python
    key = next((key for key, model in registry.MODELS.items() if model is of.head), object)
    if key.__module__.startswith("pandas"):
        from vecconn.compiler.schema import tables

        return tables.BUILDERS[key]
    return forms.BUILDERS.get(key)
