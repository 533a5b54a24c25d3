"""Random numbers in traced code. Each is a hash of a key, a step, a row and its own number.

So a rollout does not depend on which thread, or which machine, plays which row.
"""

import math

from vecconn.train.simd import functions
from vecconn.train.simd.memory import Index
from vecconn.train.simd.values import Value, as_index

# 2**32 over the golden ratio, and the factors of MurmurHash3's finaliser.
_GOLDEN, _FACTORS = 0x9E3779B9, (0x85EBCA6B, 0xC2B2AE35)
_FRACTION_BITS = 23


def _mixed(bits: Value) -> Value:
    bits = (bits ^ bits >> 16) * _FACTORS[0]
    bits = (bits ^ bits >> 13) * _FACTORS[1]
    return bits ^ bits >> 16


class Noise:
    """For one step of some rows, which are int32 lanes. With a `temperature` of 0 it is all 0."""

    def __init__(self, key: Value, step: Value, rows: Value, temperature: Value) -> None:
        low, high = key.to("i32"), (key >> 32).to("i32")
        self._stream = _mixed(_mixed(rows + low) ^ _mixed(step.to("i32") + high))
        self._temperature = temperature

    def _uniform(self, number: Index) -> Value:
        """Never 0 or 1."""
        bits = _mixed(self._stream + as_index(number).to("i32") * _GOLDEN)
        return ((bits >> 32 - _FRACTION_BITS).to("float") + 0.5) * 2.0**-_FRACTION_BITS

    def gumbel(self, number: Index) -> Value:
        """The largest sum of a logit and such a number is a draw from the logits."""
        return -functions.log(-functions.log(self._uniform(number))) * self._temperature

    def normal(self, number: Index) -> Value:
        """By Box and Muller. It takes the next number too."""
        radius = (-2 * functions.log(self._uniform(number))).intrinsic("sqrt")
        angle = (self._uniform(number + 1) - 0.5) * math.pi
        return radius * functions.sin(angle) * self._temperature
