"""Seeds for a batch, and the PCG64 states that NumPy would derive from them."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import error

Seeds = Sequence[int | None]
MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# A stream is five words: state and increment, each low then high, and a spare 32-bit draw.
STREAM_WORDS = 5
HAS_SPARE = 1 << 32
_WORD = 2**64 - 1
_HALF = 2**32 - 1
_BLOCK = 16384
_LISTS = (list, tuple, range)


class SeedError(error.Error, ValueError):
    """A seed that is not a non-negative integer."""


def spawn_seeds(seed: int | None, n: int) -> list[int]:
    """`n` independent seeds. Unlike `seed + i`, neighbouring seeds give lists with no overlap."""
    entropy = None if seed is None else check_seed(seed)
    return (np.random.SeedSequence(entropy).generate_state(n, np.uint64) >> 1).tolist()


def check_seed(seed: Any) -> int:
    if not isinstance(seed, (int, np.integer)) or seed < 0:
        raise SeedError(f"A seed must be a non-negative integer or None, got {seed!r}.")
    return operator.index(seed)


def expand_seeds(seed: Any, env_ids: np.ndarray) -> Seeds:
    """A seed for each of these envs: `seed + id` from an integer, or the entries of a list."""
    if seed is None:
        return [None] * len(env_ids)
    if type(seed) is int or not (isinstance(seed, _LISTS) or np.ndim(seed)):
        first = check_seed(seed)
        return [first + env for env in env_ids.tolist()]
    if len(seed) != len(env_ids):
        raise ValueError(
            f"If seeds are passed as a list the length must match num_envs={len(env_ids)} "
            f"but got length={len(seed)}."
        )
    return [
        entry if entry is None or (type(entry) is int and entry >= 0) else check_seed(entry)
        for entry in (seed.tolist() if isinstance(seed, np.ndarray) else seed)
    ]


def stream_of(generator: np.random.Generator) -> list[int]:
    """The words of a NumPy generator."""
    found = generator.bit_generator.state
    if found["bit_generator"] != "PCG64":
        raise TypeError("A compiled env draws from PCG64. Use np.random.default_rng(seed).")
    state, increment = found["state"]["state"], found["state"]["inc"]
    spare = HAS_SPARE | found["uinteger"] if found["has_uint32"] else 0
    return [state & _WORD, state >> 64, increment & _WORD, increment >> 64, spare]


def generator_of(stream: np.ndarray) -> np.random.Generator:
    """A NumPy generator that goes on from these words."""
    low, high, increment_low, increment_high, spare = stream.tolist()
    bits = np.random.PCG64(0)
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
        "has_uint32": spare >> 32,
        "uinteger": spare & _HALF,
    }
    return np.random.Generator(bits)


def streams_from(seeds: Any) -> np.ndarray:
    """The words of `np.random.default_rng(seed)` for each seed."""
    if len(seeds) < 16 or (isinstance(seeds, list) and max(seeds) > _WORD):
        return np.array([stream_of(np.random.default_rng(seed)) for seed in seeds], np.uint64)
    seeds = np.asarray(seeds, np.uint64)
    streams = np.zeros((len(seeds), STREAM_WORDS), np.uint64)
    for start in range(0, len(seeds), _BLOCK):
        streams[start : start + _BLOCK, :4] = _start_streams(seeds[start : start + _BLOCK]).T
    return streams


def _hash_constants(constant: int, multiplier: int) -> Iterator[tuple[int, int]]:
    while True:
        previous, constant = constant, constant * multiplier & _HALF
        yield previous, constant


def _hash(words: np.ndarray, constants: Iterator[tuple[int, int]]) -> np.ndarray:
    mask, factor = next(constants)
    words = (words ^ mask) * factor
    return words ^ (words >> 16)


def _start_streams(seeds: np.ndarray) -> np.ndarray:
    """SeedSequence's hash and PCG64's start, on a column of seeds at once."""
    constants = _hash_constants(0x43B0D7E5, 0x931E8875)
    entropy = [seeds & _HALF, seeds >> 32, seeds * 0, seeds * 0]
    pool = [_hash(words.astype(np.uint32), constants) for words in entropy]
    for source in range(4):
        for target in range(4):
            if source != target:
                mixed = pool[target] * 0xCA01F9DD - _hash(pool[source], constants) * 0x4973F715
                pool[target] = mixed ^ (mixed >> 16)
    constants = _hash_constants(0x8B51F9DD, 0x58F38DED)
    halves = [_hash(pool[index % 4], constants).astype(np.uint64) for index in range(8)]
    high, low, sequence_high, sequence_low = (halves[i] | halves[i + 1] << 32 for i in (0, 2, 4, 6))
    increment = sequence_low << 1 | 1, sequence_high << 1 | sequence_low >> 63
    low, high = _add((low, high), increment)
    factor_low, factor_high = MULTIPLIER & _WORD, MULTIPLIER >> 64
    high = _high_product(low, factor_low) + low * factor_high + high * factor_low
    return np.stack([*_add((low * factor_low, high), increment), *increment])


def _add(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    low = left[0] + right[0]
    return low, left[1] + right[1] + (low < right[0])


def _high_product(words: np.ndarray, factor: int) -> np.ndarray:
    low, high = words & _HALF, words >> 32
    middle = high * (factor & _HALF) + (low * (factor & _HALF) >> 32)
    carry = low * (factor >> 32) + (middle & _HALF)
    return high * (factor >> 32) + (middle >> 32) + (carry >> 32)
