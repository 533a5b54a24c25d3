"""Episode boundaries: time limits, totals, completed envs and which envs to reset.

Every back end runs these functions. The compiler fuses them into a compiled env's kernel, and for
Python envs they run as they are. With one agent an env, all but `conclude` take an array of rows
as readily as one row; `conclude_all` is that one's form for many.

`columns` has the columns of `buffers.COLUMNS`, the settings `agents`, `multi_agent`, `mode` and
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


def count_step(columns: Any, row: Any) -> Any:
    """Count the step that a row just took. Returns whether its env needs `conclude`."""
    active = columns.running[row]
    columns.active[row] = active
    columns.alive[row] = active
    steps = columns.steps[row] + active
    columns.steps[row] = steps
    columns.totals[row] += columns.rewards[row]
    truncated = columns.truncated[row] | (steps >= columns.time_limit)
    columns.truncated[row] = truncated
    done = columns.terminated[row] | truncated
    columns.done[row] = done
    return done >= active  # Done, or not active.


def count_world_step(columns: Any, env: int) -> bool:
    """`count_step` for an env whose agents come and go. Such an env always needs `conclude`."""
    columns.elapsed[env] += columns.playing[env]
    expired = columns.elapsed[env] >= columns.time_limit
    for agent in range(columns.agents):
        row = env * columns.agents + agent
        if columns.running[row]:
            # Leaving without a flag is an ending too.
            columns.terminated[row] |= not (columns.present[row] or columns.truncated[row])
            columns.truncated[row] |= expired
        else:
            columns.present[row] &= not (
                expired or columns.terminated[row] or columns.truncated[row]
            )
            columns.rewards[row] = 0.0
            columns.terminated[row] = False
            columns.truncated[row] = False
        count_step(columns, row)
        columns.running[row] = columns.present[row]
    return True


def _end(columns: Any, row: Any) -> None:
    columns.episode_returns[row] = columns.totals[row]
    columns.episode_lengths[row] = columns.steps[row]
    columns.save_final(row)
    columns.totals[row] = 0.0
    columns.steps[row] = 0
    columns.running[row] = False
    columns.alive[row] = False


def _is_due(columns: Any, was_playing: Any, playing: Any) -> Any:
    # "Not playing", in a form that suits arrays too.
    return (columns.mode != DISABLED) > (playing if columns.mode == SAME_STEP else was_playing)


def conclude(columns: Any, env: int) -> bool:
    """Record the rows of an env that ended. Returns whether the env is to be reset now."""
    was_playing = columns.playing[env]
    playing = False
    for agent in range(columns.agents):
        row = env * columns.agents + agent
        if columns.done[row]:
            _end(columns, row)
        elif columns.running[row]:
            columns.alive[row] = True
            playing = True
        elif columns.multi_agent:
            columns.blank(row)
        elif columns.mode == DISABLED:
            columns.repeat_final(row)
        if columns.multi_agent:
            columns.present[row] = columns.running[row]
    columns.playing[env] = playing
    if columns.multi_agent:
        columns.completed[env] = was_playing and not playing
    return _is_due(columns, was_playing, playing)


def conclude_all(columns: Any) -> Any:
    """`conclude` for every env of a single-agent batch. Returns a mask."""
    _end(columns, columns.done.nonzero()[0])
    if columns.mode == DISABLED:
        columns.repeat_final((~columns.active).nonzero()[0])
    columns.playing[...] = columns.running
    return _is_due(columns, columns.active, columns.running)


def begin(columns: Any, env: Any) -> None:
    """Start counting the episode of an env that was just reset."""
    columns.playing[env] = True
    if not columns.multi_agent:
        _start(columns, env, True)
        return
    columns.elapsed[env] = 0
    for row in range(env * columns.agents, (env + 1) * columns.agents):
        _start(columns, row, columns.present[row])
        if not columns.present[row]:
            columns.blank(row)


def _start(columns: Any, row: Any, present: bool) -> None:
    columns.running[row] = present
    columns.alive[row] = present
    columns.totals[row] = 0.0
    columns.steps[row] = 0
