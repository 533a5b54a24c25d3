"""`check_env`: a conformance check for environment classes."""

import contextlib
import dataclasses
import io
import time
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.compiled import trial
from vecconn.backends.compiled.backend import CompiledBackend
from vecconn.backends.compiled.driver import KernelBackend
from vecconn.compiler.kernel import Kernel
from vecconn.factory.make import make_connector
from vecconn.factory.target import Target, find

_ENVS, _TIMED_ENVS = 8, 256
_TIMED_SECONDS = 0.3


class CheckError(AssertionError):
    """An environment failed `check_env`."""


@dataclasses.dataclass(frozen=True, repr=False)
class CheckReport:
    """What `check_env` found out about a class that passed.

    Attributes:
        episodes: How many episodes ended during the check.
        vectorised: Whether the compiled step loop is SIMD across envs.
        obstacle: If not, what stopped it.
        python_reset: Why `reset` runs in Python. Empty if it is compiled.
        python_lines: The compiled lines that call Python when they are reached, and at its speed.
        gain: For a Gymnasium env, its compiled steps a second over those of plain Python.
    """

    name: str
    steps: int
    episodes: int
    vectorised: bool
    obstacle: str
    python_reset: str = ""
    python_lines: tuple[str, ...] = ()
    gain: float | None = None

    def __repr__(self) -> str:
        lines = [f"{self.name} passed: {self.steps} steps, {self.episodes} episodes."]
        if self.python_reset:
            lines.append(
                f"`step` is compiled. `reset` runs in Python, because of\n{self.python_reset}"
            )
        elif self.gain is not None:
            lines.append("`step` and `reset` are compiled.")
        if self.python_lines:
            lines.append("These lines may call Python, for text, a clock or a rare function:")
            lines += self.python_lines
        if self.vectorised:
            lines.append("The step loop is vectorised.")
        else:
            lines.append(f"The step loop is not vectorised: {self.obstacle}.")
        if self.gain is not None:
            lines.append(f"{_TIMED_ENVS} envs step {self.gain:.3g}x as fast as in plain Python.")
        return "\n".join(lines)


def check_env(cls: Any, steps: int = 300, seed: int = 0, **options: Any) -> CheckReport:
    """Play random episodes, and raise `CheckError` at the first thing that is wrong.

    It checks that a seed decides the episodes, that every observation is written whole and lies
    in its space, and that compiled code gives the results and the state that plain Python does.
    Actions keep to an `action_mask` in the infos.

    A Gymnasium env is compiled as it is, compared with plain Python, and timed. If it does not
    compile, a `CompileError` says why.

    Args:
        cls: Whatever `make_vec` takes for one kind of env: an id, a class or a factory.
        steps: The steps for each of eight envs.
        seed: Of the envs and the actions.
        **options: The env's keywords.
    """
    target = Target(find(cls), options, (), _ENVS, options.pop("max_episode_steps", None))
    kind = target.source if target.native else target.compiled_class
    if kind is None or (not target.native and target.obstacle()):
        return _check_unchanged(
            cls, steps, seed, options | {"max_episode_steps": target.time_limit}
        )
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
        lines: tuple[str, ...] = ()
        if kind._compiled:
            compiled = stack.enter_context(
                make_connector(kind, _ENVS, "compiled", **keywords)
            ).backend
            assert isinstance(compiled, CompiledBackend)
            obstacle, lines = compiled.runner.obstacle, _python_lines(compiled.runner.kernel)
            if mismatch := compiled.own_trial().play(steps, seed):
                raise CheckError(mismatch.text)
    return CheckReport(kind.__name__, steps * _ENVS, episodes, not obstacle, obstacle, "", lines)


def _python_lines(kernel: Kernel) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, kernel.python_places)))


def _check_unchanged(env: object, steps: int, seed: int, keywords: dict[str, Any]) -> CheckReport:
    with (
        make_connector(env, _TIMED_ENVS, "compiled", **keywords) as connector,
        make_connector(env, _ENVS, "sync", **keywords) as plain,
    ):
        compiled = connector.backend
        assert isinstance(compiled, KernelBackend)
        kernel = compiled.runner.kernel
        long_trial = compiled.trial(kernel, _ENVS, compiled.time_limit)
        if mismatch := long_trial.play(steps, seed):
            raise CheckError(mismatch.text)
        with contextlib.redirect_stdout(io.StringIO()):
            gain = _rate(compiled, seed) / _rate(plain.backend, seed)
    return CheckReport(
        name=compiled.plan.title,
        steps=steps * _ENVS,
        episodes=long_trial.episodes,
        vectorised=not kernel.obstacle,
        obstacle=kernel.obstacle,
        python_reset=kernel.python_reset,
        python_lines=_python_lines(kernel),
        gain=gain,
    )


def _rate(backend: Backend, seed: int) -> float:
    """Steps a second, resets included. Choosing the actions takes longer, and does not count."""
    trial.advance(backend, None, seed)
    steps, spent, end = 0, 0.0, time.perf_counter() + _TIMED_SECONDS
    while not steps or time.perf_counter() < end:
        actions = trial.random_actions(backend, seed + steps)
        start = time.perf_counter()
        trial.advance(backend, actions, seed)
        steps, spent = steps + 1, spent + time.perf_counter() - start
    return steps * backend.buffers.definition.num_envs / spent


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
    agents = backend.buffers.definition.num_agents
    for leaf, values, rows in trial.observations_of(backend):
        for value, row in zip(values, rows, strict=True):
            if not leaf.space.contains(np.asarray(value) if not leaf.dtype.hasobject else value):
                raise CheckError(
                    f"`{leaf.label('observation')}` of env {row // agents} is outside its space, "
                    f"at {when}: {value} is not in {leaf.space}. Widen it, or clip the value."
                )
    if not np.isfinite(rewards := backend.buffers.rewards).all():
        raise CheckError(f"A reward is not finite, at {when}: {rewards}.")
