"""`np.random.RandomState`, which the functions of `np.random` draw from too.

NumPy has frozen these algorithms. Where `Generator` still has the same one, that serves both.
"""

import math
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.arithmetic import bits_of
from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.builtins import as_real
from vecconn.compiler.library.primitives import cast, joined, memory_at
from vecconn.compiler.library.random import distributions, sampling, twister
from vecconn.compiler.library.random.bits import Generator, table_for_c
from vecconn.compiler.library.random.distributions import (
    both_positive,
    by_numpy,
    not_negative,
    positive,
    rank_of,
    sample,
)
from vecconn.compiler.library.random.streams import entropy
from vecconn.compiler.library.registry import Item, Memory, Value, implements, models, struct
from vecconn.compiler.library.sequences import is_integer
from vecconn.core.seeding import HAS_NORMAL

_HALF = 2**32 - 1
# The old generator's integers are C's, which have 32 bits on Windows.
_LONG = np.int32 if np.dtype("long").itemsize == 4 else np.int64


def _as_longs(drawn: Value) -> Value:
    return drawn.astype(_LONG) if isinstance(drawn, np.ndarray) and _LONG is np.int32 else drawn


def _reals(draw: Item, check: Item, parameters: Value, size: Value) -> Value:
    def on_reals(*numbers: Item) -> float:
        reals: tuple[Item, ...] = ()
        for number in numbers:
            reals = joined(reals, (as_real(number),))
        return draw(*reals)

    return sample(on_reals, check, parameters, size, np.float64)


def _always(*_: Item) -> bool:
    return True


def _second_not_negative(_: Item, scale: Value) -> bool:
    return not_negative(scale)


