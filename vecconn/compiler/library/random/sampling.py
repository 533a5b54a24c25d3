"""Shuffling and choosing."""

import enum

import numpy as np

from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.primitives import cast, refuse
from vecconn.compiler.library.random.distributions import method
from vecconn.compiler.library.registry import Value
from vecconn.compiler.library.sequences import as_index, is_integer


def _swap(items: Value, a: int, b: int) -> None:
    if not isinstance(items, np.ndarray) or items.ndim == 1:
        items[a], items[b] = items[b], items[a]
        return
    first, second = items[a], items[b]

    def swap(index: core.Shape) -> None:
        kept = first.at(index)
        first.put(index, second.at(index))
        second.put(index, kept)

    core.each(first.shape, swap)


@method
def shuffle(self: Value, x: Value, axis: Value = 0) -> None:
    len(x)
    items = np.swapaxes(x, 0, axis) if isinstance(x, np.ndarray) else x
    if not isinstance(x, np.ndarray) and axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    for position in range(len(items) - 1, 0, -1):
        _swap(items, position, cast(self.masked_word(cast(position, np.uint64)), int))


@method
def permutation(self: Value, x: Value, axis: Value = 0) -> Value:
    given = np.arange(x) if is_integer(x) else np.array(x)
    along = core.axis_of(axis, given.ndim)
    order = given if given.ndim == 1 else np.arange(given.shape[along])
    shuffle(self, order)
    return order if given.ndim == 1 else given[(*(slice(None),) * along, order)]


@method
def permuted(self: Value, x: Value, *, axis: Value = None) -> Value:
    made: Value = np.array(x)
    if axis is None:
        # NumPy shuffles an array that is in Fortran's order in that order.
        whole = made.T if made.T.is_contiguous() else made
        items = whole.flatten()
        shuffle(self, items)
        whole[...] = items.reshape(whole.shape)
        return made
    lines = np.moveaxis(made, axis, -1)
    core.each(lines.shape[:-1], lambda index: shuffle(self, lines[index]))
    return made


def _chances(p: Value, count: int) -> Value:
    chances = np.asarray(p, np.float64)
    is_rough = isinstance(p, np.ndarray) and p.dtype == np.float32
    tolerance = float(np.finfo(np.float32 if is_rough else np.float64).eps) ** 0.5
    if chances.ndim != 1 or len(chances) != count:
        raise ValueError("choice needs one probability for each item")
    if np.any(chances < 0) or not abs(chances.sum() - 1) <= tolerance:
        raise ValueError("The probabilities must not be negative, and must sum to 1")
    return chances


def _weighted(fraction: float, chances: Value) -> int:
    total, reached, index = sum(chances), np.float64(0), 0
    for chance in chances:
        reached += chance
        index += bool(reached / total <= fraction)
    return index


def _pick(self: Value, count: int, chances: Value) -> int:
    return self.below(count) if chances is None else _weighted(self.fraction(), chances)


def _shuffle_tail(self: Value, order: Value, first: int) -> None:
    for position in range(len(order) - 1, first - 1, -1):
        _swap(order, position, self.below(position + 1))


def _pick_weighted(self: Value, chances: Value, picked: Value) -> None:
    """In rounds, each of which draws as many as are missing and keeps those that are new."""
    left, found = chances.copy(), 0
    if np.count_nonzero(left) < len(picked):
        raise ValueError("Fewer non-zero entries in p than size")
    while found < len(picked):
        before = found
        for _ in range(len(picked) - before):
            picked[found] = _weighted(self.fraction(), left)
            found += picked[found] not in picked[before:found]
        left[picked[before:found]] = 0.0


def _pick_distinct(self: Value, count: int, chances: Value, picked: Value, shuffled: Value) -> None:
    size = len(picked)
    if size > count:
        raise ValueError("Cannot take a larger sample than population when replace is False")
    if chances is not None:
        _pick_weighted(self, chances, picked)
    elif isinstance(self, np.random.RandomState):
        picked[:] = permutation(self, count)[:size]
    elif count > 10000 and size > count // (50 if shuffled else 20):
        order = np.arange(count)
        _shuffle_tail(self, order, max(count - size, 1))
        picked[:] = order[count - size :]
    else:  # Floyd's algorithm.
        for position in range(size):
            top = count - size + position
            drawn = self.below(top + 1)
            picked[position] = top if drawn in picked[:position] else drawn
        if shuffled:
            _shuffle_tail(self, picked, 1)


@method
def choice(
    self: Value,
    a: Value,
    size: Value = None,
    replace: Value = True,
    p: Value = None,
    axis: Value = 0,
    shuffle: Value = True,
) -> Value:
    if not (is_integer(a) or creation.is_nested(a) or isinstance(a, np.ndarray)):
        raise ValueError("a must be a sequence or an integer")
    if creation.is_nested(a) and len(a) == 0 and (size is None or np.prod(size) != 0):
        raise ValueError("a cannot be empty unless no samples are taken")
    if is_integer(a):
        return _positions(self, as_index(a), size, replace, p, shuffle)
    if size is None and creation.is_nested(a) and _is_no_number(a.item_at(0)):
        return a.item_at(_positions(self, len(a), size, replace, p, shuffle))
    return _choose(self, np.asarray(a), size, replace, p, axis, shuffle)


def _choose(
    self: Value,
    population: Value,
    size: Value,
    replace: Value,
    p: Value,
    axis: Value,
    shuffle: Value,
) -> Value:
    along = core.axis_of(axis, population.ndim)
    chosen = _positions(self, population.shape[along], size, replace, p, shuffle)
    return np.take(population, chosen, along)


def _is_no_number(item: Value) -> bool:
    """NumPy hands back objects as they are, and strings as a subclass of `str`."""
    if isinstance(item, enum.Enum) and isinstance(item, str):
        refuse("NumPy mangles the members of such an enum.", "Choose an index with `integers`.")
    is_numeric = isinstance(item, (int, float, np.generic, np.ndarray))
    return not is_numeric and not creation.is_nested(item)


def _positions(
    self: Value, count: int, size: Value, replace: Value, p: Value, shuffled: Value
) -> Value:
    picked = core.empty(() if size is None else core.as_shape(size), np.int64)
    if count <= 0 and picked.size:
        raise ValueError("a cannot be empty unless no samples are taken")
    chances = None if p is None else _chances(p, count)
    if replace:
        core.each(picked.shape, lambda index: picked.put(index, _pick(self, count, chances)))
    else:
        _pick_distinct(self, count, chances, picked.flattened(), shuffled)
    return int(picked.at(())) if size is None else picked
