"""The arguments of `make_vec`, checked, and the back end that they ask for."""

import copy
import inspect
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv

from vecconn.backends.base import Backend
from vecconn.backends.foreign import VectorEnvBackend
from vecconn.backends.serial import SerialBackend, build_adapters
from vecconn.backends.specs import (
    CompiledSpec,
    GymnasiumSpec,
    NativeSpec,
    PythonSpec,
)
from vecconn.core import memory
from vecconn.core.arguments import check_time_limit, positive_integer, worker_count
from vecconn.factory.target import Target, Wrappers, find

MODES = ("sync", "async", "compiled", "ray", "vector_entry_point")
SCHOLA = "schola://"
# The least that a Python env takes. It lets an absurd count be refused before any list is built.
_BYTES_PER_ENV = 1024
# The attribute of a spec that has the mode and settings which Gymnasium would not understand.
_OUR_ARGUMENTS = "vecconn_arguments"
_SYNC_SETTINGS = {"autoreset_mode", "copy", "observation_mode"}
_ASYNC_SETTINGS = _SYNC_SETTINGS | {"shared_memory", "context", "daemon", "max_concurrency"}


class Request:
    """The arguments of `make_vec`, checked, with the mode decided."""

    def __init__(
        self,
        id: Any,
        num_envs: int,
        mode: Any,
        settings: dict[str, Any] | None,
        wrappers: Wrappers | None,
        keywords: dict[str, Any],
        ours: dict[str, Any],
    ) -> None:
        self.addresses = schola_addresses(id)
        source = None if self.addresses else find(id)
        if isinstance(source, EnvSpec):
            # The spec of a vector env records how it was made.
            source = copy.deepcopy(source)
            num_envs = source.kwargs.pop("num_envs", num_envs)
            mode = source.kwargs.pop("vectorization_mode", mode)
            settings = source.kwargs.pop("vector_kwargs", settings)
            wrappers = source.kwargs.pop("wrappers", wrappers)
            mode, settings = vars(source).pop(_OUR_ARGUMENTS, (mode, settings))
            keywords, source.kwargs = source.kwargs | keywords, {}
        self.keywords = dict(keywords)
        self.settings = dict(settings or {}) | {k: v for k, v in ours.items() if v is not None}
        limit = check_time_limit(keywords.pop("max_episode_steps", None))
        num_envs = positive_integer("num_envs", num_envs)
        self.target = Target(source, keywords, wrappers or (), num_envs, limit)
        self.mode = getattr(mode, "value", mode)
        if self.addresses:
            if self.mode or wrappers or self.keywords:
                raise ValueError(
                    "A Schola server makes its own envs: leave out mode, wrappers and keywords."
                )
            self.mode = "schola"
        elif self.mode is None:
            self.mode = self._default_mode()
        elif self.mode == "cuda":
            raise ValueError("vecconn has no CUDA back end. Use vectorization_mode='compiled'.")
        elif self.mode not in MODES:
            raise ValueError(f"Invalid vectorization mode: {mode!r}, valid modes: {list(MODES)}")
        if self.mode == "sync" and "num_workers" in self.settings:
            raise ValueError("'sync' runs in this process. Use 'async' with `num_workers`.")

    def _default_mode(self) -> str:
        target, names = self.target, self.settings.keys()
        if target.obstacle() is None and names <= _SYNC_SETTINGS | {"num_workers"}:
            return "compiled"
        if names - _SYNC_SETTINGS:
            return "async"
        # Gymnasium's own batch of a twin's original has other random streams, so it is no stand-in.
        spec = target.spec
        if spec is None or not spec.vector_entry_point or target.compiled_class:
            return "sync"
        if spec.entry_point is None:
            return "vector_entry_point"
        if target.wrappers or spec.additional_wrappers:
            return "sync"
        if names <= self._entry_point_parameters() or not self._is_like_its_single_env():
            return "vector_entry_point"
        return "sync"

    def _entry_point_parameters(self) -> set[str]:
        entry = self.target.spec and self.target.spec.vector_entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        return set(inspect.signature(creator).parameters) if callable(creator) else set()

    def _is_like_its_single_env(self) -> bool:
        """A registered vector env may preprocess, as ALE's does. Then the single env is another."""
        assert self.target.spec is not None
        with (
            closing(gymnasium.make_vec(self.target.spec, 1, **self.keywords)) as envs,
            closing(self.target.factories()[0][0]()) as env,
        ):
            batched = envs.single_observation_space, envs.single_action_space
            return batched == (env.observation_space, env.action_space)

    def factories(self) -> tuple[list[Any], int | None]:
        memory.require_memory(self.target.num_envs * _BYTES_PER_ENV)
        entry = self.target.spec and self.target.spec.entry_point
        if self.mode == "async" and isinstance(entry, str):
            load_env_creator(entry)  # Forks inherit the import, which is most of their start-up.
        return self.target.factories()

    def foreign(self) -> VectorEnv[Any, Any, Any]:
        target = self.target
        if target.spec is None:
            raise ValueError("'vector_entry_point' needs an id or an EnvSpec.")
        taken = self._entry_point_parameters()
        keywords = self.keywords | {
            name: value
            for name, value in self.settings.items()
            if name in taken or name not in _SYNC_SETTINGS or target.native
        }
        return gymnasium.make_vec(
            target.spec, target.num_envs, self.mode, None, target.wrappers, **keywords
        )

    def backend(self, autoreset_mode: AutoresetMode) -> Backend:
        """Heavy back ends are imported here, so that nobody else pays for them."""
        target, settings = self.target, self.settings
        if self.mode == "schola":
            from vecconn.schola.client import ScholaBackend

            return ScholaBackend(self.addresses, target.num_envs, autoreset_mode, **settings)
        if self.mode == "vector_entry_point":
            settings["autoreset_mode"] = autoreset_mode
            return VectorEnvBackend(self.foreign())
        if self.mode == "compiled":
            workers = settings.pop("num_workers", None)
            _refuse_settings(settings, self.mode)
            return self._compiled_spec().compile(None if workers is None else worker_count(workers))
        if self.mode == "sync":
            _refuse_settings(settings, self.mode)
            factories, limit = self.factories()
            return SerialBackend(build_adapters(factories), limit)
        if self.mode == "async":
            from vecconn.backends.workers.processes import ProcessPool

            return ProcessPool(PythonSpec(*self.factories(), total=target.num_envs), **settings)
        from vecconn.backends.workers.actors import ActorPool

        if settings.pop("compiled", target.obstacle() is None):
            return ActorPool(self._compiled_spec(), **settings)
        return ActorPool(PythonSpec(*self.factories()), **settings)

    def _compiled_spec(self) -> CompiledSpec:
        target = self.target
        if (reason := target.obstacle()) is None:
            return NativeSpec(*target.prototype(), target.num_envs, target.time_limit)
        if target.native:
            raise ValueError(
                f"{getattr(target.spec, 'id', target.source)} cannot run compiled: {reason}."
            )
        return GymnasiumSpec(*self.factories())

    def spec(self) -> EnvSpec | None:
        """As Gymnasium records it, so that either `make_vec` makes the same envs from it."""
        spec, target = copy.copy(self.target.spec), self.target
        if spec is None:
            return None
        mode = "async" if self.mode in ("async", "ray") else "sync"
        known = _ASYNC_SETTINGS if mode == "async" else _SYNC_SETTINGS
        settings = {name: value for name, value in self.settings.items() if name in known}
        if (mode, settings) != (self.mode, self.settings):
            setattr(spec, _OUR_ARGUMENTS, (self.mode, dict(self.settings)))
        spec.kwargs = self.keywords | {"vectorization_mode": mode}
        if target.num_envs != 1:
            spec.kwargs["num_envs"] = target.num_envs
        if settings:
            spec.kwargs["vector_kwargs"] = settings
        if target.wrappers:
            spec.kwargs["wrappers"] = copy.copy(target.wrappers)
        return spec


def schola_addresses(id: Any) -> list[str]:
    parts = id.split(",") if isinstance(id, str) else id
    if isinstance(parts, list | tuple) and parts and str(parts[0]).startswith(SCHOLA):
        return [part.strip().removeprefix(SCHOLA) for part in parts]
    return []


def _refuse_settings(settings: dict[str, Any], mode: str) -> None:
    if settings:
        raise TypeError(f"vectorization_mode={mode!r} does not take {', '.join(settings)}.")
