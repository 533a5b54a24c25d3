"""PPO for envs on a GPU. The rollout stays there, and the host sees only a few sums of it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from vecconn.core.normalization import CLIP, RunningMoments
from vecconn.core.spaces import pick
from vecconn.train.collection import check_finite
from vecconn.train.distributions import STATISTICS
from vecconn.train.policy import MASK
from vecconn.train.progress import Endings, Progress
from vecconn.train.result import Result
from vecconn.train.tensors import Categorical, Coefficients, Encoder, Gaussian, Targets, ppo_loss
from vecconn.vector.cuda import CudaVectorEnv

Made = TypeVar("Made")


class Stage(Generic[Made]):
    """Work that needs nothing of the host. Once it `replays`, it is a CUDA graph.

    A graph reads and writes the very tensors that it was recorded with, so all stages must start
    to replay in the same iteration.
    """

    def __init__(self, work: Callable[[], Made]) -> None:
        self._work, self.replays = work, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Made:
        if not self.replays:
            return self._work()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._made = self._work()
        self._graph.replay()
        return self._made


class Steps(NamedTuple):
    """A rollout, as `[step, row, ...]`. `leaves` has one step more, to bootstrap from.

    Attributes:
        final_leaves: Where a row ended, its final observation.
        endings: The fields of `Endings`, and then whether all observations and rewards are finite.
    """

    leaves: list[Tensor]
    final_leaves: list[Tensor]
    draws: Tensor
    masks: Tensor | None
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    active: Tensor
    endings: Tensor


class Batch(NamedTuple):
    """A rollout's transitions, a row each. The columns of `targets` are the fields of `Targets`."""

    features: Tensor
    draws: Tensor
    masks: Tensor | None
    targets: Tensor


