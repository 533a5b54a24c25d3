"""How Python drives a GPU kernel: the names of its parameters, and what it reports.

Each column that the code uses is a parameter too, under its own name.
"""

from vecconn.compiler import ir

NUM_ENVS = "num_envs"
# `control.STEP`, or `control.RESET` for the flagged envs.
COMMAND = "command"
# Counts the launches. Odd ones go through the envs backwards, and so start with what is in cache.
LAUNCH = "launch"
# Two words: the first launch that failed; and its first env that did, with the status below it.
FAILURE = "failure"
FAILED_LAUNCH, FAILED_ENV = range(2)
NO_FAILURE, ENV_SHIFT = 2**63 - 1, 32
# A word of the host's that is set after a failure, so that the host need never wait to know.
ALARM = "alarm"
# Null, or a word for each row that is set if its action did not survive conversion to its dtype.
MISFITS = "misfits"
# The changes that wait for resets, and the columns that hold pointers, as `control` has them.
CHANGES, NUM_CHANGES, ROOTS, NUM_ROOTS = "changes", "num_changes", "roots", "num_roots"
# Each thread has a chunk of `SCRATCH_BYTES` for temporaries, and then one as large as a heap.
SPARE, SPARE_BYTES, SCRATCH_BYTES = "spare", "spare_bytes", "scratch_bytes"
# A heap is collected when less than this is free.
HEAP_RESERVE = "heap_reserve"
# A tape's column has rows of this many words: the length, and then the tape.
TAPE_WORDS = "tape_words"

# The errors of a status that are not the kernel's own.
INVALID_ACTION, EPISODE_OVER, NEEDS_PYTHON = range(2**ir.ERROR_BITS - 3, 2**ir.ERROR_BITS)


def mask_of(column: str) -> str:
    """For an option. It is all ones, or 0 if the first entry serves all envs."""
    return f"mask of {column}"


def copy_of(column: str) -> str:
    """For an observation. It is null, or where to write it a second time."""
    return f"copy of {column}"
