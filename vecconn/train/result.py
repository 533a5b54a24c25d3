"""The whole state of a training run."""

import dataclasses
from typing import Any

import numpy as np

from vecconn.core import archive
from vecconn.core.arguments import unknown_name
from vecconn.core.html import table_html
from vecconn.train import checkpoints


@dataclasses.dataclass(repr=False)
class Result(checkpoints.RunState):
    """A training run, finished or under way.

    Attributes:
        settings: The values that were used.
        policies: The policy of each group of agents.
        history: One dict per rollout, which `pandas.DataFrame` takes. The manual lists the keys.
        return_moments: The statistics that scale each group's rewards.
        generator: The trainer's random stream.
        chooses_gamma: Whether `settings.gamma` is a default, which follows the episodes' lengths.
    """

    @property
    def policy(self) -> Any:
        """The `Policy`; or, with several groups, a callable dict of them by group."""
        return self.policies if len(self.policies) > 1 else next(iter(self.policies.values()))

    @property
    def steps(self) -> int:
        """The steps trained so far."""
        return int(self.history[-1]["steps"]) if self.history else 0

    def use_discount(self, default: float) -> None:
        if self.chooses_gamma and default != self.settings.gamma:
            self.settings = dataclasses.replace(self.settings, gamma=default)

    def save(self, path: archive.FilePath) -> None:
        """Write a versioned checkpoint that holds no pickle. It replaces a file atomically."""
        checkpoints.write(path, self)

    def plot(self, key: str = "episode_return", axes: Any = None) -> Any:
        """Draw one key of the history against steps. Returns the matplotlib axes."""
        keys = list(dict.fromkeys(name for row in self.history for name in row))
        if keys and key not in keys:
            raise KeyError(unknown_name("key of the history", key, keys))
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(figsize=(6, 3.5), layout="constrained")[1]
        axes.plot(
            [row["steps"] for row in self.history], [row.get(key, np.nan) for row in self.history]
        )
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


def load(path: archive.FilePath, network: Any = None) -> Result:
    """Read a checkpoint. If it was trained with a torch module, pass one like it to load into."""
    return Result(**vars(checkpoints.read(path, network)))
