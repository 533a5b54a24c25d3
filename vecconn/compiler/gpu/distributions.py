"""The distributions that a processor leaves to NumPy's C code, with the same draws.

Each takes the address of a `bitgen_t`, which starts with that of the generator's words.
"""

from collections.abc import Callable

import numpy as np

from vecconn.compiler.launcher.heaps import words_at
from vecconn.compiler.library.maths import FUNCTIONS
from vecconn.compiler.library.primitives import cast, fold, machine, memory_at, pick
from vecconn.compiler.library.random.bits import Generator
from vecconn.compiler.library.registry import Value, unchecked
from vecconn.compiler.world import BAKED_ITEMS

Distribution = Callable[..., Value]
BY_NAME: dict[str, Distribution] = {}
_exp, _log, _log1p, _expm1 = (FUNCTIONS[name] for name in ("exp", "log", "log1p", "expm1"))


def _ziggurat(name: str) -> Value:
    """The layers must be NumPy's to the last bit, and numba ships them."""
    from numba.np.random import _constants

    found = getattr(_constants, name)
    if not isinstance(found, np.ndarray):
        return float(found)
    # Only an array this short becomes part of the code.
    return tuple(part.copy() for part in found.reshape(-1, BAKED_ITEMS))


def _layer(table: str, index: int) -> Value:
    return pick(fold(_ziggurat, table), index // BAKED_ITEMS)[index % BAKED_ITEMS]


def _stands_for_numpy(function: Distribution) -> Distribution:
    BY_NAME[f"random_{function.__name__}"] = function
    return unchecked(function)


@unchecked
def _generator(table: int) -> Generator:
    return Generator(memory_at(int(words_at(table)[0]), np.uint64))


def _is_under_curve(generator: Generator, heights: str, layer: int, density: Value) -> bool:
    above, below = _layer(heights, layer - 1), _layer(heights, layer)
    return bool((above - below) * generator.fraction() + below < density)


def _unit_exponential(generator: Generator) -> Value:
    """By inversion, as the tails are drawn."""
    return -_log1p(np.float64(-generator.fraction()))


def _normal_tail(generator: Generator) -> Value:
    while True:
        beyond = fold(_ziggurat, "ziggurat_nor_inv_r") * _unit_exponential(generator)
        if 2 * _unit_exponential(generator) > beyond * beyond:
            return fold(_ziggurat, "ziggurat_nor_r") + beyond


@_stands_for_numpy
def standard_normal(table: int) -> Value:
    """Marsaglia and Tsang's ziggurat. A draw's bits give the layer, the sign and the position."""
    generator = _generator(table)
    while True:
        bits = generator.next64()
        layer, position = cast(bits & 255, int), cast(bits >> 9 & 2**52 - 1, int)
        x = np.float64(position) * _layer("wi_double", layer)
        if bits & 256:
            x = -x
        if position < _layer("ki_double", layer):
            return x
        if layer == 0:
            return -_normal_tail(generator) if position & 256 else _normal_tail(generator)
        if _is_under_curve(generator, "fi_double", layer, _exp(-0.5 * x * x)):
            return x


@_stands_for_numpy
def standard_exponential(table: int) -> Value:
    generator = _generator(table)
    while True:
        bits = generator.next64()
        layer, position = cast(bits >> 3 & 255, int), cast(bits >> 11, int)
        x = np.float64(position) * _layer("we_double", layer)
        if position < _layer("ke_double", layer):
            return x
        if layer == 0:
            return fold(_ziggurat, "ziggurat_exp_r") + _unit_exponential(generator)
        if _is_under_curve(generator, "fe_double", layer, _exp(-x)):
            return x


@_stands_for_numpy
def normal(table: int, loc: Value, scale: Value) -> Value:
    return loc + scale * standard_normal(table)


@_stands_for_numpy
def lognormal(table: int, mean: Value, sigma: Value) -> Value:
    return _exp(normal(table, mean, sigma))


@_stands_for_numpy
def standard_cauchy(table: int) -> Value:
    return standard_normal(table) / standard_normal(table)


@_stands_for_numpy
def exponential(table: int, scale: Value) -> Value:
    return scale * standard_exponential(table)


@_stands_for_numpy
def rayleigh(table: int, mode: Value) -> Value:
    return mode * machine(np.float64, "sqrt", 2.0 * standard_exponential(table))


@_stands_for_numpy
def pareto(table: int, shape: Value) -> Value:
    return _expm1(standard_exponential(table) / shape)


@_stands_for_numpy
def weibull(table: int, shape: Value) -> Value:
    if shape == 0:
        return np.float64(0)
    return machine(np.float64, "pow", standard_exponential(table), 1.0 / shape)
