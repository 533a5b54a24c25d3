"""The default networks, their loss and their optimiser, against a plain PPO in PyTorch."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from vecconn.core.spaces import pick
from vecconn.train import Policy, Settings
from vecconn.train.acting import Actor
from vecconn.train.batches import Batch, Decisions, shuffled
from vecconn.train.networks import default, layers
from vecconn.train.simd import products
from vecconn.train.simd.kernels import kernel
from vecconn.train.simd.threads import Threads

torch = pytest.importorskip("torch")
functional = torch.nn.functional

VECTOR, TWO = spaces.Box(-3, 3, (5,)), spaces.Discrete(2)
CASES = {
    "dense": (VECTOR, spaces.Discrete(3), {}),
    "no hidden layer": (VECTOR, TWO, {"hidden_sizes": ()}),
    "several choices": (VECTOR, spaces.MultiDiscrete([2, 4]), {"hidden_sizes": (7,)}),
    "its own value layers": (VECTOR, TWO, {"value_sizes": (20, 6, 9), "value_activation": "relu"}),
    "gaussian": (VECTOR, spaces.Box(-1, 1, (2,)), {"hidden_sizes": (16, 9, 5)}),
    "mixed actions": (VECTOR, spaces.Dict(a=VECTOR, b=spaces.MultiBinary(2), c=TWO), {}),
    "every leaf": (
        spaces.Tuple(
            [
                spaces.MultiDiscrete([3, 2], start=[-1, 4]),
                spaces.Box(0, 9, (3,), np.uint8),
                spaces.Box(1e9, 1e9 + 5, (2,), np.float64),
                spaces.Box(-9, 9, (2,), np.float16),
                spaces.MultiBinary(3),
            ]
        ),
        TWO,
        {},
    ),
    "channels last": (spaces.Box(0, 1, (6, 7, 3), bool), TWO, {}),
    "channels first": (spaces.Box(0, 255, (2, 7, 7), np.uint8), TWO, {}),
    "strides": (spaces.Box(0, 5, (39, 41, 1)), TWO, {"hidden_sizes": (8,)}),
    "grids in a dict": (
        spaces.Dict(
            a=spaces.Box(-2, 2, (6, 6), np.int8), b=VECTOR, c=spaces.MultiBinary([2, 5, 5])
        ),
        TWO,
        {"hidden_sizes": (8, 8)},
    ),
    "memory": (VECTOR, spaces.Discrete(3), {"memory": 10}),
    "memory on a grid": (spaces.Box(0, 1, (5, 5, 2)), VECTOR, {"memory": 7, "hidden_sizes": (5,)}),
}
HORIZON, ROWS = 41, 19


class Mirror:
    """PyTorch's own layers, in float64, on a copy of a policy's weights."""

    def __init__(self, policy):
        self.policy = policy
        self.weights = {
            name: torch.tensor(each, dtype=torch.float64, requires_grad=True)
            for name, each in policy.network.named().items()
        }

    def pair(self, name):
        return self.weights[f"{name}.weights"], self.weights[f"{name}.biases"]

    def dense(self, name, x):
        weights, biases = self.pair(name)
        return functional.linear(x, weights.T, biases)

    def encode(self, columns):
        flat, grids = [], []
        for at, (feature, column) in enumerate(zip(self.policy.features, columns, strict=True)):
            axis = feature.treatment.grid_axis
            if axis is None:
                flat.append(torch.tensor(feature.encode(column)).double().flatten(1))
                continue
            x = np.moveaxis(column, (axis + 1, axis + 2), (1, 2)).astype(float)
            x = x.reshape(*x.shape[:3], -1)
            x = torch.tensor(feature.moments.normalize(x) if feature.moments else x)
            x = x.permute(0, 3, 1, 2)
            for depth, (channels, size, stride) in enumerate(feature.treatment.convolutions):
                weights, biases = self.pair(f"conv{at}.{depth}")
                kernel = weights.view(size, size, -1, channels).permute(3, 2, 0, 1)
                x = functional.conv2d(x, kernel, biases, stride).relu()
            grids.append(self.dense(f"summary{at}", x.permute(0, 2, 3, 1).flatten(1)).relu())
        return torch.cat(flat + grids, 1)

    def __call__(self, columns, memory, starts):
        x = self.encode(columns)
        if self.policy.memory:
            (by_input, input_biases), (by_state, state_biases) = (
                self.pair(f"memory.{name}") for name in ("from_input", "from_state")
            )
            given = self.dense("embedding", x).tanh(), memory * ~torch.tensor(starts)[:, None]
            x = memory = torch.gru_cell(*given, by_input.T, by_state.T, input_biases, state_biases)
        outputs, design = [], self.policy.network.design
        for tower, sizes in (("policy", design.hidden_sizes), ("value", design.value_sizes)):
            depth, is_relu = len(sizes), tower == "value" and design.value_activation == "relu"
            hidden = x
            for layer in range(depth):
                hidden = (torch.relu if is_relu else torch.tanh)(
                    self.dense(f"{tower}.{layer}", hidden)
                )
            outputs.append(self.dense(f"{tower}.{depth}", hidden))
        return outputs[0], outputs[1][:, 0], memory

    def judge(self, outputs, masks, draws):
        """The log-probability, the entropy, and the loss on masked actions."""
        shape, bounds = self.policy.actions.shape, self.policy.actions.bounds
        draws, log_prob, entropy, masked_loss = torch.tensor(draws).double(), 0, 0, 0
        for part, (first, stop) in enumerate(itertools.pairwise(bounds)):
            logits, allowed = outputs[:, first:stop], torch.tensor(masks[:, first:stop])
            masked = logits.masked_fill(~allowed & allowed.any(1, keepdim=True), -1e9)
            choice = torch.distributions.Categorical(logits=masked)
            log_prob, entropy = (
                log_prob + choice.log_prob(draws[:, part]),
                entropy + choice.entropy(),
            )
            masked_loss = masked_loss + logits.logsumexp(1) - masked.logsumexp(1)
        if shape.reals:
            deviations = self.weights["log_stds"].exp()
            normal = torch.distributions.Normal(outputs[:, shape.options :], deviations)
            log_prob = log_prob + normal.log_prob(draws[:, shape.choices :]).sum(1)
            entropy = entropy + normal.entropy().sum(1)
        return log_prob, entropy, masked_loss

    def loss(self, batch, firsts, settings):
        decisions, total, count = batch.decisions, 0, 0
        steps, rows = np.divmod(firsts, ROWS)
        memory = torch.tensor(decisions.memory[steps, rows]).double()
        for later in range(batch.minibatches.sequence_length):
            at = np.minimum(steps + later, HORIZON - 1), rows
            columns = [leaf[at] for leaf in decisions.observations]
            outputs, values, memory = self(columns, memory, decisions.starts[at])
            log_prob, entropy, masked = self.judge(
                outputs, decisions.masks[at], decisions.draws[at]
            )
            old, advantages, returns = (
                torch.tensor(each[at])
                for each in (decisions.log_probs, batch.advantages, batch.returns)
            )
            ratio = (log_prob - old).exp()
            clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
            loss = (
                -torch.min(ratio * advantages, clipped * advantages)
                + settings.value_coefficient * (values - returns) ** 2
                - settings.entropy_coefficient * entropy
                + settings.mask_coefficient * masked
            )
            is_real = batch.active[at] & (steps + later < HORIZON)
            total, count = total + loss[is_real].sum(), count + is_real.sum()
        return total / count


def played(case):
    """A policy with large random weights, and its decisions on random observations."""
    observation_space, action_space, keywords = CASES[case]
    settings = Settings(entropy_coefficient=0.03, **keywords)
    policy, generator = Policy(observation_space, action_space, settings), np.random.default_rng(0)
    for name, part in policy.network.named().items():
        part[...] = generator.normal(0, len(part) ** -0.5 if "weights" in name else 0.3, part.shape)
    space = batch_space(observation_space, HORIZON * ROWS)
    space.seed(0)
    drawn = space.sample()
    columns = [pick(drawn, feature.leaf.path) for feature in policy.features]
    for feature, column in zip(policy.features, columns, strict=True):
        feature.update(column, np.ones(len(column), bool))
    leaves = [column.reshape(HORIZON, ROWS, *column.shape[1:]) for column in columns]
    decisions = Decisions.around(leaves, policy.actions.shape, policy.memory or 0)
    decisions.starts[:] = generator.random((HORIZON, ROWS)) < 0.1
    decisions.memory[0] = generator.normal(size=decisions.memory[0].shape)
    decisions.masks = generator.random((HORIZON, ROWS, policy.actions.shape.options)) < 0.6
    actor = Actor(policy.network.design, policy.actions, decisions)
    actor.use(policy.network, key=1)
    for step in range(HORIZON):
        actor.act(step)
    return policy, decisions, settings


@pytest.mark.parametrize("case", CASES)
def test_the_forward_pass_is_pytorchs(case):
    policy, decisions, _ = played(case)
    mirror, memory = Mirror(policy), torch.tensor(decisions.memory[0]).double()
    for step in range(HORIZON):
        columns = [leaf[step] for leaf in decisions.observations]
        outputs, values, memory = mirror(columns, memory, decisions.starts[step])
        log_probs = mirror.judge(outputs, decisions.masks[step], decisions.draws[step])[0]
        np.testing.assert_allclose(decisions.values[step], values.detach(), atol=2e-5)
        np.testing.assert_allclose(decisions.log_probs[step], log_probs.detach(), atol=2e-5)


@pytest.mark.parametrize(("case", "max_norm"), [*((case, 1e9) for case in CASES), ("dense", 0.05)])
def test_each_layers_gradient_steps_are_pytorchs(case, max_norm):
    policy, decisions, settings = played(case)
    settings = Settings(**vars(settings) | {"max_gradient_norm": max_norm})
    generator, mirror = np.random.default_rng(1), Mirror(policy)
    shifts, advantages, returns = generator.normal(size=(3, HORIZON, ROWS)).astype(np.float32)
    decisions.log_probs += 0.3 * shifts
    active = generator.random((HORIZON, ROWS)) < 0.9
    minibatches = shuffled(active, bool(policy.memory), 1, 2, generator)
    batch = Batch(decisions, active, advantages, returns, minibatches)

    adam = torch.optim.Adam(mirror.weights.values(), 1e-3, eps=1e-5)
    for firsts in np.split(minibatches.order, minibatches.bounds[1:-1]):
        adam.zero_grad()
        mirror.loss(batch, firsts, settings).backward()
        torch.nn.utils.clip_grad_norm_(mirror.weights.values(), max_norm)
        adam.step()
    with Threads(2) as threads:
        policy.network.optimize(batch, settings, 1e-3, threads)

    moments = policy.network.named(policy.network.adam.moments[0])
    for name, weights in policy.network.named().items():
        if weights.size:
            wanted = adam.state[mirror.weights[name]]["exp_avg"]
            tolerance = 1e-3 * float(wanted.abs().max())
            np.testing.assert_allclose(moments[name], wanted, atol=tolerance, err_msg=name)
            np.testing.assert_allclose(
                weights, mirror.weights[name].detach(), atol=1e-4, err_msg=name
            )


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_every_width_of_register_gives_those_steps(lanes, monkeypatch, tmp_path):
    """LLVM splits or pads vectors that this processor lacks."""
    monkeypatch.setenv("VECCONN_CACHE_DIR", str(tmp_path))
    for module in (default, layers, products):
        monkeypatch.setattr(module, "registers", lambda: products.Registers(lanes, 24))
    kernel.cache_clear()
    try:
        test_each_layers_gradient_steps_are_pytorchs("channels last", 1e9)
    finally:
        kernel.cache_clear()


def test_draws_follow_the_distribution():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (2,))])
    policy = Policy(VECTOR, space, Settings(hidden_sizes=()))
    weights, chances = policy.network.named(), [0.6, 0.39, 0.01]
    weights["policy.0.biases"][:], weights["log_stds"][:] = (
        [*np.log(chances), 1, -2],
        np.log([1, 3]),
    )
    choices, reals = policy.sample(np.zeros((200_000, 5)), seed=0)
    np.testing.assert_allclose(np.bincount(choices) / len(choices), chances, atol=0.003)
    scores = (reals - [1, -2]) / [1, 3]
    moments = [np.mean(scores**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.04)
    assert abs(np.corrcoef([choices[1:], *scores[1:].T, scores[:-1, 0]]) - np.eye(4)).max() < 0.01
