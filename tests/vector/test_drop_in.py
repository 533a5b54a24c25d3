"""vecconn against Gymnasium's own `SyncVectorEnv`."""

import copy
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import vector as wrappers
from hypothesis import given
from hypothesis import strategies as st
from toys import MODES, Counter, GymCounter, Relay, Scripted, zeros

import vecconn
from vecconn.core.infos import batch_infos, split_infos

BOTH = pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, vecconn.AsyncVectorEnv])
LEAVES = [
    spaces.Box(-1, 1, (2, 3)),
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(0, 255, (40, 40, 3), np.uint8),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Text(4),
    spaces.Sequence(spaces.Discrete(3)),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES).map(copy.deepcopy),
    lambda part: (
        st.lists(part, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), part, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


class Random(gymnasium.Env):
    """Everything is drawn from its stream, and it reports the action that it was given."""

    def __init__(self, observation_space, action_space, chatty):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space
        self.chatty = chatty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {"options": repr(options)} if self.chatty else {}

    def step(self, action):
        draw = self.np_random.random(5)
        info = {
            "x": float(draw[0]),
            "n": np.int32(3),
            "v": draw[:2],
            "flag": draw[1] > 0.5,
            "ok": True,
        }
        if self.chatty:
            info |= {"action": repr(action), "deep": {"er": {"y": 1}} if draw[2] > 0.5 else {}}
        return (
            self.observation_space.sample(),
            draw[2],
            draw[3] < 0.2,
            draw[4] < 0.2,
            info if draw[0] < 0.8 else {},
        )


def assert_same(ours, theirs):
    assert data_equivalence(ours, theirs, exact=True), f"{ours}\n{theirs}"


@pytest.mark.parametrize(
    "kind",
    [
        vecconn.SyncVectorEnv,
        partial(vecconn.AsyncVectorEnv, num_workers=2),
        partial(vecconn.AsyncVectorEnv, num_workers=2, shared_memory=False),
    ],
)
@given(
    SPACES,
    SPACES,
    st.sampled_from(MODES),
    st.sampled_from([1, 3, 11]),
    st.integers(0, 99),
    st.booleans(),
)
def test_every_mode_and_space_matches(kind, observed, acted, mode, size, seed, chatty):
    factories = [partial(Random, observed, acted, chatty)] * size
    theirs = gymnasium.vector.SyncVectorEnv(factories, autoreset_mode=mode)
    with kind(factories, autoreset_mode=mode) as ours:
        assert (ours.observation_space, ours.action_space) == (
            theirs.observation_space,
            theirs.action_space,
        )
        assert_same(
            ours.reset(seed=seed, options={"a": 1}), theirs.reset(seed=seed, options={"a": 1})
        )
        theirs.action_space.seed(seed)
        for step in range(10):
            actions = theirs.action_space.sample()
            expected = theirs.step(actions)
            assert_same(ours.step(actions), expected)
            mask = expected[2] | expected[3]
            if mask.any() and (mode == "Disabled" or step == 5):
                assert_same(
                    ours.reset(options={"reset_mask": mask}),
                    theirs.reset(options={"reset_mask": mask}),
                )


@pytest.mark.parametrize("mode", [None, "sync", "async"])
@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.ClipAction,
        wrappers.FlattenObservation,
        wrappers.DictInfoToList,
        partial(wrappers.RescaleAction, min_action=0.0, max_action=1.0),
        partial(wrappers.DtypeObservation, dtype=np.float64),
        partial(wrappers.ClipReward, min_reward=-1.0),
        wrappers.RecordEpisodeStatistics,
    ],
)
def test_gymnasiums_vector_wrappers_run_on_top(wrap, mode, closing):
    ours = closing(wrap(vecconn.make_vec("Pendulum-v1", 2, mode, max_episode_steps=4)))
    theirs = wrap(gymnasium.make_vec("Pendulum-v1", 2, max_episode_steps=4))
    np.testing.assert_allclose(ours.reset(seed=0)[0], theirs.reset(seed=0)[0], atol=1e-4)
    for _ in range(10):
        actions = np.full((2, 1), 0.75, np.float32)
        found, expected = ours.step(actions), theirs.step(actions)
        for left, right in zip(found[:4], expected[:4], strict=True):
            np.testing.assert_allclose(left, right, atol=1e-4)
        if "episode" in expected[4]:
            np.testing.assert_allclose(
                found[4]["episode"]["r"], expected[4]["episode"]["r"], atol=1e-4
            )


