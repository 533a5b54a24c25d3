"""Worker processes: starting, failing and ending."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
import threadpoolctl
from gymnasium import error, spaces
from toys import Fragile, GymCounter, Scripted, zeros

import vecconn
from vecconn.backends.workers import process_worker

every_context = pytest.mark.parametrize("context", multiprocessing.get_all_start_methods())
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals.")


def fragile(context=None, size=4, **keywords):
    envs = vecconn.AsyncVectorEnv(
        [partial(Fragile, 100)] * size, context=context, **{"num_workers": 2} | keywords
    )
    envs.reset(seed=0)
    return envs


def report(caught):
    return "\n".join([str(caught.value), *caught.value.__notes__])


@every_context
@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("exit", "exit code 3"),
        pytest.param(
            (lambda: os.kill(os.getpid(), signal.SIGKILL),), "SIGKILL", marks=needs_signals
        ),
    ],
)
def test_a_crash_is_reported_at_once_and_a_reset_recovers(context, trouble, message, closing):
    envs, fired = closing(fragile(context)), []
    envs.connector.on_error.append(lambda connector: fired.append(connector.status))
    envs.set_attr("trouble", [1.5, None, None, trouble])
    start = time.monotonic()
    with pytest.raises(vecconn.WorkerError, match=f"envs 2 to 3 .*{message}"):
        envs.step(zeros(4))
    assert time.monotonic() - start < 1.4
    assert fired == [vecconn.ConnectorStatus.ERROR]
    envs.reset()
    envs.set_attr("trouble", None)
    assert envs.step(zeros(4))[0][:, 0].tolist() == [1] * 4


@every_context
def test_a_constructor_that_raises(context):
    def broken():
        raise LookupError("no such level")

    with pytest.raises(LookupError, match="no such level") as caught:
        vecconn.AsyncVectorEnv([GymCounter, broken], context=context)
    assert "building env 1" in report(caught)
    assert "in broken" in report(caught)
    assert not multiprocessing.active_children()


@every_context
def test_awkward_exceptions_keep_their_types_and_workers(context, closing):
    class TwoArgumentsError(Exception):
        def __init__(self, code, reason):
            super().__init__(f"{code}: {reason}")
            self.code = code

    def two():
        raise TwoArgumentsError(7, "seven")

    def unpicklable():
        raise KeyError(threading.Lock()) from None

    def locked():
        failure = OSError("locked")
        failure.lock = threading.Lock()
        raise failure

    envs = closing(fragile(context))
    pids = [process.pid for process in envs.processes]
    cases = [
        (two, TwoArgumentsError),
        (locked, OSError),
        (unpicklable, Exception),
        (sys.exit, vecconn.WorkerError),
    ]
    for trouble, kind in cases:
        envs.set_attr("trouble", [None, (trouble,), None, (lambda: 1 / 0,)])
        with pytest.raises(kind) as caught:
            envs.step(zeros(4))
        assert "Traceback" in report(caught)
        assert "env 1" in report(caught) or trouble is sys.exit
        assert "ZeroDivisionError: division by zero Raised in env 3" in report(caught)
        envs.reset()
    with pytest.raises(AttributeError, match="missing"):
        envs.get_attr("missing")
    with pytest.raises(TypeError, match="pickle"):
        envs.set_attr("lock", threading.Lock())
    assert envs.step(zeros(4))[0].all()
    assert [process.pid for process in envs.processes] == pids


@every_context
def test_a_time_out_leaves_no_stale_reply(context, closing):
    envs = closing(fragile(context))
    envs.set_attr("trouble", 0.3, indices=[0])
    envs.step_async(zeros(4))
    with pytest.raises(error.AlreadyPendingCallError):
        envs.step_async(zeros(4))
    with pytest.raises(multiprocessing.TimeoutError, match="step_wait"):
        envs.step_wait(timeout=0.01)
    with pytest.raises(error.NoAsyncCallError):
        envs.step_wait()
    assert envs.reset()[0].tolist() == [[0]] * 4
    envs.set_attr("nap", time.sleep)
    envs.call_async("nap", 0.15)
    with pytest.raises(multiprocessing.TimeoutError, match="call_wait"):
        envs.call_wait(timeout=0.01)
    assert envs.get_attr("length") == (100,) * 4
    assert envs.step(zeros(4))[0].tolist() == [[1]] * 4


@every_context
@pytest.mark.filterwarnings("ignore:.*pending call")
def test_closing_a_hung_env_takes_bounded_time(context):
    envs = fragile(context)
    envs.set_attr("trouble", 1000.0, indices=[0])
    envs.step_async(zeros(4))
    start = time.monotonic()
    envs.close()
    assert time.monotonic() - start < 6
    assert not any(process.is_alive() for process in envs.processes)


@every_context
@pytest.mark.parametrize("trouble", ["exit", 1000.0])
def test_a_restart_marks_its_rows_and_keeps_what_lasts(context, trouble, closing):
    envs = closing(fragile(context, max_restarts=1, step_timeout=1))
    envs.set_options({"length": 2}, env_ids=[3])
    envs.set_seeds([[11, 12]], env_ids=[2])
    envs.set_attr("length", 50)
    envs.reset()
    envs.step(zeros(4))
    worker = psutil.Process(envs.processes[1].pid)
    worker.kill() if trouble == "exit" else worker.suspend()
    state = envs.connector.step(zeros(4))
    assert state.observations[:, 0].tolist() == [2, 2, 0, 0]
    assert (state.active.tolist(), state.rewards.tolist()) == (
        [True, True, False, False],
        [1, 1, 0, 0],
    )
    assert state.restarted_ids.tolist() == [2, 3]
    assert envs.get_attr("limit") == (50, 50, 50, 2)
    assert envs.get_attr("draw", 2) == (np.random.default_rng(12).random(),)
    assert envs.step(zeros(4))[0][:, 0].tolist() == [3, 3, 1, 1]
    envs.set_attr("trouble", "exit", indices=[0])
    with pytest.raises(vecconn.WorkerError):
        envs.step(zeros(4))


def test_a_restart_under_first_ready_stepping_drops_stale_actions(closing):
    connector = closing(fragile(max_restarts=1)).connector
    connector.step(zeros(4))
    connector.backend.workers[1].process.kill()
    for env, active in ((2, False), (3, False), (3, True), (2, True)):
        connector.send([0], [env])
        state = connector.recv(1)
        assert (state.active[0], env in state.restarted_ids) == (active, not active)


def test_first_ready_stepping_passes_a_slow_env_and_starves_none(closing):
    class Slow(GymCounter):
        def reset(self, **keywords):
            time.sleep(0.2)
            return super().reset(**keywords)

    connector = closing(
        vecconn.AsyncVectorEnv([Slow] + [GymCounter] * 7, autoreset_mode="SameStep")
    ).connector
    connector.reset()
    connector.send(zeros(8))
    counts = np.zeros(8, int)
    while counts[0] < 7:
        ids = connector.recv(2).env_ids
        counts[ids] += 1
        connector.send(zeros(2), ids)
    assert counts[1:].min() > 3 * counts[0]


@every_context
def test_packing_does_not_change_trajectories(context):
    found = []
    for workers in (1, 3, 10):
        with vecconn.make_vec(
            "CartPole-v1", 10, "async", {"context": context}, num_workers=workers
        ) as envs:
            assert len(envs.processes) == workers
            found.append(
                [envs.reset(seed=0), *(envs.step(np.arange(10) * step % 2) for step in range(40))]
            )
    np.testing.assert_equal(found[1:], [found[0]] * 2)


@every_context
def test_workers_have_one_thread_and_streams_of_their_own(context, closing):
    class Probe(Scripted):
        def probe(self):
            threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            return threads, np.random.random(), self.np_random.random(), "numba" in sys.modules

    before = threadpoolctl.threadpool_info(), dict(os.environ)
    threads, legacy, own, numba = zip(
        *closing(vecconn.AsyncVectorEnv([Probe] * 2, context=context)).call("probe"), strict=True
    )
    assert threads == ({1}, {1})
    assert len({*legacy, *own}) == 4
    assert context == "fork" or not any(numba)
    assert (threadpoolctl.threadpool_info(), dict(os.environ)) == before


def test_exactly_num_envs_are_built_and_all_are_closed(tmp_path):
    class Noted(GymCounter):
        def __init__(self):
            (tmp_path / f"built {os.getpid()} {id(self)}").touch()

        def close(self):
            (tmp_path / f"closed {os.getpid()} {id(self)}").touch()

    vecconn.AsyncVectorEnv([Noted] * 3, num_workers=2).close()
    assert (
        sorted(path.name.split()[0] for path in tmp_path.iterdir())
        == ["built"] * 3 + ["closed"] * 3
    )


def test_the_usual_step_pickles_nothing_and_idle_workers_sleep(closing, monkeypatch):
    info = {"x": np.float64(0.5), "lives": 3, "pose": np.ones(4), "ok": True}
    envs = closing(
        vecconn.AsyncVectorEnv(
            [partial(Scripted, info=info, action_space=spaces.Box(0, 1, (2,)))] * 4, num_workers=2
        )
    )
    envs.reset()
    envs.step(np.zeros((4, 2)))
    with monkeypatch.context() as patch:
        patch.setattr(process_worker.ProcessWorker, "_transfer", None)
        assert envs.step(np.zeros((4, 2)))[4]["pose"].shape == (4, 4)
    worker = psutil.Process(envs.processes[0].pid)
    time.sleep(0.1)
    before = sum(worker.cpu_times()[:2])
    time.sleep(0.3)
    assert sum(worker.cpu_times()[:2]) - before < 0.03


@pytest.mark.skipif(sys.platform == "win32", reason="Its shared memory is no file system")
def test_too_little_shared_memory_is_explained(monkeypatch, closing):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 2**20))
    factories = [partial(Scripted, spaces.Box(0, 1, (2**18,)))] * 2
    with pytest.raises(MemoryError, match=r"need 6.0 MiB of shared memory.*--shm-size"):
        vecconn.AsyncVectorEnv(factories)
    assert closing(vecconn.AsyncVectorEnv(factories, shared_memory=False)).reset()[0].any()


def test_max_concurrency_and_a_custom_worker(closing):
    envs = closing(fragile(size=3, num_workers=None, max_concurrency=1))
    envs.set_attr("trouble", 0.1)
    start = time.monotonic()
    envs.step(zeros(3))
    assert time.monotonic() - start >= 0.3
    with pytest.raises(ValueError, match="pipe protocol"):
        vecconn.AsyncVectorEnv([GymCounter], worker=print)


@every_context
def test_an_env_defined_and_registered_at_run_time(context, closing, monkeypatch):
    class Local(GymCounter):
        pass

    monkeypatch.setitem(
        gymnasium.registry, "Local-v0", gymnasium.envs.registration.EnvSpec("Local-v0", Local)
    )
    envs = closing(
        vecconn.AsyncVectorEnv([lambda: gymnasium.make("Local-v0", length=1)], context=context)
    )
    envs.reset()
    assert envs.step([0])[2][0]


@pytest.mark.parametrize("context", sorted({*multiprocessing.get_all_start_methods()} - {"fork"}))
def test_a_missing_main_guard_says_so(context, python):
    done = python(
        f"import vecconn, toys; vecconn.AsyncVectorEnv([toys.GymCounter], context={context!r})",
        check=False,
    )
    assert "if __name__ == '__main__'" in done.stderr.splitlines()[-1]


SCRIPT = """
import signal, sys, time, numpy as np, vecconn, toys
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    settings = {"context": sys.argv[1], "daemon": sys.argv[2] != "end"}
    envs = vecconn.AsyncVectorEnv([toys.Fragile] * 2, **settings)
    envs.reset()
    envs.set_attr("trouble", 0.0 if sys.argv[2] == "end" else 1.0)
    print(*(process.pid for process in envs.processes), flush=True)
    try:
        envs.step(np.zeros(2, int))
    except KeyboardInterrupt:
        envs.reset()
        print(envs.step(np.zeros(2, int))[0].sum())
