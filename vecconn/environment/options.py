"""Checks the options and attributes that come from outside an `Environment`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecconn.core.arguments import unknown_name
from vecconn.core.objects import Copier


def check_changeable(env: Any, name: str, value: Any) -> None:
    if name in env._structural and not np.array_equal(getattr(env, name), value):
        raise ValueError(
            f"`{name}` is a structural option of {type(env).__name__}: it holds for the whole "
            f"batch and cannot change. Pass {name}={value!r} when you make the envs."
        )


def parse_options(env: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as their fields' types, or an error."""
    parsed = {}
    for given, value in options.items():
        name = env.option_aliases.get(given, given)
        if name not in env._options:
            raise ValueError(unknown_name(f"{type(env).__name__} option", name, env._options))
        parsed[name] = env._options[name].parse(value)
        check_changeable(env, name, parsed[name])
    return parsed


def set_attribute(env: Any, name: str, value: Any) -> None:
    """`set_attr` from outside. A compiled class takes only what it has, and keeps its own copy."""
    if name in env._options:
        value = parse_options(env, {name: value})[name]
    elif env._compiled and not isinstance(getattr(type(env), name, None), property):
        if name not in env._fields and name not in vars(env):
            raise AttributeError(unknown_name(f"{type(env).__name__} field", name, env._fields))
        value = Copier().copy(value)
    setattr(env, name, value)


def episode_options(env: Any, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The reset options that this env heeds."""
    heeded = env.reset_options
    return {k: value for k, value in (options or {}).items() if heeded is None or k in heeded}
