"""A saved batch of compiled envs."""

import dataclasses
from typing import Any

import numpy as np

from vecconn.core import archive

VERSION = 2


@dataclasses.dataclass(frozen=True, repr=False)
class Snapshot:
    """Fields, options, random streams, episode clocks and the last results of a batch."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def save(self, path: archive.FilePath) -> None:
        """Write a versioned file that holds no pickle. An older file is replaced atomically."""
        archive.write(path, "snapshot", VERSION, self.header, self.arrays)

    @classmethod
    def load(cls, path: archive.FilePath) -> "Snapshot":
        """Read what `save` wrote."""
        return cls(*archive.read(path, "snapshot", VERSION))

    def __repr__(self) -> str:
        return f"Snapshot({self.header['num_envs']} x {self.header['environment']})"
