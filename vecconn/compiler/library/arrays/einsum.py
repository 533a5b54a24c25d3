"""`np.einsum`, as one loop for each letter."""

from typing import NamedTuple

import numpy as np

from vecconn.compiler.library.arrays import core, slow
from vecconn.compiler.library.arrays.core import Shape
from vecconn.compiler.library.arrays.creation import as_array, promoted
from vecconn.compiler.library.primitives import cast, fold, joined, known
from vecconn.compiler.library.registry import Item, Value, implements
from vecconn.compiler.library.sequences import indices


class Letters(NamedTuple):
    """The letters are numbered: first the `kept` ones of the result, then those that are summed.

    Attributes:
        operands: For each, the letter of each axis.
    """

    operands: tuple[Shape, ...]
    kept: int
    total: int


def _letters_of(subscripts: object, ndims: Shape) -> Letters | None:
    """None for what is left to NumPy: ellipses, mistakes, and results that are views."""
    if not isinstance(subscripts, str):
        return None
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    words, letters = given.split(","), given.replace(",", "")
    if not arrow:
        result = "".join(sorted(each for each in letters if letters.count(each) == 1))
    order = list(dict.fromkeys(result + letters))
    is_plain = letters.isascii() and letters.isalpha() and tuple(map(len, words)) == ndims
    is_view = len(words) == 1 and len(order) == len(result)
    if not is_plain or is_view or len(set(result)) < len(result) or not set(result) <= set(letters):
        return None
    operands = tuple(tuple(map(order.index, word)) for word in words)
    return Letters(operands, len(result), len(order))


def _lengths(arrays: Value, letters: Letters) -> Shape:
    lengths = (1,) * letters.total
    for at in indices(len(arrays)):
        for axis in indices(arrays[at].ndim):
            letter, length = letters.operands[at][axis], arrays[at].shape[axis]
            if length != lengths[letter] and length != 1 and lengths[letter] != 1:
                raise ValueError("einsum: the operands could not be broadcast together")
            lengths = core.replaced(lengths, letter, lengths[letter] if length == 1 else length)
    return lengths


def _spread(array: Value, own: Shape, lengths: Shape) -> Value:
    """A view with an axis for each letter."""
    steps = (0,) * len(lengths)
    for axis in indices(array.ndim):
        step = 0 if array.shape[axis] == 1 else array.steps[axis]
        steps = core.replaced(steps, own[axis], steps[own[axis]] + step)
    return core.Array(array.memory, array.offset, lengths, steps)


def _summed(arrays: Value, letters: Letters) -> Value:
    lengths, cls = _lengths(arrays, letters), arrays[0].element
    views: tuple[Item, ...] = ()
    for at in indices(len(arrays)):
        views = joined(views, (_spread(arrays[at], letters.operands[at], lengths),))
        cls = promoted(cls, arrays[at].element)
    element = cls

    def add_term(total: Value, index: Shape) -> Value:
        term = element(1)
        for view in views:
            term *= cast(view.at(index), element)
        return total + term

    def item_at(index: Shape) -> Value:
        return core.reduce_over(lengths, add_term, element(0), index)

    return core.unwrapped(core.generate(lengths[: letters.kept], element, item_at))


@implements(np.einsum)
def einsum(subscripts: Value, *operands: Value, **named: Item) -> Value:
    if known(subscripts) and len(named) == 0:
        arrays: tuple[Item, ...] = ()
        ndims: Shape = ()
        for operand in operands:
            arrays = joined(arrays, (as_array(operand),))
            ndims = joined(ndims, (arrays[-1].ndim,))
        letters = fold(_letters_of, subscripts, ndims)
        if letters is not None:
            return _summed(arrays, letters)
    given = slow.passed(joined((subscripts,), operands))
    return slow.by_numpy(np.einsum, given, slow.pairs_of(named))
