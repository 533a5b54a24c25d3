"""The workers of a batch: building them, taking in their results, and replacing lost ones."""

import abc
import bisect
import itertools
import sys
import time
import traceback
import weakref
from collections.abc import Sequence
from multiprocessing import TimeoutError
from typing import Any

import numpy as np

from vecconn.backends.base import Backend
from vecconn.backends.workers.failures import WorkerError
from vecconn.backends.workers.host import Reply, result_columns
from vecconn.backends.workers.recipes import Recipe
from vecconn.backends.workers.worker import Worker
from vecconn.core.buffers import NO_INFO, Buffers, share_of
from vecconn.core.definition import TrainingDefinition
from vecconn.environment.adapters.team import EnvIds

# How long a full reset waits for a worker that is still busy with a call that was given up.
_GRACE_SECONDS = 5.0
# A worker, its own ids of some envs or None for all, and where those stand among the named.
Part = tuple[Worker, EnvIds | None, Sequence[int]]
_ALIVE: "weakref.WeakSet[Crew]" = weakref.WeakSet()


def _release_last_error() -> None:
    """A notebook keeps the variables of its last error, and so the workers of a cell run again."""
    errors = [getattr(sys, "last_value", None)]
    for error in filter(None, errors):
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            frame.f_locals  # noqa: B018  Before Python 3.13 this is a copy, which a read refreshes.
        errors += [error.__context__] * (error.__context__ not in errors)


