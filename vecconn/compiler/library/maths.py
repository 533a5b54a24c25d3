"""`math`: the elementary functions with Python's errors, and functions of integers."""

import math
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import arithmetic, elementary
from vecconn.compiler.library.builtins import as_real
from vecconn.compiler.library.primitives import cast, in_python, machine
from vecconn.compiler.library.registry import Item, Value, guards, implements
from vecconn.compiler.library.sequences import as_index

_DOMAIN, _RANGE = "math domain error", "math range error"
Function = Callable[..., Value]


def from_c(name: str) -> Function:
    """A function of the C library on doubles. It has no SIMD form."""
    return lambda x: machine(np.float64, f"libm {name}", x)


# By name in `math`, the function on `np.float64`. NumPy's ufuncs use these too.
FUNCTIONS: dict[str, Function] = {
    **{name: getattr(elementary, name) for name in ("sin", "cos", "tan", "exp", "log")},
    **{name: getattr(elementary, name) for name in ("tanh", "atan", "sqrt")},
    **{name: from_c(name) for name in ("asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh")},
    **{name: from_c(name) for name in ("log2", "log10", "log1p", "expm1", "exp2", "cbrt")},
    **{name: from_c(name) for name in ("erf", "erfc")},
}


def _outside(name: str, x: float) -> bool:
    if name in ("sin", "cos", "tan"):
        return abs(x) == math.inf
    if name in ("log", "log2", "log10"):
        return x <= 0
    if name in ("asin", "acos"):
        return abs(x) > 1
    if name == "atanh":
        return abs(x) >= 1
    if name == "log1p":
        return x <= -1
    return x < (0 if name == "sqrt" else 1) if name in ("sqrt", "acosh") else False


@guards
def _checked(name: str, function: Function) -> Function:
    def routine(x: Value) -> float:
        real = as_real(x)
        if _outside(name, real):
            raise ValueError(_DOMAIN)
        result = cast(function(cast(real, np.float64)), float)
        grows = name in ("exp", "exp2", "expm1", "sinh", "cosh")
        if grows and (abs(result) == math.inf) & (abs(real) != math.inf):
            raise OverflowError(_RANGE)
        return result

    return routine


_ROUTINES = {name: _checked(name, function) for name, function in FUNCTIONS.items()}
for _name, _routine in _ROUTINES.items():
    implements(getattr(math, _name))(_routine)
_natural_log = _ROUTINES["log"]


@implements(math.log)
def log(x: Value, base: Value = None) -> float:
    return _natural_log(x) if base is None else _natural_log(x) / _natural_log(base)


def _wide(x: Value) -> Value:
    return cast(as_real(x), np.float64)


@implements(math.atan2)
def atan2(y: Value, x: Value) -> float:
    return float(elementary.atan2(_wide(y), _wide(x)))


@implements(math.hypot)
def hypot(*coordinates: Item) -> float:
    length = abs(_wide(coordinates[0])) if coordinates else np.float64(0)
    for coordinate in coordinates[1:]:
        length = elementary.hypot(length, _wide(coordinate))
    return float(length)


@implements(math.dist)
def distance(p: Value, q: Value) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    length = np.float64(0)
    for a, b in zip(p, q, strict=False):
        length = elementary.hypot(length, _wide(a) - _wide(b))
    return float(length)


@implements(math.pow)
def power(x: Value, y: Value) -> float:
    base, exponent = as_real(x), as_real(y)
    result = arithmetic.real_power(base, exponent)
    if not math.isfinite(result) and math.isfinite(base) and math.isfinite(exponent):
        if result != result or base == 0:
            raise ValueError(_DOMAIN)
        raise OverflowError(_RANGE)
    return result


@implements(math.fmod)
def fmod(x: Value, y: Value) -> float:
    result = float(elementary.fmod(_wide(x), _wide(y)))
    if result != result and x == x and y == y:
        raise ValueError(_DOMAIN)
    return result


def _to_whole(instruction: str, x: Value) -> int:
    if isinstance(x, int):
        return int(x)
    return int(machine(float, instruction, as_real(x)))


