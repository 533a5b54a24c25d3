"""Proximal policy optimisation (Schulman et al., 2017): a run, from its settings to its history."""

import contextlib
import dataclasses
import secrets
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl

from vecconn.backends.protocols import Remote
from vecconn.connector.manual import ManualConnector
from vecconn.core import archive
from vecconn.core.definition import TrainingDefinition
from vecconn.core.normalization import RunningMoments
from vecconn.core.system import usable_cpus
from vecconn.train import defaults
from vecconn.train.checkpoints import modules_by_group
from vecconn.train.collection import Collector, collect_remotely
from vecconn.train.features import numeric_leaves
from vecconn.train.learner import Learner
from vecconn.train.policy import Policies, Policy
from vecconn.train.progress import DEFAULT_GAMMA, Discount
from vecconn.train.result import Result
from vecconn.train.run_folder import RunFolder, named
from vecconn.train.scoring import evaluating
from vecconn.train.settings import Settings
from vecconn.train.simd.threads import Threads
from vecconn.train.sources import connected, definition_of, reset_independently

# The settings that shape a policy.
_FIXED: tuple[str, ...] = ("hidden_sizes", "normalize_observations", "encoder", "memory")
_FIXED += ("value_sizes", "value_activation")
# How far the factor on the learning rate may move in one rollout, and in all.
_FACTOR_STEPS, _FACTORS = (0.7, 1.3), (0.05, 3.0)
# One rollout's KL is noisy, so the factor makes up only this power of its miss.
_FACTOR_DAMPING = 0.3

Record = dict[str, float]
# Plays a rollout and learns from it, at a learning rate. Returns its entries of the history.
Iteration = Callable[[float], Record]


def ppo(
    env: Any,
    *,
    env_kwargs: dict[str, Any] | None = None,
    network: Any = None,
    callback: Callable[[Result], Any] | None = None,
    resume: Result | None = None,
    progress: bool = False,
    out: "archive.FilePath | RunFolder | None" = None,
    eval_env: Any = None,
    **settings: Any,
) -> Result:
    """Train with PPO. Agents with equal spaces share a policy.

    Args:
        env: Whatever `make_connector` takes, a connector, or anyone's Gymnasium vector env. Envs
            that are already made are reset, and left open.
        env_kwargs: Further arguments of `make_connector`.
        network: A `torch.nn.Module` in place of the default networks; with several groups, a dict
            of them. It maps a batch of observations to `(parameters, values)`: the logits of all
            discrete actions, then the means of all Box ones, which log-deviations may follow.
            With `memory`, it maps `(observations, memory)` to `(parameters, values, memory)`.
        callback: Given the result so far after each rollout. Returning False stops the training.
        resume: A result to go on from, in new episodes, until `total_steps` in all.
        progress: Whether to show a progress bar.
        out: A folder to write, as `vecconn train` does. It must be empty, or that of `resume`.
        eval_env: The env for `eval_every`, if not more like `env`. `env_kwargs` are not for this.
        **settings: The fields of `Settings`.
    """
    chosen = Settings.from_keywords(
        (dataclasses.asdict(resume.settings) if resume else {}) | settings
    )
    if resume and network is not None:
        raise ValueError("A resumed run has its network. Pass the module to `load` instead.")
    if resume and resume.steps >= (chosen.total_steps or 0):
        done = f"This run has had its {resume.steps:,} steps, so there is nothing left to do."
        print(f"{done} To go on, raise `total_steps`.", file=sys.stderr)
        return resume
    if chosen.seed is None:
        chosen = dataclasses.replace(chosen, seed=secrets.randbits(32))
    keywords = _with_placement(chosen, env_kwargs)
    with contextlib.ExitStack() as stack:
        folder = _folder(out, env, env_kwargs, resume)
        if folder is not None:
            stack.callback(folder.close)
        evaluator = stack.enter_context(evaluating(chosen, env, keywords, eval_env))
        connector = stack.enter_context(_connected(env, chosen, keywords, network))
        threads = stack.enter_context(Threads(chosen.threads or usable_cpus()))
        definition = connector.training_definition
        chooses_gamma = chosen.gamma is None
        if not resume:
            chosen = defaults.for_new_run(chosen, definition, network is not None)
        result = _go_on(resume, chosen, definition) if resume else _new(chosen, definition, network)
        if "gamma" in settings or not resume:
            result.chooses_gamma = chooses_gamma
        result.settings = defaults.completed(chosen, definition, result.policies)
        result.is_from_schola = connector.backend.name == "schola"
        iterate = _start(connector, threads, result)
        if folder is not None:
            stack.push(partial(_finish, folder, result))
        bar = stack.enter_context(_bar(result, progress))
        for record in _train(result, definition, iterate):
            if evaluator is not None:
                evaluator.after_rollout(result)
            result.has_finished |= result.steps >= (result.settings.total_steps or 0)
            if folder is not None:
                folder.log(result)
            if progress:
                bar.set_postfix_str(f"return {record['episode_return']:.4g}", refresh=False)
                bar.update(min(result.steps, bar.total) - bar.n)
            if callback is not None and callback(result) in (False,):
                break
    return result


