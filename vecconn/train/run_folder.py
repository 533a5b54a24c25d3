"""The folder of one training run."""

import ast
import contextlib
import csv
import dataclasses
import enum
import itertools
import json
import math
import re
import sys
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import filelock
import numpy as np

from vecconn.core import archive
from vecconn.core.system import require
from vecconn.factory.target import located
from vecconn.train import checkpoints
from vecconn.train.checkpoints import BEST, CHECKPOINT
from vecconn.train.result import Result

LOCK, SETTINGS, METRICS, CURVE = ".lock", "settings.json", "metrics.csv", "curve.png"
_SAVE_SECONDS = 30


class NamedEnv(NamedTuple):
    """An env as a command would be given it.

    Attributes:
        env: None if only the program that trained on it can make it.
        env_kwargs: `NAME=VALUE`, which keeps tuples apart from lists.
    """

    env: str | None
    env_kwargs: list[str]


def named(env: object, keywords: Mapping[str, object]) -> NamedEnv:
    values = {name: plain(value) for name, value in keywords.items()}
    if not all(map(_is_literal, values.values())):
        return NamedEnv(None, [])
    pairs = [f"{name}={value!r}" for name, value in values.items()]
    if isinstance(env, str):
        return NamedEnv(located(env), pairs)
    module, name = getattr(env, "__module__", ""), getattr(env, "__name__", "")
    # To import a script would be to run it again.
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is env
    return NamedEnv(f"{module}:{name}" if is_importable else None, pairs)


def plain(value: object) -> object:
    """Python's own form of a NumPy number, or of a mode."""
    if isinstance(value, np.generic):
        return value.item()
    return value.value if isinstance(value, enum.Enum) and isinstance(value.value, str) else value


def _is_literal(value: object) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def as_cells(texts: Iterable[str]) -> list[str]:
    """So that a spreadsheet takes none for a formula."""
    return [f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text for text in texts]


