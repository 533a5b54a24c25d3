"""The compiler's `exp` and `log`, for numba. Only the instructions that they rest on differ."""

import types as python
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vecconn.compiler.library import elementary
from vecconn.train.jit.primitives import WORD, inlined, llvm_function

_DOUBLE = ir.DoubleType()
_REAL = types.float64


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm_function(builder, "llvm.fma.f64", _DOUBLE, *values)

    return _REAL(_REAL, _REAL, _REAL), emit


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    """numba's own is a call into the C library."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm_function(builder, f"llvm.sqrt.f{x.bitwidth}", values[0].type, *values)

    return x(x), emit


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first, in the precision of `x`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = cgutils.unpack_tuple(builder, values[1])
        *terms, total = (context.cast(builder, term, coefficients.dtype, x) for term in terms)
        for term in reversed(terms):
            name = f"llvm.fmuladd.f{x.bitwidth}"
            total = llvm_function(builder, name, total.type, total, values[0], term)
        return total

    return x(x, coefficients), emit


@intrinsic
def bits_of(typing: Any, x: Any) -> Any:
    return types.int64(_REAL), lambda context, builder, _, values: builder.bitcast(values[0], WORD)


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return _REAL(types.int64), lambda _, builder, __, values: builder.bitcast(values[0], _DOUBLE)


_NAMESPACE = vars(elementary) | {
    **{"fma": fma, "polynomial": polynomial, "bits_of": bits_of, "from_bits": from_bits},
}


def _for_numba(name: str) -> Any:
    _NAMESPACE[name] = inlined(python.FunctionType(getattr(elementary, name).__code__, _NAMESPACE))
    return _NAMESPACE[name]


_for_numba("_reduced_exponential")
exp, log = _for_numba("exp"), _for_numba("log")
