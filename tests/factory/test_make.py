"""From what the user named to a back end."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from toys import GymCounter, zeros

import vecconn

PONG = "ale_py:ALE/Pong-v5"


@pytest.mark.parametrize(
    ("arguments", "keywords", "backend"),
    [
        (["CartPole-v1"], {}, "compiled"),
        (["CartPole-v1"], {"sutton_barto_reward": True, "render_mode": "rgb_array"}, "compiled"),
        (["CartPole-v1"], {"render_mode": "rgb_array_list"}, "sync"),
        (["CartPole-v1"], {"wrappers": [gymnasium.wrappers.FlattenObservation]}, "sync"),
        (["CartPole-v1", 2, gymnasium.VectorizeMode.ASYNC], {}, "async"),
        (["Taxi-v4"], {"fickle_passenger": True}, "sync"),
        (["FrozenLake-v1"], {"map_name": None}, "sync"),
        ([GymCounter], {"num_workers": 1}, "async"),
        (["toys:Counter"], {}, "compiled"),
        (["toys:Counter"], {"wrappers": [gymnasium.wrappers.FlattenObservation]}, "sync"),
    ],
)
def test_the_default_mode_honours_every_argument(arguments, keywords, backend, closing):
    envs = closing(vecconn.make_vec(*arguments, **keywords))
    assert envs.connector.backend.name == backend
    envs.reset(seed=0)
    assert envs.step(zeros(envs.num_envs))[1].shape == (envs.num_envs,)


def test_sync_runs_gymnasiums_env_and_a_replaced_id_has_no_twin(monkeypatch):
    assert (
        type(vecconn.make_vec("CartPole-v1", 1, "sync").envs[0].unwrapped).__name__ == "CartPoleEnv"
    )
    monkeypatch.setitem(
        gymnasium.registry,
        "CartPole-v1",
        gymnasium.envs.registration.EnvSpec("CartPole-v1", GymCounter),
    )
    assert isinstance(vecconn.make_vec("CartPole-v1").envs[0].unwrapped, GymCounter)


def test_a_vector_envs_spec_makes_it_again():
    again = vecconn.make_vec(
        vecconn.make_vec("Pendulum-v1", 3, g=2.0, autoreset_mode="SameStep").spec
    )
    assert (again.num_envs, again.get_attr("g")[0], again.autoreset_mode.value) == (
        3,
        2.0,
        "SameStep",
    )


def test_the_vecconn_ids_are_plain_specs_with_their_classes_limits():
    for spec in [spec for spec in gymnasium.registry.values() if spec.namespace == "vecconn"]:
        stored = gymnasium.envs.registration.EnvSpec.from_json(spec.to_json())
        (env,) = vecconn.make_connector(stored, 1, "sync").environments
        assert env.max_episode_steps in (None, spec.max_episode_steps)


def test_python_envs_load_neither_numba_nor_workers(python):
    script = """
        import sys, vecconn
        print(sorted(name for name in sys.modules if name.startswith("vecconn")))
        vecconn.make_vec("CartPole-v1", 2, "sync").reset()
        print({"numba", "cloudpickle", "vecconn.envs"} & sys.modules.keys())
        print(all(getattr(vecconn, name) for name in vecconn.__all__))
    """
    loaded = "['vecconn', 'vecconn.factory', 'vecconn.factory.registry']"
    assert python(script).stdout.splitlines() == [loaded, "set()", "True"]


def test_gymnasium_makes_the_vecconn_ids():
    envs = gymnasium.make_vec("vecconn/CartPole-v1", 4, max_episode_steps=2)
    envs.reset(seed=0)
    assert envs.connector.backend.name == "compiled"
    assert [envs.step(zeros(4))[3].all() for _ in range(2)] == [False, True]
    gymnasium.utils.env_checker.check_env(gymnasium.make("vecconn/Snake-v0").unwrapped)


@pytest.mark.parametrize(
    ("mode", "workers", "backend"), [(None, None, "compiled"), ("async", 1, "async")]
)
def test_a_spec_suits_gymnasiums_make_vec_and_ours(mode, workers, backend, closing):
    settings = {"autoreset_mode": "SameStep", "num_workers": workers, "max_episode_steps": 3}
    envs = closing(vecconn.make_vec("Pendulum-v1", 3, mode, g=2.0, **settings))
    ours = closing(vecconn.make_vec(pickle.loads(pickle.dumps(envs.spec))))
    theirs = closing(gymnasium.make_vec(EnvSpec.from_json(envs.spec.to_json())))
    assert ours.connector.backend.name == backend
    for each in (envs, ours, theirs):
        each.reset(seed=0)
    for _ in range(4):
        first, *others = (each.step(np.ones((3, 1), np.float32)) for each in (envs, ours, theirs))
        for other in others:
            np.testing.assert_allclose(first[0], other[0], atol=1e-5)
            np.testing.assert_array_equal(first[3], other[3])


@pytest.mark.parametrize("keywords", [{"autoreset_mode": "SameStep"}, {"copy": False}])
def test_an_argument_does_not_swap_ales_vector_env_for_the_raw_one(keywords, closing):
    pytest.importorskip("ale_py")
    mode = AutoresetMode(keywords.get("autoreset_mode", "NextStep"))
    ours = closing(vecconn.make_vec(PONG, 2, **keywords))
    theirs = closing(gymnasium.make_vec(PONG, 2, autoreset_mode=mode))
    assert (type(ours), ours.metadata["autoreset_mode"]) == (type(theirs), mode)
    np.testing.assert_array_equal(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])


@pytest.mark.parametrize("mode", [None, "NextStep"])
def test_a_connector_on_ale_plays_its_vector_env(mode, closing):
    pytest.importorskip("ale_py")
    short = {"max_num_frames_per_episode": 60, "noop_max": 1}
    ours = closing(vecconn.make_connector(PONG, 2, autoreset_mode=mode, **short))
    theirs = closing(gymnasium.make_vec(PONG, 2, autoreset_mode=mode or "SameStep", **short))
    ours.reset(seed=1), theirs.reset(seed=1)
    endings = 0
    for _ in range(40):
        state, (observations, _, _, truncated, infos) = ours.step(zeros(2)), theirs.step(zeros(2))
        np.testing.assert_array_equal(state.observations, observations)
        np.testing.assert_array_equal(state.truncated, truncated)
        final = infos.get("final_obs", observations)
        np.testing.assert_array_equal(state.final_observations[truncated], final[truncated])
        endings += truncated.sum()
    assert endings


def test_a_mode_that_a_vector_env_lacks_never_gives_other_observations(monkeypatch, closing):
    def register(*wrappers):
        def make(num_envs):
            envs = gymnasium.vector.SyncVectorEnv([GymCounter] * num_envs)
            for wrap in wrappers:
                envs = wrap(envs)
            return envs

        spec = EnvSpec("Both-v0", GymCounter, vector_entry_point=make)
        monkeypatch.setitem(gymnasium.registry, "Both-v0", spec)

    register()
    assert closing(vecconn.make_connector("Both-v0", 2)).backend.name == "sync"
    register(lambda envs: gymnasium.wrappers.vector.ReshapeObservation(envs, (1, 1)))
    assert closing(vecconn.make_connector("Both-v0", 2)).reset().observations.shape == (2, 1, 1)
    for make in (vecconn.make_vec, vecconn.make_connector):
        with pytest.raises(vecconn.UnsupportedError, match="auto-reset mode"):
            make("Both-v0", 2, autoreset_mode="SameStep")
