"""The command line: it parses arguments, shows progress and prints results."""

import os
import sys
import traceback
from pathlib import Path

import gymnasium
import typer

from vecconn.check import CheckError
from vecconn.cli import envs, runs, timing

app = typer.Typer(
    help="Reinforcement-learning environments in batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(runs.train)
app.command("eval")(runs.evaluate)
app.command("bench")(timing.bench)
app.command("check")(envs.check)
app.command("list")(envs.list_envs)
app.command("serve")(envs.serve)


def _is_explained(error: Exception) -> bool:
    """Whether the message says it all. An error from the user's own code keeps its traceback."""
    if isinstance(error, gymnasium.error.Error | ImportError | OSError | CheckError):
        return True
    origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    return origin.is_relative_to(Path(__file__).parent.parent)


def main() -> None:
    sys.path.insert(0, os.getcwd())  # For `module:Class`, as under `python -m`.
    try:
        app(prog_name="vecconn")
    except Exception as error:
        if not _is_explained(error):
            raise
        sys.exit("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
