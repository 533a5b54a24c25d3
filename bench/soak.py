"""A million steps while workers are killed at random: no wrong row, and nothing that grows."""

import argparse
import random
import threading
from functools import partial

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

import vecconn


class Ledger(gymnasium.Env):
    """Observes who it is, its step number and its last action, so that every row can be checked."""

    observation_space, action_space = spaces.Box(0, 1000, (3,), np.int64), spaces.Discrete(1000)

    def __init__(self, identity):
        self.identity = identity

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.array([self.identity, 0, 0]), {"t": 0}

    def step(self, action):
        self.t += 1
        return (
            np.array([self.identity, self.t, action]),
            float(action),
            self.t == 5 + self.identity,
            False,
            {"t": self.t},
        )


def footprint():
    parent = psutil.Process()
    family = [parent, *parent.children(recursive=True)]
    segments = sum("/dev/shm" in each.path for each in parent.memory_maps(grouped=False))
    return {
        "MiB": parent.memory_info().rss >> 20,
        "processes": len(family),
        "descriptors": parent.num_fds(),
        "segments": segments,
    }


def soak(steps, size, context):
    settings = {"max_restarts": 10**9, "context": context}
    envs = vecconn.AsyncVectorEnv(
        [partial(Ledger, i) for i in range(size)],
        autoreset_mode="SameStep",
        num_workers=2,
        **settings,
    )
    connector, generator, ids = envs.connector, np.random.default_rng(0), np.arange(size)
    clock, restarts, marks, killer = connector.reset().observations[:, 1].copy(), 0, [], None
    for step in range(1, steps + 1):
        if generator.random() < 2e-4 and not (killer and killer.is_alive()):
            # From a timer, so that the signal lands anywhere in a step.
            killer = threading.Timer(random.uniform(0, 1e-3), random.choice(envs.processes).kill)
            killer.start()
        actions = generator.integers(1000, size=size)
        state = connector.step(actions)
        active = (
            ~np.isin(ids, state.restarted_ids) if len(state.restarted_ids) else np.ones(size, bool)
        )
        clock = (clock + 1) * active
        done = clock == 5 + ids
        assert ([ids, clock, actions * active] == state.next_observations.T).all(), step
        assert (state.active == active).all() & (state.terminated == done).all(), step
        assert (state.rewards == actions * active).all() & (state.episode_lengths == clock)[
            done
        ].all(), step
        clock *= ~done
        assert (state.observations[:, 1] == clock).all() & (state.infos["t"] == clock).all(), step
        restarts += not active.all()
        if step % (steps // 10) == 0:
            marks.append(footprint())
            print(f"{step:,} steps, {restarts} restarts: {marks[-1]}")
    envs.close()
    assert all(marks[-1][name] <= marks[1][name] + 2 for name in marks[0]), "Something grew."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="Of the whole batch.")
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--context")
    soak(**vars(parser.parse_args()))
