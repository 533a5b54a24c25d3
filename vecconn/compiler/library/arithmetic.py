"""The operators on numbers that are more than one instruction. Both operands have one class.

Python's numbers raise where NumPy's give zero, infinity or NaN.
"""

import math
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import elementary
from vecconn.compiler.library.primitives import cast, known, machine
from vecconn.compiler.library.registry import Value, guards, unchecked

COMPLEX = (
    "A negative number to a fractional power is complex, and compiled code has no such numbers"
)
OVERFLOW = "An integer needs more than 64 bits"
LOWEST = -(2**63)
Relation = Callable[[Value, Value], bool]


def is_real(number: Value) -> bool:
    return isinstance(number, (float, np.floating))


def is_unsigned(number: Value) -> bool:
    return isinstance(number, np.unsignedinteger)


def bits_of(cls: type) -> int:
    return 8 * np.dtype(cls).itemsize


def truncated(x: Value, cls: type) -> Value:
    """A float as an integer. Out of range, it gives what NumPy's cast gives on x86."""
    wide = cast(x, float)
    if cls is np.uint64 and wide >= 2.0**63:
        return machine(np.uint64, "fptoui", wide) if wide < 2.0**64 else np.uint64(0)
    if bits_of(cls) == 64 or cls is np.uint32:
        return cast(machine(int, "fptosi", wide) if abs(wide) < 2.0**63 else LOWEST, cls)
    fits = -(2.0**31) - 1 < wide < 2.0**31
    return cast(machine(np.int32, "fptosi", wide) if fits else np.int32(-(2**31)), cls)


@guards
def whole_part(x: Value) -> int:
    """`int(x)`."""
    wide = cast(x, float)
    if wide != wide:
        raise ValueError("cannot convert float NaN to integer")
    if (wide < -(2.0**63)) | (wide >= 2.0**63):
        raise OverflowError("A float is too large for an integer of 64 bits")
    return machine(int, "fptosi", wide)


@guards
@unchecked
def divide_integers(a: int, b: int) -> float:
    if b == 0:
        raise ZeroDivisionError("division by zero")
    top, bottom = cast(a, float), cast(b, float)
    quotient = machine(float, "fdiv", top, bottom)
    if abs(top) < 2.0**53 and abs(bottom) < 2.0**53:
        return quotient
    # The conversions have rounded. Make up for what they lost.
    rest = machine(float, "fma", -quotient, bottom, top) + _lost(a) - quotient * _lost(b)
    return quotient + machine(float, "fdiv", rest, bottom) if a else quotient


@unchecked
def _lost(number: int) -> float:
    """`number - float(number)`, exactly."""
    low = number & 2047
    return (cast(number - low, float) - cast(number, float)) + cast(low, float)


def compare_exactly(relation: Relation, whole: int, real: float) -> bool:
    rounded = cast(whole, float)
    return relation(_lost(whole), 0.0) if rounded == real else relation(rounded, real)


def compare_with_large(relation: Relation, whole: int, real: float) -> bool:
    rounded = float(whole)
    return relation(whole, rounded) if rounded == real else relation(rounded, real)


@unchecked
def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    cls = type(a)
    if b == 0:
        if cls is int:
            raise ZeroDivisionError("integer division or modulo by zero")
        return cls(0), cls(0)
    if is_unsigned(a):
        return machine(cls, "udiv", a, b), machine(cls, "urem", a, b)
    if known(b) and b > 0 and b & (b - 1) == 0:
        return machine(cls, "ashr", a, cls(round(math.log2(b)))), a & (b - 1)
    if b == -1:  # The processor would trap on the lowest integer.
        return machine(cls, "sub", cls(0), a), cls(0)
    quotient, rest = machine(cls, "sdiv", a, b), machine(cls, "srem", a, b)
    if rest != 0 and (rest < 0) != (b < 0):
        return quotient - 1, rest + b
    return quotient, rest


@guards
def _real_remainder(a: Value, b: Value) -> Value:
    if type(a) is float and b == 0:
        raise ZeroDivisionError("float division or modulo by zero")
    return cast(elementary.modulo(cast(a, np.float64), cast(b, np.float64)), type(a))


def remainder(a: Value, b: Value) -> Value:
    return _real_remainder(a, b) if is_real(a) else _integer_divmod(a, b)[1]


def floor_divide(a: Value, b: Value) -> Value:
    cls = type(a)
    if not is_real(a):
        if cls is int and b == -1 and a == LOWEST:
            raise OverflowError(OVERFLOW)
        return _integer_divmod(a, b)[0]
    if b == 0:
        return a / b
    rest = cast(elementary.fmod(cast(a, np.float64), cast(b, np.float64)), cls)
    quotient = machine(cls, "fdiv", a - rest, b)
    if rest != 0 and (b < 0) != (rest < 0):
        quotient -= 1
    if quotient == 0:
        return machine(cls, "copysign", cls(0), machine(cls, "fdiv", a, b))
    floor = machine(cls, "floor", quotient)
    return floor + 1 if quotient - floor > 0.5 else floor


def _small_power(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else type(base)(1)
    half = _small_power(base * base, exponent // 2)
    return half * base if exponent % 2 else half


def _whole_power(base: Value, exponent: Value) -> Value:
    if known(exponent) and exponent <= 8:
        return _small_power(base, int(exponent))
    result = type(base)(1)
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def real_power(base: Value, exponent: Value) -> Value:
    """As C's `pow`."""
    cls = type(base)
    if known(exponent) and exponent in (0, 1, 2, 3, 4):
        return _small_power(base, int(exponent))
    if known(exponent) and exponent == 0.5:
        return cls(math.inf) if base == -math.inf else machine(cls, "sqrt", base) + cls(0)
    return machine(cls, "pow", base, exponent)


@guards
def power(base: Value, exponent: Value) -> Value:
    if type(base) is float:
        if -math.inf < exponent < 0 and base == 0:
            raise ZeroDivisionError("0.0 cannot be raised to a negative power")
        if exponent != machine_floor(exponent) and exponent == exponent and -math.inf < base < 0:
            raise ValueError(COMPLEX)
        result = real_power(base, exponent)
        if (abs(result) == math.inf) & (abs(base) != math.inf) & (abs(exponent) != math.inf):
            raise OverflowError("Numerical result out of range")
        return result
    if is_real(base):
        return real_power(base, exponent)
    if exponent >= 0:
        return _whole_power(base, exponent)
    if type(base) is int:
        return power(float(base), float(exponent))
    raise ValueError("Integers to negative integer powers are not allowed.")


def machine_floor(x: float) -> float:
    return float(np.floor(x)) if known(x) else machine(float, "floor", x)


def shift_left(a: Value, count: Value) -> Value:
    cls = type(a)
    if cls is not int:
        return machine(cls, "shl", a, count) if 0 <= count < bits_of(cls) else cls(0)
    if count < 0:
        raise ValueError("negative shift count")
    shifted = machine(int, "shl", a, count) if count < 64 else 0
    if shift_right(shifted, count) != a:
        raise OverflowError(OVERFLOW)
    return shifted


def shift_right(a: Value, count: Value) -> Value:
    cls = type(a)
    if cls is int and count < 0:
        raise ValueError("negative shift count")
    inside = 0 <= count < bits_of(cls)
    if is_unsigned(a):
        return machine(cls, "lshr", a, count) if inside else cls(0)
    return machine(cls, "ashr", a, count if inside else cls(bits_of(cls) - 1))
