"""What a snapshot of Gymnasium envs adds. The names used here are the file format."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vecconn.backends.compiled import encoding, saving
from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.saving import Arrays
from vecconn.backends.compiled.state import BatchState, Contents
from vecconn.backends.compiled.unchanged.results import Infos, Objects
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.launcher.plan import RESET, STEP
from vecconn.compiler.mujoco import parts
from vecconn.compiler.world import MISSING
from vecconn.core.objects import Copier

if TYPE_CHECKING:
    from vecconn.backends.compiled.unchanged.simulations import Simulations

_MOMENTS = STEP, RESET


class Batch(NamedTuple):
    """`objects` is by the position of the leaf."""

    common: saving.Batch
    infos: Infos
    objects: Mapping[int, Objects]
    simulations: "Simulations | None"


def constants_of(state: BatchState) -> Arrays:
    """The prototype's attributes, which `__init__` may have drawn at random."""
    components = state.components
    values = {n: v for n, v in components.attributes.items() if encoding.is_data(v, components)}
    return saving.encoded(state, "constants", {"envs": {0: values}}, {})


def _object_columns(batch: Batch) -> dict[str, np.ndarray]:
    buffers, columns = batch.common.buffers, {}
    for at, objects in batch.objects.items():
        columns[f"observation {at}"] = buffers.frame.leaves[0][at]
        columns[f"final {at}"] = buffers.final.leaves[0][at]
        columns |= {f"{moment} {at}": objects.latest(moment) for moment in _MOMENTS}
    return columns


def snapshot(batch: Batch, time_limit: int, constants: Arrays) -> Snapshot:
    more = {f"{moment} infos": batch.infos.at(moment, None) for moment in _MOMENTS}
    if columns := _object_columns(batch):
        more["leaves"] = {0: {name: column.tolist() for name, column in columns.items()}}
    saved = saving.take(batch.common, time_limit, more)
    saved.arrays.update(constants, was_reset=batch.common.buffers.columns["was_reset"].copy())
    if batch.simulations:
        batch.simulations.add_to(saved)
    return saved


def _with_its_constants(contents: Contents, saved: Snapshot, state: BatchState) -> Contents:
    """Where the snapshot's prototype differed from this one, each env gets its own value."""
    theirs = saving.decoded(saved, state, "constants")[0]["envs"][0]
    components = state.components
    differing = {
        name: value
        for name, value in theirs.items()
        if name not in contents.columns
        and difference(value, components.attributes.get(name, MISSING), 0)
    }
    objects = dict(contents.objects)
    for env in range(state.size) if differing else ():
        copier = Copier(lambda value: id(value) in components.ids)
        objects[env] = copier.copy(differing) | objects.get(env, {})
    return contents._replace(objects=objects)


def _with_viewers(contents: Contents, state: BatchState) -> Contents:
    """A snapshot leaves out what may hold on to an env's simulation, and the env keeps that."""
    objects = dict(contents.objects)
    for env in state.extras:
        own = state.extras_of(env).items()
        kept = {n: v for n, v in own if parts.may_hold_parts([v], state.components.ids)}
        objects[env] = kept | objects.get(env, {})
    return contents._replace(objects=objects)


def restore(saved: Snapshot, batch: Batch, constants: Arrays) -> None:
    """Check everything, then write."""
    state, columns = batch.common.state, batch.common.buffers.columns
    saving.check_identity(saved, saving.identity(batch.common))
    expected = saving.engine_arrays(batch.common) | {"was_reset": columns["was_reset"]}
    found = {name: (array.shape, array.dtype) for name, array in saved.arrays.items()}
    if differing := [
        n for n, array in expected.items() if found.get(n) != (array.shape, array.dtype)
    ]:
        raise saving.disagreement(state.plan.title, differing)
    contents, more = saving.contents_of(saved, state)
    if not all(np.array_equal(saved.arrays.get(n, ()), array) for n, array in constants.items()):
        contents = _with_its_constants(contents, saved, state)
    restore_simulations = batch.simulations.prepare(saved) if batch.simulations else None
    if batch.simulations:
        contents = _with_viewers(contents, state)
    state.adopt(contents._replace(was_reset=saved.arrays["was_reset"]), state.storage.kernel)
    if restore_simulations:
        restore_simulations()
    columns["was_reset"][...] = saved.arrays["was_reset"]
    saving.put_back(saved, batch.common, more)
    batch.infos.given = {moment: more.get(f"{moment} infos", {}) for moment in _MOMENTS}
    for name, column in _object_columns(batch).items():
        column[...] = np.fromiter(more["leaves"][0][name], object, len(column))  # type: ignore[call-overload]
