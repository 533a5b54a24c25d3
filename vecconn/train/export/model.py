"""The inputs and outputs of an exported policy, and all that lies between them and its network.

The names are those of Schola's own models, by which Unreal binds its buffers.
"""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core import archive
from vecconn.core.spaces import Leaf
from vecconn.train.actions import MASK, ActionLeaf, Actions
from vecconn.train.export.graph import Graph, Tensor
from vecconn.train.export.networks import run_network
from vecconn.train.features import Feature
from vecconn.train.policy import Policy

_STATE_IN, _STATE_OUT = "state_in", "state_out"
_UNREAL_TYPES = {spaces.Box: np.float32, spaces.MultiBinary: np.bool_}


def write_onnx(policy: Policy, path: archive.FilePath, has_masks: bool, for_unreal: bool) -> None:
    graph, actions = Graph(), policy.actions
    has_masks = has_masks and bool(actions.shape.options) and not policy.mask_leaves
    inputs = [_name(each.leaf, policy.observation_space, "obs") for each in policy.features]
    outputs = [_name(leaf, policy.action_space, "action") for leaf in actions.leaves]
    if for_unreal:
        _check_for_unreal(policy, inputs + outputs, has_masks)
    outputs = [f"action.{name}" if name in inputs else name for name in outputs]
    others = [*([MASK] if has_masks else []), *([_STATE_IN, _STATE_OUT] if policy.memory else [])]
    _check_distinct(inputs + outputs + others)

    raw = []
    for name, feature in zip(inputs, policy.features, strict=True):
        given = graph.input(name, _dtype(feature.leaf, for_unreal), feature.leaf.shape)
        raw.append(graph.reshape(given, [feature.input.size]))
    masks = graph.input(MASK, np.bool_, [actions.shape.options]) if has_masks else None
    if policy.mask_leaves and actions.shape.options:
        masks = _own_masks(graph, policy, raw)
    memory = graph.input(_STATE_IN, np.float32, [policy.memory]) if policy.memory else None

    encoded = [_encoded(graph, *pair) for pair in zip(policy.features, raw, strict=True)]
    parameters, memory = run_network(graph, policy, encoded, memory)
    for name, leaf, place in zip(outputs, actions.leaves, actions.shape.leaves, strict=True):
        if place.is_discrete:
            action = _choices(graph, actions, place, parameters, masks)
        else:
            action = _reals(graph, actions, place, parameters)
        graph.output(name, action, _dtype(leaf, for_unreal), leaf.shape)
    if memory is not None:
        graph.output(_STATE_OUT, memory, np.float32, [policy.memory or 0])
    data = graph.model().SerializeToString()
    with archive.replacing(path) as file:
        file.write(data)


def _name(leaf: Leaf, space: spaces.Space[Any], root: str) -> str:
    return ".".join(map(str, leaf.path if isinstance(space, spaces.Dict) else (root, *leaf.path)))


def _dtype(leaf: Leaf, for_unreal: bool) -> np.dtype[Any]:
    if not for_unreal:
        return leaf.dtype
    kinds = (dtype for kind, dtype in _UNREAL_TYPES.items() if isinstance(leaf.space, kind))
    return np.dtype(next(kinds, np.int64))


def _check_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1 or not name:
            raise ValueError(
                f"The model cannot have a part called {name!r} there. Rename that key."
            )


def _check_for_unreal(policy: Policy, names: list[str], has_masks: bool) -> None:
    """Unreal binds each tensor to the key of its name, and takes some names for memory."""
    _check_distinct(names)
    leaves = [*(feature.leaf for feature in policy.features), *policy.actions.leaves]
    for name, leaf in zip(names, leaves, strict=True):
        if leaf.path not in ((), (name,)) or name.startswith((_STATE_IN, _STATE_OUT)):
            raise ValueError(
                f"Unreal cannot bind {name!r}. It takes one space or a flat Dict, with no key that "
                f"starts with {_STATE_IN} or {_STATE_OUT}. Change the space, or pass unreal=False."
            )
    if has_masks:
        raise ValueError(f"Unreal binds only observations. Make {MASK} a key of those.")