def completed_settings(
    env: Any, env_kwargs: dict[str, Any], network: Any, settings: Settings
) -> Settings:
    """Those of a new run, which is not started. It raises if the envs or the policy are refused."""
    keywords = _with_placement(settings, env_kwargs)
    with _connected(env, settings, keywords, network) as connector:
        definition = connector.training_definition
    settings = defaults.for_new_run(settings, definition, network is not None)
    return defaults.completed(settings, definition, _policies(settings, definition, network))


def _connected(
    env: Any, settings: Settings, keywords: dict[str, Any], network: Any
) -> contextlib.AbstractContextManager[ManualConnector]:
    counts = defaults.ENVS
    if settings.num_envs is None and network is None:
        definition = definition_of(env, keywords)
        if definition is not None and defaults.is_control(definition):
            counts = defaults.ENVS_FOR_CONTROL
    return connected(env, settings.num_envs, counts, keywords, threads=settings.threads)


def _with_placement(settings: Settings, env_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    mode, workers = settings.vectorization_mode, settings.num_workers
    return {"vectorization_mode": mode, "num_workers": workers} | (env_kwargs or {})


def _folder(
    out: "archive.FilePath | RunFolder | None",
    env: object,
    env_kwargs: dict[str, Any] | None,
    resume: Result | None,
) -> RunFolder | None:
    if out is None or isinstance(out, RunFolder):
        return out
    return RunFolder.for_run(Path(out), named(env, env_kwargs or {}), resume)


def _finish(folder: RunFolder, result: Result, _: object, error: object, __: object) -> None:
    """After an error or an interrupt too. But a network that has diverged is not worth keeping."""
    if not isinstance(error, FloatingPointError):
        folder.finish(result)


def _bar(result: Result, shown: bool) -> Any:
    if not shown:
        return contextlib.nullcontext()
    from tqdm import tqdm

    # Plain text, which a terminal and a notebook both show, with no widgets to install.
    total = result.settings.total_steps or 0
    return tqdm(total=total, initial=min(result.steps, total), unit=" steps", unit_scale=True)


def _policies(settings: Settings, definition: TrainingDefinition, network: Any) -> Policies:
    groups = definition.groups
    modules = modules_by_group(network, list(groups))
    return Policies(
        (name, Policy(group.observation_space, group.action_space, settings, module))
        for (name, group), module in zip(groups.items(), modules, strict=True)
    )


def _new(settings: Settings, definition: TrainingDefinition, network: Any) -> Result:
    generator = np.random.default_rng(settings.seed)
    policies = _policies(settings, definition, network)
    for policy in policies.values():
        with threadpoolctl.threadpool_limits(1):  # BLAS's threads would spin long afterwards.
            policy.network.initialize(generator)
        if policy.left_out:
            parts = " and ".join(policy.left_out)
            print(
                f"The policy leaves out {parts}: it takes only arrays of numbers.", file=sys.stderr
            )
    return Result(settings, policies, {name: RunningMoments() for name in policies}, generator, [])


def _go_on(result: Result, settings: Settings, definition: TrainingDefinition) -> Result:
    for name in _FIXED:
        if getattr(settings, name) != getattr(result.settings, name):
            raise ValueError(f"`{name}` cannot change in a resumed run.")
    ours, theirs = (
        {name: (each.observation_space, each.action_space) for name, each in groups.items()}
        for groups in (result.policies, definition.groups)
    )
    # Of what a policy leaves out, a checkpoint keeps nothing.
    seen, shown = (
        {name: [numeric_leaves(space) for space in pair] for name, pair in each.items()}
        for each in (ours, theirs)
    )
    if seen != shown:
        raise ValueError(f"The run was trained on the spaces {ours}, but these envs have {theirs}.")
    return result


def _start(connector: ManualConnector, threads: Threads, result: Result) -> Iteration:
    policies, generator, horizon = result.policies, result.generator, result.settings.horizon or 0
    reset_independently(connector, int(generator.integers(2**63)))
    is_new, discount = not result.history, Discount(result.settings.gamma or DEFAULT_GAMMA)
    learners = {
        name: Learner(
            policies[name], group.num_rows, result.return_moments[name], generator, threads, is_new
        )
        for name, group in connector.groups.items()
    }
    collect = (
        partial(collect_remotely, connector, horizon, uuid.uuid4())
        if isinstance(connector.backend, Remote)
        else Collector(connector, horizon, policies, threads).collect
    )

    def iterate(rate: float) -> Record:
        groups, infos = collect(
            policies, {name: int(generator.integers(2**63)) for name in policies}
        )
        for experience in groups.values():
            steps = experience.transitions
            discount.add(
                experience.endings.lengths, bool((steps.truncated & ~steps.terminated).any())
            )
        result.use_discount(discount.gamma)
        records = {n: learners[n].learn(each, result.settings, rate) for n, each in groups.items()}
        return _merged(records) | infos.means()

    return iterate


def _merged(by_group: dict[str, Record]) -> Record:
    merged = {}
    for key in next(iter(by_group.values())):
        total = sum(each[key] for each in by_group.values())
        merged[key] = total if key == "episodes" else total / len(by_group)
        if len(by_group) > 1:
            merged |= {f"{name}/{key}": each[key] for name, each in by_group.items()}
    return merged


def _rate_factor(history: list[Record], target_kl: float) -> float:
    """It moves a little at each rollout, so that an update changes the policy by `target_kl`."""
    if not (history and target_kl):
        return 1.0
    wanted = (target_kl / max(history[-1]["approx_kl"], 1e-8)) ** _FACTOR_DAMPING
    factor = history[-1].get("rate_factor", 1.0) * np.clip(wanted, *_FACTOR_STEPS)
    return float(np.clip(factor, *_FACTORS))


def _train(result: Result, definition: TrainingDefinition, iterate: Iteration) -> Iterator[Record]:
    settings = result.settings
    batch_size = (settings.horizon or 0) * definition.num_rows
    total_steps, first_rate = settings.total_steps or 0, settings.learning_rate or 0.0
    started = time.perf_counter() - (result.history[-1]["seconds"] if result.history else 0)
    while result.steps < total_steps:
        before = time.perf_counter()
        left = 1 - result.steps / total_steps
        share = left if settings.anneal_learning_rate else 1
        factor = _rate_factor(result.history, (settings.target_kl or 0) * share)
        rate = first_rate * share * factor
        learnt = iterate(rate)
        now = time.perf_counter()
        record = {"steps": result.steps + batch_size, "seconds": now - started}
        record |= {"steps_per_second": batch_size / (now - before), "learning_rate": rate}
        if settings.target_kl:
            record["rate_factor"] = factor
        result.history.append(record | {"gamma": result.settings.gamma or 0.0} | learnt)
        yield result.history[-1]
