"""The back end itself."""

import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from vecconn.backends.base import Traits, moves_envs
from vecconn.backends.compiled.driver import KernelBackend
from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.saving import Arrays, Batch
from vecconn.backends.compiled.trial import Trial
from vecconn.backends.compiled.unchanged import global_streams, saving
from vecconn.backends.compiled.unchanged.attributes import Attributes
from vecconn.backends.compiled.unchanged.construction import Construction
from vecconn.backends.compiled.unchanged.instances import Instances
from vecconn.backends.compiled.unchanged.prototype import layers_of
from vecconn.backends.compiled.unchanged.results import Infos, Objects
from vecconn.backends.compiled.unchanged.trial import PlainEnvs
from vecconn.backends.protocols import Stepper
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.components import Holder
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import RESET, STEP, Variation
from vecconn.compiler.mujoco import parts
from vecconn.core import episodes, spaces
from vecconn.core.actions import Columns
from vecconn.core.buffers import Frame
from vecconn.core.definition import EnvIds
from vecconn.core.infos import detach, duplicate
from vecconn.core.schedule import Options, OptionsByEnv
from vecconn.core.seeding import Seeds, legacy_seed
from vecconn.core.tracker import EpisodeTracker
from vecconn.environment.adapters.env_list import Arguments

if TYPE_CHECKING:
    from vecconn.backends.compiled.unchanged.simulations import Simulations

# A kernel takes a seed as one of its integers.
_LARGEST_SEED = 2**63 - 1
# Many envs hand their seed to `np.random.seed`, which takes no more.
_SEED_LIMIT = 2**32
_STANDARD_CLOSE = gymnasium.Env.close, gymnasium.Wrapper.close


