"""Plays a batch of ours beside Gymnasium's `SyncVectorEnv`, and compares all that they return."""

import random

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from vecconn.core.objects import is_plain_class, own_attributes


class OwnStreams(gymnasium.Wrapper):
    """Gives an env the global random streams to itself, seeded by a seeded reset."""

    streams = None

    def _run(self, method, *arguments, **keywords):
        if self.streams:
            np.random.set_state(self.streams[0])
            random.setstate(self.streams[1])
        result = method(*arguments, **keywords)
        self.streams = np.random.get_state(), random.getstate()
        return result

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.streams = np.random.RandomState(seed).get_state(), random.Random(seed).getstate()
        observation, info = self._run(self.env.reset, seed=seed, options=options)
        return observation, info

    def step(self, action):
        return self._run(self.env.step, action)


def assert_same(ours, theirs, path="result"):
    """In type and structure too. Floats may differ in their last places."""
    if "final_obs" in path and type(ours) is int and isinstance(theirs, np.integer):
        theirs = int(theirs)  # A compiled batch reads a Discrete part back from its column.
    assert type(ours) is type(theirs), f"{path}: {ours!r} against {theirs!r}"
    if isinstance(ours, dict):
        # The finals' place depends on which env ends first, and theirs keep the env's own order.
        order = set if "final_obs" in ours or "final_obs" in path else list
        assert order(ours) == order(theirs), f"{path}: {list(ours)} against {list(theirs)}"
        for key in ours:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(ours, list | tuple) or getattr(ours, "dtype", None) == np.dtype(object):
        assert len(ours) == len(theirs), f"{path}: {ours!r} against {theirs!r}"
        for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(a, b, f"{path}[{position}]")
    elif isinstance(ours, np.ndarray | np.generic | float):
        a, b = np.asarray(ours), np.asarray(theirs)
        if "[4]" in path and a.ndim and b.dtype.kind in "bi" and a.dtype != b.dtype:
            a = a.astype(b.dtype)  # Gymnasium cuts an info's values to the dtype of the first.
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 1e-5, 1e-6, err_msg=path, strict=True)
        else:
            np.testing.assert_array_equal(a, b, path, strict=True)
    elif is_plain_class(type(ours)):
        assert_same(own_attributes(ours), own_attributes(theirs), path)
    else:
        assert ours == theirs, f"{path}: {ours!r} against {theirs!r}"


def reference(make, count, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([lambda: OwnStreams(make())] * count, autoreset_mode=mode)


def compare(envs, make, steps=200, seed=5):
    """Returns how many episodes ended."""
    theirs, episodes = reference(make, envs.num_envs, envs.autoreset_mode), 0
    assert_same(envs.reset(seed=seed), theirs.reset(seed=seed), "reset")
    space = envs.action_space
    space.seed(seed)
    for step in range(steps):
        actions = space.sample()
        result = envs.step(actions)
        assert_same(result, theirs.step(actions), f"step {step}")
        done = result[2] | result[3]
        episodes += done.sum()
        if envs.autoreset_mode is AutoresetMode.DISABLED and done.any():
            both = (each.reset(options={"reset_mask": done.copy()}) for each in (envs, theirs))
            assert_same(*both, f"reset after step {step}")
    return episodes
