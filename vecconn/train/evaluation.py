"""Scores and films a policy."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vecconn.connector.manual import ManualConnector
from vecconn.connector.state import TrainingState
from vecconn.core.arguments import positive_integer
from vecconn.core.spaces import copy_tree
from vecconn.factory.make import per_env_options
from vecconn.train.policy import Policies, Policy, Tree
from vecconn.train.reports import OwnTotals, info_masks, masks_after_reset, rows_of
from vecconn.train.sources import ENVS_FOR_SCORING, EnvCounts, connected, reset_independently
from vecconn.vector.pictures import Animation, tile

# An episode longer than this is taken to be endless.
PATIENCE = 200_000


class EndlessEpisodeError(RuntimeError):
    """An evaluation has given up."""

    def __str__(self) -> str:
        return (
            f"An episode has not ended in {PATIENCE:,} steps. Give the env a time limit, "
            "as env_kwargs={'max_episode_steps': 1000}."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The return and length of each episode. With many agents, the mean over a world's agents."""

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """Of the mean; NaN for one episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1) / count**0.5) if count > 1 else np.nan

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean={self.mean:.5g} ± {self.standard_error:.2g}, "
            f"episodes={len(self.returns)})"
        )


class Turn(NamedTuple):
    """A step: what the policy saw, what it did, and what followed. Each holds until the next."""

    observations: Tree
    actions: Tree
    state: TrainingState


def play(
    policy: Callable[..., Any], connector: ManualConnector, seed: int, sample: bool
) -> Iterator[Turn]:
    """The first turn is the reset, and has only a state."""
    if sample and not isinstance(policy, Policy | Policies):
        raise TypeError("`sample=True` needs a trained policy. A function draws for itself.")
    # Another stream than that of a training run with this seed.
    generator, definition = np.random.default_rng([seed, 1]), connector.training_definition
    state = reset_independently(connector, int(generator.integers(2**63)))
    infos, starts = state.infos, np.ones(definition.num_rows, np.bool_)
    memory: Any = None
    yield Turn(None, None, state)
    while True:
        observations = state.observations
        if isinstance(policy, Policies):
            by_group = {
                n: starts[rows_of(definition, each)] for n, each in connector.groups.items()
            }
            given = memory, by_group, info_masks(definition, infos)
            actions, memory = policy.step(observations, *given, sample, generator)
        elif isinstance(policy, Policy):
            masks = info_masks(definition, infos).get(definition.group.name)
            actions, memory = policy.step(observations, memory, starts, masks, sample, generator)
        else:
            actions = policy(copy_tree(observations))
        state = connector.step(actions)
        infos, starts = state.infos, state.terminated | state.truncated | ~state.active
        yield Turn(observations, actions, state)
        if connector.autoreset_mode is AutoresetMode.DISABLED and len(state.completed_ids):
            state = connector.reset(env_ids=state.completed_ids)
            infos = masks_after_reset(infos, state.infos)


def shares_of(episodes: int, num_envs: int) -> np.ndarray:
    """How many each env plays. Taking the first to finish would favour short ones."""
    return np.diff(-(-episodes * np.arange(num_envs + 1) // num_envs))


def evaluate(
    policy: Callable[..., Any],
    env: Any,
    episodes: int = 100,
    *,
    num_envs: int | None = None,
    seed: int = 0,
    sample: bool = False,
    env_kwargs: dict[str, Any] | None = None,
) -> Evaluation:
    """Play whole episodes with any function from a batch of observations to actions.

    Each env plays a fixed share of them. Taking the first to finish would favour short ones.
    `env` is whatever `ppo` takes. A trained policy keeps its own memory and masks. It takes its
    likeliest actions, or with `sample` draws them as in training.
    """
    episodes = positive_integer("episodes", episodes)
    counts = ENVS_FOR_SCORING.at_most(episodes)
    with connected(env, num_envs, counts, env_kwargs or {}) as connector:
        size, agents = connector.num_envs, connector.training_definition.num_agents
        quotas = shares_of(episodes, size)
        turns, own = play(policy, connector, seed, sample), OwnTotals(connector)
        next(turns)
        scores: list[list[Any]] = [[] for _ in range(size)]
        partial: list[list[Any]] = [[] for _ in range(size)]
        missing, waited, reported = episodes, 0, own.reported
        while missing:
            state = next(turns).state
            totals = own.read(state.infos, state.final_infos) if len(state.done_rows) else []
            if own.reported and not reported:  # What was counted so far were not whole episodes.
                scores, partial = [[] for _ in range(size)], [[] for _ in range(size)]
                missing, reported = episodes, True
            if not reported:
                totals = [
                    (r, state.episode_returns[r], state.episode_lengths[r]) for r in state.done_rows
                ]
            for env_id in state.restarted_ids:
                partial[env_id] = []
            for row, *total in totals:
                partial[row // agents].append(total)
            waited += 1
            for env_id in state.completed_ids:
                if partial[env_id] and len(scores[env_id]) < quotas[env_id]:
                    scores[env_id].append(np.mean(partial[env_id], axis=0))
                    missing, waited = missing - 1, 0
                partial[env_id] = []
            if waited > PATIENCE:
                raise EndlessEpisodeError
    return Evaluation(*np.array([score for each in scores for score in each]).T)


def record(
    policy: Callable[..., Any],
    env: Any,
    steps: int = 200,
    *,
    num_envs: int | None = None,
    seed: int = 0,
    sample: bool = False,
    env_kwargs: dict[str, Any] | None = None,
) -> Animation:
    """Film a policy, with several envs side by side if `num_envs` says so."""
    made = isinstance(env, ManualConnector | VectorEnv)
    keywords = ({} if made else {"render_mode": "rgb_array"}) | (env_kwargs or {})
    if not made:
        listed = per_env_options(env, **keywords)
        keywords |= {name: values[: num_envs or 1] for name, values in listed.items()}
    with connected(env, num_envs, EnvCounts(1, 1), keywords, compiles=False) as connector:
        turns = zip(
            range(positive_integer("steps", steps)),
            play(policy, connector, seed, sample),
            strict=False,
        )
        frames = (tile(connector.render()) for _ in turns)
        return Animation(frames, connector.backend.traits.metadata.get("render_fps", 30))
