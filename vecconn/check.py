"""`check_env`: a conformance check for environment classes."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vecconn.connector.manual import ManualConnector
from vecconn.core.spaces import Leaf
from vecconn.factory.make import make_connector
from vecconn.factory.target import Target, find

_ENVS = 8
# Plain NumPy keeps float32 arithmetic in float32, where compiled code widens it.
_TOLERANCE = 1e-4


class CheckError(AssertionError):
    """An environment failed `check_env`."""


@dataclasses.dataclass(frozen=True, repr=False)
class CheckReport:
    """What `check_env` found out about a class that passed.

    Attributes:
        episodes: How many episodes ended during the check.
        vectorised: Whether the compiled step loop is SIMD across envs.
        obstacle: If not, what stopped it.
    """

    name: str
    steps: int
    episodes: int
    vectorised: bool
    obstacle: str

    def __repr__(self) -> str:
        loop = (
            "The step loop is vectorised."
            if self.vectorised
            else f"The step loop is not vectorised: {self.obstacle}."
        )
        return f"{self.name} passed: {self.steps} steps, {self.episodes} episodes.\n{loop}"


def check_env(cls: Any, steps: int = 300, seed: int = 0, **options: Any) -> CheckReport:
    """Play random episodes, and raise `CheckError` at the first thing that is wrong.

    It checks that a seed decides the episodes, that every observation is written whole and lies
    in its space, and that each compiled transition is the one that plain Python makes.

    Args:
        cls: An environment class, `"module:Class"`, or the id of a compiled env.
        steps: The steps for each of eight envs.
        seed: Of the envs and the actions.
        **options: The env's keywords.
    """
    target = Target(find(cls), options, (), _ENVS, options.pop("max_episode_steps", None))
    kind = target.source if target.native else target.compiled_class
    if kind is None:
        raise TypeError(f"{cls!r} is no vecconn environment. Gymnasium has its own check_env.")
    keywords: dict[str, Any] = target.keywords | {
        "autoreset_mode": "NextStep",
        "max_episode_steps": target.time_limit,
    }
    with contextlib.ExitStack() as stack:
        modes = ["sync"] * 3 + ["compiled"] * kind._compiled
        plain, again, dirty, *compiled = (
            stack.enter_context(make_connector(kind, _ENVS, mode, **keywords)) for mode in modes
        )
        episodes = 0
        for step in range(steps + 1):
            when = f"step {step}" if step else "the first reset"
            actions = _actions(plain, seed + step)
            if step:
                for other in compiled:
                    _copy_state(plain, other)
            for connector in (plain, again, dirty, *compiled):
                frame = connector.backend.buffers.frame
                for column in itertools.chain(*(frame.next if step else frame).leaves):
                    column[...] = connector is dirty
                connector.step(actions) if step else connector.reset(seed)
            _compare(
                plain,
                again,
                0,
                f"differs between two runs with one seed, at {when}. Draw only from "
                "`self.np_random`, and keep no state outside the env",
            )
            _compare(
                plain,
                dirty,
                0,
                f"is not written whole, at {when}. It holds old values on entry, so write "
                "every part on every path",
            )
            _check_spaces(plain, when)
            for other in compiled:
                _compare(
                    plain,
                    other,
                    _TOLERANCE,
                    f"differs between plain Python and compiled code, at {when}. Look for "
                    "integer overflow, or state that is not a declared field",
                )
            episodes += len(plain.training_state.completed_ids)
        backend: Any = compiled and compiled[0].backend
        obstacle = backend.runner.obstacle if backend else "the class lacks @vecconn.compiled"
    return CheckReport(kind.__name__, steps * _ENVS, episodes, not obstacle, obstacle)


def _actions(connector: ManualConnector, seed: int) -> Any:
    actions = {name: group.sample_actions(seed) for name, group in connector.groups.items()}
    return actions if len(actions) > 1 else next(iter(actions.values()))


def _copy_state(plain: ManualConnector, compiled: ManualConnector) -> None:
    """So that rounding cannot add up over an episode."""
    for name in (*compiled.backend.plan.fields, "np_random"):  # type: ignore[attr-defined]
        compiled.set_attr(name, plain.get_attr(name))


def _observations(connector: ManualConnector) -> Iterator[tuple[Leaf, np.ndarray, np.ndarray]]:
    """Each leaf, with its values in the rows that have an observation, and those rows."""
    buffers, definition = connector.backend.buffers, connector.training_definition
    for group, columns in zip(connector.groups.values(), buffers.frame.leaves, strict=True):
        rows = definition.rows_of(range(_ENVS), group)
        shown = (buffers.active | buffers.alive)[rows]
        for leaf, column in zip(group.observation_leaves, columns, strict=True):
            yield leaf, column[shown], rows[shown]


def _results(connector: ManualConnector) -> dict[str, Any]:
    state = connector.training_state
    found = {
        f"`{name}`": getattr(state, name)
        for name in ("rewards", "terminated", "truncated", "alive")
    }
    for leaf, values, _ in _observations(connector):
        name = f"`{leaf.label('observation')}`"
        found[f"{name} in {leaf.space}" if name in found else name] = values
    return found | {f"info {key!r}": column for key, column in state.infos.items()}


def _compare(
    first: ManualConnector, second: ManualConnector, tolerance: float, problem: str
) -> None:
    ours, theirs = _results(first), _results(second)
    for name in ours | theirs:
        left, right = ours.get(name), theirs.get(name)
        if tolerance and left is not None and right is not None and left.shape == right.shape:
            left = np.where(left == None, 0, left).astype(float)  # noqa: E711
            same = np.allclose(left, right, tolerance, tolerance, equal_nan=True)
        else:
            same = _identical(left, right)
        if not same:
            raise CheckError(f"{name} {problem}.\n{left}\nagainst\n{right}")


def _identical(left: Any, right: Any) -> bool:
    try:
        np.testing.assert_equal(left, right)  # Nested, and NaN equals NaN.
    except AssertionError:
        return False
    return True


def _check_spaces(connector: ManualConnector, when: str) -> None:
    agents = connector.training_definition.num_agents
    for leaf, values, rows in _observations(connector):
        for value, row in zip(values, rows, strict=True):
            if not leaf.space.contains(np.asarray(value) if not leaf.dtype.hasobject else value):
                raise CheckError(
                    f"`{leaf.label('observation')}` of env {row // agents} is outside its space, "
                    f"at {when}: {value} is not in {leaf.space}. Widen it, or clip the value."
                )
    if not np.isfinite(rewards := connector.training_state.rewards).all():
        raise CheckError(f"A reward is not finite, at {when}: {rewards}.")
