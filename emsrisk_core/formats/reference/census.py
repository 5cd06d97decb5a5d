"""Readers of census statistics by ZIP code."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from emsrisk_core.formats.dispatch.cell_values import parse_number
from emsrisk_core.formats.tables.cells import NumberedRows
from emsrisk_core.formats.tables.header import find_matching_header
from emsrisk_core.formats.tables.readers import read_table_rows
from schemas.errors import UserError

MAX_ROW_COUNT = 1_000_000  # the US has about 34,000 ZCTAs
RACIAL_COMPOSITION_FIELD = "black"

# Patterns match a column name's letters and digits: short names, then data.census.gov labels.
_PERCENTAGE_HEADER_TEMPLATE = r"(zcta|zip)?(pct|percent|share)?(%s)(p|pct|percent|rate|share)?"
_HEADER_PATTERN_BY_STATISTIC = {
    "over_65": _PERCENTAGE_HEADER_TEMPLATE % "(ove?r|aged?)65(plus|andover)?|65(plus|andover)"
    + "|(estimate)?percent(?!m|f).*(totalpopulation|categories)65yearsandover",
    "poverty": _PERCENTAGE_HEADER_TEMPLATE % "(hh|household|in)?pov(erty)?"
    + "|estimatepercentbelowpovertylevelpopulationforwhompovertystatusisdetermined"
    + "|percent(?!m).*belowthepovertylevelallpeople",
    "cost_burden": _PERCENTAGE_HEADER_TEMPLATE % "(cost|rent)burden(ed)?"
    + "|percent(?!m).*grapi.*350percentormore",
    RACIAL_COMPOSITION_FIELD: _PERCENTAGE_HEADER_TEMPLATE % "black"
    + "|percent(?!m).*oneraceblackorafricanamerican",
}
_HEADER_PATTERN_BY_FIELD = _HEADER_PATTERN_BY_STATISTIC | {
    "zip": r"zip5?(code)?(tabulationarea)?|zcta5?(ce)?(\d\d)?|postalcode|geoid\d*|geography",
    "year": "year",
}
_ZIP_CODE_PATTERN = re.compile(
    r"(?:860\w+US|ZCTA5? ?)?(\d{3,5}|\d{1,2}[,.\s]\d{3})(?:[.,]0{1,2}|-\d{4})?"
)
# The Census Bureau marks a missing estimate with a symbol, or with a number such as -666666666.
_MISSING_VALUE_PATTERN = re.compile(
    r"[-\u2013\u2014*.]*|\(?x\)?|n/?a?|#n/a|nan|null|none|-\d{9}(\.0)?", re.I
)
_PERCENTAGE_PATTERN = re.compile(r"(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*%?", re.I)
# Race and ethnicity columns, by keyword or Census Bureau table id, then geographic identifiers.
_EXCLUDED_COLUMN_PATTERN = re.compile(
    r"black|white|hisp|latin[oax]|asian|african|caucasian|indian|native|hawaiian|islander|ethnic"
    r"|minorit|minrty|racial|segregat|of_color|(^|_|pct|multi)races?(_|$|p)|ancestry"
    r"|(^|_)(aian|nhpi|aapi|api|bipoc|poc|afam|nh[wb]|blk|wht|am_?ind)(_|p?$)"
    r"|^([bc]0[23]0\d\d|dp05_00(3[3-9]|[4-8]\d))"
    r"|fips|(^|_)(id|code|state|county|tract|lat|lon|lng|latitude|longitude)$"
)


def read_census_table(
    path: Path, include_racial_composition: bool = False
) -> dict[str, dict[int, float]]:
    """Return percentages by statistic and ZIP code, using each ZIP code's latest year."""

    def is_header(cells: list[str]) -> bool:
        fields = _match_header_columns(cells, include_racial_composition).keys()
        return "zip" in fields and not fields.isdisjoint(_HEADER_PATTERN_BY_STATISTIC)

    header, rows = find_matching_header(read_table_rows(path), is_header)
    if not header:
        raise UserError(
            f"{path.name} is not a supported census table. It requires the column zip, "
            "and one of pct_65_plus, pct_poverty or pct_cost_burdened."
        )
    index_by_field = _match_header_columns(header, include_racial_composition)
    return _read_statistics_by_zip_code(path, rows, index_by_field, _parse_percentages)


