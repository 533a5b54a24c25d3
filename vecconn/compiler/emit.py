"""Helpers for primitives: operations that emit LLVM IR in place and cost no compilation."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE = ir.IntType(8)
POINTER = BYTE.as_pointer()
WORD = ir.IntType(64)
Number = (types.Integer, types.Float, types.Boolean)

# Inlined into the caller, so Python wrappers would be compiled for nothing.
INLINED = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}
inlined = numba.njit(**INLINED)
primitive = intrinsic(prefer_literal=True)


def refusal(message: str) -> Exception:
    """A typing error whose message `errors.explain` finds again in numba's report."""
    return numba.TypingError(f"<<<{message}>>>")


def call(
    context: Any, builder: Any, function: Any, kinds: tuple[Any, ...], values: Any
) -> tuple[Any, Any]:
    """Emit a call to anything that numba can type. Returns the result's type and value."""
    callee, signature = resolve(context.typing_context, function, kinds)
    converted = [
        context.cast(builder, value, kind, wanted)
        for value, kind, wanted in zip(values, kinds, signature.args, strict=True)
    ]
    if isinstance(callee, types.Dispatcher):
        compiled = callee.dispatcher.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        result = context.call_internal(builder, compiled.fndesc, signature, converted)
    else:
        result = context.get_function(callee, signature)(builder, converted)
    return signature.return_type, result


def resolve(typing: Any, function: Any, kinds: tuple[Any, ...]) -> tuple[Any, Any]:
    callee = typing.resolve_value_type(function)
    return callee, callee.get_call_type(typing, kinds, {})


def forward(typing: Any, function: Any, kinds: tuple[Any, ...], *extra: Any) -> tuple[Any, Any]:
    """A primitive's signature and code that just call `function`, without the `extra` arguments."""
    kinds = tuple(map(types.unliteral, kinds))
    result = resolve(typing, function, kinds)[1].return_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(context, builder, function, kinds, values[: len(kinds)])[1]

    return result(*kinds, *extra), emit


def procedure(body: Callable[..., None], *kinds: Any) -> tuple[Any, Any]:
    """A primitive's signature and code, for a `body(context, builder, *values)` with no result."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        body(context, builder, *values)
        return context.get_dummy_value()

    return types.none(*kinds), emit


def fail_if(context: Any, builder: Any, condition: Any, kind: type, message: str) -> None:
    """Raise. In the step loop this becomes a per-row status, which leaves the loop SIMD."""
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, kind, (message,))


def offset(builder: Any, pointer: Any, size: Any) -> Any:
    """`pointer` moved on by `size` bytes. Unlike integer arithmetic, this keeps alias facts."""
    moved = builder.gep(builder.bitcast(pointer, POINTER), [size], inbounds=True)
    return builder.bitcast(moved, pointer.type)


def llvm_function(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
