"""The settings that were left open, chosen from the spaces."""

import dataclasses
import math
from collections.abc import Mapping

from vecconn.core.definition import TrainingDefinition
from vecconn.train.actions import Actions
from vecconn.train.features import numeric_leaves
from vecconn.train.networks.default import DefaultNetwork
from vecconn.train.policy import Policies
from vecconn.train.progress import DEFAULT_GAMMA
from vecconn.train.settings import NetworkSettings, Settings
from vecconn.train.sources import EnvCounts

ENVS = EnvCounts(compiled=256, python=16)
ENVS_FOR_CONTROL = EnvCounts(compiled=32, python=16)
# The transitions of a rollout.
_BATCH, _BATCH_FOR_CONTROL = 8192, 2048
_FOR_ALL: dict[str, object] = {
    "total_steps": 1_000_000,
    "epochs": 4,
    "learning_rate": 2e-3,
    "gamma": DEFAULT_GAMMA,
    "entropy_coefficient": 0.0,
    "target_kl": 0.0,
    "input_decay": 0.0,
}
_FOR_BOXES = {"total_steps": 2_000_000}
_FOR_CHOICES = {"entropy_coefficient": 0.01}
_FOR_CHOICES_ON_GRIDS = {"entropy_coefficient": 0.04, "epochs": 2, "learning_rate": 4e-3}
# A body with many joints is slow to simulate and hard to learn, so each step is made the most of.
_FOR_CONTROL: dict[str, object] = {
    "epochs": 10,
    "learning_rate": 6e-4,
    "gamma": 0.995,
    "target_kl": 0.03,
    "value_activation": "relu",
}
# The more joints jitter, the less each may, or the body never keeps its feet.
_TOTAL_STD, _LEAST_STD = 2.0, 0.2
# Of many inputs, most matter little. Of a few, each does, and decay only slows the learning.
_MANY_INPUTS, _INPUT_DECAY = 64, 2.0


def is_control(definition: TrainingDefinition) -> bool:
    """Whether the actions are several reals, and the observations are vectors."""
    for group in definition.groups.values():
        shape, leaves = Actions(group.action_space).shape, numeric_leaves(group.observation_space)
        if shape.reals < 2 or shape.choices or any(len(leaf.shape) > 1 for leaf in leaves):
            return False
    return True


def _filled(settings: Settings, defaults: Mapping[str, object]) -> Settings:
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **missing)  # type: ignore[arg-type]


def _horizon(batch: int, definition: TrainingDefinition) -> int:
    return min(max(batch // definition.num_rows, 32), 256)


def for_new_run(settings: Settings, definition: TrainingDefinition, has_module: bool) -> Settings:
    """With the defaults for continuous control, if they apply. They shape the default networks."""
    if has_module or not is_control(definition):
        return settings
    reals = max(Actions(each.action_space).shape.reals for each in definition.groups.values())
    leaves = (numeric_leaves(each.observation_space) for each in definition.groups.values())
    inputs = max(sum(math.prod(leaf.shape) for leaf in each) for each in leaves)
    own = {
        "input_decay": _INPUT_DECAY if inputs > _MANY_INPUTS else 0.0,
        "horizon": _horizon(_BATCH_FOR_CONTROL, definition),
        "initial_std": max(_TOTAL_STD / reals, _LEAST_STD),
        "value_sizes": tuple(2 * size for size in settings.hidden_sizes),
    }
    return _filled(settings, _FOR_CONTROL | own)


def completed(settings: Settings, definition: TrainingDefinition, policies: Policies) -> Settings:
    """With none left open that a run needs."""
    rows, horizon = definition.num_rows, settings.horizon or _horizon(_BATCH, definition)
    if settings.minibatches > rows * horizon:
        raise ValueError(
            f"A rollout of {rows} rows by {horizon} steps cannot fill {settings.minibatches} "
            "minibatches. Lower `minibatches`, or raise `num_envs` or `horizon`."
        )
    networks = (policy.network for policy in policies.values())
    if settings.input_decay and not all(isinstance(each, DefaultNetwork) for each in networks):
        raise ValueError("`input_decay` is for the default networks. Leave it out with a module.")
    shapes = [policy.actions.shape for policy in policies.values()]
    features = [feature for policy in policies.values() for feature in policy.features]
    has_grid = any(feature.treatment.convolutions for feature in features)
    defaults = _FOR_ALL | {"encoder": "conv" if has_grid else "mlp", "horizon": horizon}
    defaults |= NetworkSettings.of(settings)._asdict()
    if any(shape.reals for shape in shapes):
        defaults |= _FOR_BOXES
    if any(shape.choices for shape in shapes):
        defaults |= _FOR_CHOICES_ON_GRIDS if has_grid else _FOR_CHOICES
    return _filled(dataclasses.replace(settings, num_envs=definition.num_envs), defaults)
