"""A sweep: every seed of every configuration, or of the best one that a search finds."""

import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from vecconn.core import archive
from vecconn.core.arguments import positive_integer
from vecconn.factory.request import schola_addresses
from vecconn.factory.target import located
from vecconn.train.result import Result, load
from vecconn.train.study import grid as grids
from vecconn.train.study import runners
from vecconn.train.study.comparison import Comparison, Run, last_value
from vecconn.train.study.grid import Values
from vecconn.train.study.jobs import Job, Outcome, Plan, described, seeds_of
from vecconn.train.study.sweep_folder import PLOT, TABLE, SweepFolder, is_finished

if TYPE_CHECKING:
    import optuna


class Failure(NamedTuple):
    """`error` is a line that names it, and then its traceback."""

    configuration: dict[str, str]
    seed: int
    error: str

    def __str__(self) -> str:
        cause = self.error.partition("\n")[0]
        return f"Seed {self.seed} of {grids.label_of(self.configuration)} failed: {cause}"


@dataclasses.dataclass(repr=False)
class Sweep(Comparison):
    """A `Comparison` of the runs that finished.

    Attributes:
        folder: Where they are.
        failures: The others. Each has its `configuration`, `seed` and `error`.
        study: After a search, Optuna's study of the trials.
    """

    folder: Path
    failures: list[Failure]
    study: "optuna.Study | None"
    _plan: Plan
    _values: list[Values]

    @cached_property
    def results(self) -> list[Result]:
        """One for each of `runs`."""
        return [self._load(run) for run in self.runs]

    def _load(self, run: Run) -> Result:
        return load(run.folder, self._plan.module(run.seed))

    def _best_runs(self) -> list[Run]:
        scored = [each for each in self.summaries() if each.seeds]
        if not scored:
            raise ValueError("No run has a score. See `failures`, or raise `total_steps`.")
        best = max(scored, key=lambda each: each.centre).configuration
        return [run for run in self.runs if run.configuration == best]

    @property
    def best_values(self) -> Values:
        """The grid's values in the configuration with the highest mean score."""
        best = self._best_runs()[0].configuration
        return next(values for values in self._values if grids.texts_of(values) == best)

    @cached_property
    def best(self) -> Result:
        """That configuration's run with the highest score."""
        key = self._key(None, "mean")
        scores = [(last_value(run.history, key), run) for run in self._best_runs()]
        return self._load(max((x for x in scores if not math.isnan(x[0])), key=lambda x: x[0])[1])

    def __repr__(self) -> str:
        return "\n".join([self.text(), *map(str, self.failures)])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{escape(str(x))}</p>" for x in self.failures)


def sweep(
    env: Any,
    seeds: int | Sequence[int] = 10,
    grid: Mapping[str, Any] | None = None,
    out: archive.FilePath | None = None,
    *,
    trials: int | None = None,
    parallel: runners.Parallel = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_env: Any = None,
    network: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Train every seed of every configuration. Each run equals that of `ppo` with its seed.

    Args:
        env: An id, a class or a factory.
        seeds: A count, from 0, or a list.
        grid: A list of values for each setting that varies, or for `"env.NAME"`, a keyword of the
            env. With `trials`, a range `(low, high)` too.
        out: By default a new folder in `runs`. If it holds this sweep, only what is missing is run.
        trials: Search with this many single runs, and then train the best values on `seeds`.
        parallel: The runs at a time, by default one a CPU; or "ray", for a cluster's CPUs.
        env_kwargs: As in `ppo`.
        eval_env: As in `ppo`.
        network: A function that makes a torch module. It is called with torch seeded.
        progress: Whether to show a progress bar.
        **settings: The fields of `Settings` that all runs share.
    """
    env = located(env) if isinstance(env, str) else env
    plan, chosen = Plan(env, env_kwargs or {}, eval_env, network, settings), seeds_of(seeds)
    trials = None if trials is None else positive_integer("trials", trials)
    axes, shared = grids.axes_of(grid, is_search=bool(trials)), plan.identity()
    if trials:
        from vecconn.train.study.search import Search

        shared["search"] = grids.text_of({name: list(axes[name]) for name in sorted(axes)})
    configurations = grids.samples(axes) if trials else grids.combinations(axes, len(chosen))
    plan.check(axes, configurations)
    total, study = (trials + len(chosen) if trials else len(configurations) * len(chosen)), None
    with (
        runners.opened(1 if schola_addresses(env) else parallel) as workers,
        SweepFolder(_new_folder(env) if out is None else Path(out).absolute(), shared) as folder,
        tqdm(desc=folder.path.name, total=total, unit=" runs", disable=not progress) as bar,
    ):
        tally = _Tally(folder, workers, bar.update)
        if trials:
            search = Search(axes, folder, chosen)
            bar.update(sum(record["number"] < trials for record in folder.trials))
            tally.run(search.jobs(plan, trials), search.record)
            configurations, study = [search.best()], search.study
        jobs = [
            Job(plan, values, seed, folder.add(values) / f"seed-{seed}")
            for values in configurations
            for seed in chosen
        ]
        folder.save()
        tally.run(tally.missing(jobs))
        finished = (job for job in jobs if is_finished(job.folder))
        runs = [Run.read(job.folder, grids.texts_of(job.values)) for job in finished]
        found = Sweep(runs, folder.path, tally.failures, study, plan, configurations)
        found.write_table(folder.path / TABLE)
        found.figure().savefig(folder.path / PLOT, dpi=120)
    return found


def _new_folder(env: object) -> Path:
    name = env.rpartition(".py:")[2] if isinstance(env, str) else getattr(env, "__name__", "env")
    stem = re.sub(r"[^\w-]+", "_", name)
    paths = (Path("runs", f"{stem}-sweep-{number}").absolute() for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


class _Tally:
    """Runs jobs, and takes in how each has ended."""

    def __init__(
        self, folder: SweepFolder, workers: list[runners.Runner], advance: Callable[[], object]
    ) -> None:
        self._folder, self._workers, self._advance = folder, workers, advance
        self.failures: list[Failure] = []

    def missing(self, jobs: Sequence[Job]) -> Iterator[Job]:
        for job in jobs:
            try:
                if is_finished(job.folder):
                    self._advance()
                    continue
                self._folder.clear(job.folder)
            except FileExistsError as error:  # Somebody is training there.
                self._finished(job, Outcome(described(error)))
            else:
                yield job

    def run(self, jobs: Iterator[Job], then: Callable[[Job, Outcome], None] | None = None) -> None:
        def finished(job: Job, outcome: Outcome) -> None:
            self._finished(job, outcome)
            if then is not None:
                then(job, outcome)

        runners.run_all(self._workers, jobs, finished)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        self._folder.receive(job.folder, outcome.files)
        if outcome.error is not None:
            self.failures.append(Failure(grids.texts_of(job.values), job.seed, outcome.error))
            tqdm.write(str(self.failures[-1]), sys.stderr)
        self._advance()
