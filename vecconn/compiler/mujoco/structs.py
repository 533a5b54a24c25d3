"""MuJoCo's C structs as ctypes classes, from the declarations that its package ships."""

import ctypes
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from mujoco.introspect import ast_nodes, structs
from mujoco.introspect.ast_nodes import StructFieldDecl as Declaration

NUMBERS: dict[str, type] = {
    **{"mjtNum": ctypes.c_double, "double": ctypes.c_double, "float": ctypes.c_float},
    **{"int": ctypes.c_int, "mjtSize": ctypes.c_int64, "mjtBool": ctypes.c_bool},
    **{"size_t": ctypes.c_size_t, "uintptr_t": ctypes.c_size_t, "uint64_t": ctypes.c_uint64},
    **{"mjtByte": ctypes.c_uint8, "unsigned char": ctypes.c_uint8, "char": ctypes.c_char},
}


class Member(NamedTuple):
    """One field. `item` names a number or a struct.

    Attributes:
        extents: Those of a pointer may be the names of other fields.
    """

    offset: int
    size: int
    item: str
    extents: tuple[int | str, ...]
    is_pointer: bool


def _declarations(name: str) -> Iterable[Declaration]:
    """A struct that has no name of its own goes by its place, as `mjVisual.map`."""
    outer, _, field = name.partition(".")
    fields = structs.STRUCTS[outer].fields
    return next(each for each in fields if each.name == field).type.fields if field else fields


def _item_and_extents(struct: str, field: Declaration) -> tuple[str, tuple[int | str, ...]]:
    match field.type:
        case ast_nodes.AnonymousStructDecl():
            return f"{struct}.{field.name}", ()
        case ast_nodes.ArrayType():
            return field.type.inner_type.name, field.type.extents
        case ast_nodes.PointerType():
            return field.type.inner_type.name, field.array_extent or ()
    return field.type.name, ()


def _ctype_of(struct: str, field: Declaration) -> type:
    if isinstance(field.type, ast_nodes.PointerType):
        return ctypes.c_void_p
    item, extents = _item_and_extents(struct, field)
    return ctype(item) * math.prod(map(int, extents))  # type: ignore[operator, return-value]


@functools.cache
def ctype(name: str) -> type:
    if name in NUMBERS:
        return NUMBERS[name]
    fields = [(each.name, _ctype_of(name, each)) for each in _declarations(name)]
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__module__": __name__})


@functools.cache
def members(struct: str) -> dict[str, Member]:
    found = {}
    for field in _declarations(struct):
        placed, is_pointer = (
            getattr(ctype(struct), field.name),
            isinstance(field.type, ast_nodes.PointerType),
        )
        item, extents = _item_and_extents(struct, field)
        found[field.name] = Member(placed.offset, placed.size, item, extents, is_pointer)
    return found


def pointer(address: int, member: Member) -> ctypes.c_size_t:
    """A field of the struct at this address, which can be read and written."""
    return ctypes.c_size_t.from_address(address + member.offset)


@functools.cache
def arena_members() -> dict[str, Member]:
    """The arrays of `mjData` that each step lays out anew, from its contacts on."""
    fields = members("mjData")
    first = fields["contact"].offset
    return {name: each for name, each in fields.items() if each.is_pointer and each.offset >= first}
