"""Action distributions and PPO's loss, with its gradient. Both kinds of network use these.

`parameters[i, column]` holds logits, split among the action's parts by `counts`. With no counts it
holds the means of a Gaussian, then the logs of its deviations. Column c belongs to row `rows[c]` of
the batch. Empty `masks` allow everything. Inner loops run along the columns, and so vectorise;
`scratch` has `SCRATCH_ROWS` rows for them.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import boolean, float32, float64, int64, types

from vecconn.train.jit.elementary import exp, log
from vecconn.train.jit.kernels import kernel
from vecconn.train.jit.primitives import INLINED

MATRIX, VECTOR, INDICES, MASKS = float32[:, ::1], float32[::1], int64[::1], boolean[:, ::1]
# Counts, masks, actions, their log-probabilities when taken, advantages, returns, coefficients.
BATCH = types.Tuple([INDICES, MASKS, MATRIX, VECTOR, VECTOR, VECTOR, float64[::1]])
CLIP_RANGE, ENTROPY_WEIGHT, VALUE_WEIGHT, MASK_WEIGHT = range(4)
STATISTICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION = range(5)
SCRATCH_ROWS = 4

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
# The logit of a masked action. It is finite, so that zero times it is zero.
_NEVER = -1e30
_shared = numba.njit(**INLINED | {"forceinline": False})


@_shared
def _normalizer(logits: Any, size: int, out: Any, total: Any) -> None:
    """The log of each column's summed exponentials."""
    for column in range(size):
        out[column], total[column] = _NEVER, 0.0
    for line in logits:
        for column in range(size):
            out[column] = max(out[column], line[column])
    for line in logits:
        for column in range(size):
            total[column] += exp(np.float64(line[column] - out[column]))
    for column in range(size):
        out[column] += log(np.float64(total[column]))


@_shared
def _log_softmax(
    parameters: Any, first: int, stop: int, masks: Any, rows: Any, out: Any, scratch: Any
) -> None:
    for index in range(first, stop):
        source, target = parameters[index], out[index]
        for column in range(len(rows)):
            target[column] = source[column]
        for column in range(len(rows) if masks.shape[1] else 0):
            target[column] = source[column] if masks[rows[column], index] else _NEVER
    normalizer = scratch[0]
    _normalizer(out[first:stop], len(rows), normalizer, scratch[1])
    for line in out[first:stop]:
        for column in range(len(rows)):
            line[column] -= normalizer[column]


@kernel(MATRIX, INDICES, MASKS, INDICES, MATRIX, MATRIX, VECTOR, MATRIX)
def sample(
    parameters: Any,
    counts: Any,
    masks: Any,
    rows: Any,
    noise: Any,
    actions: Any,
    log_probs: Any,
    scratch: Any,
) -> None:
    """Turns uniform noise (normal for a Gaussian) into actions. Spoils `parameters`."""
    size, first = actions.shape[1], 0
    for row in range(len(rows)):
        log_probs[row] = 0
    for part in range(size):
        if len(counts) == 0:
            for row in range(len(rows)):
                log_std = np.float64(parameters[size + part, row])
                actions[row, part] = parameters[part, row] + exp(log_std) * noise[row, part]
                log_probs[row] -= 0.5 * noise[row, part] ** 2 + log_std + _HALF_LOG_TAU
            continue
        _log_softmax(parameters, first, first + counts[part], masks, rows, parameters, scratch)
        left, chosen = scratch[0], scratch[1]
        for row in range(len(rows)):
            left[row], chosen[row] = noise[row, part], 0
        for option in range(counts[part]):
            line = parameters[first + option]
            for row in range(len(rows)):
                chance = exp(np.float64(line[row]))
                chosen[row] = option if (left[row] >= 0) & (chance > 0) else chosen[row]
                left[row] -= chance
        for row in range(len(rows)):
            actions[row, part] = chosen[row]
            log_probs[row] += parameters[first + int(chosen[row]), row]
        first += counts[part]


@_shared
def _total(line: Any, size: int) -> float:
    total = 0.0
    for column in range(size):
        total += line[column]
    return total


