"""Detects the header row of a dispatch table and the columns of each field."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from emsrisk_core.formats.dispatch.column_aliases import (
    ALIASES_BY_FIELD,
    CALL_RECEIVED_ALIASES,
    DATE_ALIAS_GROUPS,
    GENERIC_TIME_ALIASES,
    KNOWN_ALIASES,
    TIME_ALIAS_GROUPS,
    TIMESTAMP_ALIAS_GROUPS,
    normalize_column_name,
)
from emsrisk_core.formats.dispatch.timestamps import has_date, has_time_of_day
from emsrisk_core.formats.tables.cells import NumberedRow
from emsrisk_core.formats.tables.header import MIN_HEADER_SCORE, HeaderScore, find_header_row
from schemas.errors import UserError
lazy from emsrisk_core.formats.hospital.column_aliases import HOSPITAL_ONLY_FIELDS

type RowCells = Sequence[str]
# Only dispatched_at can have two column indexes: a date and a time.
type ColumnIndexesByField = dict[str, tuple[int, ...]]

MAPPABLE_FIELDS = ["dispatched_at", *ALIASES_BY_FIELD]
FALLBACK_TIME_FIELD = "dispatched_at, if blank"
_MAX_LISTED_COLUMN_COUNT = 60


class _AliasHeaderScorer:
    """Scores the successive rows of one table by known alias count, then by cell count."""

    def __init__(self, extra_columns: Iterable[str]) -> None:
        self._known_aliases = KNOWN_ALIASES | {
            normalize_column_name(part) for column in extra_columns for part in column.split("+")
        }
        self._max_candidate_width = 0
        self._max_dated_row_width = 0

    def score_row(self, cells: RowCells) -> HeaderScore | None:
        names = [normalize_column_name(cell) for cell in cells if cell.strip()]
        width = len(names)
        if any(map(has_date, cells)):
            if self._max_candidate_width >= max(width, 3):
                return None
            # The row is either data or a title such as "Printed,1/2/2026".
            self._max_dated_row_width = max(self._max_dated_row_width, width)
            return MIN_HEADER_SCORE
        alias_count = len(self._known_aliases.intersection(names))
        if alias_count <= 1:  # a single match can be a data value, such as "Alarm"
            if width <= self._max_dated_row_width:
                return MIN_HEADER_SCORE
            alias_count = 0
        self._max_candidate_width = max(self._max_candidate_width, width)
        return alias_count, width


def find_header_by_aliases(
    rows: Sequence[NumberedRow], extra_columns: Iterable[str], file_name: str
) -> tuple[NumberedRow, list[list[str]]]:
    """Return the row with the most known aliases before the data, and the later rows' cells.

    The names in `extra_columns` also count as aliases. Raise UserError if `rows` has no header.
    """
    scorer = _AliasHeaderScorer(extra_columns)
    header_row, data_rows = find_header_row(rows, scorer.score_row, len(rows))
    if header_row is None:
        error_message = (
            "has no header row. Add a row of column names" if rows else "is empty. Export it again"
        )
        raise UserError(f"{file_name} {error_message}.")
    return header_row, [cells for _, cells in data_rows]


def detect_layout(
    header: RowCells, sample_rows: Sequence[RowCells], mapping: Mapping[str, str]
) -> ColumnIndexesByField:
    """Assign the columns in `mapping`, then the preferred alias of each remaining field."""
    validate_mapped_fields(mapping, header)
    layout = {
        field: _resolve_mapped_columns(field, column, header)
        for field, column in mapping.items()
        if field in MAPPABLE_FIELDS
    }
    assigned_indexes = {index for indexes in layout.values() for index in indexes}
    index_by_name: dict[str, int] = {}
    for index, column in enumerate(header):
        name = normalize_column_name(column)
        # An address column that is mapped to patient_id also supplies the address field.
        if name and (index not in assigned_indexes or name in ALIASES_BY_FIELD["address"]):
            index_by_name.setdefault(name, index)
    for field, aliases in ALIASES_BY_FIELD.items():
        layout.setdefault(field, _find_column_by_aliases(aliases, index_by_name))
    if "dispatched_at" not in layout:
        layout["dispatched_at"] = _find_dispatch_time_columns(index_by_name, sample_rows)
        layout[FALLBACK_TIME_FIELD] = _find_fallback_time_column(
            index_by_name, sample_rows, layout["dispatched_at"]
        )
    if not layout["dispatched_at"]:
        raise UserError(
            f"no column is mapped to dispatched_at. {describe_header(header)} Specify "
            "--map dispatched_at=COLUMN, or --map dispatched_at=DATE_COLUMN+TIME_COLUMN."
        )
    return {
        field: layout[field]
        for field in [*MAPPABLE_FIELDS, FALLBACK_TIME_FIELD]
        if layout.get(field)
    }


def _find_column_by_aliases(
    aliases: Sequence[str], index_by_name: Mapping[str, int]
) -> tuple[int, ...]:
    return next(((index_by_name[name],) for name in aliases if name in index_by_name), ())


def _find_dispatch_time_columns(
    index_by_name: Mapping[str, int], sample_rows: Sequence[RowCells]
) -> tuple[int, ...]:
    """Return a timestamp column, or a date and a time column, classified by `sample_rows`."""

    def get_sample_values(column_indexes: tuple[int, ...]) -> list[str]:
        return [
            cells[index] for index in column_indexes for cells in sample_rows if index < len(cells)
        ]

    date_indexes: list[int] = []
    time_indexes: list[int] = []
    for alias_groups in zip(
        TIMESTAMP_ALIAS_GROUPS, DATE_ALIAS_GROUPS, TIME_ALIAS_GROUPS, strict=True
    ):
        timestamp_column, date_column, time_column = (
            _find_column_by_aliases(aliases, index_by_name) for aliases in alias_groups
        )
        for column_indexes in (timestamp_column, time_column, date_column):
            if any(
                has_date(value) and has_time_of_day(value)
                for value in get_sample_values(column_indexes)
            ):
                return column_indexes
        if date_column and time_column:
            return date_column + time_column
        for column_indexes in (timestamp_column, date_column, time_column):
            is_date_column = any(map(has_date, get_sample_values(column_indexes)))
            (date_indexes if is_date_column else time_indexes).extend(column_indexes)
    if not date_indexes:
        return tuple(time_indexes[:1])
    time_column = _find_column_by_aliases(GENERIC_TIME_ALIASES, index_by_name)
    return time_column if date_indexes[0] in time_column else (date_indexes[0], *time_column)


def _find_fallback_time_column(
    index_by_name: Mapping[str, int],
    sample_rows: Sequence[RowCells],
    assigned_indexes: tuple[int, ...],
) -> tuple[int, ...]:
    for index in (index_by_name[name] for name in CALL_RECEIVED_ALIASES if name in index_by_name):
        values = (cells[index] for cells in sample_rows if index < len(cells))
        if index not in assigned_indexes and any(
            has_date(value) and has_time_of_day(value) for value in values
        ):
            return (index,)
    return ()


def validate_mapped_fields(mapping: Mapping[str, str], header: RowCells) -> None:
    """Raise UserError for a field in `mapping` that neither dispatch nor hospital files have."""
    for field, column in mapping.items():
        if field not in MAPPABLE_FIELDS and field not in HOSPITAL_ONLY_FIELDS:
            raise UserError(
                f"{format_map_option(field, column)} specifies an unknown field. "
                f"Use --map FIELD=COLUMN, where FIELD is one of: {', '.join(MAPPABLE_FIELDS)}. "
                f"Hospital files also have: {', '.join(HOSPITAL_ONLY_FIELDS)}. "
                f"{describe_header(header)}"
            )


def format_map_option(field: str, column: str) -> str:
    return f"--map {shlex.quote(f'{field}={column}')}"


def _resolve_mapped_columns(field: str, column: str, header: RowCells) -> tuple[int, ...]:
    if not column:
        return ()
    if indexes := find_column_by_name(column, header):
        return indexes
    date_column, _, time_column = column.partition("+")
    index_pair = find_column_by_name(date_column, header) + find_column_by_name(time_column, header)
    if field == "dispatched_at" and time_column and len(index_pair) == 2:
        return index_pair
    raise UserError(
        f"{format_map_option(field, column)} does not match any column in the header. "
        f"{describe_header(header)} Use --map {field}=COLUMN."
    )


def find_column_by_name(column: str, header: RowCells) -> tuple[int, ...]:
    if column in header:
        return (header.index(column),)
    normalized_name = normalize_column_name(column)
    for index, name in enumerate(header):
        if normalize_column_name(name) == normalized_name:
            return (index,)
    return ()


def describe_header(header: RowCells) -> str:
    names = [repr(name[:60]) for name in header if name]
    ellipsis = ", ..." if len(names) > _MAX_LISTED_COLUMN_COUNT else ""
    return f"The columns found are: {', '.join(names[:_MAX_LISTED_COLUMN_COUNT])}{ellipsis}."
