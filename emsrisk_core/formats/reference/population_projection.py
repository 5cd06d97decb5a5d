"""Reader of population projections by age band and year."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from unicodedata import normalize

from emsrisk_core.formats.tables.cells import MalformedRow, NumberedRows
from emsrisk_core.formats.tables.header import find_matching_header
from emsrisk_core.formats.tables.readers import read_table_rows
from schemas.errors import UserError

MAX_ROW_COUNT = 50_000  # 100 single-year ages for 100 years need 10,000 rows
MAX_AGE_YEARS = 150  # upper bound of an open band such as 85+
MIN_FINAL_BAND_END_AGE_YEARS = 99  # a final band that reaches this age includes all older ages

type AgeBand = tuple[int, int]  # minimum and maximum age
type ProjectionEntry = tuple[int, str, str, str]  # line number; year, band and population text
type RowSplitter = Callable[[list[str]], list[tuple[str, str, str]]]

_HEADER_PATTERN_BY_FIELD = {
    "year": r"(projection|calendar)?(year|yr)",
    "age": r"ages?(band|group|range|grp|cohort)?",
    "population": r"(projected|total)?(population|pop|people|persons|residents)|count|value|total",
}
_YEAR_PATTERN = re.compile(r"\D*(?:1,? )?((?:19|20|21)\d\d)(?:[.,]0+)?\D*")  # or "July 1, 2030"
_AGE_BAND_PATTERN = re.compile(
    r"(?:ages?d? ?)?(?:(?:under|less than|<) ?(?P<under>\d{1,3})|(?P<low>\d{1,3})(?:[.,]0+)?"
    r"(?: ?(?:[-\u2010-\u2015\u2212]|to|and)? ?(?<!\d)(?P<high>\d{1,3}))?)(?: ?(?:years?|yrs?))?"
    r"(?P<open> ?(?:\+|plus|(?:and|or|&) (?:over|older|up|above)))?(?: years?)?"
)
_GROUPED_NUMBER_PATTERN = re.compile(r"\d{1,3}([, '\u2019])\d{3}(\1\d{3})*(\.\d+)?")
# 12.345 is rejected: the dot could be a decimal point or a thousands separator.
_UNGROUPED_NUMBER_PATTERN = re.compile(r"(?!\d{1,3}\.\d{3}$)\d{1,10}([.,]\d+)?(e\+?0?\d)?")


def read_population_projection(path: Path) -> dict[int, dict[int, float]]:
    """Return the population by each band's minimum age, then by year. The bands cover all ages."""
    population_by_band: dict[AgeBand, dict[int, float]] = {}
    entries = _iter_entries(_read_normalized_rows(path), path.name)
    for line_number, year_text, band_text, population_text in entries:
        year_match = _YEAR_PATTERN.fullmatch(year_text)
        band = _parse_age_band(band_text)
        if not band or not (year_match or population_text):
            continue  # a total, a note or a second header
        location = f"{path.name}:{line_number}"
        if not year_match:
            raise UserError(
                f"{location}: the year is missing. Specify a four-digit year, such as 2030."
            )
        population = _parse_population(population_text, location)
        population_by_year = population_by_band.setdefault(band, {})
        if population_by_year.setdefault(int(year_match[1]), population) != population:
            raise UserError(
                f"{location}: the band with minimum age {band[0]} has conflicting values for "
                f"{year_match[1]}. Filter the table to one county's totals for both sexes."
            )
    bands = _remove_subtotal_bands(sorted(population_by_band), path.name)
    years = {year for band in bands for year in population_by_band[band]}
    for band in bands:
        if missing_years := years - population_by_band[band].keys():
            raise UserError(
                f"{path.name}: the band with minimum age {band[0]} has no value for "
                f"{min(missing_years)}. Add a population for each band and year."
            )
    return {band[0]: population_by_band[band] for band in bands}


