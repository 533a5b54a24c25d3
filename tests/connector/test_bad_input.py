"""Bad input gets an error that names the cause, and nothing is lost."""

import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import error, spaces
from toys import KINDS, Counter, GymCounter, Scripted, counter_vec, zeros

import vecconn
from vecconn.core.system import require


@pytest.mark.parametrize("kind", KINDS)
def test_misuse_moves_no_env(kind):
    envs = counter_vec(kind, [9, 9, 9])
    with pytest.raises(error.ResetNeeded, match="reset"):
        envs.step(zeros(3))
    with pytest.raises(error.ResetNeeded, match="all of them"):
        envs.reset(options={"reset_mask": np.array([True, False, False])})
    envs.reset()
    for actions in (zeros(2), zeros(4), 0, np.int64(0), None):
        with pytest.raises((ValueError, TypeError), match="Give 3 actions"):
            envs.step(actions)
    for seed in (-1, 1.5, "1", [1, 2], [1, 2, -3]):
        with pytest.raises(ValueError, match="seed"):
            envs.reset(seed=seed)
    for ids in ([3], [-1], [0, 0], [True, False, True], [0.5]):
        with pytest.raises((ValueError, TypeError, IndexError), match=r"[Ee]nv"):
            envs.connector.reset(env_ids=ids)
    assert envs.connector.is_running
    assert envs.step(zeros(3))[0][:, 0].tolist() == [1, 1, 1]
    envs.close()
    for use in (envs.reset, partial(envs.step, zeros(3)), partial(envs.get_attr, "t")):
        with pytest.raises(error.ClosedEnvironmentError, match="close"):
            use()


@pytest.mark.parametrize("kind", ["sync", "async", "compiled"])
def test_a_vecconn_env_gets_only_valid_actions_and_options(kind, closing):
    envs = closing(counter_vec(kind, [9, 9, 9]))
    envs.reset()
    for bad in (2, -1, 0.5, np.nan, 2**40, 2**63):
        with pytest.raises(ValueError, match=r"action for env 1 .* Discrete\(2\)"):
            envs.step(np.array([0, bad, 0]))
    with pytest.raises(ValueError, match=r"shape \(3, 1\)"):
        envs.step(np.zeros((3, 1), int))
    for not_numbers in (["a", "b", "c"], np.zeros(3, "timedelta64[s]")):
        with pytest.raises(TypeError, match="Give numbers"):
            envs.step(not_numbers)
    for change in (lambda options: envs.reset(options=options), envs.set_options):
        with pytest.raises(ValueError, match="Did you mean 'length'"):
            change({"lenght": 1})
        with pytest.raises(ValueError, match="needs a int64 value"):
            change({"length": "long"})
    assert envs.connector.is_running
    assert envs.get_attr("actions") == (0, 0, 0)


@pytest.mark.parametrize("size", [3, 20_000])
def test_box_actions_are_checked_but_not_clipped(size):
    envs = vecconn.make_vec("MountainCarContinuous-v0", size)
    envs.reset(seed=0)
    actions = np.full((size, 1), 10, np.float32)
    assert envs.step(actions)[1].tolist() == [-10] * size
    actions[-1] = np.nan
    with pytest.raises(ValueError, match=f"env {size - 1} is"):
        envs.step(actions)
    assert envs.step(np.zeros((size, 2), np.float32)[:, :1])[1].tolist() == [0] * size


@pytest.mark.parametrize("kind", ["sync", "compiled"])
def test_an_ignored_action_may_be_invalid(kind):
    envs = counter_vec(kind, [1, 9])
    envs.reset()
    for ignored in (99, np.nan):
        envs.step([0, 0])
        assert envs.step(np.array([ignored, 0]))[0][0, 0] == 0


@pytest.mark.parametrize("mode", ["sync", "async", "compiled"])
def test_actions_may_be_tensors(mode, closing):
    torch, envs = pytest.importorskip("torch"), closing(vecconn.make_vec("CartPole-v1", 2, mode))
    envs.reset(seed=0)
    found = envs.step(torch.tensor([0, 1]))[0]
    envs.reset(seed=0)
    np.testing.assert_array_equal(found, envs.step([0, 1])[0])


@pytest.mark.parametrize("mode", ["sync", "async", "compiled"])
def test_actions_come_in_many_forms(mode, closing):
    envs = closing(vecconn.make_vec("CartPole-v1", 2, mode))
    results = []
    for actions in (
        np.array([0, 1]),
        [0, 1],
        (0, 1),
        np.array([0, 5, 1])[::2],
        np.array([1, 0])[::-1],
        np.array([0, 1], np.int8),
        np.array([0, 1], ">i8"),
        np.frombuffer(b"\0" + np.array([0, 1]).tobytes(), np.int64, offset=1),
    ):
        envs.reset(seed=0)
        results.append(envs.step(actions)[0].tolist())
    assert all(result == results[0] for result in results)


