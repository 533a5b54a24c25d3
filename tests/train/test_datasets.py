"""Data sets, as Minari itself reads them."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from toys import MODES, Counter, Fragile, Relay, Scripted, counter_vec, zeros

from vecconn.train import collect, evaluate, ppo

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["gymnasium", "async", "compiled"])
def test_episodes_are_whole_and_not_the_short_ones(kind, mode, closing):
    envs = closing(counter_vec(kind, [1, 100], mode))
    collect(lambda seen: seen[:, 0].astype(int) % 2, envs, 6, dataset_id="toy/count-v0")
    episodes = list(minari.load_dataset("toy/count-v0"))
    assert sorted(map(len, episodes)) == [1, 1, 1, 100, 100, 100]
    for episode in episodes:
        steps = np.arange(len(episode))
        assert episode.observations[:, 0].tolist() == [*steps, len(episode)]
        assert episode.actions.tolist() == (steps % 2).tolist()
        assert episode.terminations.tolist() == (steps == steps[-1]).tolist()
    assert list(minari.list_local_datasets()) == ["toy/count-v0"]


def test_gymnasium_replays_the_episodes():
    policy = ppo("CartPole-v1", memory=4, total_steps=1, seed=0).policy
    keywords = {"sample": True, "env_kwargs": {"max_episode_steps": 20}}
    dataset = collect(policy, "CartPole-v1", 30, dataset_id="cart-v0", **keywords)
    assert dataset.total_steps == evaluate(policy, "CartPole-v1", 30, **keywords).lengths.sum()
    env = dataset.recover_environment()
    for episode in dataset:
        env.reset()
        env.unwrapped.state = episode.observations[0].astype(float)
        played = [env.step(action) for action in episode.actions]
        np.testing.assert_allclose(
            [each[0] for each in played], episode.observations[1:], atol=1e-4
        )
        assert [each[3] for each in played] == episode.truncations.tolist()


def test_images_and_text_are_kept_as_they_are():
    space = spaces.Dict(eye=spaces.Box(0, 255, (32, 32, 3), np.uint8), words=spaces.Text(5))
    make = partial(Scripted, space, seen := space.sample())
    keywords = {"max_episode_steps": 2, "vectorization_mode": "sync"}
    (episode,) = collect(lambda _: zeros(1), make, 1, dataset_id="eye-v0", env_kwargs=keywords)
    np.testing.assert_array_equal(episode.observations["eye"][2], seen["eye"])
    assert episode.observations["words"][1:] == [seen["words"]] * 2


def test_minigrids_mission_is_text():
    pytest.importorskip("minigrid")
    keywords = {"env_kwargs": {"vectorization_mode": "sync"}, "dataset_id": "grid-v0"}
    (episode,) = collect(lambda _: zeros(1), "MiniGrid-Empty-5x5-v0", 1, **keywords)
    assert episode.observations["mission"][-1] == "get to the green goal square"


def test_memory_does_not_grow_with_the_episodes():
    def peak(episodes):
        tracemalloc.start()
        keywords = {"dataset_id": f"count-v{episodes}", "env_kwargs": {"length": 500}}
        collect(lambda _: zeros(20), Counter, episodes, num_envs=20, **keywords)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(1)
    assert peak(200) < 1.5 * peak(20)


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (Counter, "old-v0", "exists"),
        (Counter, "../up-v0", "no Minari id"),
        (Counter, "unnumbered", "no Minari id"),
        (Relay, "new-v0", "one agent"),
        (partial(Scripted, spaces.Sequence(spaces.Discrete(2))), "new-v0", "cannot store"),
        (partial(Scripted, spaces.Dict({"a/b": spaces.Discrete(2)})), "new-v0", "no '/'"),
    ],
)
def test_a_refusal_leaves_nothing(env, name, message, root):
    collect(lambda _: zeros(1), Counter, 1, dataset_id="old-v0")
    with pytest.raises((ValueError, FileExistsError), match=message):
        collect(
            lambda _: zeros(1), env, 1, dataset_id=name, env_kwargs={"vectorization_mode": "sync"}
        )
    assert [path.name for path in root.iterdir()] == ["old-v0"]
    assert minari.load_dataset("old-v0").total_steps == 3


def test_a_failure_leaves_no_half_of_a_data_set(root):
    with pytest.raises(ZeroDivisionError):
        collect(lambda seen: zeros(1) * (1 // int(2 - seen[0, 0])), Fragile, 1, dataset_id="a-v0")
    assert not list(root.iterdir())
