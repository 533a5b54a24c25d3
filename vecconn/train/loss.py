"""PPO's loss (Schulman et al., 2017), in traced code, and its gradient over a minibatch."""

from typing import NamedTuple

import numpy as np

from vecconn.train.distributions import Distribution, Judgement
from vecconn.train.networks.base import Design, Outputs
from vecconn.train.simd.control import each
from vecconn.train.simd.functions import exp
from vecconn.train.simd.kernels import Task
from vecconn.train.simd.memory import Index, Variable
from vecconn.train.simd.values import Value, gradients, where
from vecconn.train.tiles import Activations, Tile

# A row of statistics has a cache line to itself.
STATISTICS_WIDTH = 8


class Target(NamedTuple):
    """What a rollout has recorded of a sample."""

    log_prob: Value
    advantage: Value
    value: Value


class Coefficients(NamedTuple):
    """The settings of the same names."""

    clip_range: Value
    entropy_coefficient: Value
    value_coefficient: Value
    mask_coefficient: Value


class Statistics(NamedTuple):
    policy_loss: Value
    value_loss: Value
    entropy: Value
    approx_kl: Value
    clip_fraction: Value


STATISTICS = Statistics._fields


def ppo_loss(
    judged: Judgement, value: Value, target: Target, settings: Coefficients
) -> tuple[Value, Statistics]:
    log_ratio = judged.log_prob - target.log_prob
    ratio = exp(log_ratio)
    clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
    policy_loss = -(ratio * target.advantage).minimum(clipped * target.advantage)
    value_loss = (value - target.value) * (value - target.value)
    loss = (
        policy_loss
        + settings.value_coefficient * value_loss
        - settings.entropy_coefficient * judged.entropy
        + settings.mask_coefficient * judged.masked_loss
    )
    is_clipped = (~ratio.equals(clipped)).to("float")
    return loss, Statistics(
        policy_loss, value_loss, judged.entropy, ratio - 1 - log_ratio, is_clipped
    )


def minibatch_gradient(design: Design, task: Task) -> None:
    """One task's share of the tiles of the round's minibatch."""
    bounds, pieces = task.array("bounds", np.int64), task.integer("pieces")
    start, stop = bounds[task.round], bounds[task.round + 1]
    size = design.tile_size
    tiles = (stop - start + (size - 1)) // size
    for number in each(tiles * task.index // pieces, tiles * (task.index + 1) // pieces):
        tile = Tile(task, design.lanes, design.blocks, learns=True)
        weights = _choose_samples(design, tile, start + number * size, stop)
        _pass_loss_back(design, design.forward(tile), weights)
        tile.backward()


def _choose_samples(design: Design, tile: Tile, first: Value, stop: Value) -> Activations:
    """From `order[first:stop]`. Returns 1 for each real transition, and else 0."""
    task, lanes = tile.task, tile.lanes
    order, active = task.array("order", np.int64), task.array("active", np.bool_)
    weights = Activations(tile, 1)
    if design.memory:
        tile.blocks = task.integer("sequence_length")
    else:
        tile.blocks = ((stop - first + (lanes - 1)) // lanes).minimum(tile.most_blocks)
    for block in tile.each_block():
        for lane in each(lanes):
            position = first + lane + (0 if design.memory else block * lanes)
            start = order[position.minimum(stop - 1)]
            sample = start + block * task.integer("rows") if design.memory else start
            is_real = (position < stop) & (sample < task.integer("samples"))
            tile.samples[block * lanes + lane] = sample = where(is_real, sample, start)
            weights.at(block)[lane] = is_real & active[sample]
    return weights


def _pass_loss_back(design: Design, outputs: Outputs, weights: Activations) -> None:
    """Set the gradients of a network's outputs, and add to the task's statistics."""
    tile = weights.tile
    task, sums = tile.task, [Variable(tile.constant(0)) for _ in STATISTICS]
    settings = Coefficients(*(task.real(name).spread(tile.lanes) for name in Coefficients._fields))
    for block in tile.each_block():
        distribution = Distribution(design.actions, outputs.parameters, block)
        judged, value = distribution.judge(), outputs.values[block, 0]
        loss, statistics = ppo_loss(judged, value, _target(tile, block), settings)
        weight = weights[block, 0]
        by_loss = weight * task.array("inverse_sizes")[task.round]
        *by_judged, outputs.values.gradient[block, 0] = gradients(loss, by_loss, [*judged, value])
        distribution.backward(Judgement(*by_judged))
        for total, statistic in zip(sums, statistics, strict=True):
            total.value += weight * statistic
    own = task.array("statistics", np.float64) + task.index * STATISTICS_WIDTH
    for at, total in enumerate(sums):
        own[at] += total.value.sum().to("double")


def _target(tile: Tile, block: Index) -> Target:
    columns = (tile.task.array(name) for name in ("log_probs", "advantages", "returns"))
    return Target(*(tile.gather(column, block) for column in columns))
