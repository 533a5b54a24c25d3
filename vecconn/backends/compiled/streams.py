"""The random streams of a compiled batch, and the seeds that they came from."""

import random

import numpy as np

from vecconn.compiler.seeding import start_streams
from vecconn.core.seeding import Seeds, generator_of, stream_of

# Where `seeds` has this, the seed is in `large_seeds`.
_ELSEWHERE = 2**64 - 1


class Streams:
    """Every env starts with a stream of its own.

    Attributes:
        large_seeds: The `np_random_seed` of envs where it does not fit the column.
    """

    def __init__(self, columns: dict[str, np.ndarray], everyone: np.ndarray) -> None:
        self._words, self._seeds = columns["streams"], columns["seeds"]
        self.large_seeds: dict[int, int] = {}
        first = random.SystemRandom().getrandbits(62)
        self.seed(everyone, range(first, first + len(everyone)))

    def seed(self, env_ids: np.ndarray, seeds: Seeds) -> None:
        """An env whose seed is None keeps its stream."""
        if type(seeds) is range and seeds.stop < _ELSEWHERE:
            self._seeds[...] = np.arange(seeds.start, seeds.stop, dtype=np.uint64)
            start_streams(self._seeds, self._words.ravel())
            return
        small = {}
        for env, seed in zip(env_ids.tolist(), seeds, strict=True):
            if seed is not None and seed < _ELSEWHERE:
                small[env] = seed
            elif seed is not None:
                self.assign(env, np.random.default_rng(seed), seed)
        rows = np.fromiter(small, np.int64, len(small))
        self._seeds[rows] = given = np.fromiter(small.values(), np.uint64, len(small))
        words = self._words[rows]
        start_streams(given, words.ravel())
        self._words[rows] = words

    def assign(self, env: int, generator: np.random.Generator, seed: int | None) -> None:
        """Go on from a generator. With no `seed`, the env's stays."""
        self._words[env] = np.array(stream_of(generator), np.uint64)
        if seed is not None:
            self._seeds[env], self.large_seeds[env] = _ELSEWHERE, seed

    def generator(self, env: int) -> np.random.Generator:
        """A copy of an env's stream."""
        return generator_of(self._words[env])

    def seed_of(self, env: int) -> int:
        seed = self._seeds.item(env)
        return self.large_seeds[env] if seed == _ELSEWHERE else seed
