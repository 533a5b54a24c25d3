"""`vecconn sweep` and `plot`."""

import re
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option, echo

from vecconn.cli import options
from vecconn.core.system import require

Key = Annotated[str | None, Option(help="A key of the history. By default the return.")]
Iqm = Annotated[bool, Option("--iqm", help="Interquartile means, in place of means.")]
# A comma that no bracket or quote encloses.
_PARTS = re.compile(r"""(?:[^,()\[\]{}'"]|\([^)]*\)|\[[^]]*]|\{[^}]*}|'[^']*'|"[^"]*")+""")


def _values(text: str) -> list[object] | tuple[object, ...]:
    """`a,b,c` or `[a, b, c]` is a list, and `low..high` a range."""
    if isinstance(whole := options.literal(text), list):
        return whole
    ends = tuple(options.literal(end.strip()) for end in text.split(".."))
    if len(ends) == 2 and all(isinstance(end, int | float) for end in ends):
        return ends
    if isinstance(whole, tuple) and not text.startswith("("):
        return list(whole)
    parts = _PARTS.findall(text)
    if ",".join(parts) != text.rstrip(","):
        raise typer.BadParameter(f"Cannot read {text!r}. Write a,b,c or a Python list.")
    return [options.literal(part.strip()) for part in parts]


def read_grid(pairs: list[str]) -> dict[str, object]:
    found: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = (each.strip() for each in pair.partition("="))
        if not equals or (name := name.replace("-", "_")) in found:
            raise typer.BadParameter(f"Write each NAME=A,B,C once, not {pair!r}.")
        found[name] = _values(text)
    return found


def sweep(
    env: options.Env,
    seeds: Annotated[str, Option(help="A count, or a list such as 3,5,8.")] = "10",
    grid: Annotated[
        list[str] | None,
        Option(
            "--grid",
            "-g",
            metavar="NAME=A,B,C",
            help="Values of a setting, or of env.NAME. With --trials, LOW..HIGH too. Repeatable.",
        ),
    ] = None,
    trials: Annotated[int | None, Option(help="Search, and then confirm the best.")] = None,
    out: Annotated[Path | None, Option(help="By default a new folder in runs/.")] = None,
    total_steps: options.TotalSteps = None,
    num_envs: int | None = None,
    mode: options.Mode = None,
    memory: options.Memory = None,
    eval_every: options.EvalEvery = None,
    setting: options.Settings = None,
    env_kwargs: options.EnvKwargs = None,
    parallel: Annotated[int | None, Option(help="Runs at a time; by default one a CPU.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: host:port or auto.")
    ] = None,
) -> None:
    """Train many seeds and settings side by side. With the same --out, it does what is missing."""
    from vecconn.train import sweep as run_sweep

    settings = options.settings(
        setting,
        total_steps=total_steps,
        num_envs=num_envs,
        vectorization_mode=mode,
        memory=memory,
        eval_every=eval_every,
    )
    if ray is not None:
        if ray != "auto" and ":" not in ray:  # Ray would start a cluster of its own.
            raise typer.BadParameter("--ray takes a running cluster's host:port, or auto.")
        require("ray", "ray").init(ray)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    found = run_sweep(
        env,
        options.literal(seeds),
        read_grid(grid or []),
        out,
        trials=trials,
        parallel="ray" if ray else parallel,
        env_kwargs=options.keywords(env_kwargs),
        **settings,
    )
    echo(found.text())
    echo(f"The runs, table.csv and curves.png are in {shlex.quote(str(found.folder))}")
    if found.failures:
        echo(f"{len(found.failures)} failed. The first:\n{found.failures[0].error}", err=True)
        # A search expects some of its trials to diverge.
        raise typer.Exit(0 if trials and found.runs else 1)


def plot(
    folders: Annotated[list[Path], Argument(help="Runs, sweeps, or folders of them.")],
    out: Annotated[Path, Option(help="A .png, .svg or .pdf file.")] = Path("curves.png"),
    key: Key = None,
    iqm: Iqm = False,
) -> None:
    """Compare runs that exist. Those that differ only by their seeds go together."""
    from vecconn.train import compare

    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter(f"--out must end in .png, .svg or .pdf, unlike {out}.")
    found = compare(*folders)
    echo(found.text(key, "iqm" if iqm else "mean"))
    found.figure(key, "iqm" if iqm else "mean").savefig(out, dpi=120)
    echo(f"Wrote {out}.")
