"""The check of a whole batch of actions, which runs before any env moves."""

import numpy as np

from vecconn.compiler.launcher import control
from vecconn.compiler.library.primitives import cast, dynamic, memory_at, pick
from vecconn.compiler.library.registry import Value, unchecked


@unchecked
def has_invalid_action(words: int, count: int, layout: Value) -> int:
    """`layout` is the number of agents, and the leaves.

    Each leaf is its column's position, its class and size, and its lowest and highest items.
    Those are None for a Box, which only must not hold NaN. One number stands for all items.
    """
    agents, leaves = layout
    table, invalid = memory_at(words, np.int64), dynamic(0)
    for position, element, size, lows, highs in leaves:
        items = memory_at(int(table[control.COLUMNS + 2 * position]), element)
        for row in range(count * agents):
            for index in range(size):
                item = items[row * size + index]
                if lows is None:
                    invalid |= bool(item != item)
                else:
                    low = cast(pick(lows, index if len(lows) > 1 else 0), element)
                    high = cast(pick(highs, index if len(highs) > 1 else 0), element)
                    invalid |= bool((item < low) | (item > high))
    return invalid
