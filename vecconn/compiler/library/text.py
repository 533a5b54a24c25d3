"""Strings. What envs do with them at each step is compiled; the rest is handed to Python."""

import enum
import operator
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import cursors, sequences
from vecconn.compiler.library.primitives import (
    cast,
    copy_items,
    fold,
    in_python,
    known,
    new_memory,
    refuse,
)
from vecconn.compiler.library.registry import (
    Item,
    Memory,
    Value,
    implements,
    models,
    outlined,
    struct,
    unchecked,
)
from vecconn.compiler.schema.forms import SHORT_TEXT

_CONVERSIONS: tuple[Callable[[object], object], ...] = (lambda value: value, str, repr, ascii)


def _room(length: int) -> Memory:
    characters = new_memory(np.uint32, length + 1)
    characters[0] = length
    return characters


@unchecked
def _finished(characters: Memory) -> Value:
    """A string, with the code that `forms.text_code` gives it."""
    length = int(characters[0])
    spelt, mixed, is_short = np.uint64(0), np.uint64(0), length <= SHORT_TEXT
    for position in range(1, length + 1):
        character = cast(characters[position], np.uint64)
        is_short = is_short and bool(0 < character < 128)
        spelt, mixed = spelt << 7 | character, mixed * 1_000_003 + character + 1
    return Text(cast(spelt if is_short else mixed & (2**62 - 1) | 2**63, int), characters)


def owned(text: Value) -> Value:
    """A string of the env's own, from one that Python has lent."""
    characters = new_memory(np.uint32, len(text) + 1)
    copy_items(characters, 0, text.characters, 0, len(text) + 1)
    return Text(text.code, characters)


@models(str)
@struct()
class Text:
    """`characters` starts with their number. A short string's `code` alone tells it from others."""

    code: int
    characters: Memory

    def __len__(self) -> int:
        return int(self.characters[0])

    def cursor(self) -> Value:
        return cursors.forwards(self)

    @unchecked
    def point_at(self, position: int) -> int:
        return int(self.characters[position + 1])

    def item_at(self, position: int) -> str:
        return character_of(self.point_at(position))

    @unchecked
    def __getitem__(self, key: Value) -> Value:
        if not isinstance(key, slice):
            index = sequences.as_index(key)
            if known((self, index)):
                return fold(operator.getitem, self, index)
            return self.item_at(sequences.within(index, len(self)))
        start, step, count = sequences.span_of(key, len(self))
        characters = _room(count)
        for position in range(count):
            characters[position + 1] = self.point_at(start + position * step)
        return _finished(characters)

    def __eq__(self, other: Value) -> Value:
        if not isinstance(other, str):
            return NotImplemented
        theirs = other.code  # type: ignore[attr-defined]
        return self.code == theirs and (theirs >= 0 or self.code >= 0 or _order(self, other) == 0)

    def __ne__(self, other: Value) -> Value:
        return not self == other if isinstance(other, str) else NotImplemented

    def __lt__(self, other: Value) -> Value:
        return _order(self, other) < 0 if isinstance(other, str) else NotImplemented

    def __le__(self, other: Value) -> Value:
        return _order(self, other) <= 0 if isinstance(other, str) else NotImplemented

    def __gt__(self, other: Value) -> Value:
        return _order(self, other) > 0 if isinstance(other, str) else NotImplemented

    def __ge__(self, other: Value) -> Value:
        return _order(self, other) >= 0 if isinstance(other, str) else NotImplemented

    def __add__(self, other: Value) -> Value:
        return join_text(self, other) if isinstance(other, str) else NotImplemented

    def __mul__(self, times: Value) -> Value:
        return "".join([self] * times) if sequences.is_integer(times) else NotImplemented  # type: ignore[list-item]

    __rmul__ = __mul__

    def __mod__(self, values: Item) -> str:
        return _by_python(self, "__mod__", "", (values,), {})

    @unchecked
    def is_at(self, part: Value, start: int) -> bool:
        if start < 0 or start + len(part) > len(self):
            return False
        return all(self.point_at(start + at) == part.point_at(at) for at in range(len(part)))

    def find(self, part: Value, start: int = 0) -> int:
        if not isinstance(part, str):
            raise TypeError("a string can only hold strings")
        for position in range(max(start + len(self), 0) if start < 0 else start, len(self) + 1):
            if self.is_at(part, position):
                return position
        return -1

    def index(self, part: Value) -> int:
        if (position := self.find(part)) < 0:
            raise ValueError("substring not found")
        return position

    def __contains__(self, part: Value) -> bool:
        return fold(operator.contains, self, part) if known((self, part)) else self.find(part) >= 0

    def startswith(self, prefix: Value) -> bool:
        if known((self, prefix)):
            return fold(_call_method, self, "startswith", (prefix,))  # type: ignore[return-value]
        if isinstance(prefix, tuple):
            return any(self.startswith(each) for each in prefix)
        return self.is_at(prefix, 0)

    def endswith(self, suffix: Value) -> bool:
        if known((self, suffix)):
            return fold(_call_method, self, "endswith", (suffix,))  # type: ignore[return-value]
        if isinstance(suffix, tuple):
            return any(self.endswith(each) for each in suffix)
        return self.is_at(suffix, len(self) - len(suffix))

    def join(self, iterable: Value) -> str:
        parts: list[Value] = []
        for part in iterable:
            if not isinstance(part, str):
                raise TypeError("sequence item: expected str instance")
            if parts:
                parts.append(self)
            parts.append(part.value if isinstance(part, enum.Enum) else part)
        return _concatenated(parts)

    def split(self, separator: Value = None) -> list[str]:
        if separator is None:
            return [part for part in self.with_single_spaces().split(" ") if part]
        if not separator:
            raise ValueError("empty separator")
        parts, start = [], 0
        while (stop := self.find(separator, start)) >= 0:
            parts.append(self[start:stop])
            start = stop + len(separator)
        parts.append(self[start:])
        return parts

    def with_single_spaces(self) -> Value:
        return owned(in_python(_single_spaces, "", self))


