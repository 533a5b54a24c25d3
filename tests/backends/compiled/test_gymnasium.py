"""An unchanged `gymnasium.Env` plays the episodes and infos of `SyncVectorEnv`."""

import copy
import itertools
import logging
import platform
import time
import uuid
from functools import partial

import gymnasium
import minatar.gym
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode
from gymnasium_envs import LOG, Dice, Digger, Find, Kind, Levels, Market, Noisy, Walk
from side_by_side import assert_same, compare, reference

import vecconn
from vecconn.backends.compiled.python_calls import PythonCalls
from vecconn.compiler import build


def compiled(make, count=3, **keywords):
    return vecconn.make_vec(make, count, "compiled", **keywords)


def kernel_of(envs):
    return envs.connector.backend.runner.kernel


def play_both(envs, theirs, steps=20):
    envs.action_space.seed(1)
    for step in range(steps):
        actions = envs.action_space.sample()
        assert_same(envs.step(actions), theirs.step(actions), f"step {step}")


def both(make, count=3):
    envs, theirs = compiled(make, count), reference(make, count)
    assert_same(envs.reset(seed=2), theirs.reset(seed=2))
    return envs, theirs


def prices():
    rng = np.random.default_rng(0)
    columns = {"open": rng.random(20), "close": rng.random(20), "volume": np.arange(20)}
    dates = pd.date_range("2020-01-25", periods=20)
    return pd.DataFrame(columns | {"name": [f"day {n}" for n in range(20)], "date": dates})


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("make", [Walk, Digger, Dice, Levels, partial(Market, prices())])
def test_episodes_and_infos_are_those_of_sync(make, mode):
    envs = compiled(make, autoreset_mode=mode)
    assert compare(envs, make, 60) > 3
    assert bool(kernel_of(envs).python_reset) == (make is Levels)


@pytest.mark.parametrize(
    "name",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
        *("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1"),
        *("minigrid:MiniGrid-DoorKey-5x5-v0", "minigrid:MiniGrid-Fetch-5x5-N2-v0"),
        *("popgym:popgym-ConcentrationEasy-v0", "popgym:popgym-MineSweeperEasy-v0"),
    ],
)
def test_published_envs(name):
    make = partial(gymnasium.make, name, max_episode_steps=40)
    envs = compiled(make)
    assert compare(envs, make, 100) > 3
    assert not kernel_of(envs).python_reset


@pytest.mark.parametrize("game", ["breakout", "asterix"])
def test_minatar(game):
    make = partial(minatar.gym.BaseEnv, game)
    assert compare(compiled(make, 12), make, 150) > 3


def classic(name):
    return partial(gymnasium.make, name, max_episode_steps=15)


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (Walk, wrappers.NormalizeObservation),
        (Walk, wrappers.NormalizeReward),
        (Walk, partial(wrappers.FrameStackObservation, stack_size=3)),
        (Walk, partial(wrappers.DelayObservation, delay=2)),
        (lambda: wrappers.TimeLimit(Walk(), 5), wrappers.TimeAwareObservation),
        (Walk, partial(wrappers.MaxAndSkipObservation, skip=2)),
        (Walk, partial(wrappers.DtypeObservation, dtype=np.float64)),
        (Walk, partial(wrappers.ReshapeObservation, shape=(2, 1))),
        (Walk, partial(wrappers.RescaleObservation, min_obs=np.float32(0), max_obs=np.float32(1))),
        (Walk, partial(wrappers.ClipReward, min_reward=0.5, max_reward=1.5)),
        (Walk, partial(wrappers.TransformReward, func=lambda reward: 2 * reward)),
        (Walk, partial(wrappers.StickyAction, repeat_action_probability=0.5)),
        (Walk, partial(wrappers.DiscretizeObservation, bins=50)),
        (Walk, wrappers.Autoreset),
        (Digger, lambda env: wrappers.FlattenObservation(wrappers.FilterObservation(env, ["dug"]))),
        (classic("Blackjack-v1"), wrappers.FlattenObservation),
        (classic("Pendulum-v1"), wrappers.ClipAction),
        (classic("Pendulum-v1"), partial(wrappers.DiscretizeAction, bins=5)),
        (classic("Pendulum-v1"), lambda env: wrappers.RescaleAction(env, *np.float32([0, 1]))),
    ],
)
def test_gymnasiums_wrappers(make, wrap):
    envs = compiled(make, wrappers=[wrap])
    assert compare(envs, lambda: wrap(make()), 40) > 3
    assert not kernel_of(envs).python_reset