@models(np.random.RandomState)
@struct()
class RandomState(twister.Twister):
    words: Memory

    def seed(self, seed: Value = None) -> None:
        if seed is None:
            twister.seed_by_integer(self.words, entropy())
            return
        given = np.asarray(seed)
        if core.kind_of(given.dtype.type) == "f":
            raise TypeError("Cannot cast the seed to integers with the rule 'safe'")
        if given.ndim > 1 or given.size == 0 or np.any((given < 0) | (given > _HALF)):
            raise ValueError("Seed must be between 0 and 2**32 - 1")
        if given.ndim == 0 or (isinstance(seed, np.ndarray) and given.size == 1):
            twister.seed_by_word(self.words, int(given.item()))
        else:
            twister.seed_by_words(self.words, given.astype(np.int64))

    def for_c(self) -> Memory:
        return table_for_c(self.words, _next64, _next32, _fraction)

    def up_to(self, top: Value) -> Value:
        return self.masked_word(top) if top else top

    # Single draws.

    def next_normal(self) -> float:
        if self.words[HAS_NORMAL]:
            return self.kept_normal()
        while True:
            x, y = 2.0 * self.fraction() - 1.0, 2.0 * self.fraction() - 1.0
            square = x * x + y * y
            if 0.0 < square < 1.0:
                factor = math.sqrt(-2.0 * math.log(square) / square)
                self.keep_normal(factor * x)
                return factor * y

    def next_exponential(self) -> float:
        return -math.log(1.0 - self.fraction())

    def next_gamma(self, shape: float) -> float:
        if shape == 1.0:
            return self.next_exponential()
        if shape < 1.0:
            return self.next_small_gamma(shape) if shape else 0.0
        b = shape - 1.0 / 3.0
        c = 1.0 / math.sqrt(9 * b)
        while True:  # Marsaglia and Tsang's method.
            x = self.next_normal()
            v = 1.0 + c * x
            if not v <= 0.0:
                v, u = v * v * v, self.fraction()
                is_inside = not u >= 1.0 - 0.0331 * (x * x) * (x * x)
                if is_inside or not np.log(u) >= 0.5 * x * x + b * (1.0 - v + math.log(v)):
                    return b * v

    def next_small_gamma(self, shape: float) -> float:
        while True:
            u, v = self.fraction(), self.next_exponential()
            y = 0.0 if u <= 1.0 - shape else -math.log((1 - u) / shape)
            x = math.pow(u if u <= 1.0 - shape else 1.0 - shape + shape * y, 1.0 / shape)
            if x <= v + y:
                return x

    def next_beta(self, a: float, b: float) -> float:
        if not (a <= 1.0 and b <= 1.0):
            first = self.next_gamma(a)
            return first / (first + self.next_gamma(b))
        while True:  # Jöhnk's method.
            u, v = self.fraction(), self.fraction()
            x, y = math.pow(u, 1.0 / a), math.pow(v, 1.0 / b)
            if x + y == 0.0:
                log_x, log_y = np.log(u) / a, np.log(v) / b
                return float(np.exp(log_x - np.logaddexp(log_x, log_y)))
            if x + y <= 1.0:
                return x / (x + y)

    def next_geometric(self, p: float) -> int:
        u = self.fraction()
        if p < 1 / 3:
            return math.ceil(math.log1p(-u) / math.log(1 - p))
        count, chance, total = 1, p, p
        while u > total:
            chance *= 1.0 - p
            count, total = count + 1, total + chance
        return count

    # NumPy's methods.

    def random_sample(self, size: Value = None) -> Value:
        return _reals(self.fraction, _always, (), size)

    random = random_sample

    def rand(self, *shape: Item) -> Value:
        return self.random_sample(shape or None)

    def standard_normal(self, size: Value = None) -> Value:
        return _reals(self.next_normal, _always, (), size)

    def randn(self, *shape: Item) -> Value:
        return self.standard_normal(shape or None)

    def uniform(self, low: Value = 0.0, high: Value = 1.0, size: Value = None) -> Value:
        def check(a: Value, b: Value) -> bool:
            if not math.isfinite(as_real(b) - as_real(a)):
                raise OverflowError("Range exceeds valid bounds")
            return True

        return _reals(lambda a, b: a + (b - a) * self.fraction(), check, (low, high), size)

    def randint(
        self, low: Value, high: Value = None, size: Value = None, dtype: Value = int
    ) -> Value:
        cls = _LONG if dtype is int else core.class_of_dtype(dtype)
        if bits_of(cls) < 32:
            rank = rank_of(size, low, 0 if high is None else high)
            drawn = by_numpy(self, "randint", (low, high, size, cls), cls, rank)
            return bool(drawn) if rank == 0 and dtype is bool else drawn
        drawn = distributions.integers(self, low, high, size, cls)
        return int(drawn) if dtype is int and not isinstance(drawn, np.ndarray) else drawn

    def normal(self, loc: Value = 0.0, scale: Value = 1.0, size: Value = None) -> Value:
        return _reals(
            lambda a, b: a + b * self.next_normal(), _second_not_negative, (loc, scale), size
        )

    def lognormal(self, mean: Value = 0.0, sigma: Value = 1.0, size: Value = None) -> Value:
        return _reals(
            lambda a, b: np.exp(a + b * self.next_normal()),
            _second_not_negative,
            (mean, sigma),
            size,
        )

    def exponential(self, scale: Value = 1.0, size: Value = None) -> Value:
        return _reals(lambda a: a * self.next_exponential(), not_negative, (scale,), size)

    def standard_exponential(self, size: Value = None) -> Value:
        return self.exponential(1.0, size)

    def gamma(self, shape: Value, scale: Value = 1.0, size: Value = None) -> Value:
        def check(a: Value, b: Value) -> bool:
            return not_negative(a) and not_negative(b)

        return _reals(lambda a, b: b * self.next_gamma(a), check, (shape, scale), size)

    def standard_gamma(self, shape: Value, size: Value = None) -> Value:
        return self.gamma(shape, 1.0, size)

    def chisquare(self, df: Value, size: Value = None) -> Value:
        return _reals(lambda a: 2.0 * self.next_gamma(a / 2.0), positive, (df,), size)

    def beta(self, a: Value, b: Value, size: Value = None) -> Value:
        return _reals(self.next_beta, both_positive, (a, b), size)

    def geometric(self, p: Value, size: Value = None) -> Value:
        return sample(
            lambda a: self.next_geometric(as_real(a)), lambda a: 0 < a <= 1, (p,), size, np.int64
        )

    def skip_binomial(self) -> None:
        """A binomial that must be 0 draws all the same."""
        self.fraction()

    def dirichlet(self, alpha: Value, size: Value = None) -> Value:
        weights = np.asarray(alpha, np.float64)
        if size is not None or weights.ndim != 1 or not np.all(weights > 0):
            return by_numpy(self, "dirichlet", (weights, size), np.float64, rank_of(size) + 1)
        drawn = self.standard_gamma(weights)
        return drawn * (1 / sum(drawn))

    def shuffle(self, x: Value) -> None:
        sampling.shuffle(self, x)

    def permutation(self, x: Value) -> Value:
        order = sampling.permutation(self, x)
        return _as_longs(order) if type(x) is int else order

    def choice(self, a: Value, size: Value = None, replace: Value = True, p: Value = None) -> Value:
        if not is_integer(a) and not creation.is_nested(a) and not isinstance(a, np.ndarray):
            raise ValueError("a must be 1-dimensional or an integer")
        if not is_integer(a) and len(a) and not _is_single(a.item_at(0)):
            raise ValueError("a must be 1-dimensional")
        chosen = sampling.choice(self, a, size, replace, p)
        return _as_longs(chosen) if is_integer(a) else chosen


