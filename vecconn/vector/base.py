"""Gymnasium's `VectorEnv` over a connector."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from gymnasium import Space, error
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import (
    batch_differing_spaces,
    batch_space,
    concatenate,
    create_empty_array,
)

from vecconn.backends.snapshot import Snapshot
from vecconn.connector.manual import ManualConnector
from vecconn.connector.state import TrainingState
from vecconn.core.buffers import Buffers
from vecconn.core.definition import AgentGroup, same_space
from vecconn.core.html import connector_html
from vecconn.core.infos import Info
from vecconn.core.spaces import OBJECT, assemble, copy_tree, pick, split_rows

ObservationMode = str | tuple[Space[Any], Space[Any]]
_NO_ARGUMENTS: Any = (), {}
StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]


class EpisodeOverError(error.ResetNeeded, AssertionError):
    """A finished env was about to be stepped. Gymnasium fails an assertion here."""


class ConnectorVectorEnv(VectorEnv[Any, Any, np.ndarray]):
    """A Gymnasium vector env over any back end, with one row per agent.

    Attributes:
        connector: The connector underneath.
    """

    def __init__(
        self,
        connector: ManualConnector,
        copy: bool = True,
        observation_mode: ObservationMode = "same",
    ) -> None:
        self.connector, self.observation_mode = connector, observation_mode
        self._buffers, self._infos = connector.backend.buffers, connector.backend.infos
        self._has_infos = self._infos.can_be_any
        definition = connector.training_definition
        try:
            group = definition.group
            self.num_envs = definition.num_rows
            self.single_observation_space = group.observation_space
            self.single_action_space = group.action_space
            self._check_observation_spaces()
        except BaseException:
            connector.close()
            raise
        self.autoreset_mode = connector.autoreset_mode
        traits = connector.backend.traits
        self.metadata = {**traits.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = traits.render_mode
        self.copy = copy
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._disabled = self.autoreset_mode is AutoresetMode.DISABLED

    @property
    def copy(self) -> bool:
        """Whether observations are copied."""
        return self._copies

    @copy.setter
    def copy(self, copies: bool) -> None:
        group = self.connector.training_definition.group
        self._copies, self._observations = copies, _observation_reader(group, copies)

    def _check_observation_spaces(self) -> None:
        mode, single = self.observation_mode, self.single_observation_space
        found = [
            agent.observation_space
            for agents in self.connector.training_definition.distinct
            for agent in agents.values()
        ]
        if isinstance(mode, tuple):
            self.observation_space, self.single_observation_space = mode
            if not is_space_dtype_shape_equiv(single, mode[1]):
                raise RuntimeError(
                    "With `observation_mode` the observation spaces do not share a common shape "
                    f"and dtype: it gives {mode[1]}, but the envs have {single}."
                )
        elif mode == "different":
            self.observation_space = batch_differing_spaces(found * (self.num_envs // len(found)))
        elif not all(same_space(space, single) for space in found[1:]):
            raise RuntimeError(
                f"{type(self).__name__}(..., observation_mode='same') however the sub-environments "
                "observation spaces are not equivalent. If this is intentional, use "
                "`observation_mode='different'` instead."
            )

    # Built on first use: for a million envs these take longer than the envs themselves.
    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def active(self) -> np.ndarray:
        """The rows that held a real transition in the last step."""
        return self._buffers.active.copy()

    @property
    def alive(self) -> np.ndarray:
        """The rows whose next action will be used."""
        return self._buffers.alive.copy()

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        """Reset all envs, or those in `options["reset_mask"]`, and return the whole batch."""
        env_ids = None
        if options:
            seed, options, env_ids = self._reset_arguments(seed, options)
        return self._reset_result(self.connector.reset(seed, options, env_ids))

    def step(self, actions: Any) -> StepResult:
        """Step every env. The results are new arrays, but for observations if `copy` is off."""
        if self._disabled:
            self._check_playing()
        return self._step_result(self.connector.step(actions))

    def _reset_arguments(self, seed: Any, options: Any) -> tuple[Any, Any, Any]:
        if options is None or "reset_mask" not in options:
            return seed, options, None
        options = dict(options)
        mask = options.pop("reset_mask")
        name = "`options['reset_mask']` must"
        if not isinstance(mask, np.ndarray):
            raise TypeError(f"{name} be a numpy array, got {type(mask)}")
        if mask.shape != (self.num_envs,):
            raise ValueError(f"{name} have shape `({self.num_envs},)`, got {mask.shape}")
        if mask.dtype != np.bool_:
            raise TypeError(f"{name} have `dtype=np.bool_`, got {mask.dtype}")
        if not np.count_nonzero(mask):
            raise ValueError(
                f"{name} contain a boolean array with at least one True value, "
                f"got reset_mask={mask}"
            )
        agents = self._buffers.definition.num_agents
        worlds = mask[::agents]
        if agents > 1 and (worlds.repeat(agents) != mask).any():
            raise ValueError(f"{name} name all the agents of a world or none: they reset together.")
        env_ids = worlds.nonzero()[0]
        if seed is not None and np.ndim(seed):
            if len(seed) != len(worlds):
                return seed, options, None  # The connector explains the wrong length.
            seed = [seed[env] for env in env_ids]
        return seed, options, env_ids

    def _check_playing(self) -> None:
        if b"\0" not in self._buffers.playing.tobytes():
            return
        if len(finished := self.connector.completed_environment_ids()):
            raise EpisodeOverError(
                f"Envs {finished.tolist()} have finished and auto-reset is disabled. "
                "Call `reset(options={'reset_mask': mask})` before the next step."
            )

    def _reset_result(self, state: TrainingState) -> tuple[Any, Info]:
        infos = self._infos.batched() if self._has_infos else {}
        return self._observations(state.observations), infos

    def _step_result(self, state: TrainingState) -> StepResult:
        infos = self._infos.batched() if self._has_infos else {}
        if self._same_step and len(rows := self._buffers.done.nonzero()[0]):
            self._add_finals(infos, rows)
        return (
            self._observations(state.observations),
            state.rewards.copy(),
            state.terminated.copy(),
            state.truncated.copy(),
            infos,
        )

    def _add_finals(self, infos: Info, rows: np.ndarray) -> None:
        final = np.empty(self.num_envs, object)
        final[rows] = np.fromiter(final_observations(self._buffers, rows), object, len(rows))
        done = self._buffers.done
        infos["final_obs"], infos["_final_obs"] = final, done.copy()
        infos["final_info"], infos["_final_info"] = self._infos.final_batched(), done.copy()

    def render(self) -> tuple[Any, ...]:
        """One frame per env."""
        return self.call("render")

    def call(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or of those in `indices`. Anything else is just read."""
        return self.connector.look_up(name, indices, (args, kwargs))

    def get_attr(self, name: str, indices: Any = None) -> tuple[Any, ...]:
        """An attribute of each env. As in Gymnasium, a method is called."""
        return self.connector.look_up(name, indices, _NO_ARGUMENTS)

    def set_attr(self, name: str, values: Any, indices: Any = None) -> None:
        """Set an attribute at once, for good. A list or tuple gives one value per env."""
        self.connector.set_attr(name, values, indices)

    def set_options(self, options: Any, env_ids: Any = None) -> None:
        """Set options that last, from each env's next reset. One dict, or one per env."""
        self.connector.set_options(options, env_ids)

    def set_seeds(self, seeds: Any, env_ids: Any = None) -> None:
        """Give each env a list of seeds for its next episodes."""
        self.connector.set_seeds(seeds, env_ids)

    def state(self) -> np.ndarray:
        """The global state of each world, for centralised critics."""
        return self.connector.state()

    def snapshot(self) -> Snapshot:
        """Everything needed to go on from here exactly. For compiled envs."""
        return self.connector.snapshot()

    def restore(self, snapshot: Snapshot) -> tuple[Any, Info]:
        """Go back to a snapshot. Returns its observations and infos."""
        return self._reset_result(self.connector.restore(snapshot))

    def close_extras(self, **kwargs: Any) -> None:
        self.connector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        title = f"{self!r}: {self.connector.backend.name}, {self.autoreset_mode.value}"
        return connector_html(title, self.connector.training_definition)


