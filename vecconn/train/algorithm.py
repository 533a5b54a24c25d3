"""Proximal policy optimisation (Schulman et al., 2017), from top to bottom."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from vecconn.backends.protocols import Remote
from vecconn.connector.manual import ManualConnector
from vecconn.core.normalization import ReturnScaler, RunningMoments
from vecconn.core.system import usable_cpus
from vecconn.train.advantages import estimate_advantages
from vecconn.train.collection import Collector, Experience, check_finite, collect_remotely
from vecconn.train.distributions import STATISTICS
from vecconn.train.mlp import single_threaded_blas
from vecconn.train.policy import Policies, Policy
from vecconn.train.result import Result, modules_by_group
from vecconn.train.settings import Settings
from vecconn.train.sources import connected, reset_independently

_DEFAULT_ENVS = 256, 16
_DEFAULT_BATCH = 8192
_DEFAULT_STEPS = 1_000_000
_DEFAULT_GAMMA = 0.99
_WINDOW = 100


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
    with connected(
        env, chosen.num_envs, _DEFAULT_ENVS, placement | (env_kwargs or {})
    ) as connector:
        chosen = _complete(chosen, connector)
        result = _go_on(resume, chosen, connector) if resume else _start(chosen, connector, network)
        reset_independently(connector, int(result.generator.integers(2**63)))
        with (
            single_threaded_blas() if network is None else contextlib.nullcontext(),
            _bar(result, progress) as bar,
        ):
            for record in _train(result, connector):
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


def _complete(settings: Settings, connector: ManualConnector) -> Settings:
    rows = connector.training_definition.num_rows
    horizon = settings.horizon or min(max(_DEFAULT_BATCH // rows, 32), 256)
    if settings.minibatches > rows * horizon:
        raise ValueError(
            f"A rollout of {rows} rows by {horizon} steps cannot fill {settings.minibatches} "
            "minibatches. Lower `minibatches`, or raise `num_envs` or `horizon`."
        )
    seed = secrets.randbits(32) if settings.seed is None else settings.seed
    continuous = any(isinstance(group.action_space, Box) for group in connector.groups.values())
    steps = settings.total_steps or _DEFAULT_STEPS * (1 + continuous)
    return dataclasses.replace(
        settings, total_steps=steps, num_envs=connector.num_envs, horizon=horizon, seed=seed
    )


def _start(settings: Settings, connector: ManualConnector, network: Any) -> Result:
    generator, groups, policies = np.random.default_rng(settings.seed), connector.groups, Policies()
    for (name, group), module in zip(
        groups.items(), modules_by_group(network, list(groups)), strict=True
    ):
        policies[name] = Policy(group.observation_space, group.action_space, settings, module)
        policies[name].network.initialize(generator)
    return Result(settings, policies, {name: RunningMoments() for name in groups}, generator, [])


def _go_on(result: Result, settings: Settings, connector: ManualConnector) -> Result:
    for name in ("hidden_sizes", "normalize_observations"):
        if getattr(settings, name) != getattr(result.settings, name):
            raise ValueError(f"`{name}` cannot change in a resumed run.")
    ours, theirs = (
        {name: (each.observation_space, each.action_space) for name, each in groups.items()}
        for groups in (result.policies, connector.groups)
    )
    if ours != theirs:
        raise ValueError(f"The run was trained on the spaces {ours}, but these envs have {theirs}.")
    result.settings = settings
    return result


def _train(result: Result, connector: ManualConnector) -> Iterator[dict[str, float]]:
    settings, policies, generator = result.settings, result.policies, result.generator
    horizon, total_steps = settings.horizon or 0, settings.total_steps or 0
    learners = {name: _Learner(result, name, group) for name, group in connector.groups.items()}
    collect = (
        partial(collect_remotely, connector)
        if isinstance(connector.backend, Remote)
        else Collector(connector, horizon).collect
    )
    batch_size = horizon * connector.training_definition.num_rows
    started = time.perf_counter() - (result.history[-1]["seconds"] if result.history else 0)
    while result.steps < total_steps:
        before = time.perf_counter()
        left = 1 - result.steps / total_steps
        rate = settings.learning_rate * (left if settings.anneal_learning_rate else 1)
        noise = {}
        for name, policy in policies.items():
            draw = generator.random if len(policy.counts) else generator.standard_normal
            noise[name] = draw((horizon, connector.groups[name].num_rows, policy.parts), np.float32)
        records = {
            name: learners[name].learn(part, rate)
            for name, part in collect(policies, noise).items()
        }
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
        self._scaler = ReturnScaler(group.num_rows, _DEFAULT_GAMMA)
        self._scaler.moments = result.return_moments[name]
        self._recent: deque[np.ndarray] = deque()
        self._first = not result.history
        self._longest, self._limited = 1.0, False

    def _gamma(self, steps: Experience) -> float:
        self._longest = float(steps.totals[:, 1].max(initial=self._longest))
        self._limited |= bool(len(steps.final_rows) and len(steps.totals))
        if self._settings.gamma is not None:
            return self._settings.gamma
        return min(_DEFAULT_GAMMA, 1 - 1 / self._longest) if self._limited else _DEFAULT_GAMMA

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
        self._scaler.gamma = gamma = self._gamma(steps)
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
            entropy = settings.entropy_coefficient
            if entropy is None:
                entropy = 0.01 if len(policy.counts) else 0.0
            coefficients = (
                settings.clip_range,
                entropy,
                settings.value_coefficient,
                settings.mask_coefficient,
            )
            batch = (
                policy.counts,
                *(
                    each.reshape(horizon * rows, each.shape[2])
                    for each in (steps.masks, steps.actions)
                ),
                *(each.ravel() for each in (steps.log_probs, advantages, returns)),
                np.array(coefficients),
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
        if not np.isfinite(statistics).all():
            raise FloatingPointError(
                "The loss or its gradient is not finite, though observations and rewards are: the "
                "network has diverged. Lower `learning_rate`, or normalise observations and "
                "rewards."
            )
        if not self._first:
            policy.features.update(columns, counted)
        self._first = False

        ended = len(steps.totals)
        # Whole rollouts only: part of one would be the episodes of the last rows alone.
        recent = self._recent
        recent.extend([steps.totals] * bool(ended))
        while recent and sum(map(len, recent)) - len(recent[0]) >= _WINDOW:
            recent.popleft()
        means = np.concatenate(recent).mean(axis=0).tolist() if recent else [math.nan] * 2
        record = {
            "gamma": gamma,
            "episodes": ended,
            "episode_return": means[0],
            "episode_length": means[1],
        }
        return record | dict(zip(STATISTICS, statistics.tolist(), strict=True))
