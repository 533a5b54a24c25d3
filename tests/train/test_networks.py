"""The compiled MLP's gradients and optimiser against PyTorch's."""

import numpy as np
import pytest

from vecconn.train.mlp import MLP

torch = pytest.importorskip("torch")
distributions, nn = torch.distributions, torch.nn

CLIP, ENTROPY, VALUE, MASK = 0.2, 0.03, 0.5, 0.1


def mirror(mlp, net):
    layers = []
    for index in range(mlp.layers.shape[1]):
        weights, biases = mlp.layer(net, index)
        layers += [nn.Linear(*weights.shape[::-1]).double(), nn.Tanh()]
        layers[-2].load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
    return nn.Sequential(*layers[:-1])


def torch_loss(outputs, log_std, values, counts, masks, actions, old, advantages, returns):
    extra = 0
    if len(counts):
        log_prob = entropy = 0
        allowed = masks if masks.shape[1] else torch.ones_like(outputs, dtype=torch.bool)
        for part, (logits, mask) in enumerate(
            zip(outputs.split(counts, 1), allowed.split(counts, 1), strict=True)
        ):
            masked = logits.masked_fill(~mask, -1e9)
            choice = distributions.Categorical(logits=masked)
            log_prob, entropy = (
                log_prob + choice.log_prob(actions[:, part]),
                entropy + choice.entropy(),
            )
            extra = extra + MASK * (logits.logsumexp(1) - masked.logsumexp(1))
    else:
        normal = distributions.Normal(outputs, log_std.exp())
        log_prob, entropy = normal.log_prob(actions).sum(1), normal.entropy().sum(1)
    ratio = (log_prob - old).exp()
    objective = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return (extra - objective - ENTROPY * entropy + VALUE * (values[:, 0] - returns) ** 2).mean()


@pytest.mark.parametrize(
    ("counts", "masked", "hidden"),
    [([3], False, (64, 64)), ([2, 4], True, (7,)), ([], False, (16, 9, 5)), ([2], False, ())],
)
@pytest.mark.parametrize("max_norm", [0.1, 1e9])
def test_gradient_steps_equal_pytorchs(counts, masked, hidden, max_norm):
    generator, size = np.random.default_rng(0), 1400

    def normal(*shape):
        return generator.normal(size=shape).astype(np.float32)

    mlp = MLP(5, hidden, sum(counts) or 2, 0 if counts else 2)
    mlp.weights[:] = 0.3 * normal(len(mlp.weights))
    features, masks = normal(size, 5), generator.random((size, sum(counts) * masked)) < 0.6
    actions = (
        generator.integers(counts, size=(size, len(counts))).astype(np.float32)
        if counts
        else normal(size, 2)
    )
    if masked:
        np.put_along_axis(masks, actions.astype(int) + np.array([0, 2]), True, 1)
    columns = masks, actions, 0.3 * normal(size) - 1.5, normal(size), normal(size)
    policy, value = mirror(mlp, 0), mirror(mlp, 1)
    split = mlp.layers[1, 0, 2]
    log_std = nn.Parameter(torch.tensor(mlp.weights[split - mlp.num_log_stds : split]).double())
    parameters = [*policy.parameters(), log_std, *value.parameters()]
    adam = torch.optim.Adam(parameters, 1e-2, eps=1e-5)
    np.testing.assert_allclose(
        mlp.values(features), value(torch.tensor(features).double()).detach()[:, 0], atol=1e-5
    )

    order, bounds = generator.permutation(size), np.array([0, 700, 1399, 1400])
    for rows in np.split(order, bounds[1:-1]):
        inputs = torch.tensor(features[rows]).double()
        adam.zero_grad()
        (
            torch_loss(
                policy(inputs),
                log_std,
                value(inputs),
                counts,
                *(torch.tensor(c[rows]) for c in columns),
            )
            + log_std.sum() * 0
        ).backward()
        nn.utils.clip_grad_norm_(parameters, max_norm)
        adam.step()
    batch = np.array(counts, np.int64), *columns, np.array([CLIP, ENTROPY, VALUE, MASK])
    mlp.optimize(features, batch, order, bounds, 1e-2, max_norm, threads=2)
    first_moments = torch.cat([adam.state[each]["exp_avg"].ravel() for each in parameters])
    np.testing.assert_allclose(
        mlp.moments[0], first_moments, rtol=2e-3, atol=2e-5 * float(first_moments.abs().max())
    )
    np.testing.assert_allclose(
        mlp.weights, nn.utils.parameters_to_vector(parameters).detach(), atol=2e-4
    )
