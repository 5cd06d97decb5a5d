"""Reader of CSV and TSV files, plain or gzipped."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import clevercsv

from emsrisk_core.formats.dispatch.column_aliases import KNOWN_ALIASES, normalize_column_name
from emsrisk_core.formats.tables.cells import MalformedRow, NumberedRows
from emsrisk_core.formats.tables.file_io import MAX_LINE_CHARS, open_text_file
from schemas.errors import UserError

MAX_CELL_CHARS = 131_072  # default of csv.field_size_limit
CANDIDATE_DELIMITERS = ",;\t|"
DELIMITER_SAMPLE_CHARS = 16 * 1024
_ERROR_HINT = "Save it again as CSV in UTF-8."
_TRUNCATED_ROW_REASON = "the last row is incomplete; if the file is truncated, copy it again"


def read_rows(path: Path) -> NumberedRows:
    """Yield each row with its first line number. Raise UserError if `path` is corrupt."""
    with open_text_file(path) as file:
        delimiter = _detect_delimiter(file.read(DELIMITER_SAMPLE_CHARS))
        file.seek(0)
        yield from _parse_rows(file, delimiter, path.name)


def _detect_delimiter(sample: str) -> str:
    sample = sample.replace("\0", "")
    # Commas in names and addresses can outnumber the delimiter, so candidates come from the header.
    header = max(sample.splitlines(), key=_count_known_aliases, default="")
    has_known_header = _count_known_aliases(header) >= 2
    delimiters = [char for char in CANDIDATE_DELIMITERS if char in header or not has_known_header]
    dialect = clevercsv.Detector().detect(sample, delimiters=delimiters) if sample else None
    return (dialect and dialect.delimiter) or delimiters[0]


def _count_known_aliases(line: str) -> int:
    cells = filter(None, re.split(f"[{CANDIDATE_DELIMITERS}]", line))
    return len(KNOWN_ALIASES.intersection(map(normalize_column_name, cells)))


def _parse_rows(file: TextIO, delimiter: str, file_name: str) -> NumberedRows:
    line_number = 1
    lines: list[str] = []

    def iter_bounded_lines() -> Iterator[str]:
        row_char_count = 0
        while line := file.readline(MAX_LINE_CHARS + 1):
            row_char_count = row_char_count + len(line) if lines else len(line)
            if row_char_count > MAX_LINE_CHARS:
                raise UserError(
                    f"{file_name}:{line_number}: the row is over {MAX_LINE_CHARS:,} characters. "
                    f"{_ERROR_HINT}"
                )
            lines.append(line)
            yield line

    column_count = 0
    has_short_rows = False
    try:
        for cells in csv.reader(iter_bounded_lines(), delimiter=delimiter, skipinitialspace=True):
            if len(lines) == 1:
                if 0 < len(cells) < column_count:
                    # Some exporters omit trailing empty cells and the final newline, so a short
                    # last row indicates truncation only if no earlier row was short.
                    if not has_short_rows and lines[0][-1] not in "\r\n":
                        cells = MalformedRow(cells, _TRUNCATED_ROW_REASON)
                    has_short_rows |= len(cells) > 2
                column_count = len(cells) or column_count
            elif _has_unclosed_quote(lines, delimiter, column_count):
                raise UserError(
                    f"{file_name}:{line_number}: a quotation mark is not closed, so the following "
                    "rows would be parsed as one cell. Close or remove it."
                )
            yield line_number, cells
            line_number += len(lines)
            lines.clear()
    except csv.Error:
        raise UserError(
            f"{file_name}:{line_number}: a cell is over {MAX_CELL_CHARS:,} characters. "
            "Shorten it, or check for an unclosed quotation mark."
        ) from None


def _has_unclosed_quote(lines: list[str], delimiter: str, column_count: int) -> bool:
    """Return whether `lines` result from an unclosed quote rather than a multiline cell."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # Two unmatched quotes form valid CSV, but each line then has the delimiters of a full row.
    return column_count > 1 and all(
        line.count(delimiter) >= column_count - 1 for line in lines if line.strip()
    )
