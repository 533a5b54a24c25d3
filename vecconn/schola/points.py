"""Spaces and their values, to and from Schola's messages."""

import math
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.definition import Agents, InteractionDefinition, TrainingDefinition
from vecconn.core.spaces import Leaf, convert
from vecconn.schola.schema import DTYPES, messages

_INT32_MAX = 2**31 - 1
_KINDS = {
    spaces.Box: "box",
    spaces.Discrete: "discrete",
    spaces.MultiDiscrete: "multi_discrete",
    spaces.MultiBinary: "multi_binary",
}


def kind_of(space: spaces.Space[Any]) -> str | None:
    return next((name for kind, name in _KINDS.items() if isinstance(space, kind)), None)


def write_space(message: Any, space: Any) -> None:
    counts = getattr(space, "nvec", getattr(space, "n", 0))
    flat = not np.any(getattr(space, "start", 0)) and np.max(counts) <= _INT32_MAX
    if isinstance(space, spaces.Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key, part in space.items():
            write_space(message.dict_space.spaces[key], part)
    elif isinstance(space, spaces.Box):
        box = message.box_space
        for low, high in zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True):
            box.dimensions.add(low=low, high=high)
        box.shape_dimensions[:], box.dtype = space.shape, DTYPES.index(space.dtype)
    elif isinstance(space, spaces.Discrete) and flat:
        message.discrete_space.high = int(space.n)
    elif isinstance(space, spaces.MultiDiscrete) and flat and len(space.shape) == 1:
        message.multi_discrete_space.high[:] = space.nvec.tolist()
    elif isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        message.multi_binary_space.shape = space.shape[0]
    else:
        raise ValueError(
            f"Schola's protocol cannot carry {space}. It has Box, Dict, and flat Discrete, "
            "MultiDiscrete and MultiBinary that start at 0. Convert the space with a wrapper."
        )


def read_space(message: Any) -> spaces.Space[Any]:
    match message.WhichOneof("choice"):
        case "dict_space":
            parts = message.dict_space.spaces
            return spaces.Dict({key: read_space(parts[key]) for key in sorted(parts)})
        case "box_space" if 0 <= message.box_space.dtype < len(DTYPES):
            box, dtype = message.box_space, DTYPES[message.box_space.dtype]
            shape = tuple(box.shape_dimensions) or (len(box.dimensions),)
            bounds = [[each.low for each in box.dimensions], [each.high for each in box.dimensions]]
            if dtype.kind in "iu":  # float32 rounds the widest bounds outwards.
                limits = np.iinfo(dtype)
                bounds = [
                    [int(min(max(x, limits.min), limits.max)) for x in side] for side in bounds
                ]
            low, high = np.array(bounds, dtype).reshape(2, *shape)
            return spaces.Box(low, high, shape, dtype)
        case "discrete_space":
            return spaces.Discrete(message.discrete_space.high)
        case "multi_discrete_space":
            return spaces.MultiDiscrete(list(message.multi_discrete_space.high))
        case "multi_binary_space":
            return spaces.MultiBinary(message.multi_binary_space.shape)
    raise ValueError(f"The server sent a space of no known kind: {message}")


def write_definition(definition: TrainingDefinition) -> bytes:
    encoded = []
    for agents in definition.distinct:
        message = messages.TrainingDefinition()
        entries = message.environment_definitions.add().agent_definitions
        for name, agent in agents.items():
            write_space(entries[str(name)].obs_space, agent.observation_space)
            write_space(entries[str(name)].action_space, agent.action_space)
            entries[str(name)].agent_type = agent.agent_type
        encoded.append(message.SerializeToString())
    return b"".join(encoded) * (definition.num_envs // len(encoded))


def read_definition(data: bytes) -> list[Agents]:
    """Each env's agents, under their names on the wire. Maps have no order, so these are sorted."""
    environments = []
    for env in messages.TrainingDefinition.FromString(data).environment_definitions:
        found = env.agent_definitions
        order = sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
        environments.append(
            {
                name: InteractionDefinition(
                    read_space(found[name].obs_space),
                    read_space(found[name].action_space),
                    agent_type=found[name].agent_type.strip(),
                )
                for name in order
            }
        )
    if not (environments and all(environments)):
        raise ValueError("The server has no environments, or has one with no agents.")
    return environments


def check_carried(leaf: Leaf, column: np.ndarray, what: str) -> None:
    """Refuse values that the wire would change, other than by rounding a float."""
    if kind_of(leaf.space) != "box":
        low, high = leaf.integer_range() or (0, 0)
        wrong = (column < low) | (column > high)
    elif leaf.dtype.itemsize <= 2 or leaf.dtype == np.float32:
        return
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = column.astype(np.float32)
            wrong = (
                np.isinf(narrow) != np.isinf(column)
                if leaf.dtype.kind == "f"
                else narrow.astype(leaf.dtype) != column
            )
    if wrong.any():
        raise ValueError(
            f"The {leaf.label(what)} holds {column[wrong].flat[0]}, which Schola's protocol cannot "
            f"carry for {leaf.space}: Box values travel as float32. Rescale it with a wrapper."
        )


def write_point(point: Any, leaf: Leaf, value: np.ndarray) -> None:
    for key in leaf.path:
        point = point.dict_point.values[key]
    kind = kind_of(leaf.space)
    part = getattr(point, f"{kind}_point")
    if kind == "discrete":
        part.value = int(value)
        return
    part.values[:] = value.ravel().astype(np.float32 if kind == "box" else np.int64).tolist()
    if kind == "box":
        part.dtype, part.shape[:] = DTYPES.index(leaf.dtype), leaf.shape


def read_point(point: Any, leaf: Leaf) -> np.ndarray:
    """Raises a ValueError whose text goes on from the leaf's name."""
    for key in leaf.path:
        if key not in point.dict_point.values:
            raise ValueError("is missing")
        point = point.dict_point.values[key]
    kind = kind_of(leaf.space)
    if point.WhichOneof("choice") != f"{kind}_point":
        raise ValueError(f"is {point.WhichOneof('choice') or 'empty'}, but needs a {kind}_point")
    part = getattr(point, f"{kind}_point")
    if kind == "discrete":
        return convert(part.value, (), leaf.dtype)
    values = np.array(part.values, np.float32 if kind == "box" else np.int64)
    shape = tuple(getattr(part, "shape", ()))
    allowed = [(), leaf.shape or (1,)]
    if len(leaf.shape) == 3:
        # Unreal's camera declares (C, H, W) and fills it so, but some releases label it (C, W, H).
        channels, height, width = leaf.shape
        allowed.append((channels, width, height))
    if values.size != math.prod(leaf.shape) or shape not in allowed:
        raise ValueError(f"has {values.size} values in shape {shape}, but needs shape {leaf.shape}")
    return convert(values.reshape(leaf.shape), leaf.shape, leaf.dtype)