def read_area_statistics(path: Path) -> dict[str, dict[int, float]]:
    """Return values by numeric column and ZIP code, excluding race and ethnicity columns."""
    header, rows = find_matching_header(
        read_table_rows(path),
        lambda cells: len(cells) > 1 and "zip" in _match_header_columns(cells),
    )
    if not header:
        raise UserError(
            f"{path.name} is not a valid hospital.area_table: it requires a zip "
            "column and at least one numeric column."
        )
    index_by_known_field = _match_header_columns(header)
    index_by_field = {
        name: index for name, index in index_by_known_field.items() if name in ("zip", "year")
    }
    for index, cell in enumerate(header):
        name = "_".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", cell).lower()))
        is_zip_column = re.fullmatch(_HEADER_PATTERN_BY_FIELD["zip"], name.replace("_", ""))
        if name and not is_zip_column and not _EXCLUDED_COLUMN_PATTERN.search(name):
            index_by_field.setdefault(name, index)
    return _read_statistics_by_zip_code(path, rows, index_by_field, _parse_numeric_cells)


def _read_statistics_by_zip_code(
    path: Path,
    rows: NumberedRows,
    index_by_field: dict[str, int],
    parse_statistics: Callable[[dict[str, str], str], dict[str, float]],
) -> dict[str, dict[int, float]]:
    latest_row_by_zip_code: dict[int, tuple[str, dict[str, float]]] = {}
    for line_number, cells in rows:
        if line_number > MAX_ROW_COUNT:
            raise UserError(
                f"{path.name} exceeds the limit of {MAX_ROW_COUNT:,} rows. Filter it by state."
            )
        cells_by_field = {
            name: normalize("NFKC", "".join(cells[index : index + 1])).strip()
            for name, index in index_by_field.items()
        }
        if not (match := _ZIP_CODE_PATTERN.fullmatch(cells_by_field.pop("zip"))):
            continue  # a note, a total or a second header
        zip_code = int(re.sub(r"\D", "", match[1]))
        year = cells_by_field.pop("year", "")
        row_values_by_statistic = parse_statistics(cells_by_field, f"{path.name}:{line_number}")
        latest_year, latest_values_by_statistic = latest_row_by_zip_code.setdefault(
            zip_code, (year, row_values_by_statistic)
        )
        if year > latest_year:
            latest_row_by_zip_code[zip_code] = year, row_values_by_statistic
        elif year == latest_year and row_values_by_statistic != latest_values_by_statistic:
            raise UserError(
                f"{path.name}:{line_number}: ZIP code {zip_code:05} has conflicting rows. "
                "Remove the duplicate row."
            )
    values_by_statistic: dict[str, dict[int, float]] = {}
    for zip_code, (_, row_values_by_statistic) in sorted(latest_row_by_zip_code.items()):
        for name, value in row_values_by_statistic.items():
            values_by_statistic.setdefault(name, {})[zip_code] = value
    if not values_by_statistic:
        raise UserError(
            f"{path.name} has no statistics by ZIP code. "
            "Export the table with ZCTA as the geography."
        )
    return values_by_statistic


def _match_header_columns(
    cells: list[str], include_racial_composition: bool = False
) -> dict[str, int]:
    index_by_field: dict[str, int] = {}
    for index, cell in enumerate(cells):
        normalized_name = re.sub(r"[^a-z0-9]", "", cell.casefold())
        for name, pattern in _HEADER_PATTERN_BY_FIELD.items():
            if re.fullmatch(pattern, normalized_name) and (
                include_racial_composition or name != RACIAL_COMPOSITION_FIELD
            ):
                index_by_field.setdefault(name, index)
    return index_by_field


def _parse_percentages(cells_by_field: dict[str, str], location: str) -> dict[str, float]:
    values_by_statistic = {}
    for name, text in cells_by_field.items():
        if _MISSING_VALUE_PATTERN.fullmatch(text):
            continue
        match = _PERCENTAGE_PATTERN.fullmatch(text)
        if not match or (value := float(match[1].replace(",", "."))) > 100:
            raise UserError(f"{location}: {name} must be a percentage from 0 to 100, or blank.")
        values_by_statistic[name] = value
    return values_by_statistic


def _parse_numeric_cells(cells_by_field: dict[str, str], _location: str) -> dict[str, float]:
    values_by_statistic = {}
    for name, text in cells_by_field.items():
        if not _MISSING_VALUE_PATTERN.fullmatch(text):
            with suppress(ValueError):  # a text column
                # The Census Bureau top-codes incomes, as in 250,000+.
                values_by_statistic[name] = parse_number(text.rstrip("+-"))
    return values_by_statistic
