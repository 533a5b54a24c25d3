"""A whole rollout of compiled envs in one kernel. A task plays a few envs throughout."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vecconn.backends.protocols import Lending, Stepper
from vecconn.connector.manual import ManualConnector
from vecconn.core.infos import Info
from vecconn.train.acting import act, noise_arguments
from vecconn.train.actions import MASK
from vecconn.train.batches import Decisions
from vecconn.train.networks.base import Design
from vecconn.train.policy import Policy
from vecconn.train.rollout import Trajectories
from vecconn.train.simd.control import each, when
from vecconn.train.simd.kernels import Call, Phase, Task, call_address, kernel
from vecconn.train.simd.memory import Variable
from vecconn.train.simd.threads import Threads
from vecconn.train.simd.values import Value, as_index

# With fewer envs in a task, two threads would write to the same cache lines of flags.
_TASK_ENVS = 64


class Record(NamedTuple):
    """A column that is copied at each step. `when` is "before" it, "after" it, or "ended"."""

    source: str
    target: str
    size: int
    when: str
    is_per_env: bool = False


def _copy(
    task: Task, records: tuple[Record, ...], moment: str, step: Value, rows: tuple[Value, Value]
) -> None:
    for number, record in enumerate(records):
        if record.when != moment:
            continue
        source = task.array(f"source{number}", record.source)
        target = (
            task.array(f"target{number}", record.target) + step * task.integer("rows") * record.size
        )
        start, stop = (row * record.size for row in rows)
        if record.source == record.target and not record.is_per_env:
            (target + start).copy_from(source + start, stop - start)
            continue
        for at in each(start, stop):
            target[at] = source[at // task.integer("agents") if record.is_per_env else at]


def _play(design: Design, records: tuple[Record, ...], task: Task) -> None:
    first = task.index * task.integer("share")
    stop = (first + task.integer("share")).minimum(task.integer("envs"))
    rows = first * task.integer("agents"), stop * task.integer("agents")
    own_block = task.array("blocks", np.int64) + task.thread * task.integer("block_words")
    active, done, starts = (task.array(name, np.bool_) for name in ("active", "done", "starts"))
    failure = Variable(as_index(0))
    for step in each(task.integer("horizon") + 1):
        with when(failure.value.equals(0)):
            _copy(task, records, "before", step, rows)
            act(design, task, step, *rows)
            with when(step < task.integer("horizon")):
                given = task.integer("words_address"), own_block.address(), first, stop
                failure.value = call_address(task.integer("function"), *given)
                _copy(task, records, "after", step, rows)
                for row in each(*rows):
                    starts[(step + 1) * task.integer("rows") + row] = done[row] | ~active[row]
                    with when(done[row]):
                        _copy(task, records, "ended", step, (row, row + 1))


def _phases(design: Design, records: tuple[Record, ...]) -> list[Phase]:
    return [partial(_play, design, records)]


def can_play(connector: ManualConnector, policy: Policy) -> bool:
    """A subclass's hooks, a torch module and nested masks all need Python at each step."""
    backend = connector.backend
    if type(connector) is not ManualConnector or not isinstance(backend, Lending):
        return False
    return backend.can_lend() and not policy.has_module and len(policy.mask_leaves) <= 1


class CompiledRollout:
    """Fills in `steps` and `decisions`, as `Rollout` and an `Actor` would in turn.

    Attributes:
        infos: The declared ones that are single numbers, as `[step, row]`.
        final_infos: The same, where a row ended.
        completed: Where a row's env ended.
    """

    def __init__(
        self, connector: ManualConnector, policy: Policy, steps: Trajectories, decisions: Decisions
    ) -> None:
        backend, buffers = connector.backend, connector.backend.buffers
        assert isinstance(backend, Lending)
        self._connector, self._steps, self._decisions = connector, steps, decisions
        self._backend, self._records, self._arrays = (
            backend,
            list[Record](),
            dict[str, np.ndarray](),
        )
        for source, target in zip(
            buffers.frame.numeric_leaves(), decisions.observations, strict=True
        ):
            self._record(source, "before", target)
        self._mask_number = self._record_masks(policy)
        for name in ("rewards", "terminated", "truncated", "active"):
            self._record(buffers.columns[name], "after", getattr(steps, name))
        finals = buffers.episode_returns, buffers.episode_lengths, *buffers.final.numeric_leaves()
        self._finals = [self._record(each, "ended") for each in finals]
        self.completed = self._record(buffers.completed, "after", is_per_env=True)
        self.infos: Info = {}
        self.final_infos: Info = {}
        for key, (values, given, final_values, final_given) in backend.info_columns.items():
            if values.ndim == 1:
                self.infos[key] = self._record(values, "after")
                self.infos[f"_{key}"] = self._record(given, "after")
                self.final_infos[key] = self._record(final_values, "ended")
                self.final_infos[f"_{key}"] = self._record(final_given, "ended")
        self._call = call = Call(kernel(_phases, policy.network.design, tuple(self._records)))
        call.set({f"actions{at}": each for at, each in enumerate(backend.action_columns)})
        call.set({"active": buffers.active, "done": buffers.done, "horizon": len(steps.rewards)})
        call.set({"envs": connector.num_envs, "agents": buffers.definition.num_agents})
        call.set(self._arrays)

    def _record(
        self,
        source: np.ndarray,
        when: str,
        target: np.ndarray | None = None,
        is_per_env: bool = False,
    ) -> np.ndarray:
        if target is None:  # Of those for endings, only the pages that are written take memory.
            target = np.zeros((*self._steps.rewards.shape, *source.shape[1:]), source.dtype)
        number, size = len(self._records), source[0].size
        self._records.append(Record(source.dtype.str, target.dtype.str, size, when, is_per_env))
        self._arrays |= {f"source{number}": source, f"target{number}": target}
        return target

    def _record_masks(self, policy: Policy) -> int | None:
        """Returns the number of the record, if that is of an observation's leaf."""
        declared, decisions = self._backend.info_columns.get(MASK), self._decisions
        leaves = self._connector.backend.buffers.frame.numeric_leaves()
        if policy.masks(leaves, declared and declared.values) is None:
            return None
        decisions.allow_masks(policy.actions.shape)
        source = declared.values if declared else leaves[policy.mask_leaves[0]]
        self._record(source, "before", decisions.masks)
        return None if declared else len(self._records) - 1

    def play(self, policy: Policy, key: int, row_offset: int, threads: Threads) -> None:
        call, num_envs = self._call, self._connector.num_envs
        leaves = self._connector.backend.buffers.frame.numeric_leaves()
        call.set({f"source{at}": leaf for at, leaf in enumerate(leaves)})
        if self._mask_number is not None:
            call.set({f"source{self._mask_number}": leaves[policy.mask_leaves[0]]})
        call.set({**self._decisions.arguments(), **policy.actions.arguments()})
        call.set({**policy.network.arguments(), **noise_arguments(key, row_offset)})
        lanes = policy.network.design.lanes
        share = min(_TASK_ENVS, -(-num_envs // (threads.count * lanes)) * lanes)

        def run(stepper: Stepper) -> None:
            call.set({**stepper._asdict(), "block_words": stepper.blocks.shape[1], "share": share})
            threads.run(call, [-(-num_envs // share)])

        self._connector.lend(threads.count, run)

    def endings(self) -> list[np.ndarray]:
        """Their steps, rows, returns and lengths, and then each numeric leaf's final values."""
        ended = np.nonzero(self._steps.terminated | self._steps.truncated)
        return [*ended, *(each[ended] for each in self._finals)]
