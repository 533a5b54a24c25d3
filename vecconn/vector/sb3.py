"""Stable-Baselines3's `VecEnv` over a connector."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.connector.manual import ManualConnector
from vecconn.core.spaces import map_tree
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
        self.connector, self._pad = connector, pad
        self._backend, self._definition = connector.backend, connector.training_definition
        group = self._definition.group
        connector.autoreset_mode = AutoresetMode.SAME_STEP
        super().__init__(self._definition.num_rows, group.observation_space, group.action_space)
        self._start = time.time()
        # An env with its own Monitor may end episodes that are not to count, as on losing a life.
        self._monitored = self._is_wrapped(Monitor, None)

    def reset(self) -> Any:
        agents = self._definition.num_agents
        first = self._seeds[0]
        # World k gets `seed + k`, as everywhere else.
        seeds = self._seeds if agents == 1 else first
        options = [each or None for each in self._options[::agents]]
        state = self.connector.reset(seeds, options)
        self._reset_seeds()
        self._reset_options()
        self._check_whole(state.alive)
        self.reset_infos = [dict(info) for info in self._backend.row_infos()]
        return map_tree(np.copy, state.observations)

    def step_async(self, actions: np.ndarray) -> None:
        self.connector.step_async(actions)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        state = self.connector.wait()
        agents = self._definition.num_agents
        self._check_whole(state.alive)
        latest = self._backend.row_infos()
        infos = [{**info, "TimeLimit.truncated": False} for info in latest]
        dones = self._backend.buffers.completed.repeat(agents)
        rows = dones.nonzero()[0]
        if len(rows):
            self._end_episodes(state, rows, latest, infos)
        observations = map_tree(np.copy, state.observations)
        for row in self._definition.rows_of(state.restarted_ids).tolist():
            # SB3 cannot drop a transition, so the lost episode is cut off where it last stood.
            before = self._backend.buffers.frame.next.tree
            dones[row], infos[row]["TimeLimit.truncated"] = True, True
            infos[row]["terminal_observation"] = map_tree(lambda column: column[row].copy(), before)  # noqa: B023
        return observations, state.rewards.astype(np.float32), dones, infos

    def _end_episodes(self, state: Any, rows: np.ndarray, latest: Any, infos: list[Any]) -> None:
        final_infos, done = self._backend.row_final_infos(), self._backend.buffers.done
        cut = (state.truncated & ~state.terminated)[rows].tolist()
        returns, lengths = (
            state.episode_returns[rows].tolist(),
            state.episode_lengths[rows].tolist(),
        )
        seconds = round(time.time() - self._start, 6)
        finals = final_observations(self._backend, rows)
        for index, row in enumerate(rows.tolist()):
            self.reset_infos[row] = dict(latest[row])
            infos[row] = info = dict(final_infos.get(row, ()))
            if not self._monitored[row]:
                episode = {"r": round(returns[index], 6), "l": lengths[index], "t": seconds}
                info.setdefault("episode", episode)
            info["TimeLimit.truncated"] = cut[index]
            final = finals[index]
            info["terminal_observation"] = final if done[row] else map_tree(np.zeros_like, final)

    def _check_whole(self, alive: np.ndarray) -> None:
        if self._definition.multi_agent and not self._pad and not alive.all():
            world, position = divmod(int(alive.argmin()), self._definition.num_agents)
            raise ValueError(
                f"{self._definition.agents[position]} is out of world {world} while others play "
                "on, and SB3 cannot skip rows. Use to_sb3(connector, pad=True), which fills them "
                "with zeros until the world ends, or vecconn.train.ppo, which skips them."
            )

    def _worlds(self, indices: Any) -> list[int]:
        rows = np.arange(self.num_envs)[list(self._get_indices(indices))]
        return (rows // self._definition.num_agents).tolist()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        worlds = self._worlds(indices)
        if attr_name == "render_mode":
            return [self._backend.render_mode] * len(worlds)
        if attr_name == "metadata":
            return [self._backend.metadata] * len(worlds)
        return list(self.connector.get_attr(attr_name, worlds))

    def has_attr(self, attr_name: str) -> bool:
        return all(self.connector._ask(self._backend.has_attr, self._worlds(None), attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        worlds = self._worlds(indices)
        self.connector.set_attr(attr_name, [value] * len(worlds), worlds)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """A world's method is called once, and its result given for each of its rows."""
        worlds, back = np.unique(self._worlds(indices), return_inverse=True)
        results = self.connector._look_up(method_name, worlds, (args, kwargs))
        return [results[index] for index in back]

    def _is_wrapped(self, wrapper: type, indices: Any) -> list[bool]:
        return self.connector._ask(self._backend.is_wrapped, self._worlds(indices), wrapper)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [
            found or wrapper_class is Monitor for found in self._is_wrapped(wrapper_class, indices)
        ]

    def get_images(self) -> list[Any]:
        return list(self.connector.render())

    def close(self) -> None:
        self.connector.close()