@BOTH
def test_attributes_and_calls(kind, closing):
    envs = closing(kind([lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")] * 2))
    assert envs.metadata["autoreset_mode"] is vecconn.AutoresetMode.NEXT_STEP
    assert "autoreset_mode" not in gymnasium.make("CartPole-v1").metadata
    envs.reset(seed=np.int64(3))
    assert envs.np_random_seed == (3, 4)
    envs.reset(seed=[None, 9])
    assert envs.np_random_seed == (3, 9)
    envs.set_attr("gravity", [1.0, 2.0])
    envs.set_attr("gravity", 5.0, indices=[1])
    assert envs.get_attr("gravity") == envs.call("gravity") == (1.0, 5.0)
    assert envs.get_attr("gravity", indices=[1, 0]) == (5.0, 1.0)
    assert [frame.shape for frame in envs.render()] == [(400, 600, 3)] * 2
    envs.close()
    envs.close()
    assert envs.closed


@BOTH
@pytest.mark.parametrize(
    "given", [np.array([[0.1], [7.0]]), [[1], [2]], np.ones((2, 1), np.float16)]
)
def test_an_env_gets_the_action_as_given_and_may_keep_it(kind, given, closing):
    envs = closing(kind([partial(Scripted, action_space=spaces.Box(-1, 1, (1,)))] * 2))
    envs.reset()
    expected = copy.deepcopy(given[1])
    envs.step(given)
    envs.step(np.zeros((2, 1)))
    assert_same(envs.get_attr("received")[1][0], expected)


@BOTH
def test_different_observation_spaces(kind, closing):
    factories = [partial(Scripted, spaces.Box(0, top, (1,))) for top in (1, 2)]
    with pytest.raises(RuntimeError, match="observation_mode='different'"):
        kind(factories)
    envs = closing(kind(factories, observation_mode="different"))
    assert envs.observation_space.high.tolist() == [[1], [2]]


@BOTH
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 0.5], np.float64),
        ([1, 2.0], np.int64),
        ([True, 7], np.int64),
        ([np.float32(1), 0.1], np.float64),
        ([np.uint8(1), -1], np.int64),
        ([1, 2**70], object),
        ([0.5, 2**60 + 1], object),
        ([1, None], object),
        ([1, "one"], object),
        ([{"a": 1}, 2], object),
        ([np.zeros(2, int), np.full(2, 0.5)], np.float64),
        ([np.zeros(2), np.ones(1)], object),
    ],
)
def test_no_info_value_is_lost(kind, values, dtype, closing):
    envs = closing(kind([partial(Scripted, info={"key": value}) for value in values]))
    envs.reset()
    column = envs.step(zeros(2))[4]["key"]
    assert column.dtype == dtype
    np.testing.assert_equal(
        [np.asarray(each).tolist() for each in column],
        [np.asarray(each).tolist() for each in values],
    )


def test_infos_split_back_into_rows():
    infos = [{"a": 1, "b": {"c": 0.5}}, {}, {"_private": "x", "a": 2}]
    assert split_infos(batch_infos(infos), 3) == infos


def test_all_envs_step_before_any_is_reset():
    log = []

    class Logging(GymCounter):
        def result(self):
            log.append("step" if self.t else "reset")
            return super().result()

    envs = vecconn.SyncVectorEnv([partial(Logging, 1)] * 2, autoreset_mode="SameStep")
    envs.reset()
    envs.step(zeros(2))
    assert log[2:] == ["step", "step", "reset", "reset"]
    assert [type(env) for env in envs.envs] == [Logging] * 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
