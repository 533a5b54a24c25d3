"""Plays a rollout with the current policies, here or wherever each share of the envs lives."""

import dataclasses
from typing import Any

import numpy as np

from vecconn.backends.protocols import Share
from vecconn.connector.manual import ManualConnector
from vecconn.core import episodes
from vecconn.train import distributions
from vecconn.train.mlp import single_threaded_blas
from vecconn.train.policy import Policies
from vecconn.train.reports import OwnTotals, info_masks
from vecconn.train.rollout import Rollout


@dataclasses.dataclass
class Experience:
    """One group's rollout. Arrays are `[step, row, ...]`, but for those of episode ends.

    Attributes:
        actions: As drawn, before any clipping.
        totals: The return and length of each episode that ended.
    """

    leaves: list[np.ndarray]
    actions: np.ndarray
    log_probs: np.ndarray
    masks: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray
    final_steps: np.ndarray
    final_rows: np.ndarray
    final_leaves: list[np.ndarray]
    totals: np.ndarray

    @classmethod
    def join(cls, parts: list["Experience"]) -> "Experience":
        """Shares, side by side."""
        first = 0
        for part in parts:
            part.final_rows, first = part.final_rows + first, first + part.rewards.shape[1]
        joined = {}
        for name in cls.__annotations__:
            values = [getattr(part, name) for part in parts]
            axis = 0 if name.startswith(("final", "totals")) else 1
            if name.endswith("leaves"):
                joined[name] = [np.concatenate(leaf, axis) for leaf in zip(*values, strict=True)]
            else:
                joined[name] = np.concatenate(values, axis)  # type: ignore[assignment]
        return cls(**joined)  # type: ignore[arg-type]


class Collector:
    def __init__(self, connector: ManualConnector, horizon: int) -> None:
        self.connector, self._rollout = connector, Rollout(connector, horizon)
        self.horizon, self._own = horizon, OwnTotals(connector)
        self._work = {
            name: (
                np.arange(group.num_rows),
                np.empty((distributions.SCRATCH_ROWS, group.num_rows), np.float32),
            )
            for name, group in connector.groups.items()
        }
        self._masked = bool(info_masks(connector))

    def collect(self, policies: Policies, noise: dict[str, np.ndarray]) -> dict[str, Experience]:
        rollout, connector = self._rollout, self.connector
        drawn = {name: np.empty_like(each) for name, each in noise.items()}
        log_probs = {name: np.empty(each.shape[:2], np.float32) for name, each in noise.items()}
        masks: dict[str, list[np.ndarray]] = {name: [] for name in policies}
        reports = []
        for step, _ in enumerate(rollout):
            given = info_masks(connector) if self._masked else {}
            actions = {}
            for name, policy in policies.items():
                columns = [leaf[step] for leaf in rollout.groups[name].leaves]
                parameters = policy.network.parameters(policy.features.encode(columns))
                masks[name].append(mask := policy.masks(columns, given.get(name)))
                rows, scratch = self._work[name]
                draw = noise[name][step], drawn[name][step], log_probs[name][step]
                distributions.sample(parameters, policy.counts, mask, rows, *draw, scratch)
                actions[name] = policy.to_actions(draw[1])
            if not all(np.isfinite(each[step].sum()) for each in log_probs.values()):
                self._explain(step)
            reports += self._own.read(rollout.step(actions if len(actions) > 1 else actions[name]))
        found = {}
        for name, part in rollout.groups.items():
            totals = np.stack([part.episode_returns, part.episode_lengths], axis=1)
            if self._own.reported:
                agents, positions = connector.training_definition.num_agents, part.group.positions
                totals = np.array([r[1:] for r in reports if r[0] % agents in positions]).reshape(
                    -1, 2
                )
            widest = max(masks[name], key=np.size)
            stacked = np.stack(
                [m if m.shape == widest.shape else np.ones_like(widest) for m in masks[name]]
            )
            # Only a truncation needs the value of its final observation.
            cut = ~part.terminated[part.final_steps, part.final_rows]
            found[name] = Experience(
                *(part.leaves, drawn[name], log_probs[name], stacked),
                *(part.rewards, part.terminated, part.truncated, part.active),
                *(
                    part.final_steps[cut],
                    part.final_rows[cut],
                    [leaf[cut] for leaf in part.final_leaves],
                ),
                totals,
            )
        return found

    def _explain(self, step: int) -> None:
        for part in self._rollout.groups.values():
            for leaf in part.leaves:
                check_finite("observation", leaf[step][None], len(part.group.agents))
        raise FloatingPointError("The policy's outputs are not finite. Lower `learning_rate`.")


def check_finite(what: str, values: np.ndarray, agents: int) -> None:
    """Name the env behind a NaN or an infinity in `[step, row, ...]` values."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        raise FloatingPointError(
            f"Env {place[1] // agents} gave the {what} {values[place]}, so the loss is not finite. "
            "Fix the env, or clip its values with a wrapper."
        )


@dataclasses.dataclass
class RemoteRollout:
    """What an actor runs, so that the network is crossed once a rollout and not once a step."""

    policies: Policies
    noise: dict[str, np.ndarray]
    num_envs: int

    def __call__(self, share: Share) -> dict[str, Experience]:
        horizon, env_ids = len(next(iter(self.noise.values()))), share.env_ids
        collector = share.kept.get("collector")
        if not isinstance(collector, Collector) or collector.horizon != horizon:
            mode = episodes.MODES[share.backend.buffers.mode]
            collector = Collector(ManualConnector(share.backend, mode), horizon)
            share.kept["collector"] = collector
        collector.connector.autoreset_mode = episodes.MODES[share.backend.buffers.mode]
        collector.connector.resume()  # The trainer's own connector has reset these envs.
        noise = {}
        for name, each in self.noise.items():
            width = each.shape[1] // self.num_envs
            noise[name] = each[:, env_ids.start * width : env_ids.stop * width].copy()
        with single_threaded_blas():
            return collector.collect(self.policies, noise)


def collect_remotely(
    connector: ManualConnector, policies: Policies, noise: dict[str, np.ndarray]
) -> dict[str, Experience]:
    request = RemoteRollout(policies, noise, connector.num_envs)
    shares: list[Any] = connector.run_on_shares(request)
    # An actor that was restarted has lost its rollout, and plays another with the rest.
    while None in shares:
        again = connector.run_on_shares(request)
        shares = [new or old for new, old in zip(again, shares, strict=True)]
    return {name: Experience.join([share[name] for share in shares]) for name in policies}