def _real_type(dtype: np.dtype[Any]) -> type[np.floating]:
    """Some runtimes have no float64, so it is used only where float32 would lose digits."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _encoded(graph: Graph, feature: Feature, raw: Tensor) -> Tensor:
    if feature.treatment.scaling == "one_hot":
        low, high = (np.ravel(each).astype(np.int64) for each in feature.leaf.integer_range() or ())
        parts = np.repeat(np.arange(len(low)), high - low + 1)
        values = np.arange(len(parts)) - feature.places[parts]
        repeated = graph.apply("Gather", graph.cast(raw, np.int64), parts, axis=1)
        return graph.cast(graph.apply("Equal", repeated, values), np.float32)
    real = _real_type(feature.leaf.dtype)
    x = graph.cast(raw, real)
    if feature.treatment.scaling != "none":
        x = graph.apply("Sub", x, feature.shift.astype(real))
        x = graph.apply("Mul", x, feature.scale.astype(real))
    x = graph.cast(x, np.float32)
    if math.isfinite(feature.limit):
        x = graph.apply(
            "Clip", x, *(np.array(sign * feature.limit, np.float32) for sign in (-1, 1))
        )
    return x


def _own_masks(graph: Graph, policy: Policy, raw: list[Tensor]) -> Tensor:
    """The policy itself is asked which of an observation's numbers masks each option."""
    columns = [np.zeros((1, *each.leaf.shape), np.int64) for each in policy.features]
    first = 2  # Since 1 is the flag of a part that has no mask.
    for at in policy.mask_leaves:
        columns[at] += first + np.arange(columns[at].size).reshape(columns[at].shape)
        first += columns[at].size
    numbers = policy.masks(columns, None)
    assert numbers is not None
    flags = graph.joined([graph.cast(raw[at], np.bool_) for at in policy.mask_leaves])
    picked = graph.apply("Gather", flags, (numbers[0] - 2).clip(0), axis=1)
    return graph.apply("Or", picked, numbers[0] == 1)


def _choices(
    graph: Graph, actions: Actions, leaf: ActionLeaf, parameters: Tensor, masks: Tensor | None
) -> Tensor:
    chosen, own = [], slice(leaf.first, leaf.first + leaf.size)
    for first, stop in itertools.pairwise(actions.bounds[own.start : own.stop + 1].tolist()):
        logits = graph.columns(parameters, first, stop)
        best = graph.apply("ArgMax", logits, axis=1)
        if masks is not None:  # With nothing allowed, all is.
            allowed = graph.columns(masks, first, stop)
            kept = graph.apply("Where", allowed, logits, np.array(-np.inf, np.float32))
            is_any = graph.apply("ReduceMax", graph.cast(allowed, np.float32), np.array([1]))
            masked = graph.apply("ArgMax", kept, axis=1)
            best = graph.apply("Where", graph.cast(is_any, np.bool_), masked, best)
        chosen.append(best)
    return graph.apply("Add", graph.joined(chosen), actions.lowest[own])


def _reals(graph: Graph, actions: Actions, leaf: ActionLeaf, parameters: Tensor) -> Tensor:
    real, first = _real_type(np.dtype(leaf.dtype)), actions.shape.options + leaf.first
    x = graph.cast(graph.columns(parameters, first, first + leaf.size), real)
    steps = {"Mul": actions.scale, "Add": actions.centre, "Max": actions.low, "Min": actions.high}
    for operator, numbers in steps.items():
        x = graph.apply(operator, x, numbers[leaf.first :][: leaf.size].astype(real))
    return x if np.dtype(leaf.dtype).kind == "f" else graph.apply("Round", x)
