"""Checks of the plain arguments that users give, with messages that name the fix."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from vecconn.core.episodes import NO_TIME_LIMIT
from vecconn.core.system import usable_cpus


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """A message for a mistyped name."""
    names = sorted(known)
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {what} {name!r}.{hint} Known: {', '.join(names) or 'none'}."


def positive_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer, got {value!r}.")
    return int(value)


def worker_count(num_workers: int | str) -> int:
    if num_workers == "auto":
        return usable_cpus()
    try:
        return positive_integer("num_workers", num_workers)
    except ValueError as error:
        raise ValueError(f"{error} 'auto' takes every CPU.") from None


def parse_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        known = [each.value for each in AutoresetMode]
        raise ValueError(f"{mode!r} is not a valid AutoresetMode. Use one of {known}.") from None


def check_time_limit(limit: Any) -> int | None:
    """None leaves the env's own limit; -1 removes it."""
    if limit is None or limit == -1:
        return limit
    if positive_integer("max_episode_steps", limit) >= NO_TIME_LIMIT:
        raise ValueError("`max_episode_steps` must be below 2**31 - 1. Use -1 for no limit.")
    return int(limit)


def check_env_ids(env_ids: Any, num_envs: int, unique: bool) -> list[int]:
    """An id or some ids, as a new list."""
    listed = hasattr(env_ids, "__array__") or np.isscalar(env_ids)
    given = np.asarray(env_ids if listed else [*env_ids])
    if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(
            f"Env ids must be integers, got {env_ids!r}. For a mask, use np.flatnonzero(mask)."
        )
    ids = given.tolist() if given.ndim else [given.item()]
    if ids and not (min(ids) >= 0 and max(ids) < num_envs):
        raise IndexError(f"Env ids must be from 0 to {num_envs - 1}, got {given}.")
    if unique and len(set(ids)) < len(ids):
        raise ValueError(f"Name each env once, got {given}.")
    return ids


def options_by_env(options: Any, count: int) -> list[Any]:
    """Options as one entry per env."""
    if options is None or isinstance(options, Mapping):
        return [options] * count
    if not (
        isinstance(options, list | tuple)
        and len(options) == count
        and all(each is None or isinstance(each, Mapping) for each in options)
    ):
        raise ValueError(f"Options must be one dict, or a list of {count}, got {options!r}.")
    return list(options)
