"""Writes values of any kind to an env's tapes, in the format of `schema.tape`."""

import enum
from collections import deque

import numpy as np

from vecconn.compiler.launcher.heaps import words_at
from vecconn.compiler.library import sequences
from vecconn.compiler.library.arrays import core, creation, elementwise
from vecconn.compiler.library.builtins import is_number
from vecconn.compiler.library.cursors import in_any_order
from vecconn.compiler.library.primitives import (
    cast,
    clear_items,
    column,
    copy_items,
    external,
    field_names,
    fixed_keys,
    known,
    machine,
    memory_at,
    position_of,
    refuse,
    token_of,
)
from vecconn.compiler.library.registry import Item, Memory, Value, outlined, struct, unchecked
from vecconn.compiler.schema import tape as t

_DEEPEST = 8
_ABSENT = object()


@outlined
@unchecked
def _grow(header: Memory, needed: int) -> None:
    address = external(int, "PyMem_RawRealloc", header[t.ADDRESS], 16 * needed)
    if not address:
        raise MemoryError("There is no memory for an info")
    held = int(header[t.CAPACITY])
    clear_items(words_at(address), held, 2 * needed - held)
    header[t.ADDRESS], header[t.CAPACITY] = address, 2 * needed


@struct("is_watched")
class Tape:
    """Each method writes at a position, and returns the next.

    A tape that `is_watched` notes whether it now differs from what it held.
    """

    header: Memory
    is_watched: bool

    @unchecked
    def room(self, at: int, count: int) -> int:
        """The address of that many words."""
        if at + count > self.header[t.CAPACITY]:
            _grow(self.header, at + count)
        return int(self.header[t.ADDRESS]) + 8 * at

    def put(self, words: Memory, index: int, word: Value) -> None:
        if self.is_watched and words[index] != word:
            self.header[t.CHANGED] = 1
        words[index] = word

    @unchecked
    def words(self, at: int, *given: Item) -> int:
        words = words_at(self.room(at, len(given)))
        for index in sequences.indices(len(given)):
            self.put(words, index, given[index])
        return at + len(given)

    @unchecked
    def text(self, at: int, text: Value) -> int:
        at = self.words(at, t.TEXT, len(text))
        count = (len(text) + 1) // 2
        characters = memory_at(self.room(at, count), np.uint32)
        for index in range(len(text)):
            self.put(characters, index, text.characters[index + 1])
        return at + count

    @unchecked
    def array(self, at: int, array: Value) -> int:
        at = self.words(at, _head(t.ARRAY, array.element), array.ndim, *array.shape)
        count = (array.size * array.dtype.itemsize + 7) // 8
        memory = memory_at(self.room(at, count), array.element)
        elementwise.assign(core.Array(memory, 0, array.shape, core.contiguous(array.shape)), array)
        if self.is_watched:
            self.header[t.CHANGED] = 1
        return at + count

    def entries(self, at: int, entries: Value, depth: int) -> int:
        keys = fixed_keys(entries)
        if keys is None:
            for key, item in entries.items():
                at = self.value(self.value(at, key, depth + 1), item, depth + 1)
        else:
            for key in keys:
                at = self.value(self.value(at, key, depth + 1), entries[key], depth + 1)
        return at

    def items(self, at: int, items: Value, depth: int) -> int:
        at = self.words(at, _head(t.SEQUENCE, type(items)), len(items))
        for item in in_any_order(items):
            at = self.value(at, item, depth + 1)
        return at

    def instance(self, at: int, instance: Value, depth: int) -> int:
        at = self.words(at, _head(t.INSTANCE, type(instance)))
        for name in field_names(instance):
            item = getattr(instance, name, _ABSENT)
            if item is not _ABSENT:
                at = self.value(self.value(at, name, depth), item, depth + 1)
        return self.words(at, t.END)

    def value(self, at: int, value: Value, depth: int) -> int:
        if depth > _DEEPEST:
            refuse(
                "an info or an observation holds objects that nest without end.",
                "Return the numbers that you need from them.",
            )
        if is_number(value):
            return self.words(at, _head(t.NUMBER, type(value)), _word_of(value))
        if isinstance(value, enum.Enum):
            return self.words(at, _head(t.MEMBER, type(value)), position_of(value))
        if known(value) and not isinstance(value, tuple):
            return self.words(at, _head(t.CONSTANT, value))
        if isinstance(value, str):
            return self.text(at, value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biuf":
                refuse("an info or an observation holds an array of no numbers.", "Give a list.")
            return self.array(at, value)
        if isinstance(value, dict):
            at = self.words(at, _head(t.DICT, type(value)))
            return self.words(self.entries(at, value, depth), t.END)
        if isinstance(value, (list, tuple, deque, set, frozenset)):
            return self.items(at, value, depth)
        return self.instance(at, value, depth)


def _head(kind: int, constant: Value) -> int:
    return kind | token_of(constant) << t.KIND_BITS


def _word_of(number: Value) -> Value:
    if isinstance(number, (float, np.floating)):
        return machine(int, "bitcast", creation.as_python(number))
    return cast(number, int)


def write_info(name: str, info: Value) -> None:
    """The tape is empty beforehand, so an env whose infos are always empty never touches it."""
    if not isinstance(info, dict):
        raise ValueError(f"An info must be a dict, and this is a {type(info).__name__}.")
    if len(info) > 0:
        tape = Tape(column(name, np.int64), False)
        tape.header[t.LENGTH] = tape.entries(0, info, 0)


def write_object(name: str, value: Item) -> None:
    tape = Tape(column(name, np.int64), True)
    tape.header[t.LENGTH] = tape.value(0, value, 0)


@unchecked
def gather(headers: int, count: int, block: int) -> int:
    """Copy tapes into the rows of a block of zeros, whose first word says how wide it is."""
    rows = words_at(block)
    width, rows[0] = int(rows[0]), 0
    for env in range(count):
        header = words_at(headers + 8 * t.HEADER_WORDS * env)
        copy_items(rows, env * width, words_at(int(header[t.ADDRESS])), 0, int(header[t.LENGTH]))
    return 0


@unchecked
def _has_form(header: Memory, form: Memory) -> bool:
    words, is_alike = words_at(int(header[t.ADDRESS])), header[t.LENGTH] == form[t.FORM_LENGTH]
    for check in range(t.FIRST_CHECK, t.FIRST_CHECK + 2 * int(form[t.NUM_CHECKS]) * is_alike, 2):
        is_alike &= words[form[check]] == form[check + 1]
    return bool(is_alike)


@unchecked
def _move(move: Memory, tape: int, env: int, columns: int) -> None:
    source, size = tape + 8 * int(move[t.SOURCE]), int(move[t.SIZE])
    target = columns + int(move[t.TARGET]) + env * size
    if move[t.IS_NARROWED]:
        memory_at(target, np.float32)[0] = memory_at(source, np.float64)[0]
    elif size == 8:
        words_at(target)[0] = words_at(source)[0]
    else:
        copy_items(memory_at(target, np.uint8), 0, memory_at(source, np.uint8), 0, size)
    memory_at(columns + int(move[t.MASK]), np.bool_)[env] = True


@unchecked
def _scatter_one(table: int, header: Memory, env: int, columns: int) -> int:
    """Returns the number of the tape's form, from 1; or 0 if it has none of them."""
    at = table + 8 * t.FIRST_FORM
    for number in range(1, int(words_at(table)[t.NUM_FORMS]) + 1):
        form = words_at(at)
        moves = at + 8 * (t.FIRST_CHECK + 2 * int(form[t.NUM_CHECKS]))
        at = moves + 8 * t.MOVE_WORDS * int(form[t.NUM_MOVES])
        if _has_form(header, form):
            for move in range(moves, at, 8 * t.MOVE_WORDS):
                _move(words_at(move), int(header[t.ADDRESS]), env, columns)
            return number
    return 0


@unchecked
def scatter(table: int, columns: int, shown: int) -> int:
    """Copy the numbers of the infos into their columns, by the forms of a table.

    Returns the numbers of the forms that it met, side by side, in the order of meeting. For a tape
    of no known form, it returns `~(2 * env + moment)`.
    """
    parts, met, seen = words_at(table), 0, 0
    for env in range(int(parts[t.NUM_ENVS])):
        has_ended = memory_at(int(parts[t.DONE]), np.bool_)[env]
        for moment in range(2):
            header = words_at(int(parts[t.STEP_HEADERS + moment]) + 8 * t.HEADER_WORDS * env)
            is_ending = moment == 0 and bool(has_ended)
            if header[t.LENGTH] and (shown == t.ALL or is_ending == (shown == t.ENDINGS)):
                number = _scatter_one(table, header, env, columns)
                if not number:
                    return ~(2 * env + moment)
                if not seen >> number & 1:
                    met, seen = met << t.FORM_BITS | number, seen | 1 << number
    return met


@unchecked
def release(headers: int, count: int, _: int) -> int:
    for env in range(count):
        header = words_at(headers + 8 * t.HEADER_WORDS * env)
        external(None, "PyMem_RawFree", header[t.ADDRESS])
        clear_items(header, 0, t.HEADER_WORDS)
    return 0
