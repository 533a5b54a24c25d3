"""The plain Python side of a trial of a Gymnasium env."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.trial import Difference
from vecconn.backends.compiled.unchanged import global_streams
from vecconn.backends.compiled.unchanged.instances import Copy, Instances
from vecconn.backends.compiled.unchanged.prototype import Prototype
from vecconn.backends.serial import SerialBackend
from vecconn.compiler.components import Holder, attributes_of
from vecconn.compiler.mujoco import parts
from vecconn.compiler.world import MISSING
from vecconn.core.definition import InteractionDefinition
from vecconn.environment.adapters.for_gymnasium import GymnasiumAdapter

if TYPE_CHECKING:
    from vecconn.backends.compiled.unchanged.simulations import Simulations

_STREAMS = {"numpy_stream", "python_stream"}


class _Alone(gymnasium.Env[object, object]):
    """An env with the global random streams to itself."""

    def __init__(self, holder: Holder, spaces: InteractionDefinition) -> None:
        self.holder, self.seed = holder, 0
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space

    def reset(self, *, seed: int | None = None, options: object = None) -> object:  # type: ignore[override]
        self.seed = self.seed if seed is None else seed
        with global_streams.kept_for_caller():
            return global_streams.reset(self.holder, seed, options, self.seed)

    def step(self, action: object) -> object:  # type: ignore[override]
        with global_streams.kept_for_caller(), global_streams.lent_to(self.holder, self.seed):
            return self.holder.env.step(action)


class PlainEnvs:
    """Real instances that start as the prototype is, as those of the compiled batch must."""

    def __init__(
        self,
        prototype: Prototype,
        state: BatchState,
        simulations: "Simulations | None",
        time_limit: int,
        was_repeatable: Callable[[], bool],
    ) -> None:
        self._state, self._instances = state, Instances(prototype, state)
        self._prototype, self._simulations = prototype, simulations
        is_thorough = bool(state.storage.kernel.python_reset)
        self._copies = [Copy(prototype, is_thorough) for _ in range(state.size)]
        (spaces,) = state.plan.agents.values()
        adapters = [GymnasiumAdapter(_Alone(copy.holder, spaces)) for copy in self._copies]
        self.backend = SerialBackend(list(adapters), time_limit)
        self.was_repeatable = was_repeatable

    def _compare_simulation(self, env: int, copy: Copy, tolerance: float) -> Difference | None:
        if self._simulations is None:
            return None
        self._prototype.note_replaced_parts(copy.components)
        plain = parts.parts_among(copy.components)
        found = self._simulations.difference(env, plain, tolerance) if tolerance < np.inf else None
        self._simulations.follow(env, plain)
        return found

    def compare_state(self, tolerance: float) -> Difference | None:
        state = self._state
        for env, copy in enumerate(self._copies):
            if unlike := self._compare_simulation(env, copy, tolerance):
                return unlike
            storage = state.storage
            names = storage.kernel.attributes.keys() - state.unheld(env)
            reader = storage.reader(env, lambda each, own=copy.stand_ins: own.get(id(each), each))  # type: ignore[misc]
            ours = {
                name: storage.number_or_array(name, env) for name in storage.plain.keys() & names
            }
            ours |= storage.read(env, reader, names - storage.plain.keys())
            plain = attributes_of(copy.components)
            theirs = {name: plain.get(name, MISSING) for name in ours}
            drifted = sorted(name for name in ours if difference(theirs[name], ours[name], 0))
            for name in drifted if tolerance < np.inf else ():
                # A stream that is made but not drawn from is as good as none.
                is_unused = name in _STREAMS and theirs[name] is None
                if not is_unused and (found := difference(theirs[name], ours[name], tolerance)):
                    path, _, values = found.partition(": ")
                    return f"`{state.components.label(name)}{path}` of env {env}", values
            if drifted:
                self._instances.store(env, copy.components, {})
        return None
