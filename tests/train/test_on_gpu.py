"""PPO with the rollout on a GPU."""

import math
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import NUMBER, Counter, Relay

import vecconn
from vecconn.train import Settings, distributions, evaluate, load, ppo
from vecconn.train.features import Features
from vecconn.train.policy import Policy

torch = pytest.importorskip("torch")
from vecconn.train import tensors  # noqa: E402

nn = torch.nn
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")
SMALL = {"num_envs": 64, "horizon": 16, "minibatches": 3, "seed": 0, "vectorization_mode": "cuda"}


class Separate(nn.ModuleList):
    def __init__(self, inputs, outputs):
        torch.manual_seed(0)
        super().__init__(
            nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, size))
            for size in (outputs, 1)
        )

    def forward(self, observations):
        return self[0](observations), self[1](observations)


@pytest.fixture(params=[False, True], ids=["eager", "graphs"])
def train(request, device):
    if request.param and device.type != "cuda":
        pytest.skip("Only a GPU has graphs")

    def run(env, inputs, outputs, **settings):
        network = Separate(inputs, outputs).to(device)
        return ppo(env, network=network, cuda_graphs=request.param, **SMALL | settings)

    return run


@vecconn.compiled
class Target(vecconn.SingleAgentEnvironment):
    """Pays for an action near the observation."""

    goal: float

    def initialize(self):
        return vecconn.InteractionDefinition(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))

    def reset(self, out):
        self.goal = out.observation[0] = self.np_random.uniform(-1, 1)

    def step(self, action, out):
        out.reward, out.terminated = -abs(action[0] - self.goal), True
        out.observation[0] = 0


@vecconn.compiled
class Masked(Counter):
    """Fails on an action that it has masked."""

    def initialize(self):
        infos = {"action_mask": spaces.MultiBinary(3)}
        return vecconn.InteractionDefinition(NUMBER, spaces.Discrete(3), infos)

    def step(self, action, out):
        if action == self.t % 3:
            raise ValueError("Masked")
        self.t += 1
        out.terminated = self.t == 5
        self.observe(out)

    def observe(self, out):
        out.observation[0] = self.t
        out.info["action_mask"] = np.arange(3) != self.t % 3


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_cartpole_is_learnt(train, mode):
    result = train("CartPole-v1", 4, 2, total_steps=60_000, env_kwargs={"autoreset_mode": mode})
    assert result.history[-1]["episode_return"] > 80
    assert evaluate(result.policy, "CartPole-v1", 16).mean > 100


def test_box_actions_are_learnt(train):
    assert (
        evaluate(
            train(Target, 1, 1, total_steps=30_000, learning_rate=0.02).policy, Target, 100
        ).mean
        > -0.15
    )


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_masks_are_obeyed(train, mode):
    result = train(Masked, 1, 3, total_steps=4000, env_kwargs={"autoreset_mode": mode})
    assert result.history[-1]["entropy"] <= math.log(2) + 1e-6


def test_a_gymnasium_envs_masks_are_obeyed(device):
    network = Separate(500, 6).to(device)
    make = partial(gymnasium.make, "Taxi-v4", max_episode_steps=10)
    result = ppo(make, network=network, total_steps=2000, **SMALL)
    assert result.history[-1]["episode_return"] == -10  # A masked action can cost 10.


def test_a_truncation_bootstraps_and_a_termination_does_not(train):
    settings = {"total_steps": 40_000, "gamma": 0.5, "normalize_rewards": False}
    values = [
        train(Counter, 1, 2, env_kwargs=keywords, **settings).policy.value(np.float32([2]))
        for keywords in ({"length": 3}, {"length": 9, "max_episode_steps": 3})
    ]
    assert values[0] == pytest.approx(1, abs=0.05)
    assert values[1] > 1.5


def test_agents_that_come_and_go_count_only_their_own_steps(train):
    record = train(Relay, 1, 2, total_steps=10_000, horizon=20).history[-1]
    assert (record["episodes"], record["episode_length"]) == (64 * 4 * 3, 3)


def test_a_callback_may_change_the_envs(device, train, closing):
    envs = closing(vecconn.make_vec(Counter, 64, "cuda", autoreset_mode="SameStep", length=2))

    def lengthen(result):
        if len(result.history) == 3:
            envs.set_attr("length", 4)

    result = train(envs, 1, 2, total_steps=8 * 1024, vectorization_mode=None, callback=lengthen)
    assert [each["episode_length"] for each in result.history] == [2] * 3 + [4] * 5


