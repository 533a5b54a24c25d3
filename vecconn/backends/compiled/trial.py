"""Plays a compiled batch beside plain Python, and finds the first thing that differs."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from vecconn.backends.base import Backend
from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.state import BatchState, substituted
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.serial import SerialBackend
from vecconn.compiler.ownership import Owners
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.world import MISSING
from vecconn.core.definition import AgentGroup
from vecconn.core.objects import Copier
from vecconn.core.spaces import Leaf
from vecconn.environment.adapters.for_vecconn import NativeAdapter
from vecconn.environment.base import Environment

# Far above the error of the elementary functions in float32, and far below that of a wrong answer.
TOLERANCE = 1e-4
# Where compiled code stops and Python may go on.
_LIMITS = (OverflowError, MemoryError, RecursionError)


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
    rows = backend.definition.rows_of(range(backend.definition.num_envs), group)
    masks = np.ones((len(rows), count))
    for mask, info in zip(masks, backend.row_infos(rows.tolist()), strict=True):
        if np.size(info.get("action_mask", ())) == count:
            mask[:] = np.ravel(info["action_mask"])
    return _allowed(space, masks, np.random.default_rng(seed).random(masks.shape))


def random_actions(backend: Backend, seed: int) -> object:
    """They keep to each row's `action_mask`, if its info has one."""
    groups = backend.definition.groups
    actions = {name: _group_actions(backend, group, seed) for name, group in groups.items()}
    return actions if len(actions) > 1 else next(iter(actions.values()))


def observations_of(backend: Backend) -> Iterator[tuple[Leaf, np.ndarray, np.ndarray]]:
    """Each leaf, with its values in the rows that have an observation, and those rows."""
    buffers, definition = backend.buffers, backend.definition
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
    return found | {f"info {key!r}": column for key, column in backend.infos().items()}


def results_differ(first: Backend, second: Backend, tolerance: float) -> tuple[str, str] | None:
    """The first result that differs, and how."""
    ours, theirs = _results(first), _results(second)
    for name in ours | theirs:
        if found := difference(ours.get(name), theirs.get(name), tolerance):
            return name, found.removeprefix(": ")
    return None


def fill_next_observations(backend: Backend, value: int, is_reset: bool) -> None:
    """An env finds these on entry."""
    frame = backend.buffers.frame
    for group in (frame if is_reset else frame.next).leaves:
        for column in group:
            column[...] = value


def advance(backend: Backend, actions: object, seed: int) -> None:
    """Step, or with no actions reset."""
    count = backend.definition.num_envs
    if actions is None:
        backend.reset(range(count), range(seed, seed + count), None)
    else:
        backend.step(actions)


class Trial:
    """Plays a new compiled batch beside copies of the very object that it was compiled from.

    After each step the compiled batch takes over Python's floats, so that rounding cannot add up.
    """

    def __init__(
        self, compiled: Backend, state: BatchState, streams: Streams, time_limit: int
    ) -> None:
        self._compiled, self._state, self._streams = compiled, state, streams
        owners, envs = Owners(state.env, ()), []
        # By env, what the copies of the prototype and of its constants stand for.
        self._originals: list[dict[int, object]] = []
        constants = {id(state.env), *map(id, state.storage.constants.values())}
        for _ in range(state.size):
            copier = Copier(owners.is_shared)
            envs.append(copier.copy_instance(state.env))
            pairs = (copier.copies[key] for key in constants & copier.copies.keys())
            self._originals.append({id(made): original for original, made in pairs})
        # It is never closed, since its envs share the prototype's resources.
        self._plain = SerialBackend([NativeAdapter(env) for env in envs], time_limit)
        self._plain.mode = compiled.mode
        for name in state.plan.typed.keys() & state.env._options.keys():  # They may differ by env.
            for env, value in zip(envs, state.storage.plain[name].tolist(), strict=True):
                setattr(env, name, value)

    def play(self, steps: int, seed: int) -> Mismatch | None:
        must_reset = True
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            for step in range(steps + 1):
                actions = None if must_reset else random_actions(self._plain, seed + step)
                errors = [
                    _error_of(each, actions, seed + step) for each in (self._plain, self._compiled)
                ]
                when = f"step {step}" if step else "the first reset"
                if type(errors[0]) is not type(errors[1]) and not _is_subclass(*errors):
                    text = _differs("The error", when, f"{errors[0]!r} against {errors[1]!r}")
                    return Mismatch(text, isinstance(errors[1], _LIMITS))
                must_reset = errors[0] is not None
                if must_reset:
                    # An env that fails stops the others of a plain batch, not of a compiled one.
                    self._compare_state(np.inf)
                elif found := self._compare_state(TOLERANCE) or results_differ(
                    self._plain, self._compiled, TOLERANCE
                ):
                    return Mismatch(_differs(found[0], when, found[1]))
        return None

    def _compare_state(self, tolerance: float) -> tuple[str, str] | None:
        """With no limit on the tolerance, this only copies."""
        state, streams = self._state, self._streams
        for env_id, env in enumerate(self._plain.environments):
            storage, generator = state.storage, streams.generator(env_id)
            reader = storage.reader(
                env_id,
                lambda each, own=generator: own if each is OWN_GENERATOR else each,  # type: ignore[misc]
            )
            ours = {name: storage.number_or_array(name, env_id) for name in storage.plain}
            ours |= storage.read(env_id, reader) | {"np_random": generator}
            theirs = {name: vars(env).get(name, MISSING) for name in ours} | {
                "np_random": env.np_random
            }
            drifted = [name for name in ours if difference(theirs[name], ours[name], 0)]
            for name in drifted if tolerance < np.inf else ():
                if found := difference(theirs[name], ours[name], tolerance):
                    path, _, values = found.partition(": ")
                    return f"`self.{name}{path}` of env {env_id}", values
            if drifted:
                self._take_over(env_id, env, theirs)
        return None

    def _take_over(self, env_id: int, env: Environment, values: dict[str, object]) -> None:
        self._streams.assign(env_id, env.np_random, None)
        replacements = self._originals[env_id] | {id(env.np_random): OWN_GENERATOR}
        del values["np_random"]
        self._state.store(env_id, substituted(values, replacements, {}), {})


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