def test_episode_statistics_read_the_clock():
    envs = compiled(Walk, wrappers=[wrappers.RecordEpisodeStatistics])
    envs.reset(seed=0)
    time.sleep(0.01)
    episode = [envs.step(np.full(3, 2))[4] for _ in range(6)][-1]["episode"]
    assert (episode["r"].tolist(), episode["l"].tolist()) == ([12.0] * 3, [6] * 3)
    assert (episode["t"] >= 0.01).all()


def test_each_env_is_what_its_call_of_the_factory_made():
    def factory():
        sizes = itertools.chain([3] * 10, itertools.count(4))
        return lambda: Walk(next(sizes))

    envs = compiled(factory(), 13)
    assert envs.get_attr("size") == (3,) * 10 + (4, 5, 6)
    compare(envs, factory(), 20)


def test_equal_data_is_stored_once():
    class Reader(Walk):
        def __init__(self):
            super().__init__()
            self.data = np.arange(5000.0)

        def step(self, action):
            return super().step(action + 0 * int(self.data[self.episodes]))

    envs = compiled(Reader, 20)
    assert "env.data" in kernel_of(envs).constants
    assert not envs.connector.backend.state.extras


def test_envs_with_other_spaces_or_one_identity_are_refused():
    sizes, only = itertools.count(2), Walk()

    def unlike():
        env = Walk()
        env.action_space = gymnasium.spaces.Discrete(next(sizes))
        return env

    with pytest.raises(ValueError, match="action_space of env 1"):
        compiled(unlike)
    with pytest.raises(ValueError, match="same object"):
        compiled(lambda: only)


def test_options_and_masks():
    envs, theirs = both(Walk)
    mask = np.array([True, False, True])
    for options in ({"start": 5}, {"start": 2.5}, {}):
        results = (each.reset(options=options | {"reset_mask": mask}) for each in (envs, theirs))
        assert_same(*results)
        play_both(envs, theirs, 9)


@pytest.mark.parametrize("make", [Walk, Dice])
def test_seeds_and_options_that_wait(make):
    ours, theirs = compiled(make), vecconn.make_vec(lambda: reference(make, 1).envs[0], 3, "sync")
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.set_seeds([[7, None, 8], [2**31], []])
        envs.set_options({"start": 4}, [2])
    play_both(ours, theirs, 40)


def test_a_very_large_seed():
    envs, theirs = compiled(Walk), gymnasium.vector.SyncVectorEnv([Walk] * 3)
    assert_same(envs.reset(seed=[2**70, 2**63, 1]), theirs.reset(seed=[2**70, 2**63, 1]))
    play_both(envs, theirs)


def test_unseeded_envs_differ_and_leave_the_callers_streams_alone():
    envs = compiled(Digger, 20)
    np.random.seed(0)
    assert len(set(envs.reset()[0]["goal"])) > 5
    dice = compiled(Dice)
    dice.reset(seed=0)
    dice.call("roll")
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_calls_and_attributes_reach_a_real_instance():
    envs = compiled(Walk, render_mode="ansi", wrappers=[wrappers.NormalizeReward])
    theirs = gymnasium.vector.SyncVectorEnv([lambda: wrappers.NormalizeReward(Walk())] * 3)
    assert envs.get_attr("position") == (None,) * 3
    assert_same(envs.reset(seed=2), theirs.reset(seed=2))
    for act in (
        lambda each: each.call("grow", 2),
        lambda each: each.set_attr("total", [1.0, 2.0, 3]),
        lambda each: each.set_attr("note", ["a", "b", "c"]),
        lambda each: [each.get_attr(name) for name in ("history", "total", "size", "note")],
        lambda each: each.get_attr("np_random_seed"),
        lambda each: each.render(),
    ):
        play_both(envs, theirs, 3)
        assert_same(act(envs), act(theirs))
    assert type(envs.get_attr("unwrapped")[1]) is Walk


