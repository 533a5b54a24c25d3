"""Stored checkpoints act as they did when they were written, and go on training.

`checkpoint-answers.json` has what each gave for `OBSERVATIONS`, in the release that wrote it.
"""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from vecconn.train import load, ppo

STORED = Path(__file__).parents[1] / "stored"
OBSERVATIONS = {
    "codes": np.arange(75, dtype=np.uint8).reshape(3, 5, 5, 1),
    "level": np.array([[0, 10], [30, 50], [90, 20]], np.float32),
    "room": np.array([1, 2, 3]),
}


class Tank(gymnasium.Env):
    """It has a part of each kind that version 2 treats in another way."""

    observation_space = spaces.Dict(
        codes=spaces.Box(0, 255, (5, 5, 1), np.uint8),
        level=spaces.Box(0, 100, (2,)),
        room=spaces.Discrete(3, start=1),
    )
    action_space = spaces.Box(-5, 100, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.np_random.integers(3)
        return {key: column[self.row] for key, column in OBSERVATIONS.items()}, {}

    def step(self, action):
        reward = -float(abs(action - self.row).sum())
        return self.reset()[0], reward, True, False, {}


def module():
    torch = pytest.importorskip("torch")

    class Linear(torch.nn.Linear):
        def forward(self, parts):
            outputs = super().forward(torch.cat([each.flatten(1) for each in parts.values()], 1))
            return outputs[:, :2], outputs[:, 2]

    return Linear(30, 3)


@pytest.mark.parametrize("name", ["checkpoint-1-box", "checkpoint-1-torch", "checkpoint-2"])
def test_a_stored_checkpoint_acts_as_it_did_and_resumes(name, tmp_path):
    answers = json.loads((STORED / "checkpoint-answers.json").read_text())[name]
    stored = load(STORED / f"{name}.npz", module() if "torch" in name else None)
    stored.save(tmp_path / "again.npz")
    for result in (stored, load(tmp_path / "again.npz", module() if "torch" in name else None)):
        actions = result.policy.step(OBSERVATIONS)[0]
        np.testing.assert_allclose(actions, answers["actions"], 1e-4, 1e-3)
        np.testing.assert_allclose(result.policy.value(OBSERVATIONS), answers["values"], 1e-4, 1e-4)
    steps = stored.steps
    resumed = ppo(Tank, resume=stored, total_steps=steps + 1)
    assert resumed.steps > steps
    before, after = (row["episode_return"] for row in resumed.history[-2:])
    assert after == pytest.approx(before, rel=0.5)
