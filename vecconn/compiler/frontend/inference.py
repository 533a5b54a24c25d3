"""Joins types, keeps the facts about sites, and gives live objects their types."""

import enum
from collections.abc import Callable, Collection, Iterable

import numpy as np

from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend.constructors import assigned_by_init
from vecconn.compiler.frontend.sites import Field, Reader, Sample, Site
from vecconn.compiler.frontend.types import (
    FRESH,
    NEVER,
    UNBOUND,
    UNKNOWN,
    Component,
    Constant,
    Memory,
    Origin,
    Reference,
    Struct,
    Type,
    depth_of,
    members_of,
    union_of,
    widened,
)
from vecconn.compiler.library import registry
from vecconn.compiler.mujoco.parts import COPY_THE_VIEW
from vecconn.compiler.schema import forms
from vecconn.compiler.schema.nodes import ITEM
from vecconn.compiler.world import MISSING, World, is_ours
from vecconn.core.objects import is_table

_DEEPEST = 40
_TABLE = Origin("the data of a pandas table")


def is_plain_key(key: object) -> bool:
    """Whether a fixed dict can have this key."""
    if isinstance(key, tuple):
        return type(key) is tuple and len(key) <= 8 and all(map(is_plain_key, key))
    return key is None or type(key) in (str, int, bool) or isinstance(key, enum.Enum)


