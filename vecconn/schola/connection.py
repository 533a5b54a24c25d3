"""The client's conversation with one Schola server."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from vecconn.core.definition import Agents
from vecconn.schola import points, schema
from vecconn.schola.schema import DecodeError, grpc, messages

_CLOSING_SECONDS = 2.0
# After a long pause, an answer is waited for this many times the slowest so far, or these seconds.
_SLOWEST_FACTOR, _LEAST_SECONDS = 5, 2.0
_GIVEN_UP = (
    "Unreal gives up on a trainer that has been silent for its time-out, 30 s by default, and "
    "answers nobody until its level is restarted. Restart the level; to pause for longer, raise or "
    "turn off the time-out in its gym connector's settings."
)


class NoConversationError(RuntimeError):
    """The server is not in the conversation that a call belongs to."""


class Patience(NamedTuple):
    """Seconds: to wait for a reply; to wait for a server; and that Unreal waits for a trainer."""

    reply: float
    connect: float
    idle: float | None


class Connection:
    """A channel, and the clock of the conversation on it.

    Attributes:
        is_vecconn: Whether the server is one of ours, which has none of Unreal's quirks.
    """

    def __init__(self, address: str, credentials: Any, patience: Patience) -> None:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16) or "/" in address:
            raise ValueError(f"{address!r} is no address. Write schola://host:port.")
        self.address, self._patience = address, patience
        # A connection of its own, since a server tells trainers apart by theirs.
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        own.append(("grpc.max_reconnect_backoff_ms", 1000))
        target, options = f"dns:///{address}", [*schema.CHANNEL_OPTIONS, *own]
        self._channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self._stubs = {
            name: self._channel.unary_unary(f"/{schema.SERVICE}/{name}")
            for name in (schema.START, schema.DEFINE, schema.UPDATE, schema.HOLD)
        }
        self.is_vecconn = self._has_started = False
        self._hold: Any = None
        self._answered_at = self._sent_at = self._slowest = 0.0

    @contextlib.contextmanager
    def explaining(self, if_unanswered: str = "") -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, codes = error.code(), grpc.StatusCode
            message = f"The Schola server at {self.address}: {code.name}: {error.details()}"
            if code is codes.DEADLINE_EXCEEDED and if_unanswered:
                raise ConnectionError(
                    f"The Schola server at {self.address} {if_unanswered}"
                ) from None
            if code in (codes.UNAVAILABLE, codes.DEADLINE_EXCEEDED):
                hint = "Check that it is running, and raise `timeout` if it is slow."
                raise ConnectionError(f"{message} {hint}") from None
            kind = NoConversationError if code is codes.FAILED_PRECONDITION else RuntimeError
            raise kind(message) from None
        except DecodeError as error:
            raise ValueError(
                f"The Schola server at {self.address} sent a malformed message: {error}"
            ) from None

    def start(self, mode: int) -> None:
        request = messages.GymConnectorStartRequest(autoreset_type=mode).SerializeToString()
        with self.explaining():
            _, call = self._stubs[schema.START].with_call(
                request, self._patience.connect, wait_for_ready=True
            )
        self._has_started, self._answered_at = True, time.monotonic()
        self.is_vecconn = schema.OUR_KEY in dict(call.trailing_metadata() or ())
        if self.is_vecconn and (self._hold is None or self._hold.done()):
            self._hold = self._stubs[schema.HOLD].future(b"")

    def define(self) -> list[Agents]:
        with self.explaining(f"has started, but does not describe its envs. {_GIVEN_UP}"):
            data = self._stubs[schema.DEFINE](b"", self._patience.connect)
            return points.read_definition(data)

    def _silence(self) -> float | None:
        """How long the trainer was silent before this update, if Unreal may have given up."""
        seconds, limit = self._sent_at - self._answered_at, self._patience.idle
        return None if self.is_vecconn or limit is None or seconds < limit else seconds

    def _begin(self) -> float:
        """The seconds to wait for an answer to an update that is sent now."""
        self._sent_at = time.monotonic()
        if self._silence() is None:
            return self._patience.reply
        return min(self._patience.reply, max(_LEAST_SECONDS, _SLOWEST_FACTOR * self._slowest))

    def send(self, update: bytes) -> Any:
        """Returns what `receive` takes."""
        return self._stubs[schema.UPDATE].future(update, self._begin())

    def receive(self, sent: Any) -> Any:
        """The `State` for an update that was sent."""
        return self._state(sent.result)

    def exchange(self, update: bytes) -> Any:
        """`send` and `receive` in one call, which gRPC makes with no other thread."""
        seconds = self._begin()
        return self._state(lambda: self._stubs[schema.UPDATE](update, seconds))

    def _state(self, wait: Callable[[], bytes]) -> Any:
        silence = self._silence()
        why = (
            ""
            if silence is None
            else f"has not answered since a pause of {silence:.0f} s. {_GIVEN_UP}"
        )
        with self.explaining(why):
            state = messages.State.FromString(wait())
        self._answered_at = time.monotonic()
        self._slowest = max(self._slowest, self._answered_at - self._sent_at)
        return state

    def hang_up(self) -> None:
        if self._has_started:
            self._has_started = False
            with contextlib.suppress(grpc.RpcError):  # It has gone, or has dropped us already.
                closed = messages.StateUpdate(status=schema.CLOSED).SerializeToString()
                self._stubs[schema.UPDATE](closed, _CLOSING_SECONDS)

    def close(self) -> None:
        self.hang_up()
        self._channel.close()