class Crew(Backend):
    """Splits the envs into consecutive shares, one a worker."""

    own_buffers = False
    close_timeout: float | None = None

    def __init__(
        self, recipe: Recipe, count: int, max_restarts: int, step_timeout: float | None
    ) -> None:
        if not recipe.num_envs:
            raise ValueError("There are no environments. Give at least one env or factory.")
        if not isinstance(max_restarts, int | np.integer) or max_restarts < 0:
            raise ValueError(f"`max_restarts` must be an integer from 0 up, got {max_restarts!r}.")
        if step_timeout is not None and not step_timeout > 0:
            raise ValueError(f"`step_timeout` must be positive seconds, got {step_timeout!r}.")
        self._recipe, self.restarts_left, self.step_timeout = recipe, max_restarts, step_timeout
        count = min(count, recipe.num_envs)
        self._bounds = [recipe.num_envs * index // count for index in range(count + 1)]
        self.workers: list[Any] = []
        self._unsettled = False
        if any(not worker.lost for crew in _ALIVE for worker in crew.workers):
            _release_last_error()
        _ALIVE.add(self)
        try:
            for start, stop in itertools.pairwise(self._bounds):
                self.workers.append(self.make_worker(range(start, stop)))
            descriptions = self._build(self.workers)
            _, self.metadata, self.render_mode, _ = descriptions[0]
            self.strict = any(each.strict for each in descriptions)
            found = [agents for each in descriptions for agents in each.environments]
            self.definition = TrainingDefinition(
                found if len(found) == recipe.num_envs else found[:1], recipe.num_envs
            )
            self.buffers = self.make_buffers()
            self.buffers.infos = [NO_INFO] * self.definition.num_rows
            self._attach(self.workers)
        except BaseException:
            self.close_timeout = 1.0
            self.close()
            raise
        self._whole: list[Part] = [(worker, None, worker.share) for worker in self.workers]

    @abc.abstractmethod
    def make_worker(self, share: range) -> Worker: ...

    def make_buffers(self) -> Buffers:
        return Buffers(self.definition)

    def attach(self, worker: Any) -> None:
        worker.submit("attach")

    def _build(self, workers: list[Worker]) -> list[Any]:
        for worker in workers:
            worker.lost = None
            worker.start(self._recipe.share(worker.share))
        # In the order of finishing, so that one failure is not held up by slow neighbours.
        built: dict[Worker, Any] = {}
        while waiting := [worker for worker in workers if worker not in built]:
            for index, worker in enumerate(waiting):
                try:
                    built[worker] = self._value(
                        worker, worker.result(time.monotonic() + 0.1 * (not index))
                    )
                except TimeoutError:
                    continue
        reused = [key for _, keys in built.values() for key in keys]
        if len(set(reused)) < len(reused):
            raise ValueError(
                "Several factories return the same object. Give factories that each build a new "
                "env, such as `lambda: gymnasium.make(...)`."
            )
        return [built[worker][0] for worker in workers]

    def _attach(self, workers: list[Worker]) -> None:
        for worker in workers:
            self.attach(worker)
        for worker in workers:
            self._value(worker, worker.result(None))

    def _ask(self, worker: Worker, *request: Any) -> Any:
        worker.submit(*request)
        return self._value(worker, worker.result(self._deadline()))

    def _deadline(self) -> float | None:
        return self.step_timeout and time.monotonic() + self.step_timeout

    def _value(self, worker: Worker, reply: Reply | None) -> Any:
        if reply is None:
            return None
        if reply.failure is not None:
            raise reply.failure.rebuild()
        if reply.columns is not None:
            self.absorb(worker, reply)
        return reply.value

    def absorb(self, worker: Worker, reply: Reply) -> None:
        """Write a worker's results into the batch."""
        buffers, agents = self.buffers, self.definition.num_agents
        if reply.columns:
            ours = share_of(result_columns(buffers, False), len(self.everyone), worker.share)
            for name, column in reply.columns.items():
                ours[name][...] = column
        first, rows = worker.share.start * agents, len(worker.share) * agents
        if reply.schemas is None and reply.infos is not None:
            buffers.infos[first : first + rows] = [NO_INFO] * rows
        for target, theirs in (
            (buffers.infos, reply.infos),
            (buffers.final_infos, reply.final_infos),
            (buffers.final_objects, reply.final_objects),
        ):
            for row, value in (theirs or {}).items():
                target[first + row] = value

    def _settle(self) -> None:
        """Wait out the requests that were given up, so that no stale reply is ever read."""
        seconds = self.step_timeout or (None if self.intact else _GRACE_SECONDS)
        deadline = seconds and time.monotonic() + seconds
        for worker in self.workers:
            worker.queue.clear()
            worker.stepping = None
            if worker.busy:
                try:
                    reply = worker.result(deadline)
                    if reply is not None and reply.columns is not None:
                        self.absorb(worker, reply)
                except TimeoutError:
                    worker.lose(f"was ended, since it was still busy after {seconds} s.")
                except WorkerError:
                    continue
            elif not self.intact and not worker.is_alive():
                worker.lose("has died.")
        self._unsettled = False

    def _rebuild(self, workers: list[Worker]) -> None:
        try:
            self._build(workers)
            self._attach(workers)
            for worker in workers:
                for (method, name, env), value in worker.lasting.items():
                    if method == "set_seeds":
                        value = value[self.buffers.seeds_used[env] :]
                        worker.lasting[method, name, env], self.buffers.seeds_used[env] = value, 0
                    value = {name: value} if method == "set_options" else value
                    named = [name] * (method == "set_attr")
                    self._ask(worker, "invoke", method, [env - worker.share.start], *named, [value])
        except BaseException:
            for worker in workers:
                worker.lose("could not be rebuilt.")
            raise

    def _restart(self, worker: Worker, error: WorkerError) -> None:
        """Replace a lost worker, whose envs start new episodes; or raise if that is not allowed."""
        while self.restarts_left:
            self.restarts_left -= 1
            try:
                self._rebuild([worker])
                self._ask(worker, "reset", self.mode, None, None, None)
            except (WorkerError, TimeoutError):
                worker.lose("was lost again while it was being rebuilt.")
                continue
            self.restarted_ids = np.union1d(self.restarted_ids, worker.share)
            return
        error.add_note("A full `reset()` rebuilds it; with `max_restarts`, that needs no error.")
        raise error

    def _begin(self) -> None:
        if self._unsettled:
            self._settle()
        self._unsettled = True

    def _split(self, env_ids: EnvIds, every_worker: bool = False) -> list[Part]:
        if type(env_ids) is range:
            return self._whole
        parts: dict[int, tuple[list[int], list[int]]] = {}
        for index in range(len(self.workers) * every_worker):
            parts[index] = [], []
        for position, env in enumerate(env_ids):
            index = bisect.bisect_right(self._bounds, env) - 1
            own_ids, at = parts.get(index) or parts.setdefault(index, ([], []))
            own_ids.append(env - self._bounds[index])
            at.append(position)
        return [(self.workers[index], *part) for index, part in parts.items()]
