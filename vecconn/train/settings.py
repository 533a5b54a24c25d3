"""The settings of PPO."""

import dataclasses
import math
import numbers
from typing import Any, Literal, NamedTuple

from vecconn.core.arguments import positive_integer, unknown_name
from vecconn.core.seeding import check_seed

_COUNTS: tuple[str, ...] = (
    "total_steps",
    "num_envs",
    "horizon",
    "minibatches",
    "epochs",
    "memory",
    "threads",
)
_COUNTS += ("eval_every", "eval_episodes")


def _sizes(name: str, given: object) -> tuple[int, ...]:
    sizes = given if isinstance(given, list | tuple) else [given]
    return tuple(positive_integer(name, size) for size in sizes)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every keyword of `ppo`. Defaults may follow the spaces, and never an env's id.

    *Control* means actions of several reals, observations that are vectors, and no torch module.

    Attributes:
        total_steps: Steps to train for, over all rows. By default a million, or two million with
            Box actions. It is rounded up to whole rollouts.
        num_envs: By default 256 compiled envs, or 32 for control; or 16 Python envs.
        horizon: Steps a rollout. By default what gives 8,192 transitions, or 2,048 for control,
            from 32 to 256.
        minibatches: Gradient steps in each epoch.
        epochs: Passes over each rollout. By default 4; 2 for discrete actions on a grid; 10 for
            control.
        seed: Decides the whole run. By default a random one, recorded in the result.
        learning_rate: Adam's step size at the start. By default 0.002; 0.004 and 0.0006 for those.
        anneal_learning_rate: Whether it falls linearly to zero.
        gamma: The discount. By default 0.99, or 0.995 for control; or `1 - 1 / n` if that is less
            and a time limit keeps episodes to n steps: a value that looks much further ahead than
            any episode runs is mostly guesswork, and misleads the policy.
        gae_lambda: The decay of the advantage estimate.
        clip_range: How far the probability ratio may stray from 1.
        entropy_coefficient: By default 0.01; 0.04 for discrete actions on a grid, where a policy
            otherwise settles too soon; and 0 if all actions are Boxes.
        value_coefficient: The weight of the value's mean squared error.
        mask_coefficient: The weight of a loss on the probability of masked actions, which keeps
            the policy usable without its masks.
        max_gradient_norm: Longer gradients are scaled down to this.
        hidden_sizes: The tanh layers of the default policy network.
        encoder: "conv" puts convolutions on each grid or image among the observations, and "mlp"
            flattens all. By default "conv" if the space has one.
        memory: The width of a recurrent layer, for envs whose observations do not tell all.
        normalize_observations: Whether Box observations get running normalisation.
        normalize_rewards: Whether rewards are scaled by the deviation of the return.
        vectorization_mode: As in `make_vec`.
        num_workers: As in `make_vec`.
        threads: For the default networks and compiled envs; by default one a CPU. The result does
            not depend on it.
        eval_every: The steps between evaluations on separate envs. There is one at the end too.
        eval_episodes: In each of those.
        eval_sample: Whether they draw the actions, in place of taking the likeliest.
        target_kl: The learning rate is raised or lowered, so that an update moves the policy about
            this far. It falls as the learning rate does. By default 0, for none; 0.03 for control.
        input_decay: Weight decay as in AdamW, on the first of the default networks' `hidden_sizes`
            and `value_sizes`. It keeps them from leaning on noisy inputs. By default 0; 2 for
            control with more than 64 inputs.
        initial_std: Of Box actions, whose range is -1 to 1. By default 1; for control of n reals
            `2 / n`, and at least 0.2.
        value_sizes: The layers of the default value network. By default `hidden_sizes`, or twice
            as wide for control.
        value_activation: Theirs: "tanh" or "relu". By default "tanh"; "relu" for control.
    """

    total_steps: int | None = None
    num_envs: int | None = None
    horizon: int | None = None
    minibatches: int = 8
    epochs: int | None = None
    seed: int | None = None
    learning_rate: float | None = None
    anneal_learning_rate: bool = True
    gamma: float | None = None
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    entropy_coefficient: float | None = None
    value_coefficient: float = 0.5
    mask_coefficient: float = 0.1
    max_gradient_norm: float = 0.5
    hidden_sizes: tuple[int, ...] = (64, 64)
    encoder: Literal["conv", "mlp"] | None = None
    memory: int | None = None
    normalize_observations: bool = True
    normalize_rewards: bool = True
    vectorization_mode: str | None = None
    num_workers: int | str | None = None
    threads: int | None = None
    eval_every: int | None = None
    eval_episodes: int = 20
    eval_sample: bool = False
    target_kl: float | None = None
    input_decay: float | None = None
    initial_std: float | None = None
    value_sizes: tuple[int, ...] | None = None
    value_activation: Literal["tanh", "relu"] | None = None

    def __post_init__(self) -> None:
        values = vars(self)
        if self.encoder not in ("conv", "mlp", None):
            raise ValueError(f"`encoder` must be 'conv' or 'mlp', got {self.encoder!r}.")
        for name in _COUNTS:
            if isinstance(values[name], float) and values[name].is_integer():
                values[name] = int(values[name])  # As in total_steps=1e6.
            if values[name] is not None or getattr(Settings, name) is not None:
                values[name] = positive_integer(name, values[name])
        values["seed"] = None if self.seed is None else check_seed(self.seed)
        values["hidden_sizes"] = _sizes("hidden_sizes", self.hidden_sizes)
        if self.value_sizes is not None:
            values["value_sizes"] = _sizes("value_sizes", self.value_sizes)
        if self.value_activation not in ("tanh", "relu", None):
            raise ValueError(
                f"`value_activation` must be 'tanh' or 'relu', got {self.value_activation!r}."
            )
        if self.initial_std == 0:
            raise ValueError("`initial_std` must be above 0, or the policy could try nothing new.")
        for field in dataclasses.fields(self):
            name, value = field.name, values[field.name]
            if field.type is bool and value not in (True, False):
                raise ValueError(f"`{name}` must be True or False, got {value!r}.")
            if field.type is float or (field.type == float | None and value is not None):
                top = 1 if name in ("gamma", "gae_lambda") else math.inf
                if not (isinstance(value, numbers.Real) and 0 <= float(value) <= top):
                    raise ValueError(f"`{name}` must be a number from 0 to {top}, got {value!r}.")
                values[name] = float(value)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Settings":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords:
            if name not in known:
                raise TypeError(unknown_name("setting", name, known))
        return cls(**keywords)


class NetworkSettings(NamedTuple):
    """The settings that a network is built with, none left open."""

    initial_std: float
    value_sizes: tuple[int, ...]
    value_activation: Literal["tanh", "relu"]

    @classmethod
    def of(cls, settings: Settings) -> "NetworkSettings":
        sizes = settings.hidden_sizes if settings.value_sizes is None else settings.value_sizes
        return cls(settings.initial_std or 1.0, sizes, settings.value_activation or "tanh")
