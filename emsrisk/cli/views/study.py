"""Terminal rendering of a study's paragraphs and tables."""

import re

from rich import box
from rich.table import Column, Table

from batch.evaluation.documents.blocks import TableBlock
from batch.studies.document import StudyDocument
from emsrisk.cli.console import stdout_console

_INTERVAL_PATTERN = re.compile(r" \(\S+ to \S+\)$")
_MIN_LABEL_WIDTH = 20
_COLUMN_PADDING_WIDTH = 3


def show_study_document(document: StudyDocument) -> None:
    stdout_console.print(document.title, style="bold")
    for block in document.blocks:
        if isinstance(block, str):
            stdout_console.print(f"\n{block}")
        elif isinstance(block, TableBlock):
            _show_table_block(block)


def _show_table_block(block: TableBlock) -> None:
    label_heading, *value_headings = block.header
    columns = (Column(heading, justify="right") for heading in value_headings)
    table = Table(label_heading, *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    rows = _fit_rows_to_console(block)
    for row in rows:
        table.add_row(*row)
    stdout_console.print(f"\n{block.title}", style="bold")
    stdout_console.print(block.note, style="dim")
    stdout_console.print(table)
    if rows != [list(row) for row in block.rows]:
        stdout_console.print(
            "Confidence intervals are omitted. Widen the terminal, or specify --out.", style="dim"
        )


def _fit_rows_to_console(block: TableBlock) -> list[list[str]]:
    """Return the rows, without confidence intervals if the table exceeds the console width."""
    _, *value_columns = zip(block.header, *block.rows, strict=False)
    values_width = sum(
        max(map(len, column[1:]), default=0) + _COLUMN_PADDING_WIDTH for column in value_columns
    )
    if _MIN_LABEL_WIDTH + values_width <= stdout_console.width:
        return [list(row) for row in block.rows]
    return [[_INTERVAL_PATTERN.sub("", cell) for cell in row] for row in block.rows]
