"""Reinforcement-learning environments in batches."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from vecconn.backends.base import UnsupportedError
from vecconn.backends.snapshot import Snapshot
from vecconn.backends.workers.failures import WorkerError
from vecconn.check import CheckError, CheckReport, check_env
from vecconn.compiler.errors import CompileError
from vecconn.connector.base import Connector
from vecconn.connector.external import ExternalConnector, Transport
from vecconn.connector.manual import ManualConnector
from vecconn.connector.state import InitialState, TrainingState
from vecconn.connector.updates import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep
from vecconn.core.definition import AgentGroup, InteractionDefinition, TrainingDefinition
from vecconn.core.seeding import spawn_seeds
from vecconn.environment.base import (
    MultiAgentEnvironment,
    SingleAgentEnvironment,
    SingleAgentView,
    compiled,
)
from vecconn.environment.fields import array, shared
from vecconn.factory.make import make_connector, make_server, make_vec
from vecconn.factory.target import register_envs
from vecconn.vector import wrappers
from vecconn.vector.asynchronous import AsyncVectorEnv
from vecconn.vector.pictures import Animation, tile
from vecconn.vector.single import to_gymnasium, to_pettingzoo
from vecconn.vector.sync import SyncVectorEnv

if TYPE_CHECKING:
    from vecconn import train
    from vecconn.train import Rollout

__all__ = [
    "AgentGroup",
    "Animation",
    "AsyncVectorEnv",
    "AutoresetMode",
    "CheckError",
    "CheckReport",
    "CompileError",
    "Connector",
    "ConnectorStatus",
    "ExternalConnector",
    "InitialState",
    "InteractionDefinition",
    "ManualConnector",
    "MultiAgentEnvironment",
    "Rollout",
    "SingleAgentEnvironment",
    "SingleAgentView",
    "Snapshot",
    "StateUpdate",
    "SyncVectorEnv",
    "TrainingDefinition",
    "TrainingReset",
    "TrainingState",
    "TrainingStep",
    "Transport",
    "UnsupportedError",
    "WorkerError",
    "array",
    "check_env",
    "compiled",
    "make_connector",
    "make_server",
    "make_vec",
    "shared",
    "spawn_seeds",
    "tile",
    "to_gymnasium",
    "to_pettingzoo",
    "to_sb3",
    "train",
    "wrappers",
]


def __getattr__(name: str) -> Any:
    # Training imports numba, which a worker of Python envs never needs.
    if name in ("train", "Rollout"):
        module = importlib.import_module("vecconn.train")
        return module if name == "train" else module.Rollout
    raise AttributeError(f"module 'vecconn' has no attribute {name!r}")


def to_sb3(connector: Any, pad: bool = False) -> Any:
    """A Stable-Baselines3 `VecEnv` over a connector, which it puts in same-step mode.

    Args:
        connector: A `ManualConnector`, or one of vecconn's vector envs.
        pad: For agents that end early or join late. Their rows hold zeros meanwhile, and all of a
            world's rows are done together. Without it, such an agent is an error.
    """
    from vecconn.vector.sb3 import ConnectorVecEnv

    connector = getattr(connector, "connector", connector)
    if not isinstance(connector, ManualConnector):
        raise TypeError(f"to_sb3 needs a connector, got {connector!r}. Use make_connector.")
    return ConnectorVecEnv(connector, pad)


sys.modules[f"{__name__}.wrappers"] = wrappers  # For `from vecconn.wrappers import ...`.
register_envs(make_vec)
