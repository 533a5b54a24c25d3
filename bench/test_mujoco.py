"""Gymnasium's MuJoCo envs, compiled: against the physics alone, EnvPool, and SB3's PPO."""

import ctypes
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numba
import numpy as np
import pytest
from timing import seconds_each

import vecconn

mujoco = pytest.importorskip("mujoco")
from vecconn.compiler.mujoco.calls import library  # noqa: E402

NAMES = ["Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid", "Reacher", "Swimmer"]
THREADS, STEPS, ROUNDS = 2, 200, 7


def profilers_clock():
    return ctypes.c_void_p.in_dll(library(), "mjcb_time")


# The bindings set their clock with the first data. A compiled batch puts its own in front of it.
mujoco.MjData(mujoco.MjModel.from_xml_string("<mujoco/>"))
BINDINGS_CLOCK = profilers_clock().value


def with_clock(address, seconds):
    def seconds_with_it():
        clock = profilers_clock()
        kept, clock.value = clock.value, address
        try:
            return seconds()
        finally:
            clock.value = kept

    return seconds_with_it


def c_functions():
    signature = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)
    return [signature((name, library())) for name in ("mj_step", "mj_resetData")]


@numba.njit(nogil=True)
def replay(mj_step, mj_reset, model, data, qpos, qvel, ctrl, starts, states, actions, substeps):
    """One episode after another of one env."""
    for step in range(len(actions)):
        if starts[step]:
            mj_reset(model, data)
            qpos[:], qvel[:] = states[step, : len(qpos)], states[step, len(qpos) :]
        else:
            ctrl[:] = actions[step]
            for _ in range(substeps):
                mj_step(model, data)


def physics_alone(env, actions):
    """What replays the batch's episodes with only `mj_step`, and returns the seconds a thread took.

    Each thread takes one env after another, with no waiting for the other.
    """
    plays, functions = [], c_functions()
    for number, own in enumerate(actions.swapaxes(0, 1)):
        made = gymnasium.make(env)
        inner, has_ended = made.unwrapped, False
        made.reset(seed=number)
        starts, states = [True], [inner.state_vector()]
        for action in own:
            starts.append(has_ended)
            if has_ended:
                made.reset()
            has_ended = not has_ended and any(made.step(action)[2:4])
            states.append(inner.state_vector())
        data, padded = inner.data, np.concatenate([own[:1], own])
        given = inner.model._address, data._address, data.qpos, data.qvel, data.ctrl
        plays.append(
            (inner, (*given, np.array(starts), np.array(states), padded, inner.frame_skip))
        )
        replay(*functions, *plays[-1][1])
        assert np.array_equal(inner.state_vector(), states[-1])

    def play_share(share):
        for _, arguments in plays[share::THREADS]:
            replay(*functions, *arguments)

    def seconds():
        shares = [partial(play_share, share) for share in range(THREADS)]
        with ThreadPoolExecutor(THREADS) as pool:
            return statistics.mean(pool.map(seconds_each, shares))

    return seconds


def stepping(envs, actions, **seed):
    def play():
        for batch in actions:
            envs.step(batch)

    def seconds():
        envs.reset(**seed)
        return seconds_each(play)

    return seconds


@pytest.mark.cases([(f"{name}-v5", 32) for name in NAMES])
def test_steps(env, size, keep, rounds_in_turn):
    envs = keep(vecconn.make_vec(env, size, "compiled"))
    envs.action_space.seed(0)
    actions = np.array([envs.action_space.sample() for _ in range(STEPS)])
    pool = keep(
        pytest.importorskip("envpool").make_gymnasium(env, num_envs=size, num_threads=THREADS)
    )
    plain = keep(gymnasium.make_vec(env, size, "sync"))
    physics = physics_alone(env, actions)
    contenders = {
        "vecconn": stepping(envs, actions, seed=0),
        "mj_step alone": with_clock(BINDINGS_CLOCK, physics),
        "with no profiler": with_clock(None, physics),
        "EnvPool": stepping(pool, actions.astype(np.float64)),
        "Gymnasium Sync": with_clock(BINDINGS_CLOCK, stepping(plain, actions, seed=0)),
    }
    rounds_in_turn(contenders, STEPS * size, ROUNDS)


@pytest.mark.cases([("Hopper-v5", 32)], ["vecconn", "SB3"])
def test_ppo(race, env, size, contender):
    """A million steps, with the default batches, epochs and networks of vecconn on both sides."""
    used = vecconn.train.ppo(env, num_envs=size, total_steps=1).settings
    if contender == "vecconn":
        race.once(lambda: vecconn.train.ppo(env, num_envs=size, total_steps=10**6, seed=0), 10**6)
        return
    algorithm = pytest.importorskip("stable_baselines3").PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings = {"n_steps": used.horizon, "n_epochs": used.epochs, "device": "cpu", "seed": 0}
    settings |= {"batch_size": used.horizon * size // used.minibatches}
    settings |= {"policy_kwargs": {"net_arch": list(used.hidden_sizes)}}
    race.once(
        lambda: algorithm("MlpPolicy", VecNormalize(make_vec_env(env, size)), **settings).learn(
            10**6
        ),
        10**6,
    )