BYTES = spaces.Dict(pixels=spaces.Box(0, 255, (2,), np.uint8))


@pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, vecconn.AsyncVectorEnv])
@pytest.mark.parametrize(
    "pixels", [[1], 1, [[1, 2]], [0.5, 1], [300, 1], [-1, 1], [np.nan, 1], ["1", "2"], None]
)
def test_an_observation_is_never_broadcast_or_mangled(kind, pixels, closing):
    envs = closing(kind([partial(Scripted, BYTES), partial(Scripted, BYTES, {"pixels": pixels})]))
    envs.reset()
    with pytest.raises(
        ValueError, match=r"observation\['pixels'\] of env 1 .* Change the observation"
    ):
        envs.step(zeros(2))
    assert envs.connector.status is vecconn.ConnectorStatus.ERROR


@pytest.mark.parametrize("reward", [None, np.zeros(2), "much"])
def test_a_reward_must_be_a_number(reward):
    envs = vecconn.SyncVectorEnv([Scripted, partial(Scripted, reward=reward)])
    envs.reset()
    with pytest.raises(ValueError, match="env 1 gave reward"):
        envs.step(zeros(2))


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (spaces.Box(0, 9, (2,)), [1, 2]),
        (spaces.Box(0, 9, (2,)), np.array([0.1, 2])),
        (spaces.Box(0, 9, ()), np.float64(0.1)),
        (spaces.Discrete(9), np.int8(3)),
        (spaces.MultiBinary(2), np.array([True, False])),
    ],
)
def test_what_gymnasium_accepts_is_accepted(space, observation):
    factories = [partial(Scripted, space, observation, reward=np.float32(1))] * 2
    ours, theirs = vecconn.SyncVectorEnv(factories), gymnasium.vector.SyncVectorEnv(factories)
    ours.reset(), theirs.reset()
    np.testing.assert_equal(ours.step(zeros(2)), theirs.step(zeros(2)))


@pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, vecconn.AsyncVectorEnv])
def test_construction_refuses_what_is_no_batch(kind):
    env = GymCounter()
    with pytest.raises(ValueError, match="same object"):
        kind([lambda: env] * 2)
    with pytest.raises(ValueError, match="no environments"):
        kind([])
    with pytest.raises(TypeError, match="not an environment"):
        kind([lambda: 5])


@pytest.mark.parametrize(
    "make",
    [
        partial(vecconn.make_vec, "CartPole-v1", 10**12),
        partial(vecconn.make_vec, "CartPole-v1", 10**12, "sync"),
        partial(vecconn.SyncVectorEnv, [partial(Scripted, spaces.Box(0, 1, (10**6,)))] * 10**6),
    ],
)
def test_a_batch_that_cannot_fit_is_refused_quickly(make):
    start = time.monotonic()
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GiB"):
        make()
    assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"num_envs": 0}, "positive integer"),
        ({"vectorization_mode": "simd"}, "valid modes"),
        ({"vectorization_mode": "cuda"}, "no CUDA back end"),
        ({"autoreset_mode": "same"}, "SameStep"),
        ({"num_workers": "many"}, "auto"),
        ({"vectorization_mode": "sync", "num_workers": 2}, "async"),
        ({"max_episode_steps": 0}, "positive integer"),
        ({"lenght": 2}, "Did you mean 'length'"),
        ({"num_envs": 3, "length": [1, 2]}, "one for each of the 3"),
        ({"length": 1.5}, "cannot take 1.5"),
    ],
)
def test_bad_arguments(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        vecconn.make_vec(Counter, **keywords)


class PaidInArrays(Counter):
    def step(self, action, out):
        super().step(action, out)
        out.reward = np.full(1, 2.5)


@pytest.mark.parametrize("mode", ["sync", "async", "compiled"])
@pytest.mark.parametrize("shape", [(1,), (1, 1), None])
def test_a_reward_may_be_an_array_of_one_item(shape, mode, closing):
    class Paid(GymCounter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, np.full(shape, 2.5), *rest

    envs = closing(vecconn.make_vec(Paid if shape else PaidInArrays, 2, mode))
    envs.reset()
    observations, rewards, *_, infos = envs.step(zeros(2))
    assert (observations[:, 0].tolist(), rewards.tolist()) == ([1, 1], [2.5, 2.5])
    assert infos["t"].tolist() == [1, 1]


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[ray\]"'):
        require("not_installed", "ray")
