"""The attributes of `MjModel` and `MjData`, and of the structs inside them."""

import ctypes
import functools
from collections.abc import Callable

import mujoco
import numpy as np

from vecconn.compiler.components import Components
from vecconn.compiler.library import cursors
from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.builtins import as_real
from vecconn.compiler.library.primitives import (
    borrowed,
    column,
    fold,
    joined,
    known,
    look_up,
    memory_at,
    path_of,
    refuse,
)
from vecconn.compiler.library.registry import Item, Memory, Value, models, struct, unchecked
from vecconn.compiler.library.sequences import as_index
from vecconn.compiler.mujoco import facts, parts, structs

_AS_PYTHON = "Read it in `__init__`, or use vectorization_mode='sync'."


def fact(function: Callable[..., object], part: Value, *arguments: Item) -> Value:
    return look_up(facts.read, joined((function, path_of(part)), arguments))


def _is_common(components: Components, path: str) -> bool:
    return any(each is components.objects[path] for each in components.common)


def _part_at(components: Components, path: str) -> object:
    return components.objects[path]


def _model_of(components: Components, path: str) -> object:
    return components.objects[path].model  # type: ignore[attr-defined]


def address_of_part(part: Value) -> int:
    """Of this env's own model or data."""
    if not path_of(part):
        refuse("the env does not hold this model or data.", "Keep it in an attribute of the env.")
    if isinstance(part, mujoco.MjData) and look_up(_is_common, path_of(part)):
        refuse("all envs share this `MjData`.", "Make one for each env, in `__init__`.")
    fact(facts.version, part)
    return int(column(parts.ADDRESSES, np.int64)[fold(parts.number_of, path_of(part))])


def memory_in(part: Value, address: int, element: type) -> Memory:
    label = parts.MODEL if isinstance(part, mujoco.MjModel) else parts.DATA
    return borrowed(address, element, label, look_up(_is_common, path_of(part)))


@struct("_part", "_declared")
class Record:
    """A struct in the memory of a model or data. `declared` is its ctypes class."""

    _part: Value
    _declared: type
    _address: int

    def __getattr__(self, name: str) -> Value:
        return _get(self, name)

    def __setattr__(self, name: str, value: Item) -> None:
        _set(self, name, value)


