"""`self.np_random` in compiled code: PCG64, drawing what NumPy's `Generator` would draw.

The type is a numba `Generator`, so numba's distributions work on it. The methods here are those
that numba lacks, or has only in a form that allocates.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
)
from numba.np.random import random_methods
from numba.np.random.distributions import random_standard_normal
from numba.np.random.generator_core import next_double, next_uint32, next_uint64

from vecconn.compiler.emit import (
    INLINED,
    WORD,
    Number,
    inlined,
    llvm_function,
    refusal,
)
from vecconn.compiler.seeding import high_product
from vecconn.core.seeding import HAS_SPARE, MULTIPLIER


class StreamType(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        types.Type.__init__(self, "np_random")


STREAM = StreamType()
register_model(StreamType)(models.OpaqueModel)
_WIDE = ir.IntType(128)


@overload_attribute(StreamType, "bit_generator", jit_options=INLINED, strict=False)
def _bit_generator(stream: Any) -> Any:
    return lambda stream: stream


def _word(builder: Any, stream: Any, index: int) -> Any:
    return builder.gep(builder.bitcast(stream, WORD.as_pointer()), [WORD(index)])


def _advance(builder: Any, stream: Any, wanted: Any = cgutils.true_bit) -> Any:
    """The next 64 bits. The stream moves on only if they are `wanted`."""
    words = [builder.load(_word(builder, stream, index)) for index in range(4)]
    state, increment = (
        builder.or_(builder.zext(low, _WIDE), builder.shl(builder.zext(high, _WIDE), _WIDE(64)))
        for low, high in (words[:2], words[2:])
    )
    state = builder.add(builder.mul(state, _WIDE(MULTIPLIER)), increment)
    low, high = builder.trunc(state, WORD), builder.trunc(builder.lshr(state, _WIDE(64)), WORD)
    for index, word in enumerate((low, high)):
        builder.store(_blend(builder, wanted, word, words[index]), _word(builder, stream, index))
    mixed = builder.xor(low, high)
    return llvm_function(builder, "llvm.fshr.i64", WORD, mixed, mixed, builder.lshr(high, WORD(58)))


def _blend(builder: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """A select that LLVM may not turn into a branch, which would be mispredicted half the time."""
    value = builder.select(condition, chosen, other)
    value.set_metadata("unpredictable", builder.module.add_metadata([]))
    return value


@intrinsic
def _draw64(typing: Any, stream: Any) -> Any:
    return types.uint64(stream), lambda context, builder, _, values: _advance(builder, values[0])


@intrinsic
def _draw_fraction(typing: Any, stream: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        top = builder.sitofp(builder.lshr(_advance(builder, values[0]), WORD(11)), ir.DoubleType())
        return builder.fmul(top, top.type(2.0**-53))

    return types.float64(stream), emit


@intrinsic
def _draw32(typing: Any, stream: Any) -> Any:
    """The low half of a draw; the high half is kept for the next call."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _word(builder, values[0], 4)
        spare = builder.load(place)
        empty = cgutils.is_null(builder, spare)
        drawn = _advance(builder, values[0], empty)
        kept = builder.or_(builder.lshr(drawn, WORD(32)), WORD(HAS_SPARE))
        builder.store(_blend(builder, empty, kept, WORD(0)), place)
        result = _blend(builder, empty, drawn, spare)
        return builder.trunc(result, ir.IntType(32))

    return types.uint32(stream), emit


def _provide(function: Any, draw: Any) -> None:
    @overload(function, jit_options=INLINED, strict=False)
    def _(bitgen: Any) -> Any:
        return (lambda bitgen: draw(bitgen)) if bitgen is STREAM else None


_provide(next_uint64, _draw64)
_provide(next_uint32, _draw32)
_provide(next_double, _draw_fraction)


def _method(name: str) -> Any:
    return overload_method(StreamType, name, jit_options=INLINED, strict=False)


def _absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


