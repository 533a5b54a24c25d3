"""Reads masks and episode totals off a connector, for training and evaluation alike."""

import json
from typing import Any

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from vecconn.connector.manual import ManualConnector
from vecconn.train.policy import MASK


def info_masks(connector: ManualConnector) -> dict[str, Any]:
    """By group, the `action_mask` of the latest infos; all zeros for a row that gave none."""
    definition = connector.training_definition
    column = connector.training_state.infos.get(MASK)
    if column is None:
        return {}
    found = {}
    for name, group in definition.groups.items():
        rows = column
        if len(definition.groups) > 1:
            rows = column[definition.rows_of(definition.all_ids, group)]
        found[name] = _dense(rows) if rows.dtype.hasobject else rows
    return found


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
        self._possible = connector.backend.infos.can_be_any
        self.reported = connector.is_wrapped(RecordEpisodeStatistics, [0])[0]

    def read(self, state: Any) -> list[tuple[int, float, int]]:
        """The row, return and length of each episode that this step's infos report."""
        if not (self._possible and len(state.done_rows)):
            return []
        found: dict[int, tuple[int, float, int]] = {}
        for infos in (state.infos, state.final_infos):
            episode = infos.get("episode")
            if isinstance(episode, dict) and {"r", "l"} <= episode.keys():
                self.reported = True
                rows = np.flatnonzero(infos["_episode"]).tolist()
                found |= {
                    row: (row, float(episode["r"][row]), int(episode["l"][row])) for row in rows
                }
        return list(found.values())
