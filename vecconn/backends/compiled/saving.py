"""What the snapshots of all compiled batches hold. The names used here are the file format.

Version 1 had no `objects` and no `python_numbers`, and is read as if they were empty.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled import encoding
from vecconn.backends.compiled.state import BatchState, Contents, PlainValues
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.schema import nodes
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.reader import deep_recursion
from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS, Buffers
from vecconn.core.objects import walk
from vecconn.core.schedule import Schedule

Arrays = dict[str, np.ndarray]
# By env, values by name.
ByEnv = dict[int, Values]


class Batch(NamedTuple):
    """The parts that every compiled back end has."""

    buffers: Buffers
    state: BatchState
    streams: Streams
    schedule: Schedule


def engine_arrays(batch: Batch) -> Arrays:
    plan, buffers = batch.state.plan, batch.buffers
    infos = [*plan.infos, *(plan.finals[column] for column in plan.infos)]
    names = [*COLUMNS, "streams", "seeds", *(each.name for each in infos)]
    arrays = {name: buffers.columns[name] for name in names}
    frames = buffers.frame.numeric_leaves(), buffers.final.numeric_leaves()
    for column, current, final in zip(plan.observations, *frames, strict=True):
        arrays |= {column.name: current, plan.finals[column].name: final}
    return arrays


def identity(batch: Batch) -> dict[str, object]:
    """What a batch must have in common with a snapshot to go on from it."""
    return {
        "environment": batch.state.plan.title,
        "num_envs": batch.state.size,
        "autoreset_mode": episodes.MODES[batch.buffers.mode].value,
    }


def check_identity(saved: object, ours: Mapping[str, object]) -> None:
    if not isinstance(saved, Snapshot):
        raise TypeError(
            f"Expected a Snapshot, got {saved!r}. Read a file with Snapshot.load(path)."
        )
    for key, value in ours.items():
        if saved.header.get(key) != value:
            raise ValueError(
                f"The snapshot has {key}={saved.header.get(key)!r}, but this batch has {value!r}. "
                "Make the batch with the same arguments."
            )


def disagreement(title: str, names: list[str]) -> ValueError:
    return ValueError(
        f"The snapshot and {title} disagree on {', '.join(sorted(names))}. "
        "Restore it into the version of the class that made it."
    )


def encoded(
    state: BatchState, prefix: str, parts: Mapping[str, ByEnv], tables: SetTables
) -> Arrays:
    """Python data as one array of JSON, and the arrays that this refers to."""
    if not any(parts.values()):
        return {}
    encoder = encoding.Encoder(state.components, list(state.storage.constants.values()), tables)
    with deep_recursion():
        document = {
            name: [
                [env, {key: encoder.encode(v) for key, v in own.items()}]
                for env, own in part.items()
            ]
            if name == "envs"
            else [[env, encoder.encode(own)] for env, own in part.items()]
            for name, part in parts.items()
        }
    text = json.dumps(document | {"objects": encoder.objects})
    arrays = {f"{prefix}.{number}": array for number, array in enumerate(encoder.arrays)}
    return arrays | {prefix: np.frombuffer(text.encode(), np.uint8)}


def decoded(saved: Snapshot, state: BatchState, prefix: str) -> tuple[dict[str, ByEnv], SetTables]:
    if prefix not in saved.arrays:
        return {}, {}
    document = json.loads(saved.arrays[prefix].tobytes())
    arrays = {int(number): array for number, array in section(saved, f"{prefix}.").items()}
    known, objects = _known_objects(state), document.pop("objects")
    decoder = encoding.Decoder(state.components, known, objects, arrays)
    with deep_recursion():
        parts = {
            name: {env: {key: decoder.decode(v) for key, v in own.items()} for env, own in part}
            if name == "envs"
            else {env: decoder.decode(own) for env, own in part}
            for name, part in document.items()
        }
    return parts, decoder.tables


def _known_objects(state: BatchState) -> list[object]:
    """What a snapshot may name: constants, and classes, even those defined inside functions."""
    found: list[object] = [*state.storage.constants.values(), *state.storage.kernel.tokens]
    for attribute in state.storage.kernel.attributes.values():
        found += nodes.objects_in(attribute.node)
    held = list(walk(state.components.attributes.values(), set()))
    return found + [each for each in held if callable(each)] + list(map(type, held))


def section(saved: Snapshot, prefix: str) -> Arrays:
    return {n.removeprefix(prefix): a for n, a in saved.arrays.items() if n.startswith(prefix)}


def take(batch: Batch, time_limit: int, more: Mapping[str, ByEnv]) -> Snapshot:
    """`more` is other Python data, which `contents_of` gives back."""
    batch.streams.record_scheduled()
    state, schedules = batch.state, batch.schedule.remaining_seeds()
    contents, held = state.contents(), state.storage.kernel.attributes
    # What only Python code uses may be a window or the like, and no part of an episode.
    envs = {
        env: {n: v for n, v in own.items() if n in held or encoding.is_data(v, state.components)}
        for env, own in contents.objects.items()
    }
    arrays = engine_arrays(batch) | encoded(
        state, "objects", {"envs": envs, "options": batch.schedule.options, **more}, contents.tables
    )
    arrays |= {f"self.{name}": column.array for name, column in contents.columns.items()}
    header = identity(batch) | {
        "time_limit": time_limit,
        "schedules": list(schedules.items()),
        "large_seeds": list(batch.streams.large_seeds.items()),
        "python_numbers": [name for name, column in contents.columns.items() if column.is_python],
    }
    return Snapshot(header, {name: array.copy() for name, array in arrays.items()})


def contents_of(saved: Snapshot, state: BatchState) -> tuple[Contents, dict[str, ByEnv]]:
    is_python = {*saved.header.get("python_numbers", ())}
    is_python |= {name for name, declared in state.plan.typed.items() if declared.shape is None}
    columns = {
        n: PlainValues(array, n in is_python) for n, array in section(saved, "self.").items()
    }
    parts, tables = decoded(saved, state, "objects")
    return Contents(columns, parts.pop("envs", {}), tables), parts


def put_back(saved: Snapshot, batch: Batch, more: Mapping[str, ByEnv]) -> None:
    """The engine's own part, once the attributes are in place."""
    for name, array in engine_arrays(batch).items():
        array[...] = saved.arrays[name]
    batch.streams.large_seeds = dict(saved.header["large_seeds"])
    batch.schedule.seeds, batch.schedule.options = {}, more.get("options", {})
    seeds = dict(saved.header["schedules"])
    batch.streams.set_seeds(list(seeds), list(seeds.values()))
