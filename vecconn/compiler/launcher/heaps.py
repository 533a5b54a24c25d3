"""Growing an arena, and collecting an env's garbage. This is compiled, and runs between steps.

The collector copies what the env's attributes reach into one new chunk, breadth first, so its cost
follows what is alive and not what was dropped.
"""

import numpy as np

from vecconn.compiler.library.primitives import external, memory_at
from vecconn.compiler.library.registry import Memory, outlined, unchecked
from vecconn.compiler.native.arenas import (
    CHUNK_HEADER,
    CROWDED,
    CURSOR,
    END,
    IS_LENT,
    LIMIT,
    MOST_BYTES,
    NEWEST,
    NEXT_COLLECTION,
    PREVIOUS,
    TOTAL,
)

_SMALLEST_CHUNK = 1024
# After a collection, an env may allocate this much and `_ROOM` times what is alive.
_SLACK, _ROOM = 768, 2
# A heap is not copied again until it is this many times what was alive, so that a history grows
# with few copies.
_GROWTH = 12


def words_at(address: int) -> Memory:
    return memory_at(address, np.int64)


@unchecked
def _new_chunk(size: int, previous: int) -> int:
    chunk = external(int, "PyMem_RawMalloc", CHUNK_HEADER + size)
    if chunk:
        header = words_at(chunk)
        header[PREVIOUS], header[END], header[IS_LENT] = previous, chunk + CHUNK_HEADER + size, 0
    return chunk


def _free(chunk: int) -> None:
    """And all before it."""
    while chunk:
        header = words_at(chunk)
        previous = int(header[PREVIOUS])
        if not header[IS_LENT]:
            external(None, "PyMem_RawFree", chunk)
        chunk = previous


@unchecked
def grow(address: int, needed: int) -> int:
    """Where an object of this many bytes can go. 0 if the arena would pass its limit."""
    arena = words_at(address)
    total = int(arena[TOTAL])
    size = min(max(needed, total, _SMALLEST_CHUNK), MOST_BYTES - total)
    chunk = _new_chunk(size, int(arena[NEWEST])) if needed <= size else 0
    if not chunk:
        return 0
    arena[CROWDED] = arena[NEWEST] != 0
    arena[NEWEST], arena[LIMIT], arena[TOTAL] = chunk, words_at(chunk)[END], total + size
    return chunk + CHUNK_HEADER


@unchecked
def trim(address: int) -> None:
    """Keep only the newest chunk of a scratch arena."""
    arena = words_at(address)
    if arena[CROWDED]:
        newest = words_at(int(arena[NEWEST]))
        _free(int(newest[PREVIOUS]))
        newest[PREVIOUS] = arena[CROWDED] = 0
        arena[TOTAL] = newest[END] - arena[NEWEST] - CHUNK_HEADER


@unchecked
def release(addresses: int, count: int, stride: int) -> int:
    """Free the chunks of some arenas."""
    for index in range(count):
        arena = words_at(addresses + index * stride)
        _free(int(arena[NEWEST]))
        arena[CURSOR] = arena[LIMIT] = arena[NEWEST] = arena[TOTAL] = 0
        arena[CROWDED] = arena[NEXT_COLLECTION] = 0
    return 0


@unchecked
def _forward(place: int, chunks: int, free: int) -> int:
    """Move the object that a word points to, unless it is a constant. Returns the new `free`."""
    word = words_at(place)
    address, chunk = int(word[0]), chunks
    while chunk and not chunk < address < words_at(chunk)[END]:
        chunk = int(words_at(chunk)[PREVIOUS])
    if not chunk:
        return free
    old = words_at(address - 8)
    if old[0] > 0:
        count = int(old[0] >> 32) + 1
        new = words_at(free)
        for index in range(count):
            new[index] = old[index]
        old[0], free = -(free + 8), free + 8 * count
    word[0] = -old[0]
    return free


@outlined
@unchecked
def collect(address: int, roots: int, num_roots: int, env: int) -> None:
    """`roots` has the addresses of the columns that hold pointers."""
    arena = words_at(address)
    old, size = int(arena[NEWEST]), int(arena[TOTAL])
    arena[CROWDED] = 0
    chunk = _new_chunk(size, 0) if size >= arena[NEXT_COLLECTION] else 0
    if not chunk:
        return
    scan = free = start = chunk + CHUNK_HEADER
    for root in range(num_roots):
        free = _forward(int(words_at(roots)[root]) + 8 * env, old, free)
    while scan < free:
        header = int(words_at(scan)[0])
        words, stride, pointers = header >> 32, header >> 16 & 0xFFFF, header & 0xFFFF
        item = 0
        while pointers and item + stride <= words:
            for pointer in range(pointers):
                free = _forward(scan + 8 * (1 + item + pointer), old, free)
            item += stride
        scan += 8 * (words + 1)
    _free(old)
    room = min((free - start) * (1 + _ROOM) + _SLACK, size)
    words_at(chunk)[END] = arena[LIMIT] = start + room
    arena[NEWEST], arena[CURSOR], arena[TOTAL] = chunk, free, room
    arena[NEXT_COLLECTION] = min((free - start) * _GROWTH, MOST_BYTES // 4)
