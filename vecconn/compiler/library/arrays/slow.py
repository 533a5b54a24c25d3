"""The rest of NumPy, which compiled code reaches through Python, at Python's speed.

Each function here changes nothing, returns new arrays, and gives a dtype and a number of axes that
do not depend on the values.
"""

import operator
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.primitives import (
    dynamic,
    fixed_keys,
    in_python,
    joined,
    known,
    new_memory,
    refuse,
)
from vecconn.compiler.library.registry import Item, Value, implements

_FUNCTIONS = """
    angle argpartition array_equiv average bartlett blackman choose compress convolve corrcoef
    correlate cov diag_indices diagflat divmod ediff1d extract fix frexp geomspace gradient
    hamming hanning histogram i0 inner insert intersect1d isneginf isposinf kaiser kron ldexp
    lexsort logaddexp2 logspace modf nanargmax nanargmin nancumprod nancumsum nanmax nanmean
    nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar nextafter packbits
    partition percentile polyfit polyval quantile reciprocal resize select setdiff1d setxor1d sinc
    spacing tensordot trapezoid tri tril_indices triu_indices union1d unpackbits unwrap vander
    bitwise_count linalg.cholesky linalg.cond linalg.eigh linalg.eigvalsh linalg.lstsq
    linalg.matrix_power linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet linalg.svd
"""


def call(function: Callable[..., object], arguments: Value, named: Value) -> object:
    """This runs as Python."""
    result = function(*arguments, **dict(named))
    return tuple(result) if isinstance(result, tuple) else result


def owned(result: Value) -> Value:
    """A copy of what Python has lent."""
    if not isinstance(result, tuple):
        return np.array(result) if isinstance(result, np.ndarray) else result
    found: tuple[Item, ...] = ()
    for item in result:
        found = joined(found, (owned(item),))
    return found


def like(cls: type, ndim: int) -> Value:
    """A result of any shape with this many axes, to show `in_python` its type."""
    if ndim == 0:
        return cls(0)
    sizes = (0,) * ndim
    return core.Array(new_memory(cls, 0), dynamic(0), dynamic(sizes), dynamic(sizes))


def by_numpy(function: Value, arguments: Value, named: Value) -> Value:
    return owned(in_python(call, ..., function, arguments, named))


def passed(value: Value) -> Value:
    if not isinstance(value, (list, range, tuple)):
        return value
    if not known(len(value)):
        return creation.as_array(value)
    found: tuple[Item, ...] = ()
    for item in tuple(value):
        found = joined(found, (passed(item),))
    return found


def pairs_of(named: Value) -> Value:
    found: tuple[Item, ...] = ()
    for name in fixed_keys(named):
        if name in ("axis", "keepdims", "full", "compute_uv"):
            core.require_known(named[name], f"`{name}`")
        if name in ("out", "overwrite_input"):
            refuse(f"`{name}` does not compile here.", "Assign the result.")
        found = joined(found, ((name, passed(named[name])),))
    return found


def _register(function: Callable[..., object]) -> None:
    def routine(*arguments: Value, **named: Item) -> Value:
        return by_numpy(function, passed(arguments), pairs_of(named))

    implements(function)(routine)


for _name in _FUNCTIONS.split():
    _register(operator.attrgetter(_name)(np))
