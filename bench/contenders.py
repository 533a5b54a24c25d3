"""Actions, and the peers that several benchmarks share."""

import contextlib
import tempfile
from functools import partial

import gymnasium
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import batch_space, iterate


def draw_actions(single_space, size):
    """Enough batches that no env repeats a short cycle, which would flatter branch prediction."""
    space = batch_space(single_space, size)
    space.seed(0)
    return [space.sample() for _ in range(max(16, min(512, 2**22 // size)))]


def time_vector_env(race, envs):
    race.keep(envs).reset(seed=0)
    race.steps(envs.step, draw_actions(envs.single_action_space, envs.num_envs), envs.num_envs)


def time_connector(race, connector):
    race.keep(connector).reset(seed=0)
    group = connector.training_definition.group
    race.steps(connector.step, draw_actions(group.action_space, group.num_rows), group.num_rows)


def time_bare_loop(race, factory, size):
    """What a vector env cannot beat on one core: no batching at all."""
    envs = [race.keep(factory()) for _ in range(size)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    space = batch_space(envs[0].action_space, size)
    finished = set()

    def step(actions):
        for env, action in zip(envs, iterate(space, actions)):  # noqa: B905
            if env in finished:  # As under next-step, so that both sides do the same work.
                finished.remove(env)
                env.reset()
            else:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    finished.add(env)

    race.steps(step, draw_actions(envs[0].action_space, size), size)


def factory_of(env):
    import examples

    if env.startswith("ALE/"):
        pytest.importorskip("ale_py")
    if env.startswith("MiniGrid"):
        pytest.importorskip("minigrid")
    if env.startswith("Hopper"):
        pytest.importorskip("mujoco")
    return getattr(examples, env, None) or partial(gymnasium.make, env)


def time_gymnax(race, env, size, scanned):
    jax, gymnax = pytest.importorskip("jax"), pytest.importorskip("gymnax")
    if env not in gymnax.registered_envs:
        pytest.skip(f"gymnax has no {env}")
    single, parameters = gymnax.make(env)
    space = (
        gymnasium.make(env).action_space
        if env in gymnasium.registry
        else Discrete(single.num_actions)
    )
    actions = jax.numpy.array(draw_actions(space, size)[:128])

    def step(carry, batch):
        key, now = jax.random.split(carry[0])
        results = jax.vmap(single.step, (0, 0, 0, None))(
            jax.random.split(now, size), carry[1], batch, parameters
        )
        return (key, results[1]), (results[0], *results[2:-1])

    key = jax.random.key(0)
    carry = [(key, jax.vmap(single.reset, (0, None))(jax.random.split(key, size), parameters)[1])]
    run = (
        jax.jit(lambda carry, batches: jax.lax.scan(step, carry, batches))
        if scanned
        else jax.jit(step)
    )
    inputs = [actions] if scanned else list(actions)

    def play():
        for each in inputs:
            carry[0], results = run(carry[0], each)
        jax.block_until_ready(results)

    play()
    race.call(play, len(actions) * size)


def pufferlib_module(name):
    """Importing PufferLib leaves a link in the working folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return pytest.importorskip(f"pufferlib.{name}")


def time_envpool(race, env, size, threads):
    envpool = pytest.importorskip("envpool")
    name = {"Taxi-v4": "Taxi-v3", "CliffWalking-v1": "CliffWalking-v0"}.get(env, env)
    name = name if name in envpool.list_all_envs() else env.removeprefix("ALE/")
    if name not in envpool.list_all_envs():
        pytest.skip(f"EnvPool has no {env}")
    # Gymnasium's raw Atari frames, in place of EnvPool's preprocessed ones.
    raw = {
        "stack_num": 1,
        "gray_scale": False,
        "img_height": 210,
        "img_width": 160,
        "repeat_action_probability": 0.25,
    }
    envs = envpool.make_gymnasium(
        name, num_envs=size, num_threads=threads, **(raw if "ALE/" in env else {})
    )
    race.keep(envs).reset()
    race.steps(envs.step, draw_actions(envs.action_space, size), size)