def test_a_run_is_repeatable_and_resumes(device, train, tmp_path):
    first, second = (train("CartPole-v1", 4, 2, total_steps=4000) for _ in range(2))
    assert first.history[-1]["value_loss"] == second.history[-1]["value_loss"]
    first.save(tmp_path / "run")
    loaded = load(tmp_path / "run", Separate(4, 2).to(device))
    assert ppo("CartPole-v1", resume=loaded, total_steps=8000).steps > 8000
    assert evaluate(load(tmp_path / "run", Separate(4, 2)).policy, "CartPole-v1", 4).mean > 8


def test_divergence_is_explained(train):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        train("CartPole-v1", 4, 2, total_steps=4000, learning_rate=1e30)


def test_what_needs_numpy_refuses_envs_on_a_gpu(device, closing):
    envs = closing(vecconn.make_vec("CartPole-v1", 2, "cuda"))
    for user in (vecconn.wrappers.NormalizeReward, vecconn.make_connector):
        with pytest.raises(vecconn.UnsupportedError, match="tensors on a GPU"):
            user(envs)
    with pytest.raises(ValueError, match="pass a torch module"):
        ppo(envs)


@needs_gpu
def test_the_network_must_be_where_the_envs_are():
    with pytest.raises(ValueError, match="Move it first"):
        ppo("CartPole-v1", network=Separate(4, 2), **SMALL)


@needs_gpu
def test_a_module_on_a_gpu_learns_from_envs_on_the_cpu():
    settings = SMALL | {"vectorization_mode": None}
    result = ppo("CartPole-v1", network=Separate(4, 2).cuda(), total_steps=60_000, **settings)
    assert result.history[-1]["episode_return"] > 80


def test_features_are_the_cpus():
    space = spaces.Dict(
        code=spaces.MultiDiscrete([3, 4], start=[1, -2]),
        image=spaces.Box(0, 200, (2, 2), np.uint8),
        flags=spaces.MultiBinary(3),
        position=spaces.Box(1e6, 1e6 + 9, (2,), np.float64),
    )
    space.seed(0)
    features, samples = Features(space, normalize=True), [space.sample() for _ in range(20)]
    columns = [np.stack([each[key] for each in samples]) for key in space]
    features.update(columns, slice(None))
    found = tensors.Encoder(features, torch.device("cpu"))(list(map(torch.from_numpy, columns)))
    np.testing.assert_allclose(found, features.encode(columns), 1e-6)


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([3, 2]), spaces.Box(-1, 1, (2,))])
def test_the_loss_has_the_gradient_of_the_cpus(space):
    rng, rows, policy = np.random.default_rng(0), 50, Policy(NUMBER, space, Settings())
    is_discrete = len(policy.counts) > 0
    kind = tensors.Categorical if is_discrete else tensors.Gaussian
    distribution, width = kind(policy, torch.device("cpu")), 5 if is_discrete else 4
    outputs = torch.tensor(rng.normal(0, 0.5, (rows, width + 1)), dtype=torch.float32)
    masks = distribution.masks(torch.from_numpy(rng.random((rows, width)) < 0.7))
    noise = torch.empty(rows, distribution.noise_width)
    distribution.fill_noise(noise, torch.Generator().manual_seed(0))
    draws = distribution.sample(outputs[:, :-1], masks, noise)
    judged = distribution.judge(outputs.requires_grad_()[:, :-1], masks, draws)
    shifts, advantages, returns = torch.tensor(rng.normal(0, 0.3, (3, rows)), dtype=torch.float32)
    targets = tensors.Targets(
        judged.log_probs.detach() + shifts, advantages, returns, torch.ones(rows)
    )
    coefficients = tensors.Coefficients(0.2, 0.03, 0.5, 0.1)
    loss, statistics = tensors.ppo_loss(judged, outputs[:, -1], targets, coefficients)
    loss.backward()

    flags = np.zeros((rows, 0), bool) if masks is None else masks.numpy()
    arrays = (each.float().contiguous().numpy() for each in (draws, *targets[:3]))
    batch = policy.counts, flags, *arrays, np.array(coefficients)
    given = outputs.detach().numpy().T.copy()
    gradient, sums = np.empty_like(given), np.zeros(len(distributions.STATISTICS))
    scratch = np.empty((distributions.SCRATCH_ROWS, rows), np.float32)
    distributions.loss_gradient(given, np.arange(rows), batch, gradient, scratch, sums)
    np.testing.assert_allclose(outputs.grad.T, gradient, atol=1e-6)
    np.testing.assert_allclose(statistics, sums, atol=1e-3)
