"""PCG64, and the integers and fractions that NumPy makes of its output."""

from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.primitives import (
    address_of,
    callback,
    cast,
    machine,
    memory_at,
    new_memory,
)
from vecconn.compiler.library.registry import Memory, Value, models, struct
from vecconn.core.seeding import HAS_SPARE, MULTIPLIER

_FACTOR_HIGH, _FACTOR_LOW = map(np.uint64, divmod(MULTIPLIER, 2**64))
STATE_LOW, STATE_HIGH, STEP_LOW, STEP_HIGH, SPARE = range(5)
_HALF = 2**32 - 1


def high_product(a: Value, b: Value) -> Value:
    """The top 64 bits of a product."""
    return machine(np.uint64, "high product", a, b)


def advanced(low: Value, high: Value, step_low: Value, step_high: Value) -> tuple[Value, Value]:
    """`state * MULTIPLIER + step`, in 128 bits."""
    high = high_product(low, _FACTOR_LOW) + low * _FACTOR_HIGH + high * _FACTOR_LOW
    low = low * _FACTOR_LOW + step_low
    return low, high + step_high + (low < step_low)


class Source:
    """What all generators have. They differ in how they draw."""

    next32: Callable[[], Value]
    next64: Callable[[], Value]
    up_to: Callable[[Value], Value]

    def below(self, count: int) -> int:
        return cast(self.up_to(cast(count, np.uint64) - 1), int)

    def masked_word(self, top: Value) -> Value:
        """From 0 to a positive `np.uint64`, the older way, by rejection."""
        mask = ~np.uint64(0) >> machine(np.uint64, "ctlz", top)
        while True:
            drawn = (self.next32() if top <= _HALF else self.next64()) & mask
            if drawn <= top:
                return drawn


def table_for_c(words: Memory, next64: Value, next32: Value, fraction: Value) -> Memory:
    """A `bitgen_t`, through which NumPy's own C code draws from a stream."""
    table = new_memory(np.int64, 5)
    table[0] = address_of(words)
    table[1] = table[4] = callback(next64)
    table[2], table[3] = callback(next32), callback(fraction)
    return table


@models(np.random.Generator)
@struct()
class Generator(Source):
    """Other modules add NumPy's methods."""

    words: Memory

    def next64(self) -> Value:
        words = self.words
        low, high = advanced(words[STATE_LOW], words[STATE_HIGH], words[STEP_LOW], words[STEP_HIGH])
        words[STATE_LOW], words[STATE_HIGH] = low, high
        return machine(np.uint64, "fshr", low ^ high, low ^ high, high >> 58)

    def next32(self) -> Value:
        """The low half of a draw, as 64 bits. The high half is kept for the next call."""
        spare = self.words[SPARE]
        if spare:
            self.words[SPARE] = np.uint64(0)
            return spare & _HALF
        drawn = self.next64()
        self.words[SPARE] = drawn >> 32 | HAS_SPARE
        return drawn & _HALF

    def fraction(self) -> float:
        return cast(cast(self.next64() >> 11, int), float) * 2.0**-53

    def up_to(self, top: Value) -> Value:
        """Lemire's unbiased integer from 0 to `top`, which is a `np.uint64` too."""
        count = top + 1
        if top == 0:
            return top
        if top > _HALF:
            return self.wide_up_to(count)
        product = self.next32() * count
        if product & _HALF < count:
            while product & _HALF < np.uint64(2**32) % count:
                product = self.next32() * count
        return product >> 32

    def wide_up_to(self, count: Value) -> Value:
        drawn = self.next64()
        while drawn * count < -count % count:
            drawn = self.next64()
        return high_product(drawn, count) if count else drawn

    def for_c(self) -> Memory:
        return table_for_c(self.words, _next64, _next32, _fraction)

    def skip_binomial(self) -> None:
        """A binomial that must be 0 draws nothing."""


def _next64(address: int) -> Value:
    return Generator(memory_at(address, np.uint64)).next64()


def _next32(address: int) -> Value:
    return cast(Generator(memory_at(address, np.uint64)).next32(), np.uint32)


def _fraction(address: int) -> float:
    return Generator(memory_at(address, np.uint64)).fraction()
