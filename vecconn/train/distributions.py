"""The distribution of actions, in traced code: categorical choices, and Gaussian reals."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vecconn.train.actions import ActionShape
from vecconn.train.noise import Noise
from vecconn.train.simd.control import each, when
from vecconn.train.simd.functions import exp, log
from vecconn.train.simd.memory import Index, Variable
from vecconn.train.simd.values import Value, gradients, where
from vecconn.train.tiles import Activations

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Judgement(NamedTuple):
    """Of the actions that were drawn. `masked_loss` is minus the log of the chance, without the
    masks, of drawing an allowed one."""

    log_prob: Value
    entropy: Value
    masked_loss: Value


class _Choice(NamedTuple):
    """Its position among the draws, and its options' among the parameters."""

    position: Value
    first: Value
    stop: Value


class Categorical:
    """All the choices of one block. A choice with nothing allowed, as at an ending, allows all."""

    def __init__(self, shape: ActionShape, parameters: Activations, block: Index) -> None:
        self._shape, self._logits, self._block = shape, parameters, block
        self._tile = tile = parameters.tile
        self._draws = tile.task.array("draws")
        self._allowed, self._log_probs, self._probs = (
            Activations(tile, shape.options, blocks=1) for _ in range(3)
        )
        self._drawn, self._entropies, self._unmasked = (
            Activations(tile, shape.choices, blocks=1) for _ in range(3)
        )
        self._read_masks()

    def _choices(self) -> Iterator[_Choice]:
        bounds = self._tile.task.array("action_bounds", np.int64)
        for position in each(self._shape.choices):
            yield _Choice(position, bounds[position], bounds[position + 1])

    def _read_masks(self) -> None:
        tile, masks = self._tile, self._tile.task.array("masks", np.bool_)
        for _, first, stop in self._choices():
            count = Variable(tile.constant(0))
            with when(masks.address() > 0):
                for option in each(first, stop):
                    flags = tile.gather(masks, self._block, self._shape.options, option)
                    self._allowed[0, option], count.value = flags, count.value + flags
            for option in each(first, stop):
                self._allowed[0, option] = where(count.value > 0, self._allowed[0, option], 1)

    def _log_total(self, choice: _Choice, counts: Callable[[Value], Value]) -> Value:
        """The log of the summed exponentials of the logits that count."""
        tile, logits, block = self._tile, self._logits, self._block
        top, total = Variable(tile.constant(-math.inf)), Variable(tile.constant(0))
        for option in each(choice.first, choice.stop):
            top.value = where(counts(option), top.value.maximum(logits[block, option]), top.value)
        for option in each(choice.first, choice.stop):
            total.value += where(counts(option), exp(logits[block, option] - top.value), 0)
        return top.value + log(total.value)

    def _is_allowed(self, option: Value) -> Value:
        return self._allowed[0, option] > 0

    def draw(self, noise: Noise) -> None:
        tile = self._tile
        for position, first, stop in self._choices():
            best, chosen = Variable(tile.constant(0)), Variable(tile.constant(-1))
            for option in each(first, stop):
                score = self._logits[self._block, option] + noise.gumbel(option)
                wins = self._is_allowed(option) & ((score > best.value) | (chosen.value < 0))
                best.value = where(wins, score, best.value)
                chosen.value = where(wins, (option - first).to("float"), chosen.value)
            tile.scatter(chosen.value, self._draws, self._block, self._shape.draws, position)

    def judge(self) -> Judgement:
        tile, block = self._tile, self._block
        log_prob, entropy, masked_loss = (Variable(tile.constant(0)) for _ in range(3))
        for choice in self._choices():
            position, first, stop = choice
            drawn = tile.gather(self._draws, block, self._shape.draws, position) + first.to("float")
            allowed_total = self._log_total(choice, self._is_allowed)
            whole_total = self._log_total(choice, lambda option: option >= 0)
            own_entropy = Variable(tile.constant(0))
            for option in each(first, stop):
                is_allowed = self._is_allowed(option)
                own = where(is_allowed, self._logits[block, option] - allowed_total, 0)
                self._log_probs[0, option] = own
                self._probs[0, option] = prob = where(is_allowed, exp(own), 0)
                log_prob.value += where(drawn.equals(option.to("float")), own, 0)
                own_entropy.value -= prob * own
            self._drawn[0, position], self._unmasked[0, position] = drawn, whole_total
            self._entropies[0, position] = own_entropy.value
            entropy.value += own_entropy.value
            masked_loss.value += whole_total - allowed_total
        return Judgement(log_prob.value, entropy.value, masked_loss.value)

    def backward(self, by: Judgement) -> None:
        """From the loss's gradient by the judgement, that by the logits."""
        for position, first, stop in self._choices():
            for option in each(first, stop):
                prob, log_prob = self._probs[0, option], self._log_probs[0, option]
                is_drawn = self._drawn[0, position].equals(option.to("float")).to("float")
                logit = self._logits[self._block, option]
                self._logits.gradient[self._block, option] = (
                    by.log_prob * (is_drawn - prob)
                    - by.entropy * prob * (log_prob + self._entropies[0, position])
                    + by.masked_loss * (exp(logit - self._unmasked[0, position]) - prob)
                )


