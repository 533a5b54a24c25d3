"""Whole episodes of a policy, as a Minari data set."""

import string
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from tqdm import tqdm

from vecconn.connector.manual import ManualConnector
from vecconn.core import memory
from vecconn.core.arguments import positive_integer
from vecconn.core.spaces import OBJECT, Leaf, assemble, children, leaves_of, pick
from vecconn.core.system import require
from vecconn.factory.make import per_env_options
from vecconn.train import evaluation
from vecconn.train.evaluation import EndlessEpisodeError, Turn, play, shares_of
from vecconn.train.sources import EnvCounts, connected

if TYPE_CHECKING:
    from minari import MinariDataset
    from minari.data_collector import EpisodeBuffer

_FIRST_CAPACITY, _LONGEST_TEXT = 64, 10_000
# The keywords that say how envs are batched, and not what each one is.
_OF_THE_BATCH = ("vectorization_mode", "num_workers", "autoreset_mode", "vector_kwargs")


def collect(
    policy: Callable[..., Any],
    env: Any,
    episodes: int = 1000,
    *,
    dataset_id: str,
    num_envs: int | None = None,
    seed: int = 0,
    sample: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    description: str | None = None,
    progress: bool = True,
) -> "MinariDataset":
    """Play whole episodes, as `evaluate` does, and write them where Minari keeps its data sets.

    `dataset_id` is Minari's `namespace/name-v0`, and must be new. The data set appears only once it
    is complete. Only the episodes under way are held in memory.
    """
    minari, episodes = require("minari", "minari"), positive_integer("episodes", episodes)
    require("h5py", "minari")
    from minari.dataset.minari_storage import MinariStorage

    namespace, target = _place_of(dataset_id)
    counts, keywords = EnvCounts(compiled=256, python=16).at_most(episodes), env_kwargs or {}
    with (
        connected(env, num_envs, counts, keywords) as connector,
        # Minari passes over a hidden folder.
        tempfile.TemporaryDirectory(prefix=".", dir=minari.storage.get_dataset_path()) as scratch,
    ):
        if connector.training_definition.multi_agent:
            raise ValueError("Minari's episodes have one agent, and these worlds have several.")
        group, partial = connector.training_definition.group, Path(scratch, "partial")
        partial.mkdir()
        storage = MinariStorage.new(
            partial / "data",
            _storable(group.observation_space),
            _storable(group.action_space),
            _spec_of(env, keywords),
            jpeg_encoding=False,  # It would change the observations.
        )
        metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        storage.update_metadata(metadata | ({"description": description} if description else {}))
        played = _episodes(connector, play(policy, connector, seed, sample), episodes)
        storage.update_episodes(
            tqdm(played, total=episodes, unit=" episodes", disable=not progress)
        )
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        _place_of(dataset_id)  # Another process may have taken it meanwhile.
        partial.rename(target)
    dataset: MinariDataset = minari.load_dataset(dataset_id)
    return dataset


def _place_of(dataset_id: str) -> tuple[str | None, Path]:
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        namespace = parse_dataset_id(dataset_id)[0]
    except (TypeError, ValueError):
        raise ValueError(
            f"{dataset_id!r} is no Minari id. Write it as in 'cartpole/expert-v0', with letters, "
            "digits, - and _, and a version."
        ) from None
    if (path := get_dataset_path(dataset_id)).exists():
        raise FileExistsError(f"{path} exists. Raise the id's version, or use `minari delete`.")
    return namespace, path


def _storable(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """The space as Minari will read it back. A space of strings, such as a mission, is a Text."""
    from minari.serialization import deserialize_space, serialize_space

    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_storable, space.spaces))
    if (parts := children(space)) is not None:
        if all(isinstance(key, str) and key not in ("", ".") and "/" not in key for key in parts):
            return spaces.Dict([(key, _storable(part)) for key, part in parts.items()])
        raise ValueError(
            f"Minari's keys are names with no '/', unlike {list(parts)}. Wrap the env."
        )
    if leaves_of(space)[0].dtype is OBJECT and not isinstance(space, spaces.Text):
        if isinstance(space.sample(), str):
            return spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    elif deserialize_space(serialize_space(space)) == space:
        return space
    raise ValueError(f"Minari cannot store {space}. Wrap the env.")


