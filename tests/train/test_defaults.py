"""PPO's defaults on envs as people write them."""

import math
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from toys import MODES, NUMBER, Counter, GymCounter, Recall, Relay, Scripted

import vecconn
from vecconn.train import Policy, Settings, evaluate, load, ppo

SMALL = {"num_envs": 32, "horizon": 32, "seed": 0}


class Bandit(gymnasium.Env):
    """One step, which costs the distance from the best action as a share of the range."""

    observation_space = spaces.Discrete(1)

    def __init__(self, low, high, best, dtype):
        self.action_space = spaces.Box(low, high, (1,), dtype)
        self.best, self.width = best, high - low

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -abs(float(action[0]) - self.best) / self.width, True, False, {}


@pytest.mark.parametrize(
    ("low", "high", "best", "dtype"),
    [
        (0, 100, 60, np.float32),
        (18, 30, 25.2, np.float64),
        (0, 1e-4, 2e-5, np.float32),
        (0, 4, 3, np.int64),
        (10, 250, 200, np.uint8),
    ],
)
def test_box_actions_of_any_range_are_learnt(low, high, best, dtype):
    policy = ppo(partial(Bandit, low, high, best, dtype), total_steps=30_000, **SMALL).policy
    assert policy(0) in policy.action_space
    assert float(policy(0)[0]) == pytest.approx(best, abs=0.05 * (high - low))


class OldSeeding(GymCounter):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.own = np.random.RandomState(seed + 1)
        return super().reset(seed=seed)


@pytest.mark.parametrize("mode", ["sync", "compiled"])
def test_seeds_fit_the_older_generators(mode):
    policy = ppo(OldSeeding, total_steps=1, vectorization_mode=mode, **SMALL).policy
    assert evaluate(policy, OldSeeding, 4, env_kwargs={"vectorization_mode": mode}).mean == 3


class Cue(gymnasium.Env):
    """One cell of a grid holds the code of the action that pays."""

    action_space = spaces.Discrete(3)

    def __init__(self, shape):
        self.shape = shape
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, shape, np.uint8), mission=spaces.Text(9)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code, image = self.np_random.integers(3), np.ones(self.shape, np.uint8)
        image.reshape(-1)[self.np_random.integers(2)] = 2 + self.code
        return {"image": image, "mission": "go"}, {}

    def step(self, action):
        reward = float(action == self.code)
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize(
    ("shape", "encoder"), [((4,), "mlp"), ((5, 5, 3), "conv"), ((3, 5, 5), "conv")]
)
def test_small_codes_are_learnt_and_text_is_left_out(shape, encoder, capsys, tmp_path):
    make = partial(Cue, shape)
    ppo(make, total_steps=20_000, **SMALL).save(tmp_path / "run")
    assert "leaves out observation['mission']" in capsys.readouterr().err
    result = load(tmp_path / "run")
    assert result.settings.encoder == encoder
    assert evaluate(result.policy, make).mean == 1
    assert ppo(make, resume=result, total_steps=21_000).steps > 21_000


@pytest.mark.parametrize(
    ("space", "axis"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), 0),
        (spaces.Box(0, 1, (10, 10, 10), bool), 0),
        (spaces.Box(0, 1, (12, 8, 8)), 1),
        (spaces.Box(0, 255, (3, 30, 40), np.uint8), 1),
        (spaces.Box(0, 255, (4, 7, 7, 3), np.uint8), 1),
        (spaces.Box(-1, 1, (6, 7), np.int8), 0),
        (spaces.Box(-np.inf, np.inf, (30, 8)), None),
        (spaces.Box(0, 1, (3, 3, 2)), None),
    ],
)
def test_the_encoder_follows_the_space(space, axis):
    (feature,) = Policy(space, spaces.Discrete(2), Settings()).features
    assert feature.treatment.grid_axis == axis


