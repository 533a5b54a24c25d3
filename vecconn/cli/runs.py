"""`vecconn train` and `eval`."""

import shlex
import signal
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option, echo

from vecconn.cli import options
from vecconn.cli.run_folder import RunFolder
from vecconn.core.archive import FileInUseError
from vecconn.factory.target import located

_SAVE_SECONDS = 30


def train(
    env: Annotated[str | None, Argument(help="An id, module:Class or schola://host:port.")] = None,
    total_steps: Annotated[
        float | None, Option(help="By default 1e6; 2e6 for Box actions.")
    ] = None,
    num_envs: int | None = None,
    horizon: int | None = None,
    minibatches: int | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    mode: options.Mode = None,
    num_workers: options.Workers = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", "-s", metavar="NAME=VALUE", help="Any other PPO setting. Repeatable."),
    ] = None,
    env_kwargs: options.EnvKwargs = None,
    out: Annotated[
        Path | None, Option(help="The run folder; by default a new one in runs/.")
    ] = None,
    resume: Annotated[Path | None, Option(help="A run folder to go on with.")] = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also write TensorBoard events.")
    ] = False,
) -> None:
    """Train with PPO, and write settings, metrics, a curve and a checkpoint. Ctrl-C saves first."""
    named = {"total_steps": total_steps, "num_envs": num_envs, "horizon": horizon, "seed": seed}
    named |= {"minibatches": minibatches, "epochs": epochs, "learning_rate": learning_rate}
    named |= {"vectorization_mode": mode, "num_workers": options.literal(num_workers)}  # type: ignore[dict-item]
    settings: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    settings |= options.keywords(setting)
    if resume is None and env is None:
        raise typer.BadParameter(
            "Name an env, as in `vecconn train CartPole-v1`, or --resume a run."
        )
    folder = (
        RunFolder.open(resume) if resume else RunFolder(out, located(env or ""), env_kwargs or [])
    )
    if resume and (
        out or (env and located(env) != folder.env) or env_kwargs not in (None, folder.env_kwargs)
    ):
        raise typer.BadParameter(
            f"{resume} goes on in its own folder, with its own env, {folder.env}."
        )
    if tensorboard:
        folder.use_tensorboard()
    previous = folder.load() if resume else None
    from vecconn.train import ppo  # Here, so that other commands start without numba.

    interrupted, saved = False, time.monotonic()

    def interrupt(*_: Any) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one does not wait.

    def after_rollout(result: Any) -> bool:
        nonlocal saved
        if folder.log(result) or time.monotonic() - saved > _SAVE_SECONDS:
            try:
                folder.save(result)
            except FileInUseError as error:  # Somebody is looking at it. The next save may do.
                echo(str(error), err=True)
            saved = time.monotonic()
        return not interrupted

    signal.signal(signal.SIGINT, interrupt)
    try:
        result = ppo(
            folder.env,
            env_kwargs=options.keywords(folder.env_kwargs),
            callback=after_rollout,
            resume=previous,
            progress=True,
            **settings,
        )
        folder.save(result)
    finally:
        folder.close()
    folder.draw(result)
    last = result.history[-1]
    echo(
        f"Return {last['episode_return']:.5g} after {result.steps:,} steps, in "
        f"{last['seconds']:.1f} s."
    )
    if interrupted:
        echo(f"Saved. Go on with: vecconn train --resume {shlex.quote(str(folder.path))}")
        raise typer.Exit(130)
    echo(f"Score it with: vecconn eval {shlex.quote(str(folder.path))}")


def evaluate(
    run: Annotated[Path, Argument(help="A run folder.")],
    episodes: Annotated[int, Option(min=1)] = 100,
    seed: Annotated[int, Option(min=0)] = 0,
    gif: Annotated[Path | None, Option(help="Also film the policy into this file.")] = None,
    gif_steps: Annotated[int, Option(min=1)] = 200,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Score a run's greedy policy on whole episodes."""
    from vecconn.train import evaluate as score_policy
    from vecconn.train import record

    folder = RunFolder.open(run)
    policy, keywords = (
        folder.load().policy,
        options.keywords(folder.env_kwargs + (env_kwargs or [])),
    )
    score = score_policy(policy, folder.env, episodes, seed=seed, env_kwargs=keywords)
    echo(
        f"Mean return {score.mean:.5g} ± {score.standard_error:.2g} over {episodes} episodes "
        f"of {folder.env}."
    )
    if gif is not None:
        record(policy, folder.env, gif_steps, seed=seed, env_kwargs=keywords).save(gif)
        echo(f"Wrote {gif}.")
