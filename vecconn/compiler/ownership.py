"""Which of the objects that an env's state refers to are not the env's to change."""

import enum
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vecconn.compiler.schema import forms
from vecconn.compiler.world import is_ours
from vecconn.core.objects import is_foreign, is_plain_class, own_attributes

_ATOMS = {type(None), str, *forms.NUMBERS}


def contents(value: object) -> Iterable[object]:
    """The values that a piece of data refers to."""
    match value:
        case dict():
            return [*value, *value.values(), getattr(value, "default_factory", None)]
        case list() | tuple() | set() | frozenset() | deque():
            return value
        case np.ndarray():
            return [value.base] if isinstance(value.base, np.ndarray) else []
        case types.MethodType():
            return value.__func__, value.__self__
    return own_attributes(value).values() if is_plain_class(type(value)) else ()


def is_data(value: object) -> bool:
    """Whether compiled code can hold a copy of this object of its own."""
    return forms.is_record(value) or isinstance(value, np.ndarray | np.random.Generator)


def walk(roots: Iterable[object], seen: set[int]) -> Iterator[object]:
    """Every object that the roots lead to, but for numbers, strings and those already seen."""
    waiting = deque(roots)
    while waiting:
        value = waiting.popleft()
        if type(value) not in _ATOMS and id(value) not in seen:
            seen.add(id(value))
            yield value
            waiting.extend(contents(value))


class Owner(NamedTuple):
    """`attribute` is set if the owner is a constant attribute of the env."""

    label: str
    attribute: str | None = None


class Owners:
    """An object has an owner if other envs can reach it too, or if a constant attribute can.

    Args:
        changing: The attributes that are state.
    """

    def __init__(self, env: object, changing: Collection[str]) -> None:
        self._env, self._changing = env, changing

    def of(self, value: object) -> Owner | None:
        return self._by_id.get(id(value))

    def is_shared(self, value: object) -> bool:
        return id(value) in self._shared

    @cached_property
    def _shared(self) -> dict[int, Owner]:
        return self._claim(((Owner(label), value) for label, value in _shared(self._env)), {})

    @cached_property
    def _by_id(self) -> dict[int, Owner]:
        constants = (
            (Owner(f"self.{name}", name), value)
            for name, value in vars(self._env).items()
            if name not in self._changing and not name.startswith("_np_random")
        )
        return self._claim(constants, dict(self._shared))

    def _claim(
        self, roots: Iterable[tuple[Owner, object]], claimed: dict[int, Owner]
    ) -> dict[int, Owner]:
        seen = {id(self._env), *claimed}
        for owner, root in roots:
            claimed |= {id(value): owner for value in walk([root], seen) if is_data(value)}
        return claimed


def _shared(env: object) -> Iterator[tuple[str, object]]:
    """What every env of a class can reach: arguments, class attributes, and globals in use."""
    yield from (("an argument of the env", each) for each in getattr(env, "_arguments", ()))
    waiting: list[object] = [type(env)]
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


def outside_objects(env: object, key: tuple[str, tuple[str, ...]]) -> tuple[object, ...]:
    """What an attribute's first value refers to beyond its own data: classes and constants."""
    name, changing = key
    owners = Owners(env, changing)
    found: list[object] = []
    seen, waiting = {id(env)}, [vars(env).get(name)]
    for value in waiting:
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        is_own = isinstance(value, tuple) or (is_data(value) and owners.of(value) is None)
        if is_own or isinstance(value, enum.Enum):
            found.append(type(value))
            waiting += contents(value)
        else:
            found.append(value)
    return tuple({id(each): each for each in found}.values())
