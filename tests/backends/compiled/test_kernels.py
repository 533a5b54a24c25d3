"""The cache, threads and snapshots of compiled envs."""

import copy
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from toys import STORED, Counter, zeros

import vecconn
from vecconn.compiler import cache
from vecconn.compiler.launcher import control

SCRIPT = """
    import numpy as np, vecconn, helper
    import sys
    from gymnasium import spaces
    from helper import TABLE
    SCALE = {scale}
    class Parent(vecconn.SingleAgentEnvironment):
        BONUS = {bonus}
        def extra(self, amount={default}):
            return amount + self.BONUS
    @vecconn.compiled
    class Env(Parent):
        def initialize(self):
            return vecconn.InteractionDefinition(spaces.Discrete(2), spaces.Discrete(2))
        def reset(self, out):
            out.observation = 0
        def step(self, action, out):
            out.observation = 0
            out.reward = SCALE + helper.outer() + helper.settings.gain + TABLE[1] + self.extra()
    envs = vecconn.make_vec(Env)
    envs.reset()
    print(int(envs.step([0])[1][0]), "vecconn.compiler.build" in sys.modules)
"""
HELPER = """
import enum, numba, numpy as np, types
TABLE = np.array([0, {table}])
settings = types.SimpleNamespace(gain={gain})
DEEP = {deep}
@numba.njit
def inner():
    return DEEP + {literal}
STEPS = {{"step": [{member}]}}
class Move(enum.Enum):
    UP = 0
    @property
    def step(self):
        return STEPS["step"][0]
def outer():
    return inner() + Move.UP.step
"""
PARTS = dict.fromkeys(
    ["scale", "bonus", "default", "table", "gain", "deep", "literal", "member"], 1
)


def run_case(python, tmp_path, parts=PARTS, **keywords):
    (tmp_path / "helper.py").write_text(HELPER.format(**parts))
    keywords = {
        "VECCONN_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONDONTWRITEBYTECODE": "1",
    } | keywords
    return python(SCRIPT.format(**parts), **keywords).stdout.split()


def test_the_cache_is_used_and_never_stale(python, tmp_path):
    assert run_case(python, tmp_path) == ["8", "True"]
    assert run_case(python, tmp_path) == ["8", "False"]
    for name in PARTS:
        assert run_case(python, tmp_path, PARTS | {name: 2}) == ["9", "True"], name
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert run_case(python, tmp_path) == ["8", "True"]


@pytest.mark.parametrize(
    ("edited", "is_built"), [("train/algorithm.py", "False"), ("compiler/new/folder.py", "True")]
)
def test_only_an_edit_to_what_kernels_are_made_of_spoils_them(edited, is_built, python, tmp_path):
    package = shutil.copytree(Path(vecconn.__file__).parent, tmp_path / "vecconn")
    assert run_case(python, tmp_path) == ["8", "True"]
    (package / edited).parent.mkdir(exist_ok=True)
    with open(package / edited, "a") as file:
        file.write("EDITED = True\n")
    assert run_case(python, tmp_path) == ["8", is_built]


