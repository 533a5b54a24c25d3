"""Elementary functions without branches or library calls, so that loops over them vectorise.

Only these polynomials fuse multiplications and additions; user code keeps IEEE arithmetic. The
coefficients are Taylor's, on ranges reduced far enough for the remainder to fall below an ulp.
"""

import math
from fractions import Fraction
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vecconn.compiler.emit import WORD, inlined, llvm_function

_DOUBLE = ir.DoubleType()
_REAL = types.float64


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


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm_function(builder, "llvm.fma.f64", _DOUBLE, *values)

    return _REAL(_REAL, _REAL, _REAL), emit


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    """numba's own is a call into the C library."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm_function(builder, f"llvm.sqrt.f{x.bitwidth}", values[0].type, *values)

    return x(x), emit


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first, in the precision of `x`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = cgutils.unpack_tuple(builder, values[1])
        *terms, total = (context.cast(builder, term, coefficients.dtype, x) for term in terms)
        for term in reversed(terms):
            name = f"llvm.fmuladd.f{x.bitwidth}"
            total = llvm_function(builder, name, total.type, total, values[0], term)
        return total

    return x(x, coefficients), emit


@intrinsic
def _bits(typing: Any, x: Any) -> Any:
    return types.int64(_REAL), lambda context, builder, _, values: builder.bitcast(values[0], WORD)


@intrinsic
def _from_bits(typing: Any, bits: Any) -> Any:
    return _REAL(types.int64), lambda _, builder, __, values: builder.bitcast(values[0], _DOUBLE)


_RARE = {"sin": "call {0} @llvm.sin.{1}({0} %x)", "cos": "call {0} @llvm.cos.{1}({0} %x)"}
_RARE["fmod"] = "frem {0} %x, %y"
_LANES = (2, 4, 8, 16)


@cache
def _rare_library(codegen: Any, name: str) -> Any:
    """A C library function for rare arguments, in a form that the vectoriser accepts.

    Its masked vector variants test the mask first, so the usual iteration pays one branch.
    """
    scalar = f"vecconn_exact_{name}"
    pure = "nounwind willreturn memory(none)"
    lines = [
        f"define double @{scalar}(double %x, double %y) noinline {pure} {{",
        f"%r = {_RARE[name].format('double', 'f64')}\nret double %r }}",
    ]
    for lanes in _LANES:
        vector, mask = f"<{lanes} x double>", f"<{lanes} x i1>"
        lines += [
            f"define {vector} @{scalar}_all{lanes}({vector} %x, {vector} %y)",
            f"noinline cold {pure} {{",
            f"%r = {_RARE[name].format(vector, f'v{lanes}f64')}\nret {vector} %r }}",
            f"define {vector} @{scalar}{lanes}({vector} %x, {vector} %y, {mask} %m)",
            f"alwaysinline {pure} {{\n%any = call i1 @llvm.vector.reduce.or.v{lanes}i1({mask} %m)",
            "br i1 %any, label %slow, label %fast\nslow:",
            f"%r = call {vector} @{scalar}_all{lanes}({vector} %x, {vector} %y)",
            f"ret {vector} %r\nfast:\nret {vector} %x }}",
        ]
    variants = ",".join(f"_ZGV_LLVM_M{lanes}vv_{scalar}({scalar}{lanes})" for lanes in _LANES)
    kept = ", ".join(f"ptr @{scalar}{lanes}" for lanes in _LANES)
    lines += [
        f"@llvm.compiler.used = appending global [{len(_LANES)} x ptr] [{kept}],",
        'section "llvm.metadata"',
        f"define double @vecconn_rare_{name}(double %x, double %y) alwaysinline {pure} {{",
        f"%r = call double @{scalar}(double %x, double %y)",
        f'"vector-function-abi-variant"="{variants}"',
        "ret double %r }",
    ]
    module = llvm.parse_assembly("\n".join(lines))
    module.triple = llvm.get_process_triple()
    library = codegen.create_library(scalar)
    library.add_llvm_module(module)
    library.finalize()
    return library


@intrinsic(prefer_literal=True)
def _rare(typing: Any, name: Any, x: Any, y: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([_rare_library(context.codegen(), name.literal_value)])
        return llvm_function(builder, f"vecconn_rare_{name.literal_value}", _DOUBLE, *values[1:])

    return _REAL(name, _REAL, _REAL), emit


@inlined
def _sine_of_quadrant(x: float, shift: int) -> float:
    """sin(x + shift * pi/2). A sine and a cosine of one angle share all but the last lines."""
    rounded = fma(x, 1 / _HALF_PI, _ROUNDER)
    turns = rounded - _ROUNDER
    angle = fma(-turns, _HALF_PI_TAIL, fma(-turns, _HALF_PI_REST, fma(-turns, _HALF_PI, x)))
    square = angle * angle
    sine = fma(angle * square, polynomial(square, _SINE), angle)
    cosine = fma(square, polynomial(square, _COSINE), 1.0)
    quadrant = _bits(rounded) + shift
    value = cosine if quadrant & 1 else sine
    return _from_bits(_bits(value) ^ (quadrant & 2) << 62)


@inlined
def sin(x: float) -> float:
    value = _sine_of_quadrant(x, np.int64(0))
    if abs(x) > _LARGE_ANGLE:
        return _rare("sin", x, x)
    return x if x == 0 else value


@inlined
def cos(x: float) -> float:
    value = _sine_of_quadrant(x, np.int64(1))
    return _rare("cos", x, x) if abs(x) > _LARGE_ANGLE else value


@inlined
def tan(x: float) -> float:
    return sin(x) / cos(x)


@inlined
def _reduced_exponential(x: float) -> tuple[float, int]:
    """`rest` and `power` such that exp(x) = (1 + rest) * 2**power."""
    rounded = fma(x, 1 / _LOG2, _ROUNDER)
    power = rounded - _ROUNDER
    small = fma(-power, _LOG2_REST, fma(-power, _LOG2, x))
    return fma(small * small, polynomial(small, _EXPONENTIAL), small), _bits(rounded) - _bits(
        _ROUNDER
    )


@inlined
def exp(x: float) -> float:
    rest, power = _reduced_exponential(-760.0 if x < -760 else 720.0 if x > 720 else x)
    # In two factors, so that overflow and subnormal results round as they should.
    half = power >> 1
    return (1 + rest) * _from_bits(half + 1023 << 52) * _from_bits(power - half + 1023 << 52)


@inlined
def tanh(x: float) -> float:
    rest, power = _reduced_exponential(40.0 if abs(x) > 20 else 2 * abs(x))
    scale = _from_bits(power + 1023 << 52)
    growth = fma(rest, scale, scale - 1)
    return math.copysign(growth / (growth + 2), x)


@inlined
def log(x: float) -> float:
    subnormal = x < 2.0**-1022
    bits = _bits(x * 2.0**54 if subnormal else x)
    power = bits - _bits(0.5**0.5) >> 52
    rest = _from_bits(bits - (power << 52)) - 1
    ratio = rest / (2 + rest)
    square = ratio * ratio
    small = fma(-ratio, fma(-square, polynomial(square, _ARTANH), rest), rest)
    count = _from_bits(_bits(_ROUNDER) + power - (54 if subnormal else 0)) - _ROUNDER
    value = fma(count, _LOG2, fma(count, _LOG2_REST, small))
    special = -np.inf if x == 0 else np.nan if x < 0 else x
    return value if 0 < x < np.inf else special


@inlined
def atan2(y: float, x: float) -> float:
    steep = abs(y) > abs(x)
    short, long = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    ratio = 0.0 if short == 0 and long == 0 else 1.0 if short == long else short / long
    # Past tan(pi/8), measure from the diagonal.
    diagonal = ratio > 2**0.5 - 1
    small = (ratio - 1) / (ratio + 1) if diagonal else ratio
    square = small * small
    angle = fma(small * square, polynomial(square, _ARCTANGENT), small)
    eighths = 1.0 if diagonal else 0.0
    if steep:
        eighths, angle = 2 - eighths, -angle
    if _bits(x) < 0:
        eighths, angle = 4 - eighths, -angle
    return math.copysign(fma(eighths, _HALF_PI / 2, fma(eighths, _HALF_PI_REST / 2, angle)), y)


@inlined
def atan(x: float) -> float:
    return atan2(x, 1.0)


@inlined
def hypot(x: float, y: float) -> float:
    long = max(abs(x), abs(y))
    scale = 2.0**-600 if long > 2.0**500 else 2.0**600 if long < 2.0**-500 else 1.0
    inverse = 2.0**600 if long > 2.0**500 else 2.0**-600 if long < 2.0**-500 else 1.0
    value = sqrt(fma(x * scale, x * scale, (y * scale) ** 2)) * inverse
    return np.inf if abs(x) == np.inf or abs(y) == np.inf else value


@inlined
def modulo(x: float, y: float) -> float:
    """Python's `%`, to the bit."""
    quotient = np.trunc(x / y)
    rest = fma(-quotient, y, x)
    # The division may have rounded up to the next integer.
    if rest != 0 and (rest < 0) != (x < 0):
        rest = fma(math.copysign(1.0, quotient) - quotient, y, x)
    if not (abs(quotient) < 2.0**52 and abs(y) < np.inf):
        rest = _rare("fmod", x, y)
    if rest == 0:
        return math.copysign(0.0, y)
    return rest + y if (rest < 0) != (y < 0) else rest


@inlined
def clip(x: Any, low: Any, high: Any) -> Any:
    raised = low if x < low else x
    return high if raised > high else raised
