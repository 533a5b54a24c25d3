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
from typing import Any

from vecconn.core import archive
from vecconn.core.system import require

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

    def load(self) -> Any:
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

    def log(self, result: Any) -> bool:
        """Write the latest metrics. Returns whether they were this command's first."""
        first, latest = self._metrics is None, result.history[-1]
        if first:
            if self._new:
                self._claim()
            record = {"env": self.env, "env_kwargs": self.env_kwargs, "vecconn": version("vecconn")}
            with archive.replacing(self.path / SETTINGS) as file:
                file.write(
                    json.dumps(record | dataclasses.asdict(result.settings), indent=2).encode()
                )
            # From the checkpoint's history: a crash may have left rows that it does not have.
            self._metrics = (self.path / METRICS).open(
                "w", newline="", buffering=1, encoding="utf-8"
            )
            self._writer = csv.DictWriter(self._metrics, latest)
            self._writer.writeheader()
            self._writer.writerows(result.history[:-1])
            self._events = self._events_class and self._events_class(str(self.path))
        self._writer.writerow(latest)
        for key, value in latest.items() if self._events else ():
            if not math.isnan(value):
                self._events.add_scalar(key, value, latest["steps"])
        return first

    def save(self, result: Any) -> None:
        result.save(self.path / CHECKPOINT)

    def draw(self, result: Any) -> None:
        from matplotlib.figure import Figure

        figure = Figure((7, 4), layout="constrained")
        result.plot(axes=figure.subplots()).set_title(self.env, parse_math=False)
        figure.savefig(self.path / CURVE, dpi=120)

    def close(self) -> None:
        for each in filter(None, (self._metrics, self._events)):
            each.close()
