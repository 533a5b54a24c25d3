"""`enumerate`, `zip` and their kin, and `itertools`."""

import itertools
import operator
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import cursors, lists
from vecconn.compiler.library.builtins import NOTHING
from vecconn.compiler.library.cursors import DONE, Cursor, Iterator, iterate
from vecconn.compiler.library.primitives import (
    dynamic,
    joined,
    known,
    new_memory,
    refuse,
)
from vecconn.compiler.library.registry import RULES, Item, Value, implements, models, struct
from vecconn.compiler.library.sequences import as_index, indices


def iterator_of(original: object) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Register a routine that gives a cursor. Outside a loop's header, an iterator wraps that."""

    def register(routine: Callable[..., Value]) -> Callable[..., Value]:
        def wrapped(*arguments: Item, **named: Item) -> Iterator:
            return Iterator(routine(*arguments, **named))

        cursors.DIRECT[id(original)], RULES[id(original)] = routine, wrapped
        return routine

    return register


@implements(iter)
def make_iterator(iterable: Value) -> Value:
    if isinstance(iterable, Iterator):
        return iterable
    return iterable.__iter__() if hasattr(iterable, "__iter__") else Iterator(iterate(iterable))


@implements(next)
def next_item(iterator: Value, default: Item = NOTHING) -> Item:
    if not isinstance(iterator, Iterator) and not hasattr(iterator, "__next__"):
        raise TypeError(f"'{type(iterator).__name__}' object is not an iterator")
    for item in iterator if isinstance(iterator, Iterator) else cursors.ProtocolCursor(iterator):  # type: ignore[union-attr]
        return item
    if default is NOTHING:
        raise StopIteration
    return default


@struct()
class Counting(Cursor):
    inner: Value
    count: int

    def step(self) -> Value:
        outcome = self.inner.step()
        if outcome is DONE:
            return DONE
        return (self.count, outcome[0]), Counting(outcome[1], self.count + 1)


@iterator_of(enumerate)
def enumerated(iterable: Value, start: Value = 0) -> Value:
    return Counting(iterate(iterable), dynamic(as_index(start)))


@struct()
class Zipping(Cursor):
    inner: tuple[Value, ...]
    strict: bool

    def step(self) -> Value:
        items: tuple[Item, ...] = ()
        following: tuple[Item, ...] = ()
        for cursor in self.inner:
            outcome = cursor.step()
            if outcome is DONE:
                if self.strict:
                    self.check_lengths(len(items))
                return DONE
            items, following = joined(items, (outcome[0],)), joined(following, (outcome[1],))
        return (items, Zipping(following, self.strict)) if items else DONE

    def check_lengths(self, exhausted: int) -> None:
        if exhausted:
            raise ValueError("zip() has arguments of different lengths")
        for cursor in self.inner[1:]:
            if cursor.step() is not DONE:
                raise ValueError("zip() has arguments of different lengths")


@iterator_of(zip)
def zipped(*iterables: Item, strict: Value = False) -> Value:
    inner: tuple[Item, ...] = ()
    for iterable in iterables:
        inner = joined(inner, (iterate(iterable),))
    return Zipping(inner, bool(strict))


@struct()
class Mapping(Cursor):
    function: Item
    inner: Value

    def step(self) -> Value:
        outcome = self.inner.step()
        if outcome is DONE:
            return DONE
        return self.function(*outcome[0]), Mapping(self.function, outcome[1])


@iterator_of(map)
def mapped(function: Item, *iterables: Item) -> Value:
    return Mapping(function, zipped(*iterables))


@iterator_of(itertools.starmap)
def starmap(function: Item, iterable: Value) -> Value:
    return Mapping(function, iterate(iterable))


@iterator_of(reversed)
def backwards(sequence: Value) -> Value:
    if isinstance(sequence, range):
        return iterate(sequence[::-1])
    if hasattr(sequence, "backwards"):
        return sequence.backwards()
    if hasattr(sequence, "item_at"):
        return cursors.IndexCursor(sequence, dynamic(len(sequence) - 1), -1)
    if hasattr(sequence, "__reversed__"):
        return iterate(sequence.__reversed__())
    if hasattr(sequence, "__getitem__") or isinstance(sequence, type):
        refuse("`reversed` of this object does not compile.", "Convert it with `list()` first.")
    raise TypeError(f"'{type(sequence).__name__}' object is not reversible")


# The rest are generators. Like Python's own, each takes hold of its arguments when it is called.


@implements(filter)
def filtered(keep: Item, iterable: Value) -> Value:
    return (item for item in iterable if (item if keep is None else keep(item)))


@implements(itertools.filterfalse)
def filter_false(keep: Item, iterable: Value) -> Value:
    return (item for item in iterable if not (item if keep is None else keep(item)))


@implements(itertools.compress)
def compress(data: Value, selectors: Value) -> Value:
    return (item for item, kept in zip(data, selectors, strict=False) if kept)


@implements(itertools.chain)
def chain(*iterables: Item) -> Value:
    return from_iterable(iterables)


def from_iterable(iterables: Value) -> Value:
    return (item for iterable in iterables for item in iterable)


@implements(itertools.count)
def count(start: Item = 0, step: Item = 1) -> Value:
    while True:
        yield start
        start = start + step


