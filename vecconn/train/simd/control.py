"""Traced loops and branches. Python runs each body once, to write it."""

import contextlib
from collections.abc import Callable, Iterator

from vecconn.train.simd.memory import Index, Variable
from vecconn.train.simd.tracing import do, labels, start_block
from vecconn.train.simd.values import Value, as_index


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    body, after = labels(2)
    do(f"br {condition}, label %{body}, label %{after}\n{body}:")
    yield
    start_block(after)


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Value]) -> Iterator[None]:
    (test,) = labels(1)
    start_block(test)
    with when(condition()):
        yield
        # What follows in this block is never reached.
        do(f"br label %{test}\n{labels(1)[0]}:")


def each(start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Value]:
    """`range`, upwards. The loop must not be left early."""
    first, end = (0, start) if stop is None else (start, stop)
    if isinstance(first, int) and isinstance(end, int) and end - first <= step:
        yield from [as_index(first)] if end > first else []
        return
    counter = Variable(as_index(first))
    with as_long_as(lambda: counter.value < end):
        yield counter.value
        counter.value = counter.value + step


def each_backwards(count: Index) -> Iterator[Value]:
    for turn in each(count):
        yield as_index(count) - 1 - turn


def panels(count: int, size: int) -> Iterator[tuple[Value, int]]:
    """The start and length of each run of `size`, and then of the shorter last one."""
    whole = count - count % size
    for first in each(0, whole, size):
        yield first, size
    if count % size:
        yield as_index(whole), count % size