def _single_spaces(text: str) -> str:
    return " ".join(text.split())


def _call_method(text: str, name: str, arguments: tuple[object, ...], named: Value = ()) -> object:
    return getattr(text, name)(*arguments, **dict(named))


def _by_python(text: Value, name: str, like: Value, arguments: Value, named: Value) -> Value:
    if known((text, arguments)) and len(named) == 0:
        return fold(_call_method, text, name, arguments)
    result = in_python(_call_method, like, text, name, arguments, named)
    return owned(result) if isinstance(result, str) else result


def _add_method(name: str, like: object) -> None:
    def method(self: Value, *arguments: Item, **named: Item) -> Value:
        return _by_python(self, name, like, arguments, named)

    setattr(Text, name, method)


for _like, _names in (
    ("", "upper lower title capitalize swapcase casefold strip lstrip rstrip replace format"),
    ("", "zfill ljust rjust center removeprefix removesuffix"),
    (False, "isdigit isalpha isalnum isupper islower isspace isnumeric isdecimal"),
    (0, "count rfind rindex"),
):
    for _name in _names.split():
        _add_method(_name, _like)


@outlined
def _order(first: Value, second: Value) -> int:
    for position in range(min(len(first), len(second))):
        if first.point_at(position) != second.point_at(position):
            return first.point_at(position) - second.point_at(position)
    return len(first) - len(second)


@implements(chr)
def character_of(number: Value) -> Value:
    point = sequences.as_index(number)
    if not 0 <= point < 0x110000:
        raise ValueError("chr() arg not in range(0x110000)")
    characters = _room(1)
    characters[1] = point
    return _finished(characters)


@unchecked
def unpacked(code: int, bits: int, longest: int) -> Value:
    """The string whose characters are side by side in an integer, the first lowest."""
    characters, length = _room(longest), 0
    for position in sequences.indices(longest):
        characters[position + 1] = point = code >> bits * position & (1 << bits) - 1
        length = position + 1 if point else length
    characters[0] = length
    return _finished(characters)


def _decoded(text: str, encoding: str) -> str:
    return text.encode("latin-1").decode(encoding)


def transcoded(text: Value, encoding: str) -> Value:
    """What bytes, given a character for each, decode to."""
    if all(text.point_at(position) < 128 for position in range(len(text))):
        return text
    return owned(in_python(_decoded, "", text, encoding))


@implements(ord)
def code_point(character: Value) -> int:
    if not isinstance(character, str) or len(character) != 1:
        raise TypeError("ord() expected a character")
    return character.point_at(0)  # type: ignore[attr-defined]


@unchecked
def _concatenated(parts: Value) -> Value:
    length = 0
    for part in parts:
        length += len(part)
    characters, at = _room(length), 1
    for part in parts:
        copy_items(characters, at, part.characters, 1, len(part))
        at += len(part)
    return _finished(characters)


def join_text(*parts: Item) -> Value:
    return fold(_call_method, "", "join", (parts,)) if known(parts) else _concatenated(parts)


@outlined
@unchecked
def _digits(size: Value, negative: bool) -> Value:
    length, rest = 1 + negative, size
    while rest >= 10:
        length, rest = length + 1, rest // 10
    characters = _room(length)
    characters[1] = ord("-")
    for position in range(length, negative, -1):
        characters[position], size = ord("0") + size % 10, size // 10
    return _finished(characters)


def formatted(value: object, conversion: int, specification: str) -> str:
    """A field of an f-string. This runs as Python."""
    return format(_CONVERSIONS[conversion](value), specification)


def format_value(value: Value, conversion: int, specification: Value) -> Value:
    if known((value, specification)):
        return fold(formatted, value, conversion, specification)
    if known(specification) and not specification:
        is_plain = conversion < 2
        if type(value) is str and is_plain:
            return value
        if type(value) is bool:
            return "True" if value else "False"
        if type(value) is int or (isinstance(value, np.integer) and is_plain):
            size = cast(value, np.uint64)
            return _digits(-size if value < 0 else size, bool(value < 0))
        has_only_str = hasattr(value, "__str__") and not hasattr(value, "__format__")
        if is_plain and has_only_str and not isinstance(value, (enum.Enum, np.generic, float)):
            return value.__str__()
    if type(value).__module__.startswith("vecconn.compiler."):
        refuse("this value cannot be shown as text.", "Show the values that it holds.")
    return owned(in_python(formatted, "", value, conversion, specification))


@implements(str)
def to_text(value: Value = "") -> Value:
    return format_value(value, 1, "")


@implements(repr)
def representation(value: Value) -> Value:
    return format_value(value, 2, "")


@implements(format)
def format_with(value: Value, specification: Value = "") -> Value:
    return format_value(value, 0, specification)


def _print(values: tuple[object, ...], named: Value) -> None:
    print(*values, **named)


@implements(print)
def show(*values: Item, **named: Item) -> None:
    in_python(_print, None, values, named)
