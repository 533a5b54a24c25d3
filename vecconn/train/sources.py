"""From whatever the user calls an env to a connector that has been reset."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from vecconn.backends.protocols import Lending
from vecconn.connector.manual import ManualConnector
from vecconn.core.definition import TrainingDefinition
from vecconn.factory.make import (
    make_connector,
    may_run_compiled,
    per_env_options,
    runs_compiled,
    try_compiled,
)
from vecconn.factory.request import schola_addresses
from vecconn.vector.base import ConnectorVectorEnv

# Many envs pass their seed to `np.random.seed`, which takes 32 bits, and some add to it first.
_SEED_LIMIT = 2**31
_OURS = ("vectorization_mode", "num_workers")


class EnvCounts(NamedTuple):
    """How many envs to make if the user has not said, by how they run."""

    compiled: int
    python: int

    def at_most(self, episodes: int) -> "EnvCounts":
        return EnvCounts(min(self.compiled, episodes), min(self.python, episodes))


ENVS_FOR_SCORING = EnvCounts(compiled=1024, python=16)


@contextlib.contextmanager
def connected(
    env: Any,
    num_envs: int | None,
    defaults: EnvCounts,
    keywords: dict[str, Any],
    compiles: bool = True,
    threads: int | None = None,
) -> Iterator[ManualConnector]:
    """Closes only what it made.

    With `compiles`, Python envs are compiled if they can be. Compiled envs that are made here
    keep to `threads`.
    """
    keywords = _without_unset(keywords)
    if not isinstance(env, ManualConnector | VectorEnv):
        listed = per_env_options(env, **keywords)
        num_envs = num_envs or next(map(len, listed.values()), None)
        count = num_envs or _default_count(env, keywords, defaults)
        make = partial(make_connector, num_envs=num_envs or defaults.compiled)
        compiled = try_compiled(make, env, **keywords) if compiles else None
        with compiled or make_connector(env, count, **keywords) as connector:
            if threads and isinstance(connector.backend, Lending) and "num_workers" not in keywords:
                connector.backend.limit_threads(threads)
            yield connector
        return
    if isinstance(env, ConnectorVectorEnv):
        env = env.connector
    connector = env if isinstance(env, ManualConnector) else make_connector(env)
    if keywords or num_envs not in (None, connector.num_envs):
        extra = ", ".join(keywords) or "num_envs"
        raise ValueError(f"These {connector.num_envs} envs are already made, so leave out {extra}.")
    yield connector


def _default_count(env: Any, keywords: dict[str, Any], defaults: EnvCounts) -> int:
    if schola_addresses(env):
        return 1  # The server decides.
    return defaults.compiled if runs_compiled(env, **keywords) else defaults.python


def definition_of(env: Any, keywords: dict[str, Any]) -> TrainingDefinition | None:
    """From one env that is built for the purpose. None unless the envs may be compiled here."""
    keywords = _without_unset(keywords)
    if isinstance(env, ManualConnector | VectorEnv) or per_env_options(env, **keywords):
        return None
    if not may_run_compiled(env, **keywords):
        return None
    keywords = {name: value for name, value in keywords.items() if name not in _OURS}
    # A twin takes keywords that its original lacks.
    mode = "compiled" if runs_compiled(env, **keywords) else "sync"
    with make_connector(env, 1, mode, **keywords) as connector:
        return connector.training_definition


def _without_unset(keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in keywords.items() if value is not None or name not in _OURS
    }


def reset_independently(connector: ManualConnector, seed: int) -> Any:
    """Runs with neighbouring seeds share no env's stream, as they would with `seed + i`."""
    traits = connector.backend.traits
    limit = min(traits.seed_limit or _SEED_LIMIT, _SEED_LIMIT)
    seeds = np.random.default_rng(seed).choice(limit, connector.num_envs, replace=False).tolist()
    return connector.reset(seeds if traits.takes_seed_lists else seeds[0])
