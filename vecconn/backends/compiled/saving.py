"""Snapshots of a compiled batch. The names used here are the file format."""

from typing import Any

import numpy as np

from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.resets import Resets
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler import control
from vecconn.compiler.plan import Plan
from vecconn.core import episodes
from vecconn.core.buffers import COLUMNS, Buffers


def _arrays(plan: Plan, buffers: Buffers) -> dict[str, np.ndarray]:
    infos = [*plan.infos, *(plan.finals[column] for column in plan.infos)]
    names = [*COLUMNS, "streams", "seeds", *(each.name for each in [*plan.fields.values(), *infos])]
    arrays = {name: buffers.columns[name] for name in names}
    leaves = zip(plan.observations, buffers.frame.leaves[0], buffers.final.leaves[0], strict=True)
    for column, current, final in leaves:
        arrays |= {column.name: current, plan.finals[column].name: final}
    return arrays


def _identity(plan: Plan, buffers: Buffers, runner: Runner) -> dict[str, Any]:
    """What a batch must have in common with a snapshot to go on from it."""
    structural = sorted(plan.env._structural)
    return {
        "environment": plan.title,
        "num_envs": buffers.definition.num_envs,
        "autoreset_mode": episodes.MODES[int(runner.words[control.MODE])].value,
        "options": {
            name: repr(np.asarray(getattr(plan.env, name), object).tolist()) for name in structural
        },
    }


def snapshot(
    buffers: Buffers, runner: Runner, attributes: Attributes, resets: Resets, reporting: Any
) -> Snapshot:
    plan = attributes.plan
    arrays = _arrays(plan, buffers)
    arrays |= {f"shared.{name}": getattr(plan.env, name) for name in plan.shared}
    for name, (mask, values) in attributes.pending.items():
        arrays |= {f"pending.{name}.mask": mask, f"pending.{name}": values}
    if reporting is not None:
        arrays["just_reset"] = reporting
    header = _identity(plan, buffers, runner) | {
        "time_limit": int(runner.words[control.TIME_LIMIT]),
        "schedules": [[env, list(seeds)] for env, seeds in resets.schedules.items()],
        "large_seeds": list(attributes.streams.large_seeds.items()),
    }
    return Snapshot(header, {name: array.copy() for name, array in arrays.items()})


def restore(
    saved: Snapshot, buffers: Buffers, runner: Runner, attributes: Attributes, resets: Resets
) -> Any:
    """Check everything, then write. Returns the envs that had just been reset, if any."""
    if not isinstance(saved, Snapshot):
        raise TypeError(
            f"Expected a Snapshot, got {saved!r}. Read a file with Snapshot.load(path)."
        )
    plan = attributes.plan
    for key, ours in _identity(plan, buffers, runner).items():
        if saved.header[key] != ours:
            raise ValueError(
                f"The snapshot has {key}={saved.header[key]!r}, but this batch has {ours!r}. "
                "Make the batch with the same arguments."
            )
    arrays = _arrays(plan, buffers)
    expected: dict[str, Any] = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    expected |= {f"shared.{name}": (len(c.shape), c.dtype) for name, c in plan.shared.items()}
    found = {
        name: (array.ndim if name.startswith("shared.") else array.shape, array.dtype)
        for name, array in saved.arrays.items()
        if not name.startswith(("pending.", "just_reset"))
    }
    if differing := sorted(
        n for n in expected.keys() | found.keys() if expected.get(n) != found.get(n)
    ):
        raise ValueError(
            f"The snapshot and {plan.title} disagree on {', '.join(differing)}. "
            "Restore it into the version of the class that made it."
        )
    for name, array in arrays.items():
        array[...] = saved.arrays[name]
    everyone = np.arange(buffers.definition.num_envs)
    attributes.pending = {}
    for name, column in plan.fields.items():
        attributes.write(name, ..., saved.arrays[column.name])
        if (mask := saved.arrays.get(f"pending.{name}.mask")) is not None:
            resets.postpone(name, everyone[mask], saved.arrays[f"pending.{name}"][mask])
    for name in plan.shared:
        attributes.share(name, saved.arrays[f"shared.{name}"].copy())
    runner.words[control.TIME_LIMIT] = saved.header["time_limit"]
    resets.schedules = dict(saved.header["schedules"])
    attributes.streams.large_seeds = dict(saved.header["large_seeds"])
    return saved.arrays.get("just_reset")
