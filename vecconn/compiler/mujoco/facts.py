"""What compiled code takes for granted about a simulation: sizes, names, and where fields are.

A kernel keeps the questions that it asked of the prototype. It serves any env that gives the same
answers. Values, such as masses, are never facts: the code reads those as it runs.
"""

import ctypes
import itertools
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

import mujoco
import numpy as np

from vecconn.compiler.components import Components
from vecconn.compiler.mujoco import parts, structs
from vecconn.compiler.mujoco.parts import Part

# A function of this module, the path of a part, and further arguments.
Question = tuple[Hashable, ...]
Shape = tuple[int, ...]


class Field(NamedTuple):
    """How to reach an attribute of a struct.

    Attributes:
        kind: A `size` never changes. An `inline` field is part of the struct. An `arena` field
            points to as many rows as the field at `count_offset` says.
        item: The class of its numbers, or the ctypes class of its structs.
        value: Of a size.
    """

    kind: Literal["size", "inline", "pointer", "arena", "accessor", "unknown"]
    offset: int = 0
    item: type = object
    item_bytes: int = 0
    shape: Shape = ()
    count_offset: int = 0
    value: int = 0


class Pieces(NamedTuple):
    """Where an attribute such as `body(id).xpos` is in a field, for some ids.

    Attributes:
        lengths: Just one, if all are equal.
    """

    field: str
    offsets: Shape
    lengths: Shape
    inner_shape: Shape


def answer(objects: Mapping[str, Part], question: Question) -> object:
    function, path, *arguments = question
    assert callable(function)
    assert isinstance(path, str)
    if function is parts.place_of:
        return parts.place_of(objects[path], parts.owners_among(dict(objects)))
    return function(objects[path], *arguments)


def read(components: Components, question: Question) -> object:
    """As a reader for a `World`."""
    return answer(components.objects, question)


def version(_: Part) -> str:
    return mujoco.__version__


def _item_class(name: str) -> type:
    ctype = structs.ctype(name)
    return np.dtype(np.dtype(ctype).str).type if name in structs.NUMBERS else ctype


def field_of(owner: Part, struct: str, name: str) -> Field:
    is_own = struct in ("mjModel", "mjData")
    if is_own and parts.is_accessor(owner, name):
        return Field("accessor")
    member = structs.members(struct).get(name.rstrip("_"))
    # The profiler's timers stand still in compiled code.
    if member is None or member.item in ("char", "void", "mjTimerStat"):
        return Field("unknown")
    item = _item_class(member.item), ctypes.sizeof(structs.ctype(member.item))
    if struct == "mjModel" and name.startswith("n") and not member.is_pointer:
        return Field("size", value=getattr(owner, name))
    if not member.is_pointer:
        return Field("inline", member.offset, *item, tuple(map(int, member.extents)))
    if struct == "mjData" and name in structs.arena_members():
        count = structs.members(struct).get(str(member.extents[0]))
        if count is None or count.item != "int":
            return Field("unknown")
        return Field(
            "arena", member.offset, *item, tuple(map(int, member.extents[1:])), count.offset
        )
    live = getattr(owner, name)
    if not isinstance(live, np.ndarray) or live.itemsize != item[1]:
        return Field("unknown")
    # The declarations are not taken on trust.
    if live.size and structs.pointer(owner._address, member).value != live.ctypes.data:
        return Field("unknown")
    return Field("pointer", member.offset, np.dtype(live.dtype.str).type, item[1], live.shape)


def _views(owner: Part, kind: str) -> list[Part]:
    found = []
    for number in itertools.count():
        try:
            found.append(getattr(owner, kind)(number))
        except IndexError:
            break
    return found


def names_of(owner: Part, kind: str) -> tuple[str, ...]:
    """By id. Empty for an element with none."""
    return tuple(each.name for each in _views(owner, kind))


def ids_of(owner: Part, kind: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names_of(owner, kind)) if name}


def id_of(owner: Part, kind: str, key: str | int) -> int | None:
    try:
        return getattr(owner, kind)(key).id
    except LookupError:
        return None


def count_of(owner: Part, kind: str) -> int:
    return len(_views(owner, kind))


def pieces_of(owner: Part, kind: str, name: str, number: int | None) -> Pieces | None:
    """For one id, or with None for all. None if compiled code cannot reach them."""
    views = _views(owner, kind) if number is None else [getattr(owner, kind)(number)]
    arrays = [getattr(view, name, None) for view in views]
    packed = [a for a in arrays if isinstance(a, np.ndarray) and a.ndim and a.flags.c_contiguous]
    if len(packed) < len(arrays) or len({each.shape[1:] for each in packed}) != 1:
        return None
    place = parts.place_of_array(max(packed, key=np.size), {"": owner})
    if place is None:
        return None
    start = getattr(owner, place.field).ctypes.data
    offsets = ((each.ctypes.data - start) // each.itemsize if each.size else 0 for each in packed)
    lengths = tuple(map(len, packed))
    lengths = lengths if len(set(lengths)) > 1 else lengths[:1]
    return Pieces(place.field, tuple(offsets), lengths, packed[0].shape[1:])


def ids_by_name(model: Part, object_type: int) -> dict[str, int]:
    """What `mj_name2id` finds."""
    names = model.names.decode().split("\0")
    found = {name: mujoco.mj_name2id(model, object_type, name) for name in names}
    return {name: number for name, number in found.items() if number >= 0}


def names_by_id(model: Part, object_type: int) -> dict[int, str]:
    return {number: name for name, number in ids_by_name(model, object_type).items()}


def name_to_id(model: Part, object_type: int, name: str) -> int:
    return mujoco.mj_name2id(model, object_type, name)


def subject_of(question: Question) -> str:
    """In the user's words."""
    function, _, *arguments = question
    if function is field_of:
        return f"`{arguments[-1]}`"
    if function in (names_of, ids_of, id_of, count_of, pieces_of):
        return f"the elements that `{arguments[0]}(...)` finds"
    return "the names of its elements"
