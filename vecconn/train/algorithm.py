"""Proximal policy optimisation (Schulman et al., 2017), from top to bottom."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from vecconn.backends.protocols import Remote
from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import TrainingDefinition
from vecconn.core.normalization import ReturnScaler, RunningMoments
from vecconn.core.system import usable_cpus
from vecconn.train.advantages import estimate_advantages
from vecconn.train.collection import Collector, Experience, check_finite, collect_remotely
from vecconn.train.distributions import STATISTICS
from vecconn.train.mlp import single_threaded_blas
from vecconn.train.policy import Policies, Policy
from vecconn.train.progress import DEFAULT_GAMMA, Endings, Progress
from vecconn.train.result import Result, modules_by_group
from vecconn.train.settings import Settings
from vecconn.train.sources import connected, is_for_gpu, on_gpu, reset_independently

if TYPE_CHECKING:
    from vecconn.vector.cuda import CudaVectorEnv

_DEFAULT_ENVS = 256, 16
_DEFAULT_BATCH = 8192
_DEFAULT_STEPS = 1_000_000

Record = dict[str, float]
# Plays a rollout and learns from it, at a learning rate. Returns each group's record.
Iteration = Callable[[float], dict[str, Record]]


def ppo(
    env: Any,
    *,
    env_kwargs: dict[str, Any] | None = None,
    network: Any = None,
    callback: Callable[[Result], Any] | None = None,
    resume: Result | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Train with PPO. Agents with equal spaces share a policy.

    Args:
        env: Whatever `make_connector` takes, a connector, or anyone's Gymnasium vector env. Envs
            that are already made are reset, and left open.
        env_kwargs: Further arguments of `make_connector`.
        network: A `torch.nn.Module` in place of the compiled MLPs; with several groups, a dict of
            them. It maps a batch of observations to `(parameters, values)`: logits, or a
            Gaussian's means, which log-deviations may follow.
        callback: Given the result so far after each rollout. Returning False stops the training.
        resume: A result to go on from, in new episodes, until `total_steps` in all.
        progress: Whether to show a progress bar.
        **settings: The fields of `Settings`.
    """
    chosen = Settings.from_keywords(
        (dataclasses.asdict(resume.settings) if resume else {}) | settings
    )
    if resume and network is not None:
        raise ValueError("A resumed run has its network. Pass the module to `load` instead.")
    placement = {"vectorization_mode": chosen.vectorization_mode, "num_workers": chosen.num_workers}
    keywords = placement | (env_kwargs or {})
    with contextlib.ExitStack() as stack:
        if is_for_gpu(env, keywords):
            if network is None and not (resume and resume.policy.has_module):
                raise ValueError(
                    "The default networks run on the CPU. For envs on a GPU, pass a torch module "
                    "that is there too, as `network=module.cuda()`."
                )
            envs = stack.enter_context(on_gpu(env, chosen.num_envs, _DEFAULT_ENVS[0], keywords))
            definition, start = envs.definition, partial(_start_on_gpu, envs)
        else:
            connector = stack.enter_context(
                connected(env, chosen.num_envs, _DEFAULT_ENVS, keywords)
            )
            definition, start = connector.training_definition, partial(_start_on_cpu, connector)
        chosen = _complete(chosen, definition)
        result = _go_on(resume, chosen, definition) if resume else _new(chosen, definition, network)
        iterate = start(result)
        if network is None:
            stack.enter_context(single_threaded_blas())
        bar = stack.enter_context(_bar(result, progress))
        for record in _train(result, definition, iterate):
            if progress:
                bar.set_postfix_str(f"return {record['episode_return']:.4g}", refresh=False)
                bar.update(min(result.steps, bar.total) - bar.n)
            if callback is not None and callback(result) in (False,):
                break
    return result


def _bar(result: Result, shown: bool) -> Any:
    if not shown:
        return contextlib.nullcontext()
    from tqdm import tqdm

    # Plain text, which a terminal and a notebook both show, with no widgets to install.
    total = result.settings.total_steps or 0
    return tqdm(total=total, initial=min(result.steps, total), unit=" steps", unit_scale=True)


