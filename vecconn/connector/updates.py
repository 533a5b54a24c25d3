"""What a trainer sends to a connector."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any


class ConnectorStatus(enum.Enum):
    """Where a connector is in its life."""

    NOT_STARTED = "NotStarted"
    RUNNING = "Running"
    CLOSED = "Closed"
    ERROR = "Error"


@dataclasses.dataclass(frozen=True)
class TrainingStep:
    """A batch of actions, one a row."""

    actions: Any


@dataclasses.dataclass(frozen=True)
class TrainingReset:
    """A reset.

    Attributes:
        env_ids: The envs to reset; all by default.
        seeds: An integer, which gives env i `seed + i`, or one entry per env named.
        options: One dict for all, or one entry per env named. They hold for one episode.
    """

    env_ids: Sequence[int] | None = None
    seeds: int | Sequence[int | None] | None = None
    options: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None


@dataclasses.dataclass(frozen=True)
class StateUpdate:
    """A step or a reset, and the trainer's status. `CLOSED` or `ERROR` wins over either."""

    request: TrainingStep | TrainingReset | None = None
    status: ConnectorStatus = ConnectorStatus.RUNNING
