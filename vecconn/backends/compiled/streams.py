"""The random streams of a compiled batch, their seeds, and the seeds still to come."""

import random
from collections.abc import Sequence

import numpy as np

from vecconn.backends.compiled.storage import address_of
from vecconn.compiler.launcher import control
from vecconn.compiler.loading import runtime
from vecconn.core.buffers import Buffers
from vecconn.core.definition import EnvIds
from vecconn.core.schedule import Schedule
from vecconn.core.seeding import STREAM_WORDS, Seeds, generator_of, stream_of

# Where the column has these, the seed is in `large_seeds`, or is the last taken from a schedule.
_ELSEWHERE, _SCHEDULED = 2**64 - 1, 2**64 - 2


def _streams_of(seeds: list[int]) -> np.ndarray:
    given = np.array([seed % 2**64 for seed in seeds], np.uint64)
    streams = np.empty((len(seeds), STREAM_WORDS), np.uint64)
    runtime().start_streams(address_of(given), address_of(streams), len(seeds))
    for index, seed in enumerate(seeds):
        if seed >= 2**64:
            streams[index] = stream_of(np.random.default_rng(seed))
    return streams


class Streams:
    """Every env starts with a stream of its own.

    Attributes:
        large_seeds: The `np_random_seed` of envs where it does not fit the column.
        is_seeded: Set for an env that takes a seed from its schedule, for its `reset` to see.
        seed_table: The schedule's seeds as the kernel takes them; None if no env has any left.
        largest_scheduled: The largest of those.
    """

    def __init__(self, buffers: Buffers, schedule: Schedule) -> None:
        columns, everyone, self._schedule = buffers.columns, buffers.definition.all_ids, schedule
        self._words, self._seeds, self._used = (
            columns[n] for n in ("streams", "seeds", "seeds_used")
        )
        self.is_seeded = columns["is_seeded"]
        self.large_seeds: dict[int, int] = {}
        self.seed_table: np.ndarray | None = None
        self.largest_scheduled = 0
        first = random.SystemRandom().getrandbits(62)
        self.seed(everyone, range(first, first + len(everyone)))

    def seed(self, env_ids: np.ndarray, seeds: Seeds) -> None:
        """An env whose seed is None keeps its stream."""
        if type(seeds) is range and seeds.stop < _SCHEDULED:
            self._seeds[...] = np.arange(seeds.start, seeds.stop, dtype=np.uint64)
            runtime().start_streams(address_of(self._seeds), address_of(self._words), len(seeds))
            return
        given = {
            env: seed for env, seed in zip(env_ids.tolist(), seeds, strict=True) if seed is not None
        }
        rows = list(given)
        self._words[rows] = _streams_of(list(given.values()))
        self._seeds[rows] = [seed if seed < _SCHEDULED else _ELSEWHERE for seed in given.values()]
        self.large_seeds |= {env: seed for env, seed in given.items() if seed >= _SCHEDULED}

    def are_untouched(self) -> bool:
        """Whether all streams are as their seeds start them."""
        return np.array_equal(self._words, _streams_of(self._seeds.tolist()))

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
        if seed == _SCHEDULED:
            return self._schedule.last_seed(env)
        return self.large_seeds[env] if seed == _ELSEWHERE else seed

    def record_scheduled(self) -> None:
        """Note the seeds that only the schedule knows, before that is replaced or saved."""
        for env in np.flatnonzero(self._seeds == _SCHEDULED).tolist():
            self.large_seeds[env], self._seeds[env] = self.seed_of(env), _ELSEWHERE

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        """Change the schedule, and `seed_table` with it."""
        self.record_scheduled()
        self._schedule.set_seeds(env_ids, seeds)
        remaining = self._schedule.remaining_seeds()
        listed = [seed for own in remaining.values() for seed in own]
        numbers = [seed or 0 for seed in listed]
        self.seed_table, self.largest_scheduled = None, max(numbers, default=0)
        if not listed:
            return
        next_rows, stop_rows = np.zeros((2, len(self._seeds)), np.int64)
        stops = np.cumsum([len(own) for own in remaining.values()])
        stop_rows[list(remaining)], next_rows[list(remaining)] = stops, [0, *stops[:-1]]
        shown = np.array([min(seed, _SCHEDULED) for seed in numbers], np.uint64)
        rows = np.column_stack([_streams_of(numbers), shown])
        rows[[seed is None for seed in listed]] = 0
        # The table holds raw addresses, so its arrays must be kept.
        self._parts = parts = {
            control.NEXT_ROWS: next_rows,
            control.STOP_ROWS: stop_rows,
            control.ROWS: rows,
            control.STREAMS: self._words,
            control.SEEDS: self._seeds,
            control.SEEDS_USED: self._used,
            control.IS_SEEDED: self.is_seeded,
        }
        self.seed_table = np.array([address_of(parts[word]) for word in sorted(parts)], np.int64)