@inlined
def _up_to(stream: Any, top: Any) -> Any:
    """Lemire's unbiased integer from 0 to `top`, as NumPy draws it."""
    span = np.uint64(top)
    if span == 0:
        return 0
    if span > 0xFFFFFFFF:
        return np.int64(_wide_up_to(stream, span))
    count = span + np.uint64(1)
    product = np.uint64(_draw32(stream)) * count
    if np.uint32(product) < count:
        threshold = np.uint64(2**32) % count
        while np.uint32(product) < threshold:
            product = np.uint64(_draw32(stream)) * count
    return np.int64(product >> np.uint64(32))


@inlined
def _wide_up_to(stream: Any, span: Any) -> Any:
    count = span + np.uint64(1)
    if count == 0:
        return _draw64(stream)
    threshold = (np.uint64(0) - count) % count
    drawn = _draw64(stream)
    while drawn * count < threshold:
        drawn = _draw64(stream)
    return high_product(drawn, count)


@inlined
def _between(stream: Any, low: float, high: float) -> float:
    if not high >= low:
        raise ValueError("np_random.uniform needs low <= high")
    return low + (high - low) * _draw_fraction(stream)


@inlined
def _integer(stream: Any, low: int, last: int) -> int:
    if last < low:
        raise ValueError("np_random.integers needs low < high")
    return low + _up_to(stream, last - low)


@inlined
def _gaussian(stream: Any, loc: float, scale: float) -> float:
    if scale < 0:
        raise ValueError("np_random.normal needs scale >= 0")
    return loc + scale * random_standard_normal(stream)


def _pair_method(draw: Any, cast: Any, first: Any, second: Any, size: Any) -> Any:
    """A distribution of two parameters, either of which may be an array."""
    scalars = all(
        isinstance(each, (*Number, types.Omitted, float, int)) for each in (first, second)
    )
    if scalars and _absent(size):
        return inlined(lambda stream, first, second, size: draw(stream, cast(first), cast(second)))

    @inlined
    def repeated(stream: Any, first: Any, second: Any, size: Any) -> Any:
        drawn = np.empty(size, cast)
        flat = drawn.reshape(-1)
        for index in range(flat.size):
            flat[index] = draw(stream, cast(first), cast(second))
        return drawn

    @inlined
    def elementwise(stream: Any, first: Any, second: Any, size: Any) -> Any:
        left, right = np.asarray(first, cast), np.asarray(second, cast)
        drawn = left + right if size is None else np.zeros(size, cast)
        lefts, rights = (left + drawn * 0).ravel(), (right + drawn * 0).ravel()
        flat = drawn.reshape(-1)
        for index in range(flat.size):
            flat[index] = draw(stream, lefts[index], rights[index])
        return drawn

    return repeated if scalars else elementwise