class _Real(NamedTuple):
    """Its position among the draws, and those of its mean and `log_std` among the parameters."""

    position: Value
    mean: Value
    log_std: Value


class Gaussian:
    """All the reals of one block."""

    def __init__(self, shape: ActionShape, parameters: Activations, block: Index) -> None:
        self._shape, self._parameters, self._block = shape, parameters, block
        self._tile, self._draws = parameters.tile, parameters.tile.task.array("draws")

    def _reals(self) -> Iterator[_Real]:
        shape = self._shape
        for at in each(shape.reals):
            yield _Real(at + shape.choices, at + shape.options, at + shape.options + shape.reals)

    def _mean_and_log_std(self, real: _Real) -> tuple[Value, Value]:
        return self._parameters[self._block, real.mean], self._parameters[self._block, real.log_std]

    def _log_prob(self, real: _Real, mean: Value, log_std: Value) -> Value:
        drawn = self._tile.gather(self._draws, self._block, self._shape.draws, real.position)
        score = (drawn - mean) * exp(-log_std)
        return -0.5 * score * score - log_std - _HALF_LOG_TAU

    def draw(self, noise: Noise) -> None:
        for real in self._reals():
            mean, log_std = self._mean_and_log_std(real)
            drawn = mean + exp(log_std) * noise.normal(2 * real.mean)
            self._tile.scatter(drawn, self._draws, self._block, self._shape.draws, real.position)

    def judge(self) -> Judgement:
        log_prob, entropy = (Variable(self._tile.constant(0)) for _ in range(2))
        for real in self._reals():
            mean, log_std = self._mean_and_log_std(real)
            log_prob.value += self._log_prob(real, mean, log_std)
            entropy.value += log_std + (0.5 + _HALF_LOG_TAU)
        return Judgement(log_prob.value, entropy.value, self._tile.constant(0))

    def backward(self, by: Judgement) -> None:
        gradient = self._parameters.gradient
        for real in self._reals():
            given = self._mean_and_log_std(real)
            by_mean, by_log_std = gradients(self._log_prob(real, *given), by.log_prob, given)
            gradient[self._block, real.mean] = by_mean
            gradient[self._block, real.log_std] = by_log_std + by.entropy


class Distribution:
    """The parts of an action are independent of each other."""

    def __init__(self, shape: ActionShape, parameters: Activations, block: Index) -> None:
        self._shape, self._tile, self._block = shape, parameters.tile, block
        self._parts = Categorical(shape, parameters, block), Gaussian(shape, parameters, block)

    def draw(self, noise: Noise) -> None:
        for part in self._parts:
            part.draw(noise)

    def judge(self) -> Judgement:
        choices, reals = (part.judge() for part in self._parts)
        return Judgement(*(a + b for a, b in zip(choices, reals, strict=True)))

    def backward(self, by: Judgement) -> None:
        for part in self._parts:
            part.backward(by)

    def write_actions(self, first_sample: Value) -> None:
        """The draws, as the env takes them. `first_sample` is that of row 0."""
        task, shape = self._tile.task, self._shape
        lowest = task.array("action_lowest", np.int64)
        low, high, centre, scale = (
            task.array(f"action_{name}", np.float64) for name in ("low", "high", "centre", "scale")
        )
        for _, sample in self._tile.each_lane(self._block):
            draws = task.array("draws") + sample * shape.draws
            for number, leaf in enumerate(shape.leaves):
                row = (
                    task.array(f"actions{number}", leaf.dtype) + (sample - first_sample) * leaf.size
                )
                for item in each(leaf.size):
                    at = item + leaf.first
                    if leaf.is_discrete:
                        row[item] = lowest[at] + draws[at].to("i64")
                        continue
                    action = centre[at] + scale[at] * draws.real(at + shape.choices, "double")
                    # A network that has diverged is reported after the step, not by the env.
                    action = where(action.equals(action), action, centre[at]).clamp(
                        low[at], high[at]
                    )
                    row[item] = action if row.dtype.kind == "f" else action.intrinsic("rint")
