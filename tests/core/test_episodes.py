"""Episode boundaries, on every back end that runs here."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from toys import KINDS, MODES, NUMBER, Counter, GymCounter, counter_vec, counters, zeros

import vecconn

every_kind = pytest.mark.parametrize("kind", KINDS)
every_mode = pytest.mark.parametrize("mode", MODES)


def play(connector, steps):
    """Each step's observations before it, and a copy of its state."""
    state = connector.reset(seed=0)
    for _ in range(steps):
        before = state.observations
        state = connector.step(zeros(connector.num_envs))
        yield before.copy(), state.copy()
        if connector.autoreset_mode.value == "Disabled" and len(state.completed_ids):
            state = connector.reset(env_ids=state.completed_ids)


@every_kind
def test_same_step_uses_every_action(kind, closing):
    connector = closing(counters(kind, [3]))
    states = [state for _, state in play(connector, 12)]
    assert [state.observations[0, 0] for state in states] == [1, 2, 0] * 4
    assert sum(state.rewards[0] for state in states) == 12
    assert connector.get_attr("actions") == (12,)


@every_kind
def test_next_step_resets_in_a_row_that_is_not_active(kind, closing):
    states = [state for _, state in play(closing(counters(kind, [3], "NextStep")), 12)]
    assert [state.observations[0, 0] for state in states] == [1, 2, 3, 0] * 3
    assert [state.active[0] for state in states] == [True, True, True, False] * 3
    assert [state.alive[0] for state in states] == [True, True, False, True] * 3
    assert [state.rewards[0] for state in states] == [1, 1, 1, 0] * 3


@every_kind
def test_disabled_freezes_an_env_and_a_vector_env_raises(kind, closing):
    envs = closing(counter_vec(kind, [1, 9], "Disabled"))
    envs.reset(seed=0)
    envs.step(zeros(2))
    with pytest.raises(AssertionError, match=r"Envs \[0\] have finished"):
        envs.step(zeros(2))
    draw = envs.get_attr("draw")[0]
    for step in (2, 3):
        state = envs.connector.step(zeros(2))
        assert state.observations[:, 0].tolist() == [1, step]
        assert (state.rewards.tolist(), state.active.tolist()) == ([0, 1], [False, True])
        assert len(state.done_rows) == 0
    assert envs.get_attr("draw")[0] == draw


@every_kind
@every_mode
@pytest.mark.parametrize("lengths", [[2, 3], list(range(1, 13))])
def test_staggered_endings_have_their_own_finals_and_totals(kind, mode, lengths, closing):
    if kind == "async" and len(lengths) > 2:
        lengths = lengths[:4]
    endings = np.zeros(len(lengths), int)
    for _, state in play(closing(counters(kind, lengths, mode)), 26):
        rows, expected = state.done_rows, np.array(lengths)[state.done_rows].tolist()
        assert (
            rows.tolist()
            == state.completed_ids.tolist()
            == np.flatnonzero(state.terminated).tolist()
        )
        assert state.final_observations[rows, 0].tolist() == expected
        assert (
            state.episode_returns[rows].tolist() == state.episode_lengths[rows].tolist() == expected
        )
        if mode == "SameStep" and len(rows):
            assert state.final_infos["t"][rows].tolist() == expected
            assert np.flatnonzero(state.final_infos["_t"]).tolist() == rows.tolist()
            assert not state.infos["t"][rows].any()
        endings[rows] += 1
    period = np.array(lengths) + (mode == "NextStep")
    assert endings.tolist() == ((26 + (mode == "NextStep")) // period).tolist()


@pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, vecconn.AsyncVectorEnv])
def test_dict_finals_and_kept_results_never_change(kind, closing):
    def make(length):
        return lambda: TransformObservation(
            GymCounter(length), lambda t: {"t": t}, spaces.Dict(t=NUMBER)
        )

    envs = closing(kind([make(2), make(3)], autoreset_mode="SameStep"))
    envs.reset()
    kept = [envs.step(zeros(2)) for _ in range(6)]
    assert [step[0]["t"][:, 0].tolist() for step in kept[:3]] == [[1, 1], [0, 2], [1, 0]]
    assert [step[2].tolist() for step in kept[:3]] == [[False, False], [True, False], [False, True]]
    assert [step[4]["t"].tolist() for step in kept[:3]] == [[1, 1], [0, 2], [1, 0]]
    assert kept[1][4]["final_obs"].tolist() == [{"t": 2}, None]
    assert kept[2][4]["final_obs"].tolist() == [None, {"t": 3}]
    assert "final_obs" not in kept[0][4]


@every_kind
def test_a_reset_cancels_a_pending_auto_reset(kind, closing):
    envs = closing(counter_vec(kind, [2]))
    envs.reset()
    envs.step([0])
    assert envs.step([0])[2][0]
    envs.reset(seed=1)
    assert envs.step([0])[0][0, 0] == 1
    assert envs.active[0]


