"""Small HTML views for notebooks. Every value is escaped."""

from collections.abc import Iterable, Sequence
from typing import Any

from vecconn.core.definition import TrainingDefinition


def table_html(title: str, rows: Iterable[tuple[Any, Any]]) -> str:
    from html import escape

    left = ' style="text-align:left"'
    cells = "".join(
        f"<tr><th{left}>{escape(str(name))}</th><td{left}>{escape(str(value))}</td></tr>"
        for name, value in rows
    )
    return f"<b>{escape(title)}</b><table>{cells}</table>"


def grid_html(title: str, rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    from html import escape

    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    )
    return f"<b>{escape(title)}</b><table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def connector_html(title: str, definition: TrainingDefinition) -> str:
    rows: list[tuple[str, Any]] = [("rows", f"{definition.num_rows:,}")]
    for name, group in definition.groups.items():
        if definition.multi_agent:
            rows.append((f"group {name}", ", ".join(map(str, group.agents))))
        rows += [("observation", group.observation_space), ("action", group.action_space)]
    return table_html(title, rows)
