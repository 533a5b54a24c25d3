"""The *parts* of an env's simulation: its `MjModel`s, its `MjData`s, and the views of these.

They are components of the env. In compiled code, each of the prototype's stands for that of the env
in hand. MuJoCo is imported only once a part has been met.
"""

import copy
import ctypes
import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecconn.compiler.errors import CompileError, Refusal
from vecconn.core.objects import is_foreign, is_plain_class, package_of, walk

# MuJoCo ships no types.
Part = Any
# By path.
Parts = dict[str, Part]
PREFIX = "mujoco "
# The column with the address of each model and data, by the number in its path.
ADDRESSES = "mujoco addresses"
# By class, the attribute of a model that is such a struct.
STRUCTS = {"MjOption": "opt", "MjStatistic": "stat", "MjVisual": "vis"}
# What errors call the two kinds of memory.
MODEL, DATA = "a MuJoCo model", "MuJoCo's data"
COPY_THE_VIEW = "Keep a `.copy()` of it, or read it from the model or the data each time."


class ArrayPlace(NamedTuple):
    """Where an array is in a field. `offset` and `steps` count items."""

    owner: str
    field: str
    offset: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]


class NamedPlace(NamedTuple):
    """Such as `data.body(2)`; or with no id, such as `model.opt`."""

    owner: str
    kind: str
    id: int | None = None


Places = dict[str, ArrayPlace | NamedPlace]


def _class_name(value: object) -> str:
    """Empty unless the class is MuJoCo's."""
    return type(value).__name__ if package_of(type(value)) == "mujoco" else ""


def is_model(value: object) -> bool:
    return _class_name(value) == "MjModel"


def is_data(value: object) -> bool:
    return _class_name(value) == "MjData"


def is_owner(value: object) -> bool:
    return is_model(value) or is_data(value)


def is_named_view(value: object) -> bool:
    return _class_name(value).endswith("Views") or _class_name(value) in STRUCTS


def is_enum(value: object) -> bool:
    return _class_name(value).startswith("mjt")


def is_supported() -> bool:
    """Whether the installed release has the handlers that let compiled code catch its errors."""
    import mujoco

    return hasattr(mujoco, "mjtLogLevel")


def refuse_old_release() -> None:
    if not is_supported():
        cause = "The installed MuJoCo is too old for compiled code to catch its errors."
        way_round = "Run `pip install --upgrade mujoco`, or use vectorization_mode='sync'."
        raise CompileError.of([Refusal(cause, way_round)])


