"""Conversion between a file row and a JSON object keyed by column name, for dead letters."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from batch.datasets.file_source import FileSource
from schemas.errors import UserError
from schemas.settings.county import IdentityRule

ROW_METADATA_KEY = "_row"


class RowMetadata(BaseModel):
    """The command-line parsing options of a row, and its cells beyond the last column."""

    map: list[str] = []
    day_first: bool = False
    identity: IdentityRule | None = None
    # Stored so that a row with misaligned cells also fails validation on resubmission.
    extra_cells: list[str] = []


def serialize_row(
    header: Sequence[str], cells: Sequence[str], source: FileSource | None = None
) -> bytes:
    row: dict[str, object] = {}
    for index, column in enumerate(header):
        column_key = f"{column} (column {index + 1})" if column in row or not column else column
        row[column_key] = cells[index] if index < len(cells) else ""
    metadata = RowMetadata(extra_cells=list(cells[len(header) :]))
    if source:
        metadata.map = list(source.column_mappings or ())
        metadata.day_first = source.day_first
        metadata.identity = source.identity
    row[ROW_METADATA_KEY] = metadata.model_dump(exclude_defaults=True)
    return json.dumps(row, ensure_ascii=False).encode(errors="replace")


def write_row_file(row: dict[str, object], directory: Path) -> FileSource:
    """Write `row` as a CSV file in `directory`, so that the standard file reader parses it."""
    metadata = RowMetadata.model_validate(row[ROW_METADATA_KEY])
    cells_by_column = {column: cell for column, cell in row.items() if column != ROW_METADATA_KEY}
    path = directory / "row.csv"
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(cells_by_column.keys())
        writer.writerow([*cells_by_column.values(), *metadata.extra_cells])
    return FileSource([path], metadata.map, metadata.day_first, metadata.identity)


def redact_column_names(error: UserError) -> str:
    """Return the message without its column list, which is patient data if there is no header."""
    return str(error).partition(" The columns found")[0]