def test_what_a_call_changes_stays_with_its_env():
    class Keeper(Walk):
        def __init__(self):
            super().__init__()
            self.notes = {"seen": []}

        def note(self, text):
            self.notes["seen"].append(text)

    envs = compiled(Keeper)
    envs.call("note", "a", indices=[1])
    envs.call("note", "b", indices=[0, 1])
    assert [each["seen"] for each in envs.get_attr("notes")] == [["b"], ["a", "b"], []]


def test_a_refused_action_keeps_the_infos():
    connector = vecconn.make_connector(Walk, 2, "compiled")
    connector.reset(seed=0)
    state = connector.step(np.array([0, 1]))
    with pytest.raises(ValueError, match="action"):
        connector.step(np.array([0, 7]))
    assert state.infos["moves"].tolist() == [1, 1]


@pytest.mark.parametrize("make", [Walk, Digger, Dice, partial(Market, prices())])
def test_a_snapshot_goes_on_in_a_new_batch(make, tmp_path):
    envs, other = (compiled(make, autoreset_mode="SameStep") for _ in range(2))
    envs.reset(seed=0)
    envs.action_space.seed(0)
    last = [envs.step(envs.action_space.sample()) for _ in range(3)][-1]
    envs.snapshot().save(tmp_path / "saved")
    observations, infos = other.restore(vecconn.Snapshot.load(tmp_path / "saved"))
    assert_same(observations, last[0])
    assert_same(infos, {key: value for key, value in last[4].items() if "final" not in str(key)})
    play_both(envs, other)


def test_a_snapshot_brings_what_init_drew():
    sizes = iter([4, 9])
    first, second = (compiled(partial(Walk, next(sizes)), 2) for _ in range(2))
    first.reset(seed=0)
    second.restore(first.snapshot())
    assert second.get_attr("size") == (4, 4)
    play_both(first, second)


class Sleepy(Walk):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


def test_a_step_that_is_mostly_python_stays_on_one_thread():
    envs = compiled(Sleepy, 4, num_workers=3)
    envs.reset()
    for _ in range(10):
        envs.step(envs.action_space.sample())
    assert envs.connector.backend.runner.threads == 1


class Reporter(Walk):
    """Its infos are all numbers, in more forms than one pass tells apart if `kinds` is large."""

    def __init__(self, kinds):
        super().__init__()
        self.kinds = kinds

    def step(self, action):
        *results, _ = super().step(action)
        draw = int(self.np_random.integers(self.kinds))
        info = {f"key {draw}": np.float32(0.1), "small": np.int8(-draw), "flag": draw > 1}
        if draw % 2:
            info["array"] = np.arange(3, dtype=np.int16) + draw
        return *results, info


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kinds", [4, 40])
def test_infos_of_numbers_in_many_forms(kinds, mode):
    make = partial(Reporter, kinds)
    assert compare(compiled(make, 5, autoreset_mode=mode), make, 100)


def test_threads_change_nothing():
    one, two = (compiled(Digger, 8192, num_workers=count) for count in (1, 2))
    assert two.connector.backend.runner.threads == 2
    for envs in (one, two):
        envs.reset(seed=0)
    for _ in range(6):
        actions = one.action_space.sample()
        ours, theirs = one.step(actions), two.step(actions)
        assert ours[0]["goal"] == theirs[0]["goal"]
        np.testing.assert_array_equal(ours[1], theirs[1])


def test_first_ready_stepping():
    ours, theirs = (vecconn.make_connector(Digger, 3, mode) for mode in ("compiled", "sync"))
    for connector in (ours, theirs):
        connector.reset(seed=0)
    for turn in range(20):
        ids = [[0, 2], [1], [0, 1, 2]][turn % 3]
        for connector in (ours, theirs):
            connector.send(np.full((len(ids), 2), turn % 2), ids)
        a, b = ours.recv(len(ids)), theirs.recv(len(ids))
        assert_same(a.observations, b.observations)
        assert_same(a.final_infos, b.final_infos)


