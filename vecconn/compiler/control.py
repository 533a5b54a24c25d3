"""The block of int64 words through which Python drives a kernel."""

# Envs are stepped a tile at a time, so that the few that end are reset while still in cache.
TILE = 512

# Commands. `STEP` checks the actions first. `STEP_AND_HOLD` flags the envs due for a reset and
# leaves them, so that Python can apply seeds and options. Thread i helps with command `HELP + i`.
STEP, STEP_CHECKED, STEP_AND_HOLD, RESET, HELP = range(5)
DONE, INVALID_ACTIONS = range(2)

# Words, in cache lines of eight. The settings are int32, at the start of their words.
# A command covers the envs from `FIRST_ENV` to before `STOP_ENV`.
NUM_ENVS, THREADS, MODE, TIME_LIMIT, COMMAND, FAILED_ENV, FIRST_ENV, STOP_ENV = range(8)
FINISHED_TILES = 8
# Then an address and a tile stride for each column, then a line for each thread.
COLUMNS = 16
LINE = 8
NEXT_TILE, END_TILE, ERROR_ENV, ERROR = range(4)


def threads_offset(num_columns: int) -> int:
    return COLUMNS + -(-2 * num_columns // LINE) * LINE
