"""Unreal levels and other Schola servers, as a back end."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.backends.base import Backend, Traits, moves_envs, unsupported
from vecconn.core import episodes
from vecconn.core.actions import checked_columns
from vecconn.core.archive import FilePath
from vecconn.core.buffers import NO_INFO, Buffers, Frame, by_env
from vecconn.core.definition import EnvIds, TrainingDefinition
from vecconn.core.info_readers import RowInfos
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import SeedError, Seeds
from vecconn.core.tracker import EpisodeTracker
from vecconn.schola import points, schema
from vecconn.schola.codec import Codec, Records, by_agent, by_group
from vecconn.schola.schema import DecodeError, grpc, messages

_CLOSING_SECONDS = 2.0


class _Server:
    """One connection, and the run of envs behind it."""

    def __init__(self, address: str, credentials: Any, timeout: float) -> None:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16) or "/" in address:
            raise ValueError(f"{address!r} is no address. Write schola://host:port.")
        self.address, self._timeout = address, timeout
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
            for name in (schema.START, schema.DEFINE, schema.UPDATE)
        }
        self.started = False

    @contextlib.contextmanager
    def explaining(self) -> Any:
        try:
            yield
        except grpc.RpcError as error:
            lost = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
            hint = " Check that it is running, and raise `timeout` if it is slow." * lost
            kind = ConnectionError if lost else RuntimeError
            raise kind(
                f"The Schola server at {self.address}: {error.code().name}: {error.details()}{hint}"
            ) from None
        except DecodeError as error:
            raise ValueError(
                f"The Schola server at {self.address} sent a malformed message: {error}"
            ) from None

    def start(self, mode: int, timeout: float) -> None:
        request = messages.GymConnectorStartRequest(autoreset_type=mode).SerializeToString()
        with self.explaining():
            self._stubs[schema.START](request, timeout, wait_for_ready=True)
        self.started = True

    def define(self) -> tuple[Any, list[str]]:
        with self.explaining():
            return points.read_definition(self._stubs[schema.DEFINE](b"", self._timeout))

    def prepare(self, definition: TrainingDefinition, names: list[str], env_ids: range) -> None:
        self.env_ids, self.span = env_ids, slice(env_ids.start, env_ids.stop)
        self.steps, self.states, self.initial = (
            Codec(kind, definition, names, len(env_ids))
            for kind in ("Step", "TrainingState", "InitialState")
        )

    def update(self, data: bytes) -> bytes:
        return self._stubs[schema.UPDATE](data, self._timeout)

    def begin_update(self, data: bytes) -> Any:
        return self._stubs[schema.UPDATE].future(data, self._timeout)

    def hang_up(self) -> None:
        if self.started:
            self.started = False
            with contextlib.suppress(grpc.RpcError):  # It has gone, or has dropped us already.
                closed = messages.StateUpdate(status=schema.CLOSED).SerializeToString()
                self._stubs[schema.UPDATE](closed, _CLOSING_SECONDS)

    def close(self) -> None:
        self.hang_up()
        self._channel.close()


class ScholaBackend(Backend):
    """Joins the envs of several servers into one batch. The servers reset their own envs.

    Args:
        timeout: The seconds to wait for any reply.
        connect_timeout: The seconds to wait for a server to come up.
        certificate: For TLS: this client's certificate chain, as a PEM file.
        key: Its private key.
        server_ca: The authority that signed the server's certificate.
    """

    name = "schola"

    def __init__(
        self,
        addresses: Sequence[str],
        num_envs: int,
        autoreset_mode: AutoresetMode,
        timeout: float = 60.0,
        connect_timeout: float = 10.0,
        certificate: FilePath | None = None,
        key: FilePath | None = None,
        server_ca: FilePath | None = None,
    ) -> None:
        if not (timeout > 0 and connect_timeout > 0):
            raise ValueError("`timeout` and `connect_timeout` must be positive seconds.")
        files = [path and Path(path).read_bytes() for path in (server_ca, key, certificate)]
        credentials = grpc.ssl_channel_credentials(*files) if any(files) else None
        self.traits = Traits(checks_actions=True, fixed_mode=autoreset_mode, seed_limit=2**31)
        self.mode = episodes.MODE_CODES[autoreset_mode]
        self._connect_timeout = connect_timeout
        self._servers = [_Server(address, credentials, timeout) for address in addresses]
        try:
            self._connect(num_envs)
        except BaseException:
            self.close()
            raise
        self.buffers = Buffers(self.definition)
        self.infos, self.everyone = RowInfos(self.buffers), self.definition.all_ids
        self._episodes = EpisodeTracker(self.buffers)

    def _connect(self, num_envs: int) -> None:
        for server in self._servers:
            server.start(self.mode, self._connect_timeout)
        found = [server.define() for server in self._servers]
        self.definition = TrainingDefinition([env for envs, _ in found for env in envs])
        if num_envs not in (1, self.definition.num_envs):
            raise ValueError(
                f"The server decides the number of envs, and has {self.definition.num_envs}. "
                f"Leave out num_envs={num_envs}."
            )
        first = 0
        for server, (envs, names) in zip(self._servers, found, strict=True):
            server.prepare(self.definition, names, range(first, first + len(envs)))
            first += len(envs)

    def _exchange(self, requests: list[bytes]) -> list[Any]:
        """All servers work at once."""
        *others, last = self._servers
        futures = [
            server.begin_update(data) for server, data in zip(others, requests, strict=False)
        ]
        with last.explaining():
            replies = [messages.State.FromString(last.update(requests[-1]))]
        for server, future in zip(others, futures, strict=True):
            with server.explaining():
                replies.insert(-1, messages.State.FromString(future.result()))
        return replies

    def step(self, actions: object, frame: Frame) -> None:
        definition, buffers = self.definition, self.buffers
        columns = by_agent(
            definition, by_group(definition, checked_columns(buffers, actions, self.everyone, True))
        )
        resting = self.mode != episodes.SAME_STEP and not buffers.playing.all()
        # Ignored actions may be invalid, but the message must not be.
        if resting or definition.multi_agent:
            columns = self._blank_ignored(columns)
        requests = []
        for server in self._servers:
            records = Records(
                self.everyone[server.span], [column[server.span] for column in columns]
            )
            requests.append(
                messages.StateUpdate(step=server.steps.encode(records)).SerializeToString()
            )
        self._step(requests, frame, resting)

    @moves_envs
    def _step(self, requests: list[bytes], frame: Frame, resting: bool) -> None:
        definition, buffers, replies = self.definition, self.buffers, self._exchange(requests)
        buffers.frame = frame
        buffers.infos = [NO_INFO] * definition.num_rows
        results = buffers.rewards, buffers.terminated, buffers.truncated
        targets = by_agent(definition, buffers.frame.leaves, results)
        states = []
        for server, reply in zip(self._servers, replies, strict=True):
            with server.explaining():
                states.append(server.states.decode(reply.training_state))
            self._write(server, states[-1], targets)
        if resting and not definition.multi_agent:
            for column in results:  # Servers repeat the flags of an env that has finished.
                column[~buffers.running] = 0
        due = self._episodes.advance()
        buffers.final_infos = {}
        if due and self.mode == episodes.SAME_STEP:
            for row in definition.rows_of(due).tolist():
                if buffers.done[row]:
                    buffers.final_infos[row] = buffers.infos[row]
                buffers.infos[row] = NO_INFO
            self._write_initial(replies, due)
        elif due and definition.multi_agent:
            # These worlds' first observations came as a step's, which the core has blanked.
            for server, records in zip(self._servers, states, strict=True):
                self._write(server, records, targets, np.isin(server.env_ids, due))
        self._episodes.begin(due)

    def _blank_ignored(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        definition, running = self.definition, self.buffers.running
        groups = [
            (group, running[definition.rows_of(self.everyone, group)])
            for group in definition.groups.values()
        ]
        masks = by_agent(definition, [[mask] * len(group.action_leaves) for group, mask in groups])
        return [
            np.where(mask, column.T, 0).T.astype(column.dtype)
            for column, mask in zip(columns, masks, strict=True)
        ]

    def _write(
        self, server: _Server, records: Records, targets: list[np.ndarray], chosen: Any = ...
    ) -> None:
        buffers, definition = self.buffers, self.definition
        env_ids = records.env_ids[chosen] + server.env_ids.start
        place = (
            server.span if records.env_ids is server.states.everyone and chosen is ... else env_ids
        )
        for target, column in zip(targets, records.columns, strict=True):
            target[place] = column[chosen]
        if definition.multi_agent:
            given = True if records.given is None else records.given[chosen]
            by_env(buffers.present, definition.num_envs)[env_ids] = given
        elif records.given is not None and not records.given.all():
            raise ValueError(
                f"The Schola server at {server.address} left an agent out of its reply."
            )
        if records.infos is not None and chosen is ...:
            for row, info in zip(definition.rows_of(env_ids).tolist(), records.infos, strict=True):
                buffers.infos[row] = info

    def _write_initial(self, replies: list[Any], due: list[int]) -> None:
        targets, written = by_agent(self.definition, self.buffers.frame.leaves), []
        for server, reply in zip(self._servers, replies, strict=True):
            if reply.initial_state:
                with server.explaining():
                    records = server.initial.decode(reply.initial_state)
                self._write(server, records, targets)
                written += (records.env_ids + server.env_ids.start).tolist()
        if sorted(written) != due:
            raise ValueError(
                f"The Schola server reset the envs {written[:20]}, but {due[:20]} were due."
            )

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        if len(env_ids) < len(self.everyone):
            raise unsupported(self, "a reset of some envs: the protocol resets all")
        nothing = [None] * len(env_ids)
        settings = zip(seeds or nothing, options or nothing, strict=True)
        by_id = dict(zip(env_ids, settings, strict=True))
        requests = []
        for server in self._servers:
            message = messages.Reset()
            for own_id, env in enumerate(server.env_ids):
                seed, given = by_id[env]
                if seed is not None and seed >= 2**32:
                    raise SeedError(f"Schola's protocol carries seeds below 2**32, got {seed}.")
                if seed is not None:
                    message.environments[own_id].seed = (seed + 2**31) % 2**32 - 2**31
                for name, value in (given or {}).items():
                    message.environments[own_id].options[name] = str(value)
            requests.append(
                messages.StateUpdate(reset=message.SerializeToString()).SerializeToString()
            )
        self._reset(requests, env_ids)

    @moves_envs
    def _reset(self, requests: list[bytes], env_ids: EnvIds) -> None:
        try:
            replies = self._exchange(requests)
        except RuntimeError as error:
            if "No conversation" not in str(error):
                raise
            # A server dropped us after an error or a long pause. A reset loses nothing, so go on.
            for server in self._servers:
                server.hang_up()
                server.start(self.mode, self._connect_timeout)
            replies = self._exchange(requests)
        self.buffers.clear(env_ids)
        self.buffers.infos, self.buffers.final_infos = [NO_INFO] * self.definition.num_rows, {}
        self._write_initial(replies, self.everyone.tolist())
        self._episodes.begin(env_ids)

    def close(self) -> None:
        for server in self._servers:
            server.close()
