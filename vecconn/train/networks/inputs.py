"""Reads a tile's observations from a rollout, in their own dtypes. This is traced."""

from collections.abc import Sequence

import numpy as np

from vecconn.train.features import Input
from vecconn.train.simd.control import each
from vecconn.train.simd.memory import Pointer
from vecconn.train.simd.values import Value
from vecconn.train.tiles import Activations, Tile


def read(tile: Tile, inputs: Sequence[Input], numbers: Sequence[int]) -> Activations:
    """The leaves of these numbers, one after another, as `features.Feature` describes."""
    units = sum(inputs[number].units for number in numbers)
    found = Activations(tile, units, needs_gradient=False)
    for block in tile.each_block():
        if any(inputs[number].treatment.scaling == "one_hot" for number in numbers):
            found.clear(block)
        first = 0
        for number in numbers:
            leaf = inputs[number]
            column = tile.task.array(f"observations{number}", leaf.dtype)
            for lane, sample in tile.each_lane(block):
                row, target = column + sample * leaf.size, found.at(block, first) + lane
                for item in each(leaf.size):
                    unit, value = _feature(tile, leaf, number, row, item)
                    target[unit * tile.lanes] = value
            first += leaf.units
    return found


def _feature(
    tile: Tile, leaf: Input, number: int, row: Pointer, item: Value
) -> tuple[Value, Value | float]:
    """The unit that one number sets, and to what."""
    task, scaling = tile.task, leaf.treatment.scaling
    places = task.array(f"places{number}", np.int64)
    if scaling == "one_hot":  # An absent agent's zeros may lie outside the space.
        return (row[item] + places[item]).clamp(0, leaf.units - 1), 1.0
    unit = places[item] if leaf.treatment.grid_axis else item
    if scaling == "none":
        return unit, row.real(item)
    shift, scale = (task.array(f"{name}{number}", np.float64)[item] for name in ("shift", "scale"))
    limit = task.real(f"limit{number}")
    return unit, ((row.real(item, "double") - shift) * scale).to("float").clamp(-limit, limit)
