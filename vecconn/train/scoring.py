"""Evaluation while training, on envs of its own."""

import contextlib
import copy
import math
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from vecconn.connector.manual import ManualConnector
from vecconn.factory.request import schola_addresses
from vecconn.train.evaluation import EndlessEpisodeError, evaluate
from vecconn.train.result import Result, curve_of
from vecconn.train.settings import Settings
from vecconn.train.sources import ENVS_FOR_SCORING, connected


class Evaluator:
    def __init__(self, connector: ManualConnector, every: int) -> None:
        self._connector, self._every = connector, every

    def after_rollout(self, result: Result) -> None:
        """If an evaluation is due, add it to the last row of the history."""
        settings, row = result.settings, result.history[-1]
        before = result.history[-2]["steps"] if len(result.history) > 1 else 0
        is_last = result.steps >= (settings.total_steps or 0)
        if result.steps // self._every == before // self._every and not is_last:
            return
        earlier = (result.history, result.best.history if result.best else [])
        highest = max(curve_of(each, "eval_return")[1].max(initial=-math.inf) for each in earlier)
        row["eval_return"], row["eval_length"] = self._score(result)
        if row["eval_return"] >= highest:  # Of equals, the later has had more training.
            # The rows are shared, since copying them would take longer than all the rest.
            kept = {id(result.history): list(result.history), id(result.best): None}
            result.best = copy.deepcopy(result, kept)

    def _score(self, result: Result) -> tuple[float, float]:
        """Each evaluation has the same seeds, so that they differ only by the policy."""
        settings = result.settings
        keywords: dict[str, Any] = {"seed": settings.seed, "sample": settings.eval_sample}
        try:
            with _global_streams_kept():
                found = evaluate(result.policy, self._connector, settings.eval_episodes, **keywords)
        except EndlessEpisodeError as error:
            print(f"No score at {result.steps:,} steps. {error}", file=sys.stderr)
            return math.nan, math.nan
        return found.mean, float(found.lengths.mean())


@contextlib.contextmanager
def evaluating(
    settings: Settings, env: Any, keywords: dict[str, Any], eval_env: Any
) -> Iterator[Evaluator | None]:
    if settings.eval_every is None:
        if eval_env is not None:
            raise ValueError("`eval_env` needs `eval_every`, the steps between evaluations.")
        yield None
        return
    own = env if eval_env is None else eval_env
    if own is env and (isinstance(env, ManualConnector | VectorEnv) or schola_addresses(env)):
        raise ValueError(
            "Evaluation needs envs of its own, and no more can be made like these. Give `eval_env`."
        )
    if eval_env is not None:
        keywords = {}
    elif keywords.get("vectorization_mode") == "ray":  # Training may hold every CPU there.
        placement = ("vectorization_mode", "num_workers", "vector_kwargs")
        keywords = {name: value for name, value in keywords.items() if name not in placement}
    counts = ENVS_FOR_SCORING.at_most(settings.eval_episodes)
    with contextlib.ExitStack() as stack:
        with _global_streams_kept():
            connector = stack.enter_context(
                connected(own, None, counts, keywords, threads=settings.threads)
            )
        yield Evaluator(connector, settings.eval_every)


@contextlib.contextmanager
def _global_streams_kept() -> Iterator[None]:
    """Envs and modules may draw from these, in training too."""
    pythons, numpys = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    try:
        with torch.random.fork_rng([]) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)  # noqa: NPY002
