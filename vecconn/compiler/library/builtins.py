"""Python's builtins on numbers and iterables, and the methods of numbers."""

import enum
import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import arithmetic, lists
from vecconn.compiler.library.arithmetic import is_real
from vecconn.compiler.library.cursors import in_any_order
from vecconn.compiler.library.primitives import cast, in_python, machine
from vecconn.compiler.library.registry import Item, Value, implements, models
from vecconn.compiler.library.sequences import as_index, is_integer

NOTHING = object()
_CONVERTS_ONE_ITEM = np.lib.NumpyVersion(np.__version__) < "2.4.0"


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float, np.generic)) and not isinstance(value, enum.Enum)


def _only_item(array: Value) -> Value:
    if array.shape != ():
        if _CONVERTS_ONE_ITEM and array.size == 1:
            return array.item()
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return array[()]


@implements(int)
def to_int(value: Value = 0) -> int:
    if isinstance(value, enum.Enum) and isinstance(value, (int, float, str)):
        return int(value.value)
    if is_real(value):
        return arithmetic.whole_part(value)
    if isinstance(value, np.uint64) and value >= 2**63:
        raise OverflowError(arithmetic.OVERFLOW)
    if is_number(value):
        return cast(value, int)
    if isinstance(value, np.ndarray):
        return int(_only_item(value))
    if isinstance(value, str):
        return in_python(int, 0, value)
    return value.__int__() if hasattr(value, "__int__") else as_index(value)


@implements(float)
def to_float(value: Value = 0.0) -> float:
    return in_python(float, 0.0, value) if type(value) is str else as_real(value)


def as_real(value: Value) -> float:
    """As the functions of `math` take their arguments."""
    if isinstance(value, enum.Enum) and isinstance(value, (int, float)):
        return float(value.value)
    if is_number(value):
        return cast(value, float)
    if isinstance(value, np.ndarray):
        return float(_only_item(value))
    if hasattr(value, "__float__"):
        return value.__float__()
    raise TypeError(f"must be a real number, not {type(value).__name__}")


@implements(abs, operator.abs)
def absolute(value: Value) -> Value:
    if is_real(value):
        return machine(type(value), "fabs", value)
    if isinstance(value, np.bool_):
        return value
    if is_integer(value):
        return -value if value < 0 else +value
    if not hasattr(value, "__abs__"):
        raise TypeError(f"bad operand type for abs(): '{type(value).__name__}'")
    return value.__abs__()


def _round_decimally(x: float, digits: int) -> float:
    """Python rounds the exact value, where `x * scale` has been rounded already."""
    if not 0 <= digits <= 15 or not abs(x) * 10.0**digits < 2.0**51:
        return in_python(round, 0.0, x, digits)
    scale = 10.0**digits
    scaled = x * scale
    nearest, lost = machine(float, "rint", scaled), machine(float, "fma", x, scale, -scaled)
    if abs(scaled - nearest) == 0.5 and lost != 0:
        nearest = scaled + math.copysign(0.5, lost)
    return math.copysign(nearest / scale, x)


@implements(round)
def rounded(number: Value, ndigits: Value = None) -> Value:
    if isinstance(number, np.bool_) or not (is_number(number) or hasattr(number, "__round__")):
        raise TypeError(f"type {type(number).__name__} doesn't define __round__ method")
    if not is_number(number):
        return number.__round__() if ndigits is None else number.__round__(ndigits)
    if ndigits is None:
        return int(machine(type(number), "rint", number) if is_real(number) else number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if is_real(number):
        return _round_decimally(number, as_index(ndigits))
    return int(number) if ndigits >= 0 else in_python(round, 0, int(number), ndigits)


@implements(divmod)
def quotient_and_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    if hasattr(a, "__divmod__") and not is_number(a):
        return a.__divmod__(b)
    return a // b, a % b


@implements(pow)
def power(base: Value, exp: Value, mod: Value = None) -> Value:
    return base**exp if mod is None else in_python(pow, 0, base, exp, mod)


def _extreme(beats: Value, values: Value, key: Item, default: Item) -> Item:
    best = best_key = NOTHING
    candidates = values if len(values) > 1 else values[0]
    for item in in_any_order(candidates) if key is None else candidates:
        item_key = item if key is None else key(item)
        if best_key is NOTHING or beats(item_key, best_key):
            best, best_key = item, item_key
    if key is None:
        best = best_key
    if best is not NOTHING:
        return best
    if default is NOTHING:
        raise ValueError("min() or max() of nothing")
    return default


@implements(min)
def least(*values: Item, key: Item = None, default: Item = NOTHING) -> Item:
    if len(values) == 2 and key is None:
        return values[1] if values[1] < values[0] else values[0]
    return _extreme(operator.lt, values, key, default)


@implements(max)
def greatest(*values: Item, key: Item = None, default: Item = NOTHING) -> Item:
    if len(values) == 2 and key is None:
        return values[1] if values[1] > values[0] else values[0]
    return _extreme(operator.gt, values, key, default)


@implements(sum)
def total(iterable: Value, start: Item = 0) -> Item:
    if isinstance(start, str):
        raise TypeError("sum() can't sum strings")
    for item in in_any_order(iterable):
        start = start + item
    return start


@implements(any)
def any_true(iterable: Value) -> bool:
    for item in in_any_order(iterable):  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def all_true(iterable: Value) -> bool:
    for item in in_any_order(iterable):  # noqa: SIM110
        if not item:
            return False
    return True


@implements(sorted)
def sorted_list(iterable: Value, *, key: Item = None, reverse: Value = False) -> Value:
    items = lists.from_items(in_any_order(iterable) if key is None else iterable)
    items.sort(key=key, reverse=reverse)
    return items


@implements(functools.reduce)
def reduce(function: Callable[[Item, Item], Item], iterable: Value, start: Item = NOTHING) -> Item:
    for item in iterable:
        start = item if start is NOTHING else function(start, item)
    if start is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return start


@models(int, bool)
class Integer:
    def bit_length(self: Value) -> int:
        size = cast(self, np.uint64)
        return 64 - machine(int, "ctlz", -size if self < 0 else size)

    def bit_count(self: Value) -> int:
        size = cast(self, np.uint64)
        return machine(int, "ctpop", -size if self < 0 else size)


@models(float)
class Real:
    def is_integer(self: Value) -> bool:
        return math.isfinite(self) and arithmetic.machine_floor(self) == self
