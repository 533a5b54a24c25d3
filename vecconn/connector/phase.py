"""The life cycle of a connector. It is in one phase at a time, and the status follows from that."""

import enum
from typing import Literal, NamedTuple

from gymnasium import error

from vecconn.connector.updates import ConnectorStatus
from vecconn.core.definition import EnvIds


class Phase(enum.Enum):
    NOT_STARTED = "no trainer has arrived"
    STARTED = "a trainer has arrived, and has not reset the envs"
    MODE_CHANGED = "a new auto-reset mode needs a full reset"
    READY = "the envs can step"
    WAITING = "a request has been started, and `wait` completes it"
    IN_FLIGHT = "`send` has started some envs, and `recv` returns them"
    FAILED = "a call failed part-way"
    ENDED = "the trainer has left, and another may start"
    CLOSED = "the envs have been released"


# Looking a member up on its enum would take a twentieth of a small step.
READY, WAITING = Phase.READY, Phase.WAITING


class Pending(NamedTuple):
    """What a connector is `WAITING` for, and the phase that it was in before."""

    kind: Literal["step", "reset", "call"]
    before: Phase
    env_ids: EnvIds = ()


# While it is `WAITING`, a connector keeps the status that it had.
STATUSES = {
    Phase.NOT_STARTED: ConnectorStatus.NOT_STARTED,
    Phase.STARTED: ConnectorStatus.RUNNING,
    Phase.MODE_CHANGED: ConnectorStatus.RUNNING,
    Phase.READY: ConnectorStatus.RUNNING,
    Phase.IN_FLIGHT: ConnectorStatus.RUNNING,
    Phase.FAILED: ConnectorStatus.ERROR,
    Phase.ENDED: ConnectorStatus.CLOSED,
    Phase.CLOSED: ConnectorStatus.CLOSED,
}
# Where a change of status leads.
FIRST_PHASES = {
    ConnectorStatus.NOT_STARTED: Phase.NOT_STARTED,
    ConnectorStatus.RUNNING: Phase.STARTED,
    ConnectorStatus.ERROR: Phase.FAILED,
    ConnectorStatus.CLOSED: Phase.ENDED,
}


def refusal(phase: Phase) -> Exception:
    """Why a call cannot be made in this phase."""
    if phase is Phase.CLOSED:
        return error.ClosedEnvironmentError(
            "Trying to operate on these envs after a call to `close()`. Make new ones."
        )
    if phase in (Phase.WAITING, Phase.IN_FLIGHT):
        finish = "wait" if phase is Phase.WAITING else "recv"
        message = f"Envs are in flight. Call `{finish}` first."
        return error.AlreadyPendingCallError(message, "step")
    if phase is Phase.FAILED:
        return error.ResetNeeded(
            "An earlier call failed part-way, so the envs are out of step. "
            "Call `reset()` on all of them first."
        )
    return error.ResetNeeded("The envs have not been reset. Call `reset()` on all of them first.")
