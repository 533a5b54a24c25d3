"""A policy's features, draws and loss on PyTorch's tensors, for a rollout that stays on a GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from vecconn.core.normalization import CLIP
from vecconn.train.features import Features
from vecconn.train.policy import Policy

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
# The logit of a masked action. It is finite, so that zero times it is zero.
_NEVER = -1e30


class Encoder:
    """Does what `Features.encode` does. `refresh` takes over its statistics."""

    def __init__(self, features: Features, place: torch.device) -> None:
        self._features = features
        self._offsets = {i: torch.tensor(o, device=place) for i, o in features.offsets.items()}
        self._moments = {
            index: torch.zeros((2, *moments.mean.shape), dtype=torch.float64, device=place)
            for index, moments in features.moments.items()
        }
        self.refresh()

    def refresh(self) -> None:
        for index, moments in self._features.moments.items():
            self._moments[index].copy_(torch.from_numpy(np.stack([moments.mean, moments.scale])))

    def __call__(self, columns: Sequence[Tensor]) -> Tensor:
        blocks = [self._block(index, column) for index, column in enumerate(columns)]
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)

    def _block(self, index: int, column: Tensor) -> Tensor:
        rows, width = len(column), math.prod(self._features.parts[index][1])
        if index in self._offsets:
            # An absent agent's zeros may lie outside the space.
            hot = (column.reshape(rows, -1).long() + self._offsets[index]).clamp(0, width - 1)
            return torch.zeros(rows, width, device=column.device).scatter_(1, hot, 1.0)
        if index in self._moments:
            mean, scale = self._moments[index]
            column = ((column.double() - mean) * scale).clamp(-CLIP, CLIP)
        block, factor = column.reshape(rows, width).float(), self._features.factors.get(index)
        return block if factor is None else block * factor


class Judgement(NamedTuple):
    """Of some actions, by row. `masked_loss` is minus the log of the chance of an allowed one."""

    log_probs: Tensor
    entropy: Tensor
    masked_loss: Tensor | None = None


class Categorical:
    """Logits for each part of an action, side by side."""

    def __init__(self, policy: Policy, place: torch.device) -> None:
        self._counts, self._shape = policy.counts.tolist(), policy.action_space.shape or ()
        self._lowest = torch.tensor(policy.lowest, device=place)
        self.noise_width = sum(self._counts)

    def fill_noise(self, noise: Tensor, generator: torch.Generator) -> None:
        """Gumbel's, with which the largest logit is a draw."""
        noise.exponential_(generator=generator).clamp_(min=1e-20).log_().neg_()

    def masks(self, given: Tensor) -> Tensor:
        """A part with nothing allowed, as at an ending, allows all."""
        flags = given.reshape(len(given), -1).bool()
        if flags.shape[1] != self.noise_width:
            raise ValueError(
                f"The action_mask has shape {tuple(given.shape)}. Give {self.noise_width} flags "
                "for each row: those of each part of the action, one part after another."
            )
        parts = flags.split(self._counts, 1)
        return torch.cat([part | ~part.any(1, keepdim=True) for part in parts], 1)

    def sample(self, logits: Tensor, masks: Tensor | None, noise: Tensor) -> Tensor:
        scores = logits + noise if masks is None else torch.where(masks, logits + noise, _NEVER)
        choices = [part.argmax(1, keepdim=True) for part in scores.split(self._counts, 1)]
        return choices[0] if len(choices) == 1 else torch.cat(choices, 1)

    def to_actions(self, draws: Tensor) -> Tensor:
        return (draws + self._lowest).view(len(draws), *self._shape)

    def judge(self, logits: Tensor, masks: Tensor | None, draws: Tensor) -> Judgement:
        allowed = logits if masks is None else torch.where(masks, logits, _NEVER)
        parts = [part.log_softmax(1) for part in self._split(allowed)]
        taken = [part.gather(1, draws[:, at, None])[:, 0] for at, part in enumerate(parts)]
        entropy = [-(part.exp() * part).sum(1) for part in parts]
        if masks is None:
            return Judgement(_total(taken), _total(entropy))
        pairs = zip(self._split(logits), self._split(allowed), strict=True)
        masked = [whole.logsumexp(1) - some.logsumexp(1) for whole, some in pairs]
        return Judgement(_total(taken), _total(entropy), _total(masked))

    def _split(self, logits: Tensor) -> Sequence[Tensor]:
        return logits.split(self._counts, 1) if len(self._counts) > 1 else [logits]


def _total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


class Gaussian:
    """Means, and then the logs of the deviations."""

    def __init__(self, policy: Policy, place: torch.device) -> None:
        space = policy.action_space
        assert isinstance(space, spaces.Box)
        self._low, self._high = (
            torch.tensor(bound.astype(np.float64), device=place)
            for bound in (space.low, space.high)
        )
        self._is_whole, self.noise_width = space.dtype.kind != "f", policy.parts

    def fill_noise(self, noise: Tensor, generator: torch.Generator) -> None:
        noise.normal_(generator=generator)

    def masks(self, given: Tensor) -> None:
        return None

    def sample(self, parameters: Tensor, masks: Tensor | None, noise: Tensor) -> Tensor:
        means, log_stds = parameters.chunk(2, 1)
        return means + log_stds.exp() * noise

    def to_actions(self, draws: Tensor) -> Tensor:
        clipped = draws.view(len(draws), *self._low.shape).double().clamp(self._low, self._high)
        return clipped.round() if self._is_whole else clipped

    def judge(self, parameters: Tensor, masks: Tensor | None, draws: Tensor) -> Judgement:
        means, log_stds = parameters.chunk(2, 1)
        scores = (draws - means) * (-log_stds).exp()
        log_probs = -(0.5 * scores**2 + log_stds + _HALF_LOG_TAU).sum(1)
        return Judgement(log_probs, (log_stds + (0.5 + _HALF_LOG_TAU)).sum(1))


class Targets(NamedTuple):
    """By row. `weights` is 1 for a real transition, and else 0."""

    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    weights: Tensor


class Coefficients(NamedTuple):
    clip_range: float
    entropy: float
    value: float
    mask: float


def ppo_loss(
    judged: Judgement, values: Tensor, targets: Targets, coefficients: Coefficients
) -> tuple[Tensor, Tensor]:
    """The mean loss, and the sums of `distributions.STATISTICS`."""
    clip_range, advantages = coefficients.clip_range, targets.advantages
    log_ratio = judged.log_probs - targets.log_probs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
    policy_loss = -torch.minimum(ratio * advantages, clipped * advantages)
    value_loss = (values - targets.returns).square()
    loss = policy_loss + coefficients.value * value_loss - coefficients.entropy * judged.entropy
    if judged.masked_loss is not None:
        loss = loss + coefficients.mask * judged.masked_loss
    with torch.no_grad():
        terms = policy_loss, value_loss, judged.entropy, ratio - 1 - log_ratio, ratio != clipped
        statistics = torch.stack(terms) @ targets.weights
    return loss @ (targets.weights / targets.weights.sum().clamp(min=1)), statistics
