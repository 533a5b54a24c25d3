"""Stable-Baselines3's `VecEnv` over a connector."""

import time
from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.connector.manual import ManualConnector
from vecconn.core.infos import detach
from vecconn.core.spaces import copy_tree, map_tree
from vecconn.core.system import require
from vecconn.vector.base import final_observations

if TYPE_CHECKING:
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv
else:
    Monitor = require("stable_baselines3.common.monitor", "sb3").Monitor
    VecEnv = require("stable_baselines3.common.vec_env", "sb3").VecEnv


class ConnectorVecEnv(VecEnv):
    """Step for step what `DummyVecEnv` over `Monitor` envs gives. See `to_sb3`."""

    def __init__(self, connector: ManualConnector, pad: bool) -> None:
        self.connector = connector
        self._buffers, self._infos = connector.backend.buffers, connector.backend.infos
        self._definition = connector.training_definition
        self._must_be_whole = self._definition.multi_agent and not pad
        group = self._definition.group
        connector.autoreset_mode = AutoresetMode.SAME_STEP
        super().__init__(self._definition.num_rows, group.observation_space, group.action_space)
        self.metadata = {"render_modes": [], **connector.backend.traits.metadata}
        self._start = time.time()
        # An env with its own Monitor may end episodes that are not to count, as on losing a life.
        self._monitored = self._is_wrapped(Monitor, None)

    def reset(self) -> Any:
        agents = self._definition.num_agents
        # World k gets `seed + k`, as everywhere else.
        seeds = self._seeds if agents == 1 else self._seeds[0]
        if self._seeds.count(None) == self.num_envs:
            seeds = None
        options = [each or None for each in self._options[::agents]] if any(self._options) else None
        state = self.connector.reset(seeds, options)
        if seeds is not None or options:
            self._reset_seeds()
            self._reset_options()
        if self._must_be_whole:
            self._check_whole(state.alive)
        self.reset_infos = list(map(dict, self._infos.by_row()))
        return copy_tree(state.observations)

    def step_async(self, actions: np.ndarray) -> None:
        self.connector.step_async(actions)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        state = self.connector.wait()
        if self._must_be_whole:
            self._check_whole(state.alive)
        latest, dones = self._infos.by_row(), self._buffers.completed
        infos: list[Any] = [detach(info) if info else {} for info in latest]
        for info in infos:
            info["TimeLimit.truncated"] = False
        dones = dones.copy() if len(dones) == len(infos) else dones.repeat(len(infos) // len(dones))
        if len(rows := dones.nonzero()[0]):
            self._end_episodes(rows, latest, infos)
        if len(self._buffers.restarted_ids):
            self._cut_restarted(dones, infos)
        return copy_tree(state.observations), state.rewards.astype(np.float32), dones, infos

    def _end_episodes(self, rows: np.ndarray, latest: Any, infos: list[Any]) -> None:
        final_infos = self._infos.final_by_row()
        buffers = self._buffers
        terminated, truncated = buffers.terminated_view, buffers.truncated_view
        seconds = round(time.time() - self._start, 6)
        for row, final in zip(rows.tolist(), final_observations(buffers, rows), strict=True):
            self.reset_infos[row] = dict(latest[row])
            infos[row] = info = dict(final_infos.get(row, ()))
            if not self._monitored[row] and "episode" not in info:
                total, length = buffers.episode_returns.item(row), buffers.episode_lengths.item(row)
                info["episode"] = {"r": round(total, 6), "l": length, "t": seconds}
            info["TimeLimit.truncated"] = truncated[row] and not terminated[row]
            ended = terminated[row] or truncated[row]
            info["terminal_observation"] = final if ended else map_tree(np.zeros_like, final)

    def _cut_restarted(self, dones: np.ndarray, infos: list[Any]) -> None:
        """SB3 cannot drop a transition, so a lost episode is cut off where it last stood."""
        before = self._buffers.spare_frame().tree
        for row in self._definition.rows_of(self._buffers.restarted_ids).tolist():
            dones[row], infos[row]["TimeLimit.truncated"] = True, True
            infos[row]["terminal_observation"] = detach(map_tree(itemgetter(row), before))

    def _check_whole(self, alive: np.ndarray) -> None:
        if not alive.all():
            world, position = divmod(int(alive.argmin()), self._definition.num_agents)
            raise ValueError(
                f"{self._definition.agents[position]} is out of world {world} while others play "
                "on, and SB3 cannot skip rows. Use to_sb3(connector, pad=True), which fills them "
                "with zeros until the world ends, or vecconn.train.ppo, which skips them."
            )

    def _worlds(self, indices: Any) -> Sequence[int]:
        if indices is None and self._definition.num_agents == 1:
            return range(self.num_envs)
        rows = np.arange(self.num_envs)[list(self._get_indices(indices))]
        return (rows // self._definition.num_agents).tolist()

    def _look_up(self, name: str, indices: Any, arguments: Any) -> list[Any]:
        """A world is asked once, and its answer given for each of its rows."""
        if indices is None and self._definition.num_agents == 1:
            return list(self.connector.look_up(name, None, arguments))
        worlds = self._worlds(indices)
        distinct = sorted(set(worlds))
        found = dict(zip(distinct, self.connector.look_up(name, distinct, arguments), strict=True))
        return [found[world] for world in worlds]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name in ("render_mode", "metadata"):
            return [getattr(self.connector.backend.traits, attr_name)] * len(self._worlds(indices))
        return self._look_up(attr_name, indices, None)

    def has_attr(self, attr_name: str) -> bool:
        return all(self.connector.has_attr(attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        worlds = self._worlds(indices)
        self.connector.set_attr(
            attr_name, [value] * len(worlds), None if type(worlds) is range else worlds
        )

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return self._look_up(method_name, indices, (args, kwargs))

    def _is_wrapped(self, wrapper: type, indices: Any) -> list[bool]:
        return list(self.connector.is_wrapped(wrapper, self._worlds(indices)))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [
            found or wrapper_class is Monitor for found in self._is_wrapped(wrapper_class, indices)
        ]

    def get_images(self) -> list[Any]:
        return list(self.connector.render())

    def close(self) -> None:
        self.connector.close()
