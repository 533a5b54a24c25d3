"""Reads what infos say, for training and evaluation alike: masks, episode totals and curves."""

import json
import math
from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import AgentGroup, TrainingDefinition
from vecconn.core.infos import Info
from vecconn.core.spaces import map_tree
from vecconn.train.actions import MASK

_EPISODE = "episode"
# An env that makes up keys as it goes must not fill the history with them.
_MOST_CURVES = 64


def rows_of(definition: TrainingDefinition, group: AgentGroup) -> np.ndarray | slice:
    """A group's, among all of a batch."""
    if len(definition.groups) == 1:
        return slice(None)
    return definition.rows_of(definition.all_ids, group)


def info_masks(definition: TrainingDefinition, infos: Info) -> dict[str, object]:
    """By group, the `action_mask` of some infos; all zeros for a row that gave none."""
    if MASK not in infos:
        return {}

    def own(group: AgentGroup, column: np.ndarray) -> np.ndarray | None:
        rows = column[rows_of(definition, group)]
        return _dense(rows) if rows.dtype.hasobject else rows

    return {
        name: map_tree(lambda column: own(group, column), infos[MASK])  # noqa: B023
        for name, group in definition.groups.items()
    }


def _dense(masks: np.ndarray) -> np.ndarray | None:
    """From lists, Schola's strings, a tuple per part, or groups with unlike masks."""
    listed = (json.loads(mask) if isinstance(mask, str) else mask for mask in masks)
    flat = [None if mask is None else np.hstack(mask) for mask in listed]
    blank = next((mask * 0 for mask in flat if mask is not None), None)
    return None if blank is None else np.array([blank if mask is None else mask for mask in flat])


class OwnTotals:
    """The totals that envs report in an `episode` info, which see past reward wrappers.

    Attributes:
        reported: The envs are known to report, so an ending without a report, such as a lost life,
            is no episode.
    """

    def __init__(self, connector: ManualConnector) -> None:
        self.reported = connector.is_wrapped(RecordEpisodeStatistics, [0])[0]

    def read(self, *both_infos: Info) -> list[tuple[int, float, int]]:
        """The row, return and length of each episode that a step's infos and final infos report."""
        found: dict[int, tuple[int, float, int]] = {}
        for infos in both_infos:
            episode = infos.get(_EPISODE)
            if isinstance(episode, dict) and {"r", "l"} <= episode.keys():
                self.reported = True
                rows = np.flatnonzero(infos[f"_{_EPISODE}"]).tolist()
                found |= {
                    row: (row, float(episode["r"][row]), int(episode["l"][row])) for row in rows
                }
        return list(found.values())


class InfoSums(dict[str, np.ndarray]):
    """By name, for each info that is one number: its sum and count over steps, and at endings."""

    def add(self, infos: Info, counted: np.ndarray, done: np.ndarray) -> None:
        """The arrays are all by row, or all by step and row."""
        for name, values, given in _numbers(infos, counted.shape, ""):
            if name not in self and len(self) >= _MOST_CURVES:
                continue
            # An env may give NaN for a number that it does not have yet.
            shown = counted & given & np.isfinite(values)
            sums = self.setdefault(name, np.zeros((2, 2)))
            for row, chosen in zip(sums, (values[shown], values[shown & done]), strict=True):
                if len(chosen):
                    row += chosen.sum(dtype=np.float64), len(chosen)

    def means(self) -> dict[str, float]:
        """As the history has them."""
        found = {}
        for name, sums in self.items():
            for kind, (total, count) in zip(("info", "final_info"), sums.tolist(), strict=True):
                found[f"{kind}/{name}"] = total / count if count else math.nan
        return found


def _numbers(
    infos: Mapping[str, object], shape: tuple[int, ...], prefix: str
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """With the mask of the rows that gave each."""
    for key, values in infos.items():
        is_mask = str(key).startswith("_") and str(key)[1:] in map(str, infos)
        if is_mask or (not prefix and key in (MASK, _EPISODE)):
            continue
        given = np.asarray(infos.get(f"_{key}", True))
        if isinstance(values, Mapping):
            yield from _numbers(values, shape, f"{prefix}{key}/")
        elif isinstance(values, np.ndarray) and values.shape == shape:
            # Gymnasium batches NumPy's bools as objects.
            if values.dtype.hasobject and all(
                type(each) is np.bool_ for each in values[given].flat
            ):
                values = values.astype(np.bool_)
            if values.dtype.kind in "biuf":
                yield f"{prefix}{key}", values, given


def masks_after_reset(stepped: Info, reset: Info) -> Info:
    """The masks that hold once some envs were reset. Only those may have infos of the reset."""
    if MASK not in stepped or MASK not in reset:
        return reset if MASK in reset else stepped
    is_new = np.asarray(reset[f"_{MASK}"])

    def merged(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.where(is_new.reshape(-1, *[1] * (after.ndim - 1)), after, before)

    return {MASK: map_tree(merged, stepped[MASK], reset[MASK])}