class Inference:
    """The types of one program.

    Args:
        components: The `id`s of the objects that the env is made of.
        owner: For an object inside the env's state, the constant that it is also part of, if any.
    """

    def __init__(
        self, world: World, components: Collection[int], owner: Callable[[object], Origin | None]
    ) -> None:
        self.world, self.components, self.owner = world, components, owner
        self._live: dict[tuple[int, bool], Site] = {}
        self._parts: dict[int, forms.Parts] = {}
        self._assigned: dict[type, frozenset[str]] = {}

    def join(self, first: Type, second: Type) -> Type:
        """The type that holds the values of both. Merges the sites that meet."""
        if first == second or second is NEVER:
            return first
        if first is NEVER:
            return second
        if first is UNKNOWN or second is UNKNOWN:
            return UNKNOWN
        members = {member.kind: member for member in members_of(first)}
        for member in members_of(second):
            known = members.get(member.kind)
            members[member.kind] = member if known is None else self._join_kin(known, member)
        return union_of(members.values())

    def join_all(self, types: Iterable[Type]) -> Type:
        joined: Type = NEVER
        for each in types:
            joined = self.join(joined, each)
        return joined

    def _join_kin(self, first: Type, second: Type) -> Type:
        if first == second:
            return first
        match widened(first), widened(second):
            case Reference() as a, Reference() as b:
                self.merge(a.site, b.site)
                return Reference(a.site.find(), a.origins | b.origins)
            case Memory() as a, Memory() as b:
                return Memory(a.element, a.origins | b.origins)
            case Struct() as a, Struct() as b:
                joined = Struct(a.head, map(self.join, a.items, b.items))
                if depth_of(joined) > _DEEPEST:
                    raise RefusedError(
                        "this value nests ever deeper as the code runs.",
                        "Keep the parts in a list, or in objects of a class.",
                    )
                return joined
            case joined_type, _:
                return joined_type
        raise AssertionError

    # Sites.

    def merge(self, first: Site, second: Site) -> None:
        if first.find() is second.find():
            return
        if repr(first.find().keys) != repr(second.find().keys):
            self.generalise(first)
            self.generalise(second)
        # Both must know every field, so that each one's live objects count.
        for name in [*first.find().fields, *second.find().fields]:
            self.field(first, name)
            self.field(second, name)
        kept, dropped = first.find(), second.find()
        if kept is dropped:
            return
        dropped.merged_into = kept
        kept.samples += dropped.samples
        kept.outline.readers |= dropped.outline.readers
        dropped.names.changed()
        if dropped.samples:
            kept.names.changed()
        for name, field in dropped.fields.items():
            self.widen(kept, name, field.type)
            merged = self.field(kept, name)
            if merged.type != field.type:
                field.changed()
            merged.readers |= field.readers

    def generalise(self, site: Site) -> None:
        """Let a fixed list or dict change its length."""
        site = site.find()
        if site.keys is not None:
            fields, site.keys, site.fields = site.fields, None, {}
            site.outline.changed()
            for field in fields.values():
                field.changed()

    def field(self, site: Site, name: str, reader: Reader | None = None) -> Field:
        site = site.find()
        if name not in site.fields:
            site.fields[name] = Field(self._initial(site, name))
            site.names.changed()
            for sample in list(site.samples):
                self._seed(site, name, sample)
            return self.field(site, name, reader)
        field = site.fields[name]
        if reader is not None:
            field.readers.add(reader)
        return field

    def widen(self, site: Site, name: str, stored: Type) -> None:
        """Let a field hold this type too."""
        while True:
            field = self.field(site, name)
            before = field.type
            joined = self.join(before, stored)
            # The join may have merged this very site, or widened this very field.
            if field is self.field(site, name) and field.type is before:
                break
        if joined != before:
            field.type = joined
            field.changed()

    def _initial(self, site: Site, name: str) -> Type:
        cls = site.cls
        if cls in registry.MODELS or is_ours(cls):
            return NEVER
        if cls not in self._assigned:
            self._assigned[cls] = assigned_by_init(self.world, cls)
        return NEVER if name in self._assigned[cls] else UNBOUND

    def field_names(self, site: Site, reader: Reader | None = None) -> list[str]:
        """Every field that an object of the site may have."""
        for sample in list(site.find().samples):
            for name in self._names(site.find(), sample):
                self.field(site, name)
        site = site.find()
        if reader is not None:
            site.names.readers.add(reader)
        return list(site.fields)

    # Live objects.

    def _names(self, site: Site, sample: Sample) -> Iterable[str]:
        if site.keys is not None:
            return map(str, range(len(site.keys)))
        if site.cls is registry.Buffer:
            return [ITEM]
        if site.cls in registry.MODELS:
            return self._record_parts(sample.value)
        return self.world.own_names(sample.value)

    def _record_parts(self, value: object) -> forms.Parts:
        if id(value) not in self._parts:
            self._parts[id(value)] = forms.record_parts(value)
        return self._parts[id(value)]

    def _seed(self, site: Site, name: str, sample: Sample) -> None:
        value, origin = sample
        keys = site.find().keys
        found: Iterable[object]
        if isinstance(value, forms.Items):
            found = (item for item in value.values if item is not MISSING)
        elif site.cls not in registry.MODELS:
            found = [self.world.own_attribute(value, name)]
        elif keys is None:
            # Generalised meanwhile, perhaps, so that `name` is a position.
            part = self._record_parts(value).get(name, MISSING)
            if part is not MISSING:
                self.widen(site, name, self._describe_part(part, origin))
            return
        else:
            assert isinstance(value, list | dict)
            found = [list(value.values() if isinstance(value, dict) else value)[int(name)]]
        self.widen(site, name, self.join_all(self.describe(each, origin) for each in found))

    def _describe_part(self, part: object, origin: Origin | None) -> Type:
        """A container's buffers have no origins: the container answers for them."""
        if isinstance(part, forms.Numbers):
            return Memory(part.array.dtype.type)
        if isinstance(part, forms.Items):
            site = Site(registry.Buffer)
            site.samples.append(Sample(part, origin))
            return Reference(site)
        return widened(self.describe(part, origin))

    def describe(self, value: object, origin: Origin | None) -> Type:
        """The type of a constant from `origin`, or else of a value that state may hold."""
        if value is MISSING:
            return UNBOUND
        if id(value) in self.components:
            if isinstance(value, np.ndarray):
                raise RefusedError(
                    "a view of MuJoCo's memory is in a container, or in an attribute that changes.",
                    COPY_THE_VIEW,
                )
            return Component(value)
        if type(value) is np.str_:
            value = str(value)
        if type(value) in forms.NUMBERS or type(value) is str or isinstance(value, enum.Enum):
            return Constant(value) if origin else widened(Constant(value))
        if forms.is_record(value):
            return self._describe_record(value, origin or self.owner(value))
        if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
            return Struct(type(value), (self.describe(item, origin) for item in value))
        parts = self.struct_parts(value)
        if parts is None:
            return Constant(value)
        model = registry.MODELS[forms.model_key(value)]
        if is_table(value):
            # Its names and units are part of its type, and nothing in it can be written.
            return Struct(model, (self.describe(part, _TABLE) for part in parts))
        if not isinstance(parts[0], forms.Numbers | forms.Items):
            return Struct(model, (self.describe(part, origin) for part in parts))
        origin = origin or self.owner(parts[0].owner)
        origins = frozenset([origin]) if origin else FRESH
        data: Type
        if isinstance(parts[0], forms.Numbers):
            data = Memory(parts[0].array.dtype.type, origins)
        else:
            key = id(parts[0].owner), origin is None
            if key not in self._live:
                self._live[key] = Site(registry.Buffer)
                self._live[key].samples.append(Sample(parts[0], origin))
            data = Reference(self._live[key].find(), origins)
        return Struct(model, (data, *(self.describe(part, Origin("")) for part in parts[1:])))

    def struct_parts(self, value: object) -> tuple[object, ...] | None:
        """The parts of a table are made anew each time, and constants need an identity."""
        if is_table(value):
            return self.world.read(forms.read_struct_parts, value)  # type: ignore[return-value]
        return forms.struct_parts(value)

    def _describe_record(self, value: object, origin: Origin | None) -> Type:
        key = id(value), origin is None
        if key not in self._live:
            keys = None
            if type(value) is dict and 0 < len(value) <= 32 and all(map(is_plain_key, value)):
                keys = tuple(value)
            elif type(value) is list and origin and len(value) <= forms.LONGEST_TUPLE:
                keys = tuple(range(len(value)))
            self._live[key] = site = Site(type(value), keys)
            site.samples.append(Sample(value, origin))
        return Reference(self._live[key].find(), frozenset([origin]) if origin else FRESH)

    def reachable(self, types: Iterable[Type], whole: bool = True) -> list[Type]:
        """These types and all inside them. With `whole`, objects count with all their fields."""
        found: dict[Type, None] = {}
        waiting = list(types)
        while waiting:
            for member in members_of(waiting.pop()):
                if member in found:
                    continue
                found[member] = None
                if isinstance(member, Struct):
                    waiting += member.items
                elif isinstance(member, Reference):
                    site = member.site
                    only_constants = all(each.origin for each in site.find().samples)
                    names = list(site.find().fields)
                    is_model = site.cls in registry.MODELS or site.cls is registry.Buffer
                    if is_model or (whole and not only_constants):
                        names = self.field_names(site)
                    waiting += [self.field(site, name).type for name in names]
        return list(found)