@implements(itertools.repeat)
def repeat(item: Item, times: Value = None) -> Value:
    return (item for _ in (count() if times is None else range(times)))


@implements(itertools.cycle)
def cycle(iterable: Value) -> Value:
    def run(cursor: Value) -> Value:
        saved = []
        for item in cursor:
            saved.append(item)
            yield item
        position = 0
        while saved:
            yield saved[position]
            position = (position + 1) % len(saved)

    return run(iterate(iterable))


@implements(itertools.islice)
def islice(iterable: Value, *bounds: Item) -> Value:
    cut = slice(*bounds)
    start, step = cut.start or 0, 1 if cut.step is None else cut.step
    if start < 0 or step < 1 or (cut.stop is not None and cut.stop < 0):
        raise ValueError("islice() needs indices that are not negative, and a positive step")
    taken = count() if cut.stop is None else range(max(cut.stop, start))
    pairs = zip(taken, iterable, strict=False)
    return (
        item
        for at, item in pairs
        if at >= start and (at - start) % step == 0 and (cut.stop is None or at < cut.stop)
    )


@implements(itertools.takewhile)
def take_while(keep: Item, iterable: Value) -> Value:
    def run(cursor: Value) -> Value:
        for item in cursor:
            if not keep(item):
                return
            yield item

    return run(iterate(iterable))


@implements(itertools.dropwhile)
def drop_while(skip: Item, iterable: Value) -> Value:
    def run(cursor: Value) -> Value:
        dropping = True
        for item in cursor:
            dropping = dropping and bool(skip(item))
            if not dropping:
                yield item

    return run(iterate(iterable))


@implements(itertools.accumulate)
def accumulate(iterable: Value, func: Item = None, *, initial: Item = None) -> Value:
    def run(cursor: Value) -> Value:
        state = NOTHING if initial is None else initial
        if state is not NOTHING:
            yield state
        for item in cursor:
            state = item if state is NOTHING else (func or operator.add)(state, item)
            yield state

    return run(iterate(iterable))


@implements(itertools.pairwise)
def pairwise(iterable: Value) -> Value:
    def run(cursor: Value) -> Value:
        last = NOTHING
        for item in cursor:
            if last is not NOTHING:
                yield last, item
            last = item

    return run(iterate(iterable))


@implements(itertools.zip_longest)
def zip_longest(*iterables: Item, fillvalue: Item = None) -> Value:
    def run(iterators: Value) -> Value:
        while True:
            items, any_left = _next_of_each(iterators, fillvalue)
            if not any_left:
                return
            yield items

    iterators: tuple[Item, ...] = ()
    for iterable in iterables:
        iterators = joined(iterators, (iter(iterable),))
    return run(iterators)


def _next_of_each(iterators: Value, filler: Item) -> Value:
    items: tuple[Item, ...] = ()
    any_left = False
    for iterator in iterators:
        item = next(iterator, DONE)
        any_left = any_left or item is not DONE
        items = joined(items, (filler if item is DONE else item,))
    return items, any_left


def _choices(pools: tuple[Value, ...], accepts: Callable[[Value, int, int], bool]) -> Value:
    """Counts through one position in each pool, skipping those that `accepts` turns down."""
    chosen, level = new_memory(np.int64, len(pools) + 1), 0
    chosen[0] = -1
    while level >= 0:
        if level == len(pools):
            yield _chosen_items(pools, chosen)
            level -= 1
            continue
        chosen[level] += 1
        if chosen[level] >= len(pools[level]):
            level -= 1
        elif accepts(chosen, level, int(chosen[level])):
            level += 1
            chosen[level] = -1


def _chosen_items(pools: tuple[Value, ...], chosen: Value) -> Value:
    items: tuple[Item, ...] = ()
    for level in indices(len(pools)):
        items = joined(items, (pools[level].item_at(int(chosen[level])),))
    return items


def _pool(iterable: Value) -> Value:
    return iterable if isinstance(iterable, (range, tuple)) else lists.from_items(iterable)


def _times(pools: tuple[Value, ...], count: Value) -> Value:
    if not known(count):
        refuse("the length of these tuples must be known before the code runs.", "Use a constant.")
    if count < 0:
        raise ValueError("the length of the tuples must not be negative")
    return pools * count


@implements(itertools.product)
def product(*iterables: Item, repeat: Value = 1) -> Value:
    pools: tuple[Item, ...] = ()
    for iterable in iterables:
        pools = joined(pools, (_pool(iterable),))
    return _choices(_times(pools, repeat), lambda chosen, level, at: True)


@implements(itertools.combinations)
def combinations(iterable: Value, r: Value) -> Value:
    pools = _times((_pool(iterable),), r)
    return _choices(pools, lambda chosen, level, at: level == 0 or at > chosen[level - 1])


@implements(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Value, r: Value) -> Value:
    pools = _times((_pool(iterable),), r)
    return _choices(pools, lambda chosen, level, at: level == 0 or at >= chosen[level - 1])


@implements(itertools.permutations)
def permutations(iterable: Value, r: Value = None) -> Value:
    pools = _times((_pool(iterable),), len(iterable) if r is None else r)
    return _choices(pools, lambda chosen, level, at: all(chosen[i] != at for i in range(level)))


@models(itertools.chain)
class _Chain:
    from_iterable = staticmethod(from_iterable)
