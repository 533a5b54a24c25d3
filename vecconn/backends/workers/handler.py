"""What runs inside a worker: a back end over its share, and the report of what it did."""

import contextlib
import pickle
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from vecconn.backends.protocols import LocalBackend, Share
from vecconn.backends.specs import BatchSpec
from vecconn.backends.workers.failures import Failure
from vecconn.backends.workers.shared_infos import InfoRecords, Packed, Schema
from vecconn.core.actions import Columns
from vecconn.core.buffers import COLUMNS, Buffers
from vecconn.core.infos import Info
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds


def registered_specs() -> list[bytes]:
    """This process's Gymnasium ids, for a worker that starts afresh."""
    specs = []
    for spec in gymnasium.registry.values():
        if spec.namespace != "vecconn":
            with contextlib.suppress(Exception):  # It matters only if a factory uses it.
                specs.append(cloudpickle.dumps(spec))
    return specs


def register(specs: list[bytes]) -> None:
    """In such a worker."""
    for pickled in specs:
        with contextlib.suppress(Exception):
            found = pickle.loads(pickled)
            gymnasium.registry[found.id] = found
    # A factory may import the package that registered these.
    warnings.filterwarnings("ignore", ".*Overriding environment")


class Reply(NamedTuple):
    """What a request gave. Rows count from the worker's first.

    Attributes:
        columns: What shared memory does not hold. The current frame's names start "frame.".
    """

    value: Any = None
    failure: Failure | None = None
    columns: dict[str, np.ndarray] | None = None
    schemas: dict[int, Schema] | None = None
    infos: dict[int, Info] | None = None
    final_infos: dict[int, Info] | None = None
    final_objects: dict[int, object] | None = None


def result_columns(buffers: Buffers, objects_only: bool) -> dict[str, np.ndarray]:
    """The columns that a step writes, by a name that does not depend on the frame."""
    columns = {} if objects_only else {name: buffers.columns[name] for name in COLUMNS}
    for label, frame in (("frame", buffers.frame), ("final", buffers.final)):
        for group, leaves in enumerate(frame.leaves):
            for number, column in enumerate(leaves):
                if column.dtype.hasobject or not objects_only:
                    columns[f"{label}.{group}.{number}"] = column
    return columns


class Handler:
    """Answers requests. A method returns a `Reply`, or None if shared memory says it all."""

    backend: LocalBackend
    _spec: BatchSpec

    def __init__(self) -> None:
        self.is_attached = False
        self._close: Callable[[], None] = lambda: None
        self._kept: dict[str, object] = {}

    def answer(self, message: bytes | memoryview) -> Reply | None:
        method, arguments = pickle.loads(message)
        return getattr(self, method)(*arguments)

    def build(self, spec: BatchSpec, registered: list[bytes]) -> Reply:
        register(registered)
        self._spec, self._close = spec, spec.close
        return Reply(spec.build())

    def attach(self, columns: dict[str, np.ndarray] | None = None) -> None:
        self.backend = self._spec.backend(columns)
        self._all, self._close = range(self._spec.num_envs), self.backend.close
        self._records = None if columns is None else InfoRecords(columns)
        self._sends_columns = bool(result_columns(self.backend.buffers, columns is not None))
        self.is_attached = True

    def play(self, columns: Columns, env_ids: list[int] | None) -> Reply | None:
        # One frame will do: it is either the one that the parent chose, or is copied there.
        self.backend.play(columns, self.backend.buffers.frame, env_ids)
        return self.report(env_ids)

    def reset(
        self,
        mode: int,
        env_ids: list[int] | None,
        seeds: Seeds | None,
        options: OptionsByEnv | None,
    ) -> Reply | None:
        self.backend.buffers.mode = mode
        self.backend.reset(self._all if env_ids is None else env_ids, seeds, options)
        return self.report(None)

    def invoke(self, method: str, env_ids: list[int] | None, *arguments: object) -> Reply | None:
        """A method of the back end that moves no env."""
        value = getattr(self.backend, method)(self._all if env_ids is None else env_ids, *arguments)
        return None if value is None else Reply(value)

    def run(self, function: Callable[[Share], object], env_ids: range) -> Reply:
        value = function(Share(self.backend, env_ids, self._kept))
        return (self.report(None) or Reply())._replace(value=value)

    def close(self) -> None:
        self._close()

    def report(self, env_ids: list[int] | None) -> Reply | None:
        reader, buffers = self.backend.infos, self.backend.buffers
        if self._records is None:
            packed: Packed | None = Packed(
                None, {row: info for row, info in enumerate(reader.by_row()) if info}
            )
        else:
            rows = None if env_ids is None else buffers.definition.rows_of(env_ids).tolist()
            packed = self._records.pack(buffers.infos, rows)
        final = reader.final_by_row()
        if not (packed or self._sends_columns or buffers.final_objects or any(final.values())):
            return None
        schemas, infos = packed or (None, None)
        return Reply(
            columns=result_columns(buffers, objects_only=self._records is not None),
            schemas=schemas,
            infos=infos,
            final_infos=final,
            final_objects=buffers.final_objects,
        )
