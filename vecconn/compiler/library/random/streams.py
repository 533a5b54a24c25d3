"""New generators, and what stands in for the global ones and for the system's entropy."""

import random

import numpy as np
from gymnasium import error
from gymnasium.utils import seeding as gymnasium_seeding

from vecconn.compiler.components import Holder
from vecconn.compiler.library.primitives import cast, column, new_memory, refuse, root
from vecconn.compiler.library.random.bits import Generator
from vecconn.compiler.library.random.seeding import start_stream
from vecconn.compiler.library.registry import Value, implements, struct
from vecconn.compiler.library.sequences import is_integer
from vecconn.core.objects import NUMPY_STREAM
from vecconn.core.seeding import STREAM_WORDS

_HALF = 2**32 - 1


def _holder(cause: str) -> Value:
    holder = root()
    if not isinstance(holder, Holder):
        refuse(cause, "Draw from `self.np_random`.")
    return holder


def entropy() -> int:
    """A seed of 63 bits. A Gymnasium env has no other use for the stream that the engine keeps."""
    return int(_holder("this takes its seed from the system.").np_random.next64() >> 1)


def own_stream(stream: Value) -> Value:
    """The env's own stand-in for one of the global generators."""
    holder = _holder("this draws from a generator that all envs share.")
    seed = int(column("seeds", np.uint64)[0] & 2**63 - 1)
    own = holder.numpy_stream if stream is NUMPY_STREAM else holder.python_stream
    if own is not None:
        return own
    if stream is NUMPY_STREAM:
        key = [seed & _HALF, seed >> 32]
        holder.numpy_stream = own = np.random.RandomState(seed if seed <= _HALF else key)
    else:
        holder.python_stream = own = random.Random(seed)
    return own


@implements(np.random.seed)
def seed_numpy(seed: Value = None) -> None:
    own_stream(NUMPY_STREAM).seed(seed)


@struct()
class Seed:
    """A `SeedSequence` of one integer."""

    entropy: int


@struct()
class Bits:
    """A `PCG64`, which is only good for making a generator."""

    generator: Generator


@implements(np.random.SeedSequence)
def seed_sequence(entropy_: Value = None) -> Seed:
    if entropy_ is None:
        return Seed(entropy())
    if isinstance(entropy_, (float, np.floating, str)):
        raise TypeError("SeedSequence expects int or sequence of ints for entropy")
    if not is_integer(entropy_):
        refuse("only one integer compiles as a seed.", "Combine the numbers into one.")
    if entropy_ < 0:
        raise ValueError("expected non-negative integer")
    return Seed(int(entropy_))


@implements(np.random.PCG64)
def new_bits(seed: Value = None) -> Bits:
    words = new_memory(np.uint64, STREAM_WORDS)
    sequence = seed if isinstance(seed, Seed) else seed_sequence(seed)
    start_stream(cast(sequence.entropy, np.uint64), words, 0)
    return Bits(Generator(words))


@implements(np.random.default_rng, np.random.Generator)
def new_generator(seed: Value = None) -> Value:
    if isinstance(seed, np.random.Generator):
        return seed
    return (seed if isinstance(seed, Bits) else new_bits(seed)).generator


@implements(gymnasium_seeding.np_random)
def generator_and_seed(seed: Value = None) -> tuple[Value, int]:
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise error.Error("Seed must be a python integer that is greater or equal to zero")
    sequence = seed_sequence(seed)
    return new_generator(sequence), sequence.entropy
