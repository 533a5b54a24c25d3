"""The command line: it parses arguments, shows progress and prints results."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import gymnasium
import typer

from vecconn.check import CheckError
from vecconn.cli import envs, runs, studies, timing

app = typer.Typer(
    help="Reinforcement-learning environments in batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_PACKAGE = Path(__file__).parent.parent


def _blaming_keywords(command: Callable[..., None]) -> Callable[..., None]:
    """An env's constructor often takes a bad `--env` value as far as an obscure error."""

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        try:
            command(**arguments)
        except Exception as error:
            frames, given = traceback.extract_tb(error.__traceback__), arguments.get("env_kwargs")
            given = [*(given or ()), *(arguments.get("grid") or ())]  # type: ignore[misc]
            theirs = (each for each in frames if not Path(each.filename).is_relative_to(_PACKAGE))
            is_in_constructor = any(each.name == "__init__" for each in theirs)
            if _is_explained(error) or not (given and is_in_constructor):
                raise
            raise ValueError(
                f"The env cannot be made with {', '.join(given)}. Check those values.\n"
                f"{traceback.format_list(frames[-1:])[0]}{type(error).__name__}: {error}"
            ) from None

    return run


app.command("train")(_blaming_keywords(runs.train))
app.command("eval")(_blaming_keywords(runs.evaluate))
app.command("sweep")(_blaming_keywords(studies.sweep))
app.command("plot")(studies.plot)
app.command("export")(runs.export)
app.command("collect")(_blaming_keywords(runs.collect))
app.command("bench")(_blaming_keywords(timing.bench))
app.command("check")(_blaming_keywords(envs.check))
app.command("list")(envs.list_envs)
app.command("serve")(_blaming_keywords(envs.serve))


def _is_explained(error: Exception) -> bool:
    """Whether the message says it all. An error from the user's own code keeps its traceback."""
    if isinstance(error, gymnasium.error.Error | ImportError | OSError | CheckError):
        return True
    origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    return origin.is_relative_to(_PACKAGE)


def main() -> None:
    sys.path.insert(0, os.getcwd())  # For `module:Class`, as under `python -m`.
    try:
        app(prog_name="vecconn")
    except Exception as error:
        if not _is_explained(error):
            raise
        sys.exit("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