class GymnasiumBackend(KernelBackend):
    """A batch of `gymnasium.Env`s.

    A reset runs as Python if it has options or a very large seed, or if it does not compile.

    Args:
        kernel: For a trial, whose envs are all as the prototype is.
    """

    infos: Infos

    def __init__(
        self,
        construction: Construction,
        num_envs: int,
        time_limit: int | None = None,
        threads: int | None = None,
        first_id: int = 0,
        kernel: Kernel | None = None,
    ) -> None:
        self._construction, plan = construction, construction.plan
        variation = Variation(first_samples=construction.first_samples)
        super().__init__(plan, num_envs, time_limit, threads, first_id, kernel, variation)
        self._layers = layers_of(construction.holder.env)
        outermost = self._layers[0]
        self.traits = Traits(
            outermost.metadata, outermost.render_mode, True, seed_limit=_SEED_LIMIT
        )
        is_isolated = kernel is not None and bool(kernel.python_reset)
        self.simulations = self._new_simulations()
        self._instances = Instances(
            construction.prototype, self.state, is_isolated, self.simulations
        )
        self._attributes = Attributes(self.state, self.streams, self._instances, first_id)
        self._leaves = self.definition.group.observation_leaves
        places = [at for at, leaf in enumerate(self._leaves) if leaf.dtype is spaces.OBJECT]
        self._objects = {
            at: Objects(name, self.columns) for at, name in zip(places, plan.objects, strict=True)
        }
        self.infos, self._episodes = Infos(self.buffers), EpisodeTracker(self.buffers)
        self._has_reset_in_python = False
        self._start_kernel()
        if kernel is None:
            construction.fill(self.state, self._instances)
        elif self.simulations:
            self.simulations.fill()

    def _new_simulations(self) -> "Simulations | None":
        prototype = self._construction.prototype
        if prototype.blueprint is None:
            return None
        from vecconn.backends.compiled.unchanged.simulations import Simulations

        made = Simulations(
            prototype, self.columns[parts.ADDRESSES], self.runner.kernel, self._first_id
        )
        self.state.check_kernel = made.check_kernel
        return made

    def _start_kernel(self) -> None:
        self.infos.start(self.runner.kernel)
        for objects in self._objects.values():
            objects.start(self.runner.kernel)
        self._note_what_waits()

    def _take_new_runner(self, old: Runner) -> None:
        super()._take_new_runner(old)
        self._start_kernel()
        if self.simulations:
            self.simulations.use_kernel(self.runner.kernel)

    def _note_what_waits(self) -> None:
        self.runner.set_table(control.SCHEDULE, self.streams.seed_table)
        has_large_seeds = self.streams.largest_scheduled > _LARGEST_SEED
        self._hold = bool(
            self.schedule.options or self.runner.kernel.python_reset or has_large_seeds
        )

    # Steps.

    def step(self, actions: object, frame: Frame) -> None:
        last = self.infos.set_aside()
        try:
            super().step(actions, frame)
        except Exception:  # The actions were refused. A failure part-way is no `Exception`.
            self.infos.put_back(last)
            raise
        if self._objects:
            self._show_objects(None)

    def _step_some(self, columns: Columns, env_ids: list[int]) -> None:
        self.infos.clear(env_ids)
        super()._step_some(columns, env_ids)
        self._show_objects(np.array(env_ids))

    def can_lend(self) -> bool:
        return super().can_lend() and not self.infos.are_written

    def lend(self, threads: int, play: Callable[[Stepper], None]) -> None:
        self.infos.set_aside()
        super().lend(threads, play)
        self._show_objects(None)

    def _restarted(self) -> np.ndarray | None:
        """The envs that their last step has reset."""
        if self.buffers.mode == episodes.DISABLED:
            return None
        return (
            self.buffers.done if self.buffers.mode == episodes.SAME_STEP else ~self.buffers.active
        )

    def _show_objects(self, env_ids: np.ndarray | None) -> None:
        stepped = ... if env_ids is None else env_ids
        ended, restarted = self.buffers.done.nonzero()[0], self._restarted()
        for at, objects in self._objects.items():
            column, latest = self.buffers.frame.leaves[0][at], objects.latest(STEP)
            self.buffers.final.leaves[0][at][ended] = latest[ended]
            column[stepped] = latest[stepped]
            if restarted is not None:
                rows = restarted.nonzero()[0] if env_ids is None else env_ids[restarted[env_ids]]
                column[rows] = objects.latest(RESET)[rows]

    # Resets.

    @moves_envs
    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        ids = self.definition.id_array(env_ids)
        self._flag_for_reset(ids, seeds)
        self.infos.set_aside()
        if seeds:
            is_seeded = type(seeds) is range or [seed is not None for seed in seeds]
            self.streams.is_seeded[ids] = is_seeded
        self._reset_flagged(ids, options)
        for at, objects in self._objects.items():
            self.buffers.frame.leaves[0][at][ids] = objects.latest(RESET)[ids]
        self.state.drop_first_values()

    def _reset_flagged(self, env_ids: np.ndarray, options: OptionsByEnv | None = None) -> None:
        if not len(env_ids):
            return
        if self.streams.seed_table is not None:
            self._run(control.PREPARE)
        seeded = env_ids[self.streams.is_seeded[env_ids]]
        for env in self.state.extras.keys() & seeded.tolist() if self.state.extras else ():
            for name in ("numpy_stream", "python_stream"):
                self.state.extras[env].pop(name, None)
        in_python = self._python_resets(env_ids, seeded, options)
        with global_streams.kept_for_caller() if in_python else contextlib.nullcontext():
            for env, given in in_python.items():
                self._reset_in_python(env, given)
        if len(in_python) < len(env_ids):
            self._run(control.RESET)

    def _python_resets(
        self, env_ids: np.ndarray, seeded: np.ndarray, options: OptionsByEnv | None
    ) -> dict[int, Options | None]:
        """The envs that Python must reset, with their options."""
        large = seeded[self.columns["seeds"][seeded] > _LARGEST_SEED]
        chosen = env_ids if self.runner.kernel.python_reset else large
        found: dict[int, Options | None] = dict.fromkeys(chosen.tolist())
        if options or self.schedule.options:
            for env, given in zip(env_ids.tolist(), options or [None] * len(env_ids), strict=True):
                if (merged := self.schedule.options_for(env, given)) is not None:
                    found[env] = merged
        return found

    def _reset_in_python(self, env: int, options: Options | None) -> None:
        last_seed = self.streams.seed_of(env)
        seed = last_seed if self.streams.is_seeded[env] else None
        self.streams.is_seeded[env] = self._flagged[env] = False
        was_reset = self.columns["was_reset"][env]
        try:
            self._instances.visit(env, partial(self._reset_instance, env, seed, options, last_seed))
        except BaseException as error:
            self.columns["was_reset"][env] = was_reset
            error.add_note(f"Raised in env {self._first_id + env}.")
            raise
        self._episodes.begin([env])

    def _reset_instance(
        self, env: int, seed: int | None, options: Options | None, last_seed: int, holder: Holder
    ) -> None:
        result = global_streams.reset(holder, seed, options, last_seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise ValueError(f"The reset returned {result!r}. Return (observation, info).")
        if last_seed > _LARGEST_SEED:  # The kernel could not start the streams from it.
            holder.numpy_stream = holder.numpy_stream or np.random.RandomState(
                legacy_seed(last_seed)
            )
            holder.python_stream = holder.python_stream or random.Random(last_seed)
        observation, info = result
        self.columns["was_reset"][env] = self._has_reset_in_python = True
        self.infos.given[RESET][env] = detach(dict(info))
        for at, (leaf, column) in enumerate(
            zip(self._leaves, self.buffers.frame.leaves[0], strict=True)
        ):
            try:
                value = spaces.pick(observation, leaf.path)
                if at in self._objects:
                    self._objects[at].give(RESET, env, duplicate(value))
                else:
                    spaces.store(leaf, column, env, value)
            except (ValueError, OverflowError) as error:
                raise spaces.misfit(leaf, "the env", error) from None
            except (LookupError, TypeError):
                raise spaces.missing(leaf, "the env", self._layers[0].observation_space) from None

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        self.schedule.set_options(env_ids, options)
        self._note_what_waits()

    def clear_options(self, env_ids: EnvIds) -> None:
        self.schedule.forget_options(env_ids)
        self._note_what_waits()

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        self.streams.set_seeds(env_ids, seeds)
        self._note_what_waits()

    # The rest.

    def get_attr(self, env_ids: EnvIds, name: str, arguments: Arguments = None) -> list[object]:
        return self._attributes.get_attr(env_ids, name, arguments)

    def set_attr(self, env_ids: EnvIds, name: str, values: Sequence[object]) -> None:
        self._attributes.set_attr(env_ids, name, values)

    def is_wrapped(self, env_ids: EnvIds, wrapper: type) -> list[bool]:
        return [any(isinstance(layer, wrapper) for layer in self._layers)] * len(env_ids)

    def _parts(self) -> saving.Batch:
        common = Batch(self.buffers, self.state, self.streams, self.schedule)
        return saving.Batch(common, self.infos, self._objects, self.simulations)

    @cached_property
    def _constants(self) -> Arrays:
        return saving.constants_of(self.state)

    def snapshot(self) -> Snapshot:
        return saving.snapshot(self._parts(), self.time_limit, self._constants)

    def restore(self, snapshot: Snapshot) -> None:
        saving.restore(snapshot, self._parts(), self._constants)
        self.time_limit = snapshot.header["time_limit"]
        self._use_runner()
        self._note_what_waits()

    def _was_repeatable(self) -> bool:
        """Since the last call. Python code may have taken entropy unseen."""
        was_repeatable = self.streams.are_untouched() and not self._has_reset_in_python
        self.streams.seed(self.definition.all_ids, self.columns["seeds"].tolist())
        self._has_reset_in_python = False
        return was_repeatable

    def trial(self, kernel: Kernel, num_envs: int, time_limit: int) -> Trial:
        batch = GymnasiumBackend(self._construction, num_envs, time_limit, kernel=kernel)
        prototype = self._construction.prototype
        return Trial(
            batch,
            PlainEnvs(prototype, batch.state, batch.simulations, time_limit, batch._was_repeatable),
        )

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            if self.simulations:
                closing.callback(self.simulations.close)
            closing.callback(self.state.close)
            closing.callback(self.infos.close)
            for objects in self._objects.values():
                closing.callback(objects.close)
            if any(type(layer).close not in _STANDARD_CLOSE for layer in self._layers):
                for env in reversed(range(self.state.size)):
                    closing.callback(self._instances.visit, env, _close, may_change=False)


def _close(holder: Holder) -> None:
    holder.env.close()
