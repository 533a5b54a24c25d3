"""What compiled code calls in place of `math` and NumPy functions on scalars."""

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from vecconn.compiler import elementary
from vecconn.compiler.emit import Number, call, forward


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


@intrinsic
def clip(typing: Any, x: Any, low: Any, high: Any) -> Any:
    """numba has `np.clip` for arrays only."""
    scalar = all(isinstance(kind, Number) for kind in (x, low, high))
    return forward(typing, elementary.clip if scalar else np.clip, (x, low, high))


# By the function and its number of arguments.
SUBSTITUTES: dict[tuple[Any, int], Any] = {(np.clip, 3): clip}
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
