"""Action distributions and PPO's loss, with its gradient. Both kinds of network use these.

`parameters[i, row]` holds logits, split among the action's parts by `counts`. With no counts it
holds the means of a Gaussian, then the logs of its deviations. Empty `masks` allow everything.
"""

import math
from typing import Any

import numpy as np
from numba import boolean, float32, float64, int64, types

from vecconn.compiler.cache import kernel
from vecconn.compiler.elementary import exp, log
from vecconn.compiler.emit import inlined

MATRIX, VECTOR, INDICES, MASKS = float32[:, ::1], float32[::1], int64[::1], boolean[:, ::1]
# Counts, masks, actions, their log-probabilities when taken, advantages, returns, coefficients.
BATCH = types.Tuple([INDICES, MASKS, MATRIX, VECTOR, VECTOR, VECTOR, float64[::1]])
CLIP_RANGE, ENTROPY_WEIGHT, VALUE_WEIGHT, MASK_WEIGHT = range(4)
STATISTICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION = range(5)

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


@inlined
def _allowed(masks: Any, row: int, index: int) -> bool:
    return masks.shape[1] == 0 or masks[row, index]


@inlined
def _softmax(
    parameters: Any, column: int, first: int, stop: int, masks: Any, row: int, out: Any
) -> float:
    """Writes one part's probabilities to `out`. Returns the log of their normaliser."""
    top = -np.inf
    for index in range(first, stop):
        if _allowed(masks, row, index):
            top = max(top, parameters[index, column])
    total = 0.0
    for index in range(first, stop):
        weight = exp(parameters[index, column] - top) if _allowed(masks, row, index) else 0.0
        out[index, column] = weight
        total += weight
    for index in range(first, stop):
        out[index, column] *= 1 / total
    return top + log(total)


@kernel(MATRIX, INDICES, MASKS, MATRIX, MATRIX, VECTOR, MATRIX)
def sample(
    parameters: Any, counts: Any, masks: Any, noise: Any, actions: Any, log_probs: Any, scratch: Any
) -> None:
    """Turns noise, uniform for discrete parts and else normal, into actions."""
    size = actions.shape[1]
    for row in range(len(actions)):
        log_prob, first = 0.0, 0
        for part in range(size):
            if len(counts) == 0:
                spread = np.float64(parameters[size + part, row])
                actions[row, part] = parameters[part, row] + exp(spread) * noise[row, part]
                log_prob -= 0.5 * noise[row, part] ** 2 + spread + _HALF_LOG_TAU
                continue
            stop = first + counts[part]
            normaliser = _softmax(parameters, row, first, stop, masks, row, scratch)
            chosen, below = first, 0.0
            for index in range(first, stop):
                chosen = index if below <= noise[row, part] and scratch[index, row] > 0 else chosen
                below += scratch[index, row]
            actions[row, part] = chosen - first
            log_prob += parameters[chosen, row] - normaliser
            first = stop
        log_probs[row] = log_prob


@inlined
def _surrogate(log_prob: float, row: int, batch: Any, statistics: Any) -> float:
    """The derivative of the clipped objective's loss by the log-probability."""
    _, _, _, log_probs, advantages, _, coefficients = batch
    log_ratio = log_prob - log_probs[row]
    ratio, reach = exp(log_ratio), coefficients[CLIP_RANGE]
    plain = ratio * advantages[row]
    clipped = min(max(ratio, 1 - reach), 1 + reach) * advantages[row]
    statistics[POLICY_LOSS] -= clipped if clipped < plain else plain
    statistics[APPROX_KL] += ratio - 1 - log_ratio
    statistics[CLIP_FRACTION] += abs(ratio - 1) > reach
    return 0.0 if clipped < plain else -plain


