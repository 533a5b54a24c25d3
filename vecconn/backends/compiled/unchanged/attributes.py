"""`get_attr`, `set_attr` and `call`, which look through wrappers as Gymnasium's do."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import gymnasium
import numpy as np

from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.compiled.unchanged import global_streams
from vecconn.backends.compiled.unchanged.instances import Instances, Result
from vecconn.compiler.components import Holder, joined_path
from vecconn.compiler.mujoco import parts
from vecconn.core.definition import EnvIds
from vecconn.core.objects import ATOMS, Copier
from vecconn.environment.adapters.env_list import Arguments


class _OwnCopier(Copier):
    """Envs that were all given one MuJoCo model, or data, must not write to the same."""

    def resource(self, value: object) -> object:
        return copy.copy(value) if parts.is_owner(value) else value


class Attributes:
    """A number or an array is reached in its column, and all else on an instance."""

    def __init__(
        self, state: BatchState, streams: Streams, instances: Instances, first_id: int
    ) -> None:
        self._state, self._streams, self._instances = state, streams, instances
        self._first_id = first_id

    def _path_of(self, name: str) -> str | None:
        """Of an attribute that is the same layer's own in all envs, if there is such."""
        state, path = self._state, "env"
        while isinstance(layer := state.components.objects.get(path), gymnasium.Env):
            found = joined_path(path, name)
            hooks = (getattr(type(layer), hook, None) for hook in ("__getattr__", name))
            if any(hasattr(hook, "__get__") for hook in hooks):
                return None
            if any(found in extras for extras in state.extras.values()):
                return None
            if found in state.storage.kernel.attributes or found in state.components.attributes:
                return found
            if hasattr(layer, name):
                return None
            path = joined_path(path, "env")
        return None

    def _column_of(self, path: str | None) -> np.ndarray | None:
        state = self._state
        if path in state.storage.kernel.set_by_reset and not state.all_were_reset():
            return None
        return state.storage.plain.get(path or "")

    def run(self, env_ids: EnvIds, action: Callable[[int, Holder], Result]) -> list[Result]:
        """Run Python code on each env. It is given its index among these."""

        def on_own_streams(index: int, holder: Holder) -> Result:
            with global_streams.lent_to(holder, self._streams.seed_of(env_ids[index])):
                return action(index, holder)

        results = []
        with global_streams.kept_for_caller():
            for index, env in enumerate(env_ids):
                try:
                    results.append(self._instances.visit(env, partial(on_own_streams, index)))
                except Exception as error:
                    error.add_note(f"Raised in env {self._first_id + env}.")
                    raise
        return results

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        state, path = self._state, self._path_of(name)
        if (column := self._column_of(path)) is not None:
            rows = column[list(env_ids)]
            return rows.tolist() if state.storage.is_python(path or "") else list(rows)
        is_constant = path is not None and path not in state.storage.kernel.attributes
        if is_constant and type(constant := state.components.attributes[path or ""]) in ATOMS:
            return [constant] * len(env_ids)

        def look_up(_: int, holder: Holder) -> object:
            value = holder.env.get_wrapper_attr(name)
            return value(*arguments[0], **arguments[1]) if arguments and callable(value) else value

        return self.run(env_ids, look_up)

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None:
        state, path = self._state, self._path_of(name)
        is_column = path is not None and self._column_of(path) is not None
        if path and is_column and all(state.storage.fits(path, value) for value in values):
            state.write(path, list(env_ids), values)
            return

        def assign(index: int, holder: Holder) -> None:
            holder.env.set_wrapper_attr(name, _OwnCopier().copy(values[index]))

        self.run(env_ids, assign)
