import csv
from datetime import UTC, date, datetime, timedelta

import pytest

from batch.backtest.shortlist import build_shortlist
from batch.datasets.file_source import FileSource
from batch.datasets.loaded_files import require_patients
from batch.training.config import TrainingConfig
from schemas.alerts import Lane
from schemas.errors import UserError
from schemas.patients import PatientListRow
from schemas.settings.root import Settings

END_TIME = datetime(2025, 6, 30, 12, tzinfo=UTC)


def build_visit_rows(patient_id, days_ago, **fields):
    timestamps = (END_TIME - timedelta(days) for days in days_ago)
    return [
        {"incident_id": f"{patient_id}-{timestamp:%F}", "dispatched_at": timestamp}
        | {"patient_id": patient_id, **fields}
        for timestamp in timestamps
    ]


CALL_ROWS = [
    *build_visit_rows("TwoCalls", [0, 9]),
    *build_visit_rows("ThreeCalls", [1, 5, 8]),
    *build_visit_rows("SuperUser", range(2, 14)),
]


@pytest.fixture
def file_loader(tmp_path):
    def load_files(rows):
        path = tmp_path / "calls.csv"
        with path.open("w") as file:
            writer = csv.DictWriter(file, {name: None for row in rows for name in row})
            writer.writeheader()
            writer.writerows(rows)
        return FileSource([path]).load_files(Settings(home=tmp_path, timezone="UTC"))

    return load_files


def get_patient_ids_by_lane(shortlist):
    return [[row["patient_id"] for row in shortlist.rows_by_lane[lane]] for lane in Lane]


def test_shortlist_contains_only_eligible_patients(file_loader):
    ineligible_rows = [
        *build_visit_rows("Child", [1, 2, 3, 4], age=9),
        *build_visit_rows("Inactive", [31, 32, 33, 34]),
        *build_visit_rows("Deceased", [1, 2, 3, 4], disposition="Dead at scene"),
    ]
    shortlist = build_shortlist(file_loader(CALL_ROWS + ineligible_rows), TrainingConfig())
    assert get_patient_ids_by_lane(shortlist) == [["ThreeCalls", "TwoCalls"], ["SuperUser"]]


def test_enrolled_client_does_not_count_toward_limit(file_loader):
    roster = [PatientListRow(patient_id="threecalls")]
    shortlist = build_shortlist(file_loader(CALL_ROWS), TrainingConfig(), limit=1, roster=roster)
    assert get_patient_ids_by_lane(shortlist) == [["TwoCalls"], ["SuperUser"]]


def test_outlier_date_is_ignored(file_loader):
    rows = CALL_ROWS + build_visit_rows("TwoCalls", [-300])
    shortlist = build_shortlist(file_loader(rows), TrainingConfig())
    assert get_patient_ids_by_lane(shortlist) == [["ThreeCalls", "TwoCalls"], ["SuperUser"]]
    assert (shortlist.as_of, shortlist.outlier_visit_count) == (END_TIME, 1)
    assert shortlist.rows_by_lane[Lane.RISING][1]["last_call"] == END_TIME.date()


def test_row_has_latest_details_and_omits_empty_columns(file_loader):
    identity_fields = {"first_name": "Ann", "last_name": "Lee", "birth_date": "1950-02-03"}
    rows = [
        *build_visit_rows("007", [9], address="1 Old Rd", phone="555-0100", **identity_fields),
        *build_visit_rows("unknown", [0], address="2 New St", **identity_fields),
    ]
    shortlist = build_shortlist(file_loader(rows), TrainingConfig())
    (row,) = shortlist.rows_by_lane[Lane.RISING]
    expected_values = [
        "007",
        "Ann Lee",
        date(1950, 2, 3),
        75,
        "2 New St",
        "555-0100",
        END_TIME.date(),
    ]
    assert [row[name] for name in shortlist.columns[2:9]] == expected_values


def test_dataset_without_identities_raises_user_error(file_loader):
    files = file_loader(build_visit_rows("", [1, 2]))
    with pytest.raises(UserError, match="--map patient_id="):
        require_patients(files)


def test_former_client_is_listed_as_established_only_after_call_increase(file_loader):
    def build_discharge_row(patient_id, days_ago):
        dates = {"discharged_on": END_TIME - timedelta(days_ago)}
        return PatientListRow(patient_id=patient_id, dates=dates)

    roster = [
        build_discharge_row("ThreeCalls", 20),
        build_discharge_row("SuperUser", 3),
        PatientListRow(position="r:4", patient_id="X"),
    ]
    shortlist = build_shortlist(file_loader(CALL_ROWS), TrainingConfig(), roster=roster)
    assert get_patient_ids_by_lane(shortlist) == [["TwoCalls"], ["ThreeCalls"]]
    assert shortlist.matched_roster.unmatched_locations == ["r:4"]


def test_roster_name_matches_patient_with_id(file_loader):
    identity_fields = {"first_name": "Ann", "last_name": "Lee", "birth_date": "1950-02-03"}
    shortlist = build_shortlist(
        file_loader(build_visit_rows("007", [0, 1], **identity_fields)),
        TrainingConfig(),
        roster=[PatientListRow(**identity_fields)],
    )
    assert get_patient_ids_by_lane(shortlist) == [[], []]