@pytest.mark.parametrize("make", [Digger, Levels, partial(Market, prices())])
def test_the_second_batch_comes_from_the_cache(make, monkeypatch):
    compiled(make)
    monkeypatch.setattr(build, "build_kernel", None)
    compare(compiled(make), make, 20)


def test_print_logging_and_warnings_still_happen(capsys, caplog):
    envs = compiled(Noisy, 2)
    envs.reset(seed=0)
    caplog.clear()
    with pytest.warns(UserWarning, match="too far right"), caplog.at_level(logging.WARNING):
        envs.step(np.array([2, 0]))
    assert capsys.readouterr().out == "right 0\n"
    assert caplog.messages == ["went right"]


def test_a_message_that_is_not_logged_calls_no_python(caplog, monkeypatch):
    class Chatty(Walk):
        def step(self, action):
            LOG.debug(f"total {self.total:.1f}")
            return super().step(action)

    envs = compiled(Chatty, 1)
    envs.reset(seed=0)
    with monkeypatch.context() as patch:
        patch.setattr(PythonCalls, "_call", None)
        envs.step(np.array([0]))
    with caplog.at_level(logging.DEBUG):
        (total,) = envs.get_attr("total")
        envs.step(np.array([0]))
    assert caplog.messages == [f"total {total:.1f}"]


def test_a_step_that_sometimes_prints_is_simd_and_right(capsys):
    class Counts(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(999), spaces.Discrete(9)

        def reset(self, *, seed=None, options=None):
            self.count = 0
            return 0, {}

        def step(self, action):
            self.count += 1
            if action == 3:
                print("three")
                self.count += 10
            return self.count, self.count / 2, self.count > 30, False, {}

    envs = compiled(Counts, 600)
    obstacle = kernel_of(envs).obstacle
    # ARM's vectors hold two such numbers, which do not pay in so short a step.
    assert not obstacle or (platform.machine() in ("aarch64", "arm64") and "no gain" in obstacle)
    assert compare(envs, Counts, 12) > 100
    printed = capsys.readouterr().out.count("three")
    assert printed > 1000
    assert printed % 2 == 0


class Spinner(gymnasium.Env):
    """Its state is by turns None, a float32 array, a view of a larger one, and a tuple."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(4)

    def __init__(self, speed):
        self.speed, self.state = speed, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.state is None:
            self.state = self.np_random.random(2).astype(np.float32)
        return np.float32(self.state), {}

    def step(self, action):
        angle = float(self.state[0]) + self.speed
        while angle > 3.0:
            angle -= 2.0
        before, self.state = self.state, np.array([[0.0, 0.0], [angle, action]])[1]
        if action == 1:
            self.state = self.state.astype(np.float32)
        elif action == 2:
            self.state = angle, 2.0
        return np.float32(self.state), before[1], action == 3, False, {}


@pytest.mark.parametrize("speed", [0.7, 30.0])
def test_small_arrays_of_changing_kinds_need_no_heap(speed):
    make = partial(Spinner, speed)
    envs, theirs = both(make, 100)
    assert "env.state" not in envs.connector.backend.state.storage.on_heap
    play_both(envs, theirs)
    assert_same(envs.get_attr("state"), theirs.get_attr("state"))
    for each in (envs, theirs):
        each.set_attr("state", np.float32([1, 2]))
    envs.restore(envs.snapshot())
    play_both(envs, theirs)


def test_what_the_caller_can_see_is_shared_even_by_one_env():
    board = np.zeros(3)
    for make in (partial(Fills, board), lambda: Fills(board)):
        with pytest.raises(vecconn.CompileError, match="all envs share"):
            compiled(make, 1)


def test_close_reaches_each_env_with_its_state(tmp_path):
    class Logged(Walk):
        def close(self):
            with open(tmp_path / "log", "a") as file:
                file.write(f"{self.episodes} ")

    with compiled(Logged) as envs:
        envs.reset(seed=0)
    assert (tmp_path / "log").read_text() == "1 1 1 "


COUNTS = []


class SharesAList(Walk):
    def reset(self, *, seed=None, options=None):
        COUNTS.append(1)
        return super().reset(seed=seed)


class Writes(Walk):
    def step(self, action):
        with open("log", "a") as file:
            file.write("step")
        return super().step(action)


class Fills(Walk):
    def __init__(self, board):
        super().__init__()
        self.board = board

    def step(self, action):
        self.board[action] += 1
        return super().step(action)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (SharesAList, "`COUNTS`, which all envs share"),
        (partial(Fills, np.zeros(3)), "an argument of the env`, which all envs share"),
        (Writes, "`open` does not compile"),
        ("LunarLander-v3", "native code.*\n.*lunar_lander.py"),
    ],
)
def test_what_is_refused(make, words):
    if make == "LunarLander-v3":
        pytest.importorskip("Box2D")
    with pytest.raises(vecconn.CompileError, match=words):
        compiled(make)


def test_check_says_what_runs_where_and_the_gain():
    report = vecconn.check_env(Noisy, 30)
    assert report.episodes > 8
    assert report.gain > 0
    assert "`step` and `reset` are compiled" in repr(report)
    assert [line for line in report.python_lines if 'print("right"' in line]
    assert "next(self.names)" in vecconn.check_env(Levels, 10).python_reset


def test_ppo_compiles_or_says_why_not(capsys):
    from vecconn.train import evaluate, ppo

    result = ppo(Walk, total_steps=100)
    assert result.settings.num_envs == 256
    assert evaluate(result.policy, Walk, 5).mean >= 0
    assert "as Python" not in capsys.readouterr().err
    assert ppo(SharesAList, total_steps=100).settings.num_envs == 16
    (line,) = [each for each in capsys.readouterr().err.splitlines() if "Compiling" not in each]
    assert line.startswith("SharesAList runs as Python: `COUNTS.append(1)` (test_gymnasium.py")


class Uses(Walk):
    """Reports what a function of the env and the action gives."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        vars(self).update(copy.deepcopy(attributes))

    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"found": self.function(self, action)}


