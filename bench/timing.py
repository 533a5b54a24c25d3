"""How long a function takes."""

import time
from functools import partial


def seconds_each(function, count=1):
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count


def timed(function):
    """For `rounds_in_turn`: a function that returns the seconds that this one takes."""
    return partial(seconds_each, function)
