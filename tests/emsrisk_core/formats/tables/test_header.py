import pytest

from emsrisk_core.formats.tables.header import (
    HEADER_SEARCH_ROW_COUNT,
    MAX_HEADER_SCORE,
    MIN_HEADER_SCORE,
    find_header_row,
    find_matching_header,
)

SCORE_BY_CELL = {
    "title": MIN_HEADER_SCORE,
    "low": (0, 1),
    "high": (1, 0),
    "exact": MAX_HEADER_SCORE,
    "data": None,
}


@pytest.mark.parametrize(
    ("cells", "expected_index"),
    [
        (["title", "low", "high", "low", "data"], 2),
        (["high", "high", "data"], 0),
        (["low", "data", "exact"], 0),
        (["high", "exact", "exact"], 1),
        (["title", "data", "high"], None),
        ([], None),
    ],
)
def test_first_highest_score_before_data_is_header(cells, expected_index):
    rows = [(index, [cell]) for index, cell in enumerate(cells)]
    header_row, data_rows = find_header_row(rows, lambda row: SCORE_BY_CELL[row[0]])
    if expected_index is None:
        assert (header_row, list(data_rows)) == (None, rows)
    else:
        assert (header_row, list(data_rows)) == (rows[expected_index], rows[expected_index + 1 :])


def test_search_does_not_read_past_matching_row():
    rows = enumerate([["title"], ["zip"], ["27401"]])
    header, _ = find_matching_header(rows, lambda cells: cells == ["zip"])
    assert (header, next(rows)) == (["zip"], (2, ["27401"]))


@pytest.mark.parametrize(
    ("title_count", "expected"),
    [(HEADER_SEARCH_ROW_COUNT - 1, ["zip"]), (HEADER_SEARCH_ROW_COUNT, [])],
)
def test_search_ends_at_row_limit(title_count, expected):
    rows = enumerate([["title"]] * title_count + [["zip"]])
    header, _ = find_matching_header(rows, lambda cells: cells == ["zip"])
    assert header == expected
