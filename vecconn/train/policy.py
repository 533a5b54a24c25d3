"""A policy: from raw observations to the actions that an env takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core.spaces import OBJECT, assemble, assembler, convert, leaves_of, map_tree, pick
from vecconn.train.acting import Actor
from vecconn.train.actions import MASK, Actions
from vecconn.train.batches import Decisions
from vecconn.train.features import Features, Treatment, default_treatments
from vecconn.train.networks.base import Network
from vecconn.train.networks.default import DefaultNetwork
from vecconn.train.settings import Settings

# The user's own values, nested as their space is.
Tree = Any
Seed = int | np.random.Generator | None
# The arrays for one call are kept for the next, if the observations are no larger than this.
_KEPT_BYTES = 2**22


class Policy:
    """Call it on raw observations, one or a batch, for greedy actions that the env accepts.

    Attributes:
        memory: The width of its recurrent state, if it has one. Then use `step`.
        left_out: The parts of the observation that it does not see, such as text.
        takes_masks: Whether it was trained with an `action_mask` from the infos.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        settings: Settings,
        module: Any = None,
        treatments: Sequence[Treatment] | None = None,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.memory, self.has_module = settings.memory, module is not None
        treatments = treatments or default_treatments(
            observation_space, settings.encoder, settings.normalize_observations, self.has_module
        )
        self.features, self.actions = Features(observation_space, treatments), Actions(action_space)
        leaves = leaves_of(observation_space)
        self.left_out = [leaf.label("observation") for leaf in leaves if leaf.dtype is OBJECT]
        self.mask_leaves = [
            at for at, feature in enumerate(self.features) if feature.leaf.path[:1] == (MASK,)
        ]
        self.takes_masks = False
        self._nest, self._idle_actors = assembler(action_space), list[Actor]()
        self.network: Network
        if module is None:
            self.network = DefaultNetwork(self.features, self.actions, settings)
        else:
            from vecconn.train.networks.for_torch import TorchNetwork

            parts = self.features, self.actions
            self.network = TorchNetwork(module, observation_space, *parts, settings)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_idle_actors": []}

    def __call__(self, observations: Tree, action_mask: Tree = None) -> Tree:
        """The likeliest actions. A mask in a Dict observation is used without being asked for."""
        self._refuse_memory()
        return self.step(observations, action_mask=action_mask)[0]

    def sample(self, observations: Tree, action_mask: Tree = None, seed: Seed = None) -> Tree:
        """Actions drawn as in training. `seed` may be a NumPy generator, which this moves on."""
        self._refuse_memory()
        return self.step(observations, action_mask=action_mask, sample=True, seed=seed)[0]

    def step(
        self,
        observations: Tree,
        memory: np.ndarray | None = None,
        starts: Any = None,
        action_mask: Tree = None,
        sample: bool = False,
        seed: Seed = None,
    ) -> tuple[Tree, np.ndarray]:
        """The actions, and the memory to pass in with the next observations.

        Args:
            observations: One, or a batch.
            memory: What the last call returned, or None at first.
            starts: A flag for each row whose observation is the first of an episode.
            action_mask: An info's, if the env gives one there.
            sample: Whether to draw the actions, in place of taking the likeliest.
            seed: For those draws.
        """
        key = int(np.random.default_rng(seed).integers(2**63)) if sample else None
        columns, is_single = self._columns(observations)
        masks = self.masks(columns, action_mask)
        actions, _, memory = self.decide(columns, masks, memory, starts, key)
        tree = self.nested(actions)
        return (map_tree(lambda leaf: leaf[0], tree), memory[0]) if is_single else (tree, memory)

    def value(
        self, observations: Tree, memory: np.ndarray | None = None, starts: Any = None
    ) -> Any:
        """The critic's estimates, in scaled units if rewards were normalised."""
        columns, is_single = self._columns(observations)
        values = self.decide(columns, None, memory, starts, None)[1]
        return values[0] if is_single else values

    def _refuse_memory(self) -> None:
        if self.memory:
            raise TypeError(
                "This policy has memory, which must go from one step to the next. Write "
                "`actions, memory = policy.step(observations, memory, starts)`."
            )

    def nested(self, actions: Sequence[np.ndarray]) -> Tree:
        return self._nest(iter(actions))

    def _columns(self, observations: Tree) -> tuple[list[np.ndarray], bool]:
        leaves = [feature.leaf for feature in self.features]
        try:
            given = [np.asarray(pick(observations, leaf.path)) for leaf in leaves]
            is_single = given[0].ndim <= len(leaves[0].shape)
            rows = () if is_single else given[0].shape[:1]
            columns = [
                convert(array, rows + leaf.shape, leaf.dtype)
                for array, leaf in zip(given, leaves, strict=True)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"The observation does not fit ({error}). Give one observation of "
                f"{self.observation_space}, or a batch of them."
            ) from None
        return [column[None] for column in columns] if is_single else columns, is_single

    def masks(self, columns: Sequence[np.ndarray], given: Tree) -> np.ndarray | None:
        """`[row, option]`: those that are given, or else the observation's own."""
        if given is None and self.mask_leaves:
            assert isinstance(self.observation_space, spaces.Dict)
            given = assemble(self.observation_space[MASK], (columns[at] for at in self.mask_leaves))
        if given is None or not self.actions.shape.options:
            return None
        return self.actions.flat_masks(given, len(columns[0]))

    def decide(
        self,
        columns: Sequence[np.ndarray],
        masks: np.ndarray | None,
        memory: np.ndarray | None,
        starts: Any,
        key: int | None,
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """From numeric leaves that fit: the actions' leaves, the values and the next memory."""
        actor = self._take_actor(columns)
        decisions = actor.decisions
        for target, column in zip(decisions.observations, columns, strict=True):
            target[0] = column
        decisions.masks = None if masks is None else np.ascontiguousarray(masks, np.bool_)
        if self.memory:
            _recall(decisions, memory, starts)
        actor.use(self.network, key)
        actor.act(0)
        actions = [each.copy() for each in actor.actions]
        found = actions, decisions.values[0].copy(), decisions.memory[1].copy()
        if sum(each.nbytes for each in decisions.observations) <= _KEPT_BYTES:
            self._idle_actors[:] = [actor]
        return found

    def _take_actor(self, columns: Sequence[np.ndarray]) -> Actor:
        """It is taken off the list, so that no other thread uses it meanwhile."""
        try:
            actor = self._idle_actors.pop()
            if actor.decisions.starts.shape[1] == len(columns[0]):
                return actor
        except IndexError:
            pass
        pairs = zip(columns, self.features, strict=True)
        leaves = [np.empty((1, *column.shape), feature.leaf.dtype) for column, feature in pairs]
        decisions = Decisions.around(leaves, self.actions.shape, self.memory or 0)
        return Actor(self.network.design, self.actions, decisions)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space})"


