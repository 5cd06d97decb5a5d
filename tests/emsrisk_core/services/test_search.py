import pytest

from emsrisk_core.services.duplicates import merge_patients
from emsrisk_core.services.search import search_patients, update_search_index
from tests.support.events import make_call_events, make_event

JOSE_IDENTITY = {"first_name": "José", "last_name": "O'Neil-Vega", "birth_date": "1950-03-04"}
ANNA_IDENTITY = {"first_name": "Anna", "last_name": "Vega", "birth_date": "1961-07-08"}


def search_patient_ids(harness, query, limit=10):
    ids_by_pseudonym = {
        harness.db.keyring.derive_pseudonym(f"id:p{number}"): f"P{number}" for number in range(1, 5)
    }
    return [ids_by_pseudonym[patient] for patient in search_patients(harness.db, query, limit)]


@pytest.fixture
def seeded_harness(harness):
    harness.send_events(
        *make_call_events("P1", [0], **JOSE_IDENTITY),
        *make_call_events("P2", [1, 2], **ANNA_IDENTITY),
    )
    return harness


def test_search_matches_name_and_birth_date_variants(seeded_harness):
    queries = [
        "p1",
        "jose oneil vega",
        "O\u2019NEIL-VEGA, José",
        "oneilvega",
        "jos one",
        "J. Oneil",
    ]
    for query in [*queries, "vega 3/4/1950", "1950-03-04"]:
        assert search_patient_ids(seeded_harness, query) == ["P1"], query
    for query in ["", " ", "anna oneil", "vega 1950-03-05", "vega 13/45/1950", "%'; --", "P9"]:
        assert search_patient_ids(seeded_harness, query) == [], query


def test_results_are_sorted_by_call_count(seeded_harness):
    assert search_patient_ids(seeded_harness, "vega") == ["P2", "P1"]
    assert search_patient_ids(seeded_harness, "vega", 1) == ["P2"]
    seeded_harness.send_events(*make_call_events("P1", [3, 4]))
    assert search_patient_ids(seeded_harness, "vega") == ["P1", "P2"]


def test_index_reflects_correction_and_merge(seeded_harness):
    for name, hour in (("Original", 10), ("Corrected", 11)):
        updated_at = f"2025-03-02T{hour}:00:00Z"
        seeded_harness.send_events(
            make_event("c", "P3", record_id="r", updated_at=updated_at, last_name=name)
        )
        assert search_patient_ids(seeded_harness, name) == ["P3"]
    assert search_patient_ids(seeded_harness, "original") == []
    merge_patients(
        seeded_harness.db,
        "test",
        seeded_harness.get_profile("P1").patient,
        seeded_harness.get_profile("P2").patient,
    )
    assert (
        search_patient_ids(seeded_harness, "jose")
        == search_patient_ids(seeded_harness, "P1")
        == search_patient_ids(seeded_harness, "vega")
        == ["P2"]
    )


def test_index_is_rebuilt_after_file_loss_or_redis_reset(seeded_harness):
    update_search_index(seeded_harness.db)
    (seeded_harness.db.settings.home / "search.db").unlink()
    assert search_patient_ids(seeded_harness, "anna") == ["P2"]
    seeded_harness.reset_store()
    seeded_harness.send_events(*make_call_events("P2", [1], **JOSE_IDENTITY))
    assert search_patient_ids(seeded_harness, "anna") == []
    assert search_patient_ids(seeded_harness, "jose") == ["P2"]


def test_large_backlog_is_not_indexed_during_query(seeded_harness):
    assert search_patient_ids(seeded_harness, "anna") == ["P2"]
    seeded_harness.send_events(
        *(make_event(number, f"M{number}", last_name="Backlog") for number in range(400))
    )
    assert search_patients(seeded_harness.db, "backlog", 500) == []
    update_search_index(seeded_harness.db)
    assert len(search_patients(seeded_harness.db, "backlog", 500)) == 400