@_shared
def _surrogate(rows: Any, batch: Any, scratch: Any, statistics: Any) -> None:
    """Turns the log-probabilities in `scratch[3]` into the clipped loss's derivative by them."""
    _, _, _, old, advantages, _, coefficients = batch
    loss, divergence, strayed, line = scratch[0], scratch[1], scratch[2], scratch[3]
    reach = coefficients[CLIP_RANGE]
    for column in range(len(rows)):
        line[column] -= old[rows[column]]
        loss[column] = advantages[rows[column]]
    for column in range(len(rows)):
        ratio = exp(np.float64(line[column]))
        plain, clipped = ratio * loss[column], min(max(ratio, 1 - reach), 1 + reach) * loss[column]
        loss[column] = -clipped if clipped < plain else -plain
        divergence[column], strayed[column] = ratio - 1 - line[column], abs(ratio - 1) > reach
        line[column] = 0.0 if clipped < plain else -plain
    statistics[POLICY_LOSS] += _total(loss, len(rows))
    statistics[APPROX_KL] += _total(divergence, len(rows))
    statistics[CLIP_FRACTION] += _total(strayed, len(rows))


@_shared
def policy_gradient(
    parameters: Any,
    rows: Any,
    batch: Any,
    scale: float,
    gradient: Any,
    scratch: Any,
    statistics: Any,
) -> None:
    """The gradient by `parameters` of `scale` times the summed loss."""
    counts, masks, actions, _, _, _, coefficients = batch
    size, parts, pull, bonus = len(rows), actions.shape[1], scratch[3], coefficients[ENTROPY_WEIGHT]
    for column in range(size):
        pull[column] = 0
    if len(counts) == 0:
        for part in range(parts):
            means, log_stds = parameters[part], parameters[parts + part]
            by_mean, by_spread = gradient[part], gradient[parts + part]
            for column in range(size):
                by_mean[column] = actions[rows[column], part] - means[column]
            for column in range(size):
                precision = exp(-np.float64(log_stds[column]))
                score = by_mean[column] * precision
                pull[column] -= 0.5 * score**2 + log_stds[column] + _HALF_LOG_TAU
                by_mean[column], by_spread[column] = score * precision, score**2 - 1
            statistics[ENTROPY] += _total(log_stds, size) + size * (0.5 + _HALF_LOG_TAU)
        _surrogate(rows, batch, scratch, statistics)
        for index in range(2 * parts):
            line = gradient[index]
            for column in range(size):
                line[column] = (line[column] * pull[column] - bonus * (index >= parts)) * scale
        return

    first = 0
    for part in range(parts):
        _log_softmax(parameters, first, first + counts[part], masks, rows, gradient, scratch)
        for column in range(size):
            pull[column] += gradient[first + int(actions[rows[column], part]), column]
        first += counts[part]
    _surrogate(rows, batch, scratch, statistics)
    entropy, unmasked, first = scratch[0], scratch[1], 0
    push = coefficients[MASK_WEIGHT] if masks.shape[1] else 0.0
    for part in range(parts):
        stop = first + counts[part]
        if push:
            _normalizer(parameters[first:stop], size, unmasked, entropy)
        for column in range(size):
            entropy[column] = 0
        for line in gradient[first:stop]:
            for column in range(size):
                entropy[column] -= exp(np.float64(line[column])) * line[column]
        statistics[ENTROPY] += _total(entropy, size)
        for index in range(first, stop):
            line, logits = gradient[index], parameters[index]
            for column in range(size):
                factor = bonus * (line[column] + entropy[column]) - pull[column] - push
                line[column] = exp(np.float64(line[column])) * factor * scale
            for column in range(size if push else 0):
                line[column] += push * exp(np.float64(logits[column] - unmasked[column])) * scale
        for column in range(size):
            gradient[first + int(actions[rows[column], part]), column] += pull[column] * scale
        first = stop


@_shared
def value_gradient(
    values: Any, rows: Any, batch: Any, scale: float, gradient: Any, statistics: Any
) -> None:
    returns, weight, total = batch[5], batch[6][VALUE_WEIGHT], 0.0
    for column in range(len(rows)):
        error = values[0, column] - returns[rows[column]]
        total += error**2
        gradient[0, column] = 2 * weight * scale * error
    statistics[VALUE_LOSS] += total


@kernel(MATRIX, INDICES, BATCH, MATRIX, MATRIX, float64[::1])
def loss_gradient(
    outputs: Any, rows: Any, batch: Any, gradient: Any, scratch: Any, statistics: Any
) -> None:
    """For a network that differentiates itself. The last row of `outputs` is the value."""
    last, scale = len(outputs) - 1, 1 / len(rows)
    policy_gradient(outputs, rows, batch, scale, gradient, scratch, statistics)
    value_gradient(outputs[last:], rows, batch, scale, gradient[last:], statistics)
