"""The gRPC transport of an `ExternalConnector`: what a Schola client connects to."""

import ipaddress
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gymnasium import error as gymnasium_errors

from vecconn.connector.external import ExternalConnector, Transport
from vecconn.connector.state import InitialState, TrainingState
from vecconn.connector.updates import ConnectorStatus, StateUpdate
from vecconn.core import episodes
from vecconn.core.archive import FilePath
from vecconn.schola import schema
from vecconn.schola.schema import DecodeError, grpc, messages
from vecconn.schola.translation import Translator

_CODES = grpc.StatusCode
# Calls beyond this many at once are refused, which bounds the memory that peers can claim.
_CONCURRENT_CALLS = 8
_HOLD_POLL_SECONDS = 0.2


class _Call:
    """A call that a gRPC thread has handed to the connector's thread."""

    def __init__(self, method: str, data: bytes, peer: str) -> None:
        self.method, self.data, self.peer = method, data, peer
        self.outcome: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    def succeed(self, data: bytes = b"") -> None:
        self.outcome.put((None, data))

    def fail(self, code: Any, reason: object) -> None:
        self.outcome.put((code, str(reason)[:1000]))


class ScholaServer(Transport):
    """Listens for Schola clients.

    Args:
        host: Only this machine can reach the default. Any other address exposes the envs to
            whoever can connect, so give the three TLS files with it.
        port: 0 picks a free one, which `port` then holds.
        certificate: The server's certificate chain, as a PEM file.
        key: Its private key.
        client_ca: The authority that must have signed each client's certificate.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        certificate: FilePath | None = None,
        key: FilePath | None = None,
        client_ca: FilePath | None = None,
    ) -> None:
        if not 0 <= port < 2**16:
            raise ValueError(f"`port` must be from 0 to 65535, got {port}.")
        files = [Path(path).read_bytes() for path in (key, certificate, client_ca) if path]
        if len(files) not in (0, 3):
            raise ValueError("TLS needs all three of `certificate`, `key` and `client_ca`.")
        self._credentials = files and grpc.ssl_server_credentials(
            [tuple(files[:2])], files[2], True
        )
        self.host, self.port = host.strip("[]"), port
        if not files and not _is_loopback(self.host):
            warnings.warn(
                f"Anyone who can reach {host} can drive these envs. Consider TLS.", stacklevel=2
            )
        self._calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._call: _Call | None = None
        # The peer whose conversation is running, and the last one that is known to have gone.
        self._owner: str | None = None
        self._departed: str | None = None
        self._server: Any = None
        self._closing, self._closed = threading.Lock(), False

    @property
    def address(self) -> str:
        """What `make_vec` takes."""
        return f"schola://{self._target()}"

    def _target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def open(self, connector: ExternalConnector) -> None:
        self._connector, self._translator = connector, Translator(connector)
        if len(self._translator.definition) > schema.MAX_MESSAGE_BYTES:
            raise ValueError(
                "These envs' spaces take more than the protocol's 100 MiB. Serve fewer envs."
            )
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(self._handler(name))
            for name in (schema.START, schema.DEFINE, schema.UPDATE)
        }
        handlers[schema.HOLD] = grpc.unary_unary_rpc_method_handler(self._hold)
        server = grpc.server(
            ThreadPoolExecutor(_CONCURRENT_CALLS),
            [grpc.method_handlers_generic_handler(schema.SERVICE, handlers)],
            # gRPC would otherwise share a port that is in use, and split its clients.
            options=[*schema.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=_CONCURRENT_CALLS,
        )
        try:
            if self._credentials:
                self.port = server.add_secure_port(self._target(), self._credentials)
            else:
                self.port = server.add_insecure_port(self._target())
        except RuntimeError:
            raise OSError(
                f"Cannot listen on {self._target()}: the port is in use, the address is not this "
                "machine's, or a TLS file is invalid. Choose another port."
            ) from None
        server.start()
        self._server = server

    def _handler(self, method: str) -> Any:
        def handle(data: bytes, context: Any) -> bytes:
            if method == schema.DEFINE:
                return self._translator.definition
            if method == schema.START:
                context.set_trailing_metadata([(schema.OUR_KEY, "1")])
            call = _Call(method, data, context.peer())
            with self._closing:
                if self._closed:
                    call.fail(_CODES.UNAVAILABLE, "The server has closed.")
                else:
                    self._calls.put(call)
            while True:
                try:
                    code, result = call.outcome.get(timeout=1)
                    break
                except queue.Empty:
                    # Python waits for this thread at exit, so it must not wait for ever.
                    if not threading.main_thread().is_alive():
                        context.abort(_CODES.UNAVAILABLE, "The server has stopped.")
            return result if code is None else context.abort(code, result)

        return handle

    def _hold(self, _: bytes, context: Any) -> bytes:
        """Lasts as long as the conversation, unless the trainer's connection closes first."""
        peer, closed = context.peer(), threading.Event()
        if not context.add_callback(closed.set):
            closed.set()
        while self._owner == peer and threading.main_thread().is_alive():
            if closed.wait(_HOLD_POLL_SECONDS):
                self._departed = peer
                break
        return b""

    def _next(self, timeout: float) -> _Call | None:
        try:
            return self._calls.get(timeout=timeout)
        except queue.Empty:
            return None

    def accept(self, timeout: float) -> Any:
        call = self._next(timeout)
        if call is not None and call.method != schema.START:
            reason = "No conversation is running; it may have timed out. Call StartGymConnector."
            call.fail(_CODES.FAILED_PRECONDITION, reason)
            return None
        return call and self._start(call)

    def _start(self, call: _Call) -> Any:
        try:
            code = messages.GymConnectorStartRequest.FromString(call.data).autoreset_type
            if code not in episodes.MODES:
                raise ValueError(f"{code} is no auto-reset type. Use 0, 1 or 2.")
            self._connector.check_mode(episodes.MODES[code])
        except (DecodeError, ValueError, NotImplementedError) as error:
            call.fail(_CODES.INVALID_ARGUMENT, error)
            return None
        self._owner, self._departed = call.peer, None
        call.succeed()
        return episodes.MODES[code]

    def receive(self, timeout: float) -> StateUpdate | None:
        call = self._next(timeout)
        if call is None:
            return None
        if call.method == schema.START and call.peer == self._owner and self._connector.first_step:
            self._connector.autoreset_mode = self._start(call) or self._connector.autoreset_mode
        elif call.method == schema.START and self._departed == self._owner:
            self._calls.put(call)
            return StateUpdate(status=ConnectorStatus.ERROR)
        elif call.method == schema.START or call.peer != self._owner:
            call.fail(
                _CODES.FAILED_PRECONDITION,
                "Another trainer is running. Wait until it closes, or has been silent for "
                f"{self._connector.timeout:g} s.",
            )
        else:
            try:
                update = self._translator.update(call.data)
            except (DecodeError, ValueError) as error:
                call.fail(_CODES.INVALID_ARGUMENT, error)
                return None
            self._call = call
            return update
        return None

    def answer(self, state: TrainingState | None, initial_state: InitialState | None) -> None:
        data = self._translator.state(state is not None, initial_state)
        if self._call is not None:
            self._call.succeed(data)
        self._call = None

    def refuse(self, error: Exception, moved: bool) -> None:
        early = isinstance(error, gymnasium_errors.ResetNeeded)
        code = (
            _CODES.INTERNAL
            if moved
            else _CODES.FAILED_PRECONDITION
            if early
            else _CODES.INVALID_ARGUMENT
        )
        summary = str(error).partition("\n")[0]
        # Notes of one line name the env. Tracebacks stay on this machine.
        notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
        if self._call is not None:
            self._call.fail(code, " ".join([f"{type(error).__name__}: {summary}", *notes]))
        self._call = None

    def hang_up(self) -> None:
        if self._call is not None:
            self._call.succeed()
        self._call = self._owner = None

    def close(self) -> None:
        with self._closing:
            self._closed, self._owner = True, None
        call = self._call or self._next(0)
        while call is not None:
            call.fail(_CODES.UNAVAILABLE, "The server has closed.")
            call = self._next(0)
        if self._server is not None:
            self._server.stop(1).wait()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
