from datetime import date, datetime

import pytest

from emsrisk_core.formats.reference.patient_lists import DEATH_DATE_ALIASES, read_patient_list
from schemas.errors import UserError


def parse_death_list_csv(tmp_path, text, *options):
    (path := tmp_path / "list.csv").write_text(text)
    return read_patient_list(path, DEATH_DATE_ALIASES, *options)


@pytest.mark.parametrize(
    "text",
    [
        'County deaths\n\nDecedent Name,DOB,Date of Death\n"Quill, Al B",2/3/50,4/5/2025\n',
        "\n\nFIRST NAME;Surname;birth_date;DOD\nAl;Quill;1950-02-03;5 Apr 2025\n",
    ],
)
def test_name_is_parsed_from_one_or_two_columns(tmp_path, text):
    (row,) = parse_death_list_csv(tmp_path, text)
    assert (row.first_name, row.last_name, row.birth_date) == ("Al", "Quill", date(1950, 2, 3))
    assert (row.position, row.dates) == ("list.csv:4", {"died_on": datetime(2025, 4, 5)})


def test_single_id_column_is_parsed(tmp_path):
    rows = parse_death_list_csv(tmp_path, "Deaths\nMRN\n40123\nP2\n")
    assert [row.patient_id for row in rows] == ["40123", "P2"]


def test_mapping_is_applied_and_invalid_date_is_reported(tmp_path):
    text = "who,when,Status\nP1,13/04/2025,Closed\nP2,invalid,\n"
    valid_row, invalid_date_row = parse_death_list_csv(
        tmp_path, text, ["patient_id=who", "died_on=when"], True
    )
    assert (valid_row.dates, valid_row.status) == ({"died_on": datetime(2025, 4, 13)}, "Closed")
    assert (invalid_date_row.patient_id, invalid_date_row.problems) == (
        "P2",
        ["died_on could not be read"],
    )


def test_month_first_date_with_day_first_option_is_rejected(tmp_path):
    with pytest.raises(UserError, match="Leave out --day-first"):
        parse_death_list_csv(tmp_path, "MRN,DOD\nP1,04/13/2025\n", [], True)


@pytest.mark.parametrize(
    ("text", "mapping", "message"),
    [
        ("", [], "is empty"),
        ("ID,when\n1,4/5/2025\n", [], "--map patient_id=COLUMN"),
        ("MRN,DOD\nP1,13/04/2025\n", [], "list.csv:2.*Add --day-first"),
        ("MRN,DOD\nP1,\n", ["died_on=when"], "does not match any column"),
        ("MRN,DOD\nP1,\n", ["unknown_field=DOD"], "FIELD one of"),
    ],
)
def test_invalid_list_raises_user_error(tmp_path, text, mapping, message):
    with pytest.raises(UserError, match=message):
        parse_death_list_csv(tmp_path, text, mapping)
