"""Attributes and calls mean the same on every back end."""

import numpy as np
import pytest
from toys import KINDS, GymCounter, Relay, counters, zeros

import vecconn


@pytest.mark.parametrize("env", ["CartPole-v1", "vecconn/CartPole-v1"])
@pytest.mark.parametrize("mode", ["compiled", "sync", "async"])
def test_an_array_with_a_row_for_each_env_is_spread(env, mode, closing):
    envs = closing(vecconn.make_vec(env, 4, mode))
    envs.reset(seed=0)
    envs.set_attr("gravity", np.array([1.0, 2.0, 3.0, 4.0]))
    envs.set_attr("gravity", np.array([7.0, 8.0]), indices=[3, 0])
    assert envs.get_attr("gravity") == (8, 2, 3, 7)
    states = np.arange(16.0).reshape(4, 4)
    envs.set_attr("state", states)
    np.testing.assert_array_equal(envs.get_attr("state"), states)
    envs.set_attr("state", states[1])
    np.testing.assert_array_equal(envs.get_attr("state"), [states[1]] * 4)


def test_an_array_for_a_new_attribute_goes_to_every_env():
    envs = vecconn.SyncVectorEnv([GymCounter] * 2)
    envs.set_attr("goal", np.array([3, 4]))
    np.testing.assert_array_equal(envs.get_attr("goal"), [[3, 4]] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_of_reset_starts_an_episode_that_the_engine_counts(kind, closing):
    pytest.importorskip("stable_baselines3")
    envs = vecconn.to_sb3(closing(counters(kind, [10, 20])))
    envs.reset()
    for _ in range(5):
        envs.step(zeros(2))
    ((observation, info),) = envs.env_method("reset", seed=4, indices=[0])
    assert (observation.tolist(), info) == ([0], {"t": 0})
    assert envs.get_attr("draw", [0]) == [np.random.default_rng(4).random()]
    *_, last = [envs.step(zeros(2)) for _ in range(10)]
    assert last[3][0]["episode"]["l"] == 10
    assert last[0][:, 0].tolist() == [0, 15]


def test_a_call_of_reset_gives_a_worlds_results_by_agent():
    connector = vecconn.make_connector(Relay, 1, "sync")
    ((observations, infos),) = connector.call("reset")
    assert {agent: each[0] for agent, each in observations.items()} == {"a": 100, "b": 200}
    assert infos == {"a": {}, "b": {}}
    with pytest.raises(TypeError, match="only `seed=` and `options=`"):
        connector.call("reset", level=3)
