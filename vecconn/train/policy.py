"""A trained policy: features, a network, and the way from its outputs to actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core import archive
from vecconn.core.spaces import convert, leaves_of, pick
from vecconn.train.features import Features
from vecconn.train.mlp import MLP
from vecconn.train.settings import Settings

MASK = "action_mask"


class Policy:
    """Call it on raw observations, one or a batch, for greedy actions that the env accepts."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        settings: Settings,
        module: Any = None,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.features = Features(observation_space, settings.normalize_observations)
        if not isinstance(
            action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
        ):
            raise TypeError(
                "PPO takes Discrete, MultiDiscrete, MultiBinary and Box actions, not "
                f"{action_space}. Flatten them with an action wrapper."
            )
        (self._leaf,) = leaves_of(action_space)
        self.parts = int(np.prod(self._leaf.shape))
        self.counts = np.zeros(0, np.int64)
        if (bounds := self._leaf.integer_range()) is not None:
            low, high = (
                np.broadcast_to(each, self._leaf.shape).ravel().astype(np.int64) for each in bounds
            )
            self.lowest, self.counts = low, high - low + 1
        outputs, num_log_stds = (
            (int(self.counts.sum()), 0) if len(self.counts) else (self.parts,) * 2
        )
        self.network: Any
        self.has_module = module is not None
        if module is None:
            self.network = MLP(self.features.size, settings.hidden_sizes, outputs, num_log_stds)
        else:
            from vecconn.train.torch_network import TorchNetwork

            self.network = TorchNetwork(module, self.features, outputs, num_log_stds)
        paths = [leaf.path for leaf in self.features.leaves]
        self.mask_leaf = paths.index((MASK,)) if (MASK,) in paths else None

    def __call__(self, observations: Any, action_mask: Any = None) -> Any:
        """The likeliest actions. A mask in a Dict observation is used without being asked for."""
        columns, single = self._columns(observations)
        parameters = self.network.parameters(self.features.encode(columns))
        if not len(self.counts):
            actions = self.to_actions(parameters[: self.parts].T)
        else:
            masks = self.masks(columns, action_mask)
            logits = np.where(masks.T, parameters, -np.inf) if masks.size else parameters
            parts = np.split(logits, np.cumsum(self.counts)[:-1])
            actions = self.to_actions(np.stack([part.argmax(axis=0) for part in parts], axis=1))
        return actions[0] if single else actions

    def value(self, observations: Any) -> Any:
        """The critic's estimates, in scaled units if rewards were normalised."""
        columns, single = self._columns(observations)
        values = self.network.values(self.features.encode(columns))
        return values[0] if single else values

    def _columns(self, observations: Any) -> tuple[list[np.ndarray], bool]:
        leaves = self.features.leaves
        try:
            given = [np.asarray(pick(observations, leaf.path)) for leaf in leaves]
            single = given[0].ndim <= len(leaves[0].shape)
            rows = () if single else given[0].shape[:1]
            columns = [
                convert(a, rows + leaf.shape, leaf.dtype)
                for a, leaf in zip(given, leaves, strict=True)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"The observation does not fit ({error}). Give one observation of "
                f"{self.observation_space}, or a batch of them."
            ) from None
        return [column[None] for column in columns] if single else columns, single

    def masks(self, columns: list[np.ndarray], given: Any) -> np.ndarray:
        """`[row, logit]`, or empty. A part with nothing allowed, as at an ending, allows all."""
        rows = len(columns[0])
        if given is None and self.mask_leaf is not None:
            given = columns[self.mask_leaf]
        if given is None or not len(self.counts):
            return np.zeros((rows, 0), np.bool_)
        if np.size(given) != rows * self.counts.sum():
            raise ValueError(
                f"The {MASK} has shape {np.shape(given)}. Give {self.counts.sum()} flags for each "
                f"of the {rows} rows: those of each part of the action, one part after another."
            )
        masks = np.array(given, np.bool_, order="C").reshape(rows, -1)
        some = np.logical_or.reduceat(masks, np.cumsum(self.counts) - self.counts, axis=1)
        return masks | np.repeat(~some, self.counts, axis=1)

    def to_actions(self, raw: np.ndarray) -> np.ndarray:
        """`[row, part]` draws as a batch of the action space; Box actions are clipped here."""
        space, leaf = self.action_space, self._leaf
        if not isinstance(space, spaces.Box):
            return (raw + self.lowest).astype(leaf.dtype).reshape(len(raw), *leaf.shape)
        clipped = raw.reshape(len(raw), *leaf.shape).clip(space.low, space.high)
        return (clipped if leaf.dtype.kind == "f" else clipped.round()).astype(leaf.dtype)

    def state(self) -> dict[str, Any]:
        moments = {f"moments.{i}": each.state() for i, each in self.features.moments.items()}
        return archive.flatten({"network": self.network.state(), **moments})

    def load(self, state: dict[str, Any]) -> None:
        self.network.load(archive.section(state, "network"))
        for index, moments in self.features.moments.items():
            moments.load(archive.section(state, f"moments.{index}"))

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space})"


class Policies(dict[str, Policy]):
    """One policy a group. Call it on observations by group for actions by group."""

    def __call__(self, observations: Any, action_mask: Any = None) -> dict[str, Any]:
        masks = action_mask or {}
        return {name: policy(observations[name], masks.get(name)) for name, policy in self.items()}
