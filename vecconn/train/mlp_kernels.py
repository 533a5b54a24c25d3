"""The default networks' arithmetic: forward, loss and backward fused over tiles, and Adam.

Activations are `[unit, row]`, so that the loops between BLAS calls run along a tile. A network is
`layers[i] = (inputs, outputs, offset of its weights, first row of its activations)`; a layer's
biases follow its `[outputs, inputs]` weights. The policy's `log_std`s follow its last
biases, and become outputs as they are.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32, float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from vecconn.train.distributions import (
    BATCH,
    INDICES,
    MATRIX,
    VECTOR,
    policy_gradient,
    value_gradient,
)
from vecconn.train.jit.atomics import fetch_add, get, put
from vecconn.train.jit.elementary import polynomial, sqrt
from vecconn.train.jit.kernels import kernel
from vecconn.train.jit.primitives import INLINED, POINTER, inlined, procedure

# Small enough for OpenBLAS to multiply 64 x 64 layers without packing them first.
TILE = 128
# Rows of activations are this long. A power of two would put them all in the same cache sets.
PITCH = TILE + 16
# BLAS's `sgemm`, weights, the layers of policy and value, and `num_log_stds`.
MODEL = types.Tuple([int64, VECTOR, int64[:, :, ::1], int64])
# The words that the threads of an update share, a cache line apart.
NEXT_TASK, RELEASED_TASKS, FINISHED_TASKS = 0, 8, 16
BETAS, EPSILON = (0.9, 0.999), 1e-5

_reordered = numba.njit(fastmath={"reassoc", "contract", "nsz"}, **INLINED)


def _lambert(depth: int) -> tuple[tuple[float, ...], ...]:
    """tanh(x) / x as a ratio of polynomials in x * x, from Lambert's continued fraction."""
    top, bottom = np.polynomial.Polynomial([1.0]), np.polynomial.Polynomial([2.0 * depth + 1])
    for level in reversed(range(depth)):
        top, bottom = bottom, (2 * level + 1) * bottom + top * [0, 1]
    return tuple(tuple(map(float, each.coef / bottom.coef[0])) for each in (top, bottom))


_TANH_TOP, _TANH_BOTTOM = _lambert(12)


@inlined
def _tanh(x: Any) -> Any:
    x = np.float32(-8) if x < np.float32(-8) else np.float32(8) if x > np.float32(8) else x
    return x * polynomial(x * x, _TANH_TOP) / polynomial(x * x, _TANH_BOTTOM)


@intrinsic
def _gemm(
    typing: Any,
    address: Any,
    flips: Any,
    sizes: Any,
    a: Any,
    b: Any,
    beta: Any,
    c: Any,
    pitches: Any,
) -> Any:
    """Column-major `c = a @ b + beta * c`, with either factor transposed if `flips` says so."""

    def body(context: Any, builder: Any, *values: Any) -> None:
        def by_reference(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), POINTER)

        def integers(packed: Any) -> list[Any]:
            items = cgutils.unpack_tuple(builder, packed)
            return [by_reference(builder.trunc(item, ir.IntType(32))) for item in items]

        letter = ir.IntType(8)
        flags = [
            by_reference(builder.select(flip, letter(ord("T")), letter(ord("N"))))
            for flip in cgutils.unpack_tuple(builder, values[1])
        ]
        left, right, out = (
            builder.bitcast(context.make_array(kind)(context, builder, values[index]).data, POINTER)
            for kind, index in ((a, 3), (b, 4), (c, 6))
        )
        lda, ldb, ldc = integers(values[7])
        one, weight = by_reference(ir.FloatType()(1)), by_reference(values[5])
        arguments = [*flags, *integers(values[2]), one, left, lda, right, ldb, weight, out, ldc]
        kind = ir.FunctionType(ir.VoidType(), [POINTER] * len(arguments))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    triple = types.UniTuple(int64, 3)
    return procedure(
        body, int64, types.UniTuple(types.boolean, 2), triple, a, b, float32, c, triple
    )


@inlined
def _forward(model: Any, net: int, inputs: Any, count: int, activations: Any) -> None:
    """`inputs` is `[row, feature]`."""
    blas, weights, networks, num_log_stds = model
    layers, below, pitch = networks[net], inputs, inputs.shape[1]
    for layer in range(len(layers)):
        size, width, offset, first = layers[layer]
        above = activations[first:]
        _gemm(
            blas,
            (layer == 0, False),
            (count, width, size),
            below,
            weights[offset:],
            0.0,
            above,
            (pitch, size, PITCH),
        )
        biases = weights[offset + size * width :]
        for unit in range(width):
            line, bias = above[unit], biases[unit]
            if layer < len(layers) - 1:
                for row in range(count):
                    line[row] = _tanh(line[row] + bias)
            else:
                for row in range(count):
                    line[row] += bias
        if layer == len(layers) - 1 and net == 0:
            for unit in range(width, width + num_log_stds):
                for row in range(count):
                    above[unit, row] = biases[unit]
        below, pitch = above, PITCH