def refuse_callbacks() -> None:
    """One that is written in Python may read an instance of the env, which no step would update."""
    import mujoco

    for name in filter(lambda name: name.startswith("get_mjcb_"), vars(mujoco)):
        callback = getattr(mujoco, name)()
        if callback is not None and not isinstance(callback, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            cause = f"MuJoCo's callback `{name.removeprefix('get_')}` is written in Python."
            way_round = "Do its work in `step`, or use vectorization_mode='sync'."
            raise CompileError.of([Refusal(cause, way_round)])


def kept_view(label: str) -> Refusal:
    return Refusal(
        f"`{label}` keeps a view of MuJoCo's memory, which changes as the simulation runs.",
        COPY_THE_VIEW,
    )


def number_of(path: str) -> int:
    return int(path.removeprefix(PREFIX))


def parts_among(components: Mapping[str, object]) -> Parts:
    return {path: each for path, each in components.items() if path.startswith(PREFIX)}


def owners_among(parts: Parts) -> Parts:
    return {path: each for path, each in parts.items() if is_owner(each)}


def _fields(owner: Part) -> Iterator[tuple[str, np.ndarray]]:
    """Its arrays, and those of a model's options, as `opt.gravity`."""
    for prefix, holder in [("", owner), *([("opt.", owner.opt)] if is_model(owner) else [])]:
        for name, member in vars(type(holder)).items():
            if isinstance(member, property) and isinstance(
                held := getattr(holder, name), np.ndarray
            ):
                yield prefix + name, held


def _field(owner: Part, name: str) -> np.ndarray:
    for word in name.split("."):
        owner = getattr(owner, word)
    return owner


def is_borrowed(value: object) -> bool:
    """Whether it is an array in memory that an extension module owns."""
    if not isinstance(value, np.ndarray):
        return False
    return is_borrowed(value.base) or type(value.base).__name__ == "PyCapsule"


def place_of_array(array: np.ndarray, owners: Parts) -> ArrayPlace | None:
    start, size = array.ctypes.data, array.itemsize
    for path, owner in owners.items() if array.size else ():
        for name, field in _fields(owner):
            offset = start - field.ctypes.data
            if 0 <= offset < field.nbytes and field.dtype == array.dtype:
                steps = tuple(stride // size for stride in array.strides)
                return ArrayPlace(path, name, offset // size, array.shape, steps)
    return None


def is_accessor(owner: Part, name: str) -> bool:
    """Such as `body`."""
    signatures = getattr(getattr(type(owner), name, None), "__doc__", None) or ""
    return "name: str" in signatures and "Views" in signatures


def _place_of_named(view: Part, owners: Parts) -> NamedPlace | None:
    if name := STRUCTS.get(_class_name(view)):
        paths = (path for path, each in owners.items() if getattr(each, name, None) is view)
        return next((NamedPlace(path, name) for path in paths), None)
    for path, owner in owners.items():
        for kind in filter(lambda name: is_accessor(owner, name), vars(type(owner))):
            try:
                if getattr(owner, kind)(view.id) is view:
                    return NamedPlace(path, kind, view.id)
            except IndexError:
                continue
    return None


def place_of(value: object, owners: Parts) -> ArrayPlace | NamedPlace | None:
    """None unless it is a view of one of the owners."""
    if is_borrowed(value):
        assert isinstance(value, np.ndarray)
        return place_of_array(value, owners)
    return _place_of_named(value, owners) if is_named_view(value) else None


def find_parts(root: object) -> Parts:
    """The models and data come first. Envs that are built alike give the same paths."""
    reached: list[Part] = list(walk([root], set()))
    found = [each for each in reached if is_owner(each)]
    found += [each.model for each in found if is_data(each)]
    unique = {id(each): each for each in found}.values()
    owners = {f"{PREFIX}{number}": each for number, each in enumerate(unique)}
    views = [each for each in reached if place_of(each, owners)] if owners else []
    return owners | {f"{PREFIX}{number}": each for number, each in enumerate(views, len(owners))}


def places_of(parts: Parts) -> Places:
    owners = owners_among(parts)
    places = {path: place_of(each, owners) for path, each in parts.items()}
    return {path: place for path, place in places.items() if place is not None}


def _view_at(place: ArrayPlace | NamedPlace, owners: Parts) -> Part:
    if isinstance(place, NamedPlace):
        found = getattr(owners[place.owner], place.kind)
        return found if place.id is None else found(place.id)
    field = _field(owners[place.owner], place.field)
    strides = [step * field.itemsize for step in place.steps]
    return np.ndarray(place.shape, field.dtype, field, place.offset * field.itemsize, strides)


def model_paths(parts: Parts) -> dict[str, str]:
    """By the path of each data, that of the model that it was made for."""
    paths = {id(each): path for path, each in parts.items()}
    return {path: paths[id(each.model)] for path, each in parts.items() if is_data(each)}


class Blueprint:
    """How the parts of a simulation hang together."""

    def __init__(self, parts: Parts) -> None:
        self.model_paths, self.places = model_paths(parts), places_of(parts)

    def build(self, models: Parts) -> Parts:
        """Parts around these models, with data that is as new."""
        import mujoco

        owners = models | {p: mujoco.MjData(models[at]) for p, at in self.model_paths.items()}
        return owners | {path: _view_at(place, owners) for path, place in self.places.items()}

    def copy(self, parts: Parts, models: Parts | None = None) -> Parts:
        """`models` are equal to those of the parts, and stand in for copies of them."""
        if models is None:
            models = {path: copy.copy(each) for path, each in parts.items() if is_model(each)}
        made = self.build(models)
        self.copy_data(made, parts)
        return made

    def copy_data(self, target: Parts, source: Parts) -> None:
        import mujoco

        for path in self.model_paths:
            mujoco.mj_copyData(target[path], target[path].model, source[path])


def may_hold_parts(values: Iterable[object], ignored: Iterable[int] = ()) -> bool:
    """Whether values lead to a model or data, or to what may hide one, as a viewer does.

    `ignored` has the `id`s of objects that are not to be looked into.
    """
    for each in walk(values, set(ignored)):
        cls = type(each)
        if _class_name(each):
            if not is_enum(each):
                return True
        elif not (
            is_foreign(cls) or is_plain_class(cls) or isinstance(each, enum.Enum | tuple | type)
        ):
            return True
    return False
