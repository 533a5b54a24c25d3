"""Helpers for primitives: operations that emit LLVM IR in place and cost no compilation."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

BYTE = ir.IntType(8)
POINTER = BYTE.as_pointer()
WORD = ir.IntType(64)

# Inlined into the caller, so Python wrappers would be compiled for nothing.
INLINED = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}
inlined = numba.njit(**INLINED)


def procedure(body: Callable[..., None], *kinds: Any) -> tuple[Any, Any]:
    """A primitive's signature and code, for a `body(context, builder, *values)` with no result."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        body(context, builder, *values)
        return context.get_dummy_value()

    return types.none(*kinds), emit


def llvm_function(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
