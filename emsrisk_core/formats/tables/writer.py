"""Writes tables as CSV files or Excel workbooks."""

import csv
import io
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path

from xlsxwriter import Workbook

from emsrisk_core.files import write_file_atomically
from schemas.errors import UserError

type SheetRows = Sequence[Mapping[str, object]]
type RowsBySheetName = Mapping[str, SheetRows]

NOTES_SHEET_NAME = "About"
_MAX_COLUMN_WIDTH_CHARS = 70
_LINE_HEIGHT_POINTS = 15
_BASE_CELL_FORMAT = {"align": "left", "valign": "top", "text_wrap": True}
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@].", re.DOTALL)
_SIGNED_NUMBER_PATTERN = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_MIN_EXCEL_YEAR = 1900


def check_output_path(
    path: Path, inputs: Iterable[Path] = (), allowed_suffixes: Sequence[str] = (".xlsx", ".csv")
) -> None:
    """Raise UserError for an invalid output `path`, so that a command can fail fast."""
    if path.suffix.lower() not in allowed_suffixes:
        raise UserError(f"Cannot write {path}: the suffix must be {' or '.join(allowed_suffixes)}.")
    if not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise UserError(f"{path} is an input file. Specify a different output path.")


def write_table(
    path: Path,
    sheets: RowsBySheetName,
    *,
    columns: Sequence[str] = (),
    percentage_columns: Collection[str] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write a workbook, or a CSV file of the concatenated `sheets`, with mode 0600.

    `columns` defaults to the rows' keys; pass it if there may be no rows. None is an empty cell.
    A workbook formats `percentage_columns` as percentages and has `notes` on a final sheet.
    """
    check_output_path(path)
    if path.suffix.lower() == ".csv":
        write_file_atomically(path, render_csv(sheets, columns).encode())
    else:
        write_file_atomically(path, _render_workbook(sheets, columns, percentage_columns, notes))


def render_csv(sheets: RowsBySheetName, columns: Sequence[str] = ()) -> str:
    """Return CSV text to encode as UTF-8. Non-ASCII text gets the BOM that Excel requires."""
    rows = [row for sheet in sheets.values() for row in sheet]
    columns = columns or _collect_column_names(rows)
    buffer = io.StringIO()
    lines = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(buffer).writerows(map(_format_csv_cell, line) for line in lines)
    text = buffer.getvalue()
    return text if text.isascii() else "\N{BYTE ORDER MARK}" + text


def _collect_column_names(rows: SheetRows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _format_csv_cell(value: object) -> object:
    if (
        isinstance(value, str)
        and _FORMULA_PATTERN.match(value)
        and not _SIGNED_NUMBER_PATTERN.fullmatch(value)
    ):
        return "'" + value
    return value.isoformat() if isinstance(value, date) else value


def _render_workbook(
    rows_by_sheet_name: RowsBySheetName,
    columns: Sequence[str],
    percentage_columns: Collection[str],
    notes: Sequence[str],
) -> bytes:
    buffer = io.BytesIO()
    # in_memory keeps patient data out of the system's temporary directory.
    workbook_options = {"in_memory": True, "remove_timezone": True, "nan_inf_to_errors": True}
    with Workbook(buffer, workbook_options) as workbook:
        for name, rows in rows_by_sheet_name.items():
            _add_sheet(
                workbook, name, rows, columns or _collect_column_names(rows), percentage_columns
            )
        if notes:
            note_rows = [{"notes": note} for note in notes]
            _add_sheet(workbook, NOTES_SHEET_NAME, note_rows, ["notes"], ())
    return buffer.getvalue()


def _add_sheet(
    workbook: Workbook,
    sheet_name: str,
    rows: SheetRows,
    columns: Sequence[str],
    percentage_columns: Collection[str],
) -> None:
    sheet = workbook.add_worksheet(sheet_name)
    header_format = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EDF2"})
    for column_index, column in enumerate(columns):
        sheet.write_string(0, column_index, column, header_format)
        width = len(column)
        for row_index, row in enumerate(rows, 1):
            if (value := row.get(column)) is None:
                continue
            if isinstance(value, date) and value.year < _MIN_EXCEL_YEAR:
                value = value.isoformat()
            number_format = _get_number_format(value, column in percentage_columns)
            cell_format = workbook.add_format(_BASE_CELL_FORMAT | {"num_format": number_format})
            # `write` would interpret some strings as formulas or URLs.
            write_cell = sheet.write_string if isinstance(value, str) else sheet.write
            write_cell(row_index, column_index, value, cell_format)
            display_text = number_format if isinstance(value, date | float) else str(value)
            width = max(width, len(display_text))
        sheet.set_column(column_index, column_index, min(width, _MAX_COLUMN_WIDTH_CHARS) + 3)
    # Some spreadsheet applications do not adjust the row height to wrapped text.
    for row_index, row in enumerate(rows, 1):
        line_counts = (
            len(textwrap.wrap(str(value), _MAX_COLUMN_WIDTH_CHARS)) for value in row.values()
        )
        sheet.set_row(row_index, _LINE_HEIGHT_POINTS * max([1, *line_counts]) + 3)
    sheet.freeze_panes(1, 0)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)
    if len(columns) > 1:
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)


def _get_number_format(value: object, is_percentage: bool) -> str:
    match value:
        case str():
            return "@"
        case datetime():
            return "yyyy-mm-dd hh:mm"
        case date():
            return "yyyy-mm-dd"
    return "0%" if is_percentage else "#,##0.00" if isinstance(value, float) else "0"
