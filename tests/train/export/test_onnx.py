"""Exported policies, run by ONNX Runtime."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from toys import GymCounter, Unlike

from vecconn.core.spaces import leaves_of, pick
from vecconn.train import Policy, Result, Settings, load, ppo

onnxruntime = pytest.importorskip("onnxruntime")

VECTOR, THREE, ROWS = spaces.Box(-30, 50, (5,)), spaces.Discrete(3, start=-1), 40
CASES = {
    "dense": (VECTOR, THREE, {}),
    "no hidden layer": (THREE, spaces.MultiDiscrete([[2, 4], [3, 2]]), {"hidden_sizes": ()}),
    "every leaf": (
        spaces.Tuple(
            [
                spaces.MultiDiscrete([3, 2], start=[-1, 4]),
                spaces.Box(0, 9, (3,), np.uint8),
                spaces.Box(1e9, 1e9 + 5, (2,), np.float64),
                spaces.Box(-9, 9, (), np.float16),
                spaces.MultiBinary(3),
                spaces.Text(3),
            ]
        ),
        spaces.Dict(
            a=spaces.Box(18, 30, (2, 2)),
            b=spaces.MultiBinary(2),
            c=spaces.Tuple([spaces.Box(0, 9, (2,), np.int64), spaces.Box(0, np.inf, (1,), float)]),
        ),
        {},
    ),
    "channels last": (spaces.Box(0, 1, (6, 7, 3), bool), VECTOR, {}),
    "strides": (spaces.Box(0, 255, (2, 39, 41), np.uint8), VECTOR, {}),
    "memory on grids": (
        spaces.Dict(
            a=spaces.Box(-2, 2, (6, 6), np.int8), b=VECTOR, c=spaces.MultiBinary([2, 5, 5])
        ),
        VECTOR,
        {"memory": 7},
    ),
    "a mask": (spaces.Dict(action_mask=spaces.MultiBinary(3), x=VECTOR), THREE, {}),
    "a mask of one part": (
        spaces.Dict(action_mask=spaces.Dict(b=spaces.MultiBinary(3)), a=VECTOR),
        spaces.Dict(a=spaces.Discrete(2), b=THREE),
        {},
    ),
}


def untrained(observed, acted, keywords, module=None):
    """With large random weights and statistics, and a batch of observations."""
    settings, generator = Settings(**keywords), np.random.default_rng(0)
    policy, space = Policy(observed, acted, settings, module), batch_space(observed, ROWS)
    for name, part in () if module else policy.network.named().items():
        part[...] = generator.normal(0, len(part) ** -0.5 if "weights" in name else 0.1, part.shape)
    space.seed(0)
    batch = space.sample()
    for feature in policy.features:
        feature.update(pick(batch, feature.leaf.path), np.arange(ROWS) < 5)
    return Result(settings, {"agent": policy}, {}, generator, []), batch


def session_of(result, path, **options):
    result.export(path / "policy.onnx", **options)
    return onnxruntime.InferenceSession(path / "policy.onnx")


def assert_acts_alike(result, batch, path):
    policy, session = result.policy, session_of(result, path)
    given = [pick(batch, feature.leaf.path) for feature in policy.features]
    memory = np.random.default_rng(0).normal(size=(ROWS, policy.memory or 0)).astype(np.float32)
    actions, following = policy.step(batch, memory if policy.memory else None, False)
    wanted = [pick(actions, leaf.path) for leaf in leaves_of(policy.action_space)]
    if policy.memory:
        given, wanted = [*given, memory], [*wanted, following]
    for rows in (slice(None), slice(1)):
        feed = {x.name: each[rows] for x, each in zip(session.get_inputs(), given, strict=True)}
        for found, each in zip(session.run(None, feed), wanted, strict=True):
            np.testing.assert_allclose(found, each[rows], 1e-4, 1e-3, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_a_default_network_acts_as_the_policy_does(case, tmp_path):
    assert_acts_alike(*untrained(*CASES[case]), tmp_path)


def test_a_torch_module_acts_as_the_policy_does(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.eye, self.cell = torch.nn.Conv2d(1, 2, 16, 16), torch.nn.GRUCell(11, 6)
            self.head = torch.nn.Linear(6, 14)

        def forward(self, parts, memory):
            memory = self.cell(
                torch.cat([self.eye(parts["eye"]).flatten(1), parts["k"]], 1), memory
            )
            outputs = self.head(memory)
            return outputs[:, :13], outputs[:, 13], memory

    eye = spaces.Box(0, 255, (1, 32, 32), np.uint8)
    observed, acted = spaces.Dict(eye=eye, k=THREE, t=spaces.Text(3)), spaces.Tuple([THREE, VECTOR])
    assert_acts_alike(*untrained(observed, acted, {"memory": 6}, Network()), tmp_path)


class Masked(GymCounter):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.array([1, 1])}


def test_a_mask_from_the_infos_is_an_input(tmp_path):
    ppo(Masked, total_steps=1, num_envs=4).save(tmp_path / "run")
    masks = np.array([[True, False], [False, True]])
    feed = {"obs": np.ones((2, 1), np.float32), "action_mask": masks}
    assert session_of(load(tmp_path / "run"), tmp_path).run(["action"], feed)[0].tolist() == [0, 1]


def test_each_group_has_its_own_file(tmp_path):
    result = ppo(Unlike, total_steps=1, num_envs=4)
    with pytest.raises(ValueError, match="Give `group`"):
        result.export(tmp_path / "policy.onnx")
    (output,) = session_of(result, tmp_path, group="pointer").get_outputs()
    assert output.shape == ["batch_size", 1]


def test_unreal_gets_the_names_and_types_of_its_buffers(tmp_path):
    observed = spaces.Dict(
        eye=spaces.Box(0, 255, (3, 6, 8), np.uint8), on=spaces.MultiBinary(2), room=THREE
    )
    acted = spaces.Dict(
        fire=spaces.MultiBinary(1),
        gear=spaces.MultiDiscrete([2, 3], np.int32),
        move=spaces.Box(0, 1, (2,), np.float64),
    )
    session = session_of(untrained(observed, acted, {"memory": 4})[0], tmp_path, unreal=True)
    tensors = [*session.get_inputs(), *session.get_outputs()]
    assert [(each.name, each.type[7:-1], *each.shape[1:]) for each in tensors] == [
        ("eye", "float", 3, 6, 8),
        ("on", "bool", 2),
        ("room", "int64"),
        ("state_in", "float", 4),
        ("fire", "bool", 1),
        ("gear", "int64", 2),
        ("move", "float", 2),
        ("state_out", "float", 4),
    ]


@pytest.mark.parametrize(
    "observed",
    [
        spaces.Dict(a=spaces.Dict(b=VECTOR)),
        spaces.Dict(state_in_0=VECTOR),
        spaces.Dict(action=THREE),
    ],
)
def test_what_unreal_cannot_bind_is_refused(observed, tmp_path):
    result, batch = untrained(observed, THREE, {})
    with pytest.raises(ValueError, match=r"Unreal cannot bind|Rename"):
        result.export(tmp_path / "policy.onnx", unreal=True)
    assert_acts_alike(result, batch, tmp_path)
