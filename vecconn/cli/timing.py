"""`vecconn bench`."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from typer import Option, echo

from vecconn.cli import options
from vecconn.factory.make import make_connector, make_vec, runs_compiled, try_compiled
from vecconn.factory.registry import NAMESPACE
from vecconn.factory.target import find

_ROUNDS = 5
# Python envs are timed on at most this many, since their rate does not grow with the batch.
_PYTHON_ENVS = 64


def _rate(seconds: float, step: Callable[[Any], Any], actions: list[Any], size: int) -> float:
    start = time.perf_counter()
    for count, batch in enumerate(itertools.cycle(actions), 1):
        step(batch)
        # Reading the clock takes a tenth of the quickest step, so it is read ever more rarely.
        if (count < 16 or not count % 16) and (elapsed := time.perf_counter() - start) >= seconds:
            return count * size / elapsed
    raise AssertionError


def bench(
    env: options.Env,
    num_envs: Annotated[
        int | None, Option(min=1, help="By default 4096 compiled or 16 Python envs.")
    ] = None,
    seconds: Annotated[float, Option(min=0, help="For each contender.")] = 1.0,
    mode: options.Mode = None,
    num_workers: options.Workers = None,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Time vecconn beside Gymnasium: random actions, resets included."""
    keywords, workers = options.keywords(env_kwargs), options.literal(num_workers)
    placement = {"vectorization_mode": mode, "num_workers": workers}
    ours = try_compiled(
        partial(make_connector, num_envs=num_envs or 4096), env, **placement, **keywords
    )
    compiled = ours is not None or runs_compiled(env, **placement, **keywords)
    size = num_envs or (4096 if compiled else 16)
    if not compiled and mode is None:
        mode, workers = "async", workers or "auto"
    ours = ours or make_connector(env, size, mode, num_workers=workers, **keywords)
    with contextlib.ExitStack() as stack:
        stack.enter_context(ours)
        contenders: dict[str, Any] = {f"vecconn {ours.backend.name}": ours}
        spec = find(env)
        if isinstance(spec, EnvSpec) and spec.namespace != NAMESPACE:
            modes = ["vector_entry_point"] * bool(spec.vector_entry_point and not keywords) + [
                "sync"
            ]
            for peer in modes + ["async"] * (not compiled):
                count = size if peer == "vector_entry_point" else min(size, _PYTHON_ENVS)
                made = gymnasium.make_vec(spec, count, peer, **keywords)
                contenders[f"Gymnasium {peer}"] = stack.enter_context(contextlib.closing(made))
        else:
            plain = make_vec(env, min(size, _PYTHON_ENVS), "sync", **keywords)
            contenders["plain Python"] = stack.enter_context(plain)
        timed: dict[str, Any] = {}
        for name, envs in contenders.items():
            envs.reset(seed=0)
            group = ours.training_definition.group
            actions = [
                group.sample_actions(i) if envs is ours else envs.action_space.sample()
                for i in range(32)
            ]
            timed[name] = envs.step, actions, group.num_rows if envs is ours else envs.num_envs
        # In turn, so that a busy moment hits all alike. The first round warms up.
        rounds = [
            {name: _rate(seconds / _ROUNDS, *each) for name, each in timed.items()}
            for _ in range(_ROUNDS + 1)
        ]
    rates = {name: statistics.median(each[name] for each in rounds[1:]) for name in timed}
    for name, rate in rates.items():
        echo(f"{name:30}{timed[name][2]:>9,} envs{rate:>15,.0f} steps/s")
    own, *peers = rates
    fastest = max(peers, key=rates.__getitem__)
    echo(f"{env}: {rates[own] / rates[fastest]:,.1f}x {fastest}")
