"""`make_vec(..., "cuda")` against the same envs in "compiled" mode."""

import logging
import math
from collections.abc import Mapping
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import NUMBER, Counter, GymCounter, Relay

import vecconn
from vecconn.envs import Snake, Tag

torch = pytest.importorskip("torch")
MODES = ["NextStep", "SameStep", "Disabled"]
LOGGER = logging.getLogger("troubled")
LARGE_TABLE = np.arange(5000.0)
SMALL_TABLES = np.array([1.0, 2.0]), np.array([3.0, 4.0])


def numbers(tensor):
    return tensor.cpu().numpy()


def assert_same(ours, theirs, path="result"):
    if isinstance(theirs, Mapping):
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(theirs, tuple):
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{path}[{position}]")
    elif theirs.dtype.kind == "f":
        np.testing.assert_allclose(numbers(ours), theirs, 1e-6, 1e-7, err_msg=path, strict=True)
    else:
        found = ours if theirs.dtype == object else numbers(ours)
        np.testing.assert_array_equal(found, theirs, path, strict=True)


def row_of(tree, row):
    if isinstance(tree, dict):
        return {key: row_of(part, row) for key, part in tree.items()}
    return tuple(row_of(part, row) for part in tree) if isinstance(tree, tuple) else tree[row]


def as_arrays(tree):
    if isinstance(tree, dict):
        return {key: as_arrays(part) for key, part in tree.items()}
    return tuple(map(as_arrays, tree)) if isinstance(tree, tuple) else np.asarray(tree)


def assert_same_infos(ours, theirs):
    """A GPU's have the keys that no env has given too, and final observations as one batch."""
    theirs = dict(theirs)
    for row, final in enumerate(theirs.pop("final_obs", ())):
        if final is not None:
            assert_same(row_of(ours["final_obs"], row), as_arrays(final), "final_obs")
    assert_same(ours, theirs, "infos")
    for key in ours.keys() - theirs.keys():
        assert not key.startswith("_") or not ours[key].any()


def play(ours, theirs, steps):
    """Returns how many episodes ended."""
    episodes = 0
    for _ in range(steps):
        actions = theirs.action_space.sample()
        given = actions
        if isinstance(actions, np.ndarray):
            given = torch.from_numpy(actions).to(ours.device)
        (*found, infos), (*wanted, their_infos) = ours.step(given), theirs.step(actions)
        assert_same(tuple(found), tuple(wanted))
        assert_same_infos(infos, their_infos)
        assert_same((ours.active, ours.alive), (theirs.active, theirs.alive))
        episodes += int((wanted[2] | wanted[3]).sum())
        finished = theirs.connector.completed_environment_ids()
        if theirs.autoreset_mode.value == "Disabled" and len(finished):
            mask = np.zeros(theirs.num_envs, bool)
            mask[theirs.connector.training_definition.rows_of(finished)] = True
            first, infos = ours.reset(
                options={"reset_mask": torch.from_numpy(mask).to(ours.device)}
            )
            their_first, their_infos = theirs.reset(options={"reset_mask": mask})
            assert_same(first, their_first)
            assert_same_infos(infos, their_infos)
    ours.synchronize()
    return episodes


@pytest.fixture
def pair(device, closing):
    def make(env, num_envs=150, settings=None, options=None, **keywords):
        ours = closing(vecconn.make_vec(env, num_envs, "cuda", settings, **keywords))
        theirs = closing(vecconn.make_vec(env, num_envs, "compiled", **keywords))
        theirs.action_space.seed(0)
        first, their_first = (each.reset(seed=3, options=options) for each in (ours, theirs))
        assert_same(first, their_first)
        return ours, theirs

    return make


@pytest.fixture
def on_gpu(device, closing):
    def make(env, num_envs=4, settings=None, **keywords):
        envs = closing(vecconn.make_vec(env, num_envs, "cuda", settings, **keywords))
        envs.reset(seed=0)
        return envs

    return make


def zeros(envs):
    return torch.zeros(envs.num_envs, dtype=torch.int64, device=envs.device)


class Point:
    def __init__(self, x):
        self.x, self.next = x, None


