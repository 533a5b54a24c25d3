"""Generalised advantage estimation (Schulman et al., 2016)."""

from typing import NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """Each is `[step, row]`."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray

    @property
    def goes_on(self) -> np.ndarray:
        """Where the next step is of the same episode."""
        return self.active & ~(self.terminated | self.truncated)


def estimate_advantages(
    steps: Transitions,
    values: np.ndarray,
    final_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and value targets.

    `values` has one step more than the transitions. `final_values` has their shape, and the value
    of the final observation wherever a row was truncated.
    """
    following = np.where(steps.truncated, final_values, values[1:])
    following[steps.terminated] = 0
    errors = steps.rewards + np.float32(gamma) * following - values[:-1]
    advantages = np.where(steps.active, errors, np.float32(0))
    decays = steps.goes_on * np.float32(gamma * gae_lambda)
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += decays[step] * advantages[step + 1]
    return advantages, advantages + values[:-1]
