"""The drop-in for Gymnasium's `SyncVectorEnv`."""

from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import AutoresetMode

from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import UnlikeObservationsError
from vecconn.vector.base import ConnectorVectorEnv, ObservationMode, check_observation_mode


class SyncVectorEnv(ConnectorVectorEnv):
    """Runs envs one after another in this process.

    Args:
        env_fns: Factories of Gymnasium, PettingZoo or vecconn envs.
        copy: Whether observations are copied. Everything else is always new.
        observation_mode: "same", "different" if the envs' bounds differ, or a pair of batched and
            single observation space.
        autoreset_mode: When a finished env is reset.
        max_episode_steps: A time limit that the engine applies.

    Attributes:
        envs: The envs that the factories returned.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        copy: bool = True,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        *,
        max_episode_steps: int | None = None,
    ) -> None:
        check_observation_mode(observation_mode)
        self.env_fns = list(env_fns)
        try:
            connector = ManualConnector(self.env_fns, autoreset_mode, max_episode_steps)
        except UnlikeObservationsError as error:  # Programs match on Gymnasium's words.
            raise RuntimeError(
                f"SyncVectorEnv(..., observation_mode={observation_mode!r}) however {error}"
            ) from None
        super().__init__(connector, copy, observation_mode)
        self.envs = connector.environments
