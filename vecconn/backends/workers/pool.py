"""A batch split over workers: requests, first-ready stepping, failures and restarts."""

import abc
import bisect
import itertools
import time
from collections.abc import Callable, Sequence
from multiprocessing import TimeoutError
from typing import Any

import numpy as np

from vecconn.backends.base import NO_IDS, Backend, OptionsByEnv
from vecconn.backends.workers.failures import WorkerError, first_of
from vecconn.backends.workers.host import Reply, result_columns
from vecconn.backends.workers.recipes import Recipe
from vecconn.backends.workers.worker import Worker
from vecconn.core import episodes
from vecconn.core.buffers import NO_INFO, Buffers, share_of
from vecconn.core.definition import TrainingDefinition, spread
from vecconn.core.infos import Info
from vecconn.core.seeding import Seeds

# How long a full reset waits for a worker that is still busy with a call that was given up.
_GRACE_SECONDS = 5.0


class Pool(Backend):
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
        self._pending: tuple[str, list[Worker], Any] = ("", [], None)
        self._unsettled = False
        # Envs that were restarted while the trainer held their old observations.
        self._stale = NO_IDS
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
        # How many rows each env has in each column of actions.
        groups = self.definition.groups.values()
        self._widths = [len(group.agents) for group in groups for _ in group.action_leaves]

    @abc.abstractmethod
    def make_worker(self, share: range) -> Worker: ...

    @abc.abstractmethod
    def wait_for_any(self, workers: list[Any], timeout: float) -> None:
        """Return when one of these may have finished, or after the time-out."""

    def make_buffers(self) -> Buffers:
        return Buffers(self.definition)

    def attach(self, worker: Any) -> None:
        worker.submit("attach")

    def submit_step(self, columns: list[Any]) -> None:
        for worker in self.workers:
            first, stop = worker.share.start, worker.share.stop
            parts = [
                column[first * n : stop * n]
                for column, n in zip(columns, self._widths, strict=True)
            ]
            worker.submit("play", parts, None)

    def submit_some(self, worker: Any, columns: list[Any], env_ids: np.ndarray) -> None:
        worker.submit("play", columns, (env_ids - worker.share.start).tolist())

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

    def row_final_infos(self) -> dict[int, Info]:
        if self.mode != episodes.SAME_STEP:
            return {}
        buffers = self.buffers
        rows = (buffers.done & buffers.completed.repeat(self.definition.num_agents)).nonzero()[0]
        return {row: buffers.final_infos.get(row, NO_INFO) for row in rows.tolist()}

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
                    ids = [env - worker.share.start]
                    if method == "set_attr":
                        self._ask(
                            worker, "invoke", "each", (ids, method, name), {"values": [value]}
                        )
                        continue
                    used = self.buffers.seeds_used[env]
                    value = {name: value} if method == "set_options" else value[used:]
                    self._ask(worker, "invoke", method, (ids, [value]), {})
                    if method == "set_seeds":
                        worker.lasting[method, name, env], self.buffers.seeds_used[env] = value, 0
        except BaseException:
            for worker in workers:
                worker.lose("could not be rebuilt.")
            raise

    def _restart(self, worker: Worker, error: WorkerError) -> None:
        """Replace a lost worker, whose envs start new episodes; or raise if that is not allowed."""
        while self.restarts_left:
            self.restarts_left -= 1
            size = len(worker.share)
            try:
                self._rebuild([worker])
                self._ask(worker, "reset", self.mode, range(size), [None] * size, [None] * size)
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

    def step(self, actions: Any) -> None:
        self.start_step(actions)
        self.wait()

    def start_step(self, actions: Any) -> None:
        columns = self.checked_columns(actions, self.everyone)
        self._begin()
        buffers = self.buffers
        self.intact, self.restarted_ids = False, NO_IDS
        buffers.frame = buffers.frame.next
        buffers.forget_finals(None)
        self._pending = "step", self.workers, None
        self.submit_step(columns)

    def reset(self, env_ids: np.ndarray, seeds: Seeds, options: OptionsByEnv) -> None:
        self.start_reset(env_ids, seeds, options)
        self.wait()

    def start_reset(self, env_ids: np.ndarray, seeds: Seeds, options: OptionsByEnv) -> None:
        self._begin()
        if len(env_ids) == len(self.everyone) and not self.intact:
            self._rebuild([worker for worker in self.workers if worker.lost])
        if any(options):
            # A worker that cannot unpickle them, or an env that refuses them, stops all.
            self._start(
                "check",
                "check_reset_options",
                env_ids,
                lambda ids, at: ((ids, _take(options, at)), {}),
            )
            self.wait()
            self._begin()
        self.intact, self.restarted_ids = False, NO_IDS
        self.buffers.forget_finals(None)
        self._stale = np.setdiff1d(self._stale, env_ids) if len(self._stale) else NO_IDS
        requests = {
            worker: ("reset", self.mode, ids, _take(seeds, at), _take(options, at))
            for worker, ids, at in self._split(env_ids, everyone=True)
        }
        self._pending = "reset", self.workers, requests
        for worker, request in requests.items():
            worker.submit(*request)

    def _split(self, env_ids: np.ndarray, everyone: bool = False) -> list[tuple[Worker, Any, Any]]:
        """For each worker: its own ids of these envs, and where they stand in `env_ids`."""
        parts: dict[int, tuple[list[int], list[int]]] = {}
        for index in range(len(self.workers) * everyone):
            parts[index] = [], []
        for position, env in enumerate(env_ids.tolist()):
            index = bisect.bisect_right(self._bounds, env) - 1
            own_ids, at = parts.get(index) or parts.setdefault(index, ([], []))
            own_ids.append(env - self._bounds[index])
            at.append(position)
        return [(self.workers[index], *part) for index, part in parts.items()]

    def _start(
        self, kind: str, method: str, env_ids: np.ndarray, arguments: Callable[..., Any]
    ) -> None:
        self._begin()
        parts = self._split(env_ids)
        self._pending = kind, [worker for worker, _, _ in parts], [at for _, _, at in parts]
        for worker, ids, at in parts:
            worker.submit("invoke", method, *arguments(ids, at))

    def wait(self, timeout: float | None = None) -> Any:
        kind, workers, extra = self._pending
        moves = kind in ("step", "reset", "run")
        asked = None if timeout is None else time.monotonic() + timeout
        hung = self._deadline() if kind != "run" else None
        deadline = hung if asked is None else asked if hung is None else min(asked, hung)
        values: list[Any] = []
        errors, lost = [], []
        for worker in workers:
            try:
                try:
                    reply = worker.result(deadline)
                except TimeoutError:
                    if deadline == asked:
                        raise TimeoutError(
                            f"The call to `{kind}_wait` has timed out after {timeout} second(s). "
                            f"{worker} has not answered."
                        ) from None
                    raise worker.lose(f"gave no answer within {self.step_timeout} s.") from None
            except WorkerError as error:
                lost.append((worker, error))
                values.append(None)
                if not self.restarts_left:
                    self.intact = False
                    self._restart(worker, error)
                continue
            try:
                values.append(reply and self._value(worker, reply))
            except Exception as error:
                errors.append(error)
        self._unsettled = False
        if errors:
            raise first_of(errors)
        for worker, loss in lost:
            if kind == "call":
                raise loss  # The next step rebuilds it, and marks the rows.
            if moves:
                self._restart(worker, loss)
            if kind == "reset":
                self._ask(worker, *extra[worker])
        if moves:
            if kind == "step":
                self._drop_stale(self.everyone)
            self.intact = True
            return values
        placed = (
            zip(at, value or (), strict=False) for at, value in zip(extra, values, strict=True)
        )
        return [value for _, value in sorted(itertools.chain(*placed), key=lambda pair: pair[0])]

    def start_each(
        self, operation: str, env_ids: np.ndarray, *common: Any, values: Any = None
    ) -> None:
        def arguments(ids: list[int], at: Any) -> Any:
            return (ids, operation, *common), {
                "values": None if values is None else _take(values, at)
            }

        self._start("call", "each", env_ids, arguments)

    def each(
        self, operation: str, env_ids: np.ndarray, *common: Any, values: Any = None
    ) -> list[Any]:
        self.start_each(operation, env_ids, *common, values=values)
        results = self.wait()
        if operation == "set_attr":
            self._remember(operation, env_ids, [{common[0]: value} for value in values])
        elif operation == "clear_options":
            for worker in self.workers:
                worker.lasting = {k: v for k, v in worker.lasting.items() if k[0] != "set_options"}
        return results

    def set_options(self, env_ids: np.ndarray, options: OptionsByEnv) -> None:
        self._start("call", "set_options", env_ids, lambda ids, at: ((ids, _take(options, at)), {}))
        self.wait()
        self._remember("set_options", env_ids, options)

    def set_seeds(self, env_ids: np.ndarray, seeds: Sequence[Seeds]) -> None:
        self._start("call", "set_seeds", env_ids, lambda ids, at: ((ids, _take(seeds, at)), {}))
        self.wait()
        self.buffers.seeds_used[env_ids] = 0
        self._remember("set_seeds", env_ids, [{None: each} for each in seeds])

    def _remember(self, method: str, env_ids: np.ndarray, settings: Sequence[Any]) -> None:
        for worker, _, at in self._split(env_ids):
            for index in at:
                for name, value in settings[index].items():
                    # Last set, last replayed.
                    worker.lasting.pop((method, name, int(env_ids[index])), None)
                    worker.lasting[method, name, int(env_ids[index])] = value

    def run_on_shares(self, function: Callable[[Backend, range], Any]) -> list[Any]:
        """A share whose worker was restarted gives None."""
        self._begin()
        self.intact, self.restarted_ids = False, NO_IDS
        self.buffers.forget_finals(None)
        self._pending = "run", self.workers, None
        for worker in self.workers:
            worker.submit("run", function, worker.share)
        return self.wait()

    def send(self, actions: Any, env_ids: np.ndarray) -> None:
        columns = self.checked_columns(actions, env_ids)
        if not any(worker.stepping is not None for worker in self.workers):
            self._begin()
        self.intact = False
        if self.buffers.final_infos or self.buffers.final_objects:
            self.buffers.forget_finals(env_ids.tolist())
        if len(self.restarted_ids):
            self.restarted_ids = np.setdiff1d(self.restarted_ids, env_ids)
        for worker, _, at in self._split(env_ids):
            parts = [
                _take(c, at if n == 1 else spread(at, n))
                for c, n in zip(columns, self._widths, strict=True)
            ]
            worker.queue.append((parts, env_ids[at]))
            if worker.stepping is None:
                self._dispatch(worker)
        self.intact = True

    def _dispatch(self, worker: Worker) -> None:
        columns, env_ids = worker.queue.popleft()
        worker.stepping, worker.deadline = env_ids, self._deadline()
        self.submit_some(worker, columns, env_ids)

    def collect(self, timeout: float | None) -> list[int]:
        self.intact = False
        flying = [worker for worker in self.workers if worker.stepping is not None]
        finished = self._harvest(flying)
        if not finished and timeout != 0:
            self.wait_for_any(flying, 0.1 if timeout is None else min(timeout, 0.1))
            finished = self._harvest(flying)
        self.intact = True
        return finished

    def _drop_stale(self, env_ids: np.ndarray) -> None:
        """The first step after such a restart took an action meant for the old episode."""
        if len(self._stale):
            stale = np.intersect1d(self._stale, env_ids)
            self.buffers.active[self.definition.rows_of(stale)] = False
            self.restarted_ids = np.union1d(self.restarted_ids, stale)
            self._stale = np.setdiff1d(self._stale, stale)

    def _harvest(self, workers: list[Any]) -> list[int]:
        finished = []
        for worker in workers:
            try:
                if worker.is_ready():
                    reply = worker.result(None)
                elif worker.deadline is not None and time.monotonic() > worker.deadline:
                    raise worker.lose(f"gave no answer within {self.step_timeout} s.")
                else:
                    continue
            except WorkerError as error:
                self._restart(worker, error)
                queued = [worker.queue.popleft()[1] for _ in range(len(worker.queue))]
                worker.stepping = np.concatenate([worker.stepping, *queued])
                self._stale = np.setdiff1d(np.union1d(self._stale, worker.share), worker.stepping)
            else:
                self._value(worker, reply)
                self._drop_stale(worker.stepping)
            finished += worker.stepping.tolist()
            worker.stepping = None
            if worker.queue:
                self._dispatch(worker)
        return finished


def _take(values: Any, at: Any) -> Any:
    return values[at] if isinstance(values, np.ndarray) else [values[i] for i in at]
