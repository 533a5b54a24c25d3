"""Which of the objects that an env's state refers to are not the env's to change."""

import enum
import types
import weakref
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vecconn.compiler.components import Components
from vecconn.compiler.schema import forms
from vecconn.compiler.world import is_ours
from vecconn.core.objects import ATOMS, GENERATORS, contents, is_foreign, is_table, walk


def is_data(value: object) -> bool:
    """Whether compiled code can hold a copy of this object of its own."""
    return forms.is_record(value) or isinstance(value, (np.ndarray, *GENERATORS))


class Owner(NamedTuple):
    """`attribute` is set if the owner is a constant attribute of the env."""

    label: str
    attribute: str | None = None


Claims = dict[int, Owner]
# Looking through a class's code takes a while, and gives the same for as long as a batch lives.
_shared_by_env: weakref.WeakKeyDictionary[Components, Claims] = weakref.WeakKeyDictionary()


class Owners:
    """An object has an owner if other envs can reach it too, or if a constant attribute can.

    Args:
        changing: The attributes that are state.
    """

    def __init__(self, components: Components, changing: Collection[str]) -> None:
        self._components, self._changing = components, changing

    def of(self, value: object) -> Owner | None:
        return self._by_id.get(id(value))

    def is_shared(self, value: object) -> bool:
        return id(value) in self.shared

    @cached_property
    def shared(self) -> Claims:
        components = self._components
        if components not in _shared_by_env:
            roots = ((Owner(label), value) for label, value in _shared(components))
            _shared_by_env[components] = self._claim(roots, {})
        return _shared_by_env[components]

    @cached_property
    def _by_id(self) -> Claims:
        components = self._components
        held = walk(components.attributes.values(), {*components.ids, *self.shared})
        # Compiled code reads what a function has captured from the function itself.
        captured = [
            (Owner(f"a variable of {each.__name__}"), each)
            for each in held
            if isinstance(each, types.FunctionType)
        ]
        constants = [
            (Owner(components.label(name), name), value)
            for name, value in components.attributes.items()
            if name not in self._changing and not name.startswith("_np_random")
        ]
        return self._claim(captured + constants, dict(self.shared))

    def _claim(self, roots: Iterable[tuple[Owner, object]], claimed: Claims) -> Claims:
        seen = {*self._components.ids, *claimed}
        for owner, root in roots:
            for value in walk([root], seen):
                if is_data(value) or is_table(value) or isinstance(value, types.FunctionType):
                    claimed[id(value)] = owner
        return claimed


def _shared(components: Components) -> Iterator[tuple[str, object]]:
    """What every env of a class can reach: arguments, class attributes, and globals in use."""
    yield from (("an argument of the env", each) for each in components.common)
    waiting: list[object] = [type(each) for each in components.objects.values()]
    seen: set[int] = set()
    for each in waiting:
        if id(each) in seen or is_foreign(each) or is_ours(each):
            continue
        seen.add(id(each))
        for label, value in _mentioned(each):
            value = getattr(value, "__func__", value)
            if isinstance(value, type | types.FunctionType):
                waiting.append(value)
            else:
                yield label, value


def _mentioned(definition: object) -> Iterator[tuple[str, object]]:
    if isinstance(definition, type):
        yield from (("", base) for base in definition.__bases__)
        for name, value in vars(definition).items():
            if not name.startswith("__") or callable(value):
                yield f"{definition.__name__}.{name}", value
    elif isinstance(definition, types.FunctionType):
        defaults = [*(definition.__defaults__ or ()), *(definition.__kwdefaults__ or {}).values()]
        yield from ((f"a default of {definition.__name__}", value) for value in defaults)
        codes = [definition.__code__]
        for code in codes:
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        names = {name for code in codes for name in code.co_names}
        for name in sorted(names & definition.__globals__.keys()):
            yield name, (value := definition.__globals__[name])
            if isinstance(value, types.ModuleType):
                used = sorted(names & vars(value).keys())
                yield from ((f"{name}.{each}", vars(value)[each]) for each in used)
        for name, cell in zip(codes[0].co_freevars, definition.__closure__ or (), strict=True):
            if cell != types.CellType():
                yield name, cell.cell_contents


def outside_objects(components: Components, key: tuple[str, tuple[str, ...]]) -> tuple[object, ...]:
    """What an attribute's first value refers to beyond its own data: classes and constants."""
    name, changing = key
    owners = Owners(components, changing)
    found: list[object] = []
    seen, waiting = set(components.ids), [components.attributes.get(name)]
    for value in waiting:
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        is_own = isinstance(value, tuple) or (is_data(value) and owners.of(value) is None)
        if is_own or isinstance(value, enum.Enum):
            found.append(type(value))
            waiting += contents(value)
        else:
            found.append(value)
    return tuple({id(each): each for each in found}.values())