@inlined
def _gaussian_gradient(
    parameters: Any, rows: Any, batch: Any, scale: float, gradient: Any, statistics: Any
) -> None:
    actions, bonus = batch[2], batch[6][ENTROPY_WEIGHT]
    size = actions.shape[1]
    for column in range(len(rows)):
        row, log_prob = rows[column], 0.0
        for part in range(size):
            spread = np.float64(parameters[size + part, column])
            precision = exp(-spread)
            score = (actions[row, part] - parameters[part, column]) * precision
            log_prob -= 0.5 * score**2 + spread + _HALF_LOG_TAU
            statistics[ENTROPY] += spread + 0.5 + _HALF_LOG_TAU
            gradient[part, column], gradient[size + part, column] = score * precision, score**2 - 1
        pull = _surrogate(log_prob, row, batch, statistics)
        for part in range(size):
            gradient[part, column] *= pull * scale
            gradient[size + part, column] = (gradient[size + part, column] * pull - bonus) * scale


@inlined
def _categorical_gradient(
    parameters: Any, rows: Any, batch: Any, scale: float, gradient: Any, statistics: Any
) -> None:
    counts, masks, actions, _, _, _, coefficients = batch
    for column in range(len(rows)):
        row, log_prob, first = rows[column], 0.0, 0
        for part in range(len(counts)):
            normaliser = _softmax(
                parameters, column, first, first + counts[part], masks, row, gradient
            )
            log_prob += parameters[first + int(actions[row, part]), column] - normaliser
            first += counts[part]
        pull, first = _surrogate(log_prob, row, batch, statistics), 0
        for part in range(len(counts)):
            stop, chosen = first + counts[part], first + int(actions[row, part])
            # The normaliser again, from the likeliest action; and the mean logit.
            likeliest, mean, top = first, 0.0, -np.inf
            for index in range(first, stop):
                likeliest = (
                    index if gradient[index, column] > gradient[likeliest, column] else likeliest
                )
                mean += (
                    gradient[index, column] * parameters[index, column]
                    if gradient[index, column]
                    else 0.0
                )
                top = max(top, parameters[index, column])
            normaliser = parameters[likeliest, column] - log(
                np.float64(gradient[likeliest, column])
            )
            statistics[ENTROPY] += normaliser - mean
            unmasked = 0.0
            for index in range(first, stop if masks.shape[1] else first):
                unmasked += exp(parameters[index, column] - top)
            for index in range(first, stop):
                chance, logit = gradient[index, column], parameters[index, column]
                slope = pull * ((index == chosen) - chance)
                slope += coefficients[ENTROPY_WEIGHT] * chance * (logit - mean) if chance else 0.0
                if masks.shape[1]:
                    slope += coefficients[MASK_WEIGHT] * (exp(logit - top) / unmasked - chance)
                gradient[index, column] = slope * scale
            first = stop


@inlined
def policy_gradient(
    parameters: Any, rows: Any, batch: Any, scale: float, gradient: Any, statistics: Any
) -> None:
    """The loss's gradient by `parameters`, whose columns are these rows of the batch."""
    if len(batch[0]):
        _categorical_gradient(parameters, rows, batch, scale, gradient, statistics)
    else:
        _gaussian_gradient(parameters, rows, batch, scale, gradient, statistics)


@inlined
def value_gradient(
    values: Any, rows: Any, batch: Any, scale: float, gradient: Any, statistics: Any
) -> None:
    returns, weight, total = batch[5], batch[6][VALUE_WEIGHT], 0.0
    for column in range(len(rows)):
        error = values[0, column] - returns[rows[column]]
        total += error**2
        gradient[0, column] = 2 * weight * scale * error
    statistics[VALUE_LOSS] += total


@kernel(MATRIX, INDICES, BATCH, MATRIX, float64[::1])
def loss_gradient(outputs: Any, rows: Any, batch: Any, gradient: Any, statistics: Any) -> None:
    """For a network that differentiates itself. The last row of `outputs` is the value."""
    last, scale = len(outputs) - 1, 1 / len(rows)
    policy_gradient(outputs, rows, batch, scale, gradient, statistics)
    value_gradient(outputs[last:], rows, batch, scale, gradient[last:], statistics)
