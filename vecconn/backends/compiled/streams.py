"""The random streams of a compiled batch, their seeds, and the seeds still to come."""

import random
from collections.abc import Mapping

import numpy as np

from vecconn.backends.compiled.storage import address_of
from vecconn.compiler.launcher import control
from vecconn.compiler.loading import runtime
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
        schedule: What the kernel takes seeds from at a reset; None if no env has any left.
    """

    def __init__(self, columns: dict[str, np.ndarray], everyone: np.ndarray) -> None:
        self._words, self._seeds, self._used = (
            columns[n] for n in ("streams", "seeds", "seeds_used")
        )
        self.is_seeded = columns["is_seeded"]
        self.large_seeds: dict[int, int] = {}
        self.schedule: np.ndarray | None = None
        self._scheduled: list[int | None] = []
        self._next_rows = self._stop_rows = self._rows = np.zeros(0, np.int64)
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
        if seed == _SCHEDULED and self.schedule is not None:
            taken = reversed(self._scheduled[: self._next_rows[env]])
            return next(seed for seed in taken if seed is not None)
        return self.large_seeds[env] if seed == _ELSEWHERE else seed

    def remaining(self) -> dict[int, Seeds]:
        """The seeds that envs have left. The column of seeds then no longer needs the schedule."""
        if self.schedule is None:
            return {}
        for env in np.flatnonzero(self._seeds == _SCHEDULED).tolist():
            self.large_seeds[env], self._seeds[env] = self.seed_of(env), _ELSEWHERE
        left = np.flatnonzero(self._next_rows < self._stop_rows).tolist()
        return {env: self._scheduled[self._next_rows[env] : self._stop_rows[env]] for env in left}

    def largest_scheduled(self) -> int:
        return max(filter(None, self._scheduled), default=0)

    def update_schedules(self, schedules: Mapping[int, Seeds]) -> None:
        merged = self.remaining() | dict(schedules)
        self.set_schedules({env: seeds for env, seeds in merged.items() if len(seeds)})

    def set_schedules(self, schedules: Mapping[int, Seeds]) -> None:
        """Replace all. An entry that is None lets the env's stream go on."""
        self._scheduled = [seed for seeds in schedules.values() for seed in seeds]
        if not self._scheduled:
            self.schedule = None
            return
        self._next_rows, self._stop_rows = np.zeros((2, len(self._seeds)), np.int64)
        stops = np.cumsum([len(seeds) for seeds in schedules.values()])
        self._stop_rows[list(schedules)], self._next_rows[list(schedules)] = stops, [0, *stops[:-1]]
        seeds = [seed or 0 for seed in self._scheduled]
        shown = np.array([min(seed, _SCHEDULED) for seed in seeds], np.uint64)
        self._rows = np.column_stack([_streams_of(seeds), shown])
        self._rows[[seed is None for seed in self._scheduled]] = 0
        parts = {
            **{control.NEXT_ROWS: self._next_rows, control.STOP_ROWS: self._stop_rows},
            **{control.ROWS: self._rows, control.STREAMS: self._words},
            **{control.SEEDS: self._seeds, control.SEEDS_USED: self._used},
            control.IS_SEEDED: self.is_seeded,
        }
        self.schedule = np.array([address_of(parts[word]) for word in sorted(parts)], np.int64)
