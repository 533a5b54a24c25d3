"""How workers, compiled threads and PPO's threads scale with the cores that they are given.

python bench/cores.py [workers] [threads] [ppo]

Each figure is from a new process that may use only so many cores. The batch grows with the cores,
but for PPO's. "apart" is one process a core, with nothing shared: the most that the machine gives.
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import sys
import time
from functools import partial

import gymnasium
from contenders import draw_actions, pufferlib_module

import vecconn

CORES = [count for count in (1, 4, 16) if count <= len(os.sched_getaffinity(0))]
PYTHON_ENVS = {"CartPole-v1": 32, "LunarLander-v3": 8}
COMPILED_ENVS = {"CartPole-v1": 16_384, "Acrobot-v1": 4096}
SECONDS = 0.25


def rate_of(step, space, size, barrier=None):
    """The best of three rounds, after one to warm up."""
    batches, rates = itertools.cycle(draw_actions(space, size)[:32]), []
    if barrier is not None:
        barrier.wait()
    for _ in range(4):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS:
            step(next(batches))
            count += 1
        rates.append(count * size / (time.perf_counter() - start))
    return max(rates[1:])


def ours(mode, env, each, cores, barrier=None):
    workers = {} if mode == "sync" else {"num_workers": cores}
    with vecconn.make_vec(env, each * cores, mode, copy=False, **workers) as envs:
        envs.reset(seed=0)
        return rate_of(envs.step, envs.single_action_space, envs.num_envs, barrier)


def apart(mode, env, each, cores):
    context = multiprocessing.get_context("fork")
    barrier, rates = context.Barrier(cores), context.SimpleQueue()
    for _ in range(cores):
        context.Process(target=lambda: rates.put(ours(mode, env, each, 1, barrier))).start()
    return sum(rates.get() for _ in range(cores))


def gymnasiums(env, each, cores):
    """It has a process for each env, so it is also tried with one env a core, and with none."""
    rates = []
    for mode, size in (("sync", each), ("async", cores), ("async", 4 * cores)):
        envs = gymnasium.make_vec(env, size, mode)
        envs.reset(seed=0)
        rates.append(rate_of(envs.step, envs.single_action_space, size))
        envs.close()
    return max(rates)


def pufferlibs(env, each, cores):
    make = partial(
        pufferlib_module("emulation").GymnasiumPufferEnv, env_creator=partial(gymnasium.make, env)
    )
    backend, workers = "Multiprocessing", {"num_workers": cores, "overwork": True}
    if cores == 1:
        backend, workers = "Serial", {}
    envs = pufferlib_module("vector").make(make, None, None, backend, each * cores, **workers)
    envs.reset()
    rate = rate_of(envs.step, envs.single_action_space, each * cores)
    envs.close()
    return rate


def envpools(env, each, cores):
    import envpool

    envs = envpool.make_gymnasium(env, num_envs=each * cores, num_threads=cores)
    envs.reset()
    return rate_of(envs.step, envs.action_space, each * cores)


def training(num_envs, cores):
    settings = {"num_envs": num_envs, "horizon": 32, "threads": cores, "seed": 0}
    vecconn.train.ppo("CartPole-v1", total_steps=1, **settings)
    start = time.perf_counter()
    result = vecconn.train.ppo("CartPole-v1", total_steps=1_000_000, **settings)
    return result.steps / (time.perf_counter() - start)


def report(label, measure):
    rates, context = [], multiprocessing.get_context("fork")
    for cores in CORES:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        with concurrent.futures.ProcessPoolExecutor(
            1, context, os.sched_setaffinity, (0, allowed)
        ) as process:
            rates.append(process.submit(measure, cores).result())
    cells = (
        f"{n}: {rate:>13,.0f} ({rate / rates[0] / n:4.0%})"
        for n, rate in zip(CORES, rates, strict=True)
    )
    print(f"{label:42}", *cells, sep="  ", flush=True)


def workers():
    contenders = {
        "apart": partial(apart, "sync"),
        "vecconn": partial(ours, "async"),
        "Gymnasium": gymnasiums,
        "PufferLib": pufferlibs,
        "EnvPool": envpools,
    }
    for (env, each), (name, measure) in itertools.product(PYTHON_ENVS.items(), contenders.items()):
        report(f"{env}, {each} a core: {name}", partial(measure, env, each))


def threads():
    for env, each in COMPILED_ENVS.items():
        report(f"{env}, {each:,} a core: vecconn", partial(ours, "compiled", env, each))
        report(f"{env}, {each:,} a core: apart", partial(apart, "compiled", env, each))


def ppo():
    for num_envs in (256, 4096):
        report(f"PPO on {num_envs:,} CartPoles", partial(training, num_envs))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["workers", "threads", "ppo"]:
        {"workers": workers, "threads": threads, "ppo": ppo}[part]()
