"""Compiled envs. One thread, unless the name says otherwise."""

import time

import examples
import gymnasium
import natural
import pytest
from contenders import (
    draw_actions,
    pufferlib_module,
    time_connector,
    time_envpool,
    time_gymnax,
    time_vector_env,
)

import vecconn

TWINS = [
    "CartPole-v1",
    "Pendulum-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "Taxi-v4",
    "Blackjack-v1",
]


def time_pufferlib(race, env, size):
    """At its best: with actions in its own dtype, and few reports."""
    if env != "CartPole-v1":
        pytest.skip(f"PufferLib has no {env}")
    envs = race.keep(pufferlib_module("ocean.cartpole.cartpole").Cartpole(size, None, 128))
    envs.reset(seed=0)
    batches = draw_actions(envs.single_action_space, size)
    race.steps(envs.step, [batch.astype(envs.actions.dtype) for batch in batches], size)


@pytest.mark.cases(
    [("CartPole-v1", size) for size in (8, 64, 1024, 16_384)],
    ["vecconn connector", "vecconn make_vec", "Gymnasium", "PufferLib"],
)
def test_against_gymnasium(race, env, size, contender):
    if contender == "vecconn connector":
        time_connector(race, vecconn.make_connector(env, size, num_workers=1))
    elif contender == "PufferLib":
        time_pufferlib(race, env, size)
    else:
        time_vector_env(
            race, (gymnasium if contender == "Gymnasium" else vecconn).make_vec(env, size)
        )


@pytest.mark.cases(
    [("CartPole-v1", size) for size in (8192, 100_000, 262_144, 1_000_000)],
    ["vecconn 2 threads", "1 thread"],
)
def test_scaling(race, env, size, contender):
    vecconn.make_connector(env).close()  # Loads the kernel.
    connector = vecconn.make_connector(env, size, num_workers=2 if "2" in contender else 1)
    start = time.perf_counter()
    connector.reset(seed=0)
    seconds = time.perf_counter() - start
    time_connector(race, connector)
    backend = connector.backend
    columns = {**backend.columns, **backend.state.storage.columns}
    allocated = sum(column.nbytes for column in columns.values())
    race.note(f"({allocated / size:.0f} B an env, seeded in {seconds:.2f} s)")


@pytest.mark.cases(
    [(env, 1024) for env in TWINS],
    ["vecconn", "EnvPool 1 thread", "EnvPool 2 threads", "gymnax per call", "gymnax scan"],
)
def test_twins(race, env, size, contender):
    if contender == "vecconn":
        time_connector(race, vecconn.make_connector(env, size))
    elif contender.startswith("EnvPool"):
        time_envpool(race, env, size, int(contender.split()[1]))
    else:
        time_gymnax(race, env, size, contender.endswith("scan"))


@pytest.mark.cases(
    [(env, 1024) for env in ("Drone", "Maze", "Trading", "vecconn/Snake-v0", "vecconn/Tag-v0")],
    ["vecconn compiled", "plain Python"],
)
def test_own_envs(race, env, size, contender):
    mode = "compiled" if "compiled" in contender else "sync"
    time_connector(race, vecconn.make_connector(getattr(examples, env, env), size, mode))


@pytest.mark.cases(
    [(env, 1024) for env in ("Survival", "Junction", "ConnectFour", "Settlement")],
    ["vecconn compiled", "plain Python"],
)
def test_natural_envs(race, env, size, contender):
    mode = "compiled" if "compiled" in contender else "sync"
    time_connector(race, vecconn.make_connector(getattr(natural, env), size, mode))


@pytest.mark.cases([("Probe", 1024)], ["vecconn on arrays", "on scalars"])
def test_small_arrays(race, env, size, contender):
    name = env if "arrays" in contender else f"Scalar{env}"
    time_connector(race, vecconn.make_connector(getattr(natural, name), size))