def _complete(settings: Settings, definition: TrainingDefinition) -> Settings:
    rows = definition.num_rows
    horizon = settings.horizon or min(max(_DEFAULT_BATCH // rows, 32), 256)
    if settings.minibatches > rows * horizon:
        raise ValueError(
            f"A rollout of {rows} rows by {horizon} steps cannot fill {settings.minibatches} "
            "minibatches. Lower `minibatches`, or raise `num_envs` or `horizon`."
        )
    seed = secrets.randbits(32) if settings.seed is None else settings.seed
    continuous = any(isinstance(group.action_space, Box) for group in definition.groups.values())
    steps = settings.total_steps or _DEFAULT_STEPS * (1 + continuous)
    return dataclasses.replace(
        settings, total_steps=steps, num_envs=definition.num_envs, horizon=horizon, seed=seed
    )


def _new(settings: Settings, definition: TrainingDefinition, network: Any) -> Result:
    generator, groups, policies = (
        np.random.default_rng(settings.seed),
        definition.groups,
        Policies(),
    )
    for (name, group), module in zip(
        groups.items(), modules_by_group(network, list(groups)), strict=True
    ):
        policies[name] = Policy(group.observation_space, group.action_space, settings, module)
        policies[name].network.initialize(generator)
    return Result(settings, policies, {name: RunningMoments() for name in groups}, generator, [])


def _go_on(result: Result, settings: Settings, definition: TrainingDefinition) -> Result:
    for name in ("hidden_sizes", "normalize_observations"):
        if getattr(settings, name) != getattr(result.settings, name):
            raise ValueError(f"`{name}` cannot change in a resumed run.")
    ours, theirs = (
        {name: (each.observation_space, each.action_space) for name, each in groups.items()}
        for groups in (result.policies, definition.groups)
    )
    if ours != theirs:
        raise ValueError(f"The run was trained on the spaces {ours}, but these envs have {theirs}.")
    result.settings = settings
    return result


def _start_on_gpu(envs: "CudaVectorEnv", result: Result) -> Iteration:
    from vecconn.train.on_gpu import GpuLearner

    # Env i adds i to the seed, and many take no more than 32 bits.
    first = envs.reset(seed=int(result.generator.integers(2**31)))
    learner = GpuLearner(result, envs, first)
    return lambda rate: dict.fromkeys(result.policies, learner.iterate(rate))


def _start_on_cpu(connector: ManualConnector, result: Result) -> Iteration:
    policies, generator, horizon = result.policies, result.generator, result.settings.horizon or 0
    reset_independently(connector, int(generator.integers(2**63)))
    learners = {name: _Learner(result, name, group) for name, group in connector.groups.items()}
    collect = (
        partial(collect_remotely, connector)
        if isinstance(connector.backend, Remote)
        else Collector(connector, horizon).collect
    )

    def iterate(rate: float) -> dict[str, Record]:
        noise = {}
        for name, policy in policies.items():
            draw = generator.random if len(policy.counts) else generator.standard_normal
            noise[name] = draw((horizon, connector.groups[name].num_rows, policy.parts), np.float32)
        rollouts = collect(policies, noise)
        return {name: learners[name].learn(part, rate) for name, part in rollouts.items()}

    return iterate


def _train(result: Result, definition: TrainingDefinition, iterate: Iteration) -> Iterator[Record]:
    settings = result.settings
    batch_size, total_steps = (
        (settings.horizon or 0) * definition.num_rows,
        settings.total_steps or 0,
    )
    started = time.perf_counter() - (result.history[-1]["seconds"] if result.history else 0)
    while result.steps < total_steps:
        before = time.perf_counter()
        left = 1 - result.steps / total_steps
        rate = settings.learning_rate * (left if settings.anneal_learning_rate else 1)
        records = iterate(rate)
        now = time.perf_counter()
        record = {"steps": result.steps + batch_size, "seconds": now - started}
        record |= {"steps_per_second": batch_size / (now - before), "learning_rate": rate}
        for key in next(iter(records.values())):
            total = sum(each[key] for each in records.values())
            record[key] = total if key == "episodes" else total / len(records)
            if len(records) > 1:
                record |= {f"{name}/{key}": each[key] for name, each in records.items()}
        result.history.append(record)
        yield record


class _Learner:
    """Updates one group's policy."""

    def __init__(self, result: Result, name: str, group: Any) -> None:
        self._settings, self._generator = result.settings, result.generator
        self._policy, self._agents = result.policies[name], len(group.agents)
        self._scaler = ReturnScaler(group.num_rows, DEFAULT_GAMMA)
        self._scaler.moments = result.return_moments[name]
        self._progress, self._first = Progress(result.settings), not result.history

    def learn(self, steps: Experience, rate: float) -> dict[str, float]:
        settings, policy, network = self._settings, self._policy, self._policy.network
        horizon, rows = steps.rewards.shape
        check_finite("reward", steps.rewards, self._agents)
        for leaf in steps.leaves:
            check_finite("observation", leaf, self._agents)
        active = np.flatnonzero(steps.active)
        columns = [leaf.reshape(-1, *leaf.shape[2:]) for leaf in steps.leaves]
        counted = slice(len(active)) if len(active) == horizon * rows else active
        # The statistics move after an update, so that it sees what the policy saw. The first
        # cannot wait, and need not: a new policy hardly looks at its inputs.
        if self._first:
            policy.features.update(columns, counted)
        features = policy.features.encode(columns)

        rewards = steps.rewards
        returns, lengths = steps.totals.T
        endings = Endings(
            episodes=len(returns),
            total_return=float(returns.sum()),
            total_length=float(lengths.sum()),
            longest=float(lengths.max(initial=0)),
            any_truncated=len(steps.final_rows) > 0,
        )
        self._progress.add(endings)
        self._scaler.gamma = gamma = self._progress.gamma
        if settings.normalize_rewards:
            self._scaler.update(rewards, steps.terminated | steps.truncated, steps.active)
            rewards = self._scaler.scale(rewards)
        values = network.values(features).reshape(horizon + 1, rows)
        final_values = network.values(policy.features.encode(steps.final_leaves))
        advantages, returns = estimate_advantages(
            steps, rewards, values, final_values, gamma, settings.gae_lambda
        )

        statistics = np.zeros(len(STATISTICS))
        if len(active):
            real = advantages.ravel()[counted]
            advantages = (advantages - real.mean()) / (real.std() + np.float32(1e-8))
            batch = (
                policy.counts,
                *(
                    each.reshape(horizon * rows, each.shape[2])
                    for each in (steps.masks, steps.actions)
                ),
                *(each.ravel() for each in (steps.log_probs, advantages, returns)),
                np.array(settings.coefficients(is_discrete=len(policy.counts) > 0)),
            )
            order = np.concatenate(
                [self._generator.permutation(active) for _ in range(settings.epochs)]
            )
            count = settings.epochs * min(settings.minibatches, len(active))
            bounds = np.arange(count + 1, dtype=np.int64) * len(order) // count
            threads = settings.threads or usable_cpus()
            statistics = network.optimize(
                features, batch, order, bounds, rate, settings.max_gradient_norm, threads
            ) / len(order)
        record = self._progress.record(statistics)
        if not self._first:
            policy.features.update(columns, counted)
        self._first = False
        return record
