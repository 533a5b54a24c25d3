"""A batch gives back what it took, and one that cannot fit is refused early."""

import gc
import weakref

import numpy as np
import psutil
import pytest
from toys import Counter, Fragile, GymCounter, zeros

import vecconn


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    ("env", "mode"),
    [
        ("CartPole-v1", "compiled"),
        ("Taxi-v4", "compiled"),
        (GymCounter, "compiled"),
        (Counter, "sync"),
        (GymCounter, "sync"),
        (GymCounter, "async"),
    ],
)
@pytest.mark.parametrize("closes", [True, False])
def test_a_dropped_batch_is_freed_at_once(env, mode, closes, no_collector):
    envs = vecconn.make_vec(env, 2, mode, autoreset_mode="SameStep")
    envs.set_seeds([[1, 2], [3]])
    envs.reset(seed=0)
    envs.step(zeros(2))
    envs.get_attr("np_random")
    rollout = vecconn.train.Rollout(envs.connector, 2)
    for _ in rollout:
        rollout.step(zeros(2))
    block = weakref.ref(envs.connector.training_state.rewards.base)
    if closes:
        envs.close()
    del envs, rollout
    assert block() is None


@pytest.mark.parametrize(
    ("mode", "trouble"),
    [("sync", (lambda: 1 / 0,)), ("async", (lambda: 1 / 0,)), ("async", "exit")],
)
def test_a_batch_that_has_failed_is_freed_at_once(mode, trouble, no_collector):
    envs = vecconn.make_vec(Fragile, 2, mode)
    envs.reset()
    envs.set_attr("trouble", [None, trouble])
    try:
        envs.step(zeros(2))
    except (ZeroDivisionError, vecconn.WorkerError):
        backend = weakref.ref(envs.connector.backend)
    del envs
    assert backend() is None


@pytest.mark.parametrize("workers", [None, 2])
def test_python_envs_are_measured_before_they_fill_the_memory(workers, tmp_path):
    def heavy():
        with (tmp_path / "built").open("a") as log:
            log.write("x")
        env = GymCounter()
        env.map = np.ones(2**17)
        return env

    available = psutil.virtual_memory().available
    with pytest.raises(MemoryError, match="Each env takes"):
        vecconn.make_vec(heavy, 2 * available // 2**20, num_workers=workers)
    assert len((tmp_path / "built").read_text()) < 2000


def test_a_process_for_each_of_a_million_envs_is_refused():
    with pytest.raises(MemoryError, match="num_workers='auto'"):
        vecconn.AsyncVectorEnv([GymCounter] * 10**6)
