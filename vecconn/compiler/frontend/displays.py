"""List and dict displays. Each is a record of its items, until its length is seen to change."""

from collections.abc import Sequence

from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.inference import is_plain_key
from vecconn.compiler.frontend.types import (
    UNKNOWN,
    Reference,
    is_known,
    known_value,
    tuple_items,
)
from vecconn.compiler.frontend.values import Value, constant, struct
from vecconn.compiler.library import dicts, lists
from vecconn.compiler.schema import forms


def _fixed(
    frame: Frame, cls: type, keys: Sequence[object], items: Sequence[Value], role: str = ""
) -> Value:
    if any(item.type is UNKNOWN for item in items):
        return Value(UNKNOWN)
    site = frame.site(cls, tuple(keys), role)
    record = Value(Reference(site), (frame.allocate(site),))
    if frame.keys_of(site) is not None:
        for position, item in enumerate(items):
            frame.store(record, str(position), item)
    elif cls is list:
        frame.run(lists.fill, record, struct(tuple, items))
    else:
        frame.run(dicts.fill, record, constant(tuple(keys)), struct(tuple, items))
    return record


def make_list(frame: Frame, items: Value) -> Value:
    """From a tuple of any length."""
    if 0 < len(tuple_items(items.type) or ()) <= forms.LONGEST_TUPLE:
        return _fixed(frame, list, range(len(items.items())), items.items())
    return frame.run(lists.from_items, items)


def fixed_dict(frame: Frame, entries: dict[object, Value], role: str = "") -> Value:
    return _fixed(frame, dict, list(entries), list(entries.values()), role)


def make_dict(frame: Frame, keys: Value, values: Value, may_be_empty: bool) -> Value:
    """An empty dict is nearly always about to be filled, unless it `may_be_empty`."""
    if is_known(keys.type) and (keys.items() or may_be_empty):
        known = [known_value(key.type) for key in keys.items()]
        if all(map(is_plain_key, known)):
            return fixed_dict(frame, dict(zip(known, values.items(), strict=True)))
    return frame.run(dicts.from_keys_and_values, keys, values)


def entries_of(frame: Frame, value: Value) -> dict[object, Value] | None:
    """The entries of a fixed dict, or of a fixed list by position."""
    keys = frame.keys_of(value.type.site) if isinstance(value.type, Reference) else None
    if keys is None:
        return None
    return {key: frame.load(value, str(position)) for position, key in enumerate(keys)}


def merge(frame: Frame, display: Value, other: Value, for_call: bool) -> Value:
    """`{**display, **other}`."""
    first = entries_of(frame, display)
    second = entries_of(frame, other) if other.type.kind is dict else None
    if first is None or second is None:
        if for_call:
            raise RefusedError(
                "the keys after `**` must be known before the code runs.",
                "Pass each keyword by itself.",
            )
        return frame.run(dicts.merged, display, other)
    if for_call and first.keys() & second.keys():
        frame.fail(TypeError, "A call has two values for one keyword")
    return fixed_dict(frame, first | second)
