"""State with structure, through every way in and out: both modes must agree."""

import collections
import copy
import tracemalloc
from collections import deque

import numpy as np
import pytest
from gymnasium import spaces
from specimens import LEVELS, Animal, Bird, Colour, Point, Wolf
from toys import STORED

import vecconn
from vecconn.backends.compiled.comparison import difference
from vecconn.compiler import loading
from vecconn.compiler.library import registry

MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


@vecconn.compiled
class Farm(vecconn.SingleAgentEnvironment):
    max_episode_steps = 9
    gain: float = 1.0

    pos: tuple[int, int]
    home: Point
    pets: list[Animal]
    favourite: Animal | None
    stock: dict[str, int]
    seen: set[tuple[int, int]]
    queue: deque
    name: str
    trail = vecconn.array(2)
    other = vecconn.array(2)

    def __init__(self):
        self.level, self.log, self.counts = 0, [], np.zeros(4, int)
        self.config, self.colour, self.rng = LEVELS[0], Colour.RED, self.np_random
        self.weights = np.ones(3)

    def initialize(self):
        infos = {"pets": spaces.Discrete(99), "alone": spaces.Box(0, 1, (), bool)}
        infos["trail"] = spaces.Box(-99, 99, (2,), np.float32)
        return vecconn.InteractionDefinition(spaces.Box(-1e9, 1e9, (4,)), spaces.Discrete(4), infos)

    def reset(self, out):
        self.pos, self.pets = (0, 0), [Wolf(2), Bird(3)]
        self.favourite, self.config = self.pets[1], LEVELS[self.rng.integers(2)]
        self.seen.clear()
        out.observation[:] = 0

    def step(self, action, out):
        self.pos = self.pos[0] + MOVES[action][0], self.pos[1] + MOVES[action][1]
        self.seen.add(self.pos)
        self.queue.append(action)
        self.counts[action] += 1
        self.colour = self.colour.following()
        self.name = f"{self.colour.value}{len(self.queue) % 3}"
        self.stock[self.name] = self.stock.get(self.name, 0) + 1
        if len(self.queue) > 3:
            self.pets.append(Bird(self.queue.popleft()))
        if self.favourite is not None:
            self.favourite.hurt()
        self.trail, self.other = self.other + self.pos, self.trail
        out.reward = self.gain * self.config.gain * self.weights[0] + self.level
        out.observation = (
            *next(iter(self.seen)),
            sum(p.health for p in self.pets),
            self.rng.random(),
        )
        out.info.update(pets=len(self.pets), trail=self.trail)
        if "pets" in out.info and action:
            out.info["alone"] = out.info.pop("pets") < 3

    def promote(self):
        self.level += 1
        self.weights[0] *= 2
        self.log.append(self.pos)
        self.pets[1].health += 10
        return self.level, len(self.log), self.favourite is self.pets[1], self.config is LEVELS[0]

    def double_gain(self):
        self.gain *= 2

    def open_window(self):
        self.window = iter(())


NAMES = [*Farm._fields, "level", "log", "counts", "config", "colour", "weights"]


def both(size=3, **keywords):
    pair = [vecconn.make_connector(Farm, size, mode, **keywords) for mode in ("sync", "compiled")]
    for connector in pair:
        connector.reset(seed=0)
    return pair


def play(connector, steps=12):
    found = []
    for step in range(steps):
        state = connector.step(connector.training_definition.group.sample_actions(step))
        infos = sorted(state.infos.items())
        found.append(copy.deepcopy([state.next_observations, state.rewards, infos]))
    return found


def assert_alike(first, second):
    assert difference(play(first), play(second), 0) is None
    for name in NAMES:
        assert difference(first.get_attr(name), second.get_attr(name), 0) is None, name


def test_fields_start_at_their_zeros():
    env = Farm()
    assert (env.pos, env.home, env.favourite, env.name) == ((0, 0), Point(0, 0.0), None, "")
    assert (env.pets, env.stock, env.seen, env.queue) == ([], {}, set(), deque())
    assert env.pets is not Farm().pets


def test_results_infos_and_state_are_those_of_plain_python():
    assert_alike(*both())
    assert vecconn.check_env(Farm, steps=30).episodes > 8


def test_a_method_changes_each_env_once_and_for_good():
    pair = both()
    results = [[c.call("promote", indices=[2, 0]), c.call("promote"), play(c, 2)] for c in pair]
    assert difference(*results, 0) is None
    assert [each[:3] for each in results[1][1]] == [(2, 2, True), (1, 1, True), (2, 2, True)]
    assert_alike(*pair)


def test_a_method_that_changes_an_episodes_option_does_not_make_it_last():
    for connector in both(1):
        connector.reset(options={"gain": 3.0})
        connector.call("double_gain")
        assert connector.get_attr("gain") == (6.0,)
        connector.reset()
        assert connector.get_attr("gain") == (1.0,)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pets", [Animal(1.5)]),
        ("pos", (0.5, 2)),
        ("stock", collections.Counter("aab")),
        ("level", 0.5),
    ],
)
def test_set_attr_takes_a_value_that_the_code_never_makes(name, value):
    pair = both()
    for connector in pair:
        play(connector, 5)
        connector.set_attr(name, [value], indices=[1])
    assert_alike(*pair)


