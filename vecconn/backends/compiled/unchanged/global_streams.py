"""Gives an env that runs as Python the global random streams to itself, as compiled code does."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from vecconn.compiler.components import Holder
from vecconn.core.objects import NUMPY_STREAM, PYTHON_STREAM
from vecconn.core.seeding import legacy_generator_of, legacy_seed, twister_of


@contextlib.contextmanager
def kept_for_caller() -> Iterator[None]:
    """Put around `lent_to`, once for any number of envs."""
    numpy_state, python_state = NUMPY_STREAM.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        NUMPY_STREAM.set_state(numpy_state)
        random.setstate(python_state)


@contextlib.contextmanager
def lent_to(holder: Holder, seed: int) -> Iterator[None]:
    """A stream that the env has not drawn from yet starts from the seed."""
    if holder.numpy_stream is None:
        NUMPY_STREAM.seed(legacy_seed(seed))
    else:
        NUMPY_STREAM.set_state(holder.numpy_stream.get_state())
    if holder.python_stream is None:
        random.seed(seed)
    else:
        random.setstate(holder.python_stream.getstate())
    numpy_before, python_before = twister_of(NUMPY_STREAM), random.getstate()
    try:
        yield
    finally:
        after = twister_of(NUMPY_STREAM)
        if after is not None and not np.array_equal(after, numpy_before):  # type: ignore[arg-type]
            holder.numpy_stream = legacy_generator_of(after)
        if PYTHON_STREAM.getstate() != python_before:
            holder.python_stream = random.Random(0)
            holder.python_stream.setstate(random.getstate())


def reset(holder: Holder, seed: int | None, options: object, last_seed: int) -> object:
    """A seeded reset first seeds the streams."""
    if seed is not None:
        holder.numpy_stream = holder.python_stream = None
    with lent_to(holder, last_seed if seed is None else seed):
        return holder.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
