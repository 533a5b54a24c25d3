"""What runs inside a worker: a back end over its share, and the report of what it did."""

import contextlib
import pickle
import warnings
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from vecconn.backends.workers.failures import Failure
from vecconn.backends.workers.info_slab import InfoSlab
from vecconn.backends.workers.recipes import Recipe
from vecconn.core.buffers import COLUMNS, Buffers


def registered_specs() -> list[bytes]:
    """This process's Gymnasium ids, for a worker that starts afresh."""
    specs = []
    for spec in gymnasium.registry.values():
        if spec.namespace != "vecconn":
            with contextlib.suppress(Exception):  # It matters only if a factory uses it.
                specs.append(cloudpickle.dumps(spec))
    return specs


class Reply(NamedTuple):
    """What a request gave. Rows count from the worker's first.

    Attributes:
        columns: What shared memory does not hold. The current frame's names start "frame.".
    """

    value: Any = None
    failure: Failure | None = None
    columns: dict[str, np.ndarray] | None = None
    schemas: dict[int, Any] | None = None
    infos: dict[int, Any] | None = None
    final_infos: dict[int, Any] | None = None
    final_objects: dict[int, Any] | None = None


def result_columns(buffers: Buffers, objects_only: bool) -> dict[str, np.ndarray]:
    """The columns that a step writes, by a name that does not depend on the frame."""
    columns = {} if objects_only else {name: buffers.columns[name] for name in COLUMNS}
    for label, frame in (("frame", buffers.frame), ("final", buffers.final)):
        for group, leaves in enumerate(frame.leaves):
            for number, column in enumerate(leaves):
                if column.dtype.hasobject or not objects_only:
                    columns[f"{label}.{group}.{number}"] = column
    return columns


class Host:
    """Answers requests. A method returns a `Reply`, or None if shared memory says it all."""

    backend: Any = None
    _recipe: Recipe | None = None
    _slab: InfoSlab | None = None

    def build(self, recipe: Recipe, specs: list[bytes]) -> Reply:
        for spec in specs:
            with contextlib.suppress(Exception):
                found = pickle.loads(spec)
                gymnasium.registry[found.id] = found
        # A factory may import the package that registered these.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        self._recipe = recipe
        return Reply(recipe.build())

    def attach(self, columns: dict[str, np.ndarray] | None = None) -> None:
        assert self._recipe is not None
        self.backend = self._recipe.backend(columns)
        self._all = range(self._recipe.num_envs)
        self._slab = None if columns is None else InfoSlab(columns)
        self._sends_columns = bool(result_columns(self.backend.buffers, columns is not None))

    def play(self, columns: list[Any], env_ids: list[int] | None) -> Reply | None:
        self.backend.play(columns, env_ids)
        return self.report(env_ids)

    def reset(self, mode: int, env_ids: list[int] | None, seeds: Any, options: Any) -> Reply | None:
        self.backend.mode = mode
        self.backend.reset(self._all if env_ids is None else env_ids, seeds, options)
        return self.report(None)

    def invoke(self, method: str, env_ids: list[int] | None, *arguments: Any) -> Reply | None:
        """A method of the back end that moves no env."""
        value = getattr(self.backend, method)(self._all if env_ids is None else env_ids, *arguments)
        return None if value is None else Reply(value)

    def run(self, function: Any, env_ids: range) -> Reply:
        value = function(self.backend, env_ids)
        return (self.report(None) or Reply())._replace(value=value)

    def close(self) -> None:
        if closing := self.backend or self._recipe:
            closing.close()

    def report(self, env_ids: list[int] | None) -> Reply | None:
        backend, buffers = self.backend, self.backend.buffers
        if self._slab is None:
            packed: Any = None, {row: info for row, info in enumerate(backend.row_infos()) if info}
            final = backend.row_final_infos()
        else:
            rows = None if env_ids is None else backend.definition.rows_of(env_ids).tolist()
            packed, final = self._slab.pack(buffers.infos, rows), buffers.final_infos
        if not (packed or self._sends_columns or buffers.final_objects or any(final.values())):
            return None
        columns = result_columns(buffers, self._slab is not None)
        schemas, infos = packed or (None, None)
        return Reply(None, None, columns, schemas, infos, final, buffers.final_objects)
