"""Optuna proposes settings, and stops the trials that fall behind."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from vecconn.core.system import require
from vecconn.train.result import Result
from vecconn.train.study.comparison import last_value
from vecconn.train.study.grid import Axis, Range, Values
from vecconn.train.study.jobs import Job, Outcome, Plan
from vecconn.train.study.sweep_folder import TRIALS, SweepFolder

if TYPE_CHECKING:
    import optuna
else:
    optuna = require("optuna", "study")

# A trial reports at each tenth of its steps, and may be stopped from the third on.
_REPORTS, _FIRST_PRUNED, _UNPRUNED_TRIALS = 10, 3, 4
_FIRST_TRIAL_SEED = 1_000_000
State = optuna.trial.TrialState


class _Pruning:
    """A `Watcher`. It has its own copy of the study, as that was when the trial began."""

    def __init__(self, trial: "optuna.Trial") -> None:
        self._trial: optuna.Trial | None = copy.deepcopy(trial)
        self.reports: dict[int, float] = {}
        self.is_pruned = False

    def __call__(self, result: Result) -> bool:
        assert self._trial is not None
        tenth = min(result.steps * _REPORTS // (result.settings.total_steps or 1), _REPORTS)
        key = "eval_return" if result.settings.eval_every else "episode_return"
        if tenth not in self.reports and math.isfinite(
            score := result.history[-1].get(key, math.nan)
        ):
            self.reports[tenth] = score
            self._trial.report(score, tenth)
            self.is_pruned = tenth < _REPORTS and self._trial.should_prune()
        if result.has_finished:
            self.reports[_REPORTS] = last_value(result.history, key)
        if self.is_pruned or result.has_finished:
            self._trial = None  # It need not travel back.
        return not self.is_pruned


def _distribution(axis: Axis) -> "optuna.distributions.BaseDistribution":
    kinds = optuna.distributions
    if not isinstance(axis, Range):
        return kinds.CategoricalDistribution(list(axis))
    if axis.is_whole:
        return kinds.IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return kinds.FloatDistribution(axis.low, axis.high, log=axis.is_log)


class Search:
    """The folder keeps each finished trial, so a search that was stopped goes on from those."""

    def __init__(self, axes: Mapping[str, Axis], folder: SweepFolder, seeds: list[int]) -> None:
        self._axes, self._folder, self._seeds = axes, folder, set(seeds)
        self._distributions = {name: _distribution(axis) for name, axis in axes.items()}
        self._running: dict[int, tuple[int, optuna.Trial]] = {}
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=len(folder.trials)),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED),
        )
        optuna.logging.set_verbosity(level)
        for record in folder.trials:
            self.study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState[record["state"]],
                    value=record["score"],
                    params=record["parameters"],
                    distributions=self._distributions,
                    intermediate_values=dict(record["reports"]),
                )
            )

    def _values(self, parameters: Mapping[str, object]) -> Values:
        return {
            name: parameters[name] if isinstance(axis, Range) else axis[str(parameters[name])]
            for name, axis in self._axes.items()
        }

    def jobs(self, plan: Plan, trials: int) -> Iterator[Job]:
        """Each has a seed of its own, which is none of those that confirm the best."""
        done = {record["number"] for record in self._folder.trials}
        seeds = (seed for seed in range(_FIRST_TRIAL_SEED, 2**31) if seed not in self._seeds)
        for number, seed in zip(range(trials), seeds, strict=False):
            if number not in done:
                trial = self.study.ask(self._distributions)
                self._running[seed] = number, trial
                self._folder.clear(path := self._folder.path / TRIALS / f"trial-{number}")
                yield Job(plan, self._values(trial.params), seed, path, _Pruning(trial))

    def record(self, job: Job, outcome: Outcome) -> None:
        (number, trial), watcher = self._running.pop(job.seed), outcome.watcher
        state, score, reports = State.FAIL, None, {}
        if isinstance(watcher, _Pruning):
            reports = {at: each for at, each in watcher.reports.items() if math.isfinite(each)}
            if watcher.is_pruned:
                state = State.PRUNED
            elif _REPORTS in reports:
                state, score = State.COMPLETE, reports[_REPORTS]
        for tenth, each in reports.items():
            trial.report(each, tenth)
        self.study.tell(trial, score, state)
        record = {"number": number, "state": state.name, "score": score}
        self._folder.trials.append(
            record | {"parameters": trial.params, "reports": [*reports.items()]}
        )
        self._folder.save()

    def best(self) -> Values:
        if not self.study.get_trials(False, [State.COMPLETE]):
            raise RuntimeError(
                "No trial has a score. If none failed, no episode ended: raise `total_steps`."
            )
        return self._values(self.study.best_params)
