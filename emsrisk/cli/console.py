"""Terminal output: results go to standard output, and progress to standard error."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

from pydantic import BaseModel
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from schemas.alerts import Alert, Lane
lazy from emsrisk_core.storage.database import Database
lazy from emsrisk_core.storage.errors import DataLostError

_ID_PATTERN = re.compile("[0-9a-f]{20}")

# Markup and emoji codes are disabled so that values from input files are printed verbatim.
stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


@contextmanager
def show_spinner(label: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that replaces the spinner's `label`."""
    with stderr_console.status(label) as spinner:
        yield spinner.update


@contextmanager
def show_progress_bar(label: str, total_count: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the progress bar by `step_count` of `total_count` steps."""
    with Progress(console=stderr_console) as progress:
        task_id = progress.add_task(label, total=total_count)
        yield lambda step_count: progress.advance(task_id, step_count)


def show_fields(result: BaseModel, as_json: bool, hidden_fields: set[str] | None = None) -> None:
    """Print one line per field. `hidden_fields` does not apply to JSON output."""
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for name, value in result.model_dump(exclude=hidden_fields).items():
        table.add_row(name.replace("_", " "), Text(format_value(value)))
    stdout_console.print(table)


def show_rows[M: BaseModel](
    results: Sequence[M],
    as_json: bool,
    empty_message: str = "None.",
    format_row: Callable[[M], Mapping[str, object]] = BaseModel.model_dump,
) -> None:
    """Print a table or a JSON array. `empty_message` and `format_row` apply only to the table."""
    if as_json:
        print("[" + ",\n".join(result.model_dump_json() for result in results) + "]")
        return
    rows = [format_row(result) for result in results]
    table = Table(box=None, header_style="dim", pad_edge=False)
    for name in rows[0] if rows else ():
        # Ids are not wrapped, so that they can be copied into another command.
        is_id_column = all(_ID_PATTERN.fullmatch(format_value(row[name])) for row in rows)
        table.add_column(name.replace("_", " "), overflow="fold", no_wrap=is_id_column)
    for row in rows:
        table.add_row(*(Text(format_value(value)) for value in row.values()))
    stdout_console.print(table if rows else empty_message)


def format_value(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.2f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M %Z}"
        case list():
            return "\n".join(map(format_value, value))
        case dict() if all(isinstance(item, str) for item in value.values()):
            return "\n".join(f"{key}: {item}" for key, item in value.items())
        case dict():
            return ", ".join(f"{key} {format_value(item)}" for key, item in value.items())
    return str(value)


def show_alert(alert: Alert, as_json: bool = False) -> None:
    if as_json:
        print(alert.model_dump_json(), flush=True)
        return
    lane_color = "yellow" if alert.lane is Lane.RISING else "magenta"
    kind_style = f"bold {lane_color}" if alert.kind == "referral" else ""
    risk_text = "" if alert.risk is None else f"risk {alert.risk:.0%}, "
    text = Text.assemble(
        f"{alert.raised_at:%Y-%m-%d %H:%M}  ",
        (f"{alert.kind}, {alert.lane or alert.outcome}", kind_style),
        f"  {alert.patient}  {risk_text}score {alert.score:.3g}",
        *((f"\n    {reason}", "dim") for reason in alert.reasons),
    )
    stdout_console.print(text, soft_wrap=True)


def show_startup_summary(db: Database, url: str) -> None:
    if not db.metadata.has_data():
        message = f"emsrisk is listening at {url}, but processing is paused. {DataLostError()}"
        stdout_console.print(message, soft_wrap=True)
        return
    timezone = db.metadata.load_state().timezone
    lines = [
        f"emsrisk is ready at {url}",
        f"  home       {db.settings.home}",
        f"  time zone  {timezone or 'not set; UTC offsets are required (set EMSRISK_TIMEZONE)'}",
        f"  Kafka      {db.settings.kafka or 'none; events are processed synchronously'}",
    ]
    stdout_console.print("\n".join(lines), soft_wrap=True)


def show_setup_link(db: Database) -> None:
    """Print a one-time link that creates the first supervisor account, if none exists."""
    if not db.users.has_supervisor():
        link = f"{db.settings.web.public_url}/welcome/{db.users.create_link(None)}"
        stdout_console.print(f"Create the supervisor's account at {link}", soft_wrap=True)
