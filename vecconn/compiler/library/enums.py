"""Enums: members by value and by name."""

import enum

from vecconn.compiler.library.primitives import fold, known, refuse
from vecconn.compiler.library.registry import Value, struct


def _members(cls: type[enum.Enum]) -> tuple[enum.Enum, ...]:
    return tuple(cls)


def _named(cls: type[enum.Enum]) -> tuple[tuple[str, enum.Enum], ...]:
    return tuple(cls.__members__.items())


def _is_open(cls: type[enum.Enum]) -> bool:
    """Whether values beyond those of the members may be accepted."""
    return cls._missing_.__func__ is not enum.Enum._missing_.__func__  # type: ignore[attr-defined]


def members(cls: type[enum.Enum]) -> tuple[Value, ...]:
    return fold(_members, cls)


def member_by_value(cls: type[enum.Enum], value: Value) -> Value:
    if isinstance(value, cls):
        return value
    if fold(_is_open, cls):
        refuse("a flag, or an enum with `_missing_`, cannot be called.", "Use plain integers.")
    if known(value):
        return fold(cls, value)
    for member in members(cls):
        if member.value == value:
            return member
    raise ValueError(f"{value!r} is not a valid {cls.__name__}")


@struct("cls")
class EnumClass:
    """The operators of an enum's class."""

    cls: type[enum.Enum]

    def __len__(self) -> int:
        return len(members(self.cls))

    def __getitem__(self, name: Value) -> Value:
        for key, member in fold(_named, self.cls):
            if key == name:
                return member
        raise KeyError(name)