"""


@every_context
@pytest.mark.parametrize("ending", ["end", "kill", pytest.param("interrupt", marks=needs_signals)])
def test_a_script_leaves_nothing_behind(context, ending, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [
        sys.executable,
        "-W",
        "error::ResourceWarning",
        tmp_path / "script.py",
        context,
        ending,
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as parent:
        workers = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        if ending != "end":
            named = [
                m.path
                for m in psutil.Process(parent.pid).memory_maps()
                if m.path.startswith("/dev/shm")
            ]
            time.sleep(0.2)
            os.killpg(parent.pid, signal.SIGINT) if ending == "interrupt" else parent.kill()
        output, errors = parent.communicate(timeout=30)
    assert (output, errors) == ("2.0\n" * (ending == "interrupt"), "")
    assert not any(
        each.is_running() and each.status() != "zombie"
        for each in psutil.wait_procs(workers, 0.5)[1]
    )
    assert ending == "end" or not any(map(os.path.exists, named))


@pytest.mark.parametrize("first_ready", [False, True])
def test_messages_of_every_size_arrive_whole(first_ready, closing):
    connector = closing(vecconn.make_connector(Scripted, 2, "async"))
    connector.reset()
    for size in (1, *range(2**14 - 300, 2**14 + 20, 7), 10**6, 2):
        infos = [{"text": letter * size} for letter in "ab"]
        connector.set_attr("info", infos)
        assert list(connector.get_attr("info")) == infos
        if first_ready:
            connector.send(zeros(2))
        state = connector.recv() if first_ready else connector.step(zeros(2))
        assert state.infos["text"].tolist() == [infos[env]["text"] for env in state.env_ids]


def test_a_method_of_a_stand_in_reaches_the_worker(closing):
    connector = closing(vecconn.make_connector(GymCounter, 2, "async"))
    connector.environments[1].close()
    assert connector.get_attr("closed") == (False, True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has handles.")
@every_context
def test_a_closed_batch_keeps_no_descriptor_and_stays_readable(context):
    fragile(context).close()  # multiprocessing's own helpers start once.
    before = psutil.Process().num_fds()
    envs = fragile(context)
    envs.step(zeros(4))
    envs.close()
    assert psutil.Process().num_fds() == before
    state = envs.connector.training_state
    assert state.observations[:, 0].tolist() == state.infos["t"].tolist() == [1] * 4


def test_a_view_of_shared_memory_outlives_close():
    with fragile().connector as connector:
        state = connector.step(zeros(4))
    assert state.observations[:, 0].tolist() == state.infos["t"].tolist() == [1] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit.")
@every_context
def test_too_few_descriptors_are_explained(context, python):
    done = python(f"""
        import multiprocessing, resource, vecconn, toys
        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
            try:
                vecconn.AsyncVectorEnv([toys.GymCounter] * 40, context={context!r})
            except OSError as error:
                print(error, multiprocessing.active_children())
    """)
    assert "Cannot start 40 workers" in done.stdout
    assert done.stdout.endswith("`ulimit -n`. []\n")


def test_recv_waits_for_more_workers_than_windows_has_room_for(closing):
    envs = closing(vecconn.AsyncVectorEnv([Fragile] * 66, autoreset_mode="SameStep"))
    envs.reset()
    envs.set_attr("trouble", 0.2)
    envs.connector.send(zeros(66))
    assert sorted(envs.connector.recv().env_ids) == list(range(66))


def test_a_sleeping_parent_is_woken_and_does_not_poll(closing, monkeypatch):
    envs = closing(fragile())
    monkeypatch.setattr(process_worker, "_POLL_SECONDS", 1000)  # A missed signal would hang.
    for delay in np.linspace(0.0005, 0.002, 200):
        envs.set_attr("trouble", float(delay))
        assert envs.step(zeros(4))[0].shape == (4, 1)


def test_making_a_batch_leaves_the_last_traceback_for_the_debugger(closing, monkeypatch):
    def fail():
        clue = 42
        raise ValueError(clue)

    with pytest.raises(ValueError, match="42") as caught:
        fail()
    monkeypatch.setattr(sys, "last_value", caught.value, raising=False)
    closing(fragile()), closing(fragile())
    assert caught.value.__traceback__.tb_next.tb_frame.f_locals == {"clue": 42}