class RunFolder:
    """Made when the first results come, so that a mistyped command leaves nothing behind.

    With no `path`, it is a new one in `runs`.
    """

    def __init__(self, path: Path | None, source: NamedEnv, new: bool = True) -> None:
        if new and path is not None and _has_files(path):
            raise FileExistsError(f"{path} is not empty. Choose another folder, or resume its run.")
        self.path, self._is_numbered = path or Path("runs"), path is None
        self.source, self._new = source, new
        self._metrics: TextIO | None = None
        self._events: Any = None
        self._events_class: Any = None
        self._lock: filelock.BaseFileLock | None = None
        self._saved, self._saved_best = -math.inf, 0

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        path = path.parent if path.name in (CHECKPOINT, BEST) else path
        found = read_settings(path)
        return cls(path, NamedEnv(found["env"], found["env_kwargs"]), new=False)

    @classmethod
    def for_run(cls, path: Path, source: NamedEnv, resumed: Result | None) -> "RunFolder":
        """A folder that has files must hold the past of the run that is resumed."""
        if resumed is None or not (path / CHECKPOINT).is_file():
            return cls(path, source)
        (folder := cls(path, source, new=False)).lock()
        stored = checkpoints.read_header(path / CHECKPOINT)["history"]
        clocks = [[row["seconds"] for row in each] for each in (stored, resumed.history)]
        if clocks[0] != clocks[1][: len(stored)]:
            folder.close()
            raise FileExistsError(
                f"{path} holds another run, or more of this one. Choose another folder."
            )
        return folder

    @property
    def env(self) -> str:
        if self.source.env is None:
            raise ValueError(
                f"{self.path} was trained from Python, on an env that a command cannot make. In "
                f"that program, use `vecconn.train.load({str(self.path)!r})`."
            )
        return self.source.env

    def lock(self) -> None:
        """Until `close`, or until this process ends, no other may train here."""
        self._lock = filelock.FileLock(self.path / LOCK)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"Another process is training in {self.path}. Wait for it, or stop it first."
            ) from None

    def use_tensorboard(self) -> None:
        self._events_class = require("tensorboardX", "tensorboard").SummaryWriter

    def _claim(self) -> None:
        """Creating a folder or file that must not exist yet is atomic, so two runs never share."""
        if not self._is_numbered:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / SETTINGS).touch(exist_ok=False)
            return
        name = re.sub(r"[^\w-]+", "_", self.env.rpartition(".py:")[2])
        for number in itertools.count(1):
            self.path = Path("runs", f"{name}-{number}")
            with contextlib.suppress(FileExistsError):
                self.path.mkdir(parents=True)
                return

    def log(self, result: Result) -> None:
        """Write the latest metrics, and whichever checkpoint is due."""
        is_first, latest = self._metrics is None, result.history[-1]
        if is_first:
            if self._new:
                self._claim()
                self.lock()
            self._events = self._events_class and self._events_class(str(self.path))
        if is_first or not latest.keys() <= set(self._writer.fieldnames):
            self._start_metrics(result.history)
        self._writer.writerow(latest)
        for key, value in latest.items() if self._events else ():
            if not math.isnan(value):
                self._events.add_scalar(key, value, latest["steps"])
        try:
            self._save_best(result)
            if time.monotonic() - self._saved > _SAVE_SECONDS:
                self._save(result)
        except archive.FileInUseError as error:  # Somebody is looking at it. The next save may do.
            print(error, file=sys.stderr)

    def _start_metrics(self, history: list[dict[str, float]]) -> None:
        """From the history: a crash may have left rows that it lacks, and an info may come late."""
        if self._metrics is not None:
            self._metrics.close()
        keys = list(dict.fromkeys(key for row in history for key in row))
        self._metrics = (self.path / METRICS).open("w", newline="", buffering=1, encoding="utf-8")
        csv.writer(self._metrics).writerow(as_cells(keys))  # One may start with an agent's name.
        self._writer = csv.DictWriter(self._metrics, keys)
        self._writer.writerows(history[:-1])

    def _save(self, result: Result) -> None:
        self._saved = time.monotonic()
        record = self.source._asdict() | {"vecconn": version("vecconn")}
        with archive.replacing(self.path / SETTINGS) as file:
            file.write(json.dumps(record | dataclasses.asdict(result.settings), indent=2).encode())
        result.save(self.path / CHECKPOINT)

    def _save_best(self, result: Result) -> None:
        if result.best is not None and result.best.steps != self._saved_best:
            self._saved_best = result.best.steps
            result.best.save(self.path / BEST)

    def finish(self, result: Result) -> None:
        """Save and draw, if anything was logged."""
        if self._metrics is None:
            return
        from matplotlib.figure import Figure

        self._save(result)
        figure = Figure((7, 4))
        figure.subplots_adjust(0.11, 0.12, 0.95, 0.92)  # An automatic layout draws it all twice.
        result.plot(axes=figure.subplots()).set_title(self.source.env or "", parse_math=False)
        figure.savefig(self.path / CURVE, dpi=120)

    def close(self) -> None:
        for each in filter(None, (self._metrics, self._events)):
            each.close()
        self._metrics = self._events = None
        if self._lock is not None:
            self._lock.release()


def _has_files(path: Path) -> bool:
    return path.exists() and any(each.name != LOCK for each in path.iterdir())


def read_settings(path: Path) -> dict[str, Any]:
    if not (path / SETTINGS).is_file():
        raise FileNotFoundError(
            f"{path} has no {SETTINGS}. Name a folder that `vecconn train` wrote."
        )
    try:
        found: dict[str, Any] = json.loads((path / SETTINGS).read_bytes())
        env = None if found["env"] is None else str(found["env"])
        return found | NamedEnv(env, list(found["env_kwargs"]))._asdict()
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path / SETTINGS} is damaged ({error!r}). It needs `env` and `env_kwargs`."
        ) from None
