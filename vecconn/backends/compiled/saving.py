"""Snapshots of a compiled batch. The names used here are the file format.

Version 1 had no `objects` and no `python_numbers`, and is read as if they were empty.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vecconn.backends.compiled import encoding
from vecconn.backends.compiled.resets import Change, Resets
from vecconn.backends.compiled.state import BatchState, Contents, PlainValues
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.ownership import walk
from vecconn.compiler.schema import nodes
from vecconn.compiler.schema.reader import deep_recursion
from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS, Buffers


class Batch(NamedTuple):
    """The parts of a compiled back end that a snapshot covers."""

    buffers: Buffers
    state: BatchState
    streams: Streams
    resets: Resets


def _engine_arrays(batch: Batch) -> dict[str, np.ndarray]:
    plan, buffers = batch.state.plan, batch.buffers
    infos = [*plan.infos, *(plan.finals[column] for column in plan.infos)]
    names = [*COLUMNS, "streams", "seeds", *(each.name for each in infos)]
    arrays = {name: buffers.columns[name] for name in names}
    leaves = zip(plan.observations, buffers.frame.leaves[0], buffers.final.leaves[0], strict=True)
    for column, current, final in leaves:
        arrays |= {column.name: current, plan.finals[column].name: final}
    return arrays


def _shared_arrays(state: BatchState) -> dict[str, np.ndarray]:
    """The shared fields, and the constant arrays, which `__init__` may have drawn at random."""
    return {
        name: value
        for name, value in vars(state.env).items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if name not in state.storage.kernel.attributes
    }


def _identity(batch: Batch, mode: int) -> dict[str, Any]:
    """What a batch must have in common with a snapshot to go on from it."""
    env = batch.state.env
    options = {
        n: repr(np.asarray(getattr(env, n), object).tolist()) for n in sorted(env._structural)
    }
    return {
        "environment": batch.state.plan.title,
        "num_envs": batch.state.size,
        "autoreset_mode": episodes.MODES[mode].value,
        "options": options,
    }


def _encoded(batch: Batch, contents: Contents) -> dict[str, np.ndarray]:
    state = batch.state
    encoder = encoding.Encoder(state.env, list(state.storage.constants.values()), contents.tables)
    held = state.storage.kernel.attributes

    def attributes(values: Values) -> Iterator[tuple[str, object]]:
        for name, value in values.items():
            # What only Python code uses may be a window or the like, and no part of an episode.
            if name in held or encoding.is_data(value, state.env):
                yield name, encoder.encode(value)

    with deep_recursion():
        envs = [[env, dict(attributes(values))] for env, values in contents.objects.items()]
        options = [[env, encoder.encode(given)] for env, given in batch.resets.held.items()]
    if not envs and not options:
        return {}
    text = json.dumps({"envs": envs, "options": options, "objects": encoder.objects})
    arrays = {f"objects.{number}": array for number, array in enumerate(encoder.arrays)}
    return arrays | {"objects": np.frombuffer(text.encode(), np.uint8)}


def snapshot(batch: Batch, mode: int, time_limit: int, reporting: np.ndarray | None) -> Snapshot:
    contents, schedules = batch.state.contents(), batch.streams.remaining()
    arrays = _engine_arrays(batch) | _encoded(batch, contents)
    arrays |= {f"self.{name}": column.array for name, column in contents.columns.items()}
    arrays |= {f"shared.{name}": array for name, array in _shared_arrays(batch.state).items()}
    for name, (mask, values) in batch.resets.pending.items():
        arrays |= {f"pending.{name}.mask": mask, f"pending.{name}": values}
    if reporting is not None:
        arrays["just_reset"] = reporting
    header = _identity(batch, mode) | {
        "time_limit": time_limit,
        "schedules": list(schedules.items()),
        "large_seeds": list(batch.streams.large_seeds.items()),
        "python_numbers": [name for name, column in contents.columns.items() if column.is_python],
    }
    return Snapshot(header, {name: array.copy() for name, array in arrays.items()})


def _section(saved: Snapshot, prefix: str) -> dict[str, np.ndarray]:
    return {n.removeprefix(prefix): a for n, a in saved.arrays.items() if n.startswith(prefix)}


def _check(saved: Snapshot, batch: Batch, mode: int, objects: dict[int, Values]) -> None:
    for key, ours in _identity(batch, mode).items():
        if saved.header[key] != ours:
            raise ValueError(
                f"The snapshot has {key}={saved.header[key]!r}, but this batch has {ours!r}. "
                "Make the batch with the same arguments."
            )
    state, plan = batch.state, batch.state.plan
    expected: dict[str, object] = {n: (a.shape, a.dtype) for n, a in _engine_arrays(batch).items()}
    for name, (dtype, shape) in plan.typed.items():
        if name not in objects.get(0, ()):
            expected[f"self.{name}"] = (state.size, *(shape or ())), dtype
    expected |= {f"shared.{name}": (ndim, dtype) for name, (dtype, ndim) in plan.shared.items()}
    known = {*vars(state.env), *state.storage.kernel.attributes, *state.storage.kernel.constants}
    differing = []
    for name in expected.keys() | saved.arrays.keys():
        section, _, attribute = name.partition(".")
        array = saved.arrays.get(name)
        found = (
            None
            if array is None
            else (array.ndim if section == "shared" else array.shape, array.dtype)
        )
        is_free = section in ("pending", "just_reset", "objects") or attribute in known
        if expected.get(name, found if is_free else None) != found:
            differing.append(name)
    if differing:
        raise ValueError(
            f"The snapshot and {plan.title} disagree on {', '.join(sorted(differing))}. "
            "Restore it into the version of the class that made it."
        )


def _known_objects(state: BatchState) -> list[object]:
    """What a snapshot may name: constants, and classes, even those defined inside functions."""
    found = list(state.storage.constants.values())
    for attribute in state.storage.kernel.attributes.values():
        found += nodes.objects_in(attribute.node)
    return found + [type(each) for each in walk(vars(state.env).values(), set())]


def _decoded(saved: Snapshot, state: BatchState) -> tuple[Contents, dict[int, dict[str, Any]]]:
    is_python = {*saved.header.get("python_numbers", ())}
    is_python |= {name for name, declared in state.plan.typed.items() if declared.shape is None}
    columns = {
        name: PlainValues(array, name in is_python)
        for name, array in _section(saved, "self.").items()
    }
    if "objects" not in saved.arrays:
        return Contents(columns, {}, {}), {}
    stored = json.loads(saved.arrays["objects"].tobytes())
    arrays = {int(number): array for number, array in _section(saved, "objects.").items()}
    decoder = encoding.Decoder(state.env, _known_objects(state), stored["objects"], arrays)
    with deep_recursion():
        envs = {env: {n: decoder.decode(v) for n, v in own.items()} for env, own in stored["envs"]}
        held = {env: decoder.decode(given) for env, given in stored["options"]}
    return Contents(columns, envs, decoder.tables), held


def restore(saved: Snapshot, batch: Batch, mode: int) -> None:
    """Check everything, then write."""
    if not isinstance(saved, Snapshot):
        raise TypeError(
            f"Expected a Snapshot, got {saved!r}. Read a file with Snapshot.load(path)."
        )
    state, resets, own = batch.state, batch.resets, vars(batch.state.env)
    contents, held = _decoded(saved, state)
    _check(saved, batch, mode, contents.objects)
    shared = {
        name: state.env._options[name].parse(array.copy())
        if name in state.plan.shared
        else array.copy()
        for name, array in _section(saved, "shared.").items()
        if not _is_equal(own.get(name), array)
    }
    before = {name: own[name] for name in shared}
    own.update(shared)
    try:
        # A constant array may be part of the kernel's code.
        state.adopt(
            contents, state.storage.kernel if shared.keys() <= state.plan.shared.keys() else None
        )
    except BaseException:
        own.update(before)
        raise
    for name, array in _engine_arrays(batch).items():
        array[...] = saved.arrays[name]
    resets.pending, resets.held = {}, held
    pending = _section(saved, "pending.")
    for name in pending.keys() & state.storage.plain.keys():
        mask = pending[f"{name}.mask"]
        resets.postpone(Change(name, np.flatnonzero(mask), pending[name][mask]))
    batch.streams.large_seeds = dict(saved.header["large_seeds"])
    batch.streams.set_schedules(dict(saved.header["schedules"]))
    resets.publish()


def _is_equal(ours: object, theirs: np.ndarray) -> bool:
    alike = isinstance(ours, np.ndarray) and (ours.shape, ours.dtype) == (
        theirs.shape,
        theirs.dtype,
    )
    return alike and np.asarray(ours).tobytes() == theirs.tobytes()
