"""Every released storage format must open. Add a fixture per format, and never regenerate one."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from emsrisk.runtime.recovery import restore_database
from emsrisk_core.services.casework import list_case_history
from emsrisk_core.services.profile import load_profile
from emsrisk_core.services.search import search_patients
from emsrisk_core.storage.format_version import FORMAT_VERSION
from schemas.cases import CaseStatus
from schemas.settings.root import Settings
from tests.support.encounters import ADA_IDENTITY, make_encounter
from tests.support.events import make_call_events

FORMAT_FIXTURES_DIRECTORY = Path(__file__).parents[2] / "formats"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_format_is_readable_and_writable(harness, redis_url, tmp_path, version):
    """The backup contains synthetic patients, with Redis values and the journal as stored."""
    (home := tmp_path / "restored").mkdir()
    shutil.copy(FORMAT_FIXTURES_DIRECTORY / str(version) / "secret.key", home)
    harness.db.redis.flushall()
    restore_database(
        Settings(home=home, redis_url=redis_url),
        FORMAT_FIXTURES_DIRECTORY / str(version) / "backup",
        replace=False,
    )
    harness.reopen_database(home=home)

    profile = harness.get_profile("P1")
    assert profile.calls_total == 6
    assert profile.case_status == CaseStatus.ENROLLED
    assert profile.zip_code == "27405"
    assert (profile.hospital["emergency_365d"], profile.hospital["chronic_conditions"]) == (1, 1)
    assert 0 < profile.risk < 1
    assert [score.outcome for score in profile.outcomes] == ["emergency_6m"]
    assert load_profile(harness.db, "Ada Quill", date(1950, 6, 1)) == profile
    assert search_patients(harness.db, "quill", 5) == [profile.patient]
    assert "a note" in [
        getattr(entry.decision, "text", "")
        for entry in list_case_history(harness.db, profile.patient)
    ]
    assert harness.db.users.authenticate_user("kim", "a long password")
    assert [alert.kind for alert in harness.get_alerts()] == ["referral"]

    harness.send_events(
        *(call | ADA_IDENTITY for call in make_call_events("P1", range(7))),
        make_encounter("E1", 2),
        *make_call_events("erased", [9]),
    )
    assert harness.get_visit_counts() == [7]
    assert harness.get_profile("P1").hospital["emergency_365d"] == 1