def _read_normalized_rows(path: Path) -> NumberedRows:
    for line_number, cells in read_table_rows(path):
        if line_number > MAX_ROW_COUNT:
            raise UserError(
                f"{path.name} exceeds the limit of {MAX_ROW_COUNT:,} rows. Filter it by county."
            )
        if isinstance(cells, MalformedRow):
            raise UserError(f"{path.name}:{line_number}: {cells.reason}.")
        texts = (normalize("NFKC", cell).casefold().replace("_", " ") for cell in cells)
        yield line_number, [" ".join(text.split()) for text in texts]


def _iter_entries(rows: NumberedRows, file_name: str) -> Iterator[ProjectionEntry]:
    header, data_rows = find_matching_header(rows, lambda cells: bool(_build_row_splitter(cells)))
    if not (split_row := _build_row_splitter(header)):
        raise UserError(
            f"{file_name} is not a population projection in a supported layout. It requires the "
            "columns year, age and population; or age and one column per year; or year and one "
            "column per age band."
        )
    for line_number, cells in data_rows:
        for texts in split_row(cells + [""] * len(header)):
            yield line_number, *texts


def _build_row_splitter(header: list[str]) -> RowSplitter | None:
    """Return a function that splits a row into (year, band, population) texts.

    The table can be long, or wide with year or age band columns. Return None if `header` matches
    none of these layouts.
    """
    year_index, age_index, population_index = (
        _find_column_index(header, pattern) for pattern in _HEADER_PATTERN_BY_FIELD.values()
    )
    year_indexes = [index for index, cell in enumerate(header) if _YEAR_PATTERN.fullmatch(cell)]
    band_indexes = [index for index, cell in enumerate(header) if _parse_age_band(cell)]
    if year_index is not None and age_index is not None and population_index is not None:
        return lambda row: [(row[year_index], row[age_index], row[population_index])]
    if age_index is not None and len(year_indexes) > 1:
        return lambda row: [(header[index], row[age_index], row[index]) for index in year_indexes]
    if year_index is not None and len(band_indexes) > 1:
        return lambda row: (
            [(row[year_index], header[index], row[index]) for index in band_indexes]
            if _YEAR_PATTERN.fullmatch(row[year_index]) or row[band_indexes[0]].isdigit()
            else []
        )
    return None


def _find_column_index(header: list[str], pattern: str) -> int | None:
    normalized_names = (re.sub(r"[^a-z0-9]", "", cell) for cell in header)
    return next(
        (index for index, text in enumerate(normalized_names) if re.fullmatch(pattern, text)), None
    )


def _parse_age_band(text: str) -> AgeBand | None:
    if not (match := _AGE_BAND_PATTERN.fullmatch(text)):
        return None
    if match["under"]:
        return 0, int(match["under"]) - 1
    return int(match["low"]), MAX_AGE_YEARS if match["open"] else int(match["high"] or match["low"])


def _parse_population(text: str, location: str) -> float:
    if grouped_match := _GROUPED_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(grouped_match[1], "")
    elif not _UNGROUPED_NUMBER_PATTERN.fullmatch(text):
        raise UserError(
            f"{location}: a population is blank or ambiguous. "
            "Specify an integer without separators, such as 12345."
        )
    if not (population := float(text.replace(",", "."))):
        raise UserError(f"{location}: a population is 0. Merge that age band with the next.")
    return population


def _remove_subtotal_bands(bands: list[AgeBand], file_name: str) -> list[AgeBand]:
    """Remove bands that contain another, such as 65+ with 65-84, and check the age coverage."""
    leaf_bands = [
        band
        for band in bands
        if not any(
            inner_band != band and band[0] <= inner_band[0] and inner_band[1] <= band[1]
            for inner_band in bands
        )
    ]
    next_age = 0
    for min_age, max_age in leaf_bands:
        if min_age != next_age:
            break
        next_age = max_age + 1
    else:
        if next_age > MIN_FINAL_BAND_END_AGE_YEARS:
            return leaf_bands
    raise UserError(
        f"{file_name}: the age bands have a gap or overlap at age {next_age}. Cover each age once, "
        "as in 0-17, 18-64 and 65+. A spreadsheet may have converted a band such as 5-9 to a date."
    )
