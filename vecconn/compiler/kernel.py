"""Assembles the batch kernel of a plan: check the actions, then step and reset tile by tile."""

import re
from typing import Any

import numba

from vecconn.compiler import loops, rows
from vecconn.compiler.atomics import fetch_add, get, put
from vecconn.compiler.control import (
    COLUMNS,
    COMMAND,
    DONE,
    END_TILE,
    ERROR,
    ERROR_ENV,
    FAILED_ENV,
    FINISHED_TILES,
    FIRST_ENV,
    HELP,
    INVALID_ACTIONS,
    LINE,
    NEXT_TILE,
    NUM_ENVS,
    RESET,
    STEP,
    STOP_ENV,
    THREADS,
    TILE,
    threads_offset,
)
from vecconn.compiler.emit import inlined
from vecconn.compiler.linker import Linker
from vecconn.compiler.plan import Plan

# A helper thread looks for work this many times, about 0.1 ms, before it goes back to sleep.
_PATIENCE = 300_000


def build(plan: Plan, name: str) -> tuple[Any, str]:
    """The dispatcher of `kernel(words, frame, command)`, and what keeps it from SIMD, if anything.

    Each thread has a run of tiles, and takes from the others' when its own is finished. So the
    caller never waits for a thread that is late, or that a fork has left behind.
    """
    plan.roots[-1].owner = rows.Table(plan)
    linker = Linker()
    step_tile = loops.tile_loop(plan, linker.link(rows.step_row), f"step_{name}", True)
    attend_tile = loops.tile_loop(plan, linker.link(rows.attend_row), f"attend_{name}", False)
    has_invalid_action = loops.action_check(plan)
    lines, observations = threads_offset(len(plan.columns)), len(plan.observations)

    def run_tile(words: int, first: int, count: int) -> int:
        failure = 0 if get(words, COMMAND) == RESET else step_tile(words, first, count)
        return failure or attend_tile(words, first, count)

    def kernel(words: int, frame: int, command: int) -> int:
        threads, size = get(words, THREADS), get(words, NUM_ENVS)
        tiles, me = (size + TILE - 1) // TILE, max(command - HELP, 0)
        own = lines + me * LINE
        if not me:
            if command == STEP and has_invalid_action(words, size):
                return INVALID_ACTIONS
            for leaf in range(observations):
                put(words, COLUMNS + 2 * leaf, get(frame, leaf))
            put(words, COMMAND, command)
            put(words, FINISHED_TILES, 0)
            for thread in range(threads):
                put(words, lines + thread * LINE + ERROR_ENV, size)
            for thread in range(threads):
                first_tile = get(words, lines + (thread - 1) * LINE + END_TILE) if thread else 0
                put(words, lines + thread * LINE + NEXT_TILE, first_tile)
        patience = _PATIENCE if me else 1
        while patience:
            patience -= 1
            if me and get(words, own + NEXT_TILE) >= get(words, own + END_TILE):
                continue
            for turn in range(me, me + threads):
                line = lines + (turn - threads if turn >= threads else turn) * LINE
                finished = 0
                while get(words, line + NEXT_TILE) < get(words, line + END_TILE):
                    tile = fetch_add(words, line + NEXT_TILE, 1)
                    if tile < get(words, line + END_TILE):
                        finished += 1
                        first = max(tile * TILE, get(words, FIRST_ENV))
                        count = min(tile * TILE + TILE, get(words, STOP_ENV)) - first
                        failure = inlined_tile(words, first, count) if count > 0 else 0
                        env = first + loops.failed_row(failure)
                        if failure and env < get(words, own + ERROR_ENV):
                            put(words, own + ERROR_ENV, env)
                            put(words, own + ERROR, failure)
                fetch_add(words, FINISHED_TILES, finished)
            patience = _PATIENCE if me else 0
        if not me:
            while get(words, FINISHED_TILES) < tiles:
                pass
            for thread in range(threads):
                if get(words, lines + thread * LINE + ERROR_ENV) < get(words, own + ERROR_ENV):
                    own = lines + thread * LINE
            if get(words, own + ERROR_ENV) < size:
                put(words, FAILED_ENV, get(words, own + ERROR_ENV))
                loops.raise_failure(get(words, own + ERROR))
                raise RuntimeError("The env failed")
        return DONE

    # Unique symbols: kernels from several processes' caches may meet in one.
    kernel.__qualname__, run_tile.__qualname__ = f"kernel_{name}", f"tile_{name}"
    inlined_tile = inlined(run_tile)
    jit = numba.njit(
        "int64(int64, int64, int64)", nogil=True, no_cfunc_wrapper=True, error_model="numpy"
    )
    dispatcher = jit(kernel)
    return dispatcher, obstacle(step_loop(dispatcher))


def step_loop(dispatcher: Any) -> str:
    """The optimised LLVM IR of a kernel's step loop."""
    (module,) = dispatcher.inspect_llvm().values()
    return re.findall(r"^define [^\n]*@step_.*?^}", module, re.DOTALL | re.MULTILINE)[0]


def obstacle(loop: str) -> str:
    """Why a step loop is not SIMD across envs; empty if it is."""
    calls = set(re.findall(r"call [^@\n]*@\"?([\w.]+)", loop))
    if any("alloc" in name.lower() for name in calls):
        return "`step` allocates an array or a list; use scalars, tuples or a vecconn.array field"
    # Only the loop over envs can store a vector of episode clocks.
    clocks = re.findall(r"(%[\w.]+) = getelementptr[^\n]* %(?:steps|elapsed),", loop)
    if set(clocks) & set(
        re.findall(r"store(?:\.\w+\.p0\(| )<\d+ x i32>[^\n]*? ptr[^%\n]* (%[\w.]+)", loop)
    ):
        return ""
    if " i128 " in loop:
        return "`step` draws random numbers, which takes 128-bit arithmetic"
    if foreign := sorted(name for name in calls if not name.startswith(("llvm.", "vecconn_"))):
        return f"`step` calls functions that have no SIMD form: {', '.join(foreign)[:200]}"
    if scalar := re.search(r"@llvm\.(pow|log2|log10|exp2|a(?:sin|cos)|(?:sin|cos)h)\.", loop):
        return f"`step` calls `{scalar[1]}`, which has no SIMD form"
    return "`step` has a loop of its own, or indexes an array with a value that differs by env"