def _observation_reader(group: AgentGroup, copies: bool) -> Callable[[Any], Any]:
    """A function from the connector's observations to those that Gymnasium would return."""
    leaves = group.observation_leaves
    if any(leaf.dtype is OBJECT for leaf in leaves):
        return partial(_with_objects, group, copies)
    if not copies:
        return _with_same_arrays
    return copy_tree if leaves[0].path else np.ndarray.copy


def _with_same_arrays(tree: Any) -> Any:
    """New dicts, since the caller may change them."""
    if type(tree) is dict:
        return {key: _with_same_arrays(part) for key, part in tree.items()}
    if type(tree) is tuple and set(map(type, tree)) != {np.ndarray}:
        return tuple(map(_with_same_arrays, tree))
    return tree


def _with_objects(group: AgentGroup, copies: bool, tree: Any) -> Any:
    columns = []
    for leaf in group.observation_leaves:
        column = pick(tree, leaf.path)
        if leaf.dtype is OBJECT:
            empty: Any = create_empty_array(leaf.space, group.num_rows)
            items = concatenate(leaf.space, column.tolist(), empty)
            columns.append(deepcopy(items) if copies else items)
        else:
            columns.append(column.copy() if copies else column)
    return assemble(group.observation_space, columns)


def final_observations(buffers: Buffers, rows: np.ndarray) -> list[Any]:
    """A copy of each row's final observation, as the object that the env would return."""
    if len(buffers.final_objects) == len(rows):
        return [buffers.final_objects[row] for row in rows.tolist()]
    found = split_rows(buffers.final.tree, rows)
    if buffers.final_objects:
        return [buffers.final_objects.get(*pair) for pair in zip(rows.tolist(), found, strict=True)]
    return found


def check_observation_mode(mode: Any) -> None:
    if isinstance(mode, tuple) and len(mode) == 2:
        if not all(isinstance(space, Space) for space in mode):
            raise TypeError(
                "Expected both elements of observation_mode to be Spaces, "
                f"got {type(mode[0])} and {type(mode[1])}"
            )
    elif mode not in ("same", "different"):
        raise ValueError(
            "Invalid `observation_mode`, expected: 'same' or 'different' or tuple of single and "
            f"batch observation space, actual got {mode}"
        )
