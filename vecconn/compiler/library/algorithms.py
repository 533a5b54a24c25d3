"""`heapq` and `bisect`. A heap is left in the very order that Python leaves it in."""

import bisect
import heapq

from vecconn.compiler.library.registry import Item, Value, implements


def _rise(heap: Value, top: int, position: int) -> None:
    item = heap[position]
    while position > top and item < heap[parent := (position - 1) >> 1]:
        heap[position], heap[parent] = heap[parent], item
        position = parent


def _sink(heap: Value, top: int) -> None:
    """Move an item down to a leaf along the smaller children, and then up to its place."""
    position = top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], heap[child] = heap[child], heap[position]
        position = child
    _rise(heap, top, position)


@implements(heapq.heappush)
def push(heap: Value, item: Item) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@implements(heapq.heapreplace)
def replace(heap: Value, item: Item) -> Item:
    smallest, heap[0] = heap[0], item
    _sink(heap, 0)
    return smallest


@implements(heapq.heappop)
def pop(heap: Value) -> Item:
    last = heap.pop()
    return replace(heap, last) if heap else last


@implements(heapq.heappushpop)
def push_pop(heap: Value, item: Item) -> Item:
    return replace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
def heapify(heap: Value) -> None:
    for position in reversed(range(len(heap) // 2)):
        _sink(heap, position)


@implements(heapq.nsmallest)
def smallest(n: Value, iterable: Value, key: Item = None) -> Value:
    return sorted(iterable, key=key)[: max(n, 0)]


@implements(heapq.nlargest)
def largest(n: Value, iterable: Value, key: Item = None) -> Value:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _search(items: Value, x: Item, lo: Value, hi: Value, key: Item, after: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(lo), len(items) if hi is None else int(hi)
    while low < high:
        middle = (low + high) >> 1
        item = items[middle] if key is None else key(items[middle])
        if (not x < item) if after else item < x:
            low = middle + 1
        else:
            high = middle
    return low


@implements(bisect.bisect_left)
def bisect_left(a: Value, x: Item, lo: Value = 0, hi: Value = None, *, key: Item = None) -> int:
    return _search(a, x, lo, hi, key, False)


@implements(bisect.bisect_right)
def bisect_right(a: Value, x: Item, lo: Value = 0, hi: Value = None, *, key: Item = None) -> int:
    return _search(a, x, lo, hi, key, True)


@implements(bisect.insort_left)
def insort_left(a: Value, x: Item, lo: Value = 0, hi: Value = None, *, key: Item = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, False), x)


@implements(bisect.insort_right)
def insort_right(a: Value, x: Item, lo: Value = 0, hi: Value = None, *, key: Item = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, True), x)