def moves_objects(env, action):
    cells = env.cells
    cells[action, 0] = Find(Kind.ORE, env.total) if action else None
    cells[:, 1] = [action, "x", 2.5]
    fresh = np.empty((2, 2), object)
    fresh[action % 2, 1] = [action]
    env.row = cells[0]
    return cells.tolist(), fresh.tolist(), np.full(2, None).tolist(), env.cells.copy()[2, 1]


def moves_strings(env, action):
    env.map[action] = "é#x"[action]
    line = np.array(["a", "bc"])
    return (
        np.argwhere(env.map == "é").tolist(),
        str(line[action % 2]),
        "#" in env.map,
        env.raw[1] == b"b",
    )


def uses_scipy(env, action):
    near = scipy.signal.convolve2d(np.eye(3) * action, np.ones((2, 2)), mode="same")
    return near, scipy.special.expit(env.total), env.noise.rvs(), scipy.stats.norm.cdf(env.total)


def uses_its_dict(env, action):
    vars(env)["last"] = action
    return (
        "last" in env.__dict__,
        env.__dict__.get("absent", 3),
        vars(env)["last"],
        len(uuid.uuid4().hex),
    )


def samples_spaces(env, action):
    if action == 0:
        env.spaces.seed(env.episodes)
    drawn = env.spaces.sample()
    return drawn, env.spaces.contains(drawn), drawn["box"] + 9 in env.spaces["box"]


def with_spaces():
    box = spaces.Box(np.float32([0, -np.inf, 1]), np.float32([1, 2, np.inf]))
    parts = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Discrete(4)])
    return Uses(samples_spaces, spaces=spaces.Dict({"box": box, "parts": parts}, seed=0))


def with_noise():
    env = Uses(uses_scipy)
    env.noise = scipy.stats.gamma(2.0, scale=3)
    return env


@pytest.mark.parametrize(
    "make",
    [
        partial(Uses, moves_objects, cells=np.full((3, 2), None)),
        partial(Uses, moves_strings, map=np.full((3, 2), "."), raw=np.asarray(["abc"], "c")[0]),
        with_noise,
        with_spaces,
        partial(Uses, uses_its_dict),
    ],
)
def test_what_else_envs_use(make):
    envs = compiled(make)
    compare(envs, make, 20)
    envs.call("grow", 0)
    other = compiled(make)
    other.restore(envs.snapshot())
    play_both(envs, other, 8)
