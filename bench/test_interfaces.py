"""Every interface beside the Gymnasium or SB3 path that it replaces, from tiny to large batches."""

import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from contenders import draw_actions, factory_of, time_vector_env

import vecconn

BOTH = ["vecconn", "Gymnasium"]
PYTHON_ENVS = ["Idle", "IdleImage", "IdleDict", "IdleInfos", "Taxi-v4"]
SIZES = [1, 10, 1000]


def library(contender):
    return vecconn if contender.startswith("vecconn") else gymnasium.vector


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.cases([(env, size) for env in [*PYTHON_ENVS, "Blackjack-v1"] for size in SIZES], BOTH)
def test_sync(race, env, size, contender, mode):
    race.case += f", {mode}"
    time_vector_env(
        race, library(contender).SyncVectorEnv([factory_of(env)] * size, autoreset_mode=mode)
    )


@pytest.mark.cases([(env, size) for env in PYTHON_ENVS for size in (1, 10)], BOTH)
def test_async(race, env, size, contender):
    time_vector_env(race, library(contender).AsyncVectorEnv([factory_of(env)] * size))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.cases([(env, size) for env in ("Taxi-v4", "Blackjack-v1") for size in SIZES], BOTH)
def test_make_vec(race, env, size, contender, mode):
    race.case += f", {mode}"
    make = vecconn.make_vec if contender == "vecconn" else gymnasium.make_vec
    time_vector_env(race, make(env, size, vector_kwargs={"autoreset_mode": mode}))


OPERATIONS = {
    "construct": lambda make, envs: make().close(),
    "reset": lambda make, envs: envs.reset(seed=0),
    "masked reset": lambda make, envs: envs.reset(
        options={"reset_mask": np.arange(envs.num_envs) == 0}
    ),
    "get_attr": lambda make, envs: envs.get_attr("gravity"),
    "set_attr": lambda make, envs: envs.set_attr("gravity", 1.0),
    "render": lambda make, envs: envs.render(),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.cases(
    [("MountainCar-v0", size) for size in SIZES], ["vecconn compiled", "vecconn sync", "Gymnasium"]
)
def test_operation(race, env, size, contender, operation):
    if operation == "render" and size > 10:
        pytest.skip("too many pictures")
    race.case += f", {operation}"
    make = (
        partial(gymnasium.make_vec, env, size)
        if contender == "Gymnasium"
        else partial(vecconn.make_vec, env, size, contender.split()[1])
    )
    envs = race.keep(make(render_mode="rgb_array"))
    envs.reset(seed=0)
    race.call(partial(OPERATIONS[operation], make, envs), rounds=max(5, 50 // size))


@pytest.mark.parametrize("operation", OPERATIONS.keys() - {"construct", "render"})
@pytest.mark.cases([("MountainCar-v0", 10)], BOTH)
def test_async_operation(race, env, size, contender, operation):
    race.case += f", {operation}"
    envs = race.keep(library(contender).AsyncVectorEnv([factory_of(env)] * size))
    envs.reset(seed=0)
    race.call(partial(OPERATIONS[operation], None, envs), rounds=50)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@pytest.mark.cases([("CartPole-v1", size) for size in (*SIZES, 100_000)], BOTH)
def test_wrapper(race, env, size, contender, wrapper):
    """Both over the same compiled envs."""
    race.case += f", {wrapper}"
    wrappers = vecconn.wrappers if contender == "vecconn" else gymnasium.wrappers.vector
    time_vector_env(race, getattr(wrappers, wrapper)(vecconn.make_vec(env, size)))


@pytest.mark.cases(
    [(env, size) for env in ("IdleImage", "IdleDict") for size in (1, 10, 100)], BOTH
)
def test_frame_stack(race, env, size, contender):
    if contender == "vecconn":
        time_vector_env(
            race, vecconn.wrappers.FrameStack(vecconn.SyncVectorEnv([factory_of(env)] * size), 4)
        )
    else:
        stacked = [lambda: gymnasium.wrappers.FrameStackObservation(factory_of(env)(), 4)] * size
        time_vector_env(race, gymnasium.vector.SyncVectorEnv(stacked))


@pytest.mark.cases(
    [(env, size) for env in ("CartPole-v1", "IdleImage", "IdleInfos") for size in SIZES],
    ["vecconn", "DummyVecEnv"],
)
def test_sb3(race, env, size, contender):
    common = pytest.importorskip("stable_baselines3.common.env_util")
    if contender == "vecconn":
        envs = vecconn.to_sb3(vecconn.make_connector(env if "-" in env else factory_of(env), size))
    else:
        envs = common.make_vec_env(factory_of(env), size)
    race.keep(envs).reset()
    race.steps(envs.step, draw_actions(envs.action_space, size), size)


@pytest.mark.cases(
    [("CartPole-v1", size) for size in (*SIZES, 100_000)], ["vecconn in memory", "vecconn file"]
)
def test_snapshot_and_restore(race, env, size, contender, tmp_path):
    connector = race.keep(vecconn.make_connector(env, size))
    connector.reset()

    def through_a_file():
        connector.snapshot().save(tmp_path / "batch")
        connector.restore(vecconn.Snapshot.load(tmp_path / "batch"))

    race.call(
        through_a_file if "file" in contender else lambda: connector.restore(connector.snapshot())
    )


@pytest.mark.cases([("a new process", 1)], BOTH)
def test_import(race, env, size, contender):
    race.call(
        partial(subprocess.run, [sys.executable, "-c", f"import {contender.lower()}"], check=True),
        rounds=5,
    )