@pytest.mark.parametrize(
    "make",
    [
        partial(Random, spaces.Dict(a=LEAVES[0], b=LEAVES[6]), spaces.Tuple(LEAVES[:2]), False),
        partial(gymnasium.make, "CartPole-v1"),
        Counter,
        Relay,
    ],
)
def test_a_copy_of_a_sync_env_goes_on_by_itself(make, clone):
    envs = vecconn.SyncVectorEnv([make] * 9, autoreset_mode="SameStep")
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(30)]
    envs.step(actions[0])
    other = clone(envs)
    assert_same(*([each.step(batch) for batch in actions] for each in (other, envs)))


@pytest.mark.parametrize("mode", ["compiled", "async"])
def test_other_batches_refuse_to_be_copied(mode, closing):
    with pytest.raises(vecconn.UnsupportedError, match="snapshot"):
        copy.deepcopy(closing(vecconn.make_vec("CartPole-v1", 2, mode)).connector)


class Hiding(gymnasium.Wrapper):
    def get_wrapper_attr(self, name):
        return "hidden" if name == "length" else super().get_wrapper_attr(name)

    def set_wrapper_attr(self, name, value, *, force=True):
        return super().set_wrapper_attr(name, -value, force=force)


def test_attributes_go_where_gymnasium_puts_them():
    def shadowed():
        env = gymnasium.Wrapper(gymnasium.Wrapper(GymCounter()))
        env.env.length = 7
        return env

    factories = [shadowed, GymCounter, lambda: gymnasium.Wrapper(Hiding(GymCounter()))]
    found = []
    for kind in (vecconn.SyncVectorEnv, gymnasium.vector.SyncVectorEnv):
        envs = kind(factories)
        before = envs.get_attr("length")
        envs.set_attr("length", [1, 2, 3])
        envs.set_attr("new", 4)
        inner = [(env.unwrapped.length, hasattr(env.unwrapped, "new")) for env in envs.envs]
        found.append((before, envs.get_attr("length"), envs.get_attr("new"), inner))
        with pytest.raises(AttributeError, match="absent"):
            envs.get_attr("absent")
    assert found[0] == found[1]


@pytest.mark.parametrize("mode", MODES[:2])
def test_gymnasium_and_vecconn_envs_share_a_batch(mode):
    batches = [
        vecconn.SyncVectorEnv([partial(kind, length=2) for kind in kinds], autoreset_mode=mode)
        for kinds in ([GymCounter, Counter, GymCounter], [GymCounter] * 3)
    ]
    for envs in batches:
        envs.set_attr("length", [2, 3, 4])
        envs.set_options({"length": 1}, [0])
    assert_same(*(envs.reset(seed=0) for envs in batches))
    for _ in range(9):
        assert_same(*(envs.step(zeros(3)) for envs in batches))
    assert_same(*(envs.get_attr("draw") for envs in batches))


@pytest.mark.parametrize("mode", MODES)
def test_anyones_vector_env_is_a_back_end(mode):
    factories = [partial(GymCounter, length) for length in (2, 3)]
    ours = vecconn.ManualConnector(factories, mode)
    theirs = vecconn.make_connector(gymnasium.vector.SyncVectorEnv(factories, autoreset_mode=mode))
    ours.reset(0), theirs.reset(0)
    for _ in range(9):
        expected, found = ours.step(zeros(2)), theirs.step(zeros(2))
        for name in ("observations", "next_observations", "active", "done_rows", "episode_returns"):
            assert_same(getattr(found, name), getattr(expected, name))
        if mode == "Disabled" and len(ids := expected.completed_ids):
            ours.reset(env_ids=ids), theirs.reset(env_ids=ids)
