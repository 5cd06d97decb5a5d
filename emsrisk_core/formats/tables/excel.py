"""Reader of the data sheet of an Excel workbook."""

import os
import re
import zipfile
from functools import lru_cache
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from emsrisk_core.formats.dispatch.column_aliases import KNOWN_ALIASES, normalize_column_name
from emsrisk_core.formats.tables.cells import NumberedRows, format_cell
from emsrisk_core.formats.tables.file_io import BinaryStream, open_binary_file
from schemas.errors import UserError

# A sheet is loaded into memory in full, including its empty cells.
MAX_UNCOMPRESSED_BYTES = 1_000_000_000
MAX_CELL_COUNT = 40_000_000
_HEADER_SEARCH_ROW_COUNT = 30
_SHEET_DIMENSION_PATTERN = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_rows(path: Path) -> NumberedRows:
    with open_binary_file(path) as stream:
        file_status = os.fstat(stream.fileno())
    sheet = _load_sheet(path, (file_status.st_ino, file_status.st_mtime_ns, file_status.st_size))
    for line_number, values in enumerate(sheet.iter_rows() if sheet else (), 1):
        yield line_number, list(map(format_cell, values))
    _load_sheet.cache_clear()


@lru_cache(maxsize=1)
def _load_sheet(path: Path, _version: tuple[int, ...]) -> CalamineSheet | None:
    """Load the data sheet, cached until `read_rows` ends: a header read loads every cell."""
    with open_binary_file(path) as stream:
        try:
            _check_workbook_size(stream, path.name)
            stream.seek(0)
            return _select_data_sheet(CalamineWorkbook.from_filelike(stream), path.name)
        except CalamineError, zipfile.BadZipFile:
            raise UserError(
                f"{path.name} is not an Excel workbook, is corrupt, or is password-protected. "
                "Save it again as .xlsx or CSV, with no password."
            ) from None


def _check_workbook_size(stream: BinaryStream, file_name: str) -> None:
    if not zipfile.is_zipfile(stream):
        return  # .xls is uncompressed and has a maximum of 65,536 rows
    with zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_UNCOMPRESSED_BYTES:
            limit = f"{MAX_UNCOMPRESSED_BYTES:,} bytes"
            raise UserError(f"{file_name} decompresses to over {limit}. Save it as CSV.")
        if any(
            _parse_declared_cell_count(archive.open(entry).read(4_096)) > MAX_CELL_COUNT
            for entry in entries
        ):
            limit = f"{MAX_CELL_COUNT:,} cells"
            raise UserError(f"{file_name} has a sheet of over {limit}. Save it as CSV.")


def _parse_declared_cell_count(xml_prefix: bytes) -> int:
    if not (match := _SHEET_DIMENSION_PATTERN.search(xml_prefix)):
        return 0
    column_count = 0
    for letter in match[1]:
        column_count = column_count * 26 + letter - ord("A") + 1
    return column_count * int(match[2])


def _select_data_sheet(workbook: CalamineWorkbook, file_name: str) -> CalamineSheet | None:
    """Return the sheet with the most known column aliases; the row count breaks ties."""
    loaded_sheets = (
        workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet
    )
    sheets = [sheet for sheet in loaded_sheets if sheet.height]
    aliases_by_sheet = {sheet.name: _find_known_aliases(sheet) for sheet in sheets}
    sheets.sort(key=lambda sheet: (len(aliases_by_sheet[sheet.name]), sheet.height), reverse=True)
    if not sheets:
        return None
    best_aliases = aliases_by_sheet[sheets[0].name]
    matching_names = [
        repr(sheet.name)
        for sheet in sheets
        if aliases_by_sheet[sheet.name] == best_aliases and sheet.height > 1
    ]
    # With one sheet per year, for example, selecting one would omit the other years' records.
    if len(matching_names) > 1 and len(best_aliases) > 1:
        raise UserError(
            f"{file_name} has records on several sheets: {', '.join(matching_names)}. "
            "Merge them into one sheet, or save each as a separate file."
        )
    return sheets[0]


def _find_known_aliases(sheet: CalamineSheet) -> set[str]:
    rows = sheet.to_python(nrows=_HEADER_SEARCH_ROW_COUNT)
    return max(
        (
            KNOWN_ALIASES & {normalize_column_name(format_cell(value)) for value in row if value}
            for row in rows
        ),
        key=len,
    )
