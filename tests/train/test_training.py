import math
from functools import partial

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation, TransformReward
from toys import MODES, STORED, Counter, GymCounter, Relay, Scripted, counter_vec, zeros

import vecconn
from vecconn.core import archive
from vecconn.train import evaluate, load, ppo

SMALL = {"num_envs": 8, "horizon": 16, "total_steps": 256, "seed": 0}


def test_cartpole_is_solved_in_gymnasiums_own_env():
    result = ppo("CartPole-v1", total_steps=400_000, seed=0)
    assert (
        evaluate(result.policy, "CartPole-v1", 10, env_kwargs={"vectorization_mode": "sync"}).mean
        >= 475
    )
    assert pandas.DataFrame(result.history).steps.iloc[-1] == result.steps == 401_408
    assert result.plot().get_xlabel() == "steps"


def weights(result):
    return result.policy.network.weights.tolist()


def test_a_seed_decides_a_run_whatever_the_threads():
    runs = [
        ppo("Pendulum-v1", total_steps=16_384, seed=seed, threads=threads)
        for seed, threads in [(0, 1), (0, 3), (1, 1)]
    ]
    assert weights(runs[0]) == weights(runs[1]) != weights(runs[2])


def test_runs_with_neighbouring_seeds_share_no_stream():
    seeds = []
    for seed in (0, 1):
        connector = vecconn.make_connector(Counter, 8)
        ppo(connector, **SMALL | {"seed": seed})
        seeds += connector.get_attr("np_random_seed")
    assert len(set(seeds)) == 16


@pytest.mark.parametrize("mode", MODES)
def test_truncation_bootstraps(mode):
    def make():
        return gymnasium.wrappers.TimeLimit(Scripted(spaces.Discrete(1), reward=1.0), 5)

    envs = gymnasium.vector.SyncVectorEnv([make] * 4, autoreset_mode=mode)
    result = ppo(
        envs,
        horizon=16,
        total_steps=6400,
        gamma=0.9,
        normalize_rewards=False,
        learning_rate=0.02,
        seed=0,
    )
    assert result.policy.value(0) == pytest.approx(10, abs=0.1)
    assert not envs.closed


@pytest.mark.parametrize(("limit", "gamma"), [(4, 0.75), (200, 0.99), (None, 0.99)])
def test_the_default_discount_looks_no_further_than_the_time_limit(limit, gamma):
    keywords = {"length": 300 if limit else 4, "max_episode_steps": limit}
    result = ppo(Counter, env_kwargs=keywords, num_envs=8, total_steps=1)
    assert result.history[-1]["gamma"] == gamma


def test_the_history_does_not_favour_the_last_rows():
    keywords = {"length": [40] * 128 + [60] * 128}
    history = ppo(Counter, env_kwargs=keywords, horizon=20, total_steps=256 * 140).history
    assert [row["episode_return"] for row in history[-2:]] == [50, 50]


