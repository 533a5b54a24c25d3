"""Elementary functions without branches or library calls, so that loops over them vectorise.

Only these polynomials fuse multiplications and additions; user code keeps IEEE arithmetic. The
coefficients are Taylor's, on ranges reduced far enough for the remainder to fall below an ulp.
All take and give `np.float64`, so none raises.
"""

import math
from fractions import Fraction

import numpy as np

from vecconn.compiler.library.primitives import cast, machine
from vecconn.compiler.library.registry import Value

Real = Value


def _split(value: Fraction, parts: int) -> list[float]:
    """Doubles that sum to `value`, largest first."""
    found: list[float] = []
    for _ in range(parts):
        found.append(float(value - sum(map(Fraction, found))))
    return found


_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_HALF_PI, _HALF_PI_REST, _HALF_PI_TAIL = _split(_PI / 2, 3)
_LOG2, _LOG2_REST = _split(Fraction("0.693147180559945309417232121458176568075500134"), 2)
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Beyond this, the three parts of pi/2 no longer reduce an angle well enough.
_LARGE_ANGLE = 2.0**30

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(1, 9))
_EXPONENTIAL = tuple(1 / math.factorial(k) for k in range(2, 14))
_ARTANH = tuple(2 / (2 * k + 1) for k in range(1, 11))
_ARCTANGENT = tuple((-1) ** k / (2 * k + 1) for k in range(1, 21))


def fma(x: Real, y: Real, z: Real) -> Real:
    """`x * y + z`, rounded once."""
    return machine(np.float64, "fma", x, y, z)


def sqrt(x: Real) -> Real:
    return machine(type(x), "sqrt", x)


def copysign(size: Real, sign: Real) -> Real:
    return machine(np.float64, "copysign", size, sign)


def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Lowest power first."""
    total = cast(coefficients[-1], type(x))
    for coefficient in coefficients[-2::-1]:
        total = machine(type(x), "fmuladd", total, x, coefficient)
    return total


def bits_of(x: Real) -> Value:
    return machine(np.int64, "bitcast", x)


def from_bits(bits: Value) -> Real:
    return machine(np.float64, "bitcast", bits)


def _unless(is_rare: Value, name: str, x: Real, y: Real, usual: Real) -> Real:
    """`usual`, but for rare arguments, which go to the C library."""
    return machine(np.float64, "rare " + name, x, y, usual, is_rare)


def _sine_of_quadrant(x: Real, shift: int) -> Real:
    """sin(x + shift * pi/2). A sine and a cosine of one angle share all but the last lines."""
    rounded = fma(x, 1 / _HALF_PI, _ROUNDER)
    turns = rounded - _ROUNDER
    angle = fma(-turns, _HALF_PI_TAIL, fma(-turns, _HALF_PI_REST, fma(-turns, _HALF_PI, x)))
    square = angle * angle
    sine = fma(angle * square, polynomial(square, _SINE), angle)
    cosine = fma(square, polynomial(square, _COSINE), 1.0)
    quadrant = bits_of(rounded) + shift
    value = cosine if quadrant & 1 else sine
    return from_bits(bits_of(value) ^ (quadrant & 2) << 62)


def sin(x: Real) -> Real:
    value = _sine_of_quadrant(x, 0)
    return _unless(abs(x) > _LARGE_ANGLE, "sin", x, x, x if x == 0 else value)


def cos(x: Real) -> Real:
    value = _sine_of_quadrant(x, 1)
    return _unless(abs(x) > _LARGE_ANGLE, "cos", x, x, value)


def tan(x: Real) -> Real:
    return sin(x) / cos(x)


def _reduced_exponential(x: Real) -> tuple[Real, Value]:
    """`rest` and `power` such that exp(x) = (1 + rest) * 2**power."""
    rounded = fma(x, 1 / _LOG2, _ROUNDER)
    power = rounded - _ROUNDER
    small = fma(-power, _LOG2_REST, fma(-power, _LOG2, x))
    return fma(small * small, polynomial(small, _EXPONENTIAL), small), bits_of(rounded) - bits_of(
        _ROUNDER
    )


def exp(x: Real) -> Real:
    rest, power = _reduced_exponential(
        np.float64(-760) if x < -760 else np.float64(720) if x > 720 else x
    )
    # In two factors, so that overflow and subnormal results round as they should.
    half = power >> 1
    return (1 + rest) * from_bits(half + 1023 << 52) * from_bits(power - half + 1023 << 52)


def tanh(x: Real) -> Real:
    rest, power = _reduced_exponential(np.float64(40) if abs(x) > 20 else 2 * abs(x))
    scale = from_bits(power + 1023 << 52)
    growth = fma(rest, scale, scale - 1)
    return copysign(growth / (growth + 2), x)


def log(x: Real) -> Real:
    subnormal = x < 2.0**-1022
    bits = bits_of(x * 2.0**54 if subnormal else x)
    power = bits - bits_of(0.5**0.5) >> 52
    rest = from_bits(bits - (power << 52)) - 1
    ratio = rest / (2 + rest)
    square = ratio * ratio
    small = fma(-ratio, fma(-square, polynomial(square, _ARTANH), rest), rest)
    count = from_bits(bits_of(_ROUNDER) + power - (54 if subnormal else 0)) - _ROUNDER
    value = fma(count, _LOG2, fma(count, _LOG2_REST, small))
    special = np.float64(-np.inf) if x == 0 else np.float64(np.nan) if x < 0 else x
    return value if 0 < x < np.inf else special


def atan2(y: Real, x: Real) -> Real:
    steep = abs(y) > abs(x)
    short, long = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    ratio = np.float64(short != 0) if short == long else short / long
    # Past tan(pi/8), measure from the diagonal.
    diagonal = ratio > 2**0.5 - 1
    small = (ratio - 1) / (ratio + 1) if diagonal else ratio
    square = small * small
    angle = fma(small * square, polynomial(square, _ARCTANGENT), small)
    eighths = 1.0 if diagonal else 0.0
    if steep:
        eighths, angle = 2 - eighths, -angle
    if bits_of(x) < 0:
        eighths, angle = 4 - eighths, -angle
    return copysign(fma(eighths, _HALF_PI / 2, fma(eighths, _HALF_PI_REST / 2, angle)), y)


def atan(x: Real) -> Real:
    return atan2(x, np.float64(1))


def hypot(x: Real, y: Real) -> Real:
    long = abs(y) if abs(y) > abs(x) else abs(x)
    scale = 2.0**-600 if long > 2.0**500 else 2.0**600 if long < 2.0**-500 else 1.0
    inverse = 2.0**600 if long > 2.0**500 else 2.0**-600 if long < 2.0**-500 else 1.0
    value = sqrt(fma(x * scale, x * scale, (y * scale) * (y * scale))) * inverse
    return np.float64(np.inf) if abs(x) == np.inf or abs(y) == np.inf else value


def fmod(x: Real, y: Real) -> Real:
    """C's, to the bit."""
    quotient = machine(np.float64, "trunc to whole", x / y)
    rest = fma(-quotient, y, x)
    # The division may have rounded up to the next integer.
    if rest != 0 and (rest < 0) != (x < 0):
        rest = fma(copysign(1.0, quotient) - quotient, y, x)
    is_rare = ~((abs(quotient) < 2.0**52) & (abs(y) < np.inf))
    return _unless(is_rare, "fmod", x, y, copysign(rest, x))


def modulo(x: Real, y: Real) -> Real:
    """Python's `%`, to the bit."""
    rest = fmod(x, y)
    if rest == 0:
        return copysign(0.0, y)
    return rest + y if (rest < 0) != (y < 0) else rest
