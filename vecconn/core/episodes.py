"""Episode boundaries: time limits, totals, completed envs and which envs to reset.

Every back end runs these functions. The compiler fuses them into a compiled env's kernel, and for
Python envs they run as they are. With one agent an env, all but `conclude` take an array of rows
as readily as one row; `conclude_all` is that one's form for many.

`table` has the columns of `buffers.COLUMNS`, the settings `agents`, `multi_agent`, `mode` and
`time_limit`, and the moves `save_final`, `repeat_final` and `blank` on a row's observation.
"""

from typing import Any

from gymnasium.vector import AutoresetMode

SAME_STEP, NEXT_STEP, DISABLED = range(3)
MODE_CODES = {
    AutoresetMode.SAME_STEP: SAME_STEP,
    AutoresetMode.NEXT_STEP: NEXT_STEP,
    AutoresetMode.DISABLED: DISABLED,
}
MODES = {code: mode for mode, code in MODE_CODES.items()}
NO_TIME_LIMIT = 2**31 - 1


def settle(table: Any, row: Any) -> Any:
    """Count the step that a row just took. Returns whether its env needs `conclude`."""
    active = table.running[row]
    table.active[row] = active
    table.alive[row] = active
    steps = table.steps[row] + active
    table.steps[row] = steps
    table.totals[row] += table.rewards[row]
    truncated = table.truncated[row] | (steps >= table.time_limit)
    table.truncated[row] = truncated
    done = table.terminated[row] | truncated
    table.done[row] = done
    return done >= active  # Done, or not active.


def settle_world(table: Any, env: int) -> bool:
    """`settle` for an env whose agents come and go. Such an env always needs `conclude`."""
    table.elapsed[env] += table.playing[env]
    expired = table.elapsed[env] >= table.time_limit
    for agent in range(table.agents):
        row = env * table.agents + agent
        if table.running[row]:
            # Leaving without a flag is an ending too.
            table.terminated[row] |= not (table.present[row] or table.truncated[row])
            table.truncated[row] |= expired
        else:
            table.present[row] &= not (expired or table.terminated[row] or table.truncated[row])
            table.rewards[row] = 0.0
            table.terminated[row] = False
            table.truncated[row] = False
        settle(table, row)
        table.running[row] = table.present[row]
    return True


def _end(table: Any, row: Any) -> None:
    table.episode_returns[row] = table.totals[row]
    table.episode_lengths[row] = table.steps[row]
    table.save_final(row)
    table.totals[row] = 0.0
    table.steps[row] = 0
    table.running[row] = False
    table.alive[row] = False


def _is_due(table: Any, was_playing: Any, playing: Any) -> Any:
    # "Not playing", in a form that suits arrays too.
    return (table.mode != DISABLED) > (playing if table.mode == SAME_STEP else was_playing)


def conclude(table: Any, env: int) -> bool:
    """Record the rows of an env that ended. Returns whether the env is to be reset now."""
    was_playing = table.playing[env]
    playing = False
    for agent in range(table.agents):
        row = env * table.agents + agent
        if table.done[row]:
            _end(table, row)
        elif table.running[row]:
            table.alive[row] = True
            playing = True
        elif table.multi_agent:
            table.blank(row)
        elif table.mode == DISABLED:
            table.repeat_final(row)
        if table.multi_agent:
            table.present[row] = table.running[row]
    table.playing[env] = playing
    if table.multi_agent:
        table.completed[env] = was_playing and not playing
    return _is_due(table, was_playing, playing)


def conclude_all(table: Any) -> Any:
    """`conclude` for every env of a single-agent batch. Returns a mask."""
    _end(table, table.done.nonzero()[0])
    if table.mode == DISABLED:
        table.repeat_final((~table.active).nonzero()[0])
    table.playing[...] = table.running
    return _is_due(table, table.active, table.running)


def begin(table: Any, env: Any) -> None:
    """Start counting the episode of an env that was just reset."""
    table.playing[env] = True
    if not table.multi_agent:
        _start(table, env, True)
        return
    table.elapsed[env] = 0
    for row in range(env * table.agents, (env + 1) * table.agents):
        _start(table, row, table.present[row])
        if not table.present[row]:
            table.blank(row)


def _start(table: Any, row: Any, present: bool) -> None:
    table.running[row] = present
    table.alive[row] = present
    table.totals[row] = 0.0
    table.steps[row] = 0
