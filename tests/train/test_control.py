"""The defaults for continuous control, and the settings that they use."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from vecconn.train import evaluate, load, ppo


class Reach(gymnasium.Env):
    """Each action should match one number of the observation. The other numbers are noise."""

    def __init__(self, joints=4, noise=8):
        self.action_space = spaces.Box(-1, 1, (joints,))
        self.observation_space = spaces.Box(-1, 1, (joints + noise,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-0.5, 0.5, self.observation_space.shape)
        return self.seen, {}

    def step(self, action):
        reward = -np.abs(self.seen[: len(action)] - action).mean()
        return self.seen, reward, True, False, {}


def weights_of(result):
    return result.policy.network.named()


def test_several_reals_get_the_defaults_for_control_and_learn():
    result = ppo(Reach, total_steps=60_000, seed=0)
    used = result.settings
    assert (used.num_envs, used.horizon, used.epochs, used.initial_std) == (32, 64, 10, 0.5)
    assert (used.value_sizes, used.value_activation) == ((128, 128), "relu")
    assert evaluate(result.policy, Reach).mean > -0.05


@pytest.mark.parametrize(("noise", "decay"), [(8, 0), (100, 2)])
def test_only_many_inputs_decay(noise, decay):
    assert ppo(Reach, env_kwargs={"noise": noise}, total_steps=1).settings.input_decay == decay


def test_reading_the_spaces_keeps_a_twins_own_keywords():
    assert ppo("Pendulum-v1", env_kwargs={"m": 2.0}, total_steps=1).settings.num_envs == 256


def test_one_real_keeps_the_plain_defaults():
    used = ppo(Reach, env_kwargs={"joints": 1}, total_steps=1).settings
    assert (used.num_envs, used.epochs, used.target_kl, used.input_decay) == (256, 4, 0, 0)
    assert (used.value_sizes, used.value_activation, used.initial_std) == ((64, 64), "tanh", 1)


@pytest.mark.parametrize("target", [0.002, 0.02])
def test_updates_keep_near_the_target_kl(target):
    settings = {"target_kl": target, "anneal_learning_rate": False, "learning_rate": 1e-3}
    history = ppo(Reach, total_steps=60_000, seed=0, **settings).history
    assert np.mean([each["approx_kl"] for each in history[-10:]]) == pytest.approx(target, rel=0.5)


def test_input_decay_shrinks_the_weights_on_the_inputs_alone():
    plain, decayed = (ppo(Reach, total_steps=1, seed=0, input_decay=each) for each in (0, 3))
    factor = np.exp(-3 * 6e-4 * 80)
    for name, weights in weights_of(plain).items():
        expected = weights * factor if ".0" in name and weights.ndim > 1 else weights
        np.testing.assert_allclose(weights_of(decayed)[name], expected, 1e-6, err_msg=name)


def test_input_decay_with_a_module_is_refused_before_any_update():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(12, 5)
    before = module.weight.detach().clone()
    with pytest.raises(ValueError, match="`input_decay` is for the default networks"):
        ppo(Reach, network=module, total_steps=1, input_decay=1)
    assert torch.equal(module.weight, before)


def test_the_first_policy_has_the_initial_std():
    result = ppo(Reach, total_steps=1, seed=0, initial_std=0.1, learning_rate=0)
    drawn = result.policy.sample(np.zeros((4000, 12)), seed=0)
    assert drawn.std(0) == pytest.approx([0.1] * 4, rel=0.05)


def test_a_resumed_run_keeps_its_networks_and_its_rate(tmp_path):
    first = ppo(Reach, total_steps=10_000, seed=0, target_kl=1e-4)
    first.save(tmp_path / "run.npz")
    factor, done = first.history[-1]["rate_factor"], len(first.history)
    resumed = ppo(Reach, resume=load(tmp_path / "run.npz"), total_steps=12_000)
    assert resumed.history[done]["rate_factor"] == pytest.approx(0.7 * factor)
    with pytest.raises(ValueError, match="`value_sizes` cannot change"):
        ppo(Reach, resume=resumed, total_steps=20_000, value_sizes=8)
