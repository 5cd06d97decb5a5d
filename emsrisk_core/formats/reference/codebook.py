"""Readers of the codebook tables: code groupers, non-emergent codes and area statistics."""

import re
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

from emsrisk_core.formats.dispatch.cell_values import clean_cell, parse_boolean, parse_number
from emsrisk_core.formats.dispatch.column_aliases import normalize_column_name
from emsrisk_core.formats.reference.census import MAX_ROW_COUNT, read_area_statistics
from emsrisk_core.formats.tables.header import (
    HEADER_SEARCH_ROW_COUNT,
    MAX_HEADER_SCORE,
    MIN_HEADER_SCORE,
    HeaderScore,
    find_header_row,
)
from emsrisk_core.formats.tables.readers import read_table_rows
from schemas.clinical_codes import Codebook, normalize_code
from schemas.errors import UserError
from schemas.settings.county import HospitalSettings

NON_EMERGENT_PROBABILITY_THRESHOLD = 0.5

_CODE_HEADER_PATTERN = re.compile(
    r"(.*codes?|icd\w{0,7}|dx|diag(nosis)?|ndc|rxcui|cpt|hcpcs|drug|medication)"
)
_CODE_VALUE_PATTERN = re.compile(r"[A-Z]{0,2}\d[\dA-Z.-]*", re.IGNORECASE)
# In order of preference. AHRQ's default outpatient category applies to emergency visits.
_GROUP_HEADER_PATTERNS = [
    r"defaultccsrcategorydescriptionop",
    r"ccsrcategory1description|(pr)?ccsr?(category)?description",
    r".*(group|category|class)(name|label|description)",
    r"defaultccsrcategoryop|.*(group|category|class|ccsr?)1?",
]
_NON_EMERGENT_HEADER_PATTERN = re.compile(
    r"(nyu|ed|p|prob)?(nonemerg(ent|ency)?|noner|ne)(prob(ability)?|pct)?"
)
_PRIMARY_CARE_TREATABLE_HEADER_PATTERN = re.compile(
    r".*(pc|primarycare)treatable.*|(nyu|ed|p)?(epct|pct|emergentpct?)"
)

type CodeTableRow = tuple[str, list[str]]  # location (file:line) and cells


def read_codebook(settings: HospitalSettings) -> Codebook:
    """Read the tables in `settings`. For a duplicate code, the first of `groupers` applies."""
    non_emergent_path = settings.non_emergent
    return Codebook(
        groups=dict(chain.from_iterable(map(_read_code_groups, reversed(settings.groupers)))),
        non_emergent=_read_non_emergent_codes(non_emergent_path) if non_emergent_path else {},
        areas=read_area_statistics(settings.area_table) if settings.area_table else {},
    )


def _read_code_groups(path: Path) -> list[tuple[str, str]]:
    header, code_index, rows = _read_code_table(path)
    group_indexes = [
        index
        for pattern in _GROUP_HEADER_PATTERNS
        for index, name in enumerate(header)
        if index != code_index and re.fullmatch(pattern, name)
    ] or [code_index + 1]
    group_by_code: dict[str, str] = {}
    for _, cells in rows:
        for index in group_indexes:
            group = _get_cell(cells, index)
            # AHRQ's default category is a placeholder for codes invalid as a first diagnosis.
            if group and not group.startswith(("Unacceptable", "XXX")):
                group_by_code.setdefault(normalize_code(cells[code_index]), group)
                break
    if not group_by_code:
        raise UserError(
            f"{path.name} in hospital.groupers has no code groups. "
            "It requires the columns code and group."
        )
    return list(group_by_code.items())