class Nested(gymnasium.Env):
    observation_space = spaces.Discrete(1)
    action_space = spaces.Dict(
        move=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 10, (2,))]),
        tool=spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": {"tool": np.array([1, 1, 0], np.int8)}}

    def step(self, action):
        (gear, force), tool = action["move"], action["tool"]
        reward = float(gear == 2) + tool - abs(force[0] - 7) / 5
        return 0, reward, True, False, self.reset()[1]


def test_dict_and_tuple_actions_are_learnt_with_their_masks():
    result = ppo(Nested, total_steps=30_000, **SMALL)
    action = result.policy(0, Nested().reset()[1]["action_mask"])
    assert action in Nested.action_space
    assert (action["move"][0], action["tool"]) == (2, 1)
    assert action["move"][1][0] == pytest.approx(7, abs=0.3)
    assert max(row["episode_return"] for row in result.history) <= 2


class LateMask(GymCounter):
    def step(self, action):
        observation, _, terminated, _, _ = super().step(action)
        reward = float(self.t > 1 and action == 1)
        return observation, reward, terminated, False, {"action_mask": np.array([1, 0])}


@pytest.mark.parametrize("mode", MODES)
def test_a_mask_that_the_reset_lacks_is_obeyed(mode):
    keywords = {"env_kwargs": {"autoreset_mode": mode}}
    result = ppo(partial(LateMask, 5), total_steps=3000, **keywords, **SMALL)
    assert [row["episode_return"] for row in result.history] == [0] * 3
    assert evaluate(result.policy, LateMask, 50, sample=True, **keywords).mean == 0


@vecconn.compiled
class Lottery(Counter):
    """One episode in ten is short."""

    def reset(self, out):
        self.length = 5 if self.np_random.random() < 0.1 else 100
        Counter.reset(self, out)


def test_the_curve_does_not_start_with_the_short_episodes():
    result = ppo(Lottery, total_steps=8 * 8192, seed=0)
    returns = [
        row["episode_return"] for row in ppo(Lottery, resume=result, total_steps=2**17).history
    ]
    assert np.isnan(returns).tolist() == ([True] * 3 + [False] * 5) * 2
    assert returns[3:8] + returns[11:] == pytest.approx([90.5] * 10, abs=8)


def test_a_row_that_never_ends_is_not_waited_for_for_ever():
    result = ppo(Counter, env_kwargs={"length": [3, 3, 10**9]}, horizon=600, total_steps=3600)
    assert [str(row["episode_return"]) for row in result.history] == ["nan", "3.0"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("env", "place"),
    [(Counter, "compiled"), (Counter, "sync"), (GymCounter, "compiled"), (GymCounter, "async")],
)
def test_infos_become_curves(env, place, mode):
    settings = {"num_envs": 2, "horizon": 12, "vectorization_mode": place}
    (row,) = ppo(env, env_kwargs={"autoreset_mode": mode}, total_steps=1, **settings).history
    assert (row["info/t"], row["final_info/t"]) == (2, 3)


def test_only_single_numbers_become_curves():
    info = {"cost": 2.5, "won": np.True_, "parts": {"a": 1}, "name": "x", "grid": np.ones(2)}
    make = partial(Scripted, info=info)
    (row,) = ppo(make, total_steps=1, vectorization_mode="sync", **SMALL).history
    curves = {key: value for key, value in row.items() if key.startswith("info/")}
    assert curves == {"info/cost": 2.5, "info/won": 1, "info/parts/a": 1}
    assert math.isnan(row["final_info/cost"])


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "vecconn/Snake-v0", "Taxi-v4", "vecconn/Tag-v0", Relay]
)
@pytest.mark.parametrize("mode", MODES[:2])
def test_a_rollout_in_one_kernel_is_that_of_single_steps(env, mode):
    class Stepwise(vecconn.ManualConnector):
        pass

    def history(kind):
        backend = vecconn.make_connector(env, 70, autoreset_mode=mode, max_episode_steps=20).backend
        result = ppo(kind(backend, mode), memory=8, horizon=13, total_steps=4000, seed=0)
        return [[v for key, v in row.items() if "second" not in key] for row in result.history]

    np.testing.assert_allclose(history(vecconn.ManualConnector), history(Stepwise), 1e-12)


