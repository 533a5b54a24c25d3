"""Python data as JSON and arrays, with no pickle. Objects that were shared come back shared.

A value is `null`, a bool, an integer or a string, or else a list whose first item names its form.
Each object that can change is written once, into a list, and referred to by its position there.
"""

import enum
import random
import sys
import types
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.compiled.comparison import difference
from vecconn.compiler.components import Components
from vecconn.compiler.schema import forms
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.world import MISSING
from vecconn.core.objects import is_plain_class, is_table, own_attributes, walk
from vecconn.core.seeding import (
    generator_of,
    legacy_generator_of,
    python_generator_of,
    stream_of,
    twister_of,
)

Json = Any
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType)
_CONTAINERS = {cls.__name__: cls for cls in (list, deque, *forms.DICTS, *forms.SETS)}


def is_data(value: object, components: Components) -> bool:
    """Whether a value holds nothing that a snapshot cannot."""
    for each in walk([value], {*components.ids, id(OWN_GENERATOR), id(MISSING)}):
        is_known = isinstance(each, (*_DEFINITIONS, enum.Enum, tuple, np.dtype, range, slice))
        if not (is_known or forms.is_record(each) or forms.struct_parts(each) is not None):
            return False
    return True


def _markers(components: Components) -> dict[str, object]:
    named = {f"env {path}".strip(): each for path, each in components.objects.items()}
    return named | {"np_random": OWN_GENERATOR, "unset": MISSING}


def name_of(definition: object) -> str:
    return f"{definition.__module__}:{getattr(definition, '__qualname__', None)}"


class Encoder:
    """Writes values that may share objects.

    Args:
        constants: The objects that a batch of the same class has too, and that keep their identity.
    """

    def __init__(
        self, components: Components, constants: Sequence[object], tables: forms.SetTables
    ) -> None:
        self._markers = {id(value): [name] for name, value in _markers(components).items()}
        self._constants, self._tables = set(map(id, constants)), tables
        self._positions: dict[int, int] = {}
        # No other object may take the `id` of one that has been written.
        self._alive: list[object] = []
        self.objects: list[Json] = []
        self.arrays: list[np.ndarray] = []

    def encode(self, value: Any) -> Json:
        cls = type(value)
        if value is None or cls in (bool, int, str):
            return value
        if id(value) in self._markers:
            return self._markers[id(value)]
        if isinstance(value, np.str_ | bytes):
            return str(value) if isinstance(value, str) else ["bytes", value.hex()]
        if cls is float:
            return ["float", value.hex()]
        if cls in forms.NUMBERS:
            return ["number", value.dtype.name, self.encode(value.item())]
        if isinstance(value, enum.Enum):
            return ["member", name_of(cls), self.encode(value.value)]
        if isinstance(value, tuple):
            return ["tuple", name_of(cls), *map(self.encode, value)]
        if cls in (range, slice):
            return [cls.__name__, *map(self.encode, (value.start, value.stop, value.step))]
        if isinstance(value, np.dtype):
            return ["dtype", value.str]
        if isinstance(value, types.MethodType):
            return ["method", self.encode(value.__func__), self.encode(value.__self__)]
        if isinstance(value, _DEFINITIONS):
            return ["definition", name_of(value), _first_line(value)]
        if id(value) not in self._positions:
            self._positions[id(value)] = position = len(self.objects)
            self.objects.append(None)
            self._alive.append(value)
            self.objects[position] = [id(value) in self._constants, *self._object(value)]
        return ["object", self._positions[id(value)]]

    def _object(self, value: Any) -> list[Json]:
        cls = type(value)
        if cls is np.ndarray and value.dtype == object:
            return ["objects", value.shape, [self.encode(item) for item in value.flat]]
        if cls is np.ndarray and (parts := forms.struct_parts(value)) is not None:
            numbers, *layout = parts[:4]
            assert isinstance(numbers, forms.Numbers)
            if numbers.owner is not value and numbers.owner.flags.c_contiguous:  # type: ignore[attr-defined]
                return ["view", self.encode(numbers.owner), *layout]
            self.arrays.append(np.array(value))
            return ["array", len(self.arrays) - 1]
        if is_table(value):
            return ["pandas", cls.__name__, self.encode(forms.struct_parts(value))]
        if cls is np.random.Generator:
            return ["generator", stream_of(value)]
        if isinstance(value, np.random.RandomState | random.Random):
            return [cls.__name__, self.encode(twister_of(value))]
        if cls in forms.SETS:
            table = (
                self._tables[id(value)].table
                if id(value) in self._tables
                else forms.table_of(value)
            )
            return [
                cls.__name__,
                [self.encode(key) for key in table.keys],
                table.states,
                table.finger,
            ]
        if cls in forms.DICTS:
            entries = [[self.encode(key), self.encode(item)] for key, item in value.items()]
            return [cls.__name__, entries, self.encode(getattr(value, "default_factory", None))]
        if cls in (list, deque):
            return [
                cls.__name__,
                [self.encode(item) for item in value],
                getattr(value, "maxlen", None),
            ]
        if cls is object:
            return ["sentinel"]
        if not is_plain_class(cls):
            raise TypeError(f"A snapshot cannot hold a {cls.__name__}.")
        attributes = {name: self.encode(item) for name, item in own_attributes(value).items()}
        return ["instance", name_of(cls), attributes]


