"""Unreal levels and other Schola servers, as a back end."""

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
from vecconn.schola.codec import Codec, Records, by_agent, by_group
from vecconn.schola.connection import Connection, NoConversationError, Patience
from vecconn.schola.leftovers import Leftovers
from vecconn.schola.schema import grpc, messages
from vecconn.schola.seating import Names, seat


class _Server:
    """One connection, and the run of envs behind it."""

    def __init__(
        self, connection: Connection, definition: TrainingDefinition, names: list[Names], first: int
    ) -> None:
        self.connection, self.leftovers = connection, Leftovers()
        self.env_ids = range(first, first + len(names))
        self.span = slice(first, self.env_ids.stop)
        self.rows = slice(first * definition.num_agents, self.span.stop * definition.num_agents)
        self.steps, self.states, self.initial = (
            Codec(kind, definition, names) for kind in ("Step", "TrainingState", "InitialState")
        )


class ScholaBackend(Backend):
    """Joins the envs of several servers into one batch. The servers reset their own envs.

    Args:
        timeout: The seconds to wait for any reply.
        connect_timeout: The seconds to wait for a server to come up.
        idle_timeout: The seconds of silence after which Unreal gives up, or None if it never does.
        by_type: Whether agents of different types are kept in different groups.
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
        idle_timeout: float | None = 30.0,
        by_type: bool = True,
        certificate: FilePath | None = None,
        key: FilePath | None = None,
        server_ca: FilePath | None = None,
    ) -> None:
        if not (timeout > 0 and connect_timeout > 0 and (idle_timeout is None or idle_timeout > 0)):
            raise ValueError(
                "`timeout`, `connect_timeout` and `idle_timeout` must be positive seconds."
            )
        files = [path and Path(path).read_bytes() for path in (server_ca, key, certificate)]
        credentials = grpc.ssl_channel_credentials(*files) if any(files) else None
        self.traits = Traits(checks_actions=True, fixed_mode=autoreset_mode, seed_limit=2**31)
        self._mode = episodes.MODE_CODES[autoreset_mode]
        patience = Patience(timeout, connect_timeout, idle_timeout)
        self._connections = [Connection(address, credentials, patience) for address in addresses]
        try:
            self._connect(num_envs, by_type)
        except BaseException:
            self.close()
            raise
        self.buffers = Buffers(self.definition)
        self.infos, self._episodes = RowInfos(self.buffers), EpisodeTracker(self.buffers)
        # The rows whose entries are left over from the last episode.
        self._left_over = np.zeros(self.definition.num_rows, np.bool_)

    def _connect(self, num_envs: int, by_type: bool) -> None:
        for connection in self._connections:
            connection.start(self._mode)
        found = [connection.define() for connection in self._connections]
        self.definition, names = seat([env for envs in found for env in envs], by_type)
        if num_envs not in (1, self.definition.num_envs):
            raise ValueError(
                f"The server decides the number of envs, and has {self.definition.num_envs}. "
                f"Leave out num_envs={num_envs}."
            )
        self._servers, first = [], 0
        for connection, envs in zip(self._connections, found, strict=True):
            own = names[first : first + len(envs)]
            self._servers.append(_Server(connection, self.definition, own, first))
            first += len(envs)

    def _exchange(self, requests: list[bytes]) -> list[Any]:
        """All servers work at once."""
        *others, last = self._connections
        sent = [(each, each.send(data)) for each, data in zip(others, requests, strict=False)]
        last_reply = last.exchange(requests[-1])
        return [*(each.receive(future) for each, future in sent), last_reply]

    def step(self, actions: object, frame: Frame) -> None:
        definition, buffers, everyone = self.definition, self.buffers, self.definition.all_ids
        checked = checked_columns(buffers, actions, everyone, strict=True)
        columns = by_agent(definition, by_group(definition, checked))
        resting = self._mode != episodes.SAME_STEP and not buffers.playing.all()
        # Ignored actions may be invalid, but the message must not be.
        if resting or definition.multi_agent:
            columns = self._blank_ignored(columns)
        requests = []
        for server in self._servers:
            own = [column[server.span] for column in columns]
            step = server.steps.encode(Records(server.steps.everyone, own, self._acting(server)))
            requests.append(messages.StateUpdate(step=step).SerializeToString())
        self._step(requests, frame, resting)

    def _acting(self, server: _Server) -> np.ndarray | None:
        """Who is sent an action; None for all. Our own server ignores those that it must.

        Unreal brings a finished agent back to life if it gets one. It also never writes the entry
        of an agent that gets none while its flags are set, so one that is left over needs one.
        """
        if server.connection.is_vecconn or not self.definition.multi_agent:
            return None
        acting = self.buffers.running[server.rows] | self._left_over[server.rows]
        return by_env(acting, len(server.env_ids))

    @moves_envs
    def _step(self, requests: list[bytes], frame: Frame, resting: bool) -> None:
        definition, buffers, replies = self.definition, self.buffers, self._exchange(requests)
        buffers.frame, buffers.final_infos = frame, {}
        buffers.clear_infos()
        results = buffers.rewards, buffers.terminated, buffers.truncated
        targets = by_agent(definition, frame.leaves, results)
        states = []
        for server, reply in zip(self._servers, replies, strict=True):
            with server.connection.explaining():
                states.append(server.states.decode(reply.training_state))
            self._write(server, states[-1], targets)
            if definition.multi_agent and not server.connection.is_vecconn:
                self._dismiss_unwritten(server, states[-1])
        if resting and not definition.multi_agent:
            for column in results:  # Servers repeat the flags of an env that has finished.
                column[~buffers.running] = 0
        due = self._episodes.advance()
        if due and self._mode == episodes.SAME_STEP:
            for row in definition.rows_of(due).tolist():
                if buffers.done[row]:
                    buffers.final_infos[row] = buffers.infos[row]
                buffers.infos[row], self._left_over[row] = NO_INFO, False
            self._write_initial(replies, due)
        elif due and definition.multi_agent:
            # These worlds' first observations came as a step's, which the core has blanked.
            for server, records in zip(self._servers, states, strict=True):
                self._write(server, records, targets, np.isin(server.env_ids, due))
                for row in records.endings:  # Such an agent has no part in the new episode.
                    buffers.present[server.rows.start + row] = False
        self._episodes.begin(due)

    def _dismiss_unwritten(self, server: _Server, records: Records) -> None:
        """An agent that its first step did not write has not begun. It joins once it is written."""
        buffers, rows = self.buffers, server.rows
        is_new = buffers.columns["elapsed"][server.span] == 0
        is_first_step = buffers.running[rows] & is_new.repeat(self.definition.num_agents)
        left_over = self._left_over[rows]
        if self._mode == episodes.SAME_STEP:
            left_over &= buffers.terminated[rows] | buffers.truncated[rows]
            left_over |= server.leftovers.find(records, is_first_step)
        unwritten = is_first_step & (left_over | ~buffers.present[rows])
        buffers.running[rows] &= ~unwritten
        for row in np.flatnonzero(left_over).tolist():
            buffers.infos[rows.start + row] = NO_INFO

    def _blank_ignored(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        definition, running = self.definition, self.buffers.running
        groups = [
            (group, running[definition.rows_of(definition.all_ids, group)])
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
                f"The Schola server at {server.connection.address} left an agent out of its reply."
            )
        if records.infos is not None and chosen is ...:
            for row, info in zip(definition.rows_of(env_ids).tolist(), records.infos, strict=True):
                buffers.infos[row] = info

    def _write_initial(self, replies: list[Any], due: list[int]) -> None:
        targets, written = by_agent(self.definition, self.buffers.frame.leaves), []
        for server, reply in zip(self._servers, replies, strict=True):
            if reply.initial_state:
                with server.connection.explaining():
                    records = server.initial.decode(reply.initial_state)
                self._write(server, records, targets)
                written += (records.env_ids + server.env_ids.start).tolist()
        if sorted(written) != due:
            raise ValueError(
                f"The Schola server reset the envs {written[:20]}, but {due[:20]} were due."
            )

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        if len(env_ids) < self.definition.num_envs:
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
        except NoConversationError:
            # A server dropped us after an error or a long pause. A reset loses nothing, so go on.
            for connection in self._connections:
                connection.hang_up()
                connection.start(self._mode)
            replies = self._exchange(requests)
        self.buffers.clear(env_ids)
        self.buffers.clear_infos()
        self.buffers.final_infos, self._left_over[:] = {}, False
        for server in self._servers:  # A full reset does clear Unreal's entries.
            server.leftovers = Leftovers()
        self._write_initial(replies, sorted(env_ids))
        self._episodes.begin(env_ids)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
