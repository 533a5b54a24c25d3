"""The whole state of a training run."""

import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vecconn.core import archive
from vecconn.core.arguments import unknown_name
from vecconn.core.html import table_html
from vecconn.train import checkpoints

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        is_from_schola: Whether the envs were served over Schola's protocol.
        has_finished: Whether it has reached its `total_steps`, even if a resume then raised them.
        best: With `eval_every`, the run as it was at its highest `eval_return`.
    """

    best: "Result | None" = None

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

    def export(
        self,
        path: archive.FilePath,
        *,
        group: str | None = None,
        masks: bool | None = None,
        unreal: bool | None = None,
    ) -> None:
        """Write the greedy policy as one ONNX file, from raw observations to an env's actions.

        Args:
            path: It is replaced atomically.
            group: Whose policy, if there are several.
            masks: Whether `action_mask` is an input. By default, if the infos gave one in training.
            unreal: Whether to use the types that Unreal binds. By default, if trained on Schola.
        """
        from vecconn.train.export.model import write_onnx

        names = list(self.policies)
        if group not in names and (group is not None or len(names) > 1):
            raise ValueError(f"A file holds one group's policy. Give `group`, as one of {names}.")
        policy = self.policies[names[0] if group is None else group]
        unreal = self.is_from_schola if unreal is None else unreal
        write_onnx(
            policy, path, policy.takes_masks and not unreal if masks is None else masks, unreal
        )

    def plot(self, key: str = "episode_return", axes: Any = None) -> Any:
        """Draw one key of the history against steps. Returns the matplotlib axes."""
        keys = list(dict.fromkeys(name for row in self.history for name in row))
        if keys and key not in keys:
            raise KeyError(unknown_name("key of the history", key, keys))
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(figsize=(6, 3.5), layout="constrained")[1]
        if key != "eval_return":
            axes.plot(*curve_of(self.history, key), label="training")
        if key in ("episode_return", "eval_return") and "eval_return" in keys:
            axes.plot(
                *curve_of(self.history, "eval_return"), "o-", markersize=3, label="evaluation"
            )
            axes.legend()
        label_axes(axes, key)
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


def curve_of(history: list[dict[str, float]], key: str) -> np.ndarray:
    """The steps, and the values, of the rows that have one."""
    points = np.array([(row["steps"], row.get(key, np.nan)) for row in history]).reshape(-1, 2)
    return points[~np.isnan(points[:, 1])].T


def label_axes(axes: "Axes", key: str) -> None:
    axes.set_xlabel("steps")
    axes.set_ylabel(key.replace("_", " "), parse_math=False)
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps:,.0f}")
    axes.locator_params("x", nbins=5)
    axes.grid(alpha=0.3)


def load(path: archive.FilePath, network: Any = None) -> Result:
    """Read a checkpoint, or a run's folder with its `best`.

    If it was trained with a torch module, pass one like it to load into.
    """
    if not (folder := Path(path)).is_dir():
        return Result(**vars(checkpoints.read(path, network)))
    result = load(folder / checkpoints.CHECKPOINT, network)
    if (folder / checkpoints.BEST).is_file():
        result.best = load(folder / checkpoints.BEST, copy.deepcopy(network))
    return result
