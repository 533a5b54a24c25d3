"""From a caller's actions to the tensors that a kernel reads. Nothing here waits for the GPU."""

from typing import NamedTuple

import numpy as np
import torch

from vecconn.compiler.gpu.grid import ALIGNMENT
from vecconn.core.actions import action_columns, numeric_column
from vecconn.core.definition import TrainingDefinition
from vecconn.core.spaces import Leaf


class Actions(NamedTuple):
    """`misfits` has a word for each row, which is set if conversion changed its action."""

    columns: list[torch.Tensor]
    misfits: torch.Tensor | None


def dtype_of(dtype: np.dtype[np.generic]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def converted(definition: TrainingDefinition, actions: object, place: torch.device) -> Actions:
    """The shapes are checked here, and the values by the kernel."""
    given = action_columns(definition, actions, definition.num_envs, _sequence)
    columns, misfits = [], None
    for leaf, column in zip(definition.group.action_leaves, given, strict=True):
        tensor, dtype = _tensor(leaf, column).to(place), dtype_of(leaf.dtype)
        cast = tensor.to(dtype).contiguous()
        if tensor.dtype is not dtype and not dtype.is_floating_point:
            changed = cast.to(tensor.dtype) != tensor
            if tensor.dtype.is_signed and not dtype.is_signed:
                changed |= tensor < 0
            by_row = changed.reshape(len(tensor), -1).any(1)
            misfits = by_row if misfits is None else misfits | by_row
        columns.append(cast.clone() if cast.data_ptr() % ALIGNMENT else cast)
    return Actions(columns, None if misfits is None else misfits.long())


def as_tensor(array: object) -> torch.Tensor:
    """With no copy, of anything that has DLPack."""
    return array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def _sequence(column: object) -> object:
    return as_tensor(column) if hasattr(column, "__dlpack__") else np.asarray(column)


def _tensor(leaf: Leaf, column: object) -> torch.Tensor:
    if not isinstance(column, torch.Tensor):
        return torch.from_numpy(np.array(numeric_column(leaf, column)))
    # An array of no bytes takes the same checks of shape as the values would.
    shape = numeric_column(leaf, np.broadcast_to(np.int8(0), column.shape)).shape
    if column.is_complex():
        raise TypeError(f"{leaf.label('actions')} must be real numbers, not {column.dtype}.")
    return column.reshape(shape)
