"""A real two-node Ray cluster, on the loopback address."""

import time
from functools import partial

import gymnasium
import numpy as np
import pytest

pytest.importorskip("ray")

import ray
from ray.cluster_utils import Cluster
from side_by_side import compare
from toys import MODES, Fragile, Relay, zeros

import vecconn
from vecconn.backends.workers.actors import private_ray

NODE = {"num_cpus": 2, "object_store_memory": 10**8}


@pytest.fixture(scope="module")
def cluster():
    with private_ray():
        quick = {
            "health_check_period_ms": 500,
            "health_check_failure_threshold": 3,
            "health_check_initial_delay_ms": 0,
        }
        head = NODE | {"include_dashboard": False, "_system_config": quick}
        # From Python 3.13 a fork drops the exit hooks, and freeing Ray's there would crash it.
        cluster = Cluster(True, head_node_args=head, shutdown_at_exit=False)
        try:
            cluster.second = cluster.add_node(**NODE)
            ray.init(cluster.address, logging_level="error")
            assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.mark.parametrize(
    ("env", "local", "keywords"),
    [
        ("Taxi-v4", "compiled", {}),
        ("Taxi-v4", "sync", {"fickle_passenger": True}),
        (Relay, "compiled", {}),
    ],
)
def test_results_are_those_of_one_process(env, local, keywords, cluster, closing):
    remote = closing(
        vecconn.make_connector(env, 5, "ray", num_workers=2, max_episode_steps=6, **keywords)
    )
    here = vecconn.make_connector(env, 5, local, max_episode_steps=6, **keywords)
    group = here.training_definition.group
    for mode in MODES:
        remote.autoreset_mode = here.autoreset_mode = mode
        remote.reset(seed=1), here.reset(seed=1)
        for turn in range(15):
            states = [each.step(group.sample_actions(turn)).copy() for each in (remote, here)]
            for name in (
                "observations",
                "next_observations",
                "rewards",
                "active",
                "completed_ids",
                "infos",
                "final_infos",
            ):
                np.testing.assert_equal(*(getattr(state, name) for state in states), err_msg=name)
    remote.autoreset_mode = here.autoreset_mode = "SameStep"
    for each in (remote, here):
        each.reset(seed=1)
        each.send(zeros(2 * len(group.agents)), [4, 3])
    np.testing.assert_equal(remote.recv().observations, here.recv().observations)
    assert remote.get_attr("np_random_seed", [4, 0]) == (5, 1)
    assert ray.is_initialized()


def test_an_unchanged_env_compiles_in_the_actors(cluster, closing):
    make = partial(gymnasium.make, "minigrid:MiniGrid-Fetch-5x5-N2-v0", max_episode_steps=9)
    settings = {"vector_kwargs": {"compiled": True}, "num_workers": 2, "autoreset_mode": "SameStep"}
    envs = closing(vecconn.make_vec(make, 5, "ray", **settings))
    assert compare(envs, make, 30) > 5
    assert envs.get_attr("width") == (5,) * 5


def test_actors_play_whole_rollouts(cluster, closing, monkeypatch):
    connector = closing(vecconn.make_connector("CartPole-v1", 16, "ray", num_workers=2))
    monkeypatch.setattr(connector.backend, "step", None)
    settings = {"num_envs": 16, "horizon": 32, "total_steps": 2048, "seed": 0}
    remote, local = (
        vecconn.train.ppo(connector, **settings),
        vecconn.train.ppo("CartPole-v1", **settings),
    )
    np.testing.assert_allclose(
        remote.policy.network.weights, local.policy.network.weights, atol=1e-3
    )
    assert [row["episodes"] for row in remote.history] == [row["episodes"] for row in local.history]


def test_a_sweep_over_the_cluster_gives_the_single_runs(cluster, tmp_path):
    settings = {"num_envs": 8, "horizon": 16, "total_steps": 512, "eval_every": 200}
    found = vecconn.train.sweep("CartPole-v1", 2, out=tmp_path, parallel="ray", **settings)
    single = vecconn.train.ppo("CartPole-v1", seed=1, **settings)
    weights = [each.best.policy.network.weights for each in (found.results[1], single)]
    np.testing.assert_array_equal(*weights)
    assert (found.runs[1].folder / "metrics.csv").is_file()


def test_errors_and_the_loss_of_a_node(cluster, closing):
    class Placed(Fragile):
        def node(self):
            return ray.get_runtime_context().get_node_id()

    settings = {"max_restarts": 1, "actor_options": {"num_cpus": 1}}
    envs = closing(vecconn.make_vec(partial(Placed, 10_000), 4, "ray", settings, num_workers=2))
    envs.reset()
    envs.set_attr("trouble", [(lambda: 1 / 0,)], indices=[3])
    with pytest.raises(ZeroDivisionError, match="env 3"):
        envs.step(zeros(4))
    envs.set_attr("trouble", None)
    envs.reset()
    envs.step(zeros(4))
    lost = np.array(envs.call("node")) == cluster.second.node_id
    assert lost.sum() == 2
    cluster.remove_node(cluster.second, allow_graceful=False)
    for _ in range(1000):
        before = envs.connector.training_state.observations.copy()
        observations = envs.step(zeros(4))[0]
        if not envs.active.all():
            break
        time.sleep(0.05)
    assert envs.active.tolist() == (~lost).tolist()
    assert observations[:, 0].tolist() == np.where(lost, 0, before[:, 0] + 1).tolist()


def test_a_ray_that_we_start_ends_with_the_last_close(python):
    done = python("""
        import ray, vecconn
        arguments = "CartPole-v1", 2, "ray", {"num_workers": 1}
        first, second = vecconn.make_vec(*arguments), vecconn.make_vec(*arguments)
        print(ray.nodes()[0]["NodeManagerAddress"])
        first.close()
        print(second.reset()[0].shape)
        second.close()
        print(ray.is_initialized())
    """)
    assert done.stdout.splitlines() == ["127.0.0.1", "(2, 4)", "False"]


def test_no_ray_starts_behind_the_guards_back(python):
    done = python("""
        import ray, vecconn
        envs = vecconn.make_vec("CartPole-v1", 1, "ray", num_workers=1)
        envs.reset()
        ray.shutdown()
        ray.init = None  # If the test fails, it fails before anything starts.
        for use in (lambda: envs.step([0]), envs.reset):
            try:
                use()
            except vecconn.WorkerError as error:
                print("shut down" in str(error), ray.is_initialized())
        envs.close()
    """)
    assert done.stdout.splitlines() == ["True False"] * 2


def test_processes_start_beside_and_after_a_ray_of_ours(python):
    script = """
        import vecconn
        if __name__ == "__main__":
            actors = vecconn.make_vec("CartPole-v1", 1, "ray", num_workers=1)
            for _ in range(2):
                with vecconn.make_vec("CartPole-v1", 2, "async") as envs:
                    print(envs.reset()[0].shape)
                actors.close()
    """
    assert python(script).stdout.count("(2, 4)") == 2