class Objects(GymCounter):
    """Its state points to new objects, to constants of every kind, and to itself."""

    def __init__(self):
        super().__init__(length=7)
        self.names = "left", "right"

    def reset(self, *, seed=None, options=None):
        self.point, self.name, self.table, self.window = Point(1.0), "none", SMALL_TABLES[0], None
        return super().reset(seed=seed)

    def step(self, action):
        for _ in range(3):
            self.point = Point(self.point.x + len(self.name) + self.table[1])
        self.point.next = self.point
        if self.window is not None:
            self.point.x += self.window[2]
        self.name, self.table = self.names[action], SMALL_TABLES[action]
        self.window = LARGE_TABLE[self.t : self.t + 3]
        observation, _, *rest = super().step(action)
        return observation, self.point.next.x + len([0] * self.t), *rest


@vecconn.compiled
class Mathematics(vecconn.SingleAgentEnvironment):
    prices = vecconn.shared(np.float64, 1)

    def initialize(self):
        self.prices = np.arange(100.0) ** 2
        actions = spaces.Dict(pick=spaces.MultiDiscrete([3, 90]), push=spaces.Box(-1, 1, (2,)))
        return vecconn.InteractionDefinition(spaces.Box(-np.inf, np.inf, (20,), float), actions)

    def reset(self, out):
        out.observation[:] = 0

    def step(self, action, out):
        x, rng = float(action["push"][0]), self.np_random
        out.observation[:10] = (
            *(math.sin(x * 1e12), math.asin(x), math.erf(x), math.log1p(x / 2), (x * 1e9) % 0.7),
            *(abs(x) ** x, np.abs(action["push"][1]) ** np.float32(1.5), math.cosh(x), 2.0**x),
            self.prices[action["pick"][1]],
        )
        out.observation[10:] = (
            *(rng.normal(1, 2), rng.standard_normal(20).sum(), rng.exponential(2, 20).sum()),
            *(rng.lognormal(), rng.standard_cauchy(), rng.rayleigh(), rng.pareto(2.0)),
            *(rng.weibull(1.5), rng.integers(10), rng.random()),
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("env", ["CartPole-v1", Counter, Relay, GymCounter])
def test_every_auto_reset_mode_gives_the_cpus_results(pair, env, mode):
    assert play(*pair(env, autoreset_mode=mode), 40) > 100


@pytest.mark.parametrize(
    "env", ["Pendulum-v1", "Acrobot-v1", "Taxi-v4", "Blackjack-v1", Snake, Tag]
)
def test_built_in_envs_give_the_cpus_results(pair, env):
    assert play(*pair(env, max_episode_steps=12, autoreset_mode="SameStep"), 30)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi-v4"])
def test_gymnasiums_own_classes_give_the_cpus_results(pair, name):
    assert play(*pair(partial(gymnasium.make, name, max_episode_steps=15), 40), 40)


@pytest.mark.parametrize("game", ["breakout", "asterix"])
def test_minatar_gives_the_cpus_results(pair, game):
    make = partial(pytest.importorskip("minatar.gym").BaseEnv, game)
    assert play(*pair(make, 40, autoreset_mode="SameStep"), 400)


def test_functions_and_distributions_give_the_cpus_results(pair):
    assert play(*pair(Mathematics, 500, max_episode_steps=20), 50)


def test_objects_survive_collections_and_trips_to_the_host(pair):
    ours, theirs = pair(Objects, 300)
    for _ in range(3):
        play(ours, theirs, 41)
        assert ours.get_attr("name") == theirs.get_attr("name")
        assert [each.x for each in ours.get_attr("point")] == [
            each.x for each in theirs.get_attr("point")
        ]
        np.testing.assert_array_equal(ours.get_attr("table"), theirs.get_attr("table"))


def test_without_copies_observations_last_one_more_step(pair):
    ours, theirs = pair("CartPole-v1", settings={"copy": False})
    play(ours, theirs, 30)
    first = ours.step(zeros(ours))[0]
    kept = first.clone()
    ours.step(zeros(ours))
    assert torch.equal(first, kept)


def test_results_are_the_callers_own(on_gpu):
    envs = on_gpu(GymCounter)
    results = [envs.step(zeros(envs)) for _ in range(3)]
    results[-1][0].zero_()
    assert [each[4]["t"].tolist() for each in results] == [[t] * 4 for t in (1, 2, 3)]
    assert [each[2].tolist() for each in results] == [[False] * 4, [False] * 4, [True] * 4]
    mask = np.array([True, False, False, False])
    assert envs.reset(options={"reset_mask": mask})[0].ravel().tolist() == [0, 3, 3, 3]
    assert results[-1][1].tolist() == [1] * 4


def test_options_hold_for_one_episode(pair):
    assert play(*pair(Counter, options={"length": 5}), 12) == 2 * 150


def test_options_may_differ_by_env(pair):
    ours, theirs = pair("CartPole-v1", 600)
    gravity = np.linspace(5, 15, 600)
    ours.set_attr("gravity", torch.from_numpy(gravity).to(ours.device))
    theirs.set_attr("gravity", gravity)
    assert play(ours, theirs, 30)


def test_changing_a_constant_compiles_again(pair):
    ours, theirs = pair(GymCounter, 10)
    play(ours, theirs, 2)
    for each in (ours, theirs):
        each.set_attr("length", 6.5)
    assert play(ours, theirs, 12) == 2 * 10


@pytest.mark.parametrize("env", ["CartPole-v1", Objects])
def test_snapshots_pass_between_a_gpu_and_the_cpu(pair, env):
    ours, theirs = pair(env, 20)
    play(ours, theirs, 5)
    saved, their_saved = ours.snapshot(), theirs.snapshot()
    play(ours, theirs, 5)
    assert_same(ours.restore(their_saved), theirs.restore(saved))
    assert play(ours, theirs, 30)


def test_a_snapshot_with_a_schedule_is_refused(pair):
    ours, theirs = pair(Counter, 2)
    theirs.set_seeds([[1], [2]])
    with pytest.raises(vecconn.UnsupportedError, match="seeds or options"):
        ours.restore(theirs.snapshot())


def test_clones_have_streams_of_their_own(device, closing):
    make = partial(pytest.importorskip("minatar.gym").BaseEnv, "breakout")
    envs = closing(vecconn.make_vec(make, 64, "cuda", {"clone": True}))
    envs.reset()
    assert len({each.random.rand() for each in envs.get_attr("game")}) == 64


@pytest.mark.parametrize("bad", [2, -1, 2**40, 0.5, math.nan])
def test_a_bad_action_is_reported_with_its_env(on_gpu, bad):
    envs = on_gpu("FrozenLake-v1" if bad == 2**40 else "CartPole-v1", 300)
    actions = [0] * 300
    actions[170] = actions[299] = bad
    envs.step(torch.tensor(actions, device=envs.device))
    with pytest.raises(ValueError, match=r"not valid for Discrete.*in env 170"):
        envs.synchronize()
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(zeros(envs))
    envs.reset()
    envs.step(zeros(envs))
    envs.synchronize()


def test_a_later_step_or_close_reports_a_bad_action(on_gpu, device):
    envs = on_gpu("CartPole-v1")
    envs.step(zeros(envs) + 2)[0].cpu()
    with pytest.raises(ValueError, match="in env 0"):
        envs.step(zeros(envs))
    envs.reset()
    envs.step(zeros(envs) + 2)
    with pytest.raises(ValueError, match="in env 0"):
        envs.close()


def test_actions_come_in_any_form(pair):
    ours, theirs = pair("CartPole-v1", 3)
    wide = torch.tensor([[1, 0], [0, 0], [1, 0]], device=ours.device)
    unaligned = torch.tensor([0, 1, 0, 1], device=ours.device)[1:]
    forms = [1, 0, 1], np.array([1, 0, 1], np.int8), wide[:, 0], unaligned, unaligned.bool()
    for actions in (*forms, unaligned.float().requires_grad_(), unaligned.cpu()):
        assert_same(ours.step(actions)[0], theirs.step([1, 0, 1])[0])
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        ours.step(wide)
    with pytest.raises(ValueError, match="Give 3 actions"):
        ours.step(unaligned[:2])


def test_stepping_a_finished_env_without_auto_reset_is_reported(on_gpu):
    envs = on_gpu(Counter, autoreset_mode="Disabled", length=1)
    envs.step(zeros(envs))
    envs.step(zeros(envs))
    with pytest.raises(gymnasium.error.ResetNeeded, match="reset_mask"):
        envs.synchronize()


class Troubled(GymCounter):
    def step(self, action):
        if self.t == 1:
            if self.length == 3:
                raise KeyError(f"at {self.t}")
            if self.length == 4:
                print("late")
            if self.length == 5:
                self.draw = np.ones(self.t * 10_000).sum()
        LOGGER.debug("nobody listens")
        return super().step(action)


@pytest.mark.parametrize(
    ("length", "error", "line"),
    [(3, KeyError, "raise KeyError"), (4, RuntimeError, "print"), (5, MemoryError, "np.ones")],
)
def test_an_envs_error_has_its_line(on_gpu, length, error, line):
    envs = on_gpu(partial(Troubled, length))
    envs.step(zeros(envs))
    envs.synchronize()
    envs.step(zeros(envs))
    with pytest.raises(error, match=line):
        envs.synchronize()


def test_extra_memory_raises_the_limit(pair):
    assert play(*pair(partial(Troubled, 5), 4, {"extra_memory": 100_000}), 7)


class Growing(GymCounter):
    def reset(self, *, seed=None, options=None):
        self.history = []
        return super().reset(seed=seed)

    def step(self, action):
        self.history.append(action)
        return super().step(action)


class Recursive(GymCounter):
    def depth(self, n):
        return 1 + self.depth(n - 1) if n else 0

    def step(self, action):
        self.draw = self.depth(self.t)
        return super().step(action)


class Poisson(GymCounter):
    def step(self, action):
        self.draw = self.np_random.poisson(3)
        return super().step(action)


class Inverting(GymCounter):
    def step(self, action):
        self.draw = np.linalg.eigvalsh(np.eye(3) * self.t)[0]
        return super().step(action)


class Talking(GymCounter):
    observation_space = spaces.Dict(t=NUMBER, mission=spaces.Text(5))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Growing, r"history.append\(action\)`: this makes state whose size is not fixed"),
        (Recursive, r"self.depth\(.*is recursive"),
        (Poisson, r"poisson\(3\)`: this distribution"),
        (Inverting, r"eigvalsh.*runs in Python"),
        (Talking, r"\['mission'\] is a Text"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused_with_its_line(device, env, message):
    with pytest.raises(vecconn.CompileError, match=message):
        vecconn.make_vec(env, 2, "cuda")


def test_the_life_cycle_is_that_of_any_batch(device):
    envs = vecconn.make_vec("CartPole-v1", 2, "cuda")
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    envs.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        envs.step([0, 0])


def test_a_connector_cannot_be_on_a_gpu():
    with pytest.raises(vecconn.UnsupportedError, match="make_vec"):
        vecconn.make_connector("CartPole-v1", 2, "cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU")
def test_without_a_gpu_the_error_says_so():
    with pytest.raises(vecconn.UnsupportedError, match="needs an NVIDIA GPU"):
        vecconn.make_vec("CartPole-v1", 2, "cuda")


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")


@needs_gpu
def test_a_step_does_not_wait_and_follows_the_callers_streams(closing):
    envs, theirs = (closing(vecconn.make_vec(Counter, 1000, mode)) for mode in ("cuda", "compiled"))
    envs.reset(seed=0), theirs.reset(seed=0)
    envs.step(zeros(envs))
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    actions = zeros(envs) + 7
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        torch.cuda._sleep(10**9)
        actions.fill_(1)  # A step that overtook this would find a bad action.
        envs.step(actions)
    with torch.cuda.stream(second):
        observations = envs.step(actions)[0]
        assert not first.query()
        assert observations.ravel().tolist() == [3] * 1000
    envs.synchronize()


@needs_gpu
def test_tensors_pass_through_dlpack_with_no_copy(closing):
    cupy = pytest.importorskip("cupy")
    envs = closing(vecconn.make_vec(Counter, 4, "cuda"))
    envs.reset()
    observations = envs.step(cupy.ones(4, np.int64))[0]
    assert cupy.from_dlpack(observations).data.ptr == observations.data_ptr()
    assert cupy.from_dlpack(observations).ravel().tolist() == [1] * 4
