"""Small envs whose right results can be worked out by hand."""

import os
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import vecconn

MODES = ["SameStep", "NextStep", "Disabled"]
STORED = Path(__file__).with_name("stored")
NUMBER = spaces.Box(0, 1000, (1,), np.float32)


class GymCounter(gymnasium.Env):
    """Observes its step number, pays 1 a step and ends at step `length`."""

    observation_space, action_space = NUMBER, spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.actions, self.closed = length, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.limit = int((options or {}).get("length", self.length))
        self.t, self.draw = 0, self.np_random.random()
        return self.result()

    def step(self, action):
        self.t += 1
        self.actions += 1
        self.draw = self.np_random.random()
        observation, info = self.result()
        return observation, 1.0, self.t >= self.limit, False, info

    def result(self):
        return np.array([self.t], np.float32), {"t": self.t}

    def close(self):
        self.closed = True


@vecconn.compiled
class Counter(vecconn.SingleAgentEnvironment):
    length: int = 3
    t: int
    actions: int
    draw: float

    def initialize(self):
        return vecconn.InteractionDefinition(
            NUMBER, spaces.Discrete(2), {"t": spaces.Discrete(1000)}
        )

    def reset(self, out):
        self.t = 0
        self.observe(out)

    def step(self, action, out):
        self.t += 1
        self.actions += 1
        out.reward = 1.0
        out.terminated = self.t >= self.length
        self.observe(out)

    def observe(self, out):
        self.draw = self.np_random.random()
        out.observation[0] = self.t
        out.info["t"] = self.t


KINDS = ["gymnasium", "gymnasium-async", "gymnasium-pipes", "sync", "async", "compiled"]


def counter_vec(kind, lengths, mode="NextStep"):
    """A vector env of counters on one kind of back end."""
    factories = [partial(GymCounter, length) for length in lengths]
    if kind == "gymnasium":
        return vecconn.SyncVectorEnv(factories, autoreset_mode=mode)
    if kind.startswith("gymnasium"):
        shared = kind.endswith("async")
        return vecconn.AsyncVectorEnv(factories, shared, autoreset_mode=mode, num_workers=2)
    return vecconn.make_vec(Counter, len(lengths), kind, autoreset_mode=mode, length=lengths)


def counters(kind, lengths, mode="SameStep"):
    return counter_vec(kind, lengths, mode).connector


def zeros(size):
    return np.zeros(size, np.int64)


class Scripted(gymnasium.Env):
    """Returns what it is told to."""

    def __init__(self, space=NUMBER, observation=None, info=None, reward=0.0, action_space=None):
        self.observation_space, self.action_space = space, action_space or spaces.Discrete(2)
        self.observation, self.info, self.reward, self.received = (
            observation,
            info or {},
            reward,
            [],
        )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        self.received.append(action)
        given = self.observation_space.sample() if self.observation is None else self.observation
        return given, self.reward, False, False, self.info


class Fragile(GymCounter):
    """Does what `trouble` says on its next step."""

    trouble = None

    def step(self, action):
        trouble, self.trouble = self.trouble, None
        if isinstance(trouble, float):
            time.sleep(trouble)
        elif trouble == "exit":
            os._exit(3)
        elif trouble is not None:
            trouble[0]()
        return super().step(action)


@vecconn.compiled
class Relay(vecconn.MultiAgentEnvironment):
    """a terminates at step 2, c joins at step 3, and b and c are truncated at step 5."""

    t: int

    def initialize(self):
        return dict.fromkeys("abc", vecconn.InteractionDefinition(NUMBER, spaces.Discrete(2)))

    def reset(self, out):
        self.t = 0
        out["c"].present = False
        out["a"].observation[0], out["b"].observation[0] = 100, 200

    def step(self, actions, out):
        self.t += 1
        if self.t == 3:
            out["c"].present = True
        for index, slot in enumerate(out):
            slot.observation[0] = 100 * (index + 1) + self.t
            slot.reward = 1.0 + actions[index]
            slot.truncated = self.t == 5
        out["a"].terminated = self.t == 2


class Unlike(vecconn.MultiAgentEnvironment):
    """Two guessers are paid for naming the bit they see, and a pointer for pointing at 0.5."""

    max_episode_steps = 8

    def initialize(self):
        guesser = vecconn.InteractionDefinition(spaces.Discrete(2), spaces.Discrete(2))
        pointer = vecconn.InteractionDefinition(NUMBER, spaces.Box(-1, 1, (1,)))
        return {"guesser_0": guesser, "pointer": pointer, "guesser_1": guesser}

    def reset(self, out):
        self.bits = self.np_random.integers(2, size=2)
        out["guesser_0"].observation, out["guesser_1"].observation = self.bits
        out["pointer"].observation[0] = 7

    def step(self, actions, out):
        for index, bit in enumerate(self.bits):
            out[f"guesser_{index}"].reward = float(actions[f"guesser_{index}"] == bit)
        out["pointer"].reward = -abs(float(actions["pointer"][0]) - 0.5)
        self.reset(out)


class Recall(gymnasium.Env):
    """Shows a cue, and three steps later pays for it."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2, float(self.t == 4 and action == self.cue), self.t == 4, False, {}
