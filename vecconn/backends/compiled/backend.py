"""The back end for `@vecconn.compiled` classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecconn.backends.base import Backend, OptionsByEnv
from vecconn.backends.compiled import saving
from vecconn.backends.compiled.attributes import Attributes
from vecconn.backends.compiled.resets import Changes, Resets
from vecconn.backends.compiled.runner import Runner, address_of, ring
from vecconn.backends.compiled.streams import Streams
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler import control
from vecconn.compiler.control import STEP, STEP_AND_HOLD, STEP_CHECKED
from vecconn.compiler.plan import Plan
from vecconn.core import episodes, memory
from vecconn.core.actions import action_columns, numeric_column, strict_columns
from vecconn.core.buffers import NO_INFO, Buffers, Frame, layout_of
from vecconn.core.definition import TrainingDefinition
from vecconn.core.infos import Info, split_infos, take_infos
from vecconn.core.seeding import Seeds
from vecconn.core.spaces import assemble
from vecconn.core.system import usable_cpus
from vecconn.environment.adapters.team import EnvIds
from vecconn.environment.base import Environment

# Up to this size, copying the actions is quicker than asking NumPy for their address.
_COPIED_BYTES = 2**15
# By default a thread joins for each this many envs.
_ENVS_PER_DEFAULT_THREAD = 2**15


class CompiledBackend(Backend):
    name = "compiled"
    strict = True

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        time_limit: int | None = None,
        threads: int | None = None,
        per_env: Mapping[str, Any] | None = None,
        first_id: int = 0,
    ) -> None:
        """A batch of copies of `env`, but for the fields that `per_env` gives env by env."""
        self.plan = plan = Plan(env)
        self.definition = TrainingDefinition([plan.agents], num_envs)
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.columns = columns = memory.allocate(_layout(plan, self.definition))
        self.buffers = Buffers(self.definition, columns)
        threads = threads or min(usable_cpus(), num_envs // _ENVS_PER_DEFAULT_THREAD)
        self.runner = runner = Runner(plan, num_envs, threads)
        for name, column in plan.columns.items():
            if name in columns:
                runner.point(column, columns[name])
        for column, array in zip(plan.observations, self.buffers.final.leaves[0], strict=True):
            runner.point(plan.finals[column], array)
            runner.point(column, array)  # For its stride; each call brings a frame's address.
        time_limit = env.max_episode_steps if time_limit is None else time_limit
        runner.words[control.TIME_LIMIT] = (
            episodes.NO_TIME_LIMIT if time_limit in (None, -1) else time_limit
        )
        self.attributes = attributes = Attributes(
            plan, columns, runner, Streams(columns, self.everyone)
        )
        self.get_attr = attributes.get_attr  # type: ignore[method-assign]
        self.set_attr = attributes.set_attr  # type: ignore[method-assign]
        self._resets = Resets(attributes, self.buffers.seeds_used)
        self._first_id, self._flagged = first_id, columns["flagged"]
        for name, values in (per_env or {}).items():
            attributes.set_attr(range(num_envs), name, values)
        self._kernel, self._address, self._bells = runner.kernel, runner.address, runner.bells
        self._actions = [columns[column.name] for column in plan.actions]
        # The usual call passes one array that is already right.
        self._only = only = self._actions[0]
        plain = plan.action_leaves[0].path == ()
        self._shape, self._dtype = only.shape if plain else None, only.dtype
        self._small = only.nbytes <= _COPIED_BYTES
        # A memoryview checks dtype and shape as it copies, in half the time. It takes one axis.
        self._view: Any = only.data if plain and self._small and only.ndim == 1 else None
        self._hold, self.has_infos = False, bool(plan.infos)
        # After a reset, the envs whose infos are to be shown.
        self._reporting: np.ndarray | None = None
        self._info_columns = {
            prefix: [
                (key, f"_{key}", columns[prefix + values.name], columns[prefix + marks.name])
                for key, values, marks in zip(
                    plan.info.marks, plan.infos[::2], plan.infos[1::2], strict=True
                )
            ]
            for prefix in ("", "final.")
        }

    @property
    def mode(self) -> int:
        return int(self.runner.words[control.MODE])

    @mode.setter
    def mode(self, mode: int) -> None:
        self.runner.words[control.MODE] = mode

    def step(self, actions: Any) -> None:
        taken = False
        if self._view is not None:
            try:
                self._view[:] = actions
                taken = True
            except (BufferError, TypeError, ValueError):
                pass
        elif type(actions) is np.ndarray and actions.dtype is self._dtype:
            if (taken := actions.shape == self._shape) and self._small:
                self._only[...] = actions
            elif taken:
                self.runner.point(self.plan.actions[0], np.require(actions, None, ["C", "A"]))
        command = STEP if taken and not self._hold else self._take(actions)
        buffers = self.buffers
        frame = buffers.frame.next
        # `_run`, without the call: that would be a tenth of a small step.
        self.intact = False
        if self._bells:
            ring(self._bells)
        try:
            invalid = self._kernel(self._address, frame.addresses or _locate(frame), command)
        except Exception as error:
            self._blame(error)
            raise
        if invalid:
            # Raises, unless all the invalid actions are ones that will be ignored.
            self.intact = True
            self._run(frame, self._take(actions, check=True))
        buffers.frame, self._reporting = frame, None
        if self._hold:
            self._reset_flagged(self._flagged.nonzero()[0], None, [])
        self.intact = True

    def _take(self, actions: Any, check: bool = False) -> int:
        """Copy actions of any accepted form into their columns. Returns the command to run."""
        given = action_columns(self.definition, actions, self.definition.num_envs)
        given = list(map(numeric_column, self.plan.action_leaves, given))
        lossless = (
            np.can_cast(a.dtype, b.dtype) or b.dtype.kind == "f"
            for a, b in zip(given, self._actions, strict=True)
        )
        check = check or self._hold or not all(lossless)
        if check:
            given = strict_columns(self.definition, given, self.everyone, self.buffers.running)
        self._store(given, None)
        return STEP_AND_HOLD if self._hold else STEP_CHECKED if check else STEP

    def _store(self, columns: list[Any], env_ids: list[int] | None) -> None:
        rows = ... if env_ids is None else self.definition.rows_of(env_ids)
        for column, array, values in zip(self.plan.actions, self._actions, columns, strict=True):
            array[rows] = values
            if not self._small:
                self.runner.point(column, array)

    def play(self, columns: list[Any], env_ids: list[int] | None) -> None:
        if env_ids is None:
            self.step(assemble(self.definition.group.action_space, columns))
            return
        self._store(columns, env_ids)
        ids, span = np.sort(env_ids), self.runner.words[control.FIRST_ENV : control.STOP_ENV + 1]
        try:
            for run in np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1):
                span[:] = run[0], run[-1] + 1
                self._run(self.buffers.frame, STEP_AND_HOLD)
                self._reset_flagged(run[self._flagged[run]], None, [])
        finally:
            span[:] = 0, len(self.everyone)
        self._reporting, self.intact = None, True

    def _run(self, frame: Frame, command: int) -> None:
        self.intact = False
        if self._bells:
            ring(self._bells)
        try:
            self._kernel(self._address, frame.addresses or _locate(frame), command)
        except Exception as error:
            self._blame(error)
            raise

    def _blame(self, error: Exception) -> None:
        env = self._first_id + self.runner.words[control.FAILED_ENV]
        if len(error.args) == 1 and isinstance(error.args[0], str):
            first, newline, rest = error.args[0].partition("\n")
            error.args = (f"{first} (in env {env}){newline}{rest}",)
        else:
            error.add_note(f"Raised in env {env}.")

    def check_reset_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self._resets.parse_options(self.as_array(env_ids), options, lasting=False)

    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        ids = self.as_array(env_ids)
        episode = self._resets.parse_options(ids, options, lasting=False) if options else []
        self.intact = False
        self.buffers.clear(ids)
        self._flagged.fill(ids is self.everyone)
        if ids is not self.everyone:
            self._flagged[ids] = True
        self._reset_flagged(ids, seeds, episode)
        self._reporting, self.intact = ids, True

    def _reset_flagged(self, env_ids: np.ndarray, seeds: Seeds | None, episode: Changes) -> None:
        if seeds or episode or self._hold:
            self._resets.prepare(env_ids, seeds, episode)
            self._update_hold()
        if len(env_ids):
            self._run(self.buffers.frame, control.RESET)

    def _update_hold(self) -> None:
        """While seeds or options wait for resets, Python applies them between two kernel calls."""
        self._hold = bool(self.attributes.pending or self._resets.schedules)

    def infos(self) -> Info:
        if not self.plan.infos:
            return {}
        shown = None
        if self._reporting is not None and self._reporting is not self.everyone:
            shown = np.zeros(self.definition.num_rows, np.bool_)
            shown[self.definition.rows_of(self._reporting)] = True
        return self._batched("", shown)

    def final_infos(self) -> Info:
        if not self.plan.infos or self.mode != episodes.SAME_STEP:
            return {}
        return self._batched("final.", self.buffers.replaced_rows())

    def _batched(self, prefix: str, shown: np.ndarray | None) -> Info:
        infos = {}
        for key, mask_key, values, marks in self._info_columns[prefix]:
            mask = marks.copy() if shown is None else marks & shown
            if b"\1" in mask.tobytes():
                infos[key], infos[mask_key] = values.copy(), mask
                if shown is not None:
                    infos[key][~mask] = 0
        return infos

    def row_infos(self, rows: Sequence[int] | None = None) -> Sequence[Info]:
        size = self.definition.num_rows
        infos = split_infos(self.infos(), size) if self.plan.infos else [NO_INFO] * size
        return infos if rows is None else [infos[row] for row in rows]

    def row_final_infos(self) -> dict[int, Info]:
        if not self.plan.infos or self.mode != episodes.SAME_STEP:
            return {}
        rows = self.buffers.replaced_rows().nonzero()[0]
        found = split_infos(take_infos(self.final_infos(), rows), len(rows))
        return dict(zip(rows.tolist(), found, strict=True))

    def has_attr(self, env_ids: EnvIds, name: str) -> list[bool]:
        return [hasattr(self.plan.env, name)] * len(env_ids)

    def has_option(self, env_ids: EnvIds, name: str) -> list[bool]:
        return [name in self.plan.env._options] * len(env_ids)

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        for change in self._resets.parse_options(self.as_array(env_ids), options, lasting=True):
            self._resets.postpone(*change)
        self._update_hold()

    def clear_options(self, env_ids: EnvIds) -> None:
        for mask, _ in self.attributes.pending.values():
            mask[self.as_array(env_ids)] = False

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        schedules = self._resets.schedules | dict(zip(env_ids, seeds, strict=True))
        self._resets.schedules = {env: each for env, each in schedules.items() if each}
        self.buffers.seeds_used[self.as_array(env_ids)] = 0
        self._update_hold()

    def spread_value(self, name: str, value: Any, count: int) -> Any:
        array = self.attributes.arrays.get(name)
        if array is not None and type(value) not in (float, int) and np.ndim(value) == array.ndim:
            return value
        return [value] * count

    def snapshot(self) -> Snapshot:
        parts = self.buffers, self.runner, self.attributes, self._resets
        return saving.snapshot(*parts, self._reporting)

    def restore(self, snapshot: Snapshot) -> None:
        parts = self.buffers, self.runner, self.attributes, self._resets
        self._reporting = saving.restore(snapshot, *parts)
        self._update_hold()
        self.intact = True

    def close(self) -> None:
        self.runner.close()
        self.attributes.env.close()


def _locate(frame: Frame) -> int:
    """The address of a table of the frame's addresses, kept on the frame."""
    frame.table = np.array([address_of(leaf) for leaf in frame.leaves[0]], np.int64)
    frame.addresses = address_of(frame.table)
    return frame.addresses


def _layout(plan: Plan, definition: TrainingDefinition) -> memory.Layout:
    layout, size = layout_of(definition), definition.num_envs
    for column in [*plan.actions, *plan.infos, *(plan.finals[each] for each in plan.infos)]:
        layout[column.name] = (definition.num_rows, *column.shape[1:]), column.dtype
    for column in [*plan.fields.values(), plan.columns["streams"]]:
        layout[column.name] = (size, *column.shape), column.dtype
    # The kernel reads flags 64 at a time, so another column must follow them.
    layout["flagged"] = (size,), np.dtype(np.bool_)
    return layout | {"seeds": ((size,), np.dtype(np.uint64))}
