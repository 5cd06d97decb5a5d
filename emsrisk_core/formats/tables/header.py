"""Finds the header row of a table, which can follow title and comment rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import inf

type HeaderScore = tuple[float, float]  # compared lexicographically
type LocatedRow[Location] = tuple[Location, list[str]]

HEADER_SEARCH_ROW_COUNT = 30
MIN_HEADER_SCORE: HeaderScore = (0, 0)
MAX_HEADER_SCORE: HeaderScore = (inf, inf)


def find_header_row[Location](
    rows: Iterable[LocatedRow[Location]],
    score_row: Callable[[list[str]], HeaderScore | None],
    max_row_count: int = HEADER_SEARCH_ROW_COUNT,
) -> tuple[LocatedRow[Location] | None, Iterator[LocatedRow[Location]]]:
    """Return the first row with the highest score, and an iterator over the rows after it.

    The search ends after `max_row_count` rows, at a row with MAX_HEADER_SCORE, or at a data row,
    for which `score_row` returns None. If no row scores above MIN_HEADER_SCORE, the result is
    None and all rows.
    """
    row_iterator = iter(rows)
    header_row = None
    best_score = MIN_HEADER_SCORE
    rows_after_header = []
    for row in islice(row_iterator, max_row_count):
        rows_after_header.append(row)
        score = score_row(row[1])
        if score is not None and score > best_score:
            header_row, best_score = row, score
            rows_after_header.clear()
        if score in (None, MAX_HEADER_SCORE):
            break
    return header_row, chain(rows_after_header, row_iterator)


def find_matching_header[Location](
    rows: Iterable[LocatedRow[Location]], is_header: Callable[[list[str]], bool]
) -> tuple[list[str], Iterator[LocatedRow[Location]]]:
    """Return the cells of the first row that satisfies `is_header`, or [], and the later rows."""
    header_row, data_rows = find_header_row(
        rows, lambda cells: MAX_HEADER_SCORE if is_header(cells) else MIN_HEADER_SCORE
    )
    return header_row[1] if header_row else [], data_rows
