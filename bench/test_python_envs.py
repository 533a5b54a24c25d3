"""Ordinary Python envs, in this process and on workers."""

import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from contenders import (
    draw_actions,
    factory_of,
    pufferlib_module,
    time_bare_loop,
    time_connector,
    time_envpool,
    time_vector_env,
)

import vecconn

VECTOR_ENVS = {
    "vecconn Sync": vecconn.SyncVectorEnv,
    "vecconn 2 workers": partial(vecconn.AsyncVectorEnv, num_workers=2),
    "vecconn Async": vecconn.AsyncVectorEnv,
    "Gymnasium Sync": gymnasium.vector.SyncVectorEnv,
    "Gymnasium Async": gymnasium.vector.AsyncVectorEnv,
}


def time_pufferlib(race, env, size, backend):
    if env.startswith("MiniGrid"):
        pytest.skip("PufferLib cannot batch text observations")
    make = partial(pufferlib_module("emulation").GymnasiumPufferEnv, env_creator=factory_of(env))
    workers = {} if backend == "Serial" else {"num_workers": 2, "overwork": True}
    envs = race.keep(pufferlib_module("vector").make(make, None, None, backend, size, **workers))
    envs.reset()
    race.steps(envs.step, draw_actions(envs.single_action_space, size), size)


def time_any(race, env, size, contender):
    factory = factory_of(env)
    if contender == "bare loop":
        time_bare_loop(race, factory, size)
    elif contender == "EnvPool":
        if not env.startswith(("ALE/", "Hopper")):
            pytest.skip("EnvPool is timed on Atari and MuJoCo here")
        time_envpool(race, env, size, 2)
    elif contender == "SB3 Subproc":
        if env.startswith("MiniGrid"):
            pytest.skip("SB3 cannot batch text observations")
        kind = pytest.importorskip("stable_baselines3.common.vec_env").SubprocVecEnv
        envs = race.keep(kind([factory] * size, "fork"))
        envs.reset()
        race.steps(envs.step, draw_actions(envs.action_space, size), size)
    elif contender.startswith("PufferLib"):
        time_pufferlib(race, env, size, contender.split()[1])
    elif contender == "Gymnasium Async" and env.startswith("MiniGrid"):
        time_vector_env(race, VECTOR_ENVS[contender]([factory] * size, shared_memory=False))
    else:
        time_vector_env(race, VECTOR_ENVS[contender]([factory] * size))


@pytest.mark.cases(
    [("CartPole-v1", 64), ("FrozenLake-v1", 64), ("IdleInfos", 256), ("IdleDict", 256)],
    ["vecconn Sync", "Gymnasium Sync", "bare loop"],
)
def test_serial(race, env, size, contender):
    time_any(race, env, size, contender)


@pytest.mark.cases(
    [
        ("CartPole-v1", 64),
        ("Pendulum-v1", 64),
        ("LunarLander-v3", 16),
        ("Hopper-v5", 16),
        ("ALE/Pong-v5", 8),
        ("MiniGrid-DoorKey-8x8-v0", 32),
    ],
    [
        "vecconn 2 workers",
        "bare loop",
        "Gymnasium Sync",
        "Gymnasium Async",
        "SB3 Subproc",
        "EnvPool",
        "PufferLib Serial",
        "PufferLib Multiprocessing",
    ],
)
def test_two_workers(race, env, size, contender):
    time_any(race, env, size, contender)


@pytest.mark.cases([("CartPole-v1", 16), ("CartPole-v1", 64)], ["vecconn Async", "Gymnasium Async"])
def test_a_process_per_env(race, env, size, contender):
    time_any(race, env, size, contender)


@pytest.mark.cases([("Sleepy", 8)], ["vecconn first-ready", "lock-step"])
def test_first_ready(race, env, size, contender):
    connector = race.keep(vecconn.make_connector(factory_of(env), size, "async"))
    connector.reset(seed=0)
    actions, half = np.zeros(size, int), max(1, size // 2)
    if contender == "lock-step":
        race.call(lambda: [connector.step(actions) for _ in range(100)], 100 * size, 5)
    else:
        connector.send(actions)
        race.call(
            lambda: [
                connector.send(actions[:half], connector.recv(half).env_ids) for _ in range(200)
            ],
            200 * half,
            5,
        )


START = """
import sys, time, gymnasium, psutil, {library}
if __name__ == "__main__":
    kind = {kind}
    start = time.perf_counter()
    envs = kind([lambda: gymnasium.make({env!r})] * {size}, context={context!r}{extra})
    envs.reset(seed=0)
    seconds = time.perf_counter() - start
    print(seconds, sum(psutil.Process(each.pid).memory_full_info().pss for each in envs.processes))
    envs.close()
"""


@pytest.mark.cases(
    [("CartPole-v1", 8), ("CartPole-v1", 64), ("Hopper-v5", 16)],
    [
        f"{name}, {context}"
        for context in ("fork", "spawn")
        for name in ("vecconn 2 workers", "vecconn Async", "Gymnasium Async")
    ],
)
def test_starts(race, env, size, contender, tmp_path):
    """In a new process each time. Memory is the workers' proportional set size."""
    factory_of(env)  # Skips an env that is not installed.
    name, context = contender.split(", ")
    library = "vecconn" if "vecconn" in name else "gymnasium.vector"
    script = START.format(
        library=library,
        kind=f"{library}.AsyncVectorEnv",
        env=env,
        size=size,
        context=context,
        extra=", num_workers=2" * ("2" in name),
    )
    (tmp_path / "start.py").write_text(script)
    found = []
    race.call(
        lambda: found.append(
            subprocess.check_output([sys.executable, tmp_path / "start.py"]).split()
        ),
        rounds=2,
    )
    seconds, memory = np.median(np.array(found, float), axis=0)
    race.record(1 / seconds, f"({seconds:.2f} s, {memory / 2**20:.0f} MiB)")


@pytest.mark.cases(
    [("simple_spread_v4", 32)],
    [
        "vecconn serial",
        "vecconn 2 workers",
        "bare loop",
        "SuperSuit serial",
        "SuperSuit 2 CPUs",
        "SuperSuit 4 CPUs",
    ],
)
def test_many_agents(race, env, size, contender):
    make = pytest.importorskip(f"mpe2.{env}").parallel_env
    if contender.startswith("vecconn"):
        time_connector(
            race, vecconn.make_connector(make, size, num_workers=2 if "2" in contender else None)
        )
        return
    names = make().possible_agents
    actions = draw_actions(make().action_space(names[0]), size * len(names))
    if contender == "bare loop":
        worlds = [make() for _ in range(size)]

        def step(batch):
            for world, own in zip(worlds, batch.reshape(size, -1), strict=True):
                world.step(dict(zip(names, own, strict=True)))
                if not world.agents:
                    world.reset()

        for world in worlds:
            world.reset()
    else:
        supersuit = pytest.importorskip("supersuit")
        cpus = 0 if "serial" in contender else int(contender.split()[1])
        envs = race.keep(
            supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(make()), size, cpus)
        )
        envs.reset()
        step = envs.step
    race.steps(step, actions, size * len(names))
