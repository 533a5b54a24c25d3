"""Batches of MuJoCo envs: episodes, models, snapshots, rendering and errors."""

import os
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from side_by_side import assert_same, compare, reference

import vecconn

mujoco = pytest.importorskip("mujoco")
from mujoco_envs import XML, Arm, Bare, Randomised, Rebuilt, probing  # noqa: E402

# Gymnasium itself refuses Pusher-v4 on MuJoCo 3 and later.
IDS = [
    name
    for name, spec in gymnasium.registry.items()
    if "envs.mujoco" in str(spec.entry_point) and spec.version in (4, 5) and name != "Pusher-v4"
]
KEYWORDS = {
    "Ant-v4": {"use_contact_forces": True, "terminate_when_unhealthy": False},
    "Ant-v5": {"main_body": "torso", "include_cfrc_ext_in_observation": False, "frame_skip": 2},
    "Hopper-v5": {"exclude_current_positions_from_observation": False, "healthy_reward": 2},
    "Humanoid-v5": {"include_cinert_in_observation": False, "contact_cost_range": (0, 0.1)},
}


@pytest.fixture(autouse=True)
def _away_from_the_clone(tmp_path, monkeypatch):
    """MuJoCo logs its warnings to a file."""
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        yield


def compiled(make, count=3, **keywords):
    return vecconn.make_vec(make, count, "compiled", **keywords)


def both(make, count=3):
    envs, theirs = compiled(make, count), reference(make, count)
    assert_same(envs.reset(seed=2), theirs.reset(seed=2))
    return envs, theirs


def play_both(envs, theirs, steps=20):
    envs.action_space.seed(1)
    for step in range(steps):
        actions = envs.action_space.sample()
        ours, expected = envs.step(actions), theirs.step(actions)
        assert_same(ours, expected, f"step {step}")
        np.testing.assert_array_equal(ours[0], expected[0])


def count_models(envs):
    return len(set(envs.connector.backend.columns["mujoco addresses"][:, 0]))


@pytest.mark.parametrize(("name", "keywords"), [*((name, {}) for name in IDS), *KEYWORDS.items()])
def test_gymnasiums_envs_play_as_they_do_there(name, keywords):
    keywords = keywords | {"max_episode_steps": 25}
    envs, theirs = compiled(name, 2, **keywords), gymnasium.make_vec(name, 2, "sync", **keywords)
    kernel = envs.connector.backend.runner.kernel
    assert (kernel.python_places, kernel.python_reset) == ((), "")
    assert_same(envs.reset(seed=3), theirs.reset(seed=3))
    for step in range(60):
        actions = envs.action_space.sample()
        assert_same(envs.step(actions), theirs.step(actions), f"step {step}")
    for ours, expected in zip(envs.get_attr("data"), theirs.get_attr("data"), strict=True):
        for field in ("time", "qpos", "qvel", "qacc_warmstart", "cfrc_ext"):
            np.testing.assert_array_equal(getattr(ours, field), getattr(expected, field))


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("make", [Arm, Randomised, Rebuilt, Bare])
def test_users_envs_play_as_under_sync(make, mode):
    envs = compiled(make, autoreset_mode=mode)
    assert bool(envs.connector.backend.runner.kernel.python_reset) == (make is Rebuilt)
    assert compare(envs, make, 40) >= 9


def test_threads_start_for_a_few_slow_envs_and_change_nothing():
    one, four = (compiled("Ant-v5", 8, num_workers=count) for count in (1, 4))
    assert_same(one.reset(seed=0), four.reset(seed=0))
    play_both(one, four, 40)
    assert [each.connector.backend.runner.threads for each in (one, four)] == [1, 4]


def test_envs_share_a_model_until_one_changes_its_own():
    envs, theirs = both(Arm, 4)
    assert envs.get_attr("dt") == theirs.get_attr("dt")
    assert count_models(envs) == 1
    envs.call("set_mass", 5.0, indices=[1, 3])
    for env in (1, 3):
        theirs.envs[env].unwrapped.set_mass(5.0)
    assert count_models(envs) == 2
    assert envs.call("mass") == theirs.call("mass")
    play_both(envs, theirs)


def test_a_model_that_python_was_given_stays_the_envs_own():
    envs, theirs = both(Arm)
    models = [each.get_attr("model")[1] for each in (envs, theirs)]
    play_both(envs, theirs, 3)
    for model in models:
        model.body_mass[2] = 4
    play_both(envs, theirs)


