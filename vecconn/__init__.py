"""Reinforcement-learning environments in batches."""

import importlib
from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from vecconn.connector.base import Connector
from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import InteractionDefinition
from vecconn.environment.base import MultiAgentEnvironment, SingleAgentEnvironment, compiled
from vecconn.environment.fields import array, shared
from vecconn.vector.sync import SyncVectorEnv
