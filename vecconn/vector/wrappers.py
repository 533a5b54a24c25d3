"""Vector wrappers that are right in all three auto-reset modes, final observations included."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from vecconn.core import archive
from vecconn.core.arguments import positive_integer
from vecconn.core.buffers import NO_IDS
from vecconn.core.infos import Info
from vecconn.core.normalization import CLIP, ReturnScaler, RunningMoments
from vecconn.core.spaces import OBJECT, assembler, final_column, leaves_of, pick
from vecconn.vector.base import ConnectorVectorEnv

_VERSION = 1


class _Wrapper(VectorWrapper[Any, Any, Any, Any, Any]):
    """Keeps track of which rows hold real transitions, over anyone's vector env."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._ended = np.zeros(self.num_envs, np.bool_)
        # Where a vecconn env is underneath, it knows: of absent agents and restarts too.
        self._own = env.unwrapped if isinstance(env.unwrapped, ConnectorVectorEnv) else None

    def _reset_rows(self, options: Any) -> np.ndarray:
        """Read this before the inner reset: Gymnasium's removes the mask from the options."""
        return np.array((options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_)))

    def _active(self, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        if self._own is not None:
            return self._own.active
        active = ~self._ended
        self._ended = (terminated | truncated) & (self._mode is AutoresetMode.NEXT_STEP)
        return active


class _ObservationWrapper(_Wrapper):
    """Subclasses transform the leaves of a batch."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._leaves = leaves_of(env.single_observation_space)
        self._nest = assembler(env.single_observation_space)

    def _set_spaces(self, parts: list[spaces.Space[Any]]) -> None:
        def wrap(tree: Any) -> Any:
            if isinstance(tree, dict):
                return spaces.Dict([(key, wrap(part)) for key, part in tree.items()])
            return spaces.Tuple(map(wrap, tree)) if isinstance(tree, tuple) else tree

        self.single_observation_space = wrap(self._nest(iter(parts)))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def _columns(self, observations: Any) -> list[Any]:
        return [pick(observations, leaf.path) for leaf in self._leaves]

    def _begin(self, columns: list[Any], rows: np.ndarray) -> list[Any]:
        """Transform a batch in which `rows` were just reset and the others have not moved."""
        raise NotImplementedError

    def _advance(
        self, columns: list[Any], active: np.ndarray, rows: np.ndarray, finals: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """Transform a step's batch, and the final observations of `rows` if there are any."""
        raise NotImplementedError

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        rows = self._reset_rows(options)
        observations, infos = self.env.reset(seed=seed, options=options)
        self._ended[rows] = False
        return self._nest(iter(self._begin(self._columns(observations), rows))), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rows, finals = NO_IDS, []
        if "final_obs" in infos:
            rows = (terminated | truncated).nonzero()[0]
            finals = [final_column(infos["final_obs"], leaf, rows) for leaf in self._leaves]
        active = self._active(terminated, truncated)
        columns, finals = self._advance(self._columns(observations), active, rows, finals)
        if len(rows):
            infos = infos | {"final_obs": np.empty(self.num_envs, object)}
            for index, row in enumerate(rows):
                infos["final_obs"][row] = self._nest(column[index] for column in finals)
        return self._nest(iter(columns)), rewards, terminated, truncated, infos


class _Statistics:
    """Saving and freezing, for a wrapper that has running moments."""

    frozen = False
    _moments: dict[str, RunningMoments]

    def save(self, path: archive.FilePath) -> None:
        """Write the statistics to a versioned file that holds no pickle."""
        archive.write(path, type(self).__name__, _VERSION, {}, self._arrays())

    def load(self, path: archive.FilePath) -> None:
        """Read what `save` wrote, from a batch of any size."""
        arrays = archive.read(path, type(self).__name__, _VERSION)[1]
        shapes = [
            {name: np.shape(a) for name, a in each.items()} for each in (arrays, self._arrays())
        ]
        if shapes[0] != shapes[1]:
            raise ValueError(f"{path} is for another observation space: it holds {shapes[0]}.")
        for name, moments in self._moments.items():
            moments.load(archive.section(arrays, name))

    def _arrays(self) -> dict[str, Any]:
        return archive.flatten({name: moments.state() for name, moments in self._moments.items()})


class NormalizeObservation(_ObservationWrapper, _Statistics):
    """Brings each Box part of the observation to zero mean and unit variance, as float32.

    Attributes:
        frozen: Set it to stop updating the statistics, as for evaluation.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], clip: float = CLIP) -> None:
        super().__init__(env)
        self.clip = clip
        boxes = [leaf for leaf in self._leaves if isinstance(leaf.space, spaces.Box)]
        if not boxes:
            raise ValueError(f"{env.single_observation_space} has no Box to normalise.")
        self._moments = {leaf.label("observation"): RunningMoments(leaf.shape) for leaf in boxes}
        self._by_leaf = [self._moments.get(leaf.label("observation")) for leaf in self._leaves]
        pairs = zip(self._leaves, self._by_leaf, strict=True)
        self._set_spaces(
            [spaces.Box(-clip, clip, leaf.shape) if used else leaf.space for leaf, used in pairs]
        )

    def _update(self, columns: list[Any], rows: Any) -> None:
        for moments, column in zip(self._by_leaf, columns, strict=True):
            if moments and not self.frozen:
                moments.update(column[rows])

    def _apply(self, columns: list[Any]) -> list[Any]:
        return [
            moments.normalize(column, self.clip).astype(np.float32) if moments else column
            for moments, column in zip(self._by_leaf, columns, strict=True)
        ]

    def _begin(self, columns: list[Any], rows: np.ndarray) -> list[Any]:
        self._update(columns, rows if self._own is None else rows & self._own.alive)
        return self._apply(columns)

    def _advance(
        self, columns: list[Any], active: np.ndarray, rows: np.ndarray, finals: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        absent = self._own is not None and self._own.connector.training_definition.multi_agent
        self._update(columns, active | self._own.alive if absent else ...)  # type: ignore[union-attr]
        return self._apply(columns), self._apply(finals) if len(rows) else finals


class NormalizeReward(_Wrapper, _Statistics):
    """Scales rewards so that the discounted return has unit variance.

    Attributes:
        frozen: Set it to stop updating the statistics.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], gamma: float = 0.99, clip: float = CLIP
    ) -> None:
        super().__init__(env)
        self.clip, self._scaler = clip, ReturnScaler(self.num_envs, gamma)
        self._moments = {"return": self._scaler.moments}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        rows = self._reset_rows(options)
        result = self.env.reset(seed=seed, options=options)
        self._ended[rows], self._scaler.returns[rows] = False, 0.0
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        active = self._active(terminated, truncated)
        if not self.frozen:
            self._scaler.update(rewards[None], (terminated | truncated)[None], active[None])
        return observations, self._scaler.scale(rewards, self.clip), terminated, truncated, infos