@every_kind
@every_mode
def test_a_masked_reset_leaves_the_others_alone(kind, mode, closing):
    envs, untouched = (closing(counter_vec(kind, [4, 4, 4], mode)) for _ in range(2))
    for each in (envs, untouched):
        each.reset(seed=5)
        each.step(zeros(3))
    options = {"reset_mask": np.array([False, True, False])}
    observations, infos = envs.reset(options=options)
    assert "reset_mask" in options
    assert observations[:, 0].tolist() == [1, 0, 1]
    assert infos["_t"].tolist() == [False, True, False]
    for _ in range(3):
        state = envs.connector.step(zeros(3))
        untouched.step(zeros(3))
    assert state.done_rows.tolist() == [0, 2]
    assert state.episode_returns[[0, 2]].tolist() == [4, 4]
    assert envs.get_attr("draw")[::2] == untouched.get_attr("draw")[::2]


class Reusing(GymCounter):
    def __init__(self, dtype):
        super().__init__()
        self.array, self.info = np.zeros(1, dtype), {"nested": {}}

    def result(self):
        self.array[0] = self.info["t"] = self.t
        self.info["nested"]["array"] = self.array
        return self.array, self.info


@pytest.mark.parametrize("kind", [vecconn.SyncVectorEnv, vecconn.AsyncVectorEnv])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 2])
def test_finals_are_copied_before_an_env_reuses_them(kind, dtype, size, closing):
    envs = closing(kind([lambda: Reusing(dtype)] * size, autoreset_mode="SameStep"))
    envs.reset()
    infos = [envs.step(zeros(size)) for _ in range(3)][-1][4]
    assert (infos["final_obs"][0][0], infos["final_obs"][0].dtype) == (3, dtype)
    assert infos["final_info"]["t"][0] == infos["final_info"]["nested"]["array"][0, 0] == 3


@every_kind
@every_mode
def test_a_replay_buffer_gets_exactly_the_real_transitions(kind, mode, closing):
    connector, replay = closing(counters(kind, [3], mode)), []
    state = connector.reset()
    for _ in range(12):
        observations = state.observations
        state = connector.step([0])
        if state.active[0]:
            replay.append((observations[0, 0], state.next_observations[0, 0]))
        if mode == "Disabled":
            state = connector.reset(env_ids=state.completed_ids)
    assert replay == [(0, 1), (1, 2), (2, 3)] * (3 if mode == "NextStep" else 4)


@pytest.mark.parametrize("mode", ["sync", "async", "compiled"])
def test_the_time_limit_truncates(mode, closing):
    connector = closing(
        vecconn.make_connector(Counter, 3, mode, length=[2, 4, 9], max_episode_steps=4)
    )
    *_, (_, state) = play(connector, 4)
    assert state.terminated.tolist() == [True, True, False]
    assert state.truncated.tolist() == [False, True, True]


@every_kind
def test_views_cannot_change_an_env_and_outlive_close(kind):
    with counters(kind, [3, 3]) as connector:
        state = connector.reset()
        for _ in range(3):
            for name in (
                "observations",
                "rewards",
                "alive",
                "active",
                "episode_lengths",
                "terminated",
            ):
                getattr(state, name)[...] = 0 if name == "alive" else 1
            state = connector.step(zeros(2))
    assert state.episode_lengths.tolist() == state.final_observations[:, 0].tolist() == [3, 3]


@every_kind
def test_options_last_as_long_as_they_should(kind, closing):
    connector = closing(counters(kind, [3, 3]))

    def lengths(steps):
        found = [[], []]
        for _ in range(steps):
            state = connector.step(zeros(2))
            for row in state.done_rows:
                found[row].append(state.episode_lengths[row])
        return found

    connector.reset(options={"length": "2"})
    assert lengths(8) == [[2, 3, 3]] * 2
    connector.set_options({"length": 1}, env_ids=[1])
    assert lengths(6) == [[3, 3], [3, 1, 1, 1]]
    connector.reset(options=[None, {"length": 4}])
    assert lengths(6) == [[3, 3], [4, 1, 1]]


@every_kind
@pytest.mark.parametrize("mode", MODES[:2])
def test_a_schedule_seeds_each_episode(kind, mode, closing):
    connector, draws = closing(counters(kind, [1, 1], mode)), []
    connector.set_seeds([[7, 8, 9]], env_ids=[1])
    connector.reset()
    for _ in range(4):
        draws.append(connector.get_attr("draw", 1)[0])
        for _ in range(1 + (mode == "NextStep")):
            connector.step(zeros(2))
    assert draws == [
        *(np.random.default_rng(seed).random() for seed in (7, 8, 9)),
        np.random.default_rng(9).random(3)[2],
    ]


def test_a_compiled_step_allocates_no_array():
    with vecconn.make_connector("CartPole-v1", 4096) as connector:
        connector.reset(seed=0)
        actions = zeros(4096)
        connector.step(actions), connector.step(actions)
        tracemalloc.start()
        for _ in range(50):
            connector.step(actions)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1000
