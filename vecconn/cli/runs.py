"""`vecconn train`, and the commands on one run: `eval`, `export` and `collect`."""

import contextlib
import math
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option, echo

from vecconn.backends.workers.failures import WorkerError
from vecconn.cli import options
from vecconn.factory.target import located

# The commands import the trainer themselves, so that the others start without it.
if TYPE_CHECKING:
    from vecconn.train import Result
    from vecconn.train.run_folder import RunFolder

Run = Annotated[Path, Argument(help="A run folder.")]
Best = Annotated[bool, Option("--best", help="Take best.npz, and not the last checkpoint.")]
_ENDINGS = ("SIGTERM", "SIGHUP")


def train(
    env: Annotated[str | None, Argument(help="An id, module:Class or schola://host:port.")] = None,
    total_steps: options.TotalSteps = None,
    num_envs: int | None = None,
    horizon: int | None = None,
    minibatches: int | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    mode: options.Mode = None,
    num_workers: options.Workers = None,
    memory: options.Memory = None,
    eval_every: options.EvalEvery = None,
    setting: options.Settings = None,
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
    from vecconn.train import load
    from vecconn.train.run_folder import NamedEnv, RunFolder

    settings = options.settings(
        setting,
        total_steps=total_steps,
        num_envs=num_envs,
        horizon=horizon,
        seed=seed,
        minibatches=minibatches,
        epochs=epochs,
        learning_rate=learning_rate,
        memory=memory,
        eval_every=eval_every,
        vectorization_mode=mode,
        num_workers=options.literal(num_workers),
    )
    if resume is None and env is None:
        raise typer.BadParameter(
            "Name an env, as in `vecconn train CartPole-v1`, or --resume a run."
        )
    source = NamedEnv(located(env or ""), env_kwargs or [])
    folder = RunFolder.open(resume) if resume else RunFolder(out, source)
    is_other_env = (env and source.env != folder.env) or (
        env_kwargs and options.keywords(env_kwargs) != options.keywords(folder.source.env_kwargs)
    )
    if resume and (out or is_other_env):
        raise typer.BadParameter(
            f"{resume} goes on in its own folder, with its own env, {folder.env}."
        )
    if tensorboard:
        folder.use_tensorboard()
    with contextlib.closing(folder):
        if resume:
            folder.lock()
        _train_in(folder, load(folder.path) if resume else None, settings)


class _Stop:
    """Notes Ctrl-C, `kill` and a closed terminal, so that the run can be saved first."""

    def __init__(self) -> None:
        self.signal: int | None = None
        signal.signal(signal.SIGINT, self._note)
        for each in signal.Signals:
            # `nohup` has the process ignore one, and that stands.
            if each.name in _ENDINGS and signal.getsignal(each) is not signal.SIG_IGN:
                signal.signal(each, self._note)

    def _note(self, number: int, _: object) -> None:
        self.signal = number
        if number == signal.SIGINT:  # A second one does not wait.
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _train_in(folder: "RunFolder", previous: "Result | None", settings: dict[str, Any]) -> None:
    from vecconn.train import ppo

    stop, latest = _Stop(), None

    def after_rollout(result: "Result") -> bool:
        nonlocal latest
        latest = result
        return stop.signal is None

    keywords = options.keywords(folder.source.env_kwargs)
    try:
        ppo(
            folder.env,
            env_kwargs=keywords,
            callback=after_rollout,
            resume=previous,
            progress=True,
            out=folder,
            **settings,
        )
    except WorkerError:  # A signal to the whole group of processes ends the workers at once.
        if stop.signal is None or latest is None:
            raise
    if latest is None:
        return
    last, path = latest.history[-1], shlex.quote(str(folder.path))
    score = f"Return {last['episode_return']:.5g}"
    if math.isnan(last["episode_return"]):
        score = "No return yet, since some envs are in their first episode,"
    echo(f"{score} after {latest.steps:,} steps, in {last['seconds']:.1f} s.")
    if stop.signal is not None:
        echo(f"Saved. Go on with: vecconn train --resume {path}")
        raise typer.Exit(128 + stop.signal)
    echo(f"Score it with: vecconn eval {path}")


def _opened(run: Path, best: bool) -> tuple["RunFolder", "Result"]:
    from vecconn.train import load
    from vecconn.train.checkpoints import BEST, CHECKPOINT
    from vecconn.train.run_folder import RunFolder

    folder = RunFolder.open(run)
    path = folder.path / (BEST if best or run.name == BEST else CHECKPOINT)
    if path.name == BEST and not path.exists():
        raise FileNotFoundError(f"{folder.path} has no {BEST}. Train with --eval-every for one.")
    return folder, load(path)


def evaluate(
    run: Run,
    episodes: Annotated[int, Option(min=1)] = 100,
    seed: Annotated[int, Option(min=0)] = 0,
    gif: Annotated[
        Path | None, Option(help="Also film the better of the two into this file.")
    ] = None,
    gif_steps: Annotated[int, Option(min=1)] = 200,
    env_kwargs: options.EnvKwargs = None,
    best: Best = False,
) -> None:
    """Score a run's policy on whole episodes: greedy, and drawing its actions as in training."""
    from vecconn.train import evaluate as score_policy
    from vecconn.train import record
    from vecconn.train.evaluation import EndlessEpisodeError

    folder, result = _opened(run, best)
    policy = result.policy
    keywords = options.keywords(folder.source.env_kwargs + (env_kwargs or []))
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


def export(
    run: Run,
    out: Annotated[Path | None, Option(help="By default policy.onnx, in the run folder.")] = None,
    best: Best = False,
    group: Annotated[str | None, Option(help="Whose policy, if there are several.")] = None,
    masks: Annotated[bool | None, Option(help="Whether action_mask is an input.")] = None,
    unreal: Annotated[bool | None, Option(help="Whether to use Unreal's types.")] = None,
    force: Annotated[bool, Option("--force", help="Replace a file that exists.")] = False,
) -> None:
    """Write a run's greedy policy as one ONNX file, from raw observations to actions."""
    folder, result = _opened(run, best)
    path = out or folder.path / "policy.onnx"
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another --out, or pass --force.")
    # A checkpoint of version 1 does not say where its envs were.
    result.is_from_schola |= (folder.source.env or "").startswith("schola://")
    result.export(path, group=group, masks=masks, unreal=unreal)
    echo(f"Wrote {path}.")


def collect(
    run: Run,
    dataset_id: Annotated[str, Argument(help="A new Minari id, such as cartpole/expert-v0.")],
    episodes: Annotated[int, Option(min=1)] = 1000,
    seed: Annotated[int, Option(min=0)] = 0,
    sample: Annotated[bool, Option("--sample", help="Draw the actions, as in training.")] = False,
    num_envs: int | None = None,
    env_kwargs: options.EnvKwargs = None,
    best: Best = False,
) -> None:
    """Play whole episodes with a run's policy, and write them as a Minari data set."""
    from vecconn.train import collect as collect_episodes

    folder, result = _opened(run, best)
    dataset = collect_episodes(
        result.policy,
        folder.env,
        episodes,
        dataset_id=dataset_id,
        num_envs=num_envs,
        seed=seed,
        sample=sample,
        env_kwargs=options.keywords(folder.source.env_kwargs + (env_kwargs or [])),
    )
    echo(f"Wrote {dataset.total_episodes:,} episodes, of {dataset.total_steps:,} steps in all.")
    echo(f"Load them with: minari.load_dataset({dataset_id!r})")