@struct("_first")
class Records:
    """Such as `data.contact`. An attribute of it is that of all its records, as an array."""

    _first: Record
    _stride: int
    _count: int

    def __len__(self) -> int:
        return self._count

    @unchecked
    def item_at(self, position: int) -> Record:
        first = self._first
        return Record(first._part, first._declared, first._address + position * self._stride)

    def cursor(self) -> Value:
        return cursors.forwards(self)

    def __getitem__(self, key: Value) -> Value:
        if isinstance(key, slice):
            chosen = range(self._count)[key]
            return Records(self.item_at(chosen.start), self._stride * chosen.step, len(chosen))
        if not 0 <= as_index(key) < self._count:
            raise IndexError("There is no such record")
        return self.item_at(as_index(key))

    def __getattr__(self, name: str) -> Value:
        field = _field_of(self._first, name)
        memory = memory_in(self._first._part, self._first._address + field.offset, field.item)
        steps = joined((self._stride // field.item_bytes,), core.contiguous(field.shape))
        return core.Array(memory, 0, joined((self._count,), field.shape), steps)


def _field_of(record: Record, name: str) -> facts.Field:
    field = fact(facts.field_of, record._part, record._declared.__name__, name)
    if field.kind == "unknown":
        refuse(f"MuJoCo's `{name}` does not compile.", _AS_PYTHON)
    return field


@unchecked
def _get(record: Record, name: str) -> Value:
    field, part = _field_of(record, name), record._part
    if field.kind == "size":
        return field.value
    if field.kind == "accessor":
        return _accessor(part, name)
    address, shape = record._address + field.offset, field.shape
    if field.kind != "inline":
        address = int(memory_at(address, np.int64)[0])
    if field.kind == "arena":
        shape = joined((int(memory_at(record._address + field.count_offset, np.int32)[0]),), shape)
    if issubclass(field.item, ctypes.Structure):
        first = Record(part, field.item, address)
        return Records(first, field.item_bytes, shape[0]) if shape else first
    if field.kind == "arena" and not address:  # This step had no use for the array.
        return np.zeros(shape, field.item)
    memory = memory_in(part, address, field.item)
    if not shape:
        return creation.as_python(memory[0])
    return core.Array(memory, 0, shape, core.contiguous(shape))


def _set(record: Record, name: str, value: Value) -> None:
    field = _field_of(record, name)
    if field.kind in ("size", "accessor", "arena") or issubclass(field.item, ctypes.Structure):
        refuse(f"MuJoCo's `{name}` cannot be assigned.", "Change the items of an array.")
    if field.kind == "pointer" or field.shape:
        _get(record, name)[...] = value
    else:
        memory = memory_in(record._part, record._address + field.offset, field.item)
        memory[0] = as_c_number(value, field.item)


def as_c_number(value: Value, element: type) -> Value:
    if core.kind_of(element) == "f":
        return element(as_real(value))
    if element is np.bool_:
        return element(bool(value))
    try:
        return core.checked(as_index(value), element)
    except OverflowError:
        raise TypeError("This integer is too large for MuJoCo") from None


def _record_of(part: Value) -> Record:
    name = "mjModel" if isinstance(part, mujoco.MjModel) else "mjData"
    return Record(part, fold(structs.ctype, name), address_of_part(part))


@models(mujoco.MjModel, mujoco.MjData)
class Owner:
    def __getattr__(self: Value, name: str) -> Value:
        record = _record_of(self)
        return look_up(_model_of, path_of(self)) if name == "model" else _get(record, name)

    def __setattr__(self: Value, name: str, value: Item) -> None:
        _set(_record_of(self), name, value)


# Named access.


@functools.cache
def _kind_named(name: str) -> type:
    """A class keeps the types of bodies and of joints apart, as a string would not."""
    return type(name, (), {})


@struct("_part", "_kind")
class Element:
    """Such as `data.body("torso")`."""

    _part: Value
    _kind: type
    id: int

    def __getattr__(self, name: str) -> Value:
        return _piece(self, name)

    def __setattr__(self, name: str, value: Item) -> None:
        _piece(self, name)[...] = value


def _accessor(part: Value, kind: str) -> Callable[[Value], Element]:
    return lambda name: Element(part, fold(_kind_named, kind), _id_of(part, kind, name))


def _id_of(part: Value, kind: str, key: Value) -> int:
    if known(key):
        found = fact(facts.id_of, part, kind, key if isinstance(key, str) else as_index(key))
    elif isinstance(key, str):
        found = fact(facts.ids_of, part, kind).get(key)
    else:
        found = as_index(key) if 0 <= as_index(key) < fact(facts.count_of, part, kind) else None
    if found is not None:
        return found
    if isinstance(key, str):
        raise KeyError(f"Invalid name '{key}'. The model has no such {kind}.")
    raise IndexError(f"Invalid index {key}. The model has no such {kind}.")


def _piece(element: Element, name: str) -> Value:
    part, kind, number = element._part, element._kind.__name__, element.id
    if name == "id":
        return number
    if name == "name":
        return fact(facts.names_of, part, kind)[number]
    pieces = fact(facts.pieces_of, part, kind, name, number if known(number) else None)
    if pieces is None:
        refuse(
            f"`{name}` of this {kind} does not compile.", "Index the model's or the data's array."
        )
    position = 0 if known(number) else number
    length = pieces.lengths[position if len(pieces.lengths) > 1 else 0]
    shape = joined((length,), pieces.inner_shape)
    whole = _get(_record_of(part), pieces.field)
    return core.Array(whole.memory, pieces.offsets[position], shape, core.contiguous(shape))


# The views that an env was built with.


def _held(view: Value) -> Value:
    if not path_of(view):
        refuse("this is no view of the env's own model or data.", "Reach it through one of those.")
    place = fact(parts.place_of, view)
    found = getattr(look_up(_part_at, place.owner), place.kind)
    return found if place.id is None else found(place.id)


_VIEWS = [cls for name, cls in vars(mujoco._structs).items() if name.endswith("Views")]


@models(*_VIEWS, *(getattr(mujoco, name) for name in parts.STRUCTS))
class HeldView:
    def __getattr__(self: Value, name: str) -> Value:
        return getattr(_held(self), name)

    def __setattr__(self: Value, name: str, value: Item) -> None:
        setattr(_held(self), name, value)


def held_array(view: Value) -> Value:
    place = fact(parts.place_of, view)
    whole = look_up(_part_at, place.owner)
    for name in fold(_words_of, place.field):
        whole = getattr(whole, name)
    return core.Array(whole.memory, place.offset, place.shape, place.steps)


def _words_of(name: str) -> tuple[str, ...]:
    return tuple(name.split("."))
