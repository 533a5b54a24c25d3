"""`vecconn train` and `eval`."""

import contextlib
import math
import shlex
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option, echo

from vecconn.backends.workers.failures import WorkerError
from vecconn.cli import options
from vecconn.cli.run_folder import RunFolder
from vecconn.core.archive import FileInUseError
from vecconn.factory.target import located

if TYPE_CHECKING:
    from vecconn.train import Result

_SAVE_SECONDS = 30
_ENDINGS = ("SIGTERM", "SIGHUP")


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
    memory: Annotated[int | None, Option(help="The width of a recurrent layer.")] = None,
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
    named |= {
        "minibatches": minibatches,
        "epochs": epochs,
        "learning_rate": learning_rate,
        "memory": memory,
    }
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
    with contextlib.closing(folder):
        if resume:
            folder.lock()
        _train_in(folder, folder.load() if resume else None, settings)


class _Stop:
    """Notes Ctrl-C, `kill` and a closed terminal, so that the run can be saved first."""

    def __init__(self) -> None:
        self.signal: int | None = None
        signal.signal(signal.SIGINT, self._note)
        for each in signal.Signals:
            if (
                each.name in _ENDINGS and signal.getsignal(each) is not signal.SIG_IGN
            ):  # As by `nohup`.
                signal.signal(each, self._note)

    def _note(self, number: int, _: object) -> None:
        self.signal = number
        if number == signal.SIGINT:  # A second one does not wait.
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _train_in(folder: RunFolder, previous: "Result | None", settings: dict[str, Any]) -> None:
    from vecconn.train import ppo  # Here, so that other commands start without it.

    stop, saved, latest = _Stop(), time.monotonic(), None

    def after_rollout(result: "Result") -> bool:
        nonlocal saved, latest
        latest = result
        if folder.log(result) or time.monotonic() - saved > _SAVE_SECONDS:
            try:
                folder.save(result)
            except FileInUseError as error:  # Somebody is looking at it. The next save may do.
                echo(str(error), err=True)
            saved = time.monotonic()
        return stop.signal is None

    keywords = options.keywords(folder.env_kwargs)
    try:
        ppo(
            folder.env,
            env_kwargs=keywords,
            callback=after_rollout,
            resume=previous,
            progress=True,
            **settings,
        )
    except WorkerError:  # A signal to the whole group of processes ends the workers at once.
        if stop.signal is None or latest is None:
            raise
    if latest is None:
        return
    folder.save(latest)
    folder.draw(latest)
    last, path = latest.history[-1], shlex.quote(str(folder.path))
    score = f"Return {last['episode_return']:.5g}"
    if math.isnan(last["episode_return"]):
        score = "No return yet, since some envs are in their first episode,"
    echo(f"{score} after {latest.steps:,} steps, in {last['seconds']:.1f} s.")
    if stop.signal is not None:
        echo(f"Saved. Go on with: vecconn train --resume {path}")
        raise typer.Exit(128 + stop.signal)
    echo(f"Score it with: vecconn eval {path}")


def evaluate(
    run: Annotated[Path, Argument(help="A run folder.")],
    episodes: Annotated[int, Option(min=1)] = 100,
    seed: Annotated[int, Option(min=0)] = 0,
    gif: Annotated[
        Path | None, Option(help="Also film the better of the two into this file.")
    ] = None,
    gif_steps: Annotated[int, Option(min=1)] = 200,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Score a run's policy on whole episodes: greedy, and drawing its actions as in training."""
    from vecconn.train import evaluate as score_policy
    from vecconn.train import record
    from vecconn.train.evaluation import EndlessEpisodeError

    folder = RunFolder.open(run)
    policy, keywords = (
        folder.load().policy,
        options.keywords(folder.env_kwargs + (env_kwargs or [])),
    )
    echo(f"Mean return over {episodes} episodes of {folder.env}:")
    scores = {}
    for name, sample in (("sampled", True), ("greedy", False)):
        try:
            score = score_policy(
                policy, folder.env, episodes, seed=seed, sample=sample, env_kwargs=keywords
            )
        except EndlessEpisodeError:
            if sample:
                raise
            echo(f"  {name:8} an episode never ends")
        else:
            scores[sample] = score.mean
            echo(f"  {name:8} {score.mean:.5g} ± {score.standard_error:.2g}")
    if gif is not None:
        sample = scores[True] > scores.get(False, -math.inf)
        record(policy, folder.env, gif_steps, seed=seed, sample=sample, env_kwargs=keywords).save(
            gif
        )
        echo(f"Wrote {gif}, of the {'sampled' if sample else 'greedy'} policy.")
