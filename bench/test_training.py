"""PPO's whole call, warm: 32 steps a rollout, 4 epochs, 8 minibatches, two 64 x 64 tanh nets."""

import os
import subprocess
import sys
import tempfile

import pytest

import vecconn

HORIZON, EPOCHS, MINIBATCHES = 32, 4, 8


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


@pytest.mark.cases([("CartPole-v1", 256)], ["vecconn", "vecconn torch module", "SB3", "JAX"])
def test_ppo(race, env, size, contender):
    steps = HORIZON * size * (10 if contender == "SB3" else 50)
    if contender == "JAX":
        pytest.importorskip("gymnax"), pytest.importorskip("optax")
        import jax
        from jax_ppo import make_trainer

        train = make_trainer(env, size, HORIZON, EPOCHS, MINIBATCHES, steps)
        race.call(lambda: train(jax.random.key(0)).block_until_ready(), steps, 3)
        assert train(jax.random.key(0))[-16:].mean() < 0.005, "The peer has not learnt."
    elif contender == "SB3":
        algorithm = pytest.importorskip("stable_baselines3").PPO
        make = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
        settings = {
            "n_steps": HORIZON,
            "n_epochs": EPOCHS,
            "batch_size": HORIZON * size // MINIBATCHES,
        }
        race.call(
            lambda: algorithm("MlpPolicy", make(env, size), device="cpu", **settings).learn(steps),
            steps,
            3,
        )
    else:
        group = race.keep(vecconn.make_connector(env)).training_definition.group
        sizes = group.observation_space.shape[0], group.action_space.n
        settings = {
            "num_envs": size,
            "horizon": HORIZON,
            "epochs": EPOCHS,
            "minibatches": MINIBATCHES,
        }

        def train():
            network = torch_module(*sizes) if "torch" in contender else None
            vecconn.train.ppo(env, network=network, total_steps=steps, seed=0, **settings)

        race.call(train, steps, 3)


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
