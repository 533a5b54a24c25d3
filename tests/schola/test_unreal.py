"""The client against what Unreal really sends."""

import time

import numpy as np
import pytest
from gymnasium import spaces
from toys import NUMBER, zeros
from unreal import Unreal, entry

import vecconn

AGENT = vecconn.InteractionDefinition(NUMBER, spaces.Discrete(2))


class Script:
    """Writes the entries that `steps` lists for each step of an episode."""

    def __init__(self, agents, *steps):
        self.agents = agents if isinstance(agents, dict) else dict.fromkeys(agents, AGENT)
        self.steps, self.received = steps, []

    def reset(self):
        self.t = 0
        return {name: entry([0]) for name in self.agents}

    def step(self, actions):
        self.received.append(actions)
        self.t += 1
        return self.steps[self.t - 1]


def totals(connector, steps):
    """By row: the sum of rewards, and the lengths of episodes."""
    rows = connector.training_definition.num_rows
    rewards, lengths = np.zeros(rows), [[] for _ in range(rows)]
    connector.reset()
    for _ in range(steps):
        state = connector.step(zeros(rows))
        rewards += state.rewards
        for row in state.done_rows:
            lengths[row].append(state.episode_lengths[row])
    return rewards.tolist(), lengths


def test_a_state_trees_old_entries_pay_nothing(closing):
    level = Script(
        ["chase", "patrol"],
        {"patrol": entry([1], 1)},
        {"patrol": entry([2], 1, ends=True), "chase": entry([2])},
        {"chase": entry([3], 10, ends=True)},
    )
    connector = closing(vecconn.make_connector(closing(Unreal([level])).address))
    assert totals(connector, 9) == ([30, 6], [[1] * 3, [2] * 3])


@pytest.mark.parametrize("others_go_on", [False, True])
def test_an_agent_may_end_each_first_step_alike(others_go_on, closing):
    first = {"a": entry([1], 5, ends=True), "b": entry([1], 1, ends=not others_go_on)}
    level = Script("ab", first, {"b": entry([2], 1, ends=True)})
    connector = closing(vecconn.make_connector(closing(Unreal([level])).address))
    assert totals(connector, 6)[0] == [15 if others_go_on else 30, 6]


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_finished_agent_gets_no_action(mode, closing):
    level = Script(
        "ab",
        {"a": entry([1], 1), "b": entry([1], 1)},
        {"a": entry([2], 1, ends=True), "b": entry([2], 1)},
        {"a": entry([3], 1), "b": entry([3], 1, ends=True)},
    )
    connector = closing(
        vecconn.make_connector(closing(Unreal([level])).address, autoreset_mode=mode)
    )
    assert totals(connector, 6 if mode == "SameStep" else 7) == ([4, 6], [[2, 2], [3, 3]])
    assert ["".join(sorted(each)) for each in level.received] == ["ab", "ab", "b"] * 2


def test_agents_of_different_types_get_different_policies(closing):
    kinds = {"bot_1": "Runner", "bot_2": "Tagger", "bot_3": "Runner"}
    agents = {
        name: vecconn.InteractionDefinition(NUMBER, spaces.Discrete(2), agent_type=kind)
        for name, kind in kinds.items()
    }
    address = closing(Unreal([Script(agents, {n: entry([1], 1, True) for n in agents})])).address
    with vecconn.make_connector(address) as connector:
        found = {name: group.agents for name, group in connector.groups.items()}
        assert found == {"Runner": ("bot_1", "bot_3"), "Tagger": ("bot_2",)}
        assert set(vecconn.train.ppo(connector, horizon=8, total_steps=24).policy) == set(found)
    assert closing(vecconn.make_vec(address)).num_envs == 3


def test_a_camera_that_is_not_square(closing):
    class Camera(Script):
        def reset(self):
            return {"eye": entry(range(6), shape=(1, 3, 2))}

    agent = vecconn.InteractionDefinition(spaces.Box(0, 9, (1, 2, 3)), spaces.Discrete(2))
    envs = closing(vecconn.make_vec(closing(Unreal([Camera({"eye": agent})])).address))
    assert envs.reset()[0].tolist() == [[[[0, 1, 2], [3, 4, 5]]]]


@pytest.mark.parametrize(
    ("names", "seen"),
    [
        ([["Pawn_0"], ["Pawn_1"]], [0, 1]),
        ([["Pawn_2", "Pawn_10"], ["Pawn_4", "Pawn_3"]], [2, 10, 3, 4]),
        ([["Pawn_5"], ["Pawn_7", "Pawn_5"]], [5, None, 5, 7]),
    ],
)
def test_envs_may_name_their_agents_differently(names, seen, closing):
    levels = [Script(own, {n: entry([int(n[5:])]) for n in own}) for own in names]
    connector = closing(vecconn.make_connector(closing(Unreal(levels)).address))
    connector.reset()
    state = connector.step([1 if each else 0 for each in seen])
    assert state.active.tolist() == [each is not None for each in seen]
    assert state.observations[:, 0].tolist() == [each or 0 for each in seen]
    expected = [[{n: int(n != "Pawn_0") for n in own}] for own in names]
    assert [level.received for level in levels] == expected


@pytest.mark.parametrize("gives_up", [True, False])
def test_a_pause_that_unreal_gave_up_on_is_named(gives_up, closing):
    server = closing(Unreal([Script("a", {"a": entry([1])})], 0.5 if gives_up else 100))
    envs = closing(
        vecconn.make_vec(server.address, vector_kwargs={"idle_timeout": 0.5, "timeout": 1000})
    )
    envs.reset()
    time.sleep(0.7)
    if not gives_up:
        assert envs.step([0])[0] == [[1]]
        return
    with pytest.raises(ConnectionError, match=r"since a pause of \d+ s.*Restart the level"):
        envs.step([0])