def _recall(decisions: Decisions, memory: np.ndarray | None, starts: Any) -> None:
    rows, width = decisions.memory[0].shape
    if memory is not None and (np.size(memory), np.shape(memory)[-1:]) != (rows * width, (width,)):
        raise ValueError(
            f"`memory` has shape {np.shape(memory)}. Give {(rows, width)}: what the last step "
            "returned, or None at first."
        )
    if memory is not None and starts is None:
        raise ValueError(
            "Give `starts` too: a flag for each row whose episode starts with this observation."
        )
    if np.ndim(starts) and np.shape(starts) != (rows,):
        raise ValueError(f"`starts` has shape {np.shape(starts)}. Give {rows} flags.")
    decisions.starts[0] = True if memory is None else starts
    decisions.memory[0] = 0 if memory is None else memory


class Policies(dict[str, Policy]):
    """One policy a group. It has their methods, which take and give dicts by group."""

    def __call__(self, observations: Tree, action_mask: Tree = None) -> dict[str, Tree]:
        masks = action_mask or {}
        return {name: policy(observations[name], masks.get(name)) for name, policy in self.items()}

    def sample(
        self, observations: Tree, action_mask: Tree = None, seed: Seed = None
    ) -> dict[str, Tree]:
        masks, generator = action_mask or {}, np.random.default_rng(seed)
        return {
            n: each.sample(observations[n], masks.get(n), generator) for n, each in self.items()
        }

    def step(
        self,
        observations: Tree,
        memory: Mapping[str, np.ndarray] | None = None,
        starts: Mapping[str, Any] | None = None,
        action_mask: Tree = None,
        sample: bool = False,
        seed: Seed = None,
    ) -> tuple[dict[str, Tree], dict[str, np.ndarray]]:
        actions, following = {}, {}
        generator = np.random.default_rng(seed) if sample else None
        for name, policy in self.items():
            own, first, masks = ((each or {}).get(name) for each in (memory, starts, action_mask))
            actions[name], following[name] = policy.step(
                observations[name], own, first, masks, sample, generator
            )
        return actions, following
