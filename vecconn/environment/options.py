"""Checks the options and attributes that come from outside an env."""

from collections.abc import Mapping
from typing import Any

from vecconn.environment.base import Environment, parse_options
from vecconn.environment.fields import (
    unknown_name,
)


def set_attribute(env: Environment, name: str, value: Any) -> None:
    """`set_attr` from outside. A compiled class takes only what it declares."""
    if name in env._options:
        value = parse_options(env, {name: value})[name]
    elif env._compiled and not (
        name in env._fields or isinstance(getattr(type(env), name, None), property)
    ):
        raise AttributeError(unknown_name(f"{type(env).__name__} field", name, env._fields))
    setattr(env, name, value)


def episode_options(env: Environment, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The reset options that this env heeds."""
    heeded = env.reset_options
    return {k: value for k, value in (options or {}).items() if heeded is None or k in heeded}


def has_own_set_options(env: Environment) -> bool:
    return type(env).set_options is not Environment.set_options
