"""Checks a batch of actions before any env moves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecconn.core.buffers import Buffers
from vecconn.core.definition import TrainingDefinition
from vecconn.core.spaces import OBJECT, Leaf, pick

# A batch of actions, as one sequence of the user's own values for each leaf.
Columns = list[Any]


def checked_columns(
    buffers: Buffers, actions: object, env_ids: np.ndarray, strict: bool
) -> Columns:
    """The actions for these envs. If `strict`, they are valid, and in their spaces' dtypes."""
    columns = action_columns(buffers.definition, actions, len(env_ids))
    if strict:
        return strict_columns(buffers.definition, columns, env_ids, buffers.running)
    return columns


def action_columns(definition: TrainingDefinition, actions: Any, num_envs: int) -> Columns:
    """One sequence per leaf, group after group, each with an entry per row, values untouched."""
    usual = type(actions) is np.ndarray and definition.flat_actions and actions.ndim
    if usual and len(actions) == num_envs * definition.num_agents:
        return [actions]
    groups = definition.groups
    if len(groups) > 1 and not (isinstance(actions, Mapping) and set(actions) == set(groups)):
        raise ValueError(f"Give the actions as a dict with the keys {list(groups)}, one a group.")
    columns = []
    for name, group in groups.items():
        tree = actions[name] if len(groups) > 1 else actions
        rows = num_envs * len(group.agents)
        for leaf in group.action_leaves:
            try:
                column = pick(tree, leaf.path)
            except (LookupError, TypeError):
                raise ValueError(
                    f"{leaf.label('actions')} is missing. Nest the actions as the action space "
                    f"is, with a batch at each leaf: {group.action_space}."
                ) from None
            if not isinstance(column, np.ndarray | list | tuple):
                column = _sequence(column)
            if getattr(column, "ndim", 1) == 0:
                raise TypeError(
                    f"{leaf.label('actions')} is the single value {column}. "
                    f"Give {rows} actions, one a row."
                )
            if len(column) != rows:
                raise ValueError(
                    f"{leaf.label('actions')} has {len(column)} entries. "
                    f"Give {rows} actions, one a row."
                )
            columns.append(column)
    return columns


def _sequence(column: Any) -> Any:
    if hasattr(column, "detach"):
        column = column.detach()
    if hasattr(column, "__array__") or not hasattr(column, "__iter__"):
        return np.asarray(column)
    return list(column)


def strict_columns(
    definition: TrainingDefinition, columns: Columns, env_ids: np.ndarray, running: np.ndarray
) -> list[np.ndarray]:
    """The columns in their spaces' shapes and dtypes. Actions that will be used must be valid."""
    strict = []
    remaining = iter(columns)
    for group in definition.groups.values():
        for leaf in group.action_leaves:
            column = next(remaining)
            if leaf.dtype is OBJECT:
                strict.append(column)
                continue
            given = numeric_column(leaf, column)
            if _plainly_valid(leaf, given):
                strict.append(given)
                continue
            cast, invalid = _cast(leaf, given)
            if invalid.any():
                rows = definition.rows_of(env_ids, group)
                used = invalid.reshape(len(rows), -1).any(axis=1) & running[rows]
                if used.any():
                    index = int(used.argmax())
                    env, position = divmod(int(rows[index]), definition.num_agents)
                    agent = f" ({definition.agents[position]})" if definition.multi_agent else ""
                    raise ValueError(
                        f"The {leaf.label('action')} for env {env}{agent} is {given[index]}, "
                        f"which is not valid for {leaf.space}. No env has moved; step again "
                        "with a valid action."
                    )
            strict.append(cast)
    return strict


def numeric_column(leaf: Leaf, column: Any) -> np.ndarray:
    """One leaf's actions as an array of the right shape and of any numeric dtype."""
    shape = (len(column), *leaf.shape)
    try:
        array = np.asarray(column)
    except ValueError:
        raise ValueError(f"{leaf.label('actions')} is ragged. Give the shape {shape}.") from None
    if array.shape != shape:
        raise ValueError(f"{leaf.label('actions')} has shape {array.shape}. Give {shape}.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{leaf.label('actions')} holds {array.dtype} values. Give numbers.")
    return array


def _plainly_valid(leaf: Leaf, given: np.ndarray) -> bool:
    """A quick test for a small batch of Discrete actions, where NumPy's calls are all overhead."""
    if given.ndim > 1 or not 0 < len(given) <= 128 or given.dtype != leaf.dtype:
        return False
    values, bounds = given.tolist(), leaf.integer_range()
    return bounds is not None and bounds[0] <= min(values) and max(values) <= bounds[1]


def _cast(leaf: Leaf, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cast = given
    if given.dtype != leaf.dtype:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = given.astype(leaf.dtype)
    invalid = np.isnan(cast) if leaf.dtype.kind == "f" else cast != given
    if (bounds := leaf.integer_range()) is not None:
        invalid |= (cast < bounds[0]) | (cast > bounds[1])
    return cast, invalid
