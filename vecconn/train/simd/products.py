"""The two products of a layer, on activations that have a sample in each lane.

Each keeps a panel of sums in the processor's vector registers, and so its size depends on those.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from vecconn.compiler.native.machine import processor
from vecconn.train.simd.control import each, panels
from vecconn.train.simd.memory import Pointer, Variable
from vecconn.train.simd.values import Value, constant, shuffled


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
    """`length` vectors in a row, and the weights of the first, which are `step` from the next's."""

    vectors: Pointer
    length: int
    weights: Pointer
    step: int


def multiply(
    terms: Sequence[Term],
    outputs: int,
    output_step: int,
    lanes: int,
    first_value: Callable[[Value], Value],
    finish: Callable[[Value, Value], None],
) -> None:
    """For each output, `finish(output, first_value(output) + weighted sum of all the vectors)`.

    `output_step` is from one output's weights to the next's.
    """
    most = min(registers().sums * registers().lanes // lanes, 16)
    for first, size in panels(outputs, -(-outputs // -(-outputs // most))):
        sums = [Variable(first_value(first + at).spread(lanes)) for at in range(size)]
        for term in terms:
            for index in each(term.length):
                vector = (term.vectors + index * lanes).load(lanes)
                weights = term.weights + (index * term.step + first * output_step)
                for at, total in enumerate(sums):
                    total.value = total.value + vector * weights[at * output_step]
        for at, total in enumerate(sums):
            finish(first + at, total.value)


def correlate(
    pairs: Callable[[], Iterator[tuple[Pointer, Pointer]]],
    inputs: int,
    outputs: int,
    lanes: int,
    totals: Pointer,
) -> None:
    """`totals[i, o] += sum of x[i] * delta[o]`, over the lanes of each `(x, delta)` of a loop."""
    native, wide = registers().lanes, 4
    for first_input, height in panels(inputs, registers().sums // wide):
        for first_output, width in panels(outputs, wide):
            zero = constant(0, "float", native)
            sums = [[Variable(zero) for _ in range(width)] for _ in range(height)]
            for x, delta in pairs():
                for part in range(0, lanes, native):
                    xs = list(_vectors(x + first_input * lanes + part, height, lanes, native))
                    deltas = _vectors(delta + first_output * lanes + part, width, lanes, native)
                    for column, each_delta in enumerate(deltas):
                        for row, each_x in zip(sums, xs, strict=True):
                            row[column].value = row[column].value + each_x * each_delta
            for at, row in enumerate(sums):
                place = totals + ((first_input + at) * outputs + first_output)
                _add_sums(place, [total.value for total in row])


def _vectors(first: Pointer, count: int, step: int, lanes: int) -> Iterable[Value]:
    return ((first + at * step).load(lanes) for at in range(count))


def _add_sums(totals: Pointer, vectors: Sequence[Value]) -> None:
    """`totals[i] += vectors[i].sum()`. Four at once share most of the work."""
    if len(vectors) < 4:
        for at, vector in enumerate(vectors):
            totals[at] = totals[at] + vector.sum()
        return
    fours = range(0, vectors[0].lanes, 4)

    def folded(a: Value, b: Value, picks: Sequence[int], others: Sequence[int]) -> Value:
        """Within each four lanes, as processors shuffle fastest. Picks from 4 on are of `b`."""
        halves = (
            [four + pick % 4 + a.lanes * (pick // 4) for four in fours for pick in chosen]
            for chosen in (picks, others)
        )
        first, second = (shuffled(a, b, half) for half in halves)
        return first + second

    left, right = (
        folded(vectors[at], vectors[at + 1], (0, 4, 1, 5), (2, 6, 3, 7)) for at in (0, 2)
    )
    joined, total = folded(left, right, (0, 1, 4, 5), (2, 3, 6, 7)), totals.load(4)
    for four in fours:
        total = total + shuffled(joined, joined, range(four, four + 4))
    totals.store(total)
