"""Sums, extremes and their kin, over all of an array or along axes."""

import operator

import numpy as np

from vecconn.compiler.library.arrays import core, layout, ufuncs
from vecconn.compiler.library.arrays.core import (
    Array,
    Shape,
    axes_of,
    axis_of,
    class_of_dtype,
    generate,
    kind_of,
    method,
    require_known,
)
from vecconn.compiler.library.arrays.creation import as_array, in_c_order
from vecconn.compiler.library.arrays.indexing import count_true
from vecconn.compiler.library.arrays.shaping import move_axis, permuted, ravel
from vecconn.compiler.library.primitives import cast, joined, known, refuse
from vecconn.compiler.library.registry import Item, Value, implements, unchecked
from vecconn.compiler.library.sequences import indices

# From this many items on, NumPy adds in pairs, so one running sum in float32 would be less exact.
_PAIRWISE = 8
# Up to this many items, it keeps that many running sums. So does a packed array here.
_BLOCK = 128


def along(a: Value, axis: Value, keepdims: Value, cls: type, reduce: Item) -> Value:
    """`reduce` of each part of an array that the axes span."""
    array = as_array(a)
    require_known(keepdims, "`keepdims`")
    is_lenient = array.ndim == 0 and isinstance(axis, int) and axis in (0, -1)
    axes = axes_of(None if is_lenient else axis, array.ndim)
    kept: Shape = ()
    spanned: Shape = ()
    full: Shape = ()
    for position in indices(array.ndim):
        if position in axes:
            spanned, full = joined(spanned, (position,)), joined(full, (1,))
        else:
            kept, full = joined(kept, (position,)), joined(full, (array.shape[position],))
    outer, inner = permuted(array, kept), permuted(array, spanned)
    part = inner.flattened() if inner.is_flat() else inner

    def reduce_at(index: Shape) -> Value:
        offset = core.address(outer.offset, index, outer.steps)
        return cast(reduce(Array(part.memory, offset, part.shape, part.steps)), cls)

    if not kept and not (keepdims and full):
        return reduce_at(())
    made = generate(outer.shape, cls, reduce_at, layout.of_operands(outer.shape, (outer,)))
    return made.reshape(full) if keepdims else made


def fold_items(part: Value, combine: Item, start: Value) -> Value:
    if part.ndim > 1 and part.is_flat():
        return fold_items(part.flattened(), combine, start)
    cls = type(start)
    return core.reduce_over(
        part.shape, lambda state, at: combine(state, cast(part.at(at), cls)), start
    )


def _sum_class(a: Value, dtype: Value) -> Value:
    if dtype is not None:
        return class_of_dtype(dtype)
    kind = kind_of(a.element)
    return a.element if kind == "f" else np.uint64 if kind == "u" else np.int64


@unchecked
def _in_numpys_order(part: Value) -> Value:
    sums, whole = part[:_PAIRWISE].copy(), part.size - part.size % _PAIRWISE
    for first in range(_PAIRWISE, whole, _PAIRWISE):
        for lane in range(_PAIRWISE):
            sums.put((lane,), sums.at((lane,)) + part.at((first + lane,)))
    total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + (
        (sums[4] + sums[5]) + (sums[6] + sums[7])
    )
    for position in range(whole, part.size):
        total += part.at((position,))
    return total + 0


def total_of(part: Value, cls: type) -> Value:
    is_block = known(part.size) and _PAIRWISE <= part.size <= _BLOCK and part.steps == (1,)
    if kind_of(cls) == "f" and part.element is cls and known(is_block) and is_block:
        return _in_numpys_order(part)
    if cls is np.float32 and part.size >= _PAIRWISE:
        return cast(fold_items(part, operator.add, np.float64(0)), cls)
    return fold_items(part, operator.add, cls(0))