def _first_line(definition: object) -> int | None:
    """It tells lambdas apart."""
    is_lambda = getattr(definition, "__name__", None) == "<lambda>"
    return definition.__code__.co_firstlineno if is_lambda else None  # type: ignore[attr-defined]


class Decoder:
    """Never imports a module, and never calls anything that a file names.

    Args:
        known: Classes, functions and constants that the batch uses.

    Attributes:
        tables: The hash tables of the sets that were made.
    """

    def __init__(
        self,
        components: Components,
        known: Sequence[object],
        objects: Sequence[Json],
        arrays: Mapping[int, np.ndarray],
    ) -> None:
        self._markers = _markers(components)
        self._known, self._objects, self._arrays = known, objects, arrays
        self._made: dict[int, object] = {}
        self.tables: forms.SetTables = {}

    def _definition(self, name: str, line: int | None = None) -> Any:
        for each in self._known:
            is_named = callable(each) and hasattr(each, "__qualname__")
            if is_named and (name_of(each), _first_line(each)) == (name, line):
                return each
        module, _, path = name.partition(":")
        found: object = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if not isinstance(found, _DEFINITIONS):
            raise ValueError(
                f"The snapshot refers to {name}, which is not defined. Restore it into the "
                "version of the code that made it."
            )
        return found

    def decode(self, value: Json) -> Any:
        match value:
            case [str(marker)] if marker in self._markers:
                return self._markers[marker]
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["float", text]:
                return float.fromhex(text)
            case ["number", dtype, number]:
                return np.dtype(dtype).type(self.decode(number))
            case ["member", name, member] if issubclass(cls := self._definition(name), enum.Enum):
                return cls(self.decode(member))
            case ["tuple", name, *items]:
                return tuple.__new__(self._definition(name), [self.decode(item) for item in items])
            case ["range" | "slice" as kind, *bounds]:
                return (range if kind == "range" else slice)(*map(self.decode, bounds))
            case ["dtype", text]:
                return np.dtype(text)
            case ["method", function, receiver]:
                return types.MethodType(self.decode(function), self.decode(receiver))
            case ["definition", name, line]:
                return self._definition(name, line)
            case ["object", position]:
                if position not in self._made:
                    is_constant, *form = self._objects[position]
                    self._build(position, form)
                    if is_constant:
                        self._made[position] = self._constant_like(self._made[position])
                return self._made[position]
            case list():
                raise ValueError(f"The snapshot is damaged: it holds {value!r:.80}.")
        return value

    def _constant_like(self, made: object) -> object:
        alike = (each for each in self._known if type(each) is type(made))
        return next((each for each in alike if difference(each, made, 0) is None), made)

    def _build(self, position: int, form: Json) -> None:
        made: Any
        match form:
            case ["array", number]:
                self._made[position] = self._arrays[number].copy()
            case ["view", base, offset, shape, steps]:
                owner = self.decode(base)
                strides = [step * owner.itemsize for step in steps]
                self._made[position] = np.ndarray(
                    shape, owner.dtype, owner, offset * owner.itemsize, strides
                )
            case ["generator", words]:
                self._made[position] = generator_of(np.array(words, np.uint64))
            case ["pandas", name, parts]:
                from vecconn.compiler.schema.tables import BUILDERS

                builders = {cls.__name__: build for cls, build in BUILDERS.items()}
                self._made[position] = builders[name](*self.decode(parts))
            case ["objects", shape, items]:
                self._made[position] = made = np.empty(shape, object)
                for index, item in zip(np.ndindex(made.shape), items, strict=True):
                    made[index] = self.decode(item)
            case ["sentinel"]:
                self._made[position] = object()
            case ["RandomState", words]:
                self._made[position] = legacy_generator_of(self.decode(words))
            case ["Random", words]:
                self._made[position] = python_generator_of(self.decode(words))
            case ["set" | "frozenset" as kind, keys, states, finger]:
                table = forms.SetTable(
                    _CONTAINERS[kind], states, [self.decode(k) for k in keys], finger
                )
                self._made[position] = made = forms.set_of(table)
                self.tables[id(made)] = forms.TabledSet(made, table)
            case ["list" | "deque" as kind, items, limit]:
                self._made[position] = made = [] if kind == "list" else deque(maxlen=limit)
                made.extend([self.decode(item) for item in items])
            case ["instance", name, attributes] if is_plain_class(cls := self._definition(name)):
                self._made[position] = made = cls.__new__(cls)
                for key, item in attributes.items():
                    object.__setattr__(made, key, self.decode(item))
            case [str(kind), entries, factory] if kind in _CONTAINERS:
                self._made[position] = made = _CONTAINERS[kind]()
                for key, item in entries:
                    made[self.decode(key)] = self.decode(item)
                if factory is not None:
                    made.default_factory = self.decode(factory)
            case _:
                raise ValueError(f"The snapshot is damaged: it holds {form!r:.80}.")
