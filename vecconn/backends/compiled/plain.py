"""The plain Python side of a trial of a `@vecconn.compiled` class."""

import numpy as np

from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.state import BatchState, substituted
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.compiled.trial import Difference
from vecconn.backends.serial import SerialBackend
from vecconn.compiler.ownership import Owners
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.world import MISSING
from vecconn.core.objects import Copier
from vecconn.environment.adapters.for_vecconn import NativeAdapter
from vecconn.environment.base import Environment


class PlainEnvs:
    """Copies of the very object that the batch was compiled from."""

    def __init__(
        self, prototype: Environment, state: BatchState, streams: Streams, time_limit: int
    ) -> None:
        self._state, self._streams = state, streams
        owners, envs = Owners(state.components, ()), []
        # By env, what the copies of the prototype and of its constants stand for.
        self._originals: list[dict[int, object]] = []
        constants = {id(prototype), *map(id, state.storage.constants.values())}
        for _ in range(state.size):
            copier = Copier(owners.is_shared)
            envs.append(copier.copy_instance(prototype))
            pairs = (copier.copies[key] for key in constants & copier.copies.keys())
            self._originals.append({id(made): original for original, made in pairs})
        # It is never closed, since its envs share the prototype's resources.
        self.backend = SerialBackend([NativeAdapter(env) for env in envs], time_limit)
        for name in state.plan.typed.keys() & prototype._options.keys():  # They may differ by env.
            for env, value in zip(envs, state.storage.plain[name].tolist(), strict=True):
                setattr(env, name, value)

    def was_repeatable(self) -> bool:
        return True

    def compare_state(self, tolerance: float) -> Difference | None:
        state, streams = self._state, self._streams
        for env_id, env in enumerate(self.backend.environments):
            storage, generator = state.storage, streams.generator(env_id)
            reader = storage.reader(
                env_id,
                lambda each, own=generator: own if each is OWN_GENERATOR else each,  # type: ignore[misc]
            )
            ours = {name: storage.number_or_array(name, env_id) for name in storage.plain}
            ours |= storage.read(env_id, reader) | {"np_random": generator}
            theirs = {name: vars(env).get(name, MISSING) for name in ours} | {
                "np_random": env.np_random
            }
            drifted = [name for name in ours if difference(theirs[name], ours[name], 0)]
            for name in drifted if tolerance < np.inf else ():
                if found := difference(theirs[name], ours[name], tolerance):
                    path, _, values = found.partition(": ")
                    return f"`self.{name}{path}` of env {env_id}", values
            if drifted:
                self._take_over(env_id, env, theirs)
        return None

    def _take_over(self, env_id: int, env: Environment, values: dict[str, object]) -> None:
        self._streams.assign(env_id, env.np_random, None)
        replacements = self._originals[env_id] | {id(env.np_random): OWN_GENERATOR}
        del values["np_random"]
        self._state.store(env_id, substituted(values, replacements, {}), {})
