"""The check of a whole batch of actions, which runs before any env moves."""

from typing import NamedTuple

import numpy as np

from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import Plan
from vecconn.compiler.library.primitives import cast, dynamic, memory_at, pick
from vecconn.compiler.library.registry import Memory, Value, unchecked


class ActionLeaf(NamedTuple):
    """What one column of actions may hold.

    Attributes:
        position: Among the plan's columns.
        size: The items of one agent.
        lows: The lowest of each item; one number stands for all. None for a Box, which only must
            not hold NaN.
    """

    name: str
    position: int
    element: type
    size: int
    lows: tuple[int, ...] | None
    highs: tuple[int, ...] | None


def action_leaves(plan: Plan) -> tuple[ActionLeaf, ...]:
    """Those that can be invalid."""
    found = []
    for leaf, column in zip(plan.action_leaves, plan.actions, strict=True):
        bounds = leaf.integer_range()
        if bounds is None and column.dtype.kind != "f":
            continue
        limits: list[tuple[int, ...] | None] = [None, None]
        for end, bound in enumerate(bounds or ()):
            items = tuple(np.broadcast_to(bound, leaf.shape).ravel().tolist())
            limits[end] = items[:1] if len(set(items)) == 1 else items
        position, size = list(plan.columns).index(column.name), column.size // len(plan.agents)
        found.append(ActionLeaf(column.name, position, column.dtype.type, size, *limits))
    return tuple(found)


@unchecked
def is_invalid(leaf: Value, items: Memory, row: int) -> bool:
    invalid = dynamic(False)
    for index in range(leaf.size):
        item = items[row * leaf.size + index]
        if leaf.lows is None:
            invalid |= bool(item != item)
        else:
            low = cast(pick(leaf.lows, index if len(leaf.lows) > 1 else 0), leaf.element)
            high = cast(pick(leaf.highs, index if len(leaf.highs) > 1 else 0), leaf.element)
            invalid |= bool((item < low) | (item > high))
    return invalid


@unchecked
def has_invalid_action(words: int, count: int, agents: int, leaves: Value) -> int:
    table, invalid = memory_at(words, np.int64), dynamic(0)
    for leaf in leaves:
        items = memory_at(int(table[control.COLUMNS + 2 * leaf.position]), leaf.element)
        for row in range(count * agents):
            invalid |= is_invalid(leaf, items, row)
    return invalid