class GpuLearner:
    """Collects rollouts, and updates the one policy. The envs have just been reset to `first`."""

    def __init__(
        self, result: Result, envs: CudaVectorEnv, first: tuple[object, Mapping[str, object]]
    ) -> None:
        ((name, policy),) = result.policies.items()
        self._settings = settings = result.settings
        self._envs, self._policy, self._network, place = envs, policy, policy.network, envs.device
        if self._network.device != place:
            raise ValueError(
                f"The envs are on {place}, and the network is on {self._network.device}. "
                f"Move it first, with `network.to('{place}')`."
            )
        self._progress, self._is_first = Progress(settings), not result.history
        self._return_moments = result.return_moments[name]
        self._generator = torch.Generator(place).manual_seed(int(result.generator.integers(2**63)))
        self._encode = Encoder(policy.features, place)
        self._distribution = (Categorical if len(policy.counts) else Gaussian)(policy, place)
        self._coefficients = Coefficients(
            *settings.coefficients(is_discrete=len(policy.counts) > 0)
        )
        self._has_info_masks = len(policy.counts) > 0 and envs.may_give_info(MASK)
        if settings.cuda_graphs and self._has_info_masks and envs.on_gpu().tapes:
            raise ValueError(
                f"A Gymnasium env's infos pass through the host, so their {MASK} cannot be in a "
                "CUDA graph. Put it in the observation, or leave `cuda_graphs` out."
            )

        horizon, rows = settings.horizon or 0, envs.num_envs
        self._leaves = [leaf.clone() for leaf in self._leaves_of(first[0])]
        self._masks = self._masks_of(self._leaves, first[1])
        self._noise = torch.empty(horizon, rows, self._distribution.noise_width, device=place)
        self._returns = torch.zeros(rows, dtype=torch.float64, device=place)
        self._gamma, self._reward_scale = torch.ones(2, device=place)
        self._statistics = torch.zeros(len(STATISTICS) + 1, device=place)
        # Minibatches are alike in size. Where they cannot be, a row of -1 pads the shorter ones.
        size = -(-horizon * rows // settings.minibatches)
        self._chosen = torch.zeros(size, dtype=torch.int64, device=place)
        self._start_stages()

    def _start_stages(self) -> None:
        self._mirror = self._envs.on_gpu().mirror
        self._collect, self._measure = Stage(self._play), Stage(self._moments)
        self._prepare, self._descend = Stage(self._batch_of), Stage(self._update)

    def iterate(self, rate: float) -> dict[str, float]:
        """Play a rollout, and learn from it."""
        settings, features = self._settings, self._policy.features
        if self._envs.on_gpu().mirror is not self._mirror:  # A callback has looked into the envs.
            self._start_stages()
        self._distribution.fill_noise(self._noise, self._generator)
        self._steps = self._collect()
        *endings, is_finite = self._steps.endings.tolist()
        self._envs.synchronize()
        if not is_finite:
            self._explain()
        episodes, total_return, total_length, longest, any_truncated = endings
        self._progress.add(
            Endings(int(episodes), total_return, total_length, longest, bool(any_truncated))
        )
        self._gamma.fill_(self._progress.gamma)
        of_returns, *of_leaves = (each.cpu().numpy() for each in self._measure())
        if settings.normalize_rewards:
            _merge(self._return_moments, of_returns)
            self._reward_scale.fill_(float(self._return_moments.scale))

        def update_features() -> None:
            for moments, sums in zip(features.moments.values(), of_leaves, strict=True):
                _merge(moments, sums)
            self._encode.refresh()

        # As on the CPU, the statistics move after an update, but for the first.
        if self._is_first:
            update_features()
        self._batch = self._prepare()
        record = self._progress.record(self._optimize(rate))
        if not self._is_first:
            update_features()
        self._is_first = False
        # PyTorch has now made all that it makes on first use, which a graph could not record.
        for stage in (self._collect, self._measure, self._prepare, self._descend):
            stage.replays = settings.cuda_graphs
        return record

    def _explain(self) -> None:
        agents = self._envs.definition.num_agents
        check_finite("reward", self._steps.rewards.cpu().numpy(), agents)
        for leaf in self._steps.leaves:
            check_finite("observation", leaf.cpu().numpy(), agents)

    # The rollout.

    def _leaves_of(self, observations: object) -> list[Tensor]:
        return [pick(observations, leaf.path) for leaf in self._policy.features.leaves]

    def _masks_of(self, leaves: Sequence[Tensor], infos: Mapping[str, object]) -> Tensor | None:
        own = None if self._policy.mask_leaf is None else leaves[self._policy.mask_leaf]
        given = infos.get(MASK) if self._has_info_masks else own
        if self._has_info_masks and given is None:  # No env has given one this time.
            given = leaves[0].new_zeros(len(leaves[0]), self._distribution.noise_width)
        return None if given is None else self._distribution.masks(given)

    @torch.no_grad()
    def _play(self) -> Steps:
        envs, distribution = self._envs, self._distribution
        seen, finals, all_masks, results = [self._leaves], [], [self._masks], []
        for noise in self._noise:
            parameters, _ = self._network.run(self._encode(seen[-1]))
            draws = distribution.sample(parameters.float(), all_masks[-1], noise)
            observations, rewards, terminated, truncated, infos = envs.step(
                distribution.to_actions(draws)
            )
            totals = envs.episode_returns, envs.episode_lengths
            results.append((draws, rewards, terminated, truncated, envs.active, *totals))
            is_same_step = envs.autoreset_mode is AutoresetMode.SAME_STEP
            finals.append(self._leaves_of(infos["final_obs"] if is_same_step else observations))
            masks = self._masks_of(self._leaves_of(observations), infos)
            if envs.autoreset_mode is AutoresetMode.DISABLED:
                is_over = ~envs.alive
                observations, infos = envs.reset(options={"reset_mask": is_over})
                first_masks = self._masks_of(self._leaves_of(observations), infos)
                if masks is not None:
                    masks = torch.where(is_over[:, None], first_masks, masks)
            seen.append(self._leaves_of(observations))
            all_masks.append(masks)
        leaves, final_leaves = _stacked(seen), _stacked(finals)
        draws, rewards, terminated, truncated, active, returns, lengths = _stacked(results)
        masks = None if self._masks is None else torch.stack(all_masks[:-1])
        for current, leaf in zip(self._leaves, leaves, strict=True):
            current.copy_(leaf[-1])
        if self._masks is not None:
            self._masks.copy_(all_masks[-1])
        done, reals = terminated | truncated, (rewards, *leaves)
        endings = (
            *(done.sum(), (returns * done).sum(), (lengths * done).sum(), (lengths * done).max()),
            (truncated & ~terminated).any(),
            torch.stack(
                [each.isfinite().all() for each in reals if each.is_floating_point()]
            ).all(),
        )
        summary = torch.stack([each.double() for each in endings])
        flags = terminated, truncated, active
        return Steps(leaves, final_leaves, draws, masks, rewards.float(), *flags, summary)

    def _moments(self) -> list[Tensor]:
        """Of the discounted returns, and then of each leaf that is normalised."""
        steps, discounted = self._steps, []
        carried = steps.active & ~(steps.terminated | steps.truncated)
        returns = self._returns
        for rewards, goes_on in zip(steps.rewards, carried, strict=True):
            discounted.append(torch.addcmul(rewards.double(), returns, self._gamma))
            returns = discounted[-1] * goes_on
        self._returns.copy_(returns)
        normalised = (steps.leaves[index][:-1] for index in self._policy.features.moments)
        return [_sums(each, steps.active) for each in (torch.stack(discounted), *normalised)]

    # The update.

    def _run_all(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [self._network.run(part) for part in features.split(len(self._chosen))]
        parameters, values = (torch.cat(each).float() for each in zip(*outputs, strict=True))
        return parameters, values

    @torch.no_grad()
    def _batch_of(self) -> Batch:
        steps, settings = self._steps, self._settings
        horizon, rows = steps.rewards.shape
        features = self._encode([leaf.flatten(0, 1) for leaf in steps.leaves])
        parameters, values = self._run_all(features)
        values = values.view(horizon + 1, rows)
        finals = self._encode([leaf.flatten(0, 1) for leaf in steps.final_leaves])
        final_values = self._run_all(finals)[1].view(horizon, rows)

        rewards = steps.rewards
        if settings.normalize_rewards:
            rewards = (rewards * self._reward_scale).clamp(-CLIP, CLIP)
        following = torch.where(steps.truncated, final_values, values[1:]) * ~steps.terminated
        errors = (rewards + self._gamma * following - values[:-1]) * steps.active
        goes_on = steps.active & ~(steps.terminated | steps.truncated)
        decays, advantages = self._gamma * settings.gae_lambda * goes_on, errors
        for step in reversed(range(horizon - 1)):
            advantages[step].addcmul_(decays[step], advantages[step + 1])
        count, mean, squares = _sums(advantages, steps.active).float()
        scaled = (advantages - mean) / ((squares / count.clamp(min=1)).sqrt() + 1e-8)

        draws, size = steps.draws.flatten(0, 1), horizon * rows
        masks = None if steps.masks is None else steps.masks.flatten(0, 1)
        log_probs = self._distribution.judge(parameters[:size], masks, draws).log_probs
        targets = log_probs.view_as(scaled), scaled, advantages + values[:-1], steps.active.float()
        return Batch(features[:size], draws, masks, torch.stack(targets, 2).flatten(0, 1))

    def _optimize(self, rate: float) -> np.ndarray:
        """Returns the means of `STATISTICS`."""
        settings, size, place = self._settings, len(self._batch.targets), self._envs.device
        self._statistics.zero_()
        bounds = [size * each // settings.minibatches for each in range(settings.minibatches + 1)]
        with self._network.training(rate):
            for _ in range(settings.epochs):
                order = torch.randperm(size, generator=self._generator, device=place)
                for start, stop in itertools.pairwise(bounds):
                    self._chosen[: stop - start] = order[start:stop]
                    if stop - start < len(self._chosen):
                        self._chosen[-1].fill_(-1)
                    self._descend()
        *statistics, norms = self._statistics.tolist()
        count = settings.epochs * max(float(self._steps.active.sum()), 1)
        return np.array(statistics) / count + 0 * norms  # NaN if any gradient was not finite.

    def _update(self) -> None:
        batch, chosen = self._batch, self._chosen
        log_probs, advantages, returns, weights = batch.targets[chosen].unbind(1)
        targets = Targets(log_probs, advantages, returns, weights * (chosen >= 0))
        parameters, values = self._network.run(batch.features[chosen])
        masks = None if batch.masks is None else batch.masks[chosen]
        judged = self._distribution.judge(parameters.float(), masks, batch.draws[chosen])
        loss, statistics = ppo_loss(judged, values.float(), targets, self._coefficients)
        norm = self._network.descend(loss, None, self._settings.max_gradient_norm)
        self._statistics += torch.cat([statistics, norm[None]])


def _stacked(steps: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(column) for column in zip(*steps, strict=True)]


def _sums(values: Tensor, active: Tensor) -> Tensor:
    """The count, the mean and the sum of squared deviations, over the steps and rows that count."""
    weights = active.reshape(*active.shape, *[1] * (values.ndim - 2))
    count, values = active.sum(), values.double()
    mean = (values * weights).sum((0, 1)) / count.clamp(min=1)
    squares = ((values - mean) * weights).square().sum((0, 1))
    return torch.stack([count.expand_as(mean), mean, squares])


def _merge(moments: RunningMoments, sums: np.ndarray) -> None:
    counts, mean, squares = sums
    if count := int(np.ravel(counts)[0]):
        moments.merge(count, mean, squares)
