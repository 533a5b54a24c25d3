"""The layout of the memory that compiled code allocates from.

An arena is a few words that lead to a list of chunks. A chunk has a header, and then objects side
by side. An object has one word before it, which tells the collector where its pointers are.
"""

# The words of an arena. `CROWDED` is set when it gains a chunk beyond the first. A heap is not
# collected until its total has reached `NEXT_COLLECTION`.
CURSOR, LIMIT, NEWEST, TOTAL, CROWDED, NEXT_COLLECTION = range(6)
ARENA_WORDS = 6
# The words of a chunk. Python keeps alive a chunk that it has lent.
PREVIOUS, END, IS_LENT = range(3)
CHUNK_HEADER = 24
# The most that one env's heap, and the temporaries of one of its steps, may each take.
MOST_BYTES = 2**28
DEEPEST_RECURSION = 1000


def header(words: int, stride: int = 1, pointers: int = 0) -> int:
    """An object of `words` words, in which every `stride` words start with some pointers."""
    return words << 32 | stride << 16 | pointers
