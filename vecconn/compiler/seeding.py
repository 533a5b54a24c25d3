"""The PCG64 streams that `np.random.default_rng(seed)` starts with, for many seeds at once."""

from typing import Any

import numpy as np
from numba import int64, uint64

from vecconn.compiler.cache import kernel
from vecconn.compiler.emit import high_product, inlined
from vecconn.core.seeding import MULTIPLIER

_FACTOR_HIGH, _FACTOR_LOW = map(np.uint64, divmod(MULTIPLIER, 2**64))
_ONE, _HALF = np.uint64(1), np.uint64(32)


@inlined
def _fold(word: Any) -> Any:
    return np.uint64(np.uint32(word) ^ np.uint32(word) >> np.uint32(16))


@inlined
def _hash(word: Any, constant: Any, multiplier: Any) -> tuple[Any, Any]:
    """One round of `SeedSequence`'s hash, and the constant of the next. 32 bits count."""
    following = constant * multiplier
    return _fold((word ^ constant) * following), following


@kernel(int64[::1], uint64[::1], uint64[:, ::1])
def start_streams(env_ids: Any, seeds: Any, streams: Any) -> None:
    for env in env_ids:
        # The stream's own words hold the entropy pool meanwhile.
        words, seed = streams[env], seeds[env]
        words[0], words[1], words[2], words[3], words[4] = seed, seed >> _HALF, 0, 0, 0
        constant, multiplier = np.uint64(0x43B0D7E5), np.uint64(0x931E8875)
        for index in range(4):
            words[index], constant = _hash(words[index], constant, multiplier)
        for source in range(4):
            for target in range(4):
                if source != target:
                    hashed, constant = _hash(words[source], constant, multiplier)
                    mixed = words[target] * np.uint64(0xCA01F9DD) - hashed * np.uint64(0x4973F715)
                    words[target] = _fold(mixed)
        pool = words[0], words[1], words[2], words[3]
        constant, multiplier = np.uint64(0x8B51F9DD), np.uint64(0x58F38DED)
        for index in range(4):
            low, constant = _hash(pool[2 * index % 4], constant, multiplier)
            high, constant = _hash(pool[2 * index % 4 + 1], constant, multiplier)
            words[index] = low | high << _HALF
        # The state is (start + increment) * MULTIPLIER + increment, in 128 bits.
        step_low, step_high = words[3] << _ONE | _ONE, words[2] << _ONE | words[3] >> np.uint64(63)
        low = words[1] + step_low
        high = words[0] + step_high + np.uint64(low < step_low)
        high = high_product(low, _FACTOR_LOW) + low * _FACTOR_HIGH + high * _FACTOR_LOW
        low = low * _FACTOR_LOW + step_low
        words[0], words[1] = low, high + step_high + np.uint64(low < step_low)
        words[2], words[3] = step_low, step_high
