"""MuJoCo's models and data as bytes, for snapshots. The names used here are the file format.

A model is in MuJoCo's binary format. The state of data is all that a step leaves in it, contacts
and constraints included, since an env may read those before it steps again. Both are laid out as
the installed MuJoCo has them, so a snapshot names its release.
"""

import ctypes
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.mujoco import parts, structs
from vecconn.compiler.mujoco.parts import Part, Parts

# Diagnostics, which are large, and what belongs to one piece of memory or one process.
_LEFT_OUT = {"solver", "timer", "narena", "nbuffer", "nplugin", "pstack", "pbase", "signature"}
_LEFT_OUT |= {"threadpool", "threadlock", "buffer", "arena", "plugin", "plugin_data"}
_NULL = -1


class DataState(NamedTuple):
    """Of one `MjData`.

    Attributes:
        fields: The bytes of its numbers and arrays, in the order of the struct.
        arena: The bytes that are in use.
        offsets: Into the arena, for each array there. -1 for one that is not.
    """

    fields: np.ndarray
    arena: np.ndarray
    offsets: np.ndarray


class Saved(NamedTuple):
    """The simulations of a batch.

    Attributes:
        models: By digest.
        digests: Of each env's models, by path.
        data: For each env, by path.
    """

    models: dict[str, np.ndarray]
    digests: list[dict[str, str]]
    data: list[dict[str, DataState]]


def bytes_of(model: Part) -> np.ndarray:
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer


def digest_of(buffer: np.ndarray) -> str:
    return hashlib.sha256(buffer.data).hexdigest()


def model_from(buffer: np.ndarray) -> Part:
    return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": buffer.tobytes()})


def has_same_sizes(first: Part, second: Part) -> bool:
    sizes = (
        n
        for n, each in structs.members("mjModel").items()
        if each.item == "mjtSize" and not each.is_pointer
    )
    return all(getattr(first, name) == getattr(second, name) for name in sizes)


def overwrite(target: Part, source: Part) -> None:
    """A model with another of the same sizes."""
    members = structs.members("mjModel")
    for member in members.values():
        if not member.is_pointer:
            ctypes.memmove(
                target._address + member.offset, source._address + member.offset, member.size
            )
    buffers = (structs.pointer(each._address, members["buffer"]).value for each in (target, source))
    ctypes.memmove(next(buffers), next(buffers), source.nbuffer)


def _memory(address: int, size: int) -> np.ndarray:
    return np.asarray(memoryview((ctypes.c_uint8 * size).from_address(address)))


@functools.cache
def _kept_members() -> dict[str, structs.Member]:
    left_out = _LEFT_OUT | structs.arena_members().keys()
    return {name: each for name, each in structs.members("mjData").items() if name not in left_out}


def _fields(data: Part) -> Iterator[np.ndarray]:
    """As bytes that can be written."""
    whole = _memory(data._address, ctypes.sizeof(structs.ctype("mjData")))
    for name, member in _kept_members().items():
        if member.is_pointer:
            yield getattr(data, name).reshape(-1).view(np.uint8)
        else:
            yield whole[member.offset : member.offset + member.size]


def _arena_start(data: Part) -> int:
    return structs.pointer(data._address, structs.members("mjData")["arena"]).value


def _state_of(data: Part) -> DataState:
    start, address = _arena_start(data), data._address
    pointers = (structs.pointer(address, each).value for each in structs.arena_members().values())
    return DataState(
        np.concatenate(list(_fields(data))),
        _memory(start, data.parena).copy(),
        np.array([each - start if each else _NULL for each in pointers], np.int64),
    )


def _saved(envs: Sequence[Parts]) -> Saved:
    found, digests = Saved({}, [], []), dict[int, str]()
    for own in envs:
        models = {path: each for path, each in own.items() if parts.is_model(each)}
        for model in models.values():
            if id(model) not in digests:
                buffer = bytes_of(model)
                digests[id(model)] = digest = digest_of(buffer)
                found.models[digest] = buffer
        found.digests.append({path: digests[id(each)] for path, each in models.items()})
        found.data.append({p: _state_of(each) for p, each in own.items() if parts.is_data(each)})
    return found


def check(own: Parts, states: dict[str, DataState]) -> None:
    data = {path: each for path, each in own.items() if parts.is_data(each)}
    if data.keys() != states.keys() or not all(_fits(data[p], each) for p, each in states.items()):
        raise ValueError(
            "The snapshot's MuJoCo data does not fit these envs. "
            "Restore it into the version of the class that made it."
        )


def _fits(data: Part, state: DataState) -> bool:
    return (
        len(state.fields) == sum(map(len, _fields(data)))
        and len(state.offsets) == len(structs.arena_members())
        and len(state.arena) <= data.narena
        and bool((state.offsets <= data.narena).all())
    )


def put(own: Parts, states: dict[str, DataState]) -> None:
    for path, state in states.items():
        data, at = own[path], 0
        for field in _fields(data):
            field[:] = state.fields[at : at + len(field)]
            at += len(field)
        start, address = _arena_start(data), data._address
        _memory(start, len(state.arena))[:] = state.arena
        for member, offset in zip(
            structs.arena_members().values(), state.offsets.tolist(), strict=True
        ):
            structs.pointer(address, member).value = 0 if offset < 0 else start + offset
        # An error may have left the stack in use.
        for name in ("pstack", "pbase"):
            structs.pointer(address, structs.members("mjData")[name]).value = 0


def add_to(snapshot: Snapshot, envs: Sequence[Parts]) -> None:
    """The data of all envs are joined end to end, and the header has their lengths."""
    kept, arrays = _saved(envs), snapshot.arrays
    lengths: dict[str, dict[str, list[int]]] = {}
    arrays |= {f"mujoco.model.{digest}": buffer for digest, buffer in kept.models.items()}
    for path in kept.data[0]:
        for name, pieces in zip(
            DataState._fields, zip(*(each[path] for each in kept.data), strict=True), strict=True
        ):
            arrays[f"{path}.{name}"] = np.concatenate(pieces)
            lengths.setdefault(path, {})[name] = list(map(len, pieces))
    snapshot.header["mujoco"] = {
        "release": mujoco.__version__,
        "models": kept.digests,
        "lengths": lengths,
    }


def read_from(snapshot: Snapshot) -> Saved:
    header = snapshot.header.get("mujoco")
    if header is None:
        raise ValueError(
            "The snapshot has no MuJoCo state. Restore it into the class that made it."
        )
    if header["release"] != mujoco.__version__:
        raise ValueError(
            f"The snapshot is of MuJoCo {header['release']}, and {mujoco.__version__} is "
            f"installed, which lays it out in another way. Install mujoco=={header['release']}."
        )
    digests = header["models"]
    data: list[dict[str, DataState]] = [{} for _ in digests]
    for path, lengths in header["lengths"].items():
        columns = (
            np.split(snapshot.arrays[f"{path}.{name}"], np.cumsum(lengths[name])[:-1])
            for name in DataState._fields
        )
        for own, *pieces in zip(data, *columns, strict=True):
            own[path] = DataState(*pieces)
    used = {digest for each in digests for digest in each.values()}
    return Saved({d: snapshot.arrays[f"mujoco.model.{d}"] for d in used}, digests, data)
