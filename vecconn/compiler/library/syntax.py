"""The routines behind Python's syntax. The bytecode reader refers to them by name."""

import operator
from collections import deque

from vecconn.compiler.library import cursors, sequences, sets, text
from vecconn.compiler.library.arrays import elementwise
from vecconn.compiler.library.primitives import fold, joined, known, refuse
from vecconn.compiler.library.registry import Item, Value, implements

get_item, set_item, delete_item = operator.getitem, operator.setitem, operator.delitem
negative, positive, invert = operator.neg, operator.pos, operator.invert
is_false, is_same, is_instance = operator.not_, operator.is_, isinstance
length, make_slice = len, slice
iterate, as_tuple, make_set = cursors.iterate, sequences.as_tuple, sets.from_display
format_value, join_text = text.format_value, text.join_text
computed = elementwise.computed


def _are_plain(item: object, container: object) -> bool:
    """Whether Python can compare these with no code of the user's."""
    values = (item, *container) if isinstance(container, tuple) else (container,)
    return (
        all(type(each) in (int, str, type) or callable(each) for each in values)
        and type(container) is tuple
    )


def is_in(item: Item, container: Value) -> bool:
    if known((item, container)) and fold(_are_plain, item, container):
        return fold(operator.contains, container, item)
    if hasattr(container, "__contains__"):
        return bool(container.__contains__(item))
    for each in container:  # noqa: SIM110
        if sequences.matches(each, item):
            return True
    return False


@implements(operator.contains)
def contains(container: Item, item: Item) -> bool:
    return item in container


def spread(items: Value, more: Value) -> Value:
    """`(*items, *more)`."""
    return items + as_tuple(more)


def unpack(iterable: Value, before: int, after: int | None) -> Value:
    """The values of `a, b = iterable`, or with `after`, of `a, *rest, b = iterable`."""
    if after is not None:
        items = as_tuple(iterable)
        if len(items) < before + after:
            raise ValueError("not enough values to unpack")
        stop = len(items) - after
        first, last = unpack(items[:before], before, None), unpack(items[stop:], after, None)
        return joined(joined(first, ([*items[before:stop]],)), last)
    if sequences.has_fixed_length(iterable):
        if len(iterable) != before:
            raise ValueError(f"{len(iterable)} values cannot be unpacked into {before}")
        return as_tuple(iterable)
    cursor = iterate(iterable)
    found: tuple[Item, ...] = ()
    for _ in sequences.indices(before):
        outcome = cursor.step()
        if outcome is cursors.DONE:
            raise ValueError(f"not enough values to unpack (expected {before})")
        item, cursor = outcome
        found = joined(found, (item,))
    if cursor.step() is not cursors.DONE:
        raise ValueError(f"too many values to unpack (expected {before})")
    return found


def as_arguments(items: Value, count: int | None) -> Value:
    """A tuple of unknown length as the arguments of a function that takes up to `count`."""
    if count is None:
        refuse(
            "the number of values after `*` must be known before the code runs.",
            "Unpack them into variables first, or pass the sequence itself.",
        )
    for given in sequences.indices(count + 1):
        if len(items) == given:
            return unpack(items, given, None)
    raise TypeError("A function was called with too many arguments")


def delegated_result(sent: Item) -> None:
    """What `yield from` gives."""


def leave_with_error(leave: Item, error: Item) -> Item:
    return leave(Exception, error, None)


def is_sequence(subject: Value) -> bool:
    return isinstance(subject, (list, tuple, deque, range))


def is_mapping(subject: Value) -> bool:
    return isinstance(subject, dict)


def match_keys(subject: Value, keys: tuple[Item, ...]) -> Value:
    found: tuple[Item, ...] = ()
    for key in keys:
        if key not in subject:
            return None
        found = joined(found, (subject[key],))
    return found


def match_class(subject: Value, cls: Value, names: tuple[str, ...], positional: int) -> Value:
    if not isinstance(subject, cls):
        return None
    found: tuple[Item, ...] = ()
    if positional and cls in (bool, int, float, str, list, tuple, dict, set, frozenset):
        found = (subject,)
    elif positional:
        names = cls.__match_args__[:positional] + names
    for name in names:
        found = joined(found, (getattr(subject, name),))
    return found