@method("sum", np.sum)
def total(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    return _total(as_array(a), axis, dtype, keepdims)


def _total(array: Value, axis: Value, dtype: Value, keepdims: Value) -> Value:
    cls = _sum_class(array, dtype)
    return along(array, axis, keepdims, cls, lambda part: total_of(part, cls))


@method("prod", np.prod)
def product(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    return _product(as_array(a), axis, dtype, keepdims)


def _product(array: Value, axis: Value, dtype: Value, keepdims: Value) -> Value:
    cls = _sum_class(array, dtype)
    return along(array, axis, keepdims, cls, lambda part: fold_items(part, operator.mul, cls(1)))


def _require_items(array: Value, axis: Value) -> None:
    for position in axes_of(axis if array.ndim else None, array.ndim):
        if array.shape[position] == 0:
            raise ValueError("an empty array has no greatest or least item")


def _extreme(array: Value, choose: Item, axis: Value, keepdims: Value, initial: Value) -> Value:
    if initial is None:
        _require_items(array, axis)

    def reduce(part: Value) -> Value:
        first = part.memory[part.offset] if initial is None else core.packed(initial, part.element)
        return fold_items(part, choose, first)

    return along(array, axis, keepdims, array.element, reduce)


@method("max", np.max, np.amax)
def greatest(
    a: Value, axis: Value = None, *, keepdims: Value = False, initial: Value = None
) -> Value:
    return _extreme(as_array(a), ufuncs.maximum, axis, keepdims, initial)


@method("min", np.min, np.amin)
def least(a: Value, axis: Value = None, *, keepdims: Value = False, initial: Value = None) -> Value:
    return _extreme(as_array(a), ufuncs.minimum, axis, keepdims, initial)


@implements(np.ptp)
def peak_to_peak(a: Value, axis: Value = None) -> Value:
    return greatest(a, axis) - least(a, axis)


@unchecked
def _position_of_best(part: Value, beats: Item) -> int:
    def step(state: Value, index: Shape) -> Value:
        best, place, count = state
        item = part.at(index)
        # The first NaN wins.
        if beats(item, best) or (item != item and best == best):
            return item, count, count + 1
        return best, place, count + 1

    return core.reduce_over(part.shape, step, (part.memory[part.offset], 0, 0))[1]


def _argument(array: Value, beats: Item, axis: Value, keepdims: Value) -> Value:
    _require_items(array, axis)
    found = along(array, axis, keepdims, np.int64, lambda part: _position_of_best(part, beats))
    return in_c_order(found)


@method("argmax", np.argmax)
def argmax(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return _argument(as_array(a), operator.gt, axis, keepdims)


@method("argmin", np.argmin)
def argmin(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return _argument(as_array(a), operator.lt, axis, keepdims)


@method("any", np.any)
def any_true(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return along(a, axis, keepdims, np.bool_, lambda part: fold_items(part, operator.or_, False))


@method("all", np.all)
def all_true(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return along(a, axis, keepdims, np.bool_, lambda part: fold_items(part, operator.and_, True))


_COUNT_CLASS = type(np.count_nonzero([]))


@implements(np.count_nonzero)
def count_nonzero(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    return along(a, axis, keepdims, _COUNT_CLASS if axis is None else np.int64, count_true)


def _mean(array: Value, axis: Value, dtype: Value, keepdims: Value) -> Value:
    natural = array.element if kind_of(array.element) == "f" else np.float64
    cls = natural if dtype is None else class_of_dtype(dtype)
    return along(array, axis, keepdims, cls, lambda part: total_of(part, cls) / np.int64(part.size))


@method("mean", np.mean)
def mean(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    return _mean(as_array(a), axis, dtype, keepdims)


@method("var", np.var)
def variance(a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    squares = as_array(np.square(as_array(a) - mean(a, axis, keepdims=True)))
    return _spread(squares, axis, ddof, keepdims)


def _spread(squares: Value, axis: Value, ddof: Value, keepdims: Value) -> Value:
    def reduce(part: Value) -> Value:
        return total_of(part, part.element) / np.float64(max(part.size - ddof, 0))

    return along(squares, axis, keepdims, squares.element, reduce)


@method("std", np.std)
def deviation(a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    return np.sqrt(variance(a, axis, ddof=ddof, keepdims=keepdims))


@method("trace", np.trace)
def trace(a: Value, offset: Value = 0) -> Value:
    return total(np.diagonal(a, offset), -1)


def _running(array: Value, combine: Item, axis: Value, cls: type) -> Value:
    made = (ravel(array) if axis is None or array.ndim == 0 else array).astype(cls)
    lines = move_axis(made, axis_of(axis or 0, made.ndim), -1)

    def run(index: Shape) -> None:
        for position in range(1, lines.shape[-1]):
            here = joined(index, (position,))
            lines.put(here, combine(lines.at(joined(index, (position - 1,))), lines.at(here)))

    core.each(lines.shape[:-1], run)
    return made


@method("cumsum", np.cumsum)
def running_sum(a: Value, axis: Value = None, dtype: Value = None) -> Value:
    array = as_array(a)
    return _running(array, operator.add, axis, _sum_class(array, dtype))


@method("cumprod", np.cumprod)
def running_product(a: Value, axis: Value = None, dtype: Value = None) -> Value:
    array = as_array(a)
    return _running(array, operator.mul, axis, _sum_class(array, dtype))


def _reduce(self: Value, array: Value, axis: Value = 0) -> Value:
    for ufunc, routine in _REDUCTIONS:
        if self is ufunc:
            return routine(array, axis)
    refuse("`reduce` of this ufunc does not compile.", "Use a loop.")


def _accumulate(self: Value, array: Value, axis: Value = 0) -> Value:
    given = as_array(array)
    cls = _sum_class(given, None) if self in (np.add, np.multiply) else given.element
    if self not in (np.add, np.multiply, np.maximum, np.minimum):
        refuse("`accumulate` of this ufunc does not compile.", "Use a loop.")
    return _running(given, self, axis, cls)


_REDUCTIONS = (
    *((np.add, total), (np.multiply, product), (np.maximum, greatest), (np.minimum, least)),
    *((np.logical_or, any_true), (np.logical_and, all_true)),
)
ufuncs.Ufunc.reduce, ufuncs.Ufunc.accumulate = _reduce, _accumulate  # type: ignore[attr-defined]
