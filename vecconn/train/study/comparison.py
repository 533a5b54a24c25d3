"""Runs that differ only by their seeds, taken together: a table, and curves with intervals."""

import base64
import csv
import dataclasses
import io
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vecconn.core import archive
from vecconn.core.arguments import unknown_name
from vecconn.core.html import grid_html
from vecconn.core.system import require
from vecconn.train import checkpoints
from vecconn.train.checkpoints import BEST, CHECKPOINT
from vecconn.train.result import curve_of, label_axes
from vecconn.train.run_folder import SETTINGS, as_cells, read_settings
from vecconn.train.study import grid
from vecconn.train.study.statistics import Statistic, check_statistic, estimate
from vecconn.train.study.sweep_folder import MANIFEST, is_finished, read_manifest

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

History = list[dict[str, float]]
_MOST_POINTS = 200
# These do not make a run another experiment.
_INCIDENTAL = ("seed", "threads")


class Run(NamedTuple):
    """`configuration` is what sets it apart from other runs, as text."""

    configuration: dict[str, str]
    seed: int
    folder: Path
    history: History

    @classmethod
    def read(cls, folder: Path, configuration: dict[str, str]) -> "Run":
        header = checkpoints.read_header(folder / CHECKPOINT)
        return cls(configuration, header["settings"]["seed"], folder, header["history"])


class Summary(NamedTuple):
    """A row of the table. `seeds` counts those that have a score."""

    configuration: dict[str, str]
    seeds: int
    centre: float
    low: float
    high: float


def default_key(histories: Sequence[History]) -> str:
    has_scores = all(any("eval_return" in row for row in each) for each in histories)
    return "eval_return" if has_scores else "episode_return"


def last_value(history: History, key: str) -> float:
    values = curve_of(history, key)[1]
    return float(values[-1]) if len(values) else math.nan


@dataclasses.dataclass(repr=False)
class Comparison:
    """Some runs. A score is the last value of a key of the history.

    By default that is `eval_return` if every run has it, and else `episode_return`. A `statistic`
    is "mean", or "iqm" for the mean of the middle half. Intervals are 95% bootstrap ones.

    Attributes:
        runs: Each has its `configuration`, `seed`, `folder` and `history`.
    """

    runs: list[Run]

    def _groups(self) -> dict[str, list[Run]]:
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            groups.setdefault(grid.label_of(run.configuration), []).append(run)
        return groups

    def _key(self, key: str | None, statistic: Statistic) -> str:
        check_statistic(statistic)
        known = dict.fromkeys(name for run in self.runs for row in run.history for name in row)
        if key is not None and key not in known:
            raise ValueError(unknown_name("key of the history", key, list(known)))
        return key or default_key([run.history for run in self.runs])

    def summaries(self, key: str | None = None, statistic: Statistic = "mean") -> list[Summary]:
        """The rows of `table`, with no need of pandas."""
        key, found = self._key(key, statistic), []
        for runs in self._groups().values():
            scores = np.array([last_value(run.history, key) for run in runs])
            scores, figures = scores[~np.isnan(scores)], [math.nan] * 3
            if len(scores):
                figures = [float(each[0]) for each in estimate(scores[None], statistic)]
            found.append(Summary(runs[0].configuration, len(scores), *figures))
        return found

    def _rows(self, key: str | None, statistic: Statistic) -> list[list[Any]]:
        """With the heading first."""
        names = list(dict.fromkeys(name for run in self.runs for name in run.configuration))
        rows: list[list[Any]] = [[*names, "seeds", statistic, "low", "high"]]
        for configuration, *figures in self.summaries(key, statistic):
            rows.append([*(configuration.get(name, "") for name in names), *figures])
        return rows

    def table(self, key: str | None = None, statistic: Statistic = "mean") -> "pandas.DataFrame":
        """A row for each configuration: its seeds, their statistic, and its interval."""
        heading, *rows = self._rows(key, statistic)
        values = [[grid.value_of(x) if isinstance(x, str) else x for x in row] for row in rows]
        return require("pandas", "study").DataFrame(values, columns=heading)

    def write_table(
        self, path: archive.FilePath, key: str | None = None, statistic: Statistic = "mean"
    ) -> None:
        """As a CSV file."""
        text = io.StringIO()
        for row in self._rows(key, statistic):
            values = (grid.value_of(x) if isinstance(x, str) else x for x in row)
            csv.writer(text).writerow(
                x if isinstance(x, int | float) else as_cells([str(x)])[0] for x in values
            )
        with archive.replacing(path) as file:
            file.write(text.getvalue().encode())

    def _cells(self, key: str | None, statistic: Statistic) -> list[list[str]]:
        rows = self._rows(key, statistic)
        return [[f"{x:.5g}" if isinstance(x, float) else str(x) for x in row] for row in rows]

    def text(self, key: str | None = None, statistic: Statistic = "mean") -> str:
        """The table, for a terminal."""
        cells = self._cells(key, statistic)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in cells)
        return "\n".join([self._title(self._key(key, statistic)), *lines])

    def _title(self, key: str) -> str:
        title = f"The last {key} of {len(self.runs)} runs, with 95% intervals."
        if missing := sum(math.isnan(last_value(run.history, key)) for run in self.runs):
            return f"{title} {missing} have none, and are left out: train longer, or evaluate."
        return title

    def plot(
        self, key: str | None = None, statistic: Statistic = "mean", axes: "Axes | None" = None
    ) -> "Axes":
        """Draw each configuration's curve and interval, over the steps that all its runs have."""
        key = self._key(key, statistic)
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
        lines, labels = [], []
        for label, runs in self._groups().items():
            curves = [curve for run in runs if (curve := curve_of(run.history, key)).size]
            if not curves:
                continue
            steps = _shared_steps(curves)
            found = estimate(np.transpose([np.interp(steps, *each) for each in curves]), statistic)
            (line,) = axes.plot(steps, found.centre, marker="o" if len(steps) == 1 else "")
            axes.fill_between(steps, found.low, found.high, color=line.get_color(), alpha=0.2, lw=0)
            lines.append(line)
            labels.append(f" {label} ({len(curves)})")  # A leading _ would hide it.
        for text in axes.legend(lines, labels, fontsize="small").get_texts() if lines else ():
            text.set_parse_math(False)
        label_axes(axes, key)
        return axes

    def figure(self, key: str | None = None, statistic: Statistic = "mean") -> "Figure":
        """The plot, with no window."""
        from matplotlib.figure import Figure

        figure = Figure((7, 4), layout="constrained")
        self.plot(key, statistic, figure.subplots())
        return figure

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        self.figure().savefig(picture := io.BytesIO(), format="png", dpi=90)
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        table = grid_html(self._title(self._key(None, "mean")), self._cells(None, "mean"))
        return f'{table}<img alt="Learning curves" src="{source}">'


