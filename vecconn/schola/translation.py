"""Between a connector's updates and states and the messages that a Schola client expects."""

from typing import Any

import numpy as np

from vecconn.connector.base import Connector
from vecconn.connector.state import InitialState
from vecconn.connector.updates import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep
from vecconn.core import episodes
from vecconn.core.actions import strict_columns
from vecconn.core.spaces import assemble
from vecconn.schola import points, schema
from vecconn.schola.codec import Codec, Records, by_agent, by_group
from vecconn.schola.schema import messages


class Translator:
    """The server's side of a conversation."""

    def __init__(self, connector: Connector) -> None:
        self._backend, self._buffers = connector.backend, connector.backend.buffers
        self._definition = definition = connector.training_definition
        self.definition = points.write_definition(definition)
        self._steps, self._states, self._initial = (
            Codec(kind, definition, [list(map(str, definition.agents))] * definition.num_envs)
            for kind in ("Step", "TrainingState", "InitialState")
        )
        self._everyone = np.arange(definition.num_envs)
        self._rows = {
            name: definition.rows_of(self._everyone, group)
            for name, group in definition.groups.items()
        }
        self._actions = [
            np.zeros((group.num_rows, *leaf.shape), leaf.dtype)
            for group in definition.groups.values()
            for leaf in group.action_leaves
        ]
        self._actions_by_agent = by_agent(definition, by_group(definition, self._actions))
        # A finished agent keeps its flags until its env is reset: that is how a client finds the
        # completed envs.
        self._flags = np.zeros((2, definition.num_rows), np.bool_)

    def update(self, data: bytes) -> StateUpdate:
        """Raises ValueError or protobuf's DecodeError if the message does not fit."""
        message = messages.StateUpdate.FromString(data)
        if message.status != schema.GOOD:
            closed = message.status == schema.CLOSED
            return StateUpdate(status=ConnectorStatus.CLOSED if closed else ConnectorStatus.ERROR)
        match message.WhichOneof("choice"):
            case "reset":
                return StateUpdate(
                    self._reset(messages.Reset.FromString(message.reset).environments)
                )
            case "step":
                return StateUpdate(TrainingStep(self._step(self._steps.decode(message.step))))
        raise ValueError("The update holds neither a step, a reset nor a status.")

    def _reset(self, settings: Any) -> TrainingReset:
        # Some of Schola's clients send a seed for each agent, under ids up to the number of rows.
        if unknown := sorted(env for env in settings if not 0 <= env < self._definition.num_rows):
            raise ValueError(
                f"The reset names env {unknown[0]}, but the ids are from 0 to "
                f"{self._definition.num_envs - 1}."
            )
        found = [settings.get(env) for env in range(self._definition.num_envs)]
        seeds = [
            each.seed % 2**32 if each is not None and each.HasField("seed") else None
            for each in found
        ]
        return TrainingReset(
            None, seeds, [None if each is None else dict(each.options) for each in found]
        )

    def _step(self, records: Records) -> Any:
        definition, running = self._definition, self._buffers.running
        if records.given is not None and (missing := running & ~records.given.ravel()).any():
            env, position = divmod(int(missing.argmax()), definition.num_agents)
            raise ValueError(f"There is no action for {definition.agents[position]} in env {env}.")
        for target, column in zip(self._actions_by_agent, records.columns, strict=True):
            target[...] = column
        if not self._backend.traits.checks_actions:
            # A Python env would fail on these only after others had moved.
            strict_columns(definition, self._actions, self._everyone, running)
        if definition.flat_actions:
            return self._actions[0]
        trees = {
            name: assemble(group.action_space, leaves)
            for (name, group), leaves in zip(
                definition.groups.items(), by_group(definition, self._actions), strict=True
            )
        }
        return trees if len(trees) > 1 else trees[definition.group.name]

    def state(self, stepped: bool, initial: InitialState | None) -> bytes:
        message, backend = messages.State(), self._backend
        if stepped:
            message.training_state = self._training_state()
        else:
            self._flags[:] = False
        if initial is not None and len(env_ids := initial.env_ids):
            columns = by_agent(self._definition, self._buffers.frame.leaves)
            infos = (
                backend.infos.by_row(self._definition.rows_of(env_ids).tolist())
                if backend.infos.can_be_any
                else None
            )
            records = Records(env_ids, [column[env_ids] for column in columns], None, infos)
            message.initial_state = self._initial.encode(records)
        return message.SerializeToString()

    def _training_state(self) -> bytes:
        definition, buffers, backend = self._definition, self._buffers, self._backend
        flags: Any = buffers.terminated, buffers.truncated
        infos = None
        same_step = buffers.mode == episodes.SAME_STEP
        ended: Any = buffers.done
        if definition.multi_agent or buffers.mode == episodes.DISABLED:
            self._flags[:, buffers.alive if not same_step else buffers.active] = False
            self._flags |= flags
            completed = buffers.completed.repeat(definition.num_agents)
            ended = self._flags.any(axis=0)
            self._flags[1] |= completed & ~ended  # Agents that never joined.
            flags = self._flags.copy()
            if buffers.mode != episodes.DISABLED:
                self._flags[:, completed] = False
        if len(buffers.restarted_ids):
            raise RuntimeError(
                "A worker was restarted, which Schola's protocol cannot express. Reset."
            )
        leaves = buffers.frame.leaves
        if same_step or definition.multi_agent:
            leaves = [[column.copy() for column in columns] for columns in leaves]
            for group, columns, finals in zip(
                definition.groups.values(), leaves, buffers.final.leaves, strict=True
            ):
                own = ended[self._rows[group.name]] if len(definition.groups) > 1 else ended
                rows = own.nonzero()[0]
                for column, final in zip(columns, finals, strict=True):
                    column[rows] = final[rows]
        if backend.infos.can_be_any:
            infos, final_infos = list(backend.infos.by_row()), backend.infos.final_by_row()
            for row in buffers.replaced_rows().nonzero()[0].tolist() if same_step else ():
                infos[row] = final_infos.get(row, {})
        columns = by_agent(definition, leaves, (buffers.rewards, *flags))
        return self._states.encode(Records(self._everyone, columns, None, infos))
