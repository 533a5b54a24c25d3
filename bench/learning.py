"""Learning curves and time to solve, over several seeds, with the default settings."""

import argparse
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import vecconn
from vecconn.train import evaluate, ppo

# The score that counts as solved, the number of seeds, and the settings that are not defaults.
TASKS = {
    "CartPole-v1": (475, 10, {}),
    "Acrobot-v1": (-100, 10, {}),
    "Pendulum-v1": (-200, 10, {}),
    "LunarLander-v3": (200, 3, {"num_workers": 2}),
    "vecconn/Snake-v0": (None, 3, {}),
    "vecconn/Tag-v0": (None, 3, {}),
    "mpe2.simple_spread_v4:parallel_env": (None, 1, {"num_workers": 2}),
}
# Scores come from Gymnasium's own env, or from the class as plain Python.
score = partial(evaluate, episodes=100, env_kwargs={"vectorization_mode": "sync"})


def random_score(env):
    with vecconn.make_vec(env, 16, "sync") as envs:
        envs.action_space.seed(0)
        return evaluate(lambda _: envs.action_space.sample(), envs).mean


def main(envs, seeds, figure):
    canvas = Figure((12, 2.8 * -(-len(envs) // 4)), layout="constrained")
    ppo("CartPole-v1", total_steps=1)  # Warm.
    for index, env in enumerate(envs, 1):
        target, count, settings = TASKS.get(env, (None, 3, {}))
        axes, scores, seconds, reached = (
            canvas.add_subplot(-(-len(envs) // 4), 4, index),
            [],
            [],
            [],
        )
        for seed in range(seeds or count):
            result = ppo(env, seed=seed, **settings)
            scores.append(score(result.policy, env).mean)
            seconds.append(result.history[-1]["seconds"])
            solved = (
                row["seconds"]
                for row in result.history
                if target and row["episode_return"] >= target
            )
            reached.append(next(solved, np.inf))
            axes.plot(
                *zip(
                    *[(row["seconds"], row["episode_return"]) for row in result.history],
                    strict=True,
                ),
                color="C0",
                alpha=0.5,
            )
        axes.set(title=env.partition(":")[0], xlabel="seconds", ylabel="return")
        line = (
            f"{env}: random {random_score(env):.1f}; trained {min(scores):.1f} to "
            f"{max(scores):.1f} in at most {max(seconds):.1f} s"
        )
        if target:
            axes.axhline(target, color="grey", linestyle=":")
            line += (
                f"; {sum(each >= target for each in scores)} of {len(scores)} solved; "
                f"training return at {target} after {np.median(reached):.1f} s"
            )
        print(line, flush=True)
    canvas.savefig(figure, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--figure", default="learning.png")
    main(**vars(parser.parse_args()))
