import pytest

from emsrisk_core.formats.reference.population_projection import read_population_projection
from schemas.errors import UserError

LONG_FORMAT_CSV = """year,age band,population
2025,0-17,120000
2025,18-64,330000
2025,65+,90000
2035,0-17,121000
2035,18-64,345000
2035,65+,115000
"""
YEAR_COLUMNS_CSV = """County projections
Age group,"July 1, 2025",2035
Total,"540,000","581,000"
Under 18 years,"120,000","121,000"
18 to 64 years,"330,000","345,000"
65 years and over,"90,000","115,000"
Source: the state demographer
"""
AGE_BAND_COLUMNS_CSV = """County;Year;age_0_17;age_18_64;age_65_plus;18+;Total
Guilford;2035;121 000;345 000;115 000;460 000;581 000
Guilford;2025;120 000;330 000;90 000;420 000;540 000
"""
EXPECTED_PROJECTION = {
    0: {2025: 120_000, 2035: 121_000},
    18: {2025: 330_000, 2035: 345_000},
    65: {2025: 90_000, 2035: 115_000},
}


def parse_projection_csv(tmp_path, text):
    path = tmp_path / "projection.csv"
    path.write_text(text)
    return read_population_projection(path)


@pytest.mark.parametrize("text", [LONG_FORMAT_CSV, YEAR_COLUMNS_CSV, AGE_BAND_COLUMNS_CSV])
def test_long_and_wide_layouts_are_equivalent_without_subtotals(tmp_path, text):
    assert parse_projection_csv(tmp_path, text) == EXPECTED_PROJECTION


def test_single_year_ages_are_parsed_as_bands(tmp_path):
    rows = "".join(f"{age},1.0E+01,{age + 1}\n" for age in range(101))
    assert parse_projection_csv(tmp_path, "age,2025,2030\n" + rows)[42] == {2025: 10, 2030: 43}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zip,poverty\n27401,3\n", "not a population projection"),
        (LONG_FORMAT_CSV + "2025,65+,45000\n", ":8: .* age 65 has conflicting values"),
        (LONG_FORMAT_CSV.replace("18-64", "20-64"), "gap or overlap at age 18"),
        (LONG_FORMAT_CSV.replace("65+", "65-84"), "gap or overlap at age 85"),
        (LONG_FORMAT_CSV.replace("2035,65+,115000\n", ""), "age 65 has no value for 2035"),
        (LONG_FORMAT_CSV.replace("90000", "90.000"), ":4: a population is blank or ambiguous"),
        (LONG_FORMAT_CSV.replace("90000", "0"), ":4: a population is 0"),
        (LONG_FORMAT_CSV.replace("2035,65+", ",65+"), ":7: the year is missing"),
    ],
)
def test_invalid_projection_raises_user_error(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        parse_projection_csv(tmp_path, text)
