"""The functions that make vector envs, connectors and servers."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gymnasium.vector import AutoresetMode, VectorEnv

from vecconn.backends.base import Backend, UnsupportedError
from vecconn.backends.foreign import VectorEnvBackend
from vecconn.compiler.errors import CompileError
from vecconn.connector.external import ExternalConnector
from vecconn.connector.manual import ManualConnector
from vecconn.core.archive import FilePath
from vecconn.core.arguments import parse_mode
from vecconn.factory.request import Request
from vecconn.factory.target import Wrappers
from vecconn.vector.base import ConnectorVectorEnv, check_observation_mode
from vecconn.vector.sync import SyncVectorEnv

Batch = TypeVar("Batch")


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
        id: A Gymnasium id or `EnvSpec`; an environment class, `"module:Class"` or
            `"file.py:Class"`; a factory of
            Gymnasium, PettingZoo or vecconn envs; or `"schola://host:port"`, several with commas.
        num_envs: The number of envs, or of worlds if they have many agents.
        vectorization_mode: "sync", "async", "compiled", "ray" or "vector_entry_point".
            "compiled" takes any Gymnasium env that is plain Python and NumPy. By default it is
            chosen only where a compiled class honours every argument, else "async" if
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
    request = Request(id, num_envs, vectorization_mode, vector_kwargs, wrappers, kwargs, ours)
    spec, settings = request.spec(), request.settings
    if request.mode == "vector_entry_point":
        return _in_mode(request.foreign(), settings.get("autoreset_mode"))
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
        if request.mode == "schola":
            settings.setdefault("by_type", False)  # A vector env is one flat batch.
        envs = ConnectorVectorEnv(ManualConnector(request.backend(mode), mode), **front)
    envs.spec = spec
    return envs


def _in_mode(envs: VectorEnv[Any, Any, Any], wanted: AutoresetMode | str | None) -> Any:
    found = envs.metadata.get("autoreset_mode")
    if wanted is not None and (found is None or parse_mode(wanted) is not parse_mode(found)):
        envs.close()
        raise UnsupportedError(
            f"The vector env that this id registers has only the auto-reset mode {found}. Leave "
            "`autoreset_mode` out, or run its single env with vectorization_mode='sync'."
        )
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
        request = Request(id, num_envs, vectorization_mode, given, wrappers, kwargs, ours)
        backend = request.backend(request.settings.pop("autoreset_mode"))
    return backend, parse_mode(mode or backend.traits.fixed_mode or AutoresetMode.SAME_STEP)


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


def _request(
    id: Any,
    vectorization_mode: Any = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Wrappers | None = None,
    **kwargs: Any,
) -> Request:
    ours = {name: kwargs.pop(name, None) for name in ("autoreset_mode", "num_workers")}
    return Request(id, 1, vectorization_mode, vector_kwargs, wrappers, kwargs, ours)


def runs_compiled(id: object, **arguments: object) -> bool:
    """Whether `make_connector` would give compiled envs."""
    request = _request(id, **arguments)  # type: ignore[arg-type]
    if request.mode == "ray":
        return request.settings.get("compiled", request.target.obstacle() is None)
    return request.mode == "compiled"


def per_env_options(id: object, **arguments: object) -> dict[str, Any]:
    """The keywords that give a compiled class one value for each env."""
    target = _request(id, **arguments).target  # type: ignore[arg-type]
    cls = target.source if target.native else target.compiled_class
    return target.listed_options(cls) if cls else {}


def _is_sync_by_default(request: Request, arguments: Mapping[str, object]) -> bool:
    """Whether these are Python envs that no argument has placed anywhere."""
    if arguments.get("vectorization_mode") or request.target.native:
        return False
    return request.mode == "sync"


def may_run_compiled(id: object, **arguments: object) -> bool:
    """In this process: as the arguments say, or through `try_compiled`."""
    request = _request(id, **arguments)  # type: ignore[arg-type]
    return request.mode == "compiled" or _is_sync_by_default(request, arguments)


def try_compiled(make: Callable[..., Batch], id: object, **arguments: object) -> Batch | None:
    """`make` in compiled mode, for Python envs that no argument has placed elsewhere.

    If they do not compile, one line says why.
    """
    request = _request(id, **arguments)  # type: ignore[arg-type]
    if not _is_sync_by_default(request, arguments):
        return None
    try:
        return make(id, **arguments | {"vectorization_mode": "compiled"})
    except CompileError as error:
        name = getattr(request.target.spec, "id", None) or getattr(id, "__name__", None)
        label = id if isinstance(id, str) else "The env" if name in (None, "<lambda>") else name
        print(f"{label} runs as Python: {error.in_one_line()}", file=sys.stderr)
        return None
