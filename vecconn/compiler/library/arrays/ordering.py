"""Sorting, searching and counting."""

import numpy as np

from vecconn.compiler.library.arrays import core, layout, slow
from vecconn.compiler.library.arrays.core import Shape, axis_of, generate, kind_of, method
from vecconn.compiler.library.arrays.creation import as_array, promoted
from vecconn.compiler.library.arrays.reductions import along
from vecconn.compiler.library.arrays.shaping import move_axis, ravel
from vecconn.compiler.library.primitives import cast, joined, refuse
from vecconn.compiler.library.registry import Item, Value, implements
from vecconn.compiler.library.sorting import sorted_order


def _precedes(a: Value, b: Value) -> bool:
    """NaN comes last."""
    return bool(a < b or (b != b and a == a))


def _order(line: Value) -> Value:
    order = sorted_order(len(line), lambda a, b: _precedes(line.at((a,)), line.at((b,))))
    return core.Array(order, 0, line.shape, (1,))


def _line_by_line(a: Value, axis: Value, cls: Value, change: Item) -> Value:
    array = ravel(a) if axis is None else as_array(a)
    # NumPy sorts a copy, and writes an order into a new array.
    made = core.empty(array.shape, cls or array.element, None if cls else layout.of_copy(array))
    moved = axis_of(axis or 0, array.ndim)
    source, target = move_axis(array, moved, -1), move_axis(made, moved, -1)

    def run(index: Shape) -> None:
        target[index] = change(source[index])

    core.each(source.shape[:-1], run)
    return made


@implements(np.sort)
def sort(a: Value, axis: Value = -1, kind: Value = None) -> Value:
    return _line_by_line(a, axis, None, lambda line: line[_order(line)])


@method("sort")
def sort_in_place(self: Value, axis: Value = -1, kind: Value = None) -> None:
    self[...] = sort(self, axis)


def _numpys_order(line: Value) -> Value:
    """NumPy's default sort leaves equal items in an order that only it can tell."""
    order = _order(line)
    for position in range(1, len(line)):
        if not _precedes(line[order[position - 1]], line[order[position]]):
            return slow.by_numpy(np.argsort, (line,), ())
    return order


@method("argsort", np.argsort)
def argsort(a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = False) -> Value:
    core.require_known((kind, stable), "the kind of sort")
    if kind not in (None, "quicksort", "stable", "mergesort"):
        refuse(f"the kind {kind!r} does not compile.", "Use kind='stable'.")
    is_stable = stable or kind in ("stable", "mergesort")
    return _line_by_line(a, axis, np.int64, _order if is_stable else _numpys_order)


def _middle(part: Value, cls: type) -> Value:
    items = sort(part, None)
    count = len(items)
    if count == 0 or items[-1] != items[-1]:
        return cast(np.nan, cls)
    return np.mean(items[(count - 1) // 2 : count // 2 + 1])


@implements(np.median)
def median(a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(a)
    cls = np.float32 if array.element is np.float32 else np.float64
    return along(array, axis, keepdims, cls, lambda part: _middle(part, cls))


@implements(np.unique)
def unique(
    ar: Value,
    return_index: Value = False,
    return_inverse: Value = False,
    return_counts: Value = False,
    axis: Value = None,
) -> Value:
    wanted = return_index, return_inverse, return_counts
    core.require_known(wanted, "what `unique` returns")
    if axis is not None:
        return slow.by_numpy(np.unique, (as_array(ar), *wanted, axis), ())
    items = ravel(ar)
    order = _order(items)
    ordered = items[order]
    is_new = generate(
        items.shape, np.bool_, lambda at: at[0] == 0 or _precedes(ordered[at[0] - 1], ordered[at])
    )
    found: tuple[Item, ...] = (ordered[is_new],)
    if return_index:
        found = joined(found, (order[is_new],))
    if return_inverse:
        inverse = np.zeros(items.shape, np.int64)
        inverse[order] = np.cumsum(is_new) - 1
        found = joined(found, (inverse.reshape(np.shape(ar)),))
    if return_counts:
        found = joined(found, (np.diff(np.append(np.flatnonzero(is_new), len(items))),))
    return found if len(found) > 1 else found[0]


def _search(line: Value, value: Value, after: bool) -> int:
    cls, low, high = promoted(line.element, type(value)), 0, len(line)
    wanted = cast(value, cls)
    while low < high:
        middle = (low + high) >> 1
        item = cast(line.at((middle,)), cls)
        if not _precedes(wanted, item) if after else _precedes(item, wanted):
            low = middle + 1
        else:
            high = middle
    return low


@method("searchsorted", np.searchsorted)
def search_sorted(a: Value, v: Value, side: str = "left") -> Value:
    line, values = as_array(a), as_array(v)
    if line.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs an array with one axis, and 'left' or 'right'")
    found = generate(
        values.shape, np.int64, lambda at: _search(line, values.at(at), side == "right")
    )
    return core.unwrapped(found)


@implements(np.digitize)
def digitize(x: Value, bins: Value, right: Value = False) -> Value:
    edges, side = as_array(bins), "left" if right else "right"
    if np.all(edges[1:] >= edges[:-1]):
        return search_sorted(edges, x, side)
    if not np.all(edges[1:] <= edges[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(edges) - search_sorted(edges[::-1], x, side)


@implements(np.interp)
def interpolate(x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None) -> Value:
    points, xs, ys = as_array(x, float), as_array(xp, float), as_array(fp, float)
    if xs.ndim != 1 or xs.shape != ys.shape or len(xs) == 0:
        raise ValueError("xp and fp must be of one length, and not empty")

    def value_at(index: Shape) -> Value:
        point = points.at(index)
        below = _search(xs, point, True) - 1
        if point != point:
            return point
        if below < 0:
            return ys[0] if left is None else np.float64(left)
        if point > xs[-1] and right is not None:
            return np.float64(right)
        if below == len(xs) - 1 or point == xs[below]:
            return ys[below]
        slope = (ys[below + 1] - ys[below]) / (xs[below + 1] - xs[below])
        return slope * (point - xs[below]) + ys[below]

    return core.unwrapped(generate(points.shape, np.float64, value_at))


@implements(np.bincount)
def bincount(x: Value, weights: Value = None, minlength: Value = 0) -> Value:
    items = as_array(x, np.int64) if len(x) == 0 else as_array(x)
    if kind_of(items.element) == "f":
        raise TypeError("Cannot cast the items to integers with the rule 'safe'")
    if items.ndim != 1 or np.any(items < 0) or minlength < 0:
        raise ValueError("bincount needs one axis of numbers that are not negative")
    if weights is not None and len(weights) != len(items):
        raise ValueError("The weights and list don't have the same length.")
    length = max(int(items.max()) + 1 if len(items) else 0, int(minlength))
    counts = np.zeros(length, np.int64 if weights is None else np.float64)
    for position in range(len(items)):
        counts[int(items[position])] += 1 if weights is None else weights[position]
    return counts


@implements(np.isin)
def is_in(element: Value, test_elements: Value, *, invert: Value = False) -> Value:
    items, tests = as_array(element), ravel(test_elements)

    def is_found(index: Shape) -> bool:
        item = items.at(index)
        found = core.reduce_over(
            tests.shape, lambda so_far, at: so_far | (tests.at(at) == item), np.False_
        )
        return found != bool(invert)

    return generate(items.shape, np.bool_, is_found)
