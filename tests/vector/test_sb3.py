from functools import partial

import gymnasium
import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import GymCounter, Relay, Scripted, zeros

import vecconn


def dummy(make, size):
    return DummyVecEnv([lambda: Monitor(make())] * size)


@pytest.mark.parametrize("mode", ["sync", "async", "compiled"])
@pytest.mark.parametrize("env_id", ["Taxi-v4", "Blackjack-v1"])
def test_step_for_step_equal_to_dummy_vec_env(env_id, mode, closing):
    ours = closing(vecconn.to_sb3(vecconn.make_connector(env_id, 3, mode, max_episode_steps=4)))
    theirs = dummy(partial(gymnasium.make, env_id, max_episode_steps=4), 3)
    assert ours.seed(5) == theirs.seed(5)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for step in range(20):
        found, expected = (each.step(np.arange(3) * step % 2) for each in (ours, theirs))
        for info in (*found[3], *expected[3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal([found, ours.reset_infos], [expected, theirs.reset_infos])
        assert found[1].dtype == np.float32


def test_it_trains_the_same_weights():
    weights = []
    for envs in (
        vecconn.to_sb3(vecconn.make_connector("CartPole-v1", 4, "sync", max_episode_steps=20)),
        dummy(partial(gymnasium.make, "CartPole-v1", max_episode_steps=20), 4),
    ):
        model = PPO("MlpPolicy", envs, n_steps=32, n_epochs=2, seed=0, device="cpu").learn(384)
        weights.append(torch.nn.utils.parameters_to_vector(model.policy.parameters()))
    assert torch.equal(*weights)


def test_attributes_options_and_an_envs_own_monitor():
    class LosesLives(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, True, truncated, info

    envs = vecconn.to_sb3(
        vecconn.ManualConnector([GymCounter(), LosesLives(Monitor(GymCounter()))])
    )
    envs.set_options({"length": 9})
    envs.reset()
    assert envs.get_attr("limit") == [9, 9]
    envs.reset()
    envs.set_attr("length", [7], indices=0)
    assert (envs.get_attr("length"), envs.get_attr("limit", [1])) == ([[7], 3], [3])
    assert callable(envs.get_attr("result")[0])
    assert envs.env_method("result", indices=[0])[0][1] == {"t": 0}
    assert (envs.has_attr("limit"), envs.has_attr("missing")) == (True, False)
    assert envs.env_is_wrapped(LosesLives) == [False, True]
    _, _, dones, infos = envs.step(zeros(2))
    assert dones[1]
    assert "episode" not in infos[1]


def test_infos_that_an_env_reuses_are_copied():
    env = Scripted(info={"position": np.zeros(2)})
    envs = vecconn.to_sb3(vecconn.ManualConnector([env]))
    envs.reset()
    (info,) = envs.step(zeros(1))[3]
    env.info["position"] += 1
    assert info["position"].tolist() == [0, 0]


def test_many_agents():
    envs = vecconn.to_sb3(vecconn.make_connector(simple_spread_v4.parallel_env, 2))
    envs.seed(3)
    np.testing.assert_array_equal(
        envs.reset()[3], simple_spread_v4.parallel_env().reset(seed=4)[0]["agent_0"]
    )
    with pytest.raises(ValueError, match="pad=True"):
        vecconn.to_sb3(vecconn.make_connector(Relay)).reset()
    padded = vecconn.to_sb3(vecconn.make_connector(Relay), pad=True)
    padded.reset()
    steps = [padded.step(zeros(3)) for _ in range(5)]
    assert [dones.tolist() for _, _, dones, _ in steps] == [[False] * 3] * 4 + [[True] * 3]
    assert [info["episode"]["l"] for info in steps[-1][3]] == [2, 5, 2]
    assert [info["terminal_observation"][0] for info in steps[-1][3]] == [0, 205, 305]


def test_the_envs_metadata_is_kept():
    assert vecconn.to_sb3(vecconn.make_connector("CartPole-v1", 2)).metadata["render_fps"] == 50
