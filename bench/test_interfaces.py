"""Every interface beside the Gymnasium or SB3 path that it replaces, from tiny to large batches."""

import itertools
import subprocess
import sys
from functools import partial

import examples
import gymnasium
import numpy as np
import pytest
from contenders import draw_actions, factory_of

import vecconn

LIBRARIES = vecconn, gymnasium.vector
SIZES = [1, 10, 1000, 100_000]
IDLE = ["Idle", "IdleImage", "IdleDict", "IdleInfos", "IdleEnding"]
# 100,000 of these would take many gigabytes, or minutes for one of Gymnasium's steps.
HEAVY = {"IdleImage", "IdleEnding", "Taxi-v4", "Blackjack-v1"}
MODES = pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])


def cases(*envs, sizes=SIZES):
    pairs = itertools.product(envs, sizes)
    return pytest.mark.cases([(env, n) for env, n in pairs if n < 100_000 or env not in HEAVY])


def stepper(envs):
    """A function that takes one step, and resets what the caller has to."""
    envs.reset(seed=0)
    batches = itertools.cycle(draw_actions(envs.single_action_space, envs.num_envs))
    if envs.metadata["autoreset_mode"].value != "Disabled":
        return lambda: envs.step(next(batches))

    def step():
        _, _, terminated, truncated, _ = envs.step(next(batches))
        if np.count_nonzero(done := terminated | truncated):
            envs.reset(options={"reset_mask": done})

    return step


def compiled_form(env):
    return getattr(examples, f"Compiled{env}", env)


@MODES
@cases(*IDLE, "Taxi-v4", "Blackjack-v1")
def test_sync(duel, keep, env, size, mode):
    if size == 100_000 and mode != "NextStep":
        pytest.skip("these never end, so the modes are alike")
    pair = [each.SyncVectorEnv([factory_of(env)] * size, autoreset_mode=mode) for each in LIBRARIES]
    duel(f"Sync, {env}, {mode}", *(stepper(keep(envs)) for envs in pair))


@MODES
@cases(*IDLE, "Taxi-v4", sizes=[1, 10])
def test_async(duel, keep, env, size, mode):
    pair = [
        keep(each.AsyncVectorEnv([factory_of(env)] * size, autoreset_mode=mode))
        for each in LIBRARIES
    ]
    duel(f"Async, {env}, {mode}", *map(stepper, pair))


@MODES
@cases("IdleImage", "IdleDict", "IdleInfos", "Taxi-v4", "Blackjack-v1")
def test_compiled(duel, keep, env, size, mode):
    if size == 100_000 and mode != "NextStep":
        pytest.skip("these never end, so the modes are alike")
    ours = keep(vecconn.make_vec(compiled_form(env), size, autoreset_mode=mode))
    theirs = keep(gymnasium.vector.SyncVectorEnv([factory_of(env)] * size, autoreset_mode=mode))
    duel(f"Compiled, {env}, {mode}", stepper(ours), stepper(theirs))


@pytest.mark.parametrize("mode", ["sync", "compiled"])
@cases("IdleImage", "IdleDict", "IdleInfos", sizes=[1, 10, 1000])
def test_connector(duel, keep, env, size, mode):
    """It reads the infos too, since Gymnasium always batches them."""
    source = factory_of(env) if mode == "sync" else compiled_form(env)
    ours = keep(vecconn.make_connector(source, size, mode))
    ours.reset(seed=0)
    batches = itertools.cycle(draw_actions(examples.Idle.action_space, size))
    theirs = gymnasium.vector.SyncVectorEnv([factory_of(env)] * size, False, "same", "SameStep")
    duel(f"Connector, {mode}, {env}", lambda: ours.step(next(batches)).infos, stepper(keep(theirs)))


@cases("CartPole-v1")
def test_against_the_numpy_batch(duel, keep, env, size):
    makers = [partial(each.make_vec, env, size) for each in (vecconn, gymnasium)]
    pair = [keep(make()) for make in makers]
    duel("NumPy CartPole, step", *map(stepper, pair))
    duel("NumPy CartPole, reset", *(envs.reset for envs in pair))
    duel("NumPy CartPole, seeded reset", *(partial(envs.reset, seed=0) for envs in pair))
    duel("NumPy CartPole, construction", *(lambda make=make: make().close() for make in makers))


def operations(envs):
    envs.reset(seed=0)
    mask, values = np.arange(envs.num_envs) == 0, [0.002] * envs.num_envs
    found = {
        "reset": envs.reset,
        "seeded reset": lambda: envs.reset(seed=0),
        "masked reset": lambda: envs.reset(options={"reset_mask": mask}),
        "get_attr": lambda: envs.get_attr("gravity"),
        "set_attr": lambda: envs.set_attr("gravity", 0.002),
        "set_attr by env": lambda: envs.set_attr("gravity", values),
    }
    return found | ({"render": envs.render} if envs.num_envs <= 10 else {})


@pytest.mark.parametrize("mode", ["sync", "compiled", "async"])
@cases("MountainCar-v0")
def test_operations(duel, keep, env, size, mode):
    if mode == "async" and size > 10:
        pytest.skip("too many processes")
    makers = [
        partial(vecconn.make_vec, env, size, mode),
        partial(gymnasium.make_vec, env, size, "async" if mode == "async" else "sync"),
    ]
    if size < 100_000:
        duel(f"{mode} construction", *(lambda make=make: make().close() for make in makers))
    ours, theirs = (operations(keep(make(render_mode="rgb_array"))) for make in makers)
    for name in ours:
        duel(f"{mode} {name}", ours[name], theirs[name])


