from datetime import UTC, datetime

import pytest

from emsrisk_core.domain.referrals.roster import apply_enrolment_summary, summarize_enrolments
from emsrisk_core.formats.reference.patient_lists import read_roster
from schemas.cases import Case
from schemas.errors import UserError


def parse_utc_timestamp(text):
    return text and int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


CURRENT_TIMESTAMP = parse_utc_timestamp("2025-06-30")


@pytest.fixture
def roster_reader(tmp_path):
    def read_lines(*lines, header="Client ID,Enrollment Date,Discharge Date,Client Status"):
        (path := tmp_path / "roster.csv").write_text("\n".join([header, *lines, ""]))
        return read_roster(path)

    return read_lines


@pytest.mark.parametrize(
    ("lines", "status", "enrolled_on", "discharged_on"),
    [
        (["P1,,,"], "enrolled", "2025-06-30", None),
        (["P1,1/5/2025,3/1/2025,"], "discharged", "2025-01-05", "2025-03-01"),
        (["P1,1/5/2025,9/1/2025,"], "enrolled", "2025-01-05", None),
        (["P1,1/5/2025,1/1/1900,"], "enrolled", "2025-01-05", None),
        (["P1,1/5/2025,ongoing,"], "enrolled", "2025-01-05", None),
        (["P1,1/5/2025,3/1/2024,"], "enrolled", "2025-01-05", None),
        (["P1,1/5/2025,3/1/2025,ACTIVE"], "enrolled", "2025-01-05", None),
        (["P1,5/1/2025,,", "P1,1/5/2024,3/1/2024,"], "enrolled", "2024-01-05", "2024-03-01"),
        (["P1,,,Closed - moved away"], "discharged", "2025-04-01", "2025-04-01"),
        (["P1,1/5/2025,3/1/2025,Closed (deceased)"], "died", "2025-01-05", None),
    ],
)
def test_roster_rows_produce_idempotent_case(
    roster_reader, lines, status, enrolled_on, discharged_on
):
    summary = summarize_enrolments(roster_reader(*lines), UTC, CURRENT_TIMESTAMP)
    case = apply_enrolment_summary(summary, Case(), CURRENT_TIMESTAMP)
    assert (case.status, case.enrolled_at) == (status, parse_utc_timestamp(enrolled_on))
    assert case.discharged_at == parse_utc_timestamp(discharged_on)
    assert apply_enrolment_summary(summary, case, CURRENT_TIMESTAMP + 1_000) == case


def test_unrecognized_status_excludes_row(roster_reader):
    (row,) = roster_reader("P1,,,Wait list")
    assert row.is_excluded
    assert "left out" in row.problems[0]


def test_column_names_may_have_common_prefix(roster_reader):
    header = "Participant Surname,Participant First Name,Participant DOB,Participant Start Date"
    (row,) = roster_reader("Quill,Al,2/3/1950,1/5/2025", header=header)
    assert (row.last_name, row.dates) == ("Quill", {"enrolled_on": datetime(2025, 1, 5)})


def test_roster_over_row_limit_is_rejected(roster_reader):
    with pytest.raises(UserError, match="limit of 20,000 rows"):
        roster_reader(*["P1,,,"] * 20_001)