class Matching(gymnasium.Env):
    """One step, paid for the action that the cue asks for."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(2, start=5),
        noise=spaces.Tuple([spaces.Box(0, 255, (2,), np.uint8), spaces.MultiDiscrete([2, 2])]),
    )

    def __init__(self, action_space, answers):
        self.action_space, self.answers = action_space, answers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return {"cue": 5 + self.cue, "noise": ([0, 255], [1, 0])}, {}

    def step(self, action):
        assert action in self.action_space
        reward = -np.abs(np.asarray(action, float) - self.answers[self.cue]).sum()
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.Discrete(3, start=-1), [-1, 1]),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), [[1, 2], [2, 0]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
        (spaces.Box(-0.5, 0.5, (2,)), [[-0.5, 0.5], [0.5, -0.5]]),
    ],
)
def test_every_kind_of_space_learns_and_survives_a_checkpoint(space, answers, tmp_path):
    make = partial(Matching, space, answers)
    ppo(make, num_envs=8, horizon=32, total_steps=5000, seed=0).save(tmp_path / "checkpoint")
    policy = load(tmp_path / "checkpoint").policy
    assert (policy.observation_space, policy.action_space) == (Matching.observation_space, space)
    assert evaluate(policy, make, 20).mean > -0.1
    assert policy(make().reset()[0]) in space


class Masked(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.banned = self.np_random.integers(3)
        return self.banned, {"action_mask": np.arange(3) != self.banned}

    def step(self, action):
        assert action != self.banned
        observation, info = self.reset()
        return observation, float(action), False, self.np_random.random() < 0.1, info


def test_masked_actions_are_never_taken():
    policy = ppo(Masked, num_envs=8, horizon=32, total_steps=8000, seed=0).policy
    assert policy([0, 1, 2]).tolist() == [2, 2, 1]
    assert policy(0, action_mask=[1, 1, 0]) != 2
    assert evaluate(policy, Masked, 5).mean > 0


def test_a_checkpoint_keeps_the_normalisers(tmp_path):
    def make():
        return TransformObservation(
            gymnasium.make("Pendulum-v1"), lambda x: 100 * x, spaces.Box(-800, 800, (3,))
        )

    result = ppo(make, **SMALL)
    result.save(tmp_path / "checkpoint")
    loaded, observations = load(tmp_path / "checkpoint"), np.array([[100, 0, -300], [0, 100, 5]])
    np.testing.assert_array_equal(loaded.policy(observations), result.policy(observations))
    assert loaded.policy.features.moments[0].variance.min() > 100
    resumed = ppo(make, resume=loaded, num_envs=4, total_steps=384)
    assert [row["steps"] for row in resumed.history] == [128, 256, 320, 384]
    with pytest.raises(ValueError, match="trained on the spaces"):
        ppo("CartPole-v1", resume=loaded, total_steps=999)


def test_a_version_1_checkpoint_still_opens():
    result = load(STORED / "checkpoint-1.npz")
    assert evaluate(result.policy, "CartPole-v1", 10).mean >= 475
    assert ppo("CartPole-v1", resume=result, total_steps=result.steps + 1).steps > 300_000


def test_a_damaged_or_newer_checkpoint_is_explained(tmp_path):
    (result := ppo(Counter, **SMALL)).save(path := tmp_path / "checkpoint")
    whole = path.read_bytes()
    at = whole.index(result.policy.network.named()["policy.1.weights"].tobytes())
    for damaged in (b"", whole[:-9], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    archive.write(path, "checkpoint", 99, {}, {})
    with pytest.raises(ValueError, match="newer vecconn"):
        load(path)


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_does_not_favour_short_episodes(mode):
    assert evaluate(lambda _: zeros(2), counter_vec("compiled", [1, 100], mode), 10).mean == 50.5


@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("vector", [False, True])
def test_an_envs_own_totals_are_reported(mode, vector):
    if vector:
        wrappers = gymnasium.wrappers.vector
        envs = wrappers.ClipReward(
            wrappers.RecordEpisodeStatistics(
                vecconn.SyncVectorEnv([GymCounter] * 8, autoreset_mode=mode)
            ),
            0,
            0.1,
        )
    else:
        envs = vecconn.SyncVectorEnv(
            [lambda: TransformReward(RecordEpisodeStatistics(GymCounter()), lambda r: r / 10)] * 8,
            autoreset_mode=mode,
        )
    result = ppo(envs, **SMALL)
    assert result.history[-1]["episode_return"] == evaluate(result.policy, envs, 9).mean == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reward": math.nan}, "Env 0 gave the reward nan"),
        ({"observation": [math.inf]}, "Env 0 gave the observation inf"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_loss_that_is_not_finite_names_its_cause(keywords, message):
    with pytest.raises(FloatingPointError, match=message):
        ppo(Scripted, env_kwargs=keywords, **SMALL)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        ppo("Pendulum-v1", learning_rate=1e30, **SMALL)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rte": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 1.5}, "from 0 to 1"),
        ({"epochs": 0}, "positive integer"),
        ({"minibatches": 999}, "cannot fill"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ppo(Counter, **SMALL | settings)


def test_a_callback_can_stop_the_run():
    assert (
        ppo(
            Counter,
            callback=lambda result: np.less(result.steps, 256),
            **SMALL | {"total_steps": 1e6},
        ).steps
        == 256
    )


def test_absent_agents_stay_out_of_the_statistics():
    result = ppo(Relay, num_envs=4, horizon=10, total_steps=120, seed=0)
    seen = [100, 101, 200, 201, 202, 203, 204, 303, 304]
    assert result.policy.features.moments[0].mean == pytest.approx(np.mean(seen))
    assert result.history[-1]["episode_length"] == 3