@implements(math.floor)
def floor(x: Value) -> int:
    return _to_whole("floor", x)


@implements(math.ceil)
def ceil(x: Value) -> int:
    return _to_whole("ceil", x)


@implements(math.trunc)
def trunc(x: Value) -> int:
    if not isinstance(x, (int, float)):
        raise TypeError(f"type {type(x).__name__} doesn't define __trunc__ method")
    return int(x)


@implements(math.fabs)
def fabs(x: Value) -> float:
    return abs(as_real(x))


@implements(math.copysign)
def copysign(x: Value, y: Value) -> float:
    return machine(float, "copysign", as_real(x), as_real(y))


@implements(math.isnan)
def isnan(x: Value) -> bool:
    return as_real(x) != as_real(x)


@implements(math.isinf)
def isinf(x: Value) -> bool:
    return fabs(x) == math.inf


@implements(math.isfinite)
def isfinite(x: Value) -> bool:
    return fabs(x) < math.inf


@implements(math.isclose)
def isclose(a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> bool:
    x, y = as_real(a), as_real(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if x == y or isinf(x) or isinf(y):
        return x == y
    gap = abs(x - y)
    return bool(gap <= abs(rel_tol * x) or gap <= abs(rel_tol * y) or gap <= abs_tol)


@implements(math.degrees)
def degrees(x: Value) -> float:
    return as_real(x) * (180 / math.pi)


@implements(math.radians)
def radians(x: Value) -> float:
    return as_real(x) * (math.pi / 180)


@implements(math.modf)
def modf(x: Value) -> tuple[float, float]:
    real = as_real(x)
    whole = machine(float, "trunc to whole", real)
    return copysign(0.0 if isinf(real) else real - whole, real), whole


@implements(math.frexp)
def frexp(x: Value) -> tuple[float, int]:
    real = as_real(x)
    if real == 0 or not isfinite(real):
        return real, 0
    is_tiny = abs(real) < 2.0**-1022
    bits = elementary.bits_of(real * 2.0**54 if is_tiny else real)
    exponent = int(bits >> 52 & 2047) - 1022 - (54 if is_tiny else 0)
    return float(elementary.from_bits(bits & ~(2047 << 52) | 1022 << 52)), exponent


@implements(math.prod)
def product(iterable: Value, *, start: Item = 1) -> Item:
    for item in iterable:
        start = start * item
    return start


@implements(math.gcd)
def gcd(*integers: Item) -> int:
    a = 0
    for integer in integers:
        b = abs(as_index(integer))
        while b:
            a, b = b, a % b
    return a


@implements(math.lcm)
def lcm(*integers: Item) -> int:
    a = 1
    for integer in integers:
        b = abs(as_index(integer))
        a = a // gcd(a, b) * b if a and b else 0
    return a


@implements(math.isqrt)
def isqrt(n: Value) -> int:
    number = as_index(n)
    if number < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(number))
    return root - 1 if root and root > number // root else root


@implements(math.perm)
def arrangements(n: Value, k: Value = None) -> int:
    total = as_index(n)
    taken = total if k is None else as_index(k)
    if total < 0 or taken < 0:
        raise ValueError("the arguments must be non-negative integers")
    return product(range(total - taken + 1, total + 1)) if taken <= total else 0


@implements(math.factorial)
def factorial(n: Value) -> int:
    return arrangements(n)


@implements(math.comb)
def combinations(n: Value, k: Value) -> int:
    total, taken = as_index(n), as_index(k)
    if total < 0 or taken < 0:
        raise ValueError("the arguments must be non-negative integers")
    count = int(taken <= total)
    for step in range(1, min(taken, total - taken) + 1):
        common = gcd(count, step)
        count = count // common * ((total - step + 1) // (step // common))
    return count


@implements(math.fsum)
def exact_sum(iterable: Value) -> float:
    return in_python(math.fsum, 0.0, [as_real(item) for item in iterable])


def _in_python(function: Function) -> None:
    implements(function)(lambda *arguments: in_python(function, 0.0, *arguments))


for _function in (math.gamma, math.lgamma, math.ldexp, math.remainder, math.nextafter, math.ulp):
    _in_python(_function)
