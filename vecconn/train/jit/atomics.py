"""Atomic operations on a block of int64 words, given by its address."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from vecconn.train.jit.primitives import WORD, procedure

_INT = types.int64


def _word(builder: Any, words: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(words, WORD.as_pointer()), [index])


@intrinsic
def get(typing: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_word(builder, *values), "acquire", 8)

    return _INT(_INT, _INT), emit


@intrinsic
def put(typing: Any, words: Any, index: Any, value: Any) -> Any:
    def body(context: Any, builder: Any, words: Any, index: Any, value: Any) -> None:
        builder.store_atomic(value, _word(builder, words, index), "release", 8)

    return procedure(body, _INT, _INT, _INT)


@intrinsic
def fetch_add(typing: Any, words: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _word(builder, *values[:2]), values[2], "acq_rel")

    return _INT(_INT, _INT, _INT), emit
