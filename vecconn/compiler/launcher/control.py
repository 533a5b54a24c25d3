"""The block of int64 words through which Python drives a kernel."""

# Envs are stepped a tile at a time, so that the few that end are reset while still in cache.
# This is the largest. Threads share slow envs in smaller ones, of `TILE_ENVS`.
TILE = 512

# Commands. `STEP` checks the actions first. `STEP_AND_HOLD` flags the envs due for a reset and
# leaves them. `PREPARE` applies the seeds and options that wait for the flagged envs, and `RESET`
# resets those. Thread i helps with command `HELP + i`.
STEP_CHECKED, STEP, STEP_AND_HOLD, PREPARE, RESET, HELP = range(6)
# A step is `DUE_FOR_TIMING`, and not run, once the word `UNTIL_TIMED` has counted down.
DONE, INVALID_ACTIONS, FAILED, DUE_FOR_TIMING = range(4)
# What `boundary_tile` does for an env: record its ending, reset it if that is due, or both.
CONCLUDE, RESTART = 1, 2
# A flag that also says that the env has been given a seed, and so takes none from its schedule.
FLAGGED_AND_SEEDED = 2

# Words, in cache lines of eight. A command covers the envs from `FIRST_ENV` to before `STOP_ENV`.
NUM_ENVS, THREADS, COMMAND, FIRST_ENV, STOP_ENV, OBSERVATIONS, LINES, FLAGS = range(8)
STEP_TILE, BOUNDARY_TILE, HAS_INVALID_ACTION, SIMD_TILE, HEAPS, ROOTS, NUM_ROOTS = range(8, 15)
CHANGES, NUM_CHANGES, SCHEDULE, FAILED_ENV, FAILURE, TILE_ENVS, NUM_TILES, YIELD = range(16, 24)
# `OWN_TILES` is how many the caller ran.
FINISHED_TILES, OWN_TILES, UNTIL_TIMED = range(24, 27)
# Then an address and a stride for each column, and from `LINES` on, a block for each thread.
COLUMNS = 32
# `CLAIMS` starts each command as `SHARE`: the next tile, and above that the end of the run.
CLAIMS, SHARE, ERROR_ENV, ERROR = range(4)
END_SHIFT = 32
SCRATCH, ENV_IDS = 8, 16
THREAD_WORDS = ENV_IDS + TILE + 64

# A change copies an env's entry from one column to another, if its mask is set.
CHANGE_MASK, CHANGE_SOURCE, CHANGE_TARGET, CHANGE_BYTES = range(4)
CHANGE_WORDS = 4
# A schedule is these addresses. Each of its rows is a random stream, and then the seed of that.
# A row of zeros lets the env's stream go on.
NEXT_ROWS, STOP_ROWS, ROWS, STREAMS, SEEDS, SEEDS_USED, IS_SEEDED = range(7)
# A tile's failure is its status, and above that its row counted down, so the first is the largest.
ROW_SHIFT = 32
