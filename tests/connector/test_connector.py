import pickle
import types
from collections import deque
from functools import partial

import numpy as np
import pytest
from gymnasium import error
from toys import KINDS, Counter, Fragile, GymCounter, counters, zeros

import vecconn
from vecconn import ConnectorStatus, StateUpdate, TrainingReset, TrainingStep


class Queued(vecconn.Connector):
    """A whole connector, from the hooks alone."""

    def initialize(self, definition):
        self.waiting, self.updates, self.log = False, deque(), [list(definition[1])]
        for name in ("on_started", "on_closed", "on_error"):
            getattr(self, name).append(lambda connector: self.log.append(connector.status))

    def check_for_start(self):
        return self.waiting

    def resolve_update(self):
        return self.updates.popleft() if self.updates else None

    def submit_state(self, state):
        self.log.append(("state", state.observations[:, 0].tolist()))

    def submit_initial_state(self, initial_state):
        self.log.append(
            ("initial", initial_state.env_ids.tolist(), initial_state.observations.tolist())
        )

    def submit_state_with_initial_state(self, state, initial_state):
        self.log.append(("both", state.completed_ids.tolist(), initial_state.env_ids.tolist()))

    def take(self, request=None, status=ConnectorStatus.RUNNING):
        self.updates.append(StateUpdate(request, status))
        self.tick()
        return self.log[-1]


def test_the_hooks_are_enough_for_another_connector():
    connector = Queued([GymCounter(1), Counter(length=2)])
    connector.tick()
    assert (connector.is_not_started, connector.log) == (True, [["SingleAgent"]])
    connector.waiting = True
    assert connector.tick() == (connector.training_state, connector.initial_state)
    assert (connector.log[1:], connector.first_step) == ([ConnectorStatus.RUNNING], True)
    assert connector.take(TrainingReset(seeds=0)) == ("initial", [0, 1], [[0], [0]])
    assert not connector.first_step
    assert connector.take(TrainingStep([0, 0])) == ("both", [0], [0])
    assert connector.completed_environment_ids().tolist() == [0]
    assert connector.take(TrainingReset([1])) == ("initial", [1], [[0]])
    assert connector.take(TrainingStep([0, 0]), ConnectorStatus.CLOSED) is ConnectorStatus.CLOSED
    assert connector.environments[0].actions == 1
    assert connector.is_not_started
    assert not connector.environments[0].closed

    connector.autoreset_mode = "NextStep"
    connector.take(TrainingReset())
    assert connector.take(TrainingStep([0, 0])) == ("state", [1, 1])
    assert connector.take(TrainingStep([0, 0])) == ("state", [0, 2])
    assert connector.initial_state.env_ids.tolist() == [0]
    assert connector.initial_state.infos["t"].tolist() == [0]
    assert connector.take(status=ConnectorStatus.ERROR) is ConnectorStatus.ERROR
    connector.close()
    assert connector.environments[0].closed


def test_a_failure_needs_a_full_reset():
    connector, changes = vecconn.ManualConnector([Fragile, Fragile]), []
    for callbacks in (connector.on_started, connector.on_error, connector.on_closed):
        callbacks.append(lambda each: changes.append(each.status.name))
    connector.reset(), connector.reset()
    connector.environments[1].trouble = (lambda: 1 / 0,)
    with pytest.raises(ZeroDivisionError, match="env 1"):
        connector.step([0, 0])
    for use in (partial(connector.step, [0, 0]), partial(connector.reset, env_ids=[1])):
        with pytest.raises(error.ResetNeeded, match="failed part-way"):
            use()
    connector.reset()
    assert connector.step([0, 0]).observations.tolist() == [[1], [1]]
    connector.close(), connector.close()
    assert changes == ["RUNNING", "ERROR", "RUNNING", "CLOSED"]


def test_collect_environments():
    first, second = GymCounter(), Counter()
    namespace = types.SimpleNamespace(z=first, other=5, a=second, again=first, cls=Counter)
    for source in (namespace, vars(namespace), [first, "text", second]):
        assert vecconn.Connector.collect_environments(source) == [first, second]


def test_a_single_agent_env_is_a_multi_agent_env():
    viewed, plain = (
        vecconn.ManualConnector([vecconn.SingleAgentView(Counter())]),
        vecconn.ManualConnector([Counter()]),
    )
    assert viewed.training_definition.agents == ("SingleAgent",)
    viewed.reset(3), plain.reset(3)
    for _ in range(5):
        assert viewed.step([0]).next_observations == plain.step([0]).next_observations
    assert viewed.environments[0].env.draw == plain.environments[0].draw


def test_a_copied_or_pickled_state_is_detached():
    connector = counters("compiled", [1, 5])
    connector.reset()
    state = connector.step(zeros(2))
    copies = state.copy(), pickle.loads(pickle.dumps(state))
    for _ in range(4):
        connector.step(zeros(2))
    for each in copies:
        assert (each.observations.tolist(), each.done_rows.tolist()) == ([[0], [1]], [0])
        assert each.final_infos["t"].tolist() == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_first_ready_stepping_plays_the_same_episodes(kind, mode, closing):
    lengths = [2, 3, 4, 5]
    connector, seen = closing(counters(kind, lengths, mode)), [[] for _ in lengths]
    connector.reset()
    connector.send(zeros(4))
    with pytest.raises(error.AlreadyPendingCallError, match=r"Envs \[2\] are in flight"):
        connector.send([0], [2])
    with pytest.raises(error.AlreadyPendingCallError, match="recv"):
        connector.step(zeros(4))
    with pytest.raises(ValueError, match="4 envs are in flight"):
        connector.recv(5)
    while min(map(len, seen)) < 12:
        state = connector.recv(3)
        for index, env in enumerate(state.env_ids):
            seen[env].append(state.next_observations[index, 0])
            assert state.infos["t"][index] == state.observations[index, 0]
        assert state.completed_ids.tolist() == sorted(state.env_ids[state.done_rows])
        connector.send(zeros(3), state.env_ids)
    for length, found in zip(lengths, seen, strict=True):
        assert found[:12] == (([*range(1, length + 1)] + [0] * (mode == "NextStep")) * 6)[:12]
    connector.recv()
    assert connector.step(zeros(4)).rewards.shape == (4,)


def test_streams_start_where_numpys_do(closing):
    seeds = [*range(20), 2**32 - 1, 2**32, 2**63, 2**64 - 2, 2**64 - 1, 2**100]
    connector = closing(vecconn.make_connector("CartPole-v1", len(seeds)))
    for given in (seeds, 0, 2**32 - 9, 2**64 - 9):
        connector.reset(given)
        listed = range(given, given + len(seeds)) if isinstance(given, int) else given
        assert connector.get_attr("np_random_seed") == tuple(listed)
        for seed, ours in zip(listed, connector.get_attr("np_random"), strict=True):
            assert ours.random() == np.random.default_rng(seed).random(5)[-1]


def test_spawned_seeds_do_not_overlap():
    assert vecconn.spawn_seeds(0, 5) == vecconn.spawn_seeds(0, 5)
    assert len({*vecconn.spawn_seeds(0, 1000), *vecconn.spawn_seeds(1, 1000)}) == 2000


def test_html_views_escape_the_users_text():
    class Hostile(vecconn.MultiAgentEnvironment):
        def initialize(self):
            return {"<script>": Counter().initialize()}

        reset = step = None

    for view in (vecconn.make_connector(Hostile), vecconn.make_vec(Hostile)):
        assert "&lt;script&gt;" in view._repr_html_()
        assert "<script>" not in view._repr_html_()
