"""Moves the envs' heaps to a GPU's addresses, and back. This is compiled.

Each function takes the words of a move, as `control` lists them, and the number of heaps.
"""

from vecconn.compiler.launcher import control as c
from vecconn.compiler.launcher import heaps
from vecconn.compiler.launcher.heaps import words_at
from vecconn.compiler.library.primitives import copy_items
from vecconn.compiler.library.registry import Memory, unchecked
from vecconn.compiler.native.arenas import (
    ARENA_WORDS,
    CHUNK_HEADER,
    CURSOR,
    NEWEST,
    NEXT_COLLECTION,
)


@unchecked
def _arena_of(move: Memory, env: int) -> int:
    return int(move[c.MOVED_HEAPS]) + 8 * ARENA_WORDS * env


@unchecked
def compact(address: int, count: int, _: int) -> int:
    """Leave each heap as one chunk with no garbage."""
    move = words_at(address)
    for env in range(count):
        words_at(_arena_of(move, env))[NEXT_COLLECTION] = 0
        roots, num_roots = int(move[c.MOVED_ROOTS]), int(move[c.NUM_MOVED_ROOTS])
        heaps.collect(_arena_of(move, env), roots, num_roots, env)
    return 0


@unchecked
def gather(address: int, count: int, _: int) -> int:
    """Copy compact heaps into the image."""
    move = words_at(address)
    for env in range(count):
        arena = words_at(_arena_of(move, env))
        row = words_at(int(move[c.IMAGE] + env * move[c.IMAGE_BYTES]))
        copy_items(row, 0, words_at(int(arena[NEWEST])), 0, int(arena[CURSOR] - arena[NEWEST]) // 8)
    return 0


@unchecked
def _repoint(move: Memory, env: int, place: int) -> int:
    word, arena = words_at(place), words_at(_arena_of(move, env))
    if arena[NEWEST] < word[0] < arena[CURSOR]:
        word[0] += move[c.TARGET] + env * move[c.TARGET_BYTES] - arena[NEWEST]
        return 0
    # The regions are in order. This finds the last that starts at or before the address.
    low, high = 0, int(move[c.NUM_REGIONS])
    while high - low > 1:
        middle = (low + high) // 2
        if _region(move, middle)[c.REGION_START] <= word[0]:
            low = middle
        else:
            high = middle
    region = _region(move, low)
    if region[c.REGION_START] <= word[0] < region[c.REGION_STOP]:
        word[0] += region[c.REGION_TARGET] - region[c.REGION_START]
    return 0


@unchecked
def _region(move: Memory, number: int) -> Memory:
    return words_at(int(move[c.REGIONS]) + 8 * c.REGION_WORDS * number)


@unchecked
def _relocate_heap(move: Memory, env: int) -> None:
    for root in range(int(move[c.NUM_MOVED_ROOTS])):
        _repoint(move, env, int(words_at(int(move[c.MOVED_ROOTS]))[root]) + 8 * env)
    arena, row = words_at(_arena_of(move, env)), int(move[c.IMAGE] + env * move[c.IMAGE_BYTES])
    at, stop = row + CHUNK_HEADER, row + int(arena[CURSOR] - arena[NEWEST])
    while at < stop:
        at, _ = heaps.visit_pointers(at, lambda place, _: _repoint(move, env, place), 0)


@unchecked
def relocate(address: int, count: int, _: int) -> int:
    """Change the pointers in the roots and in the image. The arenas say where the heaps were."""
    for env in range(count):
        _relocate_heap(words_at(address), env)
    return 0
