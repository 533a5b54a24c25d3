"""Spaces as flat lists of leaves, and checked writes into a leaf's column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
OBJECT = np.dtype(object)
_INT64, _INTEGERS = np.dtype(np.int64), (int, np.int64)
# Past this row size, it pays to write straight into the column, without stacking first.
_STACK_BYTES = 2048

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    """A part of a space that gets one array. Variable-size spaces hold objects."""

    path: Path
    space: spaces.Space[Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __reduce__(self) -> Any:
        return _leaf, (self.space, self.path)  # A copied dtype would no longer be `OBJECT` itself.

    def label(self, root: str) -> str:
        """How a user would index this leaf, as in `observation['grid']`."""
        return root + "".join(f"[{key!r}]" for key in self.path)

    def integer_range(self) -> tuple[Any, Any] | None:
        """The lowest and highest value of a discrete leaf."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            return int(space.start), int(space.start) + int(space.n) - 1
        if isinstance(space, spaces.MultiDiscrete):
            return space.start, space.start + (space.nvec - 1)
        return (0, 1) if isinstance(space, spaces.MultiBinary) else None


def children(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]] | None:
    """The parts of a Dict or Tuple space by key; None for a leaf."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves_of(space: spaces.Space[Any], path: Path = ()) -> list[Leaf]:
    """The leaves of a space, depth first."""
    if not isinstance(space, spaces.Space):
        raise TypeError(f"Expected a gymnasium Space, got {space!r}.")
    parts = children(space)
    if parts is not None:
        return [leaf for key, part in parts.items() for leaf in leaves_of(part, (*path, key))]
    return [_leaf(space, path)]


def _leaf(space: spaces.Space[Any], path: Path) -> Leaf:
    if isinstance(space, ARRAY_SPACES):
        dtype = np.dtype(np.dtype(space.dtype).str)  # NumPy's own instance, for quick `is` tests.
        return Leaf(path, space, space.shape or (), dtype)
    return Leaf(path, space, (), OBJECT)


def assembler(space: spaces.Space[Any]) -> Callable[[Iterator[Any]], Any]:
    """A function that nests one value per leaf as the space is nested."""
    parts = children(space)
    if parts is None:
        return next
    builders = [(key, assembler(part)) for key, part in parts.items()]
    return partial(_as_dict if isinstance(space, spaces.Dict) else _as_tuple, builders)


def _as_dict(builders: list[Any], values: Iterator[Any]) -> dict[Any, Any]:
    return {key: build(values) for key, build in builders}


def _as_tuple(builders: list[Any], values: Iterator[Any]) -> tuple[Any, ...]:
    return tuple([build(values) for _, build in builders])


def assemble(space: spaces.Space[Any], values: Iterable[Any]) -> Any:
    """Nest one value per leaf as the space is nested."""
    return assembler(space)(iter(values))


def pick(tree: Any, path: Path) -> Any:
    """The value at a leaf's path."""
    for key in path:
        tree = tree[key]
    return tree


def map_tree(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to each array in nested dicts and tuples."""
    if isinstance(tree, dict):
        return {key: map_tree(function, tree[key], *[o[key] for o in others]) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def copy_tree(tree: Any) -> Any:
    """New arrays, nested alike."""
    if type(tree) is dict:
        return dict(zip(tree, map(copy_tree, tree.values())))  # noqa: B905
    return tuple(map(copy_tree, tree)) if type(tree) is tuple else tree.copy()


def convert(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """`value` as an array that can be stored with no broadcast and no loss but float rounding."""
    array = np.asarray(value)
    if array.shape != shape:
        raise ValueError(f"has shape {array.shape}, but needs shape {shape}")
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise ValueError(f"is {value!r}, but needs {dtype} numbers")
    if dtype.kind == "f":
        return array
    if np.can_cast(array.dtype, dtype):
        return array.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if (lost := cast != array).any():
        raise ValueError(f"holds {array[lost].flat[0]}, which {dtype} cannot store")
    return cast


def store(leaf: Leaf, column: np.ndarray, row: int, value: Any) -> None:
    """Write one observation leaf. `misfit` explains a ValueError or an OverflowError."""
    _, _, shape, dtype = leaf
    if type(value) is np.ndarray:
        ready = value.dtype == dtype and value.shape == shape
    else:
        ready = type(value) in _INTEGERS and not shape and dtype is _INT64
    column[row] = value if ready or dtype is OBJECT else convert(value, shape, dtype)


def misfit(leaf: Leaf, owner: str, error: Exception) -> ValueError:
    return ValueError(
        f"The {leaf.label('observation')} of {owner} {error}. "
        "Change the observation or the observation space so that they agree."
    )


def missing(leaf: Leaf, owner: str, space: spaces.Space[Any]) -> ValueError:
    return ValueError(
        f"The {leaf.label('observation')} of {owner} is missing. Give every part of {space}."
    )


def store_all(leaf: Leaf, column: np.ndarray, rows: Any, observations: Sequence[Any]) -> bool:
    """Write a leaf of many observations into these rows, or all. False: each needs `store`."""
    path, _, shape, dtype = leaf
    large = column.strides[0] > _STACK_BYTES
    if dtype is OBJECT or (large and rows is not None):
        return False
    try:
        values = observations
        for key in path:
            values = list(map(itemgetter(key), values))
        if not large:
            column[... if rows is None else rows] = convert(values, (len(values), *shape), dtype)
        elif set(map(len, values)) == {shape[0]}:
            np.concatenate(values, out=column.reshape(-1, *shape[1:]), casting="no")
        else:
            return False
    except (LookupError, TypeError, ValueError):
        return False
    return True


def final_column(final: Any, leaf: Leaf, rows: Any) -> np.ndarray:
    """One leaf of some rows of `final_obs`: an array of observations, or else a batch per leaf."""
    if isinstance(final, dict | tuple):
        values = [pick(final, leaf.path)[row] for row in rows]
    else:
        values = [pick(final[row], leaf.path) for row in rows]
    if leaf.dtype is OBJECT:
        return np.fromiter(values, object, len(values))
    return np.array(values, leaf.dtype).reshape(len(values), *leaf.shape)


def split_rows(tree: Any, rows: np.ndarray) -> list[Any]:
    """A copy of each of these rows of a batch, as the value that one env would give."""
    if isinstance(tree, np.ndarray):
        taken = tree.take(rows, 0)
        return taken.tolist() if taken.ndim == 1 else list(taken)
    parts = [split_rows(part, rows) for part in (tree.values() if type(tree) is dict else tree)]
    by_row = list(zip(*parts, strict=True)) or [()] * len(rows)
    return [dict(zip(tree, row, strict=True)) for row in by_row] if type(tree) is dict else by_row
