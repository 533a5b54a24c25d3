"""Reinforcement-learning environments in batches."""

import importlib
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from vecconn.backends.base import UnsupportedError
from vecconn.backends.snapshot import Snapshot
from vecconn.backends.workers.failures import WorkerError
from vecconn.compiler.errors import CompileError
from vecconn.connector.base import Connector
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
from vecconn.factory.make import make_connector, make_vec
from vecconn.factory.target import register_envs
from vecconn.vector.asynchronous import AsyncVectorEnv
from vecconn.vector.single import to_gymnasium, to_pettingzoo
from vecconn.vector.sync import SyncVectorEnv

register_envs(make_vec)
