"""Seeds for a batch, and random streams as the words that compiled code holds."""

import operator
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import error

Seeds = Sequence[int | None]
MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# A stream is five words: state and increment, each low then high, and a spare 32-bit draw.
STREAM_WORDS = 5
HAS_SPARE = 1 << 32
# A Mersenne twister is 32-bit words: its key, its position in that, whether it keeps a normal
# draw for the next call, and that draw as a float64.
KEY_WORDS = 624
POSITION, HAS_NORMAL, NORMAL, TWISTER_WORDS = 624, 625, 626, 628
_WORD = 2**64 - 1
_HALF = 2**32 - 1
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


def expand_seeds(seed: Any, env_ids: Sequence[int]) -> Seeds:
    """A seed for each of these envs: `seed + id` from an integer, or the entries of a list."""
    if type(seed) is int or not (isinstance(seed, _LISTS) or np.ndim(seed)):
        first = check_seed(seed)
        if isinstance(env_ids, range):
            return range(first + env_ids.start, first + env_ids.stop)
        return [first + env for env in env_ids]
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


def legacy_seed(seed: int) -> int | list[int]:
    """A seed as `np.random.seed` takes it: in words of 32 bits, if it has more."""
    if seed <= _HALF:
        return seed
    return [seed >> shift & _HALF for shift in range(0, seed.bit_length(), 32)]


def twister_of(generator: np.random.RandomState | random.Random) -> np.ndarray | None:
    """The words of one of the older generators. None if it is not a Mersenne twister."""
    words = np.zeros(TWISTER_WORDS, np.uint32)
    if isinstance(generator, random.Random):
        _, words[:HAS_NORMAL], normal = generator.getstate()
    else:
        state = generator.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            return None
        words[:KEY_WORDS], words[POSITION] = state["state"]["key"], state["state"]["pos"]
        normal = state["gauss"] if state["has_gauss"] else None
    if normal is not None:
        words[HAS_NORMAL], words[NORMAL:].view(np.float64)[0] = 1, normal
    return words


def _normal_of(words: np.ndarray) -> float:
    return float(words[NORMAL:].copy().view(np.float64)[0])


def legacy_generator_of(words: np.ndarray) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    position, has_normal = words[POSITION:NORMAL].tolist()
    generator.set_state(("MT19937", words[:KEY_WORDS], position, has_normal, _normal_of(words)))
    return generator


def python_generator_of(words: np.ndarray) -> random.Random:
    generator, normal = random.Random(0), _normal_of(words) if words[HAS_NORMAL] else None
    generator.setstate((generator.VERSION, tuple(words[:HAS_NORMAL].tolist()), normal))
    return generator
