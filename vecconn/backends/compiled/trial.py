"""Plays a compiled batch beside plain Python, and finds the first thing that differs."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from vecconn.backends.base import Backend, FailedPartWay
from vecconn.backends.compiled.comparison import difference
from vecconn.backends.serial import SerialBackend
from vecconn.core.definition import AgentGroup
from vecconn.core.spaces import Leaf

# Far above the error of the elementary functions in float32, and far below that of a wrong answer.
TOLERANCE = 1e-4
# Where compiled code stops and Python may go on.
_LIMITS = (OverflowError, MemoryError, RecursionError)

# What differs, and how.
Difference = tuple[str, str]


class Mismatch(NamedTuple):
    """`is_limit` says that compiled code only met one of its stated limits."""

    text: str
    is_limit: bool = False


def _allowed(space: spaces.Space[object], masks: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """One action for each row of masks. A MultiDiscrete space has its parts' masks side by side."""
    sizes = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)  # type: ignore[attr-defined]
    scores = np.split(noise + (masks != 0), np.cumsum(sizes)[:-1], axis=1)
    chosen = np.stack([part.argmax(axis=1) for part in scores], axis=1)
    return chosen.reshape(len(masks), *(space.shape or ())) + space.start  # type: ignore[attr-defined]


def _group_actions(backend: Backend, group: AgentGroup, seed: int) -> object:
    space, actions = group.action_space, group.sample_actions(seed)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return actions
    count = int(np.sum(space.n if isinstance(space, spaces.Discrete) else space.nvec))
    rows = backend.buffers.definition.rows_of(range(backend.buffers.definition.num_envs), group)
    masks = np.ones((len(rows), count))
    for mask, info in zip(masks, backend.infos.by_row(rows.tolist()), strict=True):
        if np.size(info.get("action_mask", ())) == count:
            mask[:] = np.ravel(info["action_mask"])
    return _allowed(space, masks, np.random.default_rng(seed).random(masks.shape))


def random_actions(backend: Backend, seed: int) -> object:
    """They keep to each row's `action_mask`, if its info has one."""
    groups = backend.buffers.definition.groups
    actions = {name: _group_actions(backend, group, seed) for name, group in groups.items()}
    return actions if len(actions) > 1 else next(iter(actions.values()))


def observations_of(backend: Backend) -> Iterator[tuple[Leaf, np.ndarray, np.ndarray]]:
    """Each leaf, with its values in the rows that have an observation, and those rows."""
    buffers, definition = backend.buffers, backend.buffers.definition
    for group, columns in zip(definition.groups.values(), buffers.frame.leaves, strict=True):
        rows = definition.rows_of(range(definition.num_envs), group)
        shown = (buffers.active | buffers.alive)[rows]
        for leaf, column in zip(group.observation_leaves, columns, strict=True):
            yield leaf, column[shown], rows[shown]


def _results(backend: Backend) -> dict[str, object]:
    found: dict[str, object] = {
        f"`{name}`": getattr(backend.buffers, name)
        for name in ("rewards", "terminated", "truncated", "alive")
    }
    for leaf, values, _ in observations_of(backend):
        name = f"`{leaf.label('observation')}`"
        found[f"{name} in {leaf.space}" if name in found else name] = values
    return found | {f"info {key!r}": column for key, column in backend.infos.batched().items()}


def results_differ(first: Backend, second: Backend, tolerance: float) -> Difference | None:
    """The first result that differs, and how."""
    ours, theirs = _results(first), _results(second)
    for name in ours | theirs:
        if found := difference(ours.get(name), theirs.get(name), tolerance):
            return name, found.removeprefix(": ")
    return None


def fill_next_observations(backend: Backend, value: int, is_reset: bool) -> None:
    """An env finds these on entry."""
    frame = backend.buffers.frame if is_reset else backend.buffers.spare_frame()
    for column in frame.numeric_leaves():
        column[...] = value


def advance(backend: Backend, actions: object, seed: int) -> None:
    """Step, or with no actions reset."""
    count = backend.buffers.definition.num_envs
    try:
        if actions is None:
            backend.reset(range(count), range(seed, seed + count), None)
        else:
            backend.step(actions, backend.buffers.spare_frame())
    except FailedPartWay as failure:
        failure.raise_error()


class PlainEnvs(Protocol):
    """Python envs that start as those of a compiled batch do."""

    backend: SerialBackend

    def was_repeatable(self) -> bool:
        """False if the last move took entropy from the system, or read a clock."""

    def compare_state(self, tolerance: float) -> Difference | None:
        """The compiled envs then take over Python's state. With no limit, this only copies."""


class Trial:
    """Plays a new compiled batch beside plain Python.

    After each step the compiled batch takes over Python's floats, so that rounding cannot add up.
    """

    def __init__(self, compiled: Backend, plain: PlainEnvs) -> None:
        self._compiled, self._envs, self._plain = compiled, plain, plain.backend
        self._plain.buffers.mode = compiled.buffers.mode
        self.episodes = 0

    def play(self, steps: int, seed: int) -> Mismatch | None:
        must_reset = True
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            for step in range(steps + 1):
                actions = None if must_reset else random_actions(self._plain, seed + step)
                errors = [
                    _error_of(each, actions, seed + step) for each in (self._plain, self._compiled)
                ]
                when = f"step {step}" if step else "the first reset"
                self.episodes += int(self._plain.buffers.completed.sum())
                if not self._envs.was_repeatable():
                    self._envs.compare_state(np.inf)
                    plain, compiled = self._plain.buffers, self._compiled.buffers
                    must_reset = any(errors) or not np.array_equal(plain.done, compiled.done)
                    continue
                if type(errors[0]) is not type(errors[1]) and not _is_subclass(*errors):
                    text = _differs("The error", when, f"{errors[0]!r} against {errors[1]!r}")
                    return Mismatch(text, isinstance(errors[1], _LIMITS))
                must_reset = errors[0] is not None
                if must_reset:
                    # An env that fails stops the others of a plain batch, not of a compiled one.
                    self._envs.compare_state(np.inf)
                elif found := self._envs.compare_state(TOLERANCE) or results_differ(
                    self._plain, self._compiled, TOLERANCE
                ):
                    return Mismatch(_differs(found[0], when, found[1]))
        return None


def _differs(what: str, when: str, how: str) -> str:
    return f"{what} differs between plain Python and compiled code, at {when}:\n{how}"


def _is_subclass(plain: Exception | None, compiled: Exception | None) -> bool:
    """NumPy has private subclasses of the built-in errors."""
    return compiled is not None and isinstance(plain, type(compiled))


def _error_of(backend: Backend, actions: object, seed: int) -> Exception | None:
    fill_next_observations(backend, 0, actions is None)
    try:
        advance(backend, actions, seed)
    except Exception as error:
        return error
    return None
