"""PPO's whole call, warm: 32 steps a rollout, 4 epochs, 8 minibatches, two 64 x 64 tanh nets."""

import multiprocessing
import operator
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
from timing import timed

import vecconn

HORIZON, EPOCHS, MINIBATCHES = 32, 4, 8
MEMORY, ROUNDS = 64, 3


def torch_module(inputs, outputs):
    nn = pytest.importorskip("torch").nn

    class Separate(nn.ModuleList):
        def forward(self, observations):
            return self[0](observations), self[1](observations)

    return Separate(
        nn.Sequential(
            nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, size)
        )
        for size in (outputs, 1)
    )


def ours(env, size, rollouts, **settings):
    settings |= {"num_envs": size, "horizon": HORIZON, "epochs": EPOCHS, "minibatches": MINIBATCHES}
    vecconn.train.ppo(env, total_steps=HORIZON * size * rollouts, seed=0, **settings)


def time_ours(race, env, size, rollouts, make_network=lambda: None, **settings):
    def train():
        ours(env, size, rollouts, network=make_network(), **settings)

    race.call(train, HORIZON * size * rollouts, ROUNDS)


def in_jax(env, size, rollouts, memory=0):
    """What runs the training, which has been compiled and seen to learn."""
    pytest.importorskip("gymnax"), pytest.importorskip("optax")
    import jax
    from jax_ppo import make_trainer

    train = make_trainer(env, size, HORIZON, EPOCHS, MINIBATCHES, HORIZON * size * rollouts, memory)
    returns = train(jax.random.key(0))
    assert returns[-4:].mean() > 2 * returns[1], "The peer has not learnt."
    return lambda: train(jax.random.key(0)).block_until_ready()


def time_jax(race, env, size, rollouts, memory=0):
    race.once(in_jax(env, size, rollouts, memory), HORIZON * size * rollouts, ROUNDS)


def time_sb3(race, algorithm, policy, env, size, rollouts, **settings):
    from stable_baselines3.common.env_util import make_vec_env

    steps = HORIZON * size * rollouts
    settings |= {"n_steps": HORIZON, "n_epochs": EPOCHS, "device": "cpu"}
    settings |= {"batch_size": HORIZON * size // MINIBATCHES}
    race.call(lambda: algorithm(policy, make_vec_env(env, size), **settings).learn(steps), steps, 2)


@pytest.mark.cases([("CartPole-v1", 256)], ["vecconn", "JAX", "vecconn torch module", "SB3"])
def test_ppo(race, env, size, contender):
    if contender == "JAX":
        time_jax(race, env, size, 100)
    elif contender == "SB3":
        time_sb3(race, pytest.importorskip("stable_baselines3").PPO, "MlpPolicy", env, size, 10)
    elif "torch" in contender:
        group = race.keep(vecconn.make_connector(env)).training_definition.group
        sizes = group.observation_space.shape[0], group.action_space.n
        time_ours(race, env, size, 20, partial(torch_module, *sizes))
    else:
        time_ours(race, env, size, 100)


@pytest.mark.cases([("CartPole-v1", 256)])
def test_threads(env, size, rounds_in_turn):
    """Two runs that share nothing show the most that a second core can add."""
    alone = partial(ours, env, size, 100, threads=1)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        pair = timed(lambda: list(pool.map(operator.call, [alone, alone])))
        contenders = {
            "vecconn": timed(partial(ours, env, size, 100, threads=2)),
            "one thread": timed(alone),
            "two runs side by side": lambda: pair() / 2,
        }
        rounds_in_turn(contenders, HORIZON * size * 100, 12)


@pytest.mark.cases([("Breakout", 256)])
def test_convolution(env, size, rounds_in_turn):
    base = pytest.importorskip("minatar.gym").BaseEnv
    make = partial(base, env.lower(), use_minimal_action_set=True)
    contenders = {
        "vecconn": timed(partial(ours, make, size, 50)),
        "JAX": timed(in_jax(f"{env}-MinAtar", size, 50)),
    }
    rounds_in_turn(contenders, HORIZON * size * 50, 6)


@pytest.mark.cases([("CartPole-v1", 256)], ["vecconn", "JAX", "RecurrentPPO"])
def test_memory(race, env, size, contender):
    if contender == "JAX":
        time_jax(race, env, size, 30, MEMORY)
    elif contender == "RecurrentPPO":
        # It has only LSTMs. This is one, which the policy and the value share.
        network = {"lstm_hidden_size": MEMORY, "shared_lstm": True, "enable_critic_lstm": False}
        algorithm = pytest.importorskip("sb3_contrib").RecurrentPPO
        time_sb3(race, algorithm, "MlpLstmPolicy", env, size, 3, policy_kwargs=network)
    else:
        time_ours(race, env, size, 30, memory=MEMORY)


@pytest.mark.cases([("CartPole-v1", 4)], ["vecconn at once", "in turn"])
def test_runs_that_share_cores(race, env, size, contender):
    command = [sys.executable, "-c", f"import vecconn; vecconn.train.ppo({env!r})"]
    with ThreadPoolExecutor(1 if contender == "in turn" else size) as pool:
        race.call(lambda: list(pool.map(subprocess.check_call, [command] * size)), size, 1)


FIRST_STEP = """
import vecconn
connector = vecconn.make_connector({!r})
connector.reset()
connector.step(connector.training_definition.group.sample_actions())
"""


@pytest.mark.cases(
    [("CartPole-v1", 1)],
    [
        f"{what}, {cache}"
        for what in ("first step", "train command")
        for cache in ("no cache", "cached")
    ],
)
def test_new_process(race, env, size, contender, tmp_path):
    arguments = (
        ["-m", "vecconn", "train", env] if "train" in contender else ["-c", FIRST_STEP.format(env)]
    )

    def run():
        cache = tempfile.mkdtemp(dir=tmp_path) if "no cache" in contender else str(tmp_path)
        environment = os.environ | {"VECCONN_CACHE_DIR": cache}
        subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            check=True,
            capture_output=True,
        )

    race.call(run, rounds=1)
    race.note(f"({1 / race.rate:.1f} s)")
