"""The PCG64 streams that `np.random.default_rng(seed)` starts with."""

import numpy as np

from vecconn.compiler.library.primitives import cast, joined, memory_at
from vecconn.compiler.library.random.bits import advanced
from vecconn.compiler.library.registry import Memory, Value, unchecked
from vecconn.core.seeding import STREAM_WORDS

_POOL_START, _POOL_FACTOR = np.uint32(0x43B0D7E5), np.uint32(0x931E8875)
_DRAW_START, _DRAW_FACTOR = np.uint32(0x8B51F9DD), np.uint32(0x58F38DED)
_PLACES = 0, 1, 2, 3


def _hash(word: Value, constant: Value, factor: Value) -> tuple[Value, Value]:
    """One round of `SeedSequence`'s hash, and the constant of the next."""
    mixed = (word ^ constant) * (constant * factor)
    return mixed ^ mixed >> 16, constant * factor


def _pool_of(seed: Value) -> Value:
    """Four words, each stirred into the others."""
    pool: tuple[Value, ...] = ()
    constant = _POOL_START
    for word in (seed, seed >> 32, 0, 0):
        hashed, constant = _hash(cast(word, np.uint32), constant, _POOL_FACTOR)
        pool = joined(pool, (hashed,))
    for source in _PLACES:
        for target in _PLACES:
            if source != target:
                hashed, constant = _hash(pool[source], constant, _POOL_FACTOR)
                mixed = pool[target] * 0xCA01F9DD - hashed * 0x4973F715
                pool = (*pool[:target], mixed ^ mixed >> 16, *pool[target + 1 :])
    return pool


def _drawn_from(pool: Value) -> Value:
    words: tuple[Value, ...] = ()
    constant = _DRAW_START
    for place in (0, 2, 0, 2):
        low, constant = _hash(pool[place], constant, _DRAW_FACTOR)
        high, constant = _hash(pool[place + 1], constant, _DRAW_FACTOR)
        words = joined(words, (cast(low, np.uint64) | cast(high, np.uint64) << 32,))
    return words


@unchecked
def start_stream(seed: Value, made: Memory, at: int) -> None:
    """`seed` is a `np.uint64`."""
    high, low, step_high, step_low = _drawn_from(_pool_of(seed))
    # PCG64 starts one step on from `start + step`, with an odd step.
    step_low, step_high = step_low << 1 | 1, step_high << 1 | step_low >> 63
    low += step_low
    low, high = advanced(low, high + step_high + (low < step_low), step_low, step_high)
    made[at], made[at + 1], made[at + 2], made[at + 3] = low, high, step_low, step_high
    made[at + 4] = 0


@unchecked
def start_streams(seeds: int, streams: int, count: int) -> int:
    """From the address of the seeds to that of the streams."""
    given, made = memory_at(seeds, np.uint64), memory_at(streams, np.uint64)
    for env in range(count):
        start_stream(given[env], made, STREAM_WORDS * env)
    return 0
