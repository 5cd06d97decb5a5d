"""Rewrites the generated blocks of docs/reference/ from the source. Run it with `make docs`."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.core import TyperCommand, TyperGroup

from emsrisk.cli.app import app
from emsrisk_core.storage.catalogue import SQL_TABLES, Cleanup, RedisKey
from schemas.metrics import METRIC_DEFINITIONS
from schemas.settings.root import DEFAULT_HOME, Settings

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
_BLOCK_PATTERN = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end generated -->)", re.DOTALL)
_OPERATOR_BY_CONSTRAINT = {"ge": "≥", "gt": ">", "le": "≤"}

type Row = Sequence[str]


def format_table(header: Row, rows: Iterable[Row]) -> str:
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows)
    )


def render_command(command: object, name: str) -> Iterator[str]:
    """Yield the Markdown blocks of `command` and of its subcommands."""
    assert isinstance(command, TyperCommand | TyperGroup)
    if command.hidden:
        return
    context = typer.Context(command, info_name=name)
    yield f"## {name}"
    yield inspect.cleandoc(command.help or "")
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    if rows := [(f"`{usage}`", " ".join(text.split())) for usage, text in records]:
        yield format_table(("Argument or option", "Description"), rows)
    if isinstance(command, TyperGroup):
        for subcommand_name, subcommand in sorted(command.commands.items()):
            yield from render_command(subcommand, f"{name} {subcommand_name}")


def render_commands() -> str:
    return "\n\n".join(render_command(typer.main.get_command(app), "emsrisk"))


def format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default == DEFAULT_HOME:
        return "the user's data directory"
    if field.default in (None, (), {}):
        return "unset"
    value = round(field.default, 4) if isinstance(field.default, float) else field.default
    return f"`{json.dumps(value)}`"


def format_range(field: FieldInfo) -> str:
    return ", ".join(
        f"{operator} {getattr(constraint, attribute)}"
        for constraint in field.metadata
        for attribute, operator in _OPERATOR_BY_CONSTRAINT.items()
        if hasattr(constraint, attribute)
    )


def render_settings_section(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the table of `model`'s own fields, then a section for each nested model."""
    rows: list[Row] = []
    nested_blocks: list[str] = []
    for name, field in model.model_fields.items():
        path, annotation, description = prefix + name, field.annotation, field.description or ""
        is_mapping = get_origin(annotation) is dict
        value_type = get_args(annotation)[1] if is_mapping else annotation
        if isinstance(value_type, type) and issubclass(value_type, BaseModel):
            path += ".NAME" if is_mapping else ""
            nested_blocks += [f"## {path}", description]
            nested_blocks += render_settings_section(value_type, f"{path}.")
        else:
            rows.append((f"`{path}`", format_default(field), format_range(field), description))
    if rows:
        yield format_table(("Setting", "Default", "Range", "Description"), rows)
    yield from nested_blocks


def render_metrics(process: str) -> str:
    rows = []
    for metric in METRIC_DEFINITIONS:
        if metric.served_by == process:
            labels = (f"`{name}`: {', '.join(values)}" for name, values in metric.labels.items())
            rows.append((f"`{metric.name}`", metric.kind, "; ".join(labels), metric.help))
    return format_table(("Metric", "Type", "Labels", "Description"), rows)


def format_cleanup_rules(erasure: object, retention: object) -> tuple[str, str]:
    return (
        erasure.value if isinstance(erasure, Cleanup) else "deleted by pseudonym",
        retention.value if isinstance(retention, Cleanup) else "deleted after `retention_years`",
    )


def render_redis_keys() -> str:
    rows = [
        (
            f"`{key}`",
            key.redis_type,
            key.description,
            *format_cleanup_rules(key.erasure, key.retention),
        )
        for key in RedisKey
    ]
    return format_table(("Key", "Type", "Content", "Erasure", "Retention"), rows)


def render_sql_tables() -> str:
    rows = [
        (f"`{name}`", description, *format_cleanup_rules(erasure, retention))
        for name, description, erasure, retention in SQL_TABLES
    ]
    return format_table(("Table", "Content", "Erasure", "Retention"), rows)


RENDERER_BY_BLOCK: dict[str, Callable[[], str]] = {
    "commands": render_commands,
    "settings": lambda: "\n\n".join(render_settings_section(Settings)),
    "web_metrics": lambda: render_metrics("web"),
    "worker_metrics": lambda: render_metrics("worker"),
    "redis_keys": render_redis_keys,
    "sql_tables": render_sql_tables,
}


def regenerate_blocks(text: str) -> str:
    """Return `text` with the content of each `<!-- generated: NAME -->` block replaced."""
    return _BLOCK_PATTERN.sub(
        lambda match: f"{match[1]}\n{RENDERER_BY_BLOCK[match[2]]()}\n\n{match[3]}", text
    )


def main() -> None:
    for path in REFERENCE_DIRECTORY.glob("*.md"):
        path.write_text(regenerate_blocks(path.read_text()))


if __name__ == "__main__":
    main()
