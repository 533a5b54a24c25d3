"""What compiled code calls in place of functions that numba lacks, or has in a slow form."""

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from vecconn.compiler import elementary
from vecconn.compiler.emit import Number, call, forward, inlined, refusal


def _substitute(original: Any, ours: Any, arity: int, floats_only: bool = False) -> Any:
    """A primitive that is `ours` on scalars and `original` on anything else."""

    def choose(typing: Any, *kinds: Any) -> Any:
        scalar = all(isinstance(kind, Number) for kind in kinds)
        if not scalar or (floats_only and not any(isinstance(k, types.Float) for k in kinds)):
            return forward(typing, original, kinds)
        wide = (types.float64,) * arity
        keeps_single = isinstance(original, np.ufunc) and set(kinds) == {types.float32}
        result = types.float32 if keeps_single else types.float64

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = call(context, builder, ours, wide, values)[1]
            return context.cast(builder, value, types.float64, result)

        return result(*wide), emit

    typer = (lambda typing, x: choose(typing, x), lambda typing, x, y: choose(typing, x, y))
    typer[arity - 1].__name__ = original.__name__
    return intrinsic(typer[arity - 1])


@inlined
def _clip_array(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


@intrinsic
def clip(typing: Any, x: Any, low: Any, high: Any) -> Any:
    kinds = x, low, high
    if isinstance(low, types.NoneType) or isinstance(high, types.NoneType):
        raise refusal("np.clip needs both bounds here. Use `min` or `max`, or an infinite bound.")
    scalar = all(isinstance(kind, Number) for kind in kinds)
    return forward(typing, elementary.clip if scalar else _clip_array, kinds)


@inlined
def _any(items: Any) -> bool:
    found = False
    for item in items:
        found |= bool(item)
    return found


@inlined
def _all(items: Any) -> bool:
    found = True
    for item in items:
        found &= bool(item)
    return found


# numba's go to BLAS, which is slow on a few numbers and refuses integers.
@inlined
def _norm(x: Any) -> float:
    total = 0.0
    for item in np.asarray(x).flat:
        total += np.float64(item) ** 2
    return elementary.sqrt(total)


@inlined
def _inner(x: Any, y: Any) -> Any:
    if len(x) != len(y):
        raise ValueError("The vectors of a dot product differ in length")
    total = 0
    for index in range(len(x)):
        total += x[index] * y[index]
    return total


@intrinsic
def dot(typing: Any, x: Any, y: Any) -> Any:
    vectors = getattr(x, "ndim", 0) == getattr(y, "ndim", 0) == 1
    return forward(typing, _inner if vectors else np.dot, (x, y))


# By the function and its number of arguments.
SUBSTITUTES: dict[tuple[Any, int], Any] = {
    (np.clip, 3): clip,
    (any, 1): _any,
    (all, 1): _all,
    (float, 1): np.float64,
    (np.linalg.norm, 1): _norm,
    (np.dot, 2): dot,
    (operator.matmul, 2): dot,
}
for _ours, _numpy, _arity in [
    (elementary.sin, np.sin, 1),
    (elementary.cos, np.cos, 1),
    (elementary.tan, np.tan, 1),
    (elementary.sqrt, np.sqrt, 1),
    (elementary.exp, np.exp, 1),
    (elementary.log, np.log, 1),
    (elementary.tanh, np.tanh, 1),
    (elementary.atan, np.arctan, 1),
    (elementary.atan2, np.arctan2, 2),
    (elementary.hypot, np.hypot, 2),
]:
    for _original in (_numpy, getattr(math, _ours.__name__)):
        SUBSTITUTES[_original, _arity] = _substitute(_original, _ours, _arity)
for _original in (operator.mod, operator.imod, np.mod):
    SUBSTITUTES[_original, 2] = _substitute(_original, elementary.modulo, 2, floats_only=True)
