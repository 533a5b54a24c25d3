"""The compiled twins against Gymnasium's originals."""

import gymnasium
import numpy as np
import pytest

import vecconn

CONTINUOUS = [
    ("CartPole-v1", {}, {"low": -0.2, "high": 0.1}),
    ("CartPole-v1", {"sutton_barto_reward": True}, {"gravity": 0, "unknown": 1}),
    ("Pendulum-v1", {"g": 9.0}, {"x_init": 0.5, "y_init": 8}),
    ("Acrobot-v1", {}, {"low": -3, "high": 3}),
    ("MountainCar-v0", {"goal_velocity": 0.01}, {"low": -1.2, "high": 0.6}),
    ("MountainCarContinuous-v0", {}, {"low": -1.2, "high": 0.6}),
]
DISCRETE = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {"success_rate": 0.7, "reward_schedule": (5, -2, -0.5)}),
    ("FrozenLake-v1", {"desc": ["SFS", "FHG"], "is_slippery": False}),
    ("CliffWalking-v1", {}),
    ("CliffWalkingSlippery-v1", {}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("Blackjack-v1", {}),
    ("Blackjack-v1", {"sab": False, "natural": True}),
]


@pytest.mark.parametrize(("env_id", "keywords", "options"), CONTINUOUS)
def test_continuous_transitions(env_id, keywords, options):
    ours, theirs = (
        vecconn.make_vec(env_id, 24, **keywords),
        gymnasium.make_vec(env_id, 24, "sync", **keywords),
    )
    assert ours.connector.backend.runner.obstacle == ""
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    theirs.action_space.seed(0)
    for given in (None, options):
        found, expected = ours.reset(seed=1, options=given), theirs.reset(seed=1, options=given)
        np.testing.assert_array_equal(ours.get_attr("state"), theirs.get_attr("state"))
        np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
    endings = 0
    for _ in range(260):
        ours.set_attr("state", theirs.get_attr("state"))
        actions = theirs.action_space.sample()
        found, expected = ours.step(actions), theirs.step(actions)
        for left, right in zip(found[:4], expected[:4], strict=True):
            np.testing.assert_allclose(left, right, rtol=1e-6, atol=1e-6)
        assert found[4] == expected[4] == {}
        endings += (found[2] | found[3]).sum()
    assert endings


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize(("env_id", "keywords"), DISCRETE)
def test_discrete_episodes_are_exact(env_id, keywords, mode):
    keywords = keywords | {"max_episode_steps": 50}
    ours = vecconn.make_vec(env_id, 20, "compiled", autoreset_mode=mode, **keywords)
    # vecconn's own Sync, since Gymnasium's rounds `prob` down beside a reset.
    theirs = vecconn.make_vec(env_id, 20, "sync", autoreset_mode=mode, **keywords)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    np.testing.assert_equal(ours.reset(seed=2), theirs.reset(seed=2))
    theirs.action_space.seed(0)
    for _ in range(200):
        actions = theirs.action_space.sample()
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("env_id", dict.fromkeys(case[0] for case in CONTINUOUS + DISCRETE))
def test_pictures_are_gymnasiums(env_id, closing):
    ours, theirs = (
        closing(vecconn.make_vec(env_id, 2, mode, render_mode="rgb_array"))
        for mode in ("compiled", "sync")
    )
    ours.reset(seed=4), theirs.reset(seed=4)
    theirs.action_space.seed(0)
    for _ in range(4):
        np.testing.assert_array_equal(ours.render(), theirs.render())
        actions = theirs.action_space.sample()
        ours.step(actions), theirs.step(actions)


def test_an_option_changes_one_envs_dynamics():
    ours, theirs = (vecconn.make_vec("CartPole-v1", 1100, mode) for mode in ("compiled", "sync"))
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.set_attr("gravity", 100.0, indices=[1050])
    actions = np.ones(1100, int)
    np.testing.assert_allclose(ours.step(actions)[0], theirs.step(actions)[0], atol=1e-6)
    assert ours.get_attr("gravity")[1049:1052] == (9.8, 100.0, 9.8)


