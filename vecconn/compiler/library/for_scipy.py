"""SciPy's pure functions and its distributions, at Python's speed."""

import sys
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.arrays import core, slow
from vecconn.compiler.library.primitives import fold, in_python, refuse
from vecconn.compiler.library.random.streams import own_stream
from vecconn.compiler.library.registry import Item, Value
from vecconn.core.objects import NUMPY_STREAM
from vecconn.core.seeding import TWISTER_WORDS, legacy_generator_of, twister_of

# Each changes nothing, and gives a dtype and a number of axes that do not depend on the values.
_FUNCTIONS = {
    "scipy.special": "softmax log_softmax logsumexp",
    "scipy.signal": "convolve convolve2d correlate correlate2d fftconvolve",
    "scipy.linalg": "det expm inv norm pinv solve solve_triangular",
    "scipy.spatial.distance": "cdist chebyshev cityblock cosine euclidean hamming pdist",
    "scipy.ndimage": "binary_dilation binary_erosion convolve correlate gaussian_filter label "
    "distance_transform_edt maximum_filter minimum_filter shift uniform_filter zoom",
}
_PURE_METHODS = ("pdf", "pmf", "cdf", "sf", "ppf", "logpdf", "logpmf", "mean", "std", "var")


def _is_pure(function: object) -> bool:
    for name, functions in _FUNCTIONS.items():
        module = sys.modules.get(name)
        if module and any(function is getattr(module, each) for each in functions.split()):
            return True
    special = sys.modules.get("scipy.special")
    return isinstance(function, np.ufunc) and function is getattr(special, function.__name__, None)


def routine_for(function: object) -> Callable[..., object] | None:
    """What compiles a call of this function. It takes the function first."""
    return _call if _is_pure(function) else None


def _call(function: Value, /, *arguments: Value, **named: Item) -> Value:
    return slow.by_numpy(function, slow.passed(arguments), slow.pairs_of(named))


def method_for(name: str) -> Callable[..., object] | None:
    """What compiles a method of a distribution. It takes the distribution and the name first."""
    return _draw if name == "rvs" else _describe if name in _PURE_METHODS else None


def _described(distribution: object, name: str, arguments: Value, named: Value) -> object:
    return getattr(distribution, name)(*arguments, **dict(named))


def _describe(distribution: Value, name: str, /, *arguments: Value, **named: Item) -> Value:
    given = distribution, name, slow.passed(arguments), slow.pairs_of(named)
    return slow.owned(in_python(_described, ..., *given))


def _drawn(distribution: Value, words: np.ndarray, arguments: Value, named: Value) -> object:
    generator = legacy_generator_of(words)
    drawn = distribution.rvs(*arguments, **dict(named), random_state=generator)
    return drawn, twister_of(generator)


def _draws_globally(distribution: Value) -> bool:
    return distribution.random_state is NUMPY_STREAM


def _draw(distribution: Value, _: str, /, *arguments: Value, **named: Item) -> Value:
    if "random_state" in named or not fold(_draws_globally, distribution):
        refuse("`rvs` compiles only with no `random_state`.", "Draw from the generator itself.")
    words: Value = core.Array(own_stream(NUMPY_STREAM).words, 0, (TWISTER_WORDS,), (1,))
    given = distribution, words, slow.passed(arguments), slow.pairs_of(named)
    drawn, moved = in_python(_drawn, ..., *given)
    words[:] = moved
    return slow.owned(drawn)
