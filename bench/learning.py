"""Learning curves, scores and times over several seeds, with the default settings."""

import argparse
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import vecconn
from vecconn.train import evaluate, ppo


class Task(NamedTuple):
    """`settings` are those that are not defaults. `time_limit` holds only while scoring."""

    env: object
    target: float | None = None
    seeds: int = 3
    settings: dict = {}
    time_limit: int | None = None
    scoring_mode: str = "sync"


def minatar(game):
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


def minatar_task(game, target, time_limit=1000):
    """The target and the time limit are gymnax's."""
    return Task(partial(minatar, game), target, 3, {"total_steps": 10**7}, time_limit)


def mujoco_task(name, target):
    """Compiled, it plays the same episodes, and sooner."""
    return Task(f"{name}-v5", target, 3, {"total_steps": 10**6}, scoring_mode="compiled")


WITH_MEMORY = {"total_steps": 5e6, "memory": 64}
TASKS = {
    "CartPole": Task("CartPole-v1", 475, 10),
    "Acrobot": Task("Acrobot-v1", -100, 10),
    "Pendulum": Task("Pendulum-v1", -200, 10),
    "LunarLander": Task("LunarLander-v3", 200, settings={"num_workers": 2}),
    "Snake": Task("vecconn/Snake-v0"),
    "Tag": Task("vecconn/Tag-v0"),
    "simple_spread": Task("mpe2.simple_spread_v4:parallel_env", settings={"num_workers": 2}),
    "DoorKey-8x8": Task("minigrid:MiniGrid-DoorKey-8x8-v0", 0.9, settings={"total_steps": 5e6}),
    "RepeatPrevious": Task("popgym:popgym-RepeatPreviousEasy-v0", 0.9, 3, WITH_MEMORY),
    "PositionOnlyCartPole": Task("popgym:popgym-PositionOnlyCartPoleEasy-v0", 0.9, 3, WITH_MEMORY),
    "Breakout": minatar_task("breakout", 28),
    "Asterix": minatar_task("asterix", 15),
    "Freeway": minatar_task("freeway", 58, None),
    "SpaceInvaders": minatar_task("space_invaders", 131),
    "Hopper": mujoco_task("Hopper", 2700),
    "HalfCheetah": mujoco_task("HalfCheetah", 4500),
    "Walker2d": mujoco_task("Walker2d", 3700),
    "Ant": mujoco_task("Ant", 3300),
}


def score(policy, task, sample):
    """In Gymnasium's own env, or the class as plain Python."""
    keywords = {"vectorization_mode": task.scoring_mode, "max_episode_steps": task.time_limit}
    return evaluate(policy, task.env, 100, sample=sample, env_kwargs=keywords).mean


def random_score(task):
    with vecconn.make_vec(task.env, 16, "sync") as envs:
        envs.action_space.seed(0)
        return evaluate(lambda _: envs.action_space.sample(), envs).mean


def spread(scores):
    return f"{np.mean(scores):.4g} ({min(scores):.4g} to {max(scores):.4g})"


def study(task, seeds, axes):
    """Draws the curves, and returns a line of the table."""
    ppo(task.env, **task.settings | {"total_steps": 1})  # Warm.
    greedy, sampled, seconds, reached, last = [], [], [], [], []
    for seed in range(seeds):
        result = ppo(task.env, seed=seed, **task.settings)
        greedy.append(score(result.policy, task, sample=False))
        sampled.append(score(result.policy, task, sample=True))
        times, returns = np.array([(x["seconds"], x["episode_return"]) for x in result.history]).T
        axes.plot(times, returns, color="C0", alpha=0.5)
        seconds.append(times[-1])
        last.append(returns[-1])
        reached.append(times[returns >= (task.target or np.inf)].min(initial=np.inf))
    if task.target:
        axes.axhline(task.target, color="grey", linestyle=":")
    return (
        f"{result.steps:,} steps; random {random_score(task):.4g}; greedy {spread(greedy)}; "
        f"sampled {spread(sampled)}; at the target after {np.median(reached):.1f} s; "
        f"last training return {spread(last)}; at most {max(seconds):.1f} s"
    )


def main(names, seeds, figure):
    rows = -(-len(names) // 4)
    canvas = Figure((12, 2.5 * rows), layout="constrained")
    for index, name in enumerate(names, 1):
        task, axes = TASKS.get(name, Task(name)), canvas.add_subplot(rows, 4, index)
        axes.set(title=name, xlabel="seconds", ylabel="return")
        print(f"{name}: {study(task, seeds or task.seeds, axes)}", flush=True)
    canvas.savefig(figure, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TASKS), help="Tasks, or env ids.")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--figure", default="learning.png")
    main(**vars(parser.parse_args()))
