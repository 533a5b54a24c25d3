"""Tells the entries that Unreal has just written from those that are left over.

Unreal keeps one entry an agent, and does not clear them at a same-step reset. A StateTree level
lists all of its agents in a reset, but then writes only the active ones. So the first step of an
episode may leave an agent out, or repeat how that agent ended the episode before.
"""

from typing import NamedTuple

import numpy as np

from vecconn.schola.codec import Records


class _Ending(NamedTuple):
    entry: bytes
    was_on_first_step: bool


class Leftovers:
    """For the rows of one server."""

    def __init__(self) -> None:
        self._endings: dict[int, _Ending] = {}

    def find(self, records: Records, is_first_step: np.ndarray) -> np.ndarray:
        """A mask of the rows whose entries are left over. `is_first_step` is by row too.

        An entry is new if it differs from the agent's last ending, or if the agent really did end
        that way on a first step. And a step always writes something.
        """
        assert records.given is not None
        found = np.zeros(records.given.shape, np.bool_)
        for row, entry in records.endings.items():
            if is_first_step[row] and self._endings.get(row) == _Ending(entry, False):
                found.flat[row] = True
        found[(found == records.given).all(axis=1)] = False
        for row, entry in records.endings.items():
            is_repeated = row in self._endings and self._endings[row].entry == entry
            if not found.flat[row] and (is_first_step[row] or not is_repeated):
                self._endings[row] = _Ending(entry, bool(is_first_step[row]))
        return found.ravel()
