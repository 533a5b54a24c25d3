"""Tapes: values of any kind as runs of words, and the way back to Python for many envs at once.

Infos, and observations that are no arrays, leave a kernel this way. A value is a head, and then the
words that its kind calls for. A head is the kind, and above that the number of a constant.

Some words of a tape give its *form*, such as keys, classes and shapes; the others are data. Most
envs of a batch have one form, so each number of theirs is one column of a block of tapes.
"""

import dataclasses
import enum
import math
from collections.abc import Hashable, Sequence

import numpy as np

# A tape's header. `CHANGED` is for the reader to clear.
ADDRESS, CAPACITY, LENGTH, CHANGED = range(4)
HEADER_WORDS = 4
KIND_BITS = 8
# After its head, a value of each kind has:
(
    END,  # nothing, since this ends the entries of a dict or an instance;
    CONSTANT,  # nothing;
    NUMBER,  # an int64, or the bits of a float64;
    MEMBER,  # its position in its enum;
    TEXT,  # its length, and its characters, two a word;
    ARRAY,  # the number of axes, the shape, and the items' bytes;
    SEQUENCE,  # the number of items, and these;
    DICT,  # keys and values in turn, and `END`. An info is only the keys and values;
    INSTANCE,  # the same, with the names of attributes.
) = range(1, 10)


# A table of the forms that `scatter` knows starts with these words.
NUM_ENVS, STEP_HEADERS, RESET_HEADERS, DONE, NUM_FORMS, FIRST_FORM = range(6)
# Each form has these words, then a position and a word for each check, and then its moves.
FORM_LENGTH, NUM_CHECKS, NUM_MOVES, FIRST_CHECK = range(4)
# A move copies so many bytes from a word of the tape into a column, and sets a mask. A float32
# number is on the tape as a float64, and `IS_NARROWED`.
SOURCE, SIZE, TARGET, MASK, IS_NARROWED, MOVE_WORDS = range(6)
FORM_BITS = 4
MOST_FORMS = 2**FORM_BITS - 1
# Which tapes are shown: all; all but the last steps of episodes; only those.
ALL, BUT_ENDINGS, ENDINGS = range(3)


class Form:
    """Where one value is in the tapes of a block, which has a row for each."""

    def values(self, block: np.ndarray) -> Sequence[object]:
        raise NotImplementedError


@dataclasses.dataclass
class Constant(Form):
    value: object

    def values(self, block: np.ndarray) -> Sequence[object]:
        return [self.value] * len(block)


@dataclasses.dataclass
class Numbers(Form):
    """A number, or if it has a shape an array."""

    at: int
    cls: type
    shape: tuple[int, ...] | None = None

    def column(self, block: np.ndarray) -> np.ndarray:
        """A new array."""
        dtype = np.dtype(self.cls)
        if self.shape is None:
            words = block[:, self.at]
            return (words.view(np.float64) if dtype.kind == "f" else words).astype(dtype)
        items = block[:, self.at :].view(dtype)[:, : math.prod(self.shape)]
        return items.copy().reshape(len(block), *self.shape)

    def values(self, block: np.ndarray) -> Sequence[object]:
        column = self.column(block)
        if self.shape == ():
            return [column[row, ...] for row in range(len(column))]
        return list(column) if issubclass(self.cls, np.generic) else column.tolist()


@dataclasses.dataclass
class Member(Form):
    at: int
    members: Sequence[enum.Enum]

    def values(self, block: np.ndarray) -> Sequence[object]:
        return [self.members[position] for position in block[:, self.at].tolist()]


@dataclasses.dataclass
class Text(Form):
    at: int
    length: int

    def values(self, block: np.ndarray) -> Sequence[object]:
        rows = block[:, self.at :].view(np.uint32)[:, : self.length]
        return [row.tobytes().decode("utf-32-le", "surrogatepass") for row in rows]


@dataclasses.dataclass
class Items(Form):
    cls: type
    items: list[Form]

    def values(self, block: np.ndarray) -> Sequence[object]:
        rows = _rows(self.items, block)
        if issubclass(self.cls, tuple):
            return [tuple.__new__(self.cls, row) for row in rows]
        return list(map(self.cls, rows))


@dataclasses.dataclass
class Entries(Form):
    """A dict, or an instance."""

    cls: type
    entries: dict[Hashable, Form]

    def values(self, block: np.ndarray) -> Sequence[object]:
        rows = _rows(list(self.entries.values()), block)
        return [self._made(dict(zip(self.entries, row, strict=True))) for row in rows]

    def _made(self, entries: dict[Hashable, object]) -> object:
        if self.cls is dict:
            return entries
        made = self.cls.__new__(self.cls)  # type: ignore[call-overload]
        put = made.__setitem__ if isinstance(made, dict) else object.__setattr__.__get__(made)
        for key, value in entries.items():
            put(key, value)
        return made


def _rows(forms: list[Form], block: np.ndarray) -> list[tuple[object, ...]]:
    if not forms:
        return [()] * len(block)
    return list(zip(*(form.values(block) for form in forms), strict=True))


class Parser:
    """Finds the form of one tape.

    Args:
        constants: What heads refer to.

    Attributes:
        formal: The positions of the words that gave the form.
    """

    def __init__(self, tape: np.ndarray, constants: Sequence[object]) -> None:
        self._block, self._words, self._constants = tape[None], tape.tolist(), constants
        self._at = 0
        self.formal: list[int] = []

    def _next(self) -> int:
        self.formal.append(self._at)
        return self._words[self._skip(1)]

    def _skip(self, count: int) -> int:
        """Returns where the data starts."""
        self._at += count
        return self._at - count

    def entries(self, cls: type = dict) -> Entries:
        found: dict[Hashable, Form] = {}
        while self._at < len(self._words):
            start = self._at
            if self._words[start] == END:
                self._next()
                break
            (key,) = self.value().values(self._block)
            self.formal += range(start, self._at)
            found[key] = self.value()
        return Entries(cls, found)

    def value(self) -> Form:
        number, kind = divmod(self._next(), 1 << KIND_BITS)
        if kind == TEXT:
            length = self._next()
            return Text(self._skip((length + 1) // 2), length)
        constant = self._constants[number]
        if kind == CONSTANT:
            return Constant(constant)
        assert isinstance(constant, type)
        if kind == NUMBER:
            return Numbers(self._skip(1), constant)
        if kind == MEMBER and issubclass(constant, enum.Enum):
            return Member(self._skip(1), list(dict.fromkeys(constant.__members__.values())))
        if kind == ARRAY:
            shape = tuple(self._next() for _ in range(self._next()))
            size = math.prod(shape) * np.dtype(constant).itemsize
            return Numbers(self._skip((size + 7) // 8), constant, shape)
        if kind == SEQUENCE:
            return Items(constant, [self.value() for _ in range(self._next())])
        return self.entries(constant)