@pytest.mark.parametrize("mode", ["sync", "compiled", "async"])
@cases("IdleDict", sizes=[1, 10, 1000])
def test_call(duel, keep, env, size, mode):
    if mode == "async" and size > 10:
        pytest.skip("too many processes")
    spec = gymnasium.envs.registration.EnvSpec(env, factory_of(env), max_episode_steps=100)
    ours = keep(vecconn.make_vec(compiled_form(env) if mode == "compiled" else spec, size, mode))
    theirs = keep(gymnasium.make_vec(spec, size, "async" if mode == "async" else "sync"))
    duel(f"{mode} call", *(partial(envs.call, "action_masks") for envs in (ours, theirs)))


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@cases("CartPole-v1", "IdleImage")
def test_wrapper(duel, keep, env, size, wrapper):
    """Both over the same compiled envs."""
    pair = [
        keep(getattr(wrappers, wrapper)(vecconn.make_vec(compiled_form(env), size)))
        for wrappers in (vecconn.wrappers, gymnasium.wrappers.vector)
    ]
    duel(f"{wrapper}, {env}", *map(stepper, pair))


@cases("Idle", "IdleImage", "IdleDict")
def test_frame_stack(duel, keep, env, size):
    if size == 100_000 and env != "Idle":
        pytest.skip("Gymnasium's takes minutes to build")
    make = factory_of(env)
    ours = vecconn.wrappers.FrameStack(vecconn.SyncVectorEnv([make] * size), 4)
    stacked = [lambda: gymnasium.wrappers.FrameStackObservation(make(), 4)] * size
    theirs = gymnasium.vector.SyncVectorEnv(stacked)
    duel(f"FrameStack, {env}", stepper(keep(ours)), stepper(keep(theirs)))


@cases("CartPole-v1", "IdleImage", "IdleDict", "IdleInfos", "IdleEnding")
def test_sb3(duel, keep, env, size):
    if size == 100_000 and env not in ("CartPole-v1", "IdleInfos"):
        pytest.skip("two envs are enough at this size")
    common = pytest.importorskip("stable_baselines3.common.env_util")
    ours = vecconn.to_sb3(vecconn.make_connector(env if "-" in env else factory_of(env), size))
    pair = keep(ours), keep(common.make_vec_env(factory_of(env), size))
    duel(f"to_sb3, {env}, reset", *(envs.reset for envs in pair))
    if env == "IdleDict":
        duel("to_sb3, env_method", *(partial(envs.env_method, "action_masks") for envs in pair))
    batches = itertools.cycle(draw_actions(ours.action_space, size))
    duel(f"to_sb3, {env}, step", *(lambda envs=envs: envs.step(next(batches)) for envs in pair))


@cases("CartPole-v1", "Taxi-v4", sizes=[1])
def test_one_env(duel, keep, env, size):
    def player(env):
        env.reset(seed=0)
        actions = itertools.cycle([env.action_space.sample() for _ in range(500)])
        return lambda: any(env.step(next(actions))[2:4]) and env.reset()

    pair = [keep(gymnasium.make(name)) for name in (f"vecconn/{env}", env)]
    duel(f"gymnasium.make, {env}", *map(player, pair))


@pytest.mark.cases([("CartPole-v1", size) for size in SIZES], ["vecconn in memory", "vecconn file"])
def test_snapshot_and_restore(race, env, size, contender, tmp_path):
    connector = race.keep(vecconn.make_connector(env, size))
    connector.reset()

    def through_a_file():
        connector.snapshot().save(tmp_path / "batch")
        connector.restore(vecconn.Snapshot.load(tmp_path / "batch"))

    race.call(
        through_a_file if "file" in contender else lambda: connector.restore(connector.snapshot())
    )


@pytest.mark.cases([("a new process", 1)], ["vecconn list", "vecconn check CartPole-v1"])
def test_command_line(race, env, size, contender):
    command = [sys.executable, "-m", *contender.split()]
    race.call(partial(subprocess.run, command, check=True, capture_output=True), rounds=5)


PROGRAMS = {
    "import": "",
    "import and Sync step": "{0}.make_vec('Acrobot-v1', 8, 'sync')",
    "import and Async step, fork": "{0}.make_vec('Acrobot-v1', 8, 'async', dict(context='fork'))",
    "import and Async step, spawn": "{0}.make_vec('Acrobot-v1', 8, 'async', dict(context='spawn'))",
    "import and compiled step": "{0}.make_vec('Acrobot-v1', 8)",
}


@pytest.mark.parametrize("program", PROGRAMS)
@cases("a new process", sizes=[1])
def test_a_new_process(duel, env, size, program):
    source = "import {0}"
    if PROGRAMS[program]:
        source += (
            f"; e = {PROGRAMS[program]}; e.reset(); e.step(e.action_space.sample()); e.close()"
        )
    commands = [[sys.executable, "-c", source.format(name)] for name in ("vecconn", "gymnasium")]
    duel(program, *(partial(subprocess.run, command, check=True) for command in commands))
