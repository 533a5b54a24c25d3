"""`bytes`, and arrays of short strings. Those are arrays of integers, as `schema.spelling` says."""

import numpy as np

from vecconn.compiler.library import cursors, registry, text
from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.arrays.core import Shape
from vecconn.compiler.library.primitives import fold, known, refuse
from vecconn.compiler.library.registry import Item, Memory, Value, implements, models, struct
from vecconn.compiler.library.sequences import positions
from vecconn.compiler.schema import forms, spelling
from vecconn.compiler.schema.spelling import BITS


@models(bytes)
@struct()
class Bytes:
    """`text` has a character for each byte."""

    text: Value

    def __len__(self) -> int:
        return len(self.text)

    def __eq__(self, other: Value) -> Value:
        return self.text == other.text if isinstance(other, Bytes) else NotImplemented

    def __ne__(self, other: Value) -> Value:
        return self.text != other.text if isinstance(other, Bytes) else NotImplemented

    def __contains__(self, part: Value) -> bool:
        return (part.text if isinstance(part, Bytes) else chr(part)) in self.text

    def decode(self, encoding: str = "utf-8") -> Value:
        if encoding not in ("utf-8", "utf8", "ascii"):
            refuse("this encoding does not compile.", "Use UTF-8.")
        return text.transcoded(self.text, encoding)


@implements(bytes)
def to_bytes(value: Value) -> Value:
    if not isinstance(value, Bytes):
        refuse("`bytes` of this does not compile.", "Use a tuple of the numbers.")
    return value


def _code_of(item: Value, dtype: Value) -> int:
    """Of as much of a string as an array of this dtype keeps."""
    if not isinstance(item, (str, bytes)):
        return _code_of(str(item), dtype)
    characters: Value = item.text if isinstance(item, Bytes) else item
    code = 0
    for position in range(min(len(characters), fold(spelling.width_of, dtype))):
        point = characters.point_at(position)
        if point > 127 and isinstance(item, bytes) != (dtype.kind == "S"):
            raise ValueError("Only ASCII converts between strings and bytes here")
        code |= point << BITS * position
    return code


def _is_text(value: Value) -> bool:
    return isinstance(value, (str, bytes))


@struct("shape", "dtype")
class Strings:
    memory: Memory
    offset: int
    shape: Shape
    steps: Shape
    dtype: Value

    @property
    def codes(self) -> Value:
        return core.Array(self.memory, self.offset, self.shape, self.steps)

    def decoded(self, codes: Value) -> Value:
        if isinstance(codes, np.ndarray):
            return of_codes(codes, self.dtype)
        item = text.unpacked(int(codes), BITS, spelling.LONGEST)
        return item if self.dtype.kind == "U" else Bytes(item)

    def encoded(self, value: Value) -> Value:
        if isinstance(value, Strings) and value.dtype == self.dtype:
            return value.codes
        if creation.is_nested(value) or isinstance(value, np.ndarray):
            return [self.encoded(item) for item in value]
        return _code_of(value, self.dtype)

    @property
    def ndim(self) -> int:
        return self.codes.ndim

    @property
    def size(self) -> int:
        return self.codes.size

    @property
    def T(self) -> Value:
        return self.decoded(self.codes.T)

    def __len__(self) -> int:
        return len(self.codes)

    def item_at(self, position: int) -> Value:
        return self.decoded(self.codes.item_at(position))

    def cursor(self) -> Value:
        return cursors.forwards(self)

    def __getitem__(self, key: Value) -> Value:
        return self.decoded(self.codes[key])

    def __setitem__(self, key: Value, value: Value) -> None:
        self.codes[key] = self.encoded(value)

    def fill(self, value: Value) -> None:
        self[...] = value

    def __eq__(self, other: Value) -> Value:
        if isinstance(other, Strings) and other.dtype.kind == self.dtype.kind:
            return self.codes == other.codes
        if not _is_text(other):
            refuse("this comparison with an array of strings does not compile.", "Give a string.")
        is_alike = isinstance(other, str) == (self.dtype.kind == "U")
        fits = is_alike and len(other) <= fold(spelling.width_of, self.dtype)
        return self.codes == (_code_of(other, self.dtype) if fits else -1)

    def __ne__(self, other: Value) -> Value:
        return ~(self == other)

    def __contains__(self, item: Value) -> bool:
        return bool(np.any(self == item))

    def tolist(self) -> Value:
        return [item.tolist() if isinstance(item, Strings) else item for item in self.cursor()]


def _through_codes(name: str) -> None:
    def method(self: Value, *arguments: Item) -> Value:
        return self.decoded(getattr(self.codes, name)(*arguments))

    setattr(Strings, name, method)


for _name in ("copy", "flatten", "ravel", "reshape", "take", "transpose"):
    _through_codes(_name)
registry.MODELS[forms.ShortStrings], registry.STANDS_FOR[Strings] = Strings, np.ndarray


def of_codes(codes: Value, dtype: Value) -> Strings:
    return Strings(codes.memory, codes.offset, codes.shape, codes.steps, dtype)


def _dtype_for(item: object, dtype: Value) -> np.dtype[np.generic] | None:
    """None if such an array is not spelt."""
    found = np.array(item, dtype).dtype
    return found if spelling.width_of(found) else None


def _supported(dtype: Value) -> Value:
    if dtype is None:
        refuse(
            f"compiled code has no arrays of strings longer than {spelling.LONGEST} characters, "
            "or whose length is not known before it runs.",
            "Give a `dtype` such as 'U1', or keep the strings in a list.",
        )
    return dtype


def _sized(dtype: Value) -> np.dtype[np.generic] | None:
    return _dtype_for("", np.dtype(dtype).str) if np.dtype(dtype).itemsize else None


def filled(shape: Value, item: Value, dtype: Value) -> Strings:
    """`np.full`."""
    if dtype is not None:
        dtype = fold(_dtype_for, "", dtype)
    elif type(item) is str and known(item):
        dtype = fold(_dtype_for, item, None)
    return of_codes(np.full(shape, _code_of(item, _supported(dtype))), dtype)


def _longest_known(value: Value) -> int:
    """The length of the longest string in nested sequences, if that is known, and else 0."""
    if not creation.is_nested(value):
        return len(value) if type(value) is str and known(value) else 0
    longest = 0
    for position in positions(value):
        length = _longest_known(value.item_at(position))
        if not known(length) or length == 0:
            return 0
        longest = max(longest, length)
    return longest


def from_nested(value: Value, dtype: Value) -> Strings:
    """`np.array`."""
    if isinstance(value, Strings) and dtype is None:
        return value
    if dtype is not None and fold(_sized, dtype) is not None:
        dtype = fold(_sized, dtype)
    else:
        longest = _longest_known(value)
        dtype = fold(_sized, f"U{longest}") if known(longest) else None
    model = of_codes(core.empty((0,), np.int64), _supported(dtype))
    return of_codes(np.array(model.encoded(value), np.int64), dtype)


creation.ForStrings.filled, creation.ForStrings.from_nested = filled, from_nested