def test_kernels_with_arrays_objects_and_calls_to_python_are_cached(python, tmp_path):
    script = """
        import sys, test_state, vecconn
        for env in ("FrozenLake-v1", "vecconn/Tag-v0", test_state.Farm):
            vecconn.make_connector(env)
        print("vecconn.compiler.build" in sys.modules)
    """
    settings = {"VECCONN_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    assert [python(script, **settings).stdout for _ in range(2)] == ["True\n", "False\n"]


def test_a_class_on_stdin_with_nowhere_to_write(python, tmp_path):
    nowhere = {"HOME": "/dev/null", "XDG_CACHE_HOME": "", "VECCONN_CACHE_DIR": ""}
    assert run_case(python, tmp_path, stdin=True, **nowhere) == ["8", "True"]


def test_eight_processes_on_an_empty_cache(python, tmp_path):
    run_case(python, tmp_path)
    environment = os.environ | {"VECCONN_CACHE_DIR": str(tmp_path / "empty")}
    command = {
        "args": [sys.executable, "script.py"],
        "cwd": tmp_path,
        "env": environment,
        "stdout": subprocess.PIPE,
    }
    processes = [subprocess.Popen(**command) for _ in range(8)]
    assert {process.communicate()[0].split()[0] for process in processes} == {b"8"}
    assert subprocess.run(**command).stdout.split() == [b"8", b"False"]
    assert len(list((tmp_path / "empty").iterdir())) == 2  # The env's kernel, and the runtime.


def test_the_cache_drops_what_was_used_longest_ago(python, tmp_path):
    run_case(python, tmp_path)
    (folder,) = {path.parent for path in tmp_path.rglob("*.kernel")}
    used = sorted(folder.iterdir())
    for path in used:
        os.utime(path, (0, 0))
    for index in range(cache.MOST_KERNELS):
        (folder / f"{index:032x}.kernel").touch()
    (folder / "mine.kernel").touch()
    assert run_case(python, tmp_path) == ["8", "False"]
    python("import vecconn; vecconn.make_vec('CartPole-v1')", VECCONN_CACHE_DIR=str(folder))
    assert len(list(folder.iterdir())) == cache.MOST_KERNELS + 1
    assert all(path.exists() for path in [*used, folder / "mine.kernel"])


class Callable(Counter):
    marks = vecconn.array(2, np.int32)

    def jump(self, steps):
        self.t += steps
        self.marks[0] += 1
        self.marks += 1
        return self.np_random.integers(1000), self.np_random_seed, type(self).__name__

    def twin(self):
        return copy.deepcopy(self)

    def spoil(self):
        self.t = 0.5


def test_a_method_acts_on_its_env_as_in_plain_python():
    found = []
    for mode in ("sync", "compiled"):
        connector = vecconn.make_connector(Callable, 3, mode, length=9)
        connector.reset(seed=0)
        results = [connector.call("jump", 2, indices=[2, 0]), connector.environments[1].jump(5)]
        connector.call("seed", 11, indices=0)
        results += [twin.jump(1) for twin in connector.call("twin")]
        with pytest.raises(TypeError, match="field `t`"):
            connector.call("spoil")
        results.append(connector.step(zeros(3)).observations.tolist())
        marks = [each.tolist() for each in connector.get_attr("marks")]
        found.append((results, marks, connector.get_attr("draw"), connector.call("jump", 0)))
    assert found[0] == found[1]
    assert found[0][0][-1] == [[3], [6], [3]]


def test_classes_from_one_factory_have_their_own_dynamics():
    def paying(amount):
        class Paying(Counter):
            def step(self, action, out):
                super().step(action, out)
                out.reward = amount

        return Paying

    batches = [vecconn.make_vec(paying(amount)) for amount in (2.0, 3.0)]
    for envs in batches:
        envs.reset()
    assert [envs.step([0])[1][0] for envs in batches] == [2, 3]


def trajectory(connector, steps=40, reset=True):
    if reset:
        connector.reset(seed=0)
    group, found = connector.training_definition.group, []
    for step in range(steps):
        state = connector.step(group.sample_actions(step))
        found.append(
            [state.next_observations, state.rewards.copy(), state.truncated.copy(), state.infos]
        )
    return found


def test_threads_give_identical_results():
    made = [vecconn.make_connector("CartPole-v1", 20_001, num_workers=count) for count in (1, 2, 4)]
    assert [connector.backend.runner.threads for connector in made] == [1, 2, 4]
    with ThreadPoolExecutor(3) as pool:
        one, *others = pool.map(trajectory, made)
    np.testing.assert_equal(others, [one, one])


def test_threads_follow_the_cost_of_a_step_and_change_nothing():
    one, three = (vecconn.make_connector("CartPole-v1", 37, num_workers=n) for n in (1, 3))
    runner, found = three.backend.runner, []
    for seconds in (1e-2, 1e-4, 1e-6, 1e-3):
        for _ in range(3):
            runner.words[control.OWN_TILES] = runner.words[control.NUM_TILES]
            runner.helpers.note_step(seconds, 0)
        found.append((runner.threads, runner.words[control.TILE_ENVS]))
        three.backend.limit_threads(3)
        runner.words[control.UNTIL_TIMED] = 10**6
        np.testing.assert_equal(trajectory(three), trajectory(one))
    assert found == [(3, 1), (2, 4), (1, 512), (3, 1)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_goes_on_without_its_threads(python):
    done = python("""
        import os, numpy as np, vecconn
        connector = vecconn.make_connector("CartPole-v1", 20_000, num_workers=2)
        connector.reset(seed=0)
        actions = np.ones(20_000, int)
        connector.step(actions)
        child = os.fork()
        total = sum(connector.step(actions).observations.sum() for _ in range(30))
        if child:
            os.wait()
        print(total)
    """)
    first, second = done.stdout.split()
    assert first == second


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4", "vecconn/Snake-v0", "vecconn/Tag-v0"])
def test_a_snapshot_goes_on_exactly(env_id, mode, tmp_path):
    first, second = (
        vecconn.make_connector(env_id, 9, autoreset_mode=mode, max_episode_steps=25)
        for _ in range(2)
    )
    trajectory(first, 13)
    first.set_seeds([[5, 2**70]], [2])
    if env_id == "CartPole-v1":
        first.set_options({"gravity": 3.0}, [1])
    first.snapshot().save(tmp_path / "batch")
    state = second.restore(vecconn.Snapshot.load(tmp_path / "batch"))
    np.testing.assert_equal(
        [state.observations, state.infos],
        [first.training_state.observations, first.training_state.infos],
    )
    np.testing.assert_equal(trajectory(second, 70, False), trajectory(first, 70, False))


def test_a_snapshot_opens_in_a_new_process(python, tmp_path):
    envs = vecconn.make_vec("Blackjack-v1", 5)
    envs.reset(seed=1)
    envs.snapshot().save(tmp_path / "batch")
    done = python("""
        import vecconn
        envs = vecconn.make_vec("Blackjack-v1", 5)
        envs.restore(vecconn.Snapshot.load("batch"))
        print([envs.step([1] * 5)[0][0].tolist() for _ in range(9)])
    """)
    assert json.loads(done.stdout) == [envs.step([1] * 5)[0][0].tolist() for _ in range(9)]


def test_a_version_1_snapshot_still_opens():
    connector = vecconn.make_connector("CartPole-v1", 3)
    state = connector.restore(vecconn.Snapshot.load(STORED / "snapshot-1.npz"))
    fresh = vecconn.make_connector("CartPole-v1", 3)
    trajectory(fresh, 5)
    np.testing.assert_allclose(state.observations, fresh.training_state.observations, atol=1e-6)
    for _ in range(20):
        np.testing.assert_allclose(
            connector.step(zeros(3)).observations, fresh.step(zeros(3)).observations, atol=1e-5
        )


def test_a_snapshot_that_does_not_fit_changes_nothing(tmp_path):
    small, large, plain = (
        vecconn.make_connector(Counter, size, mode)
        for size, mode in [(2, None), (3, None), (2, "sync")]
    )
    for connector in (small, large, plain):
        connector.reset()
    large.step(zeros(3))
    with pytest.raises(ValueError, match="num_envs=2, but this batch has 3"):
        large.restore(small.snapshot())
    assert large.get_attr("t") == (1, 1, 1)
    with pytest.raises(vecconn.UnsupportedError, match="compiled"):
        plain.snapshot()
    small.snapshot().save(path := tmp_path / "batch")
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged"):
        vecconn.Snapshot.load(path)
