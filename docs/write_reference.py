"""Writes `reference.md` from the docstrings. Run it after you change one; a test checks that."""

import dataclasses
import enum
import functools
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")
# A name is under `vecconn`.
SECTIONS = {
    "Making envs": "make_vec make_connector make_server spawn_seeds",
    "Vector envs": """SyncVectorEnv AsyncVectorEnv vector.base.ConnectorVectorEnv
        wrappers.NormalizeObservation wrappers.NormalizeReward wrappers.FrameStack to_sb3""",
    "Connectors": """ManualConnector Connector ExternalConnector Transport TrainingState
        InitialState TrainingDefinition AgentGroup StateUpdate TrainingStep TrainingReset
        ConnectorStatus Snapshot""",
    "Environments": """compiled environment.base.Environment SingleAgentEnvironment
        MultiAgentEnvironment SingleAgentView InteractionDefinition array shared check_env
        CheckReport to_gymnasium to_pettingzoo""",
    "Built-in envs": """envs.CartPole envs.Pendulum envs.Acrobot envs.MountainCar
        envs.MountainCarContinuous envs.FrozenLake envs.CliffWalking envs.Taxi envs.Blackjack
        envs.Snake envs.Tag""",
    "Training": """train.ppo train.Settings train.Result train.Policy train.load train.evaluate
        train.Evaluation train.record train.Rollout train.rollout.Trajectories""",
    "Studies": "train.sweep train.Sweep train.compare train.Comparison train.collect",
    "Pictures": "tile Animation",
    "Errors": "CompileError CheckError WorkerError UnsupportedError",
}
LINE_LENGTH = 100


def signature(name: str, function: object) -> str:
    """With no annotations, whose text differs between versions of Python."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", f"{name}{inspect.Signature(plain)}")


def code_block(call: str) -> str:
    if len(call) > LINE_LENGTH:
        name, _, rest = call.partition("(")
        parts = re.split(r", (?![^(]*\))", rest.removesuffix(")"))
        call = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
    return f"```text\n{call}\n```"


def prose(docstring: str | None) -> str:
    """A docstring whose `Args` and `Attributes` have become tables."""
    headings = {"Args": "Argument", "Attributes": "Attribute"}

    def table(section: re.Match[str]) -> str:
        entries = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", section[2], re.MULTILINE)
        rows = [f"| `{name}` | {' '.join(text.split())} |" for name, text in entries]
        return "\n".join([f"| {headings[section[1]]} | Meaning |", "|---|---|", *rows])

    return re.sub(
        r"(Args|Attributes):\n((?:    .*\n)*    .*)", table, inspect.cleandoc(docstring or "")
    )


def members(cls: type, listed: list[object]) -> Iterator[str]:
    """Its documented ones, with those of the bases that have no entry of their own."""
    found: dict[str, object] = {}
    for base in cls.__mro__:
        if base is not cls and (base in listed or not base.__module__.startswith("vecconn")):
            break
        found = found | {name: each for name, each in vars(base).items() if name not in found}
    for name, member in found.items():
        is_property = isinstance(member, property | functools.cached_property)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and (is_property or is_method) and member.__doc__:
            title = name if is_property else signature(name, getattr(cls, name))
            yield f"**`{title}`**\n\n{prose(member.__doc__)}"


def entry(name: str, value: object, listed: list[object]) -> Iterator[str]:
    yield f"### vecconn.{name}"
    short = name.rpartition(".")[2]
    if not isinstance(value, type):
        yield code_block(signature(short, value))
        yield prose(value.__doc__)
    elif name.startswith("envs."):
        yield prose(value.__doc__)
        if options := [f"`{option}={getattr(value, option)!r}`" for option in value._options]:
            yield f"Options: {', '.join(options)}."
        yield f"Source: `{value.__module__.replace('.', '/')}.py`."
    elif issubclass(value, enum.Enum):
        yield f"{prose(value.__doc__)} One of {', '.join(f'`{each.name}`' for each in value)}."
    else:
        has_own_init = "__init__" in vars(value) or dataclasses.is_dataclass(value)
        if has_own_init and len(inspect.signature(value.__init__).parameters) > 1:
            yield code_block(signature(short, value.__init__))
        yield prose(value.__doc__)
        if bases := [f"`{base.__name__}`" for base in value.__bases__ if base in listed]:
            yield f"It also has all that {bases[0]} has."
        yield from members(value, listed)


def page() -> str:
    values = {
        name: pkgutil.resolve_name(f"vecconn.{name}")
        for names in SECTIONS.values()
        for name in names.split()
    }
    parts = ["# API reference", "`python docs/write_reference.py` writes this page from the code."]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += entry(name, values[name], list(values.values()))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
