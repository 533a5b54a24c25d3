"""Elementary functions of traced float32 values, to a few millionths of the result."""

import math
from collections.abc import Sequence

import numpy as np

from vecconn.train.simd.values import Value

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
# Adding this rounds a float32 to a whole number, which its lowest bits then hold.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# The first part of log 2 is short, so that its product with a whole number is exact.
_LOG_2_HIGH = 710 / 1024
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
# Beyond this, tanh is 1 to within 2e-6.
_TANH_REACH = 7.0


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    bounded = x.clamp(-87, 88)
    shifted = bounded * (1 / math.log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest = bounded - whole * _LOG_2_HIGH - whole * _LOG_2_LOW
    power_of_two = (shifted.bits_as("i32") + _EXPONENT_BIAS) << _MANTISSA_BITS
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(7)])
    result = series * power_of_two.bits_as("float")
    return result.derived((x, lambda gradient: gradient * result))


def log(x: Value) -> Value:
    """Of a positive number."""
    root_of_half = int(np.float32(math.sqrt(0.5)).view(np.int32))
    bits = x.bits_as("i32") + ((_EXPONENT_BIAS << _MANTISSA_BITS) - root_of_half)
    whole = ((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS).to("float")
    mantissa = ((bits & 2**_MANTISSA_BITS - 1) + root_of_half).bits_as("float")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(5)])
    # The last term is 0, unless x is infinite or NaN.
    result = whole * math.log(2) + series + (x - x)
    return result.derived((x, lambda gradient: gradient / x))


def _fitted_tanh(degree: int) -> tuple[list[float], list[float]]:
    """tanh(x) / x as a ratio of polynomials in x * x, by reweighted least squares."""
    x = _TANH_REACH * np.sin(np.linspace(0.001, math.pi / 2, 400))
    wanted, powers = np.tanh(x) / x, np.vander((x / _TANH_REACH) ** 2, degree + 1, increasing=True)
    system, bottom = np.hstack([powers, -wanted[:, None] * powers[:, 1:]]), np.ones(degree + 1)
    for _ in range(5):
        weights = 1 / (wanted * (powers @ bottom))
        found = np.linalg.lstsq(system * weights[:, None], wanted * weights)[0]
        top, bottom = found[: degree + 1], np.r_[1, found[degree + 1 :]]
    scales = _TANH_REACH ** (-2.0 * np.arange(degree + 1))
    scales /= bottom[-1] * scales[-1]  # A leading 1 saves a multiplication.
    return (top * scales).tolist(), (bottom * scales).tolist()


_TANH_TOP, _TANH_BOTTOM = _fitted_tanh(3)


def tanh(x: Value) -> Value:
    bounded = x.clamp(-_TANH_REACH, _TANH_REACH)
    square = bounded * bounded
    result = bounded * _polynomial(square, _TANH_TOP) / _polynomial(square, _TANH_BOTTOM)
    return result.derived((x, lambda gradient: gradient * (1 - result * result)))


def sigmoid(x: Value) -> Value:
    return 0.5 + 0.5 * tanh(0.5 * x)


def relu(x: Value) -> Value:
    """A product, since LLVM makes a choice in place into a masked store, which is slow on Zen."""
    return x * (x > 0).to("float")


def sin(x: Value) -> Value:
    """From -pi / 2 to pi / 2."""
    series = [(-1) ** term / math.factorial(2 * term + 1) for term in range(6)]
    return x * _polynomial(x * x, series)
