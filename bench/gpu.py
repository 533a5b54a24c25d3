"""Envs and PPO on a GPU, beside gymnax and PPO wholly in JAX on the same card.

python bench/gpu.py [steps] [ppo]
"""

import itertools
import os
import statistics
import sys
import time
from functools import partial

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import gymnax
import jax
import numpy as np
import torch
from jax_ppo import make_trainer
from minatar.gym import BaseEnv
from test_training import EPOCHS, HORIZON, MINIBATCHES, torch_module

import vecconn

# Ours, its settings, gymnax's name for it, and the number of actions.
ENVS = {
    "CartPole": ("CartPole-v1", {}, "CartPole-v1", 2),
    "Breakout": (
        partial(BaseEnv, "breakout", use_minimal_action_set=True),
        {"clone": True},
        "Breakout-MinAtar",
        3,
    ),
}
SIZES = 65_536, 1_048_576
# What a step of CartPole must read and write for each env: four doubles of state both ways, the
# action, the observation, the reward, the clock and the total both ways, and seven flags.
CARTPOLE_BYTES = 2 * 32 + 8 + 16 + 8 + 2 * 4 + 2 * 8 + 7


def seconds_a_step(step, actions, wait):
    """The median of rounds that each end when the card has caught up. Resets are included."""
    batches, rounds = itertools.cycle(actions), []
    for _ in range(8):
        start = time.perf_counter()
        for batch in itertools.islice(batches, 400):
            results = step(batch)
        wait(results)
        rounds.append((time.perf_counter() - start) / 400)
    return statistics.median(rounds[1:])


def time_ours(env, settings, actions):
    """With copies, and without."""
    with vecconn.make_vec(env, actions.shape[1], "cuda", settings) as envs:
        envs.reset(seed=0)
        batches, found = list(torch.from_numpy(actions).cuda()), []
        for envs.copy in (True, False):
            found.append(seconds_a_step(envs.step, batches, lambda _: envs.synchronize()))
    return found


def time_gymnax(name, actions):
    """The better of keeping the state's buffers and donating them."""
    single, parameters = gymnax.make(name)
    size, batches, found = actions.shape[1], list(jax.numpy.array(actions, "int32")), []

    def step(carry, batch):
        key, now = jax.random.split(carry[0])
        results = jax.vmap(single.step, (0, 0, 0, None))(
            jax.random.split(now, size), carry[1], batch, parameters
        )
        return (key, results[1]), (results[0], *results[2:-1])

    for donated in ((), (0,)):
        key, run = jax.random.key(0), jax.jit(step, donate_argnums=donated)
        first = jax.jit(jax.vmap(single.reset, (0, None)))(jax.random.split(key, size), parameters)
        carry = [(key, first[1])]

        def call(batch, run=run, carry=carry):
            carry[0], results = run(carry[0], batch)
            return results

        found.append(seconds_a_step(call, batches, jax.block_until_ready))
    return min(found)


def bandwidth():
    """Bytes read and written a second, in a large copy."""
    source, target = torch.rand(2, 2**28, device="cuda")
    seconds = seconds_a_step(target.copy_, [source], lambda _: torch.cuda.synchronize())
    return 2 * source.nbytes / seconds


def steps():
    ceiling = bandwidth()
    print(f"A copy moves {ceiling / 1e12:.2f} TB a second")
    for (name, (env, settings, peer, count)), size in itertools.product(ENVS.items(), SIZES):
        actions = np.random.default_rng(0).integers(count, size=(64, size))
        theirs = time_gymnax(peer, actions)
        for copy, ours in zip((True, False), time_ours(env, settings, actions), strict=True):
            line = f"{name} x {size:,}, {copy=}: {ours * 1e6:,.1f} us, {size / ours / 1e9:.2f} G/s"
            line += f", {theirs / ours:.2f}x gymnax ({theirs * 1e6:,.1f} us)"
            if name == "CartPole":
                line += f", {CARTPOLE_BYTES * size / ours / ceiling:.0%} of the bandwidth"
            print(line, flush=True)


def best_rate(function, work):
    function()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return work / min(times)


def ppo(size=4096):
    total = HORIZON * size * 80
    train = make_trainer("CartPole-v1", size, HORIZON, EPOCHS, MINIBATCHES, total)
    theirs = best_rate(lambda: train(jax.random.key(0)).block_until_ready(), total)
    settings = {"num_envs": size, "horizon": HORIZON, "epochs": EPOCHS, "minibatches": MINIBATCHES}
    torch.set_float32_matmul_precision("high")  # TF32, which JAX uses unasked.
    for mode, graphs in (("cuda", True), ("cuda", False), ("compiled", False)):
        returns = []

        def run(mode=mode, graphs=graphs, returns=returns):
            result = vecconn.train.ppo(
                "CartPole-v1",
                network=torch_module(4, 2).cuda(),
                total_steps=total,
                vectorization_mode=mode,
                cuda_graphs=graphs,
                **settings,
            )
            returns.append(result.history[-1]["episode_return"])

        ours = best_rate(run, total)
        print(
            f"PPO, {mode}, cuda_graphs={graphs}: {ours / 1e6:.2f} M steps a second, "
            f"{ours / theirs:.2f}x JAX ({theirs / 1e6:.1f} M), return {min(returns):.0f}",
            flush=True,
        )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "jax", jax.__version__)
    for part in sys.argv[1:] or ["steps", "ppo"]:
        {"steps": steps, "ppo": ppo}[part]()
