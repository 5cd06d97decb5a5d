"""Reads a dispatch table of any supported format as events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from emsrisk_core.formats.dispatch.layout import detect_layout, find_header_by_aliases
from emsrisk_core.formats.dispatch.row_parser import (
    TARGET_FIELD_BY_FALLBACK_FIELD,
    DispatchRowParser,
)
from emsrisk_core.formats.dispatch.timestamps import DateOrderError
from emsrisk_core.formats.tables.cells import MAX_COLUMN_COUNT, MalformedRow, NumberedRows
from emsrisk_core.formats.tables.readers import read_table_rows
from schemas.errors import UserError
from schemas.events import Cause, Event, Rejection

# Number of leading rows used to find the header and to classify time columns.
SAMPLE_ROW_COUNT = 100
# An incorrect `day_first` makes about 60% of dates invalid; data entry errors affect far fewer.
MAX_SWAPPED_DATE_FRACTION = 0.25


@dataclass(frozen=True)
class ReadOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)
    """Column name by field. An empty name disables the field."""
    day_first: bool | None = None
    """Whether dates are day-first. None means month-first."""
    timezone: tzinfo | None = None
    """Timezone of naive timestamps, used only to derive incident ids. Events stay naive."""


class DispatchRow(NamedTuple):
    line_number: int
    result: Event | Rejection
    cells: list[str]


class TableFile:
    """The header and sample rows of a table. Each `iter_data_rows` call rereads the file."""

    def __init__(self, path: Path, mapping: Mapping[str, str], day_first: bool) -> None:
        """The values of `mapping` are additional column names that identify the header."""
        self.path = path
        self.day_first = day_first
        valid_rows = (row for row in self._iter_nonblank_rows() if type(row[1]) is not MalformedRow)
        leading_rows = list(islice(valid_rows, SAMPLE_ROW_COUNT))
        header_row, self.sample_rows = find_header_by_aliases(
            leading_rows, mapping.values(), path.name
        )
        self._header_line_number, header_cells = header_row
        self.header = list(map(_clean_column_name, header_cells))

    def iter_data_rows(self) -> NumberedRows:
        """Yield each data row, padded to the header's length, or as a MalformedRow."""
        column_count = len(self.header)
        for line_number, cells in self._iter_nonblank_rows():
            if line_number <= self._header_line_number or self._is_repeated_header(cells):
                continue
            if len(cells) == column_count or type(cells) is MalformedRow:
                yield line_number, cells
            elif any(map(str.strip, cells[column_count:])):
                mismatch = f"the row has {len(cells)} cells for {column_count} columns"
                yield line_number, MalformedRow(cells, f"{mismatch}; quote text with commas")
            else:
                yield line_number, cells + [""] * (column_count - len(cells))

    def _iter_nonblank_rows(self) -> NumberedRows:
        for line_number, cells in read_table_rows(self.path):
            if len(cells) > MAX_COLUMN_COUNT:
                raise UserError(
                    f"{self.path.name}:{line_number}: the row has over {MAX_COLUMN_COUNT:,} "
                    "columns. Export only the required columns."
                )
            if any(map(str.strip, cells)):
                yield line_number, cells

    def _is_repeated_header(self, cells: list[str]) -> bool:
        """Return whether `cells` repeats `header`, as in concatenated or paginated files."""
        return self.header[0] in cells[0] and list(map(_clean_column_name, cells)) == self.header

    def build_date_order_error(self, message_prefix: str) -> UserError:
        actual_order, expected_order = ("month", "day") if self.day_first else ("day", "month")
        action = "Leave out" if self.day_first else "Add"
        return UserError(
            f"{message_prefix} {actual_order}-first, but the file is being read as "
            f"{expected_order}-first. {action} --day-first if all dates are {actual_order}-first; "
            "otherwise correct them."
        )


class DispatchFileReader(TableFile):
    """Each iteration rereads the file, and raises UserError if it is invalid."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        """Read the header. Raise UserError if the file or its layout is invalid."""
        super().__init__(path, options.mapping, bool(options.day_first))
        self.invalid_value_counts: Counter[str] = Counter()
        self._timezone = options.timezone
        try:
            self._layout = detect_layout(self.header, self.sample_rows, options.mapping)
        except UserError as error:
            raise UserError(f"{path.name}: {error}") from None
        self.column_names_by_field = self._describe_columns()
        used_indexes = {*indexes for indexes in self._layout.values()}
        self.ignored_columns = [
            name for index, name in enumerate(self.header) if name and index not in used_indexes
        ]

    def __iter__(self) -> Iterator[DispatchRow]:
        row_parser = DispatchRowParser(self.header, self._layout, self.day_first, self._timezone)
        self.invalid_value_counts = row_parser.invalid_value_counts
        for line_number, cells in self.iter_data_rows():
            try:
                result = (
                    Rejection(cause=Cause.INVALID, reason=cells.reason)
                    if type(cells) is MalformedRow
                    else row_parser.parse_row(cells)
                )
            except DateOrderError:
                message_prefix = f"{self.path.name}:{line_number}: a date is"
                raise self.build_date_order_error(message_prefix) from None
            if type(result) is Rejection:
                result.position = f"{self.path.name}:{line_number}"
            yield DispatchRow(line_number, result, cells)
        max_swapped_count = MAX_SWAPPED_DATE_FRACTION * row_parser.birth_date_count
        if row_parser.swapped_birth_date_count > max_swapped_count:
            raise self.build_date_order_error(f"{self.path.name}: the birth dates are")

    def _describe_columns(self) -> dict[str, str]:
        columns_by_field: dict[str, list[str]] = {}
        for name, indexes in self._layout.items():
            target_field = TARGET_FIELD_BY_FALLBACK_FIELD.get(name, name)
            columns = columns_by_field.setdefault(
                "age" if name == "age_units" else target_field, []
            )
            columns.extend(self.header[index] for index in indexes)
        return {name: " + ".join(columns) for name, columns in columns_by_field.items()}


def _clean_column_name(cell: str) -> str:
    return cell.replace("\ufeff", "").strip()
