"""`vecconn list`, `check` and `serve`."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Annotated

import gymnasium
from typer import Option, echo

from vecconn.check import check_env
from vecconn.cli import options
from vecconn.factory.make import make_server, try_compiled
from vecconn.factory.registry import ENTRY_POINTS, NAMESPACE
from vecconn.factory.target import built_in


def list_envs() -> None:
    """List the built-in compiled envs."""
    for spec in gymnasium.registry.values():
        if spec.namespace == NAMESPACE:
            cls = built_in(str(spec.entry_point).removeprefix(ENTRY_POINTS))
            plain = spec.id.removeprefix(f"{NAMESPACE}/")
            summary = str(cls.__doc__).splitlines()[0].split(". ")[0].rstrip(".")
            echo(f"{plain if plain in gymnasium.registry else spec.id:26}{summary}")


def check(
    env: options.Env,
    steps: Annotated[int, Option(min=1, help="Steps for each of eight envs.")] = 300,
    seed: Annotated[int, Option(min=0)] = 0,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Check an env: what compiles, whether that agrees with plain Python, and the gain."""
    echo(check_env(env, steps, seed, **options.keywords(env_kwargs)))


def serve(
    env: options.Env,
    num_envs: int = 1,
    host: Annotated[str, Option(help="Only this machine can reach the default.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 picks a free one.")] = 8000,
    timeout: Annotated[float, Option(help="Seconds of silence before a trainer is dropped.")] = 30,
    certificate: Annotated[Path | None, Option(help="TLS: the server's certificate.")] = None,
    key: Annotated[Path | None, Option(help="TLS: its private key.")] = None,
    client_ca: Annotated[
        Path | None, Option(help="TLS: who signs the clients' certificates.")
    ] = None,
    mode: options.Mode = None,
    num_workers: options.Workers = None,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Serve envs to Schola clients, one trainer after another."""
    keywords = options.keywords(env_kwargs)
    keywords |= {"vectorization_mode": mode, "num_workers": options.literal(num_workers)}
    make = partial(make_server, num_envs=num_envs, host=host, port=port, timeout=timeout)
    make = partial(make, certificate=certificate, key=key, client_ca=client_ca)
    with try_compiled(make, env, **keywords) or make(env, **keywords) as server:
        server.on_started.append(
            lambda _: echo(f"A trainer started, in {server.autoreset_mode.value} mode.")
        )
        server.on_closed.append(lambda _: echo("Closed."))
        server.on_error.append(
            lambda _: echo(f"Dropped the trainer: {server.last_error!r}", err=True)
        )
        echo(f"Serving {num_envs} x {env} at {server.transport.address}. Ctrl-C stops.")
        with contextlib.suppress(KeyboardInterrupt):
            server.serve()