def test_set_attr_gives_an_env_another_model():
    envs, theirs = both(Arm)
    heavy = mujoco.MjModel.from_xml_path(str(XML))
    heavy.body_mass[1:] *= 3
    envs.set_attr("model", heavy, indices=[0, 2])
    for env in (0, 2):
        theirs.envs[env].unwrapped.model = heavy
    play_both(envs, theirs)
    envs.call("set_mass", 9.0, indices=[0])
    assert envs.call("mass")[2] == heavy.body_mass[2] != 9


def test_a_model_of_other_sizes_is_refused_and_nothing_is_lost():
    envs, theirs = both(Arm)
    with pytest.raises(ValueError, match="made for a model of other sizes"):
        envs.set_attr("model", mujoco.MjModel.from_xml_string("<mujoco/>"))
    play_both(envs, theirs)


def variant(folder, old, new):
    (path := folder / f"{len(list(folder.iterdir()))}.xml").write_text(
        XML.read_text().replace(old, new)
    )
    return partial(Arm, path)


def test_envs_may_differ_in_all_that_the_code_does_not_rely_on(tmp_path):
    scenery = variant(tmp_path, "<light", '<geom size=".1" pos="1 1 1"/><light')
    makers = [Arm, variant(tmp_path, 'gear="3"', 'gear="9"'), scenery]
    remaining = iter(makers)
    envs = compiled(lambda: next(remaining)())
    theirs = gymnasium.vector.SyncVectorEnv(makers)
    assert_same(envs.reset(seed=0), theirs.reset(seed=0))
    play_both(envs, theirs)


def test_an_env_with_other_ids_is_refused(tmp_path):
    makers = iter([Arm, variant(tmp_path, "<light", '<site name="first"/><light')])
    with pytest.raises(vecconn.CompileError, match=r"env 1 differs from the first env's in .*site"):
        compiled(lambda: next(makers)(), 2)


def test_python_code_writes_through_the_views_that_an_env_keeps():
    envs, theirs = both(Bare)
    envs.call("turn", 0.5, indices=[1])
    theirs.envs[1].unwrapped.turn(0.5)
    play_both(envs, theirs)


def test_a_new_kernel_that_writes_the_model_gives_each_env_its_own():
    class Wearing(Arm):
        wears = False

        def before(self, model, data):
            if self.wears:
                model.actuator_gear[:, 0] *= 0.9
            return {}

    envs, theirs = both(Wearing)
    assert count_models(envs) == 1
    for each in (envs, theirs):
        each.set_attr("wears", [False, True, False])
    play_both(envs, theirs)


@pytest.mark.parametrize("make", [Arm, Randomised, Rebuilt, Bare, "Ant-v5"])
def test_a_snapshot_goes_on_exactly(make, tmp_path):
    first, second = compiled(make), compiled(make)
    first.reset(seed=0)
    second.reset(seed=1)
    if make is Arm:
        first.call("set_mass", 3.0, indices=[1])
    actions = [first.action_space.sample() for _ in range(30)]
    for each in actions[:8]:
        first.step(each)
    first.snapshot().save(tmp_path / "state.npz")
    expected = [first.step(each) for each in actions]
    for envs in (first, second):
        envs.restore(vecconn.Snapshot.load(tmp_path / "state.npz"))
        np.testing.assert_equal([envs.step(each) for each in actions], expected)


def test_what_holds_an_envs_model_sees_a_restore():
    class Watched(Arm):
        def __init__(self):
            super().__init__()
            self.scales = self.model.vis.scale

        def rescale(self, width):
            self.scales.forcewidth = width

        def force_width(self):
            return self.model.vis.scale.forcewidth

    envs = compiled(Watched)
    envs.reset()
    envs.call("rescale", 2.0)
    snapshot = envs.snapshot()
    envs.call("rescale", 3.0)
    envs.restore(snapshot)
    envs.call("rescale", 4.0, indices=[1])
    assert envs.call("force_width") == (2.0, 4.0, 2.0)


def test_the_profiler_stands_still_in_compiled_steps_alone():
    def seconds(data):
        return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration

    envs, theirs = both(Arm, 1)
    ours = envs.get_attr("data")[0]
    before = seconds(ours)
    play_both(envs, theirs, 3)
    assert ours.time > 0
    assert seconds(ours) == before
    assert seconds(theirs.get_attr("data")[0]) > 0