def test_an_envs_error_in_that_kernel_has_its_id():
    @vecconn.compiled
    class Failing(Counter):
        def step(self, action, out):
            out.reward = 1 / (self.length - 7)
            self.observe(out)

    with pytest.raises(ZeroDivisionError, match="in env 90"):
        ppo(Failing, env_kwargs={"length": [3] * 90 + [7] * 70}, total_steps=1)


@pytest.mark.parametrize("mode", MODES)
def test_memory_is_learnt_and_played(mode, tmp_path):
    keywords = {"env_kwargs": {"autoreset_mode": mode}}
    ppo(Recall, memory=16, total_steps=30_000, **keywords, **SMALL | {"horizon": 7}).save(
        tmp_path / "run"
    )
    policy = load(tmp_path / "run").policy
    assert evaluate(policy, Recall, 200, num_envs=8, **keywords).mean == 1
    memory = None
    for observations in ([0, 1], [2, 2], [2, 2], [2, 2]):
        actions, memory = policy.step(observations, memory, [False, False])
    assert actions.tolist() == [0, 1]
    assert (policy.step([1, 1], memory, [True, False])[1][0] == policy.step(1)[1]).all()
    with pytest.raises(TypeError, match=r"policy\.step"):
        policy([0, 1])
    with pytest.raises(ValueError, match="`starts`"):
        policy.step([0, 1], memory)


def test_a_truncation_is_valued_with_the_episodes_own_memory():
    class Wage(Recall):
        def step(self, action):
            return 2, float(self.cue), False, False, {}

    settings = {"gamma": 0.5, "normalize_rewards": False, "env_kwargs": {"max_episode_steps": 3}}
    policy = ppo(Wage, memory=16, total_steps=100_000, **settings, **SMALL).policy
    memory = policy.step([2, 2], policy.step([0, 1])[1], False)[1]
    assert policy.value([2, 2], memory, False) == pytest.approx([0, 2], abs=0.15)


def test_samples_are_seeded():
    policy = ppo(Counter, total_steps=1, **SMALL).policy
    draws = [policy.sample(np.ones((99, 1)), seed=seed).tolist() for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]
    assert policy.sample([1.0]) in policy.action_space


def test_the_settings_are_those_that_were_used():
    keywords = {"length": 99, "max_episode_steps": 4}
    settings = ppo(Counter, env_kwargs=keywords, total_steps=1).settings
    assert (settings.gamma, settings.entropy_coefficient, settings.encoder) == (0.75, 0.01, "mlp")


def test_large_observations_take_little_more_than_the_rollout():
    make, used = (
        partial(Scripted, spaces.Box(0, 9, (128, 128)), np.ones((128, 128), np.float32)),
        [],
    )
    before, settings = (
        psutil.Process().memory_info().rss,
        {"num_envs": 16, "horizon": 128, "epochs": 1},
    )
    ppo(
        make,
        total_steps=1,
        callback=lambda _: used.append(psutil.Process().memory_info().rss),
        vectorization_mode="sync",
        **settings,
    )
    assert used[0] - before < 2 * 16 * 128 * 128 * 128 * 4


@pytest.mark.parametrize(
    ("observed", "acted", "message"),
    [
        (spaces.Discrete(10**6), None, "MultiDiscrete or a Box"),
        (NUMBER, spaces.Discrete(10**6), "Split"),
    ],
)
def test_a_huge_discrete_space_is_refused(observed, acted, message):
    with pytest.raises(ValueError, match=message):
        ppo(partial(Scripted, observed, action_space=acted), vectorization_mode="sync")
