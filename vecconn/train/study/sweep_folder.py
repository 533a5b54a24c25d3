"""The folder of a sweep: what it was asked, and which of its runs are finished."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from vecconn.core import archive
from vecconn.train import checkpoints
from vecconn.train.run_folder import CURVE, LOCK, METRICS, SETTINGS, NamedEnv, RunFolder
from vecconn.train.study import grid

MANIFEST, TABLE, PLOT, TRIALS = "sweep.json", "table.csv", "curves.png", "trials"
_VERSION = 1
_RUN_FILES = (SETTINGS, METRICS, CURVE, checkpoints.BEST, checkpoints.CHECKPOINT)


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        found: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
        is_newer = found["version"] > _VERSION
        dict(found["shared"]), dict(found["configurations"]), list(found["trials"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / MANIFEST} is damaged ({error!r}). Use another copy.") from None
    if is_newer:
        raise ValueError(f"{path} is from a newer vecconn. Upgrade vecconn.")
    return found


def is_finished(run: Path) -> bool:
    if not (run / checkpoints.CHECKPOINT).is_file():
        return False
    return bool(checkpoints.read_header(run / checkpoints.CHECKPOINT).get("has_finished"))


class SweepFolder:
    """It is locked while it is open.

    Attributes:
        trials: A search's finished ones, as `search` records them.
    """

    def __init__(self, path: Path, shared: dict[str, str]) -> None:
        self.path, self._shared = path, shared
        self._configurations: dict[str, Mapping[str, str]] = {}
        self.trials: list[dict[str, Any]] = []
        self._lock = filelock.FileLock(path / LOCK)

    def __enter__(self) -> Self:
        path = self.path
        if not (path / MANIFEST).exists() and any(x.name != LOCK for x in path.glob("*")):
            raise FileExistsError(f"{path} has files, and is no sweep. Choose another folder.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"Another sweep is running in {path}. Wait for it.") from None
        try:
            if (path / MANIFEST).exists():
                self._take_over(read_manifest(path))
            self.save()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _take_over(self, manifest: dict[str, Any]) -> None:
        before, now = manifest["shared"], self._shared
        for name in sorted({*before, *now}):
            if before.get(name) != now.get(name):
                raise FileExistsError(
                    f"{self.path} holds another sweep: its {name} was {before.get(name)}, and is "
                    f"now {now.get(name)}. Choose another folder."
                )
        self._configurations, self.trials = manifest["configurations"], manifest["trials"]

    def save(self) -> None:
        manifest = {"format": "vecconn sweep", "version": _VERSION, "shared": self._shared}
        manifest |= {"configurations": self._configurations, "trials": self.trials}
        with archive.replacing(self.path / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=2).encode())

    def add(self, values: grid.Values) -> Path:
        """The folder of a configuration's runs. `save` records it."""
        texts = grid.texts_of(values)
        self._configurations[name := grid.folder_name(texts)] = texts
        return self.path / name

    def clear(self, run: Path) -> None:
        """A stopped run starts afresh, since one that is resumed would play other episodes."""
        if not run.exists():
            return
        folder = RunFolder(run, NamedEnv(None, []), new=False)
        folder.lock()
        for name in _RUN_FILES:
            (run / name).unlink(missing_ok=True)
        for partial in run.glob(".*.partial"):
            partial.unlink()
        folder.close()

    def receive(self, run: Path, files: Mapping[str, bytes]) -> None:
        """The checkpoint comes last, since it tells that the run is finished."""
        for name in _RUN_FILES:
            if name in files:
                run.mkdir(parents=True, exist_ok=True)
                with archive.replacing(run / name) as file:
                    file.write(files[name])
