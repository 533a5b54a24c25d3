"""A sweep, and the writing of a data set."""

import itertools
import warnings

import gymnasium
import numpy as np
import pytest
from timing import timed

import vecconn

# PPO's defaults for 256 compiled envs.
ENVS, HORIZON, EPOCHS, MINIBATCHES, STEPS = 256, 32, 4, 8, 123 * 8192


@pytest.mark.cases([("Acrobot-v1", 16)])
def test_sweep(env, size, rounds_in_turn, tmp_path):
    """The sweep's time includes the start of its processes, its run folders and its plot."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def in_turn():
        for seed in range(size):
            vecconn.train.ppo(env, seed=seed, threads=1, out=next(folders))

    contenders = {
        "vecconn": timed(lambda: vecconn.train.sweep(env, size, out=next(folders))),
        "in turn": timed(in_turn),
    }
    rounds_in_turn(contenders, size * STEPS, 3)


@pytest.mark.cases([("Acrobot-v1", 16)], ["vecconn", "JAX under vmap"])
def test_seeds_in_jax(race, env, size, contender, tmp_path):
    if contender == "vecconn":
        folders = (tmp_path / str(number) for number in itertools.count())
        race.call(lambda: vecconn.train.sweep(env, size, out=next(folders)), size * STEPS, 1)
        return
    pytest.importorskip("gymnax"), pytest.importorskip("optax")
    import jax
    from jax_ppo import make_trainer

    keys = jax.random.split(jax.random.key(0), size)
    train = jax.jit(jax.vmap(make_trainer(env, ENVS, HORIZON, EPOCHS, MINIBATCHES, STEPS)))
    compiled = train.lower(keys).compile()
    race.once(lambda: compiled(keys).block_until_ready(), size * STEPS)


@pytest.mark.cases([("CartPole-v1", 10_000)], ["vecconn", "DataCollector", "its storage alone"])
def test_collect(race, env, size, contender, tmp_path, monkeypatch):
    """With random actions, so episodes are short and the policy takes no time."""
    minari, generator = pytest.importorskip("minari"), np.random.default_rng(0)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    warnings.filterwarnings("ignore", module="minari")

    def ours():
        def policy(observations):
            return generator.integers(2, size=len(observations))

        return vecconn.train.collect(policy, env, size, dataset_id="ours-v0")

    def theirs():
        collector = minari.DataCollector(gymnasium.make(env))
        for _ in range(size):
            collector.reset()
            while not any(collector.step(generator.integers(2))[2:4]):
                pass
        collector.create_dataset("theirs-v0")

    if contender != "its storage alone":
        race.once(ours if contender == "vecconn" else theirs, size)
        return
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    buffers = [
        minari.data_collector.EpisodeBuffer(**{name: getattr(episode, name) for name in names})
        for episode in ours()
    ]
    race.once(lambda: minari.create_dataset_from_buffers("alone-v0", buffers, env), size)
