import pickle
from functools import partial

import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.butterfly import knights_archers_zombies_v11 as knights
from pettingzoo.test import parallel_api_test, parallel_seed_test
from toys import MODES, Relay, Unlike, zeros

import vecconn
from vecconn.envs import Tag

SOURCES = [
    (Relay, "sync"),
    (Relay, "async"),
    (Relay, "compiled"),
    (partial(vecconn.to_pettingzoo, Relay), "sync"),
    (partial(vecconn.to_pettingzoo, Relay), "async"),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("source", "backend"), SOURCES)
def test_agents_leave_and_join(source, backend, mode, closing):
    connector = closing(vecconn.make_connector(source, 2, backend, autoreset_mode=mode))
    assert connector.training_definition.row_agents == ("a", "b", "c") * 2
    assert connector.training_definition.row_envs.tolist() == [0, 0, 0, 1, 1, 1]
    state = connector.reset()
    for _ in range(2):
        assert (state.alive[3:].tolist(), state.observations[3:, 0].tolist()) == (
            [1, 1, 0],
            [100, 200, 0],
        )
        states = [connector.step([0, 1, 0] * 2).copy() for _ in range(5)]
        assert [s.active[3:].tolist() for s in states] == [
            [1, 1, 0],
            [1, 1, 0],
            [0, 1, 0],
            [0, 1, 1],
            [0, 1, 1],
        ]
        assert [s.rewards[3:].tolist() for s in states] == [
            [1, 2, 0],
            [1, 2, 0],
            [0, 2, 0],
            [0, 2, 1],
            [0, 2, 1],
        ]
        assert [s.done_rows.tolist() for s in states] == [[], [0, 3], [], [], [1, 2, 4, 5]]
        assert [s.completed_ids.tolist() for s in states] == [[], [], [], [], [0, 1]]
        assert states[1].terminated[3:].tolist() == [1, 0, 0]
        assert (states[2].alive[3:].tolist(), states[2].observations[3:, 0].tolist()) == (
            [0, 1, 1],
            [0, 203, 303],
        )
        last = states[4]
        assert last.truncated[3:].tolist() == [0, 1, 1]
        assert (states[1].final_observations[3, 0], *last.final_observations[4:, 0]) == (
            102,
            205,
            305,
        )
        assert (last.episode_returns[4:].tolist(), last.episode_lengths[4:].tolist()) == (
            [10, 2],
            [5, 2],
        )
        state = (
            last
            if mode == "SameStep"
            else connector.step(zeros(6))
            if mode == "NextStep"
            else connector.reset()
        )


@pytest.mark.parametrize("backend", ["sync", "compiled"])
def test_a_time_limit_ends_the_whole_world(backend):
    connector = vecconn.make_connector(Relay, 1, backend, max_episode_steps=3)
    connector.reset()
    state = [connector.step(zeros(3)) for _ in range(3)][-1]
    assert (state.done_rows.tolist(), state.completed_ids.tolist()) == ([1], [0])


@pytest.mark.parametrize("backend", ["sync", "async"])
@pytest.mark.parametrize(
    ("make", "steps", "deaths"),
    [
        (partial(simple_spread_v4.parallel_env, max_cycles=7), 20, False),
        (partial(knights.parallel_env, spawn_delay=4), 330, True),
    ],
)
def test_batched_worlds_equal_worlds_run_one_by_one(make, steps, deaths, backend, closing):
    envs, worlds = closing(vecconn.make_vec(make, 2, backend)), [make() for _ in range(2)]
    names, partial_endings = worlds[0].possible_agents, 0
    found = (envs.reset(seed=10)[0],)
    expected = [(world.reset(seed=10 + index)[0],) for index, world in enumerate(worlds)]
    envs.action_space.seed(0)
    for _ in range(steps):
        for index, results in enumerate(expected):
            for column, by_agent in zip(found[:4], results[:4], strict=True):
                for name, value in by_agent.items():
                    np.testing.assert_array_equal(
                        column[index * len(names) + names.index(name)],
                        np.asarray(value, column.dtype),
                    )
        actions = envs.action_space.sample()
        found, expected, active = envs.step(actions), [], []
        for world, own in zip(worlds, actions.reshape(2, -1), strict=True):
            active += [name in world.agents for name in names]
            if world.agents:
                expected.append(world.step({name: own[names.index(name)] for name in world.agents}))
            else:
                expected.append((world.reset()[0], *[dict.fromkeys(names, 0)] * 3))
            partial_endings += 0 < len(world.agents) < len(names)
        assert envs.active.tolist() == active
    assert bool(partial_endings) == deaths
    np.testing.assert_array_equal(envs.state(), [world.state() for world in worlds])


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_unlike_agents_are_batched_by_group(backend, closing):
    connector = closing(vecconn.make_connector(Unlike, 3, backend))
    assert {name: group.agents for name, group in connector.groups.items()} == {
        "guesser": ("guesser_0", "guesser_1"),
        "pointer": ("pointer",),
    }
    bits = connector.reset(seed=0).observations["guesser"]
    state = connector.step({"guesser": bits, "pointer": np.array([[0.5], [0], [1]])})
    assert state.groups["guesser"].rewards.tolist() == [1] * 6
    assert state.groups["pointer"].rewards.tolist() == [0, -0.5, -0.5]
    assert state.copy().next_observations["pointer"].tolist() == [[7]] * 3
    with pytest.raises(ValueError, match="keys"):
        connector.step(zeros(9))


def test_what_cannot_be_batched_is_refused_by_name():
    with pytest.raises(ValueError, match=r"\['adversary', 'agent'\].*`groups`"):
        vecconn.make_vec(simple_adversary_v3.parallel_env, 2)
    with pytest.raises(TypeError, match=r"turn-based.*turn_based_aec_to_parallel"):
        vecconn.make_vec(simple_spread_v4.env, 2)


def test_tag_passes_pettingzoos_tests():
    parallel_api_test(vecconn.to_pettingzoo(Tag), num_cycles=300)
    parallel_seed_test(partial(vecconn.to_pettingzoo, Tag))


def test_tag_has_a_global_state_and_a_picture():
    envs = vecconn.make_vec(Tag, 2, runners=4, render_mode="rgb_array")
    observations, _ = envs.reset(seed=0)
    np.testing.assert_array_equal(envs.state()[:, 2:10].reshape(8, 2), observations[:, :2])
    assert vecconn.tile(envs.render()).shape == (192, 388, 3)


def test_a_pettingzoo_env_pickles_and_has_its_spaces():
    env = vecconn.to_pettingzoo(vecconn.envs.Tag)
    env.reset(seed=0)
    assert env.state() in env.state_space
    assert env.observation_spaces == {each: env.observation_space(each) for each in env.agents}
    assert env.action_spaces == {each: env.action_space(each) for each in env.agents}
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    np.testing.assert_equal(pickle.loads(pickle.dumps(env)).step(actions), env.step(actions))
    assert not hasattr(vecconn.to_pettingzoo(Relay), "state_space")