def _spec_of(env: object, keywords: dict[str, Any]) -> EnvSpec | None:
    """For `recover_environment`, if Gymnasium alone can make the same env."""
    own = {name: value for name, value in keywords.items() if name not in _OF_THE_BATCH}
    if not isinstance(env, str | EnvSpec) or per_env_options(env, **keywords):
        return None
    try:
        with gymnasium.make(env, **own) as made:
            spec = made.spec
        return spec if spec is not None and spec.to_json() else None
    except (gymnasium.error.Error, TypeError, ValueError):
        return None


class _Columns:
    """For each leaf, the values of the episodes under way, as `[row, step, ...]`."""

    def __init__(self, space: spaces.Space[Any], rows: int) -> None:
        self._space, self._leaves = space, leaves_of(space)
        self._arrays = self._allocated(self._leaves, rows, _FIRST_CAPACITY)

    @staticmethod
    def _allocated(leaves: Sequence[Leaf], rows: int, steps: int) -> list[np.ndarray]:
        size = sum(int(np.prod(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)
        memory.require_memory(rows * steps * size, "Lower `num_envs`.")
        return [np.empty((rows, steps, *leaf.shape), leaf.dtype) for leaf in leaves]

    def write(self, batch: object, rows: np.ndarray, steps: np.ndarray) -> None:
        count, capacity = self._arrays[0].shape[:2]
        if steps.max() >= capacity:
            shorter, self._arrays = self._arrays, self._allocated(self._leaves, count, 2 * capacity)
            for new, old in zip(self._arrays, shorter, strict=True):
                new[:, :capacity] = old
        for array, leaf in zip(self._arrays, self._leaves, strict=True):
            array[rows, steps] = np.asarray(pick(batch, leaf.path))[rows]

    def read(self, row: int, length: int) -> Any:
        """Views, which hold until the next write."""
        parts = (array[row, :length] for array in self._arrays)
        return assemble(self._space, (x.tolist() if x.dtype.hasobject else x for x in parts))


def _episodes(
    connector: ManualConnector, turns: Iterator[Turn], episodes: int
) -> Iterator["EpisodeBuffer"]:
    from minari.data_collector import EpisodeBuffer

    group, size = connector.training_definition.group, connector.num_envs
    observations = _Columns(group.observation_space, size)
    actions = _Columns(group.action_space, size)
    rewards = _Columns(spaces.Box(-np.inf, np.inf, (), np.float64), size)
    owed, lengths = shares_of(episodes, size), np.zeros(size, np.int64)
    next(turns)
    while owed.any():
        seen, taken, state = next(turns)
        lengths[state.restarted_ids] = 0  # Their worker was lost, and with it their episodes.
        is_kept = state.active & (owed > 0)
        is_kept[state.restarted_ids] = False
        if not len(rows := np.flatnonzero(is_kept)):
            continue
        steps = lengths[rows]
        if steps.max() > evaluation.PATIENCE:
            raise EndlessEpisodeError
        observations.write(seen, rows, steps)
        actions.write(taken, rows, steps)
        rewards.write(state.rewards, rows, steps)
        lengths[rows] += 1
        if len(ended := state.done_rows[is_kept[state.done_rows]]):
            observations.write(state.final_observations, ended, lengths[ended])
        for row in ended.tolist():
            length, flags = int(lengths[row]), np.zeros((2, lengths[row]), np.bool_)
            flags[:, -1] = state.terminated[row], state.truncated[row]
            yield EpisodeBuffer(
                observations=observations.read(row, length + 1),
                actions=actions.read(row, length),
                rewards=rewards.read(row, length),
                terminations=flags[0],
                truncations=flags[1],
            )
        owed[ended] -= 1
        lengths[ended] = 0
