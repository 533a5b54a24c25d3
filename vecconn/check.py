"""`check_env`: a conformance check for environment classes."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.compiled import trial
from vecconn.backends.compiled.backend import CompiledBackend
from vecconn.factory.make import make_connector
from vecconn.factory.target import Target, find

_ENVS = 8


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
    in its space, and that compiled code gives the results and the state that plain Python does.
    Actions keep to an `action_mask` in the infos.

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
        plain = [
            stack.enter_context(make_connector(kind, _ENVS, "sync", **keywords)) for _ in range(3)
        ]
        episodes = _check_plain([connector.backend for connector in plain], steps, seed)
        obstacle = "the class lacks @vecconn.compiled"
        if kind._compiled:
            compiled = stack.enter_context(
                make_connector(kind, _ENVS, "compiled", **keywords)
            ).backend
            assert isinstance(compiled, CompiledBackend)
            obstacle = compiled.runner.obstacle
            if mismatch := compiled.own_trial().play(steps, seed):
                raise CheckError(mismatch.text)
    return CheckReport(kind.__name__, steps * _ENVS, episodes, not obstacle, obstacle)


def _check_plain(backends: list[Backend], steps: int, seed: int) -> int:
    """Returns how many episodes ended."""
    plain, again, dirty = backends
    problems = {
        again: "differs between two runs with one seed, at {}. Draw only from `self.np_random`, "
        "and keep no state outside the env",
        dirty: "is not written whole, at {}. It holds old values on entry, so write every part on "
        "every path",
    }
    episodes = 0
    for step in range(steps + 1):
        when = f"step {step}" if step else "the first reset"
        actions = trial.random_actions(plain, seed + step) if step else None
        for backend in backends:
            trial.fill_next_observations(backend, backend is dirty, is_reset=not step)
            trial.advance(backend, actions, seed)
        for other, problem in problems.items():
            if found := trial.results_differ(plain, other, 0):
                raise CheckError(f"{found[0]} {problem.format(when)}.\n{found[1]}")
        _check_spaces(plain, when)
        episodes += int(plain.buffers.completed.sum())
    return episodes


def _check_spaces(backend: Backend, when: str) -> None:
    agents = backend.definition.num_agents
    for leaf, values, rows in trial.observations_of(backend):
        for value, row in zip(values, rows, strict=True):
            if not leaf.space.contains(np.asarray(value) if not leaf.dtype.hasobject else value):
                raise CheckError(
                    f"`{leaf.label('observation')}` of env {row // agents} is outside its space, "
                    f"at {when}: {value} is not in {leaf.space}. Widen it, or clip the value."
                )
    if not np.isfinite(rewards := backend.buffers.rewards).all():
        raise CheckError(f"A reward is not finite, at {when}: {rewards}.")
