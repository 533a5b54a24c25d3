"""What training gives, and its checkpoint file."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core import archive
from vecconn.core.html import table_html
from vecconn.core.normalization import RunningMoments
from vecconn.core.spaces import children
from vecconn.train.mlp import MLP
from vecconn.train.policy import Policies, Policy
from vecconn.train.settings import Settings

VERSION = 1


@dataclasses.dataclass(repr=False)
class Result:
    """A training run, finished or under way.

    Attributes:
        settings: With the defaults that depend on the env filled in.
        policies: The policy of each group of agents.
        history: One dict per rollout, which `pandas.DataFrame` takes: `steps`, `seconds`,
            `steps_per_second`, `episodes`, `episode_return`, `episode_length`, `learning_rate`,
            `gamma`, `policy_loss`, `value_loss`, `entropy`, `approx_kl` and `clip_fraction`. Return
            and length are means over the fewest recent rollouts that hold 100 episodes; they are
            NaN until an episode ends. With several groups, each also has `name/...` keys.
        return_moments: The statistics that scale each group's rewards.
        generator: The trainer's random stream.
    """

    settings: Settings
    policies: Policies
    return_moments: dict[str, RunningMoments]
    generator: np.random.Generator
    history: list[dict[str, float]]

    @property
    def policy(self) -> Any:
        """The `Policy`; or, with several groups, a callable dict of them by group."""
        return self.policies if len(self.policies) > 1 else next(iter(self.policies.values()))

    @property
    def steps(self) -> int:
        """The steps trained so far."""
        return int(self.history[-1]["steps"]) if self.history else 0

    def save(self, path: archive.FilePath) -> None:
        """Write a versioned checkpoint that holds no pickle. It replaces a file atomically."""
        sections: dict[str, Any] = {}
        groups = []
        for index, (name, policy) in enumerate(self.policies.items()):
            sections |= {
                f"policy.{index}": policy.state(),
                f"returns.{index}": self.return_moments[name].state(),
            }
            described = map(_describe, (policy.observation_space, policy.action_space))
            groups.append([name, *described, isinstance(policy.network, MLP)])
        header = {
            "settings": dataclasses.asdict(self.settings),
            "groups": groups,
            "generator": self.generator.bit_generator.state,
            "history": self.history,
        }
        archive.write(path, "checkpoint", VERSION, header, archive.flatten(sections))

    def plot(self, key: str = "episode_return", axes: Any = None) -> Any:
        """Draw one key of the history against steps. Returns the matplotlib axes."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(figsize=(6, 3.5), layout="constrained")[1]
        axes.plot([row["steps"] for row in self.history], [row[key] for row in self.history])
        axes.set(xlabel="steps", ylabel=key.replace("_", " "))
        axes.xaxis.set_major_formatter(lambda steps, _: f"{steps:,.0f}")
        axes.locator_params("x", nbins=5)
        axes.grid(alpha=0.3)
        return axes

    def __repr__(self) -> str:
        last = self.history[-1] if self.history else {"seconds": 0, "episode_return": np.nan}
        return (
            f"Result(steps={self.steps:,}, seconds={last['seconds']:.1f}, "
            f"episode_return={last['episode_return']:.4g})"
        )

    def _repr_html_(self) -> str:
        last = self.history[-1] if self.history else {}
        return table_html(repr(self), [(key, f"{value:,.7g}") for key, value in last.items()])


def modules_by_group(network: Any, names: list[str]) -> list[Any]:
    if network is None or (len(names) == 1 and not isinstance(network, dict)):
        return [network] * len(names)
    if not isinstance(network, dict) or set(network) - set(names):
        raise ValueError(f"Give `network` as a dict of modules by group. The groups are {names}.")
    return [network.get(name) for name in names]


def load(path: archive.FilePath, network: Any = None) -> Result:
    """Read a checkpoint. If it was trained with a torch module, pass one like it to load into."""
    header, arrays = archive.read(path, "checkpoint", VERSION)
    settings = Settings(**header["settings"])
    policies, moments = Policies(), {}
    modules = modules_by_group(network, [group[0] for group in header["groups"]])
    for index, (name, observed, acted, default) in enumerate(header["groups"]):
        if default != (modules[index] is None):
            trained = (
                "the default networks: leave `network` out"
                if default
                else "a torch module: pass one like it as `network`"
            )
            raise ValueError(f"{path} was trained with {trained}.")
        policies[name] = Policy(_space(observed), _space(acted), settings, modules[index])
        policies[name].load(archive.section(arrays, f"policy.{index}"))
        moments[name] = RunningMoments()
        moments[name].load(archive.section(arrays, f"returns.{index}"))
    generator = np.random.default_rng()
    generator.bit_generator.state = header["generator"]
    return Result(settings, policies, moments, generator, header["history"])


_FIELDS = {
    spaces.Box: ("low", "high"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def _describe(space: spaces.Space[Any]) -> dict[str, Any]:
    if (parts := children(space)) is not None:
        name = "Dict" if isinstance(space, spaces.Dict) else "Tuple"
        return {"type": name, "parts": [[key, _describe(part)] for key, part in parts.items()]}
    kind = next(kind for kind in _FIELDS if isinstance(space, kind))
    fields = {name: np.asarray(getattr(space, name)).tolist() for name in _FIELDS[kind]}
    return {"type": kind.__name__, "dtype": str(space.dtype), **fields}


def _space(found: dict[str, Any]) -> spaces.Space[Any]:
    match found["type"]:
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in found["parts"]])
        case "Tuple":
            return spaces.Tuple([_space(part) for _, part in found["parts"]])
        case "Box":
            low, high = (np.array(found[name], found["dtype"]) for name in ("low", "high"))
            return spaces.Box(low, high, low.shape, found["dtype"])
        case "Discrete":
            return spaces.Discrete(found["n"], start=found["start"], dtype=found["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(found["nvec"], found["dtype"], start=found["start"])
    return spaces.MultiBinary(found["n"])
