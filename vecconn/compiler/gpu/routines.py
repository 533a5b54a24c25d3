"""What a GPU's thread does besides the kernel's rows. This is compiled."""

import numpy as np

from vecconn.compiler.gpu import protocol
from vecconn.compiler.launcher import actions, control, heaps, threads
from vecconn.compiler.launcher.heaps import words_at
from vecconn.compiler.library.primitives import column, dynamic, read_slot
from vecconn.compiler.library.registry import Value, outlined, unchecked
from vecconn.compiler.native.arenas import CHUNK_HEADER, CURSOR, END, LIMIT, NEWEST, PREVIOUS
from vecconn.core import episodes


@unchecked
def check_row(agents: int, leaves: Value) -> int:
    """A status if the env must not be stepped, and else 0."""
    running, misfits = column("running", np.bool_), read_slot(protocol.MISFITS, int)
    is_playing, is_refused = dynamic(False), dynamic(False)
    for agent in range(agents):
        is_invalid = dynamic(False)
        for leaf in leaves:
            is_invalid |= actions.is_invalid(leaf, column(leaf.name, leaf.element), agent)
        if misfits:
            is_invalid |= bool(words_at(misfits)[read_slot("env", int) * agents + agent])
        is_playing |= bool(running[agent])
        is_refused |= is_invalid & bool(running[agent])
    if not is_playing and read_slot("mode", np.int32) == episodes.DISABLED:
        return protocol.EPISODE_OVER
    return protocol.INVALID_ACTION if is_refused else 0


def take_changes(changes: int, count: int, env: int) -> None:
    if count:
        _take_changes(changes, count, env)


@outlined
@unchecked
def _take_changes(changes: int, count: int, env: int) -> None:
    for change in range(count):
        threads.take_change(changes + 8 * control.CHANGE_WORDS * change, env)


@outlined
@unchecked
def _collect(address: int, roots: int, num_roots: int, env: int, spare: int) -> None:
    """A heap cannot move, so what is alive goes to the thread's spare chunk and back."""
    arena, header = words_at(address), words_at(spare)
    home = int(arena[NEWEST])
    header[PREVIOUS] = 0
    header[END] = heaps.evacuate(home, spare + CHUNK_HEADER, roots, num_roots, env)
    arena[CURSOR] = heaps.evacuate(spare, home + CHUNK_HEADER, roots, num_roots, env)


@unchecked
def make_room(address: int, needed: int, roots: int, num_roots: int, env: int, spare: int) -> None:
    arena = words_at(address)
    if arena[LIMIT] - arena[CURSOR] < needed:
        _collect(address, roots, num_roots, env, spare)
