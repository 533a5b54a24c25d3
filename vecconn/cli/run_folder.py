"""The folder of one training run."""

import contextlib
import csv
import dataclasses
import itertools
import json
import math
import re
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from vecconn.core import archive
from vecconn.core.system import require

if TYPE_CHECKING:
    from vecconn.train import Result

_LOCK = ".lock"
SETTINGS, METRICS, CURVE, CHECKPOINT = "settings.json", "metrics.csv", "curve.png", "checkpoint.npz"


class RunFolder:
    """Made when the first results come, so that a mistyped command leaves nothing behind.

    Attributes:
        env_kwargs: As they were typed, which keeps tuples apart from lists.
    """

    def __init__(
        self, path: Path | None, env: str, env_kwargs: list[str], new: bool = True
    ) -> None:
        if new and path is not None and path.exists() and any(path.iterdir()):
            raise FileExistsError(f"{path} is not empty. Choose another --out, or --resume it.")
        self.path: Any = path
        self.env, self.env_kwargs, self._new = env, env_kwargs, new
        self._metrics: Any = None
        self._events: Any = None
        self._events_class: Any = None
        self._lock: filelock.BaseFileLock | None = None

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        path = path.parent if path.name == CHECKPOINT else path
        if not (path / SETTINGS).is_file():
            raise FileNotFoundError(
                f"{path} has no {SETTINGS}. Name a folder that `vecconn train` wrote."
            )
        try:
            found = json.loads((path / SETTINGS).read_bytes())
            return cls(path, str(found["env"]), list(found["env_kwargs"]), new=False)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path / SETTINGS} is damaged ({error!r}). It needs `env` and `env_kwargs`."
            ) from None

    def lock(self) -> None:
        """Until `close`, or until this process ends, no other may train here."""
        self._lock = filelock.FileLock(self.path / _LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"Another process is training in {self.path}. Wait for it, or stop it first."
            ) from None

    def load(self) -> "Result":
        from vecconn.train import load

        return load(self.path / CHECKPOINT)

    def use_tensorboard(self) -> None:
        self._events_class = require("tensorboardX", "tensorboard").SummaryWriter

    def _claim(self) -> None:
        """Creating a folder or file that must not exist yet is atomic, so two runs never share."""
        if self.path is not None:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / SETTINGS).touch(exist_ok=False)
            return
        name = re.sub(r"[^\w-]+", "_", self.env.rpartition(".py:")[2])
        for number in itertools.count(1):
            self.path = Path("runs", f"{name}-{number}")
            with contextlib.suppress(FileExistsError):
                self.path.mkdir(parents=True)
                return

    def log(self, result: "Result") -> bool:
        """Write the latest metrics. Returns whether they were this command's first."""
        is_first, latest = self._metrics is None, result.history[-1]
        if is_first:
            if self._new:
                self._claim()
                self.lock()
            self._write_settings(result)
            self._events = self._events_class and self._events_class(str(self.path))
        if is_first or not latest.keys() <= set(self._writer.fieldnames):
            self._start_metrics(result.history)
        self._writer.writerow(latest)
        for key, value in latest.items() if self._events else ():
            if not math.isnan(value):
                self._events.add_scalar(key, value, latest["steps"])
        return is_first

    def _start_metrics(self, history: list[dict[str, float]]) -> None:
        """From the history: a crash may have left rows that it lacks, and an info may come late."""
        if self._metrics is not None:
            self._metrics.close()
        keys = list(dict.fromkeys(key for row in history for key in row))
        self._metrics = (self.path / METRICS).open("w", newline="", buffering=1, encoding="utf-8")
        self._writer = csv.DictWriter(self._metrics, keys)
        # A key may start with an agent's name, which a spreadsheet must not take for a formula.
        self._writer.writerow({key: f"'{key}" if key[:1] in "=+-@\t\r" else key for key in keys})
        self._writer.writerows(history[:-1])

    def _write_settings(self, result: "Result") -> None:
        record = {"env": self.env, "env_kwargs": self.env_kwargs, "vecconn": version("vecconn")}
        with archive.replacing(self.path / SETTINGS) as file:
            file.write(json.dumps(record | dataclasses.asdict(result.settings), indent=2).encode())

    def save(self, result: "Result") -> None:
        result.save(self.path / CHECKPOINT)
        self._write_settings(result)

    def draw(self, result: "Result") -> None:
        from matplotlib.figure import Figure

        figure = Figure((7, 4), layout="constrained")
        result.plot(axes=figure.subplots()).set_title(self.env, parse_math=False)
        figure.savefig(self.path / CURVE, dpi=120)

    def close(self) -> None:
        for each in filter(None, (self._metrics, self._events)):
            each.close()
        if self._lock is not None:
            self._lock.release()
