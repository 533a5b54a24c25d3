"""What a snapshot of a `@vecconn.compiled` class adds. The names used here are the file format."""

import numpy as np

from vecconn.backends.compiled import saving
from vecconn.backends.compiled.resets import Change, Resets
from vecconn.backends.compiled.saving import Batch, section
from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.storage import Values
from vecconn.backends.snapshot import Snapshot
from vecconn.environment.base import Environment


def _shared_arrays(state: BatchState) -> dict[str, np.ndarray]:
    """The shared fields, and the constant arrays, which `__init__` may have drawn at random."""
    return {
        name: value
        for name, value in state.components.attributes.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if name not in state.storage.kernel.attributes
    }


def _options(env: Environment) -> dict[str, str]:
    """A batch must have the same structural options as a snapshot to go on from it."""
    return {n: repr(np.asarray(getattr(env, n), object).tolist()) for n in sorted(env._structural)}


def snapshot(
    batch: Batch, resets: Resets, time_limit: int, just_reset: np.ndarray | None
) -> Snapshot:
    saved = saving.take(batch, time_limit, {})
    arrays = {f"shared.{name}": array for name, array in _shared_arrays(batch.state).items()}
    for name, (mask, values) in resets.pending.items():
        arrays |= {f"pending.{name}.mask": mask, f"pending.{name}": values}
    if just_reset is not None:
        arrays["just_reset"] = just_reset
    saved.header["options"] = _options(resets.env)
    saved.arrays.update({name: array.copy() for name, array in arrays.items()})
    return saved


def _check(saved: Snapshot, batch: Batch, objects: dict[int, Values]) -> None:
    state, plan = batch.state, batch.state.plan
    expected: dict[str, object] = {
        n: (a.shape, a.dtype) for n, a in saving.engine_arrays(batch).items()
    }
    for name, (dtype, shape) in plan.typed.items():
        if name not in objects.get(0, ()):
            expected[f"self.{name}"] = (state.size, *(shape or ())), dtype
    expected |= {f"shared.{name}": (ndim, dtype) for name, (dtype, ndim) in plan.shared.items()}
    known = {
        *state.components.attributes,
        *state.storage.kernel.attributes,
        *state.storage.kernel.constants,
    }
    differing = []
    for name in expected.keys() | saved.arrays.keys():
        kind, _, attribute = name.partition(".")
        array = saved.arrays.get(name)
        found = (
            None
            if array is None
            else (array.ndim if kind == "shared" else array.shape, array.dtype)
        )
        is_free = kind in ("pending", "just_reset", "objects") or attribute in known
        if expected.get(name, found if is_free else None) != found:
            differing.append(name)
    if differing:
        raise saving.disagreement(plan.title, differing)


def _with_todays_names(saved: Snapshot, env: Environment) -> Snapshot:
    arrays = {}
    for name, array in saved.arrays.items():
        kind, *rest = name.split(".")
        if kind in ("self", "pending"):
            rest[0] = env.option_aliases.get(rest[0], rest[0])
        arrays[".".join([kind, *rest])] = array
    return Snapshot(saved.header, arrays)


def restore(saved: Snapshot, batch: Batch, resets: Resets) -> None:
    """Check everything, then write."""
    state, env, own = batch.state, resets.env, batch.state.components.attributes
    saving.check_identity(saved, saving.identity(batch) | {"options": _options(env)})
    saved = _with_todays_names(saved, env)
    contents, more = saving.contents_of(saved, state)
    _check(saved, batch, contents.objects)
    shared = {
        name: env._options[name].parse(array.copy()) if name in state.plan.shared else array.copy()
        for name, array in section(saved, "shared.").items()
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
    saving.put_back(saved, batch, more)
    resets.pending = {}
    pending = section(saved, "pending.")
    for name in pending.keys() & state.storage.plain.keys():
        mask = pending[f"{name}.mask"]
        resets.postpone(Change(name, np.flatnonzero(mask), pending[name][mask]))
    resets.publish()


def _is_equal(ours: object, theirs: np.ndarray) -> bool:
    alike = isinstance(ours, np.ndarray) and (ours.shape, ours.dtype) == (
        theirs.shape,
        theirs.dtype,
    )
    return alike and np.asarray(ours).tobytes() == theirs.tobytes()
