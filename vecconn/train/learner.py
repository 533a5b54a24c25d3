"""From one group's rollout to an update of its policy."""

import numpy as np

from vecconn.core.normalization import ReturnScaler, RunningMoments
from vecconn.train.advantages import estimate_advantages
from vecconn.train.batches import Batch, shuffled
from vecconn.train.experience import Experience
from vecconn.train.loss import STATISTICS
from vecconn.train.policy import Policy
from vecconn.train.progress import DEFAULT_GAMMA, RecentEpisodes
from vecconn.train.settings import Settings
from vecconn.train.simd.threads import Threads


class Learner:
    """`is_new` says that the policy has seen no observation yet."""

    def __init__(
        self,
        policy: Policy,
        rows: int,
        return_moments: RunningMoments,
        generator: np.random.Generator,
        threads: Threads,
        is_new: bool,
    ) -> None:
        self._policy, self._generator = policy, generator
        self._threads, self._is_new = threads, is_new
        self._scaler, self._recent = ReturnScaler(rows, DEFAULT_GAMMA), RecentEpisodes(rows)
        self._scaler.moments = return_moments

    def learn(self, experience: Experience, settings: Settings, rate: float) -> dict[str, float]:
        """Returns the group's entries of the history."""
        steps_played = experience.transitions.active.sum(0)
        count, statistics = int(steps_played.sum()), np.zeros(len(STATISTICS))
        # The statistics move after an update, so that it sees what the policy saw. The first
        # cannot wait, and need not: a new policy hardly looks at its inputs.
        if self._is_new:
            self._update_features(experience)
        if experience.decisions.masks is not None and not self._policy.mask_leaves:
            self._policy.takes_masks = True
        if count:
            batch = self._batch_of(experience, settings)
            sums = self._policy.network.optimize(batch, settings, rate, self._threads)
            statistics = sums / (count * (settings.epochs or 1))
        if not self._is_new:
            self._update_features(experience)
        self._is_new = False
        self._recent.add(experience.endings, steps_played)
        episodes = {"episodes": len(experience.endings.rows), **self._recent.means()}
        return episodes | named_statistics(statistics)

    def _update_features(self, experience: Experience) -> None:
        leaves, active = experience.decisions.observations, experience.transitions.active.ravel()
        for feature, leaf in zip(self._policy.features, leaves, strict=True):
            feature.update(leaf.reshape(-1, *leaf.shape[2:]), active)

    def _batch_of(self, experience: Experience, settings: Settings) -> Batch:
        decisions, steps, final_values, _ = experience
        assert settings.gamma is not None
        if settings.normalize_rewards:
            self._scaler.gamma = settings.gamma
            self._scaler.update(steps.rewards, steps.terminated | steps.truncated, steps.active)
            steps = steps._replace(rewards=self._scaler.scale(steps.rewards).astype(np.float32))
        advantages, returns = estimate_advantages(
            steps, decisions.values, final_values, settings.gamma, settings.gae_lambda
        )
        real = advantages if steps.active.all() else advantages[steps.active]
        advantages = (advantages - real.mean()) / (real.std() + np.float32(1e-8))
        has_memory, counts = bool(self._policy.memory), (settings.epochs or 1, settings.minibatches)
        minibatches = shuffled(steps.active, has_memory, *counts, self._generator)
        return Batch(decisions, steps.active, advantages, returns, minibatches)


def named_statistics(means: np.ndarray) -> dict[str, float]:
    if not np.isfinite(means).all():
        raise FloatingPointError(
            "The loss or its gradient is not finite, though observations and rewards are: the "
            "network has diverged. Lower `learning_rate`, or normalise observations and rewards."
        )
    return dict(zip(STATISTICS, means.tolist(), strict=True))
