import numpy as np
import pytest
from toys import Recall, Unlike

from vecconn.train import evaluate, load, ppo

torch = pytest.importorskip("torch")
nn = torch.nn
torch.set_num_threads(1)  # Its threads would spin on the cores that other tests are using.


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 5)
        )

    def forward(self, observations):
        outputs = self.body(observations)
        return outputs[:, :4], outputs[:, 4]


def test_a_torch_module_takes_the_place_of_the_mlp(tmp_path):
    torch.manual_seed(0)
    keywords = {"env_kwargs": {"size": 4}}
    result = ppo(
        "vecconn/Snake-v0", network=Convolutional(), total_steps=100_000, seed=0, **keywords
    )
    assert result.history[-1]["episode_return"] > result.history[0]["episode_return"] + 1
    result.save(tmp_path / "checkpoint")
    loaded = load(tmp_path / "checkpoint", Convolutional())
    assert (
        evaluate(loaded.policy, "vecconn/Snake-v0", 8, **keywords).mean
        == evaluate(result.policy, "vecconn/Snake-v0", 8, **keywords).mean
    )
    assert ppo("vecconn/Snake-v0", resume=loaded, total_steps=110_000, **keywords).steps > 110_000
    with pytest.raises(ValueError, match="torch module"):
        load(tmp_path / "checkpoint")


def test_each_group_of_agents_has_a_policy():
    class Pointer(nn.Linear):
        def forward(self, observations):
            return super().forward(observations).split(1, 1)

    result = ppo(
        Unlike,
        network={"pointer": Pointer(1, 2)},
        num_envs=8,
        horizon=32,
        total_steps=15_000,
        learning_rate=0.01,
        seed=0,
    )
    actions = result.policy({"guesser": np.array([0, 1]), "pointer": np.array([[7.0]])})
    assert actions["guesser"].tolist() == [0, 1]
    assert actions["pointer"][0, 0] == pytest.approx(0.5, abs=0.15)
    assert result.history[-1]["guesser/episode_return"] > 7


def test_a_module_can_have_memory():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.heads = nn.GRUCell(3, 16), nn.Linear(16, 3)

        def forward(self, observations, memory):
            memory = self.cell(observations, memory)
            return *self.heads(memory).split([2, 1], 1), memory

    torch.manual_seed(0)
    settings = {"num_envs": 32, "horizon": 37, "minibatches": 2, "learning_rate": 0.02, "seed": 0}
    result = ppo(Recall, network=Recurrent(), memory=16, total_steps=15_000, **settings)
    assert evaluate(result.policy, Recall, 200, num_envs=8).mean == 1
    with pytest.raises(ValueError, match="a memory of shape"):
        ppo(Recall, network=Wrong(3, 3), memory=5, total_steps=1)


class Wrong(nn.Linear):
    def forward(self, observations, memory):
        return *super().forward(observations).split([2, 1], 1), observations
