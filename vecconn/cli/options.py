"""The arguments that several commands share."""

import ast
from typing import Annotated, Any

import typer

Env = Annotated[
    str, typer.Argument(help="An id such as CartPole-v1, module:Class or file.py:Class.")
]
EnvKwargs = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME=VALUE", help="A keyword of the env. Repeatable."),
]
Mode = Annotated[
    str | None, typer.Option("--mode", "--vectorization-mode", help="sync, async, compiled or ray.")
]
Workers = Annotated[str | None, typer.Option(help="Processes, threads or actors, or 'auto'.")]
TotalSteps = Annotated[float | None, typer.Option(help="By default 1e6; 2e6 for Box actions.")]
Memory = Annotated[int | None, typer.Option(help="The width of a recurrent layer.")]
EvalEvery = Annotated[float | None, typer.Option(help="Steps between scores on separate envs.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="NAME=VALUE", help="Any other PPO setting. Repeatable."),
]
_WORDS = {"true": True, "false": False, "none": None}


def literal(text: str | None) -> Any:
    """A Python literal if the text is one, else the text."""
    if text is None:
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)


def keywords(pairs: list[str] | None) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"Write NAME=VALUE, not {pair!r}.")
        found[name.strip().replace("-", "_")] = literal(value.strip())
    return found


def settings(pairs: list[str] | None, **named: object) -> dict[str, Any]:
    """Those that were given."""
    return {name: value for name, value in named.items() if value is not None} | keywords(pairs)
