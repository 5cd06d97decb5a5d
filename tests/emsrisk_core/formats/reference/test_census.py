import pytest

from emsrisk_core.formats.reference.census import read_census_table
from schemas.errors import UserError


def parse_census_csv(tmp_path, text, **options):
    (tmp_path / "areas.csv").write_text(text)
    return read_census_table(tmp_path / "areas.csv", **options)


def test_racial_composition_is_read_only_if_requested(tmp_path):
    text = "ZIP Code;zcta_pct_black;zcta_pct_hh_poverty\n27401;60;28,5%\n27402;5;-\n"
    assert parse_census_csv(tmp_path, text) == {"poverty": {27401: 28.5}}
    values_by_statistic = parse_census_csv(tmp_path, text, include_racial_composition=True)
    assert values_by_statistic["black"] == {27401: 60, 27402: 5}


def test_census_bureau_labels_are_detected(tmp_path):
    label = "Percent below poverty level!!Population for whom poverty status is determined"
    text = (
        f"GEO_ID,M,E\nGeography,Margin of Error!!{label},Estimate!!{label}\n860Z200US02134,2,21\n"
    )
    assert parse_census_csv(tmp_path, text) == {"poverty": {2134: 21}}


def test_latest_year_is_selected(tmp_path):
    text = "ZCTA,year,ovr65P\n27401,2018,9\n27401,2013,7\n"
    assert parse_census_csv(tmp_path, text) == {"over_65": {27401: 9}}


@pytest.mark.parametrize("rows", ["", "27401,4500", "27401,high", "27401,4\n27401,5"])
def test_empty_invalid_or_conflicting_rows_are_rejected(tmp_path, rows):
    with pytest.raises(UserError, match=r"areas\.csv"):
        parse_census_csv(tmp_path, f"zip,poverty\n{rows}\n")
