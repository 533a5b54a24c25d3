from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import MODES, STORED, GymCounter, Scripted, counter_vec, zeros

import vecconn
from vecconn.core.normalization import RunningMoments
from vecconn.wrappers import FrameStack, NormalizeObservation, NormalizeReward


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, gymnasium.vector.SyncVectorEnv])
def test_frame_stack_matches_a_stack_around_each_env(kind, mode):
    def stacked(length):
        return gymnasium.wrappers.FrameStackObservation(GymCounter(length), 3)

    ours = FrameStack(
        kind([partial(GymCounter, length) for length in (2, 5)], autoreset_mode=mode), 3
    )
    theirs = kind([partial(stacked, length) for length in (2, 5)], autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for _ in range(14):
        found, expected = ours.step(zeros(2)), theirs.step(zeros(2))
        np.testing.assert_equal(found[:4], expected[:4])
        np.testing.assert_equal(
            list(found[4].get("final_obs", ())), list(expected[4].get("final_obs", ()))
        )
        if mode == "Disabled" and found[2].any():
            np.testing.assert_equal(
                *(each.reset(options={"reset_mask": found[2]}) for each in (ours, theirs))
            )


@pytest.mark.parametrize("normalize_first", [True, False])
def test_the_final_observation_is_scaled_and_stacked_like_the_others(normalize_first):
    envs = counter_vec("compiled", [4, 9], "SameStep")
    normalizer = NormalizeObservation(envs if normalize_first else FrameStack(envs, 3))
    envs = FrameStack(normalizer, 3) if normalize_first else normalizer
    envs.reset()
    for _ in range(20):
        envs.step(zeros(2))
    normalizer.frozen = True
    envs.reset()
    observations, *_, infos = [envs.step(zeros(2)) for _ in range(4)][-1]
    # Env 1 is at step 4 of its episode, where env 0 has just ended.
    np.testing.assert_array_equal(infos["final_obs"][0], observations[1], strict=True)
    assert observations in envs.observation_space
    assert (observations[0] < observations[1]).all()


def test_statistics_save_and_load_into_another_batch_size(tmp_path):
    space = spaces.Dict(x=spaces.Box(90, 110, (2,)), kind=spaces.Discrete(3))
    first, second = (
        NormalizeObservation(vecconn.SyncVectorEnv([partial(Scripted, space, given)] * size))
        for size, given in [(50, None), (1, {"x": [100, 111.5], "kind": 2})]
    )
    first.reset()
    for _ in range(100):
        first.step(zeros(50))
    first.save(tmp_path / "statistics")
    second.load(tmp_path / "statistics")
    second.frozen = True
    second.reset()
    observations = second.step([0])[0]
    np.testing.assert_allclose(observations["x"], [[0, 2]], atol=0.1)
    assert observations["kind"] == 2
    with pytest.raises(ValueError, match="another observation space"):
        NormalizeObservation(counter_vec("sync", [1])).load(tmp_path / "statistics")


@pytest.mark.parametrize("mode", MODES[:2])
def test_rewards_are_scaled_by_the_returns_of_real_transitions(mode):
    envs = NormalizeReward(counter_vec("compiled", [3], mode), gamma=0.5)
    envs.reset()
    rewards = [envs.step([0])[1][0] for _ in range(12 if mode == "SameStep" else 15)]
    assert rewards[-1] == pytest.approx(1 / np.std([1, 1.5, 1.75]))


def test_version_1_statistics_still_open():
    envs = NormalizeObservation(counter_vec("sync", [9]))
    envs.load(STORED / "statistics-1.npz")
    envs.frozen = True
    assert envs.reset()[0][0, 0] == pytest.approx(-1 / np.std([0, 1, 2]))


def test_running_moments():
    rows, moments = np.random.default_rng(0).normal(1e6, 2, (100, 3)), RunningMoments((3,))
    for part in np.split(rows, [1, 1, 40]):
        moments.update(part)
    np.testing.assert_allclose(
        [moments.mean, moments.variance], [rows.mean(0), rows.var(0)], rtol=1e-9
    )
