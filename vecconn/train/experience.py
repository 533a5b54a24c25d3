"""What a rollout gives a learner."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecconn.train.advantages import Transitions
from vecconn.train.batches import Decisions
from vecconn.train.reports import InfoSums


class Endings(NamedTuple):
    """The episodes that ended, in that order."""

    rows: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray


class Experience(NamedTuple):
    """One group's rollout. `decisions` has one step more, to bootstrap from.

    Attributes:
        final_values: By step and row: where an episode was truncated, the value of its end.
    """

    decisions: Decisions
    transitions: Transitions
    final_values: np.ndarray
    endings: Endings


class Collected(NamedTuple):
    groups: dict[str, Experience]
    infos: InfoSums


def joined(shares: Sequence[Collected]) -> Collected:
    """The rollouts of consecutive shares of a batch, as one."""
    infos = InfoSums()
    for share in shares:
        infos.update({name: sums + infos.get(name, 0) for name, sums in share.infos.items()})
    groups = {name: _joined([each.groups[name] for each in shares]) for name in shares[0].groups}
    return Collected(groups, infos)


def _side_by_side(columns: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts, axis=1) for parts in zip(*columns, strict=True)]


def _joined(parts: Sequence[Experience]) -> Experience:
    firsts = np.cumsum([0, *(each.final_values.shape[1] for each in parts)])
    moved = [
        e.endings._replace(rows=e.endings.rows + at) for e, at in zip(parts, firsts, strict=False)
    ]
    return Experience(
        _joined_decisions([each.decisions for each in parts]),
        Transitions(*_side_by_side([each.transitions for each in parts])),
        np.concatenate([each.final_values for each in parts], axis=1),
        Endings(*map(np.concatenate, zip(*moved, strict=True))),
    )


def _joined_decisions(parts: Sequence[Decisions]) -> Decisions:
    options = max(0 if each.masks is None else each.masks.shape[2] for each in parts)
    masks = [
        np.ones((*each.starts.shape, options), np.bool_) if each.masks is None else each.masks
        for each in parts
    ]
    plain = [field.name for field in dataclasses.fields(Decisions)[2:]]
    return Decisions(
        _side_by_side([each.observations for each in parts]),
        np.concatenate(masks, axis=1) if options else None,
        *_side_by_side([[getattr(each, name) for name in plain] for each in parts]),
    )


def check_finite(what: str, values: np.ndarray, agents: int) -> None:
    """Name the env behind a NaN or an infinity in `[step, row, ...]` values."""
    if values.dtype.kind != "f":
        return
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()):
            return
    for place in np.argwhere(~np.isfinite(values))[:1]:
        raise FloatingPointError(
            f"Env {place[1] // agents} gave the {what} {values[tuple(place)]}, so the loss is not "
            "finite. Fix the env, or clip its values with a wrapper."
        )