def test_an_options_default_can_change_on_the_class(monkeypatch):
    monkeypatch.setattr(Farm, "gain", 7.0)
    assert [connector.get_attr("gain") for connector in both(1)] == [(7.0,), (7.0,)]


@pytest.mark.parametrize("mode", ["sync", "compiled"])
def test_assigning_an_array_field_rebinds_it(mode):
    class Rebinds(Farm):
        def step(self, action, out):
            old = self.trail
            self.trail = self.trail + 1
            self.other = self.trail
            self.other[0] += 10
            out.observation[:] = (self.trail - old).sum()

    connector = vecconn.make_connector(Rebinds, 2, mode)
    connector.reset()
    assert [connector.step([0, 0]).observations[0, 0] for _ in range(2)] == [12, 12]
    assert connector.get_attr("trail")[0].tolist() == [22, 2]


def test_a_snapshot_holds_all_of_it(tmp_path):
    (_, first), (_, second) = both(), both()
    play(first, 7)
    first.call("promote", indices=1)
    first.call("open_window")
    first.snapshot().save(tmp_path / "farm")
    second.restore(vecconn.Snapshot.load(tmp_path / "farm"))
    assert first.call("promote") == second.call("promote")
    assert_alike(first, second)


def test_a_version_2_snapshot_still_opens():
    plain, compiled = both()
    play(plain, 7)
    plain.call("promote", indices=1)
    compiled.restore(vecconn.Snapshot.load(STORED / "snapshot-2.npz"))
    assert_alike(plain, compiled)


def test_what_waits_for_a_reset_is_applied_in_the_kernel(monkeypatch):
    pair = both(4)
    for connector in pair:
        connector.set_options({"gain": 5.0}, [1, 2])
        connector.set_seeds([[3, None, 2**70], [4]], [0, 2])
    monkeypatch.setattr(pair[1].backend, "_reset_flagged", None)
    assert difference(play(pair[0], 30), play(pair[1], 30), 0) is None
    assert pair[0].get_attr("np_random_seed") == pair[1].get_attr("np_random_seed")


def test_memory_stays_flat_while_objects_come_and_go():
    connector = vecconn.make_connector(Farm, 64)
    connector.reset(seed=0)
    actions, sizes = np.arange(64) % 4, []
    tracemalloc.start()
    for _ in range(2):
        tracemalloc.reset_peak()
        for _ in range(3000):
            connector.step(actions)
        sizes.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert 64_000 < sizes[1] < 1.2 * sizes[0]


def test_an_env_that_outgrows_its_memory_raises():
    class Hoards(Farm):
        def step(self, action, out):
            if self.gain > 1:
                self.log.append(np.zeros(2**22))

    connector = vecconn.make_connector(Hoards, 1, gain=[1.0])
    connector.reset()
    connector.set_attr("gain", 2.0)
    with pytest.raises(MemoryError, match="more memory than its limit"):
        play(connector, 9)


def test_a_simd_step_that_fails_leaves_the_state_that_python_leaves():
    @vecconn.compiled
    class Divides(vecconn.SingleAgentEnvironment):
        before: int
        after: int
        x: float = 1.0
        initialize = Farm.initialize

        def reset(self, out):
            pass

        def step(self, action, out):
            self.before += 1
            out.reward = 1.0 / self.x
            self.after += 1

    connector = vecconn.make_connector(Divides, 600, x=[1.0] * 555 + [0.0] * 45)
    assert connector.backend.runner.obstacle == ""
    connector.reset()
    with pytest.raises(ZeroDivisionError, match=r"(?s)env 555.*1\.0 / self\.x"):
        connector.step(np.zeros(600, int))
    assert [connector.get_attr(name)[554:556] for name in ("before", "after")] == [(1, 1), (1, 0)]


def test_a_wrong_kernel_fails_its_trial_and_is_not_kept(monkeypatch):
    from vecconn.compiler.library import maths

    class Rounds(Farm):
        def step(self, action, out):
            self.level = maths.math.floor(self.gain + action + 0.5)

    with monkeypatch.context() as patch:
        patch.setitem(registry.RULES, id(maths.math.floor), maths.ceil)
        with pytest.raises(vecconn.CompileError, match=r"`self.level` of env 0 differs.*at step 1"):
            vecconn.make_vec(Rounds)
    plan = vecconn.backends.compiled.backend.NativePlan(Rounds())
    assert not list(loading.cached_kernels(plan, loading.Variation()))


def test_check_env_keeps_to_an_action_mask():
    class Masked(Farm):
        def initialize(self):
            infos = {"action_mask": spaces.MultiBinary(4)}
            return vecconn.InteractionDefinition(spaces.Discrete(2), spaces.Discrete(4), infos)

        def reset(self, out):
            self.level, out.observation = int(self.np_random.integers(4)), 0
            out.info["action_mask"] = np.arange(4) == self.level

        def step(self, action, out):
            if action != self.level:
                raise ValueError("a masked action")
            self.reset(out)

    assert vecconn.check_env(Masked, steps=20).episodes > 8