def _shared_steps(curves: Sequence[np.ndarray]) -> np.ndarray:
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    steps = np.unique(np.concatenate([steps for steps, _ in curves]))
    steps = steps[(steps >= first) & (steps <= last)]
    return steps if len(steps) <= _MOST_POINTS else np.linspace(first, last, _MOST_POINTS)


def compare(*folders: archive.FilePath) -> Comparison:
    """Read runs, sweeps, or folders of them. Runs that differ only by their seeds go together."""
    found: dict[Path, dict[str, str]] = {}
    for folder in map(Path, folders):
        runs = {path.resolve(): described for path, described in _runs_in(folder)}
        if not runs:
            raise FileNotFoundError(f"There is no run in {folder}. Name a run or a sweep.")
        found |= runs
    if not found:
        raise ValueError("Name at least one folder.")
    names = dict.fromkeys(name for each in found.values() for name in each)
    varied = [name for name in names if len({each.get(name) for each in found.values()}) > 1]
    runs_by_seed: dict[tuple[str, int], Run] = {}
    for path, each in found.items():
        run = Run.read(path, {name: each[name] for name in varied if name in each})
        first = runs_by_seed.setdefault((grid.label_of(run.configuration), run.seed), run)
        if first is not run:  # It would narrow the interval, and tell nothing new.
            print(
                f"{path} is left out: it has the settings and seed of {first.folder}.",
                file=sys.stderr,
            )
    return Comparison(list(runs_by_seed.values()))


def _runs_in(folder: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    folder = folder.parent if folder.name in (CHECKPOINT, BEST) else folder
    if (folder / MANIFEST).is_file():
        configurations = (folder / name for name in read_manifest(folder)["configurations"])
        runs = (run for each in configurations for run in sorted(each.glob("seed-*")))
        yield from ((run, _described(run)) for run in runs if is_finished(run))
    elif (folder / SETTINGS).is_file() and (folder / CHECKPOINT).is_file():
        yield folder, _described(folder)
    else:
        for inner in sorted(folder.glob("*/")):
            yield from () if inner.is_symlink() else _runs_in(inner)


def _described(run: Path) -> dict[str, str]:
    """All that may set a run apart."""
    source, header = read_settings(run), checkpoints.read_header(run / CHECKPOINT)
    settings = {
        name: value for name, value in header["settings"].items() if name not in _INCIDENTAL
    }
    if header.get("chooses_gamma"):
        settings["gamma"] = None
    found = {"env": repr(source["env"])} | grid.texts_of(settings)
    for pair in source["env_kwargs"]:
        name, _, text = pair.partition("=")
        found[grid.ENV + name.strip()] = repr(grid.value_of(text.strip()))
    sweep = run.resolve().parent.parent
    if (sweep / MANIFEST).is_file():  # It has the values that a command could not be given.
        manifest = read_manifest(sweep)
        own = manifest["shared"] | manifest["configurations"].get(run.resolve().parent.name, {})
        is_unnamed = source["env"] is None
        found |= {name: own[name] for name in own if is_unnamed and name.startswith("env")}
    return found