class FrameStack(_ObservationWrapper):
    """Stacks the last `stack_size` observations on a new first axis, oldest first.

    An episode starts with copies of its first observation, and never shows another's frames.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], stack_size: int) -> None:
        super().__init__(env)
        self.stack_size = size = positive_integer("stack_size", stack_size)
        if any(leaf.dtype is OBJECT for leaf in self._leaves):
            raise ValueError(
                f"{env.single_observation_space} has no fixed size, so it cannot be stacked."
            )
        self._set_spaces([batch_space(copy.deepcopy(leaf.space), size) for leaf in self._leaves])
        # Rings, so that a step moves no old frame. `_orders[_newest]` runs from oldest to newest.
        self._rings = [
            np.zeros((self.num_envs, size, *leaf.shape), leaf.dtype) for leaf in self._leaves
        ]
        self._orders = [np.roll(np.arange(size), -1 - newest) for newest in range(size)]
        self._newest = 0

    def _begin(self, columns: list[Any], rows: np.ndarray) -> list[Any]:
        if np.count_nonzero(rows):
            for ring, column in zip(self._rings, columns, strict=True):
                ring[rows] = column[rows, None]
        return [ring.take(self._orders[self._newest], 1) for ring in self._rings]

    def _advance(
        self, columns: list[Any], active: np.ndarray, rows: np.ndarray, finals: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        self._newest = newest = (self._newest + 1) % self.stack_size
        for ring, column in zip(self._rings, columns):  # noqa: B905
            ring[:, newest] = column
        fresh, ended = ~active, []
        for ring, final in zip(self._rings, finals):  # noqa: B905
            ring[rows, newest], fresh[rows] = final, True
            ended.append(ring[rows].take(self._orders[newest], 1))
        return self._begin(columns, fresh), ended
