"""Runs a command over a batch, tile by tile. This is compiled once, and serves every kernel.

Each thread has a run of tiles, and takes from the others' when its own is finished. So the caller
never waits for a thread that is late, or that a fork has left behind.
"""

import numpy as np

from vecconn.compiler.launcher import control as c
from vecconn.compiler.launcher import heaps
from vecconn.compiler.launcher.heaps import words_at
from vecconn.compiler.library.primitives import atomic, copy_items, external, machine, memory_at
from vecconn.compiler.library.random.bits import STEP_LOW
from vecconn.compiler.library.registry import outlined, unchecked
from vecconn.compiler.native.arenas import ARENA_WORDS, CROWDED
from vecconn.core.seeding import STREAM_WORDS

# A helper thread looks for work this many times, about 0.1 ms, before it goes back to sleep.
_PATIENCE = 300_000
_TURNS_PER_YIELD = 2**14
_FEW = 32


@unchecked
def _get(words: int, index: int) -> int:
    return atomic("load", words + 8 * index)


@unchecked
def _put(words: int, index: int, word: int) -> None:
    atomic("store", words + 8 * index, word)


@outlined
@unchecked
def _list_flagged(flags: int, count: int, ids: int) -> int:
    """Write the positions of the flags that are set, and return how many there are."""
    listed, found = words_at(ids), 0
    for first in range(0, count, 64):
        # The last 64 run past the tile, into padding or other envs' flags.
        wanted = machine(int, "lshr", -1, max(first + 64 - count, 0))
        bits = machine(int, "flag bits", flags + first) & wanted
        total = machine(int, "ctpop", bits)
        # Eight at a time whatever the count, so that the branch is predictable.
        for taken in range(0, total, 8):
            for lane in range(8):
                listed[found + taken + lane] = first + machine(int, "cttz", bits)
                bits &= machine(int, "sub", bits, 1)
        found += total
    return found


@unchecked
def _take_seed(schedule: int, env: int) -> None:
    parts = words_at(schedule)
    following = words_at(int(parts[c.NEXT_ROWS]))
    if following[env] < words_at(int(parts[c.STOP_ROWS]))[env]:
        rows, first = words_at(int(parts[c.ROWS])), int(following[env]) * (STREAM_WORDS + 1)
        if rows[first + STEP_LOW]:
            streams = words_at(int(parts[c.STREAMS]))
            copy_items(streams, env * STREAM_WORDS, rows, first, STREAM_WORDS)
            words_at(int(parts[c.SEEDS]))[env] = rows[first + STREAM_WORDS]
            memory_at(int(parts[c.IS_SEEDED]), np.bool_)[env] = True
        words_at(int(parts[c.SEEDS_USED]))[env] += 1
        following[env] += 1


@unchecked
def _take_change(change: int, env: int) -> None:
    parts = words_at(change)
    mask, size = memory_at(int(parts[c.CHANGE_MASK]), np.bool_), int(parts[c.CHANGE_BYTES])
    if mask[env]:
        source = memory_at(int(parts[c.CHANGE_SOURCE]), np.uint8)
        target = memory_at(int(parts[c.CHANGE_TARGET]), np.uint8)
        copy_items(target, env * size, source, env * size, size)
        mask[env] = False


@outlined
@unchecked
def _prepare(words: int, first: int, ids: int, count: int) -> None:
    """Apply the seeds and options that wait for these envs' resets."""
    schedule, flags = _get(words, c.SCHEDULE), memory_at(_get(words, c.FLAGS), np.uint8)
    for index in range(count):
        env = first + int(words_at(ids)[index])
        if schedule and flags[env] != c.FLAGGED_AND_SEEDED:
            _take_seed(schedule, env)
        for change in range(_get(words, c.NUM_CHANGES)):
            _take_change(_get(words, c.CHANGES) + 8 * c.CHANGE_WORDS * change, env)


@unchecked
def _tidy(words: int, env: int) -> None:
    table = words_at(words)
    arena = int(table[c.HEAPS]) + 8 * ARENA_WORDS * env
    if words_at(arena)[CROWDED]:
        heaps.collect(arena, int(table[c.ROOTS]), int(table[c.NUM_ROOTS]), env)


@unchecked
def _run_boundary(words: int, own: int, first: int, count: int, tasks: int) -> int:
    """For the flagged envs. With no tasks, they are prepared."""
    ids = own + 8 * c.ENV_IDS
    found = _list_flagged(_get(words, c.FLAGS) + first, count, ids)
    if found and tasks:
        given = words, first, found, own + 8 * c.SCRATCH, ids, tasks
        failure = external(int, _get(words, c.BOUNDARY_TILE), *given)
        for index in range(found if _get(words, c.HEAPS) else 0):
            _tidy(words, first + int(words_at(ids)[index]))
        return failure
    if found:
        _prepare(words, first, ids, found)
    return 0