@pytest.mark.parametrize("env_id", ["vecconn/Snake-v0", "vecconn/Tag-v0", "Taxi-v4", "Acrobot-v1"])
def test_built_in_envs_pass_the_check(env_id):
    assert vecconn.check_env(env_id, steps=120, max_episode_steps=40).episodes > 0


def test_snake_eats_grows_and_dies():
    envs = vecconn.make_vec("vecconn/Snake-v0", render_mode="rgb_array")
    envs.reset(seed=0)
    covered = np.zeros((8, 8), int)
    covered[0, 0] = 1
    for name, value in {"row": 0, "column": 0, "food": 1, "covered": covered}.items():
        envs.set_attr(name, [value])
    observations, rewards, *_ = envs.step([1])
    assert (rewards[0], observations[0, 0].sum(), observations[0, 1, 0, 1]) == (1, 2, 1)
    assert envs.render()[0].shape == (192, 192, 3)
    assert [each[0] for each in envs.step([0])[1:3]] == [-1, True]


@pytest.mark.parametrize("env_id", dict.fromkeys(case[0] for case in CONTINUOUS + DISCRETE))
def test_a_twin_has_the_originals_attributes(env_id):
    ours, theirs = vecconn.make_vec(env_id, 2), gymnasium.make_vec(env_id, 2, "sync")
    ours.reset(seed=3), theirs.reset(seed=3)
    actions = theirs.action_space.sample()
    ours.step(actions), theirs.step(actions)
    original = theirs.envs[0].unwrapped
    names = {*vars(original), *vars(type(original)), "_max_episode_steps", "_elapsed_steps"}
    (untracked,) = ours.connector.get_attr("untracked", [0])
    for name in untracked:
        with pytest.raises(AttributeError, match="does not keep"):
            ours.get_attr(name)
    # Gymnasium turns the taxi only when it draws it.
    skipped = {*untracked, "taxi_orientation", "metadata", "_np_random", "_np_random_seed"}
    for name in sorted(names - skipped):
        if name.startswith("__") or not theirs.envs[0].has_wrapper_attr(name):
            continue
        if callable(theirs.envs[0].get_wrapper_attr(name)):
            assert callable(ours.connector.get_attr(name)[0]), name
            continue
        for found, expected in zip(ours.get_attr(name), theirs.get_attr(name), strict=True):
            if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
                assert isinstance(found, np.ndarray), name
                np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=name)
            elif name == "state":
                np.testing.assert_allclose(found, expected, atol=1e-6)
            else:
                np.testing.assert_equal(found, expected, name)


def test_the_originals_methods_can_be_called_but_what_it_alone_has_cannot_be_set():
    envs = vecconn.make_vec("Taxi-v4", 2)
    assert [list(each) for each in envs.call("decode", 499)] == [[4, 4, 4, 3]] * 2
    with pytest.raises(AttributeError, match="Unknown Taxi field 'locs'"):
        envs.set_attr("locs", None)


def test_mountain_cars_low_is_an_option_and_names_its_field_in_old_snapshots():
    envs = vecconn.make_vec("MountainCar-v0", 2, low=[0.1, 0.2], high=[0.1, 0.2])
    np.testing.assert_allclose(envs.reset()[0][:, 0], [0.1, 0.2])
    envs.set_options({"low": -0.3, "high": -0.3})
    saved = envs.snapshot()
    old = {name.replace("start_", ""): array for name, array in saved.arrays.items()}
    fresh = vecconn.make_vec("MountainCar-v0", 2)
    fresh.restore(vecconn.Snapshot(saved.header, old))
    assert fresh.get_attr("start_low") == (0.1, 0.2)
    np.testing.assert_allclose(fresh.reset()[0][:, 0], -0.3)