@_reordered
def _backward(
    model: Any, net: int, inputs: Any, count: int, activations: Any, deltas: Any, gradient: Any
) -> None:
    """Adds to `gradient`. `deltas`, laid out as `activations`, holds the outputs' gradient."""
    blas, weights, networks, num_log_stds = model
    layers = networks[net]
    for layer in range(len(layers) - 1, -1, -1):
        size, width, offset, first = layers[layer]
        above = deltas[first:]
        for unit in range(width + (num_log_stds if layer == len(layers) - 1 and net == 0 else 0)):
            line, total = above[unit], np.float32(0)
            if layer < len(layers) - 1:
                outputs = activations[first + unit]
                for row in range(count):
                    line[row] *= np.float32(1) - outputs[row] * outputs[row]
            for row in range(count):
                total += line[row]
            gradient[offset + size * width + unit] += total
        below, pitch = (activations[first - size :], PITCH) if layer else (inputs, size)
        _gemm(
            blas,
            (layer > 0, False),
            (size, width, count),
            below,
            above,
            1.0,
            gradient[offset:],
            (pitch, PITCH, size),
        )
        if layer:
            _gemm(
                blas,
                (False, True),
                (count, size, width),
                above,
                weights[offset:],
                0.0,
                deltas[first - size :],
                (PITCH, size, PITCH),
            )


@kernel(MODEL, int64, MATRIX, MATRIX, MATRIX)
def predict(model: Any, net: int, features: Any, out: Any, activations: Any) -> None:
    """Writes a network's outputs as `out[unit, row]`."""
    outputs = activations[model[2][net, -1, 3] :]
    for start in range(0, len(features), TILE):
        count = min(TILE, len(features) - start)
        _forward(model, net, features[start:], count, activations)
        for unit in range(len(out)):
            source, target = outputs[unit], out[unit, start:]
            for row in range(count):
                target[row] = source[row]


@inlined
def _run_task(
    model: Any,
    net: int,
    features: Any,
    rows: Any,
    batch: Any,
    scale: float,
    space: Any,
    gradient: Any,
    statistics: Any,
) -> None:
    inputs, activations, deltas, scratch = space
    last = model[2][net, -1, 3]
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        for row in range(len(tile)):
            source, target = features[tile[row]], inputs[row]
            for feature in range(len(source)):
                target[feature] = source[feature]
        _forward(model, net, inputs, len(tile), activations)
        if net == 0:
            policy_gradient(
                activations[last:], tile, batch, scale, deltas[last:], scratch, statistics
            )
        else:
            value_gradient(activations[last:], tile, batch, scale, deltas[last:], statistics)
        _backward(model, net, inputs, len(tile), activations, deltas, gradient)


@_reordered
def _adam(
    weights: Any, gradients: Any, moments: Any, step: int, rate: float, max_norm: float
) -> bool:
    """Sums the pieces' gradients, clips, and steps. A gradient that is not finite is refused."""
    total, first, second = gradients[0], moments[0], moments[1]
    for piece in range(1, len(gradients)):
        other = gradients[piece]
        for index in range(len(total)):
            total[index] += other[index]
    square = np.float32(0)
    for index in range(len(total)):
        square += total[index] * total[index]
    if not square < np.inf:
        return False
    shrink = np.float32(min(1.0, max_norm / (math.sqrt(square) + 1e-6)))
    size = np.float32(rate / (1 - BETAS[0] ** float(step)))
    unbias = np.float32(1 / (1 - BETAS[1] ** float(step)))
    for index in range(len(total)):
        gradient = total[index] * shrink
        first[index] += np.float32(1 - BETAS[0]) * (gradient - first[index])
        second[index] += np.float32(1 - BETAS[1]) * (gradient * gradient - second[index])
        weights[index] -= size * first[index] / (sqrt(second[index] * unbias) + np.float32(EPSILON))
    return True


@kernel(
    MODEL,
    MATRIX,
    BATCH,
    INDICES,
    INDICES,
    types.UniTuple(MATRIX, 4),
    MATRIX,
    float64[:, ::1],
    MATRIX,
    int64,
    float64,
    float64,
    int64,
    types.boolean,
)
def optimize(
    model: Any,
    features: Any,
    batch: Any,
    order: Any,
    bounds: Any,
    space: Any,
    gradients: Any,
    statistics: Any,
    moments: Any,
    steps: int,
    rate: float,
    max_norm: float,
    words: int,
    leads: bool,
) -> bool:
    """One thread's part in the gradient steps on `order[bounds[k]:bounds[k + 1]]`, for each k.

    A task is one network on one piece of a minibatch, and each piece has a gradient of its own, so
    the result does not depend on who runs what. The leader takes Adam's steps, and never waits for
    a task that nobody has started.
    """
    pieces, minibatches, finite = len(gradients), len(bounds) - 1, True
    tasks, stepped, split = 2 * pieces, 0, model[2][1, 0, 2]
    claimed = fetch_add(words, NEXT_TASK, 1)
    while claimed < tasks * minibatches or (leads and stepped < minibatches):
        if claimed < get(words, RELEASED_TASKS):
            minibatch, task = divmod(claimed, tasks)
            net, piece = divmod(task, pieces)
            rows = order[bounds[minibatch] : bounds[minibatch + 1]]
            part = rows[len(rows) * piece // pieces : len(rows) * (piece + 1) // pieces]
            own = gradients[piece, split:] if net else gradients[piece, :split]
            for index in range(len(own)):
                own[index] = 0
            _run_task(
                model,
                net,
                features,
                part,
                batch,
                1 / len(rows),
                space,
                gradients[piece],
                statistics[task],
            )
            fetch_add(words, FINISHED_TASKS, 1)
            claimed = fetch_add(words, NEXT_TASK, 1)
        elif leads and get(words, FINISHED_TASKS) == tasks * (stepped + 1):
            stepped += 1
            finite = finite and _adam(model[1], gradients, moments, steps + stepped, rate, max_norm)
            put(words, RELEASED_TASKS, tasks * min(stepped + 1, minibatches))
    return finite
