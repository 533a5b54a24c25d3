"""`make_vec` and `make_connector`."""

import copy as copying
import multiprocessing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from vecconn.backends.base import Backend
from vecconn.backends.foreign import VectorEnvBackend
from vecconn.backends.serial import SerialBackend, build_adapters
from vecconn.backends.workers.recipes import CompiledRecipe, PythonRecipe
from vecconn.connector.external import ExternalConnector
from vecconn.connector.manual import ManualConnector
from vecconn.core import memory
from vecconn.core.archive import FilePath
from vecconn.core.arguments import check_time_limit, parse_mode, positive_integer, worker_count
from vecconn.factory.target import Target, Wrappers, find
from vecconn.vector.base import ConnectorVectorEnv, check_observation_mode
from vecconn.vector.sync import SyncVectorEnv

MODES = ("sync", "async", "compiled", "ray", "vector_entry_point")
SCHOLA = "schola://"
# The least that a Python env takes. It lets an absurd count be refused before any list is built.
_BYTES_PER_ENV = 1024


class _Request:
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
            source = copying.deepcopy(source)
            num_envs = source.kwargs.pop("num_envs", num_envs)
            mode = source.kwargs.pop("vectorization_mode", mode)
            settings = source.kwargs.pop("vector_kwargs", settings)
            wrappers = source.kwargs.pop("wrappers", wrappers)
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
        general = {"autoreset_mode", "copy", "observation_mode"}
        if target.obstacle() is None and names <= general | {"num_workers"}:
            return "compiled"
        if names - general:
            return "async"
        # Gymnasium's own batch of a twin's original has other random streams, so it is no stand-in.
        native = target.spec and target.spec.vector_entry_point and not target.compiled_class
        if native and (target.spec.entry_point is None or not (names or target.wrappers)):  # type: ignore[union-attr]
            return "vector_entry_point"
        return "sync"

    def factories(self) -> tuple[list[Any], int | None]:
        memory.require_memory(self.target.num_envs * _BYTES_PER_ENV)
        context = self.settings.get("context")
        if (
            self.mode == "async"
            and multiprocessing.get_context(context).get_start_method() == "fork"
        ):
            self.target.import_env()  # Once, and not in each worker.
        return self.target.factories()

    def foreign(self) -> VectorEnv[Any, Any, Any]:
        target = self.target
        if target.spec is None:
            raise ValueError("'vector_entry_point' needs an id or an EnvSpec.")
        keywords = self.keywords | self.settings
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
            return VectorEnvBackend(self.foreign())
        if self.mode == "compiled":
            from vecconn.backends.compiled.backend import CompiledBackend

            if reason := target.obstacle():
                raise ValueError(
                    f"{getattr(target.spec, 'id', target.source)} cannot run compiled: {reason}."
                )
            workers = settings.pop("num_workers", None)
            _refuse_settings(settings, self.mode)
            make, varying = target.prototype()
            threads = None if workers is None else worker_count(workers)
            return CompiledBackend(make(), target.num_envs, target.time_limit, threads, varying)
        if self.mode == "sync":
            _refuse_settings(settings, self.mode)
            factories, limit = self.factories()
            return SerialBackend(build_adapters(factories), limit)
        if self.mode == "async":
            from vecconn.backends.workers.processes import ProcessPool

            return ProcessPool(PythonRecipe(*self.factories()), **settings)
        from vecconn.backends.workers.actors import ActorPool

        if target.obstacle():
            return ActorPool(PythonRecipe(*self.factories()), **settings)
        return ActorPool(
            CompiledRecipe(*target.prototype(), target.num_envs, target.time_limit), **settings
        )

    def spec(self) -> EnvSpec | None:
        """As Gymnasium records it, so that `make_vec(envs.spec)` makes the same again."""
        spec, target = copying.copy(self.target.spec), self.target
        if spec is not None:
            spec.kwargs = self.keywords | {"vectorization_mode": self.mode}
            recorded = {"vector_kwargs": self.settings, "wrappers": target.wrappers}
            spec.kwargs |= {"num_envs": target.num_envs} if target.num_envs != 1 else {}
            spec.kwargs |= {name: copying.copy(value) for name, value in recorded.items() if value}
        return spec


def schola_addresses(id: Any) -> list[str]:
    parts = id.split(",") if isinstance(id, str) else id
    if isinstance(parts, list | tuple) and parts and str(parts[0]).startswith(SCHOLA):
        return [part.strip().removeprefix(SCHOLA) for part in parts]
    return []


def _refuse_settings(settings: dict[str, Any], mode: str) -> None:
    if settings:
        raise TypeError(f"vectorization_mode={mode!r} does not take {', '.join(settings)}.")


