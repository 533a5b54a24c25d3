"""The distributions. All but the simplest are drawn by the C functions that NumPy exports."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from vecconn.compiler.library.arithmetic import bits_of, is_real
from vecconn.compiler.library.arrays import core, creation, elementwise, slow
from vecconn.compiler.library.builtins import as_real
from vecconn.compiler.library.primitives import (
    address_of,
    cast,
    clear_items,
    external,
    in_python,
    joined,
    new_memory,
)
from vecconn.compiler.library.random.bits import Generator
from vecconn.compiler.library.registry import Item, Value
from vecconn.core.seeding import (
    STREAM_WORDS,
    TWISTER_WORDS,
    generator_of,
    legacy_generator_of,
    stream_of,
    twister_of,
)

Routine = TypeVar("Routine", bound=Callable[..., object])
_LARGEST_RATE = 2.0**63 - 10 * math.sqrt(2.0**63)
# More than NumPy's `binomial_t` takes.
_BINOMIAL_WORDS = 24


def method(routine: Routine) -> Routine:
    setattr(Generator, routine.__name__, routine)
    return routine


def _is_single(parameter: Value) -> bool:
    return not creation.is_nested(parameter) and getattr(parameter, "ndim", 0) == 0


def sample(draw: Item, check: Item, parameters: Value, size: Value, cls: type) -> Value:
    """One draw, or an array of them. Every parameter is checked before anything is drawn."""
    sources: tuple[Item, ...] = ()
    are_single = True
    for parameter in parameters:
        are_single = are_single and _is_single(parameter)
        if _is_single(parameter):
            number = parameter[()] if isinstance(parameter, np.ndarray) else parameter
            sources = joined(sources, (elementwise.Repeated(number),))
        else:
            sources = joined(sources, (np.asarray(parameter),))
    valid = elementwise.defer(check, sources, np.bool_)
    if not core.reduce_over(valid.shape, lambda so_far, at: so_far & valid.at(at), np.True_):
        raise ValueError("A parameter of the distribution is out of its range")
    drawn = elementwise.defer(draw, sources, cls)
    if size is None:
        return creation.as_python(drawn.at(())) if are_single else elementwise.evaluated(drawn)
    shape = core.as_shape(size)
    if len(drawn.shape) > len(shape):
        raise ValueError("The parameters have more axes than `size`")
    return core.generate(shape, cls, elementwise.fitted(drawn, shape).at)


def _any(*_: Item) -> bool:
    return True


def _real_class(dtype: Value) -> Value:
    cls = core.class_of_dtype(dtype)
    if core.kind_of(cls) != "f":
        raise TypeError("Unsupported dtype: give float32 or float64")
    return cls


@method
def random(self: Value, size: Value = None, dtype: Value = np.float64) -> Value:
    if _real_class(dtype) is np.float64:
        return sample(self.fraction, _any, (), size, np.float64)
    return sample(
        lambda: cast(self.next32() >> 8, np.float32) * 2.0**-24, _any, (), size, np.float32
    )


def _is_range(low: Value, high: Value) -> bool:
    width = as_real(high) - as_real(low)
    if not math.isfinite(width):
        raise OverflowError("high - low range exceeds valid bounds")
    return not_negative(width)


@method
def uniform(self: Value, low: Value = 0.0, high: Value = 1.0, size: Value = None) -> Value:
    def draw(a: Value, b: Value) -> float:
        return as_real(a) + (as_real(b) - as_real(a)) * self.fraction()

    return sample(draw, _is_range, (low, high), size, np.float64)


def _whole(bound: Value) -> Value:
    return bound if isinstance(bound, np.uint64) else int(bound)


def _bounds(low: Value, high: Value, endpoint: Value) -> tuple[Value, Value]:
    if _whole(high) < _whole(low) or (_whole(high) == _whole(low) and not endpoint):
        raise ValueError("low >= high")
    return _whole(low), _whole(high) if endpoint else _whole(high) - 1


@method
def integers(
    self: Value,
    low: Value,
    high: Value = None,
    size: Value = None,
    dtype: Value = np.int64,
    endpoint: Value = False,
) -> Value:
    cls, given = core.class_of_dtype(dtype), (0, low) if high is None else (low, high)
    if core.kind_of(cls) == "f":
        raise TypeError("Unsupported dtype for integers")
    if size is not None and core.size_of(core.as_shape(size)) == 0:
        return np.zeros(size, cls)
    is_single = size is None and _is_single(given[0]) and _is_single(given[1])
    if bits_of(cls) < 32:
        # These share one draw among several numbers.
        drawn = by_numpy(
            self, "integers", (*given, size, cls, endpoint), cls, rank_of(size, *given)
        )
        return dtype(drawn) if is_single and dtype is bool else drawn

    def fits(a: Value, b: Value) -> bool:
        first, last = _bounds(a, b, endpoint)
        return bool(np.iinfo(cls).min <= first and last <= np.iinfo(cls).max)

    def draw(a: Value, b: Value) -> Value:
        first, last = _bounds(a, b, endpoint)
        start = cast(first, np.uint64)
        return start + self.up_to(cast(last, np.uint64) - start)

    if not is_single:
        return sample(draw, fits, given, size, cls)
    if not fits(*given):
        raise ValueError("The bounds are out of range for the dtype")
    return cast(draw(*given), int if dtype is int else cls)


def not_negative(x: Value) -> bool:
    """NumPy takes NaN here, and does not take -0.0."""
    return bool(x != x or math.copysign(1.0, x) > 0)


def positive(x: Value) -> bool:
    return bool(not x <= 0)


def _from_c(
    self: Value, name: str, cls: type, parameters: Value, check: Item, size: Value
) -> Value:
    table = self.for_c()

    def draw(*numbers: Item) -> Value:
        reals: tuple[Item, ...] = ()
        for number in numbers:
            reals = joined(reals, (as_real(number),))
        return external(cls, "random_" + name, address_of(table), *reals)

    return sample(draw, check, parameters, size, cls)


def _located(name: str) -> None:
    def routine(self: Value, loc: Value = 0.0, scale: Value = 1.0, size: Value = None) -> Value:
        return _from_c(self, name, np.float64, (loc, scale), lambda _, b: not_negative(b), size)

    setattr(Generator, name, routine)


def _scaled(name: str) -> None:
    def routine(self: Value, scale: Value = 1.0, size: Value = None) -> Value:
        return _from_c(self, name, np.float64, (scale,), not_negative, size)

    setattr(Generator, name, routine)


def _shaped(name: str, cls: type, check: Callable[[Value], bool]) -> None:
    def routine(self: Value, a: Value, size: Value = None) -> Value:
        return _from_c(self, name, cls, (a,), check, size)

    setattr(Generator, name, routine)


def _standard(name: str) -> None:
    def routine(self: Value, size: Value = None, dtype: Value = np.float64) -> Value:
        cls = _real_class(dtype)
        return _from_c(self, name if cls is np.float64 else name + "_f", cls, (), _any, size)

    setattr(Generator, name, routine)


for _name in ("normal", "laplace", "gumbel", "logistic"):
    _located(_name)
for _name in ("exponential", "rayleigh"):
    _scaled(_name)
for _name in ("standard_normal", "standard_exponential"):
    _standard(_name)
_shaped("pareto", np.float64, positive)
_shaped("power", np.float64, positive)
_shaped("weibull", np.float64, not_negative)
_shaped("zipf", np.int64, lambda a: bool(a > 1))


@method
def standard_cauchy(self: Value, size: Value = None) -> Value:
    return _from_c(self, "standard_cauchy", np.float64, (), _any, size)


@method
def lognormal(self: Value, mean: Value = 0.0, sigma: Value = 1.0, size: Value = None) -> Value:
    return _from_c(self, "lognormal", np.float64, (mean, sigma), lambda _, b: not_negative(b), size)


@method
def gamma(self: Value, shape: Value, scale: Value = 1.0, size: Value = None) -> Value:
    def check(a: Value, b: Value) -> bool:
        return not_negative(a) and not_negative(b)

    return _from_c(self, "gamma", np.float64, (shape, scale), check, size)


@method
def standard_gamma(self: Value, shape: Value, size: Value = None) -> Value:
    return _from_c(self, "standard_gamma", np.float64, (shape,), not_negative, size)


def both_positive(a: Value, b: Value) -> bool:
    return positive(a) and positive(b)


@method
def beta(self: Value, a: Value, b: Value, size: Value = None) -> Value:
    return _from_c(self, "beta", np.float64, (a, b), both_positive, size)


@method
def f(self: Value, dfnum: Value, dfden: Value, size: Value = None) -> Value:
    return _from_c(self, "f", np.float64, (dfnum, dfden), both_positive, size)


@method
def wald(self: Value, mean: Value, scale: Value, size: Value = None) -> Value:
    return _from_c(self, "wald", np.float64, (mean, scale), both_positive, size)


@method
def chisquare(self: Value, df: Value, size: Value = None) -> Value:
    return _from_c(self, "chisquare", np.float64, (df,), positive, size)


@method
def standard_t(self: Value, df: Value, size: Value = None) -> Value:
    return _from_c(self, "standard_t", np.float64, (df,), positive, size)


@method
def vonmises(self: Value, mu: Value, kappa: Value, size: Value = None) -> Value:
    return _from_c(self, "vonmises", np.float64, (mu, kappa), lambda _, b: not_negative(b), size)


@method
def triangular(self: Value, left: Value, mode: Value, right: Value, size: Value = None) -> Value:
    def check(a: Value, peak: Value, b: Value) -> bool:
        return not (a > peak or peak > b or a == b)

    return _from_c(self, "triangular", np.float64, (left, mode, right), check, size)


@method
def poisson(self: Value, lam: Value = 1.0, size: Value = None) -> Value:
    return _from_c(self, "poisson", np.int64, (lam,), lambda a: 0 <= a <= _LARGEST_RATE, size)


@method
def geometric(self: Value, p: Value, size: Value = None) -> Value:
    return _from_c(self, "geometric", np.int64, (p,), lambda a: 0 < a <= 1, size)


@method
def logseries(self: Value, p: Value, size: Value = None) -> Value:
    return _from_c(self, "logseries", np.int64, (p,), lambda a: 0 <= a < 1, size)


@method
def negative_binomial(self: Value, n: Value, p: Value, size: Value = None) -> Value:
    def check(a: Value, b: Value) -> bool:
        return a > 0 and 0 < b <= 1 and (1 - b) / b * (a + 10 * math.sqrt(a)) <= _LARGEST_RATE

    return _from_c(self, "negative_binomial", np.int64, (n, p), check, size)


def _binomial_state() -> Value:
    state = new_memory(np.int64, _BINOMIAL_WORDS)
    clear_items(state, 0, _BINOMIAL_WORDS)
    return state


@method
def binomial(self: Value, n: Value, p: Value, size: Value = None) -> Value:
    table, state = self.for_c(), _binomial_state()
    if not (_is_single(n) and _is_single(p)) and is_real(np.asarray(n).dtype.type(0)):
        raise TypeError("Cannot cast the counts to integers with the rule 'safe'")

    def draw(count: Value, chance: Value) -> Value:
        if int(count) == 0 or chance == 0:
            self.skip_binomial()
        given = address_of(table), as_real(chance), int(count), address_of(state)
        return external(np.int64, "random_binomial", *given)

    return sample(
        draw, lambda count, chance: 0 <= chance <= 1 and int(count) >= 0, (n, p), size, np.int64
    )


@method
def multinomial(self: Value, n: Value, pvals: Value, size: Value = None) -> Value:
    chances = np.ascontiguousarray(pvals, np.float64).copy()
    if size is not None or chances.ndim != 1 or not _is_single(n):
        rank = rank_of(size, n, chances[..., 0]) + 1
        return by_numpy(self, "multinomial", (n, chances, size), np.int64, rank)
    is_valid = len(chances) and np.all((chances >= 0) & (chances <= 1))
    if not is_valid or chances[:-1].sum() > 1 + 1e-12 or n < 0:
        raise ValueError(
            "multinomial needs a count that is not negative, and chances that sum to 1"
        )
    table, state, counts = self.for_c(), _binomial_state(), np.zeros(len(chances), np.int64)
    memories = address_of(counts.memory), address_of(chances.memory)  # type: ignore[attr-defined]
    given = address_of(table), int(n), *memories, len(chances), address_of(state)
    external(None, "random_multinomial", *given)
    return counts


def _draw_in_python(words: np.ndarray, name: str, arguments: Value, cls: type) -> object:
    generator = generator_of(words) if len(words) == STREAM_WORDS else legacy_generator_of(words)
    drawn = getattr(generator, name)(*arguments)
    drawn = drawn.astype(cls) if isinstance(drawn, np.ndarray) else cls(drawn)
    if isinstance(generator, np.random.Generator):
        return drawn, np.array(stream_of(generator), np.uint64)
    return drawn, twister_of(generator)


def by_numpy(self: Value, name: str, arguments: Value, cls: type, ndim: int) -> Value:
    """Draw with NumPy's own method, at Python's speed. The result has this class and rank."""
    count = STREAM_WORDS if isinstance(self, np.random.Generator) else TWISTER_WORDS
    words = core.Array(self.words, 0, (count,), (1,))
    like = slow.like(cls, ndim), slow.like(words.element, 1)
    drawn, moved = in_python(_draw_in_python, like, words, name, arguments, cls)
    words[:] = moved  # type: ignore[index]
    return slow.owned(drawn)


def rank_of(size: Value, *parameters: Item) -> int:
    """The number of axes of the draws."""
    rank = 0
    for parameter in parameters:
        rank = max(rank, np.ndim(parameter))
    return rank if size is None else len(core.as_integers(size))


@method
def dirichlet(self: Value, alpha: Value, size: Value = None) -> Value:
    weights = np.asarray(alpha, np.float64)
    if size is not None or weights.ndim != 1 or not np.all(weights >= 0.1) or len(weights) == 0:
        return by_numpy(self, "dirichlet", (weights, size), np.float64, rank_of(size) + 1)
    drawn = standard_gamma(self, weights)
    return drawn * (1 / sum(drawn))


@method
def multivariate_normal(self: Value, mean: Value, cov: Value, size: Value = None) -> Value:
    return by_numpy(self, "multivariate_normal", (mean, cov, size), np.float64, rank_of(size) + 1)


@method
def hypergeometric(
    self: Value, ngood: Value, nbad: Value, nsample: Value, size: Value = None
) -> Value:
    table = self.for_c()

    def check(good: Value, bad: Value, taken: Value) -> bool:
        return 0 <= good < 10**9 and 0 <= bad < 10**9 and 0 <= taken <= int(good) + int(bad)

    def draw(good: Value, bad: Value, taken: Value) -> Value:
        counts = int(good), int(bad), int(taken)
        return external(np.int64, "random_hypergeometric", address_of(table), *counts)

    return sample(draw, check, (ngood, nbad, nsample), size, np.int64)


@method
def noncentral_chisquare(self: Value, df: Value, nonc: Value, size: Value = None) -> Value:
    def check(a: Value, b: Value) -> bool:
        return positive(a) and not_negative(b)

    return _from_c(self, "noncentral_chisquare", np.float64, (df, nonc), check, size)


@method
def noncentral_f(self: Value, dfnum: Value, dfden: Value, nonc: Value, size: Value = None) -> Value:
    def check(a: Value, b: Value, c: Value) -> bool:
        return both_positive(a, b) and not_negative(c)

    return _from_c(self, "noncentral_f", np.float64, (dfnum, dfden, nonc), check, size)
