"""Generalised advantage estimation."""

from typing import Any

import numpy as np
from numba import boolean, float32, float64

from vecconn.train.jit.kernels import kernel

_REALS, _FLAGS = float32[:, ::1], boolean[:, ::1]


@kernel(_REALS, _REALS, _FLAGS, _FLAGS, _FLAGS, float64, float64, _REALS)
def _estimate(
    rewards: Any,
    values: Any,
    terminated: Any,
    truncated: Any,
    active: Any,
    gamma: float,
    decay: float,
    out: Any,
) -> None:
    """On entry, `out` holds the final observation's value wherever a row was truncated."""
    last = len(rewards) - 1
    for step in range(last, -1, -1):
        for row in range(rewards.shape[1]):
            if not active[step, row]:
                out[step, row] = 0.0
                continue
            if terminated[step, row]:
                future = 0.0
            elif truncated[step, row]:
                future = out[step, row]
            else:
                future = values[step + 1, row] + (
                    decay * out[step + 1, row] if step < last else 0.0
                )
            out[step, row] = rewards[step, row] + gamma * future - values[step, row]


def estimate_advantages(
    steps: Any, rewards: Any, values: Any, final_values: Any, gamma: float, gae_lambda: float
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and value targets for a `Trajectories`. See `Rollout.advantages`."""
    horizon, rows = shape = steps.rewards.shape
    arrays = []
    for name, given, wanted in (
        ("rewards", rewards, shape),
        ("values", values, (horizon + 1, rows)),
        ("final_values", final_values, steps.final_rows.shape),
    ):
        array = np.require(given, np.float32, ["C", "A", "W"])
        if array.shape != wanted:
            raise ValueError(f"`{name}` has shape {array.shape}. Give {wanted}.")
        arrays.append(array)
    advantages = np.zeros(shape, np.float32)
    advantages[steps.final_steps, steps.final_rows] = arrays[2]
    flags = steps.terminated, steps.truncated, steps.active
    _estimate(arrays[0], arrays[1], *flags, float(gamma), float(gae_lambda), advantages)
    return advantages, advantages + arrays[1][:-1]