def make_vec(
    id: Any,
    num_envs: int = 1,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Wrappers | None = None,
    *,
    autoreset_mode: AutoresetMode | str | None = None,
    num_workers: int | str | None = None,
    copy: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Make a Gymnasium vector env.

    Args:
        id: A Gymnasium id or `EnvSpec`; an environment class or `"module:Class"`; a factory of
            Gymnasium, PettingZoo or vecconn envs; or `"schola://host:port"`, several with commas.
        num_envs: The number of envs, or of worlds if they have many agents.
        vectorization_mode: "sync", "async", "compiled", "ray" or "vector_entry_point". By
            default "compiled" where a compiled version honours every argument, else "async" if
            an argument asks for workers, else what Gymnasium would choose.
        vector_kwargs: Arguments of the back end, such as `context` or `max_restarts`.
        wrappers: Functions that wrap each single env.
        autoreset_mode: When a finished env is reset. "NextStep" by default.
        num_workers: Processes, threads or Ray actors: a number, or "auto" for one a CPU.
        copy: Whether observations are copied; they are by default.
        **kwargs: `max_episode_steps`, and the env's own keywords. A vecconn env's numeric option
            may have one value per env.
    """
    ours = {"autoreset_mode": autoreset_mode, "num_workers": num_workers, "copy": copy}
    request = _Request(id, num_envs, vectorization_mode, vector_kwargs, wrappers, kwargs, ours)
    spec, settings = request.spec(), request.settings
    if request.mode == "vector_entry_point":
        return request.foreign()
    if request.mode in ("sync", "async"):
        kind: Any = SyncVectorEnv
        if request.mode == "async":
            from vecconn.vector.asynchronous import AsyncVectorEnv as kind
        factories, limit = request.factories()
        envs = kind(factories, max_episode_steps=limit, **settings)
    else:
        mode = parse_mode(settings.pop("autoreset_mode", AutoresetMode.NEXT_STEP))
        front = {
            name: settings.pop(name) for name in ("copy", "observation_mode") if name in settings
        }
        check_observation_mode(front.get("observation_mode", "same"))
        envs = ConnectorVectorEnv(ManualConnector(request.backend(mode), mode), **front)
    envs.spec = spec
    return envs


def make_backend(
    id: Any,
    num_envs: int = 1,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Wrappers | None = None,
    *,
    autoreset_mode: AutoresetMode | str | None = None,
    num_workers: int | str | None = None,
    **kwargs: Any,
) -> tuple[Backend, AutoresetMode]:
    """The back end that `make_connector` would drive, for another kind of connector."""
    given = dict(vector_kwargs or {})
    listed = given.pop("autoreset_mode", None)
    mode = autoreset_mode or listed
    if isinstance(id, VectorEnv):
        backend: Backend = VectorEnvBackend(id)
    else:
        ours = {
            "autoreset_mode": parse_mode(mode or AutoresetMode.SAME_STEP),
            "num_workers": num_workers,
        }
        request = _Request(id, num_envs, vectorization_mode, given, wrappers, kwargs, ours)
        backend = request.backend(request.settings.pop("autoreset_mode"))
    return backend, parse_mode(mode or backend.own_mode or AutoresetMode.SAME_STEP)


def make_connector(
    id: Any,
    num_envs: int = 1,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Wrappers | None = None,
    **kwargs: Any,
) -> ManualConnector:
    """Make a `ManualConnector`, from the arguments of `make_vec` less `copy`.

    The auto-reset mode is "SameStep" by default. `id` may also be anyone's Gymnasium vector env,
    which keeps its own mode.
    """
    return ManualConnector(
        *make_backend(id, num_envs, vectorization_mode, vector_kwargs, wrappers, **kwargs)
    )


def make_server(
    id: Any,
    num_envs: int = 1,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    timeout: float = 30.0,
    certificate: FilePath | None = None,
    key: FilePath | None = None,
    client_ca: FilePath | None = None,
    **kwargs: Any,
) -> ExternalConnector:
    """Make an `ExternalConnector` that listens for Schola clients. Its `serve` answers them.

    Args:
        id: As for `make_connector`, as are `num_envs` and `kwargs`.
        host: Only this machine can reach the default. Give the TLS files with any other.
        port: 0 picks a free one. The result's `transport.address` is what clients connect to.
        timeout: The seconds of silence after which a trainer is dropped.
        certificate: For TLS: the server's certificate chain, as a PEM file.
        key: Its private key.
        client_ca: The authority that must have signed each client's certificate.
    """
    from vecconn.schola.server import ScholaServer

    transport = ScholaServer(host, port, certificate, key, client_ca)
    return ExternalConnector(make_backend(id, num_envs, **kwargs)[0], transport, timeout)


def to_sb3(connector: Any, pad: bool = False) -> Any:
    """A Stable-Baselines3 `VecEnv` over a connector, which it puts in same-step mode.

    Args:
        connector: A `ManualConnector`, or one of vecconn's vector envs.
        pad: For agents that end early or join late. Their rows hold zeros meanwhile, and all of a
            world's rows are done together. Without it, such an agent is an error.
    """
    from vecconn.vector.sb3 import ConnectorVecEnv

    connector = getattr(connector, "connector", connector)
    if not isinstance(connector, ManualConnector):
        raise TypeError(f"to_sb3 needs a connector, got {connector!r}. Use make_connector.")
    return ConnectorVecEnv(connector, pad)


def runs_compiled(
    id: Any,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Wrappers | None = None,
    **kwargs: Any,
) -> bool:
    """Whether `make_connector` would give compiled envs."""
    ours = {name: kwargs.pop(name, None) for name in ("autoreset_mode", "num_workers")}
    request = _Request(id, 1, vectorization_mode, vector_kwargs, wrappers, kwargs, ours)
    return request.mode in ("compiled", "ray") and request.target.obstacle() is None
