"""The PCG64 streams that `np.random.default_rng(seed)` starts with, for many seeds at once."""

from typing import Any

import numpy as np
from numba import uint64

from vecconn.compiler.cache import kernel
from vecconn.compiler.emit import inlined
from vecconn.core.seeding import MULTIPLIER, STREAM_WORDS

_FACTOR_HIGH, _FACTOR_LOW = map(np.uint64, divmod(MULTIPLIER, 2**64))
_ZERO, _ONE, _HALF, _LOW = map(np.uint64, (0, 1, 32, 2**32 - 1))
_POOL_MULTIPLIER, _DRAW_MULTIPLIER = np.uint64(0x931E8875), np.uint64(0x58F38DED)


@inlined
def _fold(word: Any) -> Any:
    return np.uint64(np.uint32(word) ^ np.uint32(word) >> np.uint32(16))


@inlined
def _hash(word: Any, constant: Any, multiplier: Any) -> tuple[Any, Any]:
    """One round of `SeedSequence`'s hash, and the constant of the next. 32 bits count."""
    following = constant * multiplier
    return _fold((word ^ constant) * following), following


@inlined
def high_product(word: Any, factor: Any) -> Any:
    """The top 64 bits. In halves, since 128-bit arithmetic has no SIMD form."""
    low, high = word & _LOW, word >> _HALF
    middle = high * (factor & _LOW) + (low * (factor & _LOW) >> _HALF)
    carry = low * (factor >> _HALF) + (middle & _LOW)
    return high * (factor >> _HALF) + (middle >> _HALF) + (carry >> _HALF)


@inlined
def _stir(target: Any, source: Any, constant: Any) -> tuple[Any, Any]:
    hashed, constant = _hash(source, constant, _POOL_MULTIPLIER)
    return _fold(target * np.uint64(0xCA01F9DD) - hashed * np.uint64(0x4973F715)), constant


@inlined
def _spread(source: Any, a: Any, b: Any, c: Any, constant: Any) -> tuple[Any, ...]:
    a, constant = _stir(a, source, constant)
    b, constant = _stir(b, source, constant)
    c, constant = _stir(c, source, constant)
    return a, b, c, constant


@inlined
def _draw(first: Any, second: Any, constant: Any) -> tuple[Any, Any]:
    low, constant = _hash(first, constant, _DRAW_MULTIPLIER)
    high, constant = _hash(second, constant, _DRAW_MULTIPLIER)
    return low | high << _HALF, constant


@kernel(uint64[::1], uint64[::1])
def start_streams(seeds: Any, streams: Any) -> None:
    """`streams` is flat. With no array or loop inside, the loop over seeds vectorises."""
    for env in range(len(seeds)):
        # `SeedSequence`: a pool of four words, each stirred into the others.
        a, constant = _hash(seeds[env], np.uint64(0x43B0D7E5), _POOL_MULTIPLIER)
        b, constant = _hash(seeds[env] >> _HALF, constant, _POOL_MULTIPLIER)
        c, constant = _hash(_ZERO, constant, _POOL_MULTIPLIER)
        d, constant = _hash(_ZERO, constant, _POOL_MULTIPLIER)
        b, c, d, constant = _spread(a, b, c, d, constant)
        a, c, d, constant = _spread(b, a, c, d, constant)
        a, b, d, constant = _spread(c, a, b, d, constant)
        a, b, c, constant = _spread(d, a, b, c, constant)
        high, constant = _draw(a, b, np.uint64(0x8B51F9DD))
        low, constant = _draw(c, d, constant)
        step_high, constant = _draw(a, b, constant)
        step_low, constant = _draw(c, d, constant)
        # PCG64: the state is (start + step) * MULTIPLIER + step, in 128 bits, with an odd step.
        step_low, step_high = step_low << _ONE | _ONE, step_high << _ONE | step_low >> np.uint64(63)
        low += step_low
        high += step_high + np.uint64(low < step_low)
        high = high_product(low, _FACTOR_LOW) + low * _FACTOR_HIGH + high * _FACTOR_LOW
        low = low * _FACTOR_LOW + step_low
        at = STREAM_WORDS * env
        streams[at], streams[at + 1] = low, high + step_high + np.uint64(low < step_low)
        streams[at + 2], streams[at + 3], streams[at + 4] = step_low, step_high, _ZERO
