"""From factories to a prototype, a plan, and the envs that differ from the prototype."""

import contextlib
import io
import itertools
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy

import gymnasium

from vecconn.backends.compiled.state import BatchState
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.unchanged import global_streams
from vecconn.backends.compiled.unchanged.instances import Copy, Instances
from vecconn.backends.compiled.unchanged.prototype import (
    Prototype,
    UncopiableError,
    holding,
    layers_of,
)
from vecconn.compiler.components import Holder
from vecconn.compiler.errors import RUN_AS_PYTHON, CompileError, Refusal
from vecconn.compiler.launcher.plan import GymnasiumPlan
from vecconn.compiler.mujoco import parts
from vecconn.compiler.schema.writer import is_same
from vecconn.compiler.world import MISSING
from vecconn.core import memory
from vecconn.core.definition import SINGLE_AGENT, InteractionDefinition
from vecconn.core.objects import walk

Factory = Callable[[], object]
Samples = dict[str, list[object]]
# The first kernel allows for how this many envs differ, and for what this many resets leave.
_SAMPLED_ENVS, _SAMPLED_RESETS = 8, 8


def _made(factories: Iterable[Factory], first_id: int) -> Iterator[Holder]:
    for env_id, factory in enumerate(factories, first_id):
        try:
            env = factory()
        except Exception as error:
            error.add_note(f"Raised while building env {env_id}.")
            raise
        if not isinstance(env, gymnasium.Env):
            cause = f"a {type(env).__name__} is neither a gymnasium.Env nor a compiled class."
            way_round = "Pass a @vecconn.compiled class itself, or use vectorization_mode='sync'."
            getattr(env, "close", lambda: None)()
            raise CompileError.of([Refusal(cause, way_round)])
        yield holding(env)


def _held_by(factory: Factory) -> list[object]:
    """Its arguments and the globals that it names, which the caller may look at later."""
    held = list(walk([factory], set()))
    functions = (each for each in held if isinstance(each, types.FunctionType))
    return held + [f.__globals__.get(name) for f in functions for name in f.__code__.co_names]


def _samples_of(differences: Iterable[Values]) -> Samples:
    found: Samples = {}
    for values in differences:
        for name, value in values.items():
            found.setdefault(name, []).append(value)
    return found


class Construction:
    """Calls each factory once, and keeps no more envs at a time than it must.

    Attributes:
        first_samples: What the first few envs hold where they differ from the prototype.
    """

    def __init__(self, factories: Sequence[Factory], first_id: int = 0) -> None:
        self._first_id, self._later = first_id, _made(factories, first_id)
        self.holder, *self._early = itertools.islice(self._later, _SAMPLED_ENVS)
        for env, holder in enumerate(self._early, 1):
            self._refuse_reuse(env, holder)
        self.prototype = prototype = Prototype(
            self.holder, [*self._early[:1], *_held_by(factories[0])]
        )
        self.first_samples = _samples_of(
            prototype.values_of(prototype.counterparts(each), (), {}) for each in self._early
        )
        outer = self.holder.env
        # Callers seed the batch's spaces and draw from them, and the prototype must not change.
        spaces = deepcopy((outer.observation_space, outer.action_space))
        agents = {SINGLE_AGENT: InteractionDefinition(*spaces)}
        title = type(layers_of(outer)[-1]).__name__
        self.plan = GymnasiumPlan(title, prototype.components, agents, self._sample_resets)

    def _refuse_reuse(self, env: int, holder: Holder) -> None:
        if holder.env.unwrapped is self.holder.env.unwrapped:
            raise ValueError(
                f"Envs {self._first_id} and {self._first_id + env} are the same object. Give "
                "factories that each build a new env, such as `lambda: gymnasium.make(...)`."
            )

    def abandon(self) -> None:
        """Close the envs that were built for a batch that there will not be."""
        for holder in (self.holder, *self._early):
            holder.env.close()

    def fill(self, state: BatchState, instances: Instances) -> None:
        """Builds the other envs, and gives each its own attributes where they differ."""
        early, self._early = self._early, []
        varying = frozenset(self.first_samples)
        if self.prototype.blueprint:
            instances.store_whole(0, dict(self.prototype.components.objects), {})
        kernel, names, forecast = None, frozenset[str](), memory.Forecast(state.size)
        for env, holder in enumerate(itertools.chain(early, self._later), 1):
            self._refuse_reuse(env, holder)
            if state.storage.kernel is not kernel:
                kernel = state.storage.kernel
                # Structured attributes may refer to each other, so they are stored together.
                together = set(state.storage.structured) - kernel.set_by_reset
                names = varying | together if varying else varying
            values = self.prototype.only_differences(holder, names)
            if values is None:
                instance = self.prototype.counterparts(holder)
                varying, kernel = varying.union(self.prototype.values_of(instance, (), {})), None
                instances.store_whole(env, instance, {})
            elif values:
                first = self.prototype.components.attributes
                kept = (
                    n
                    for n, v in values.items()
                    if n in together or not is_same(v, first.get(n, MISSING))
                )
                state.store(env, {name: values[name] for name in kept}, {})
            if varying:
                self._check_spaces(env, holder, varying)
            forecast.add_one()

    def _check_spaces(self, env: int, holder: Holder, varying: frozenset[str]) -> None:
        """Comparing spaces is slow, so it is done only where an attribute hints at it."""
        hints = (n for n in varying if n.endswith("env") or ("_space" in n and "random" not in n))
        for name in ("observation_space", "action_space") if any(hints) else ():
            ours, theirs = getattr(self.holder.env, name), getattr(holder.env, name)
            if ours != theirs:
                raise ValueError(
                    f"The {name} of env {self._first_id + env} is {theirs}, but that of the first "
                    f"env is {ours}. The envs of a batch need the same spaces."
                )

    def _sample_resets(self, why: CompileError) -> Samples:
        differences = []
        quiet = contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore")
        with global_streams.kept_for_caller(), quiet[0], quiet[1]:
            for seed in range(_SAMPLED_RESETS):
                try:
                    copy = Copy(self.prototype, is_thorough=True)
                except UncopiableError as error:
                    cause = (
                        f"`reset` cannot run in Python beside compiled code either, since the env "
                        f"holds a {type(error.args[0]).__name__}, which cannot be copied."
                    )
                    raise CompileError.of([*why.refusals, Refusal(cause, RUN_AS_PYTHON)]) from None
                for given in (seed, None):
                    global_streams.reset(copy.holder, given, None, seed)
                if self.prototype.blueprint:
                    self.prototype.note_replaced_parts(copy.components)
                    for name in self.prototype.kept_views(copy.components):
                        raise CompileError.of(
                            [parts.kept_view(self.prototype.components.label(name))]
                        )
                differences.append(self.prototype.values_of(copy.components, (), {}))
        return _samples_of(differences)
