"""A stable merge sort, for lists and arrays alike."""

from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.primitives import new_memory
from vecconn.compiler.library.registry import Memory, Value, unchecked

_RUN = 12


@unchecked
def sorted_order(count: int, precedes: Callable[[Value, Value], Value]) -> Memory:
    """The positions from 0 to `count`, in the order that `precedes(a, b)` gives them."""
    order = new_memory(np.int64, count)
    for position in range(count):
        place = position
        while place % _RUN and precedes(position, int(order[place - 1])):
            order[place] = order[place - 1]
            place -= 1
        order[place] = position
    if count <= _RUN:
        return order
    spare, width = new_memory(np.int64, count), _RUN
    while width < count:
        for start in range(0, count, 2 * width):
            left, middle, stop = start, min(start + width, count), min(start + 2 * width, count)
            right = middle
            for place in range(start, stop):
                if right < stop and (
                    left == middle or precedes(int(order[right]), int(order[left]))
                ):
                    spare[place] = order[right]
                    right += 1
                else:
                    spare[place] = order[left]
                    left += 1
        order, spare, width = spare, order, 2 * width
    return order