def test_reading_the_profiler_is_refused():
    with pytest.raises(vecconn.CompileError, match="`timer` does not compile"):
        compiled(probing(lambda model, data, env: [data.timer[0].duration]))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_callback_in_python_is_refused_and_cannot_end_the_process():
    def control(model, data):
        if data.time > 0.2:
            raise ValueError("too late")
        data.qfrc_applied[0] = data.qpos[1]

    envs, theirs = both(Arm)
    model = mujoco.MjModel.from_xml_path(str(XML))
    mujoco.set_mjcb_control(control)
    try:
        play_both(envs, theirs, 10)
        with pytest.raises(mujoco.FatalError, match=r"Python exception raised \(in env 0\)"):
            envs.step(envs.action_space.sample())
        with pytest.raises(vecconn.CompileError, match="`mjcb_control` is written in Python"):
            compiled(partial(Bare, model), 1)
    finally:
        mujoco.set_mjcb_control(None)


def test_a_snapshot_of_another_release_names_it():
    envs = compiled(Arm)
    envs.reset()
    snapshot = envs.snapshot()
    snapshot.header["mujoco"]["release"] = "3.1.0"
    with pytest.raises(ValueError, match=r"Install mujoco==3\.1\.0"):
        envs.restore(snapshot)


def test_an_error_names_its_env_and_a_reset_mends_the_batch():
    envs, theirs = both(Arm, 8)
    envs.get_attr("model", indices=[5])[0].opt.integrator = 99
    with pytest.raises(mujoco.FatalError, match=r"invalid integrator \(in env 5\)\n.*mujoco_env"):
        envs.step(envs.action_space.sample())
    envs.get_attr("model", indices=[5])[0].opt.integrator = 0
    assert_same(envs.reset(seed=1), theirs.reset(seed=1))
    play_both(envs, theirs)


def test_errors_on_every_thread_leave_the_process_alive():
    envs = compiled("Ant-v5", 16, num_workers=4)
    models = envs.get_attr("model")
    for _ in range(5):
        envs.reset(seed=0)
        for _ in range(4):
            envs.step(envs.action_space.sample())
        for model in models[3:]:
            model.opt.integrator = 99
        with pytest.raises(mujoco.FatalError, match=r"\(in env 3\)"):
            envs.step(envs.action_space.sample())
        for model in models:
            model.opt.integrator = 1


def test_a_warning_reaches_the_users_handler():
    def blow_up(model, data, env):
        data.qvel[0] = np.nan if env.steps == 99 else data.qvel[0]
        return []

    envs, seen = compiled(probing(blow_up)), []
    envs.reset()
    envs.set_attr("steps", 99, indices=[2])
    mujoco.set_mju_user_warning(seen.append)
    try:
        envs.step(envs.action_space.sample())
    finally:
        mujoco.set_mju_user_warning(None)
    assert len(seen) == 1
    assert "QVEL" in seen[0]


def test_a_second_process_takes_the_kernel_from_the_cache(python):
    source = """
        import sys, vecconn
        envs = vecconn.make_vec("Hopper-v5", 2, "compiled")
        envs.reset(seed=0)
        print(envs.step(envs.action_space.sample() * 0)[1], "vecconn.compiler.build" in sys.modules)
    """
    first, second = (python(source).stdout.rsplit(maxsplit=1) for _ in range(2))
    assert second == [first[0], "False"]


def test_rendering_shows_each_envs_own_state(python):
    environment = {"MUJOCO_GL": os.environ.get("MUJOCO_GL", "egl")}
    probe = "import mujoco; mujoco.GLContext(8, 8).make_current()"
    if python(probe, check=False, **environment).returncode:
        pytest.skip("needs OpenGL with no window")
    python(
        """
        import gymnasium, numpy as np, vecconn
        keywords = {"render_mode": "rgb_array", "width": 64, "height": 64}
        envs = vecconn.make_vec("Hopper-v5", 2, "compiled", **keywords)
        theirs = gymnasium.make_vec("Hopper-v5", 2, "sync", **keywords)
        actions = [envs.action_space.sample() for _ in range(12)]
        films = []
        for each in (envs, theirs):
            each.reset(seed=0)
            films.append([(each.step(action), each.render())[1] for action in actions])
            each.close()
        np.testing.assert_array_equal(*films)
        assert not np.array_equal(*films[0][-1])
        """,
        **environment,
    )
