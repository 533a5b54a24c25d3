"""Products of matrices, as sums of vectors times single numbers.

A product keeps a panel of sums in the processor's vector registers, so its size depends on those.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from vecconn.compiler.native.machine import processor
from vecconn.train.simd.control import each, panels
from vecconn.train.simd.memory import Pointer, Variable
from vecconn.train.simd.values import Value, shuffled


class Registers(NamedTuple):
    """`sums` is how many can hold sums, beside those for the factors."""

    lanes: int
    sums: int


@functools.cache
def registers() -> Registers:
    triple, _, features = processor()
    if "+avx512f" in features:
        return Registers(16, 24)
    if "+avx" in features.split(","):
        return Registers(8, 12)
    return Registers(4, 12 if triple.startswith("x86") else 24)


class Term(NamedTuple):
    """The sum of `vectors[i * vector_step] * factors[i * factor_step]`, for i below `length`."""

    length: int
    vectors: Pointer
    vector_step: int
    factors: Pointer
    factor_step: int


def multiply(
    terms: Callable[[], Iterable[Term]],
    results: int,
    result_step: int,
    lanes: int,
    first_value: Callable[[Value], Value],
    finish: Callable[[Value, Value], None],
) -> None:
    """For each result, `finish(result, first_value(result) + the sum of the terms)`.

    `result_step` is from one result's factors to the next's. `terms` may be a traced loop.
    """
    most = min(registers().sums // -(-lanes // registers().lanes), 16)
    for first, size in panels(results, -(-results // -(-results // most))):
        sums = [Variable(first_value(first + at).spread(lanes)) for at in range(size)]
        for term in terms():
            for index in each(term.length):
                vector = (term.vectors + index * term.vector_step).load(lanes)
                factors = term.factors + (index * term.factor_step + first * result_step)
                for at, total in enumerate(sums):
                    total.value = total.value + vector * factors[at * result_step]
        for at, total in enumerate(sums):
            finish(first + at, total.value)


def transpose(source: Pointer, count: int, lanes: int, target: Pointer, pitch: int) -> None:
    """`target[lane * pitch + i] = source[i * lanes + lane]`, for i up to a multiple of 4."""
    native = registers().lanes
    for first, size in panels(count, 4):
        for part in range(0, lanes, native):
            rows = [
                (source + ((first + min(at, size - 1)) * lanes + part)).load(native)
                for at in range(4)
            ]
            for lane, column in enumerate(_transposed_fours(*rows)):
                for four in range(0, native, 4):
                    place = target + (first + (part + four + lane) * pitch)
                    place.store(shuffled(column, column, range(four, four + 4)))


def _transposed_fours(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """Within each four lanes, as processors shuffle fastest."""

    def mixed(left: Value, right: Value, *picks: int) -> Value:
        """Picks from 4 on are of `right`."""
        fours = range(0, left.lanes, 4)
        lanes = [four + pick % 4 + left.lanes * (pick // 4) for four in fours for pick in picks]
        return shuffled(left, right, lanes)

    pairs = [(mixed(a, b, *half), mixed(c, d, *half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, *half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]