@_method("uniform")
def _uniform(stream: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    draw = _pair_method(_between, np.float64, low, high, size)
    return lambda stream, low=0.0, high=1.0, size=None: draw(stream, low, high, size)


@_method("normal")
def _normal(stream: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    draw = _pair_method(_gaussian, np.float64, loc, scale, size)
    return lambda stream, loc=0.0, scale=1.0, size=None: draw(stream, loc, scale, size)


@_method("integers")
def _integers(
    stream: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = None,
    endpoint: Any = False,
) -> Any:
    if not _absent(dtype) and getattr(getattr(dtype, "dtype", None), "bitwidth", 64) < 32:
        raise refusal("Leave out `dtype` in np_random.integers; the store converts it.")
    if any(isinstance(each, types.Float) for each in (low, high)):
        raise refusal("np_random.integers needs integer bounds. Convert them with int().")
    if _absent(high):
        draw = _pair_method(_integer, np.int64, 0, low, size)
        return lambda stream, low, high=None, size=None, dtype=None, endpoint=False: draw(
            stream, np.int64(0), low - 1 + endpoint, size
        )
    draw = _pair_method(_integer, np.int64, low, high, size)
    return lambda stream, low, high=None, size=None, dtype=None, endpoint=False: draw(
        stream, low, high - 1 + endpoint, size
    )


@inlined
def _swap_partner(stream: Any, top: int) -> Any:
    return np.int64(random_methods.random_interval(stream, top))


@_method("shuffle")
def _shuffle(stream: Any, x: Any) -> Any:
    def items(stream: Any, x: Any) -> None:
        for index in range(len(x) - 1, 0, -1):
            other = _swap_partner(stream, index)
            x[index], x[other] = x[other], x[index]

    def rows(stream: Any, x: Any) -> None:
        for index in range(len(x) - 1, 0, -1):
            other = _swap_partner(stream, index)
            for place in np.ndindex(x.shape[1:]):
                x[index][place], x[other][place] = x[other][place], x[index][place]

    return rows if getattr(x, "ndim", 1) > 1 else items


@_method("permutation")
def _permutation(stream: Any, x: Any) -> Any:
    start = _as_array(x)

    def permute(stream: Any, x: Any) -> Any:
        order = start(x)
        stream.shuffle(order)
        return order

    return permute


def _as_array(population: Any) -> Any:
    if isinstance(population, types.Integer):
        return inlined(lambda x: np.arange(x))
    if isinstance(population, types.Array):
        return inlined(lambda x: x.copy())
    return inlined(lambda x: np.array(x))


@inlined
def _weighted(fraction: float, weights: Any) -> int:
    total = 0.0
    for weight in weights:
        total += weight
    reached, index = 0.0, 0
    for weight in weights:
        reached += weight
        index += reached / total <= fraction
    return index


@inlined
def _check_choice(count: int, p: Any) -> None:
    if count <= 0:
        raise ValueError("np_random.choice needs something to choose from")
    if p is not None:
        total, negative = 0.0, False
        for weight in p:
            total += weight
            negative |= weight < 0
        # NumPy's tolerance for float32 weights.
        if len(p) != count or negative or not abs(total - 1.0) <= 3.5e-4:
            raise ValueError("np_random.choice needs one probability per item, summing to 1")


@inlined
def _pick(stream: Any, count: int, p: Any) -> int:
    return _up_to(stream, count - 1) if p is None else _weighted(_draw_fraction(stream), p)


@inlined
def _shuffle_tail(stream: Any, order: Any, first: int) -> None:
    for index in range(len(order) - 1, first - 1, -1):
        other = _up_to(stream, index)
        order[index], order[other] = order[other], order[index]


@inlined
def _pick_distinct(stream: Any, count: int, p: Any, picked: Any) -> None:
    size = len(picked)
    if size > count:
        raise ValueError("np_random.choice cannot take more than there is without replacement")
    if p is not None:
        weights, found = np.array([float(weight) for weight in p]), 0
        if np.count_nonzero(weights) < size:
            raise ValueError("np_random.choice has fewer non-zero probabilities than it must take")
        while found < size:
            before = found
            for _ in range(size - before):
                picked[found] = _weighted(_draw_fraction(stream), weights)
                found += picked[found] not in picked[before:found]
            for index in picked[before:found]:
                weights[index] = 0.0
    elif count > 10000 and size > count // 50:
        order = np.arange(count)
        _shuffle_tail(stream, order, max(count - size, 1))
        for index in range(size):
            picked[index] = order[count - size + index]
    else:  # Floyd's algorithm.
        for index in range(size):
            top = count - size + index
            drawn = _up_to(stream, top)
            picked[index] = top if drawn in picked[:index] else drawn
        _shuffle_tail(stream, picked, 1)


@_method("choice")
def _choice(stream: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    counted = isinstance(a, types.Integer)
    length = inlined(lambda a: np.int64(a)) if counted else inlined(lambda a: len(a))
    take = inlined(lambda a, index: index) if counted else inlined(lambda a, index: a[index])
    indexable = _as_array(a) if not counted else inlined(lambda a: a)

    def one(stream: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        _check_choice(length(a), p)
        return take(a, _pick(stream, length(a), p))

    def many(stream: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        _check_choice(length(a), p)
        picked = np.empty(size, np.int64)
        flat = picked.reshape(-1)
        if replace:
            for index in range(flat.size):
                flat[index] = _pick(stream, length(a), p)
        else:
            _pick_distinct(stream, length(a), p, flat)
        return take(indexable(a), picked)

    return one if _absent(size) else many
