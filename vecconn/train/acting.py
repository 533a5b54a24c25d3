"""Takes a step's rows through a network, and draws their actions."""

from functools import partial

import numpy as np

from vecconn.train.actions import Actions
from vecconn.train.batches import Decisions
from vecconn.train.distributions import Distribution
from vecconn.train.networks.base import Design, Network
from vecconn.train.noise import Noise
from vecconn.train.simd.control import each
from vecconn.train.simd.kernels import Call, Phase, Task, kernel
from vecconn.train.simd.threads import ALONE, Threads
from vecconn.train.simd.values import Value, lane_numbers
from vecconn.train.tiles import Tile

# A task has about this many multiplications, so that waking a thread for it pays.
_TASK_WORK = 2**22


def act(design: Design, task: Task, step: Value, first_row: Value, stop_row: Value) -> None:
    """Traced. The last block repeats its last row."""
    lanes, first_sample = design.lanes, step * task.integer("rows")
    for first in each(first_row, stop_row, lanes):
        tile = Tile(task, lanes, 1, learns=False)
        for lane in each(lanes):
            tile.samples[lane] = first_sample + (first + lane).minimum(stop_row - 1)
        outputs = design.forward(tile)
        rows = (lane_numbers(lanes) + first.to("i32")).minimum((stop_row - 1).to("i32"))
        rows = rows + task.integer("row_offset").to("i32")
        distribution = Distribution(design.actions, outputs.parameters, 0)
        distribution.draw(Noise(task.integer("key"), step, rows, task.real("temperature")))
        distribution.write_actions(first_sample)
        tile.scatter(distribution.judge().log_prob, task.array("log_probs"), 0)
        tile.scatter(outputs.values[0, 0], task.array("values"), 0)


def _act_on_share(design: Design, task: Task) -> None:
    share = task.integer("share")
    first = task.index * share
    act(design, task, task.integer("step"), first, (first + share).minimum(task.integer("rows")))


def _phases(design: Design) -> list[Phase]:
    return [partial(_act_on_share, design)]


def noise_arguments(key: int | None, row_offset: int) -> dict[str, float]:
    """With no `key` the actions are the likeliest. `row_offset` is for a share of a batch."""
    return {"key": key or 0, "temperature": float(key is not None), "row_offset": row_offset}


class Actor:
    """Fills in `decisions`, a step at a time.

    Attributes:
        actions: For each leaf of the action space, those of the last step.
    """

    def __init__(
        self, design: Design, actions: Actions, decisions: Decisions, threads: Threads = ALONE
    ) -> None:
        rows, self.decisions, self._threads = decisions.starts.shape[1], decisions, threads
        self.actions = [np.zeros((rows, *leaf.shape), leaf.dtype) for leaf in actions.leaves]
        share = max(_TASK_WORK // (design.work * design.lanes), 1) * design.lanes
        self._tasks, self._call = [-(-rows // share)], Call(kernel(_phases, design))
        self._call.set({f"actions{at}": each for at, each in enumerate(self.actions)})
        self._call.set({**decisions.arguments(), **actions.arguments(), "share": share})

    def use(self, network: Network, key: int | None, row_offset: int = 0) -> None:
        self._network = network
        self._call.set({**network.arguments(), **noise_arguments(key, row_offset)})

    def act(self, step: int) -> None:
        outputs = self._network.outputs_at(self.decisions, step)
        self._call.set({"step": step, "masks": self.decisions.masks, **outputs})
        self._threads.run(self._call, self._tasks)
