"""The MuJoCo models and data of each env of a batch.

Each env has data of its own. Envs whose models are equal share one, which Python code never sees:
it is lent a copy. An env has its models to itself if the kernel may write to them, or if something
in Python, such as a viewer, may hold on to them.
"""

import copy
import weakref
from collections.abc import Callable, Mapping
from functools import partial

import mujoco
import numpy as np

from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.unchanged import simulation_states as states
from vecconn.backends.compiled.unchanged.prototype import Prototype
from vecconn.backends.compiled.unchanged.simulation_states import Saved
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.errors import CompileError, Refusal
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.mujoco import facts, parts, timers
from vecconn.compiler.mujoco.parts import Part, Parts

# What a trial compares. All else that MuJoCo computes follows from these.
_COMPARED = ("time", "qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos")


class Simulations:
    """`addresses` is the column in which the kernel finds each env's models and data."""

    def __init__(
        self, prototype: Prototype, addresses: np.ndarray, kernel: Kernel, first_id: int
    ) -> None:
        assert prototype.blueprint is not None
        self._blueprint, self._first = prototype.blueprint, prototype.first_parts
        self._addresses, self._kernel, self._first_id = addresses, kernel, first_id
        self._envs: dict[int, Parts] = {}
        # The envs that have their models to themselves.
        self._private: set[int] = set()
        # By digest.
        self._shared: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self._first_digests = _digests(self._first)
        timers.stop_in_guards()

    def fill(self) -> None:
        """Make every env as the prototype was."""
        for env in range(len(self._addresses)):
            self.take(env, self._blueprint.copy(self._first), is_held=False)

    def check_kernel(self, kernel: Kernel) -> None:
        """Raises if it cannot serve all the envs."""
        checked = {tuple(map(id, _models(each).values())): env for env, each in self._envs.items()}
        for env in checked.values():
            self._check_facts(env, self._envs[env], kernel)

    def use_kernel(self, kernel: Kernel) -> None:
        self._kernel = kernel
        for env in self._envs.keys() - self._private if kernel.changes_model else ():
            self._keep(env, self.lend(env), is_private=True)

    def lend(self, env: int, may_change: bool = True) -> Parts:
        """For Python code. If that may change them, they must be given to `take` afterwards."""
        own = self._envs[env]
        return self._blueprint.copy(own) if may_change and env not in self._private else dict(own)

    def check(self, env: int, given: Parts) -> None:
        """Raises unless these parts can be an env's."""
        parts.refuse_callbacks()
        own = parts.owners_among(self._envs.get(env, {}))
        if env in self._private and all(given[path] is each for path, each in own.items()):
            return
        if (
            _classes(given) != _classes(self._first)
            or parts.places_of(given) != self._blueprint.places
        ):
            raise self._refusal(env, "the models, data and views that it holds")
        for path, model_path in self._blueprint.model_paths.items():
            data, model = given[path], given[model_path]
            if data.model is not model and mujoco.MjData(model).nbuffer != data.nbuffer:
                raise ValueError(
                    f"The data of env {self._first_id + env} was made for a model of other sizes. "
                    "Replace `model` and `data` together, in one method that you `call`."
                )
        if _digests(given) != self._first_digests:
            self._check_facts(env, given, self._kernel)

    def take(self, env: int, given: Parts, is_held: bool) -> None:
        """Parts that were checked. `is_held` says that Python may go on using them."""
        if is_held or env in self._private or self._kernel.changes_model:
            self._keep(env, given, is_private=True)
            return
        models = {}
        for path, digest in _digests(given).items():
            # Not the model itself, since the caller may have kept one of its arrays.
            models[path] = self._shared.get(digest) or self._shared.setdefault(
                digest, copy.copy(given[path])
            )
        self._blueprint.copy_data(self._with_models(env, models), given)

    def _with_models(self, env: int, models: Parts) -> Parts:
        own = self._envs.get(env, {})
        if any(own.get(path) is not model for path, model in models.items()):
            self._keep(env, self._blueprint.build(models), is_private=False)
        return self._envs[env]

    def _keep(self, env: int, own: Parts, is_private: bool) -> None:
        self._envs[env] = own
        (self._private.add if is_private else self._private.discard)(env)
        for path, owner in parts.owners_among(own).items():
            self._addresses[env, parts.number_of(path)] = owner._address

    def _check_facts(self, env: int, given: Parts, kernel: Kernel) -> None:
        for question in kernel.questions:
            if facts.answer(given, question) != facts.answer(self._first, question):
                raise self._refusal(env, facts.subject_of(question))

    def _refusal(self, env: int, what: str) -> CompileError:
        cause = (
            f"The simulation of env {self._first_id + env} differs from the first env's in {what}."
        )
        way_round = (
            "Models may differ in values, but not in the sizes and names that the code uses. "
            "Make those alike, or use vectorization_mode='sync'."
        )
        return CompileError.of([Refusal(cause, way_round)])

    # Snapshots.

    def add_to(self, snapshot: Snapshot) -> None:
        states.add_to(snapshot, [self._envs[env] for env in range(len(self._addresses))])

    def prepare(self, snapshot: Snapshot) -> Callable[[], None]:
        """Checks a snapshot, and returns what restores it. No env changes yet."""
        saved = states.read_from(snapshot)
        loaded = dict(self._shared)
        for digest in saved.models.keys() - loaded.keys():
            loaded[digest] = self._shared[digest] = states.model_from(saved.models[digest])
        models = [{path: loaded[digest] for path, digest in each.items()} for each in saved.digests]
        homes = [self._home_for(env, own) for env, own in enumerate(models)]
        for home, data in zip(homes, saved.data, strict=True):
            states.check(home, data)
        return partial(self._restore, saved, models, homes)

    def _home_for(self, env: int, models: Parts) -> Parts:
        """The env's own parts if they will do, since a viewer may hold them."""
        own = self._envs[env]
        if models.keys() != self._first_digests.keys():
            raise self._refusal(env, "the models that it holds")
        if env in self._private:
            if all(states.has_same_sizes(own[path], each) for path, each in models.items()):
                return own
        elif all(own[path] is each for path, each in models.items()):
            return own
        made = self._blueprint.build(models)
        self._check_facts(env, made, self._kernel)
        return made

    def _restore(self, saved: Saved, models: list[Parts], homes: list[Parts]) -> None:
        for env, home in enumerate(homes):
            for path, model in models[env].items():
                if home[path] is not model:
                    states.overwrite(home[path], model)
            states.put(home, saved.data[env])
            if home is not self._envs[env]:
                self._keep(env, home, is_private=False)
        self.use_kernel(self._kernel)

    # Trials.

    def difference(self, env: int, other: Parts, tolerance: float) -> tuple[str, str] | None:
        """The first field in which another simulation differs from an env's, and how."""
        for path in self._blueprint.model_paths:
            for name in _COMPARED:
                ours, theirs = (getattr(each[path], name) for each in (self._envs[env], other))
                if found := difference(theirs, ours, tolerance):
                    return f"`data.{name}` of env {env}", found.removeprefix(": ")
        return None

    def follow(self, env: int, other: Parts) -> None:
        """Make an env's simulation a copy of another."""
        self.take(env, self._blueprint.copy(other), is_held=False)

    def close(self) -> None:
        self._envs.clear()


def _classes(own: Parts) -> dict[str, type]:
    return {path: type(each) for path, each in own.items()}


def _models(own: Mapping[str, Part]) -> Parts:
    return {path: each for path, each in own.items() if parts.is_model(each)}


def _digests(own: Parts) -> dict[str, str]:
    return {path: states.digest_of(states.bytes_of(each)) for path, each in _models(own).items()}
