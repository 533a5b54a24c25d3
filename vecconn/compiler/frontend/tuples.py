"""Syntax on tuples of a known length, which is only a matter of renaming their items.

The library does little else, so typing its routines for these would take a third of a compile.
"""

from collections.abc import Sequence

from vecconn.compiler.frontend.types import Constant, Struct, is_known, known_value, tuple_items
from vecconn.compiler.frontend.values import Value, constant, struct
from vecconn.compiler.library import cursors, sequences
from vecconn.compiler.schema.forms import LONGEST_TUPLE


def routine(name: str, first: Value, *rest: Value) -> Value | None:
    """The result of one of the routines in `syntax`, if no code is needed for it."""
    if tuple_items(first.type) is None:
        return None
    items = first.items()
    if name == "iterate":
        return struct(cursors.TupleCursor, [first, constant(0)])
    if name == "as_tuple" or (name == "unpack" and _values(rest) == [len(items), None]):
        return struct(tuple, items)
    if name == "spread" and tuple_items(rest[0].type) is not None:
        joined = items + rest[0].items()
        return struct(tuple, joined) if len(joined) <= LONGEST_TUPLE else None
    if (
        name == "get_item"
        and isinstance(rest[0].type, Struct)
        and rest[0].type.kind is sequences.Slice
    ):
        bounds = _values(rest[0].items())
        if bounds and all(each is None or type(each) is int for each in bounds) and bounds[2] != 0:
            return struct(tuple, items[slice(*bounds)])  # type: ignore[arg-type]
    return None


def step(cursor: Value) -> Value | None:
    """What a cursor gives, if it is at a known place in a tuple."""
    if cursor.type.kind is not cursors.TupleCursor:
        return None
    items, position = cursor.items()
    if tuple_items(items.type) is None or not isinstance(position.type, Constant):
        return None
    at = position.type.value
    assert isinstance(at, int)
    if at >= len(items.items()):
        return constant(cursors.DONE)
    return struct(
        tuple, [items.items()[at], struct(cursors.TupleCursor, [items, constant(at + 1)])]
    )


def _values(values: Sequence[Value]) -> list[object] | None:
    return (
        [known_value(each.type) for each in values]
        if all(is_known(v.type) for v in values)
        else None
    )