def _read_non_emergent_codes(path: Path) -> dict[str, bool]:
    header, code_index, row_iterator = _read_code_table(path)
    rows = list(row_iterator)
    column_indexes = [
        index
        for pattern in (_NON_EMERGENT_HEADER_PATTERN, _PRIMARY_CARE_TREATABLE_HEADER_PATTERN)
        for index in [i for i, name in enumerate(header) if pattern.fullmatch(name)][:1]
    ] or _infer_probability_columns(path, header, code_index, rows)
    is_non_emergent_by_code = {}
    for location, cells in rows:
        try:
            probabilities = [
                _parse_probability(_get_cell(cells, index)) for index in column_indexes
            ]
        except ValueError:
            raise UserError(f"{location}: expected yes, no or a probability from 0 to 1.") from None
        probability = round(sum(probabilities), 9) if column_indexes else 1
        code = normalize_code(cells[code_index])
        is_non_emergent_by_code[code] = probability > NON_EMERGENT_PROBABILITY_THRESHOLD
    if not is_non_emergent_by_code:
        raise UserError(
            f"{path.name} in hospital.non_emergent has no codes. List one diagnosis code per line."
        )
    return is_non_emergent_by_code


def _infer_probability_columns(
    path: Path, header: list[str], code_index: int, rows: list[CodeTableRow]
) -> list[int]:
    """Return the index of the only boolean or numeric column, or [] for a plain code list."""
    column_count = max((len(cells) for _, cells in rows), default=0)
    column_indexes = [
        index
        for index in range(code_index + 1, column_count)
        if any(
            re.fullmatch(r"(?i)[\d.,%]+|y|n|yes|no|true|false", _get_cell(cells, index))
            for _, cells in rows
        )
    ]
    if len(column_indexes) > 1 or any(
        "emergen" in _get_cell(header, index) for index in column_indexes
    ):
        raise UserError(
            f"{path.name}: the non-emergent column is ambiguous. Rename it to non_emergent."
        )
    return column_indexes


def _parse_probability(text: str) -> float:
    try:
        return parse_boolean(text or "no")
    except ValueError:
        probability = parse_number(text) / (100 if text.endswith("%") else 1)
    if not 0 <= probability <= 1:
        raise ValueError("is not a probability")
    return probability


def _read_code_table(path: Path) -> tuple[list[str], int, Iterator[CodeTableRow]]:
    """Return the normalized header ([] if absent), the code column index and rows with a code."""
    rows = _read_cleaned_rows(path)
    leading_rows = list(islice(rows, HEADER_SEARCH_ROW_COUNT))
    # A table of names, such as drug names, has no code values and can lack a header.
    has_code_values = any(_is_code_value(cells[0]) for _, cells in leading_rows)
    row_numbers = count(1)

    def score_row(cells: list[str]) -> HeaderScore | None:
        """Prefer a full-width row with a code column, then the last row before the codes."""
        if _is_code_value(cells[0]):
            return None
        if len(cells) == len(leading_rows[-1][1]) and _find_code_column(cells) is not None:
            return MAX_HEADER_SCORE
        return (0, next(row_numbers)) if has_code_values else MIN_HEADER_SCORE

    header_row, data_rows = find_header_row(chain(leading_rows, rows), score_row)
    header_cells = header_row[1] if header_row else []
    code_index = _find_code_column(header_cells) or 0
    code_rows = (row for row in data_rows if _get_cell(row[1], code_index))
    return list(map(normalize_column_name, header_cells)), code_index, code_rows


def _is_code_value(cell: str) -> bool:
    return bool(_CODE_VALUE_PATTERN.fullmatch(cell)) and not _is_code_column_name(cell)


def _is_code_column_name(cell: str) -> bool:
    return bool(_CODE_HEADER_PATTERN.fullmatch(normalize_column_name(cell)))


def _find_code_column(cells: list[str]) -> int | None:
    return next((index for index, cell in enumerate(cells) if _is_code_column_name(cell)), None)


def _read_cleaned_rows(path: Path) -> Iterator[CodeTableRow]:
    for line_number, cells in read_table_rows(path):
        if line_number > MAX_ROW_COUNT:
            raise UserError(f"{path.name} exceeds the code table limit of {MAX_ROW_COUNT:,} rows.")
        # AHRQ encloses codes and column names in single quotes.
        if any(cleaned_cells := [clean_cell(cell.strip().strip("'")) for cell in cells]):
            yield f"{path.name}:{line_number}", cleaned_cells


def _get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""
