"""One run of a sweep, as a worker gets it."""

import copy
import dataclasses
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import VectorEnv

from vecconn.connector.manual import ManualConnector
from vecconn.core.seeding import check_seed
from vecconn.core.system import require
from vecconn.factory.request import schola_addresses
from vecconn.train.algorithm import completed_settings, ppo
from vecconn.train.result import Result
from vecconn.train.settings import Settings
from vecconn.train.study import grid
from vecconn.train.study.grid import ENV, MOST_RUNS, Values


@dataclasses.dataclass(frozen=True)
class Plan:
    """What all the runs share: the arguments of `ppo`."""

    env: Any
    env_kwargs: dict[str, Any]
    eval_env: Any
    network: Any
    settings: dict[str, Any]

    def varied(self, values: Values) -> "Plan":
        own = {n.removeprefix(ENV): value for n, value in values.items() if n.startswith(ENV)}
        settings = {name: value for name, value in values.items() if not name.startswith(ENV)}
        return dataclasses.replace(
            self, env_kwargs=self.env_kwargs | own, settings=self.settings | settings
        )

    def identity(self) -> dict[str, str]:
        """All that decides a run's result, but for its seed and the grid."""
        keywords = {f"{ENV}{name}": value for name, value in self.env_kwargs.items()}
        given = {"env": self.env, "eval_env": self.eval_env, "network": self.network}
        checked = vars(Settings.from_keywords(self.settings))  # So that 1e6 is 1000000.
        given |= {name: checked[name] for name in self.settings} | keywords | {"threads": None}
        return grid.texts_of({name: value for name, value in given.items() if value is not None})

    def module(self, seed: int) -> Any:
        """A function makes one for each seed. A module is copied, first weights and all."""
        if self.network is None:
            return None
        torch = require("torch", "torch")
        if isinstance(self.network, torch.nn.Module | dict):
            return copy.deepcopy(self.network)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return self.network()

    def check(self, names: Iterable[str], variations: Iterable[Values]) -> None:
        """Raise what the start of any run would."""
        if isinstance(self.env, ManualConnector | VectorEnv):
            raise TypeError("Each run makes its own envs. Give an id, a class or a factory.")
        for name in {*names, *self.settings} & {"seed"} | set(names) & self.identity().keys():
            cause = "Give `seeds`" if name == "seed" else "It is in the grid, and given once more"
            raise ValueError(f"A sweep cannot take `{name}` there. {cause}.")
        for values in variations:
            plan = self.varied(values)
            try:
                settings = Settings.from_keywords(plan.settings)
                if not schola_addresses(plan.env):  # A server takes one client at a time.
                    completed_settings(plan.env, plan.env_kwargs, plan.module(0), settings)
            except Exception as error:
                if values:
                    label = grid.label_of(grid.texts_of(values))
                    error.add_note(f"No run has started. This is with {label}.")
                raise


def seeds_of(seeds: int | Sequence[int]) -> list[int]:
    given = range(int(seeds)) if isinstance(seeds, int | np.integer) else seeds
    if not isinstance(given, range | list | tuple | np.ndarray) or not 0 < len(given) <= MOST_RUNS:
        raise ValueError(
            f"`seeds` must be a count or a list, of 1 to {MOST_RUNS:,}, got {seeds!r}."
        )
    found = [check_seed(seed) for seed in given]
    if len(set(found)) < len(found):
        raise ValueError(f"`seeds` repeats a seed: {found}. List each one once.")
    return found


class Watcher(Protocol):
    """A callback of `ppo`. It goes to the worker, and comes back with what it has noted."""

    def __call__(self, result: Result) -> bool: ...


class Job(NamedTuple):
    plan: Plan
    values: Values
    seed: int
    folder: Path
    watcher: Watcher | None = None


class Outcome(NamedTuple):
    """`files` are those of the run's folder, if it was written on another machine."""

    error: str | None = None
    watcher: Watcher | None = None
    files: Mapping[str, bytes] = {}


def described(error: BaseException) -> str:
    """One line, and then the traceback. Not every exception can be pickled."""
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return "\n".join([cause, "".join(traceback.format_exception(error))])


def run(job: Job) -> Outcome:
    plan = job.plan.varied(job.values)
    settings: dict[str, Any] = {"threads": 1} | plan.settings | {"seed": job.seed}
    try:
        ppo(
            plan.env,
            env_kwargs=plan.env_kwargs,
            eval_env=plan.eval_env,
            network=plan.module(job.seed),
            callback=job.watcher,
            out=job.folder,
            **settings,
        )
    except Exception as error:
        return Outcome(described(error))
    return Outcome(None, job.watcher)