def _is_single(item: Value) -> bool:
    return not creation.is_nested(item) and not isinstance(item, np.ndarray)


def _through_numpy(name: str, cls: type, count: int) -> Callable[..., object]:
    """A method of `count` parameters and then `size`, at Python's speed."""

    def routine(self: Value, *arguments: Item, size: Value = None) -> Value:
        parameters, shape = arguments[:count], arguments[count] if len(arguments) > count else size
        drawn = by_numpy(self, name, (*parameters, shape), cls, rank_of(shape, *parameters))
        return drawn if isinstance(drawn, np.ndarray) else creation.as_python(drawn)

    return routine


for _name in (
    *("binomial", "gumbel", "laplace", "logistic", "multinomial", "multivariate_normal"),
    *("poisson", "triangular"),
):
    setattr(RandomState, _name, getattr(Generator, _name))
for _name in ("pareto", "power", "rayleigh", "standard_t", "weibull"):
    setattr(RandomState, _name, _through_numpy(_name, np.float64, 1))
for _name in ("f", "vonmises", "wald"):
    setattr(RandomState, _name, _through_numpy(_name, np.float64, 2))
for _name, _count in (("zipf", 1), ("negative_binomial", 2), ("hypergeometric", 3)):
    setattr(RandomState, _name, _through_numpy(_name, np.int64, _count))


def _counting(method: Callable[..., object]) -> Callable[..., object]:
    return lambda *arguments, **keywords: _as_longs(method(*arguments, **keywords))


for _name in (
    *("binomial", "geometric", "hypergeometric", "multinomial", "negative_binomial"),
    *("poisson", "zipf"),
):
    setattr(RandomState, _name, _counting(getattr(RandomState, _name)))


@implements(np.random.RandomState)
def new_random_state(seed: Value = None) -> RandomState:
    made = RandomState(twister.new_words())
    made.seed(seed)
    return made


def _next64(address: int) -> Value:
    return RandomState(memory_at(address, np.uint32)).next64()


def _next32(address: int) -> Value:
    return cast(RandomState(memory_at(address, np.uint32)).next32(), np.uint32)


def _fraction(address: int) -> float:
    return RandomState(memory_at(address, np.uint32)).fraction()