@unchecked
def _step(words: int, own: int, first: int, count: int) -> int:
    exact, simd, scratch = _get(words, c.STEP_TILE), _get(words, c.SIMD_TILE), own + 8 * c.SCRATCH
    listed = own + 8 * c.ENV_IDS
    failure = external(int, simd or exact, words, first, count, scratch, listed, 0)
    if not (simd and failure):
        return failure
    repeated = 0
    for row in range(count):
        if memory_at(listed, np.int32)[row]:
            repeated += 1
            failure = external(int, exact, words, first + row, 1, scratch, 0, 0)
            if _get(words, c.HEAPS):
                _tidy(words, first + row)
            if failure:
                return failure - (row << c.ROW_SHIFT)
    if repeated > max(count // 2, _FEW):  # The rare paths are not rare in this env.
        _put(words, c.SIMD_TILE, 0)
    return 0


@unchecked
def _run_envs(words: int, own: int, first: int, count: int) -> int:
    command = _get(words, c.COMMAND)
    if command in (c.PREPARE, c.RESET):
        return _run_boundary(words, own, first, count, c.RESTART if command == c.RESET else 0)
    failure = _step(words, own, first, count)
    is_waiting = _get(words, c.SCHEDULE) | _get(words, c.NUM_CHANGES)
    if failure:
        return failure
    if command != c.STEP_AND_HOLD and not is_waiting:
        return _run_boundary(words, own, first, count, c.CONCLUDE | c.RESTART)
    _run_boundary(words, own, first, count, c.CONCLUDE)
    if command == c.STEP_AND_HOLD:
        return 0
    _run_boundary(words, own, first, count, 0)
    return _run_boundary(words, own, first, count, c.RESTART)


@unchecked
def _run_tile(words: int, own: int, tile: int) -> None:
    size = _get(words, c.TILE_ENVS)
    first = max(tile * size, _get(words, c.FIRST_ENV))
    stop = min(tile * size + size, _get(words, c.STOP_ENV))
    if first < stop:
        run_range(words, own, first, stop)


@unchecked
def run_range(words: int, own: int, first: int, stop: int) -> int:
    """For at most a tile of envs, with a thread's own block. Returns 0 unless one has failed."""
    failure = _run_envs(words, own, first, stop - first)
    env = first + c.TILE - (failure >> c.ROW_SHIFT)
    if failure and env < _get(own, c.ERROR_ENV):
        _put(own, c.ERROR_ENV, env)
        _put(own, c.ERROR, failure & (1 << c.ROW_SHIFT) - 1)
    heaps.trim(own + 8 * c.SCRATCH)
    if _get(words, c.HEAPS) and not _get(words, c.SIMD_TILE):
        for env in range(first, stop):
            _tidy(words, env)
    return failure


@unchecked
def _block_of(words: int, thread: int) -> int:
    return words + 8 * (_get(words, c.LINES) + thread * c.THREAD_WORDS)


def _next_tile(claims: int) -> int:
    """-1 if none is left."""
    tile = claims & (1 << c.END_SHIFT) - 1
    return tile if tile < claims >> c.END_SHIFT else -1


@unchecked
def _pause(words: int, turn: int) -> None:
    """The thread that is waited for may need this very core."""
    if turn & _TURNS_PER_YIELD - 1 == 0:
        external(None, _get(words, c.YIELD))


@outlined
@unchecked
def _work(words: int, me: int) -> int:
    """Take tiles until none is left. Returns how many."""
    threads, own, total = _get(words, c.THREADS), _block_of(words, me), 0
    for turn in range(me, me + threads):
        block, finished = _block_of(words, turn - threads if turn >= threads else turn), 0
        while _next_tile(_get(block, c.CLAIMS)) >= 0:
            if (tile := _next_tile(atomic("add", block + 8 * c.CLAIMS, 1))) >= 0:
                finished += 1
                _run_tile(words, own, tile)
        atomic("add", words + 8 * c.FINISHED_TILES, finished)
        total += finished
    return total


@unchecked
def _help(words: int, me: int) -> int:
    own, patience = _block_of(words, me), _PATIENCE
    while patience:
        # Checking a large batch's actions takes longer than a helper would wait.
        if _get(words, c.COMMAND) != c.STEP:
            patience -= 1
            _pause(words, patience)
        if _next_tile(_get(own, c.CLAIMS)) >= 0:
            _work(words, me)
            patience = _PATIENCE
    return c.DONE


@unchecked
def _lead(words: int, frame: int, command: int) -> int:
    threads, size = _get(words, c.THREADS), _get(words, c.NUM_ENVS)
    if command <= c.STEP_AND_HOLD:
        if _get(words, c.UNTIL_TIMED) == 0:
            return c.DUE_FOR_TIMING
        _put(words, c.UNTIL_TIMED, _get(words, c.UNTIL_TIMED) - 1)
    _put(words, c.COMMAND, command)
    if command == c.STEP:
        is_invalid = external(int, _get(words, c.HAS_INVALID_ACTION), words, size)
        _put(words, c.COMMAND, c.STEP_CHECKED)
        if is_invalid:
            return c.INVALID_ACTIONS
    for leaf in range(_get(words, c.OBSERVATIONS)):
        _put(words, c.COLUMNS + 2 * leaf, _get(frame, leaf))
    _put(words, c.FINISHED_TILES, 0)
    for thread in range(threads):
        _put(_block_of(words, thread), c.ERROR_ENV, size)
    for thread in range(threads):
        _put(_block_of(words, thread), c.CLAIMS, _get(_block_of(words, thread), c.SHARE))
    _put(words, c.OWN_TILES, _work(words, 0))
    turn = 0
    while _get(words, c.FINISHED_TILES) < _get(words, c.NUM_TILES):
        turn += 1
        _pause(words, turn)
    failed = size
    for thread in range(threads):
        if _get(_block_of(words, thread), c.ERROR_ENV) < failed:
            failed = _get(_block_of(words, thread), c.ERROR_ENV)
            _put(words, c.FAILED_ENV, failed)
            _put(words, c.FAILURE, _get(_block_of(words, thread), c.ERROR))
    return c.FAILED if failed < size else c.DONE


@unchecked
def run(words: int, frame: int, command: int) -> int:
    """`frame` is the address of the addresses of the observations."""
    return _help(words, command - c.HELP) if command >= c.HELP else _lead(words, frame, command)
