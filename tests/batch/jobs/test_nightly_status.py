import pytest

from batch.jobs.backups import find_latest_backup
from batch.jobs.nightly import run_nightly_job
from schemas.errors import UserError
from tests.support.events import make_event
from tests.support.metric_samples import get_metric_value


def test_failed_nightly_run_still_writes_backup(harness):
    with pytest.raises(UserError, match="no calls"):
        run_nightly_job(harness.db)
    timestamps = harness.db.process_status.get_nightly_times()
    assert timestamps["failure"] > timestamps["start"] > timestamps["success"] == 0
    assert find_latest_backup(harness.db.settings)
    assert get_metric_value(harness, "backup_timestamp_seconds") > timestamps["start"]


def test_backup_failure_marks_nightly_run_failed(harness, tmp_path):
    harness.send_events(make_event(1))
    run_nightly_job(harness.db)
    assert harness.db.process_status.get_nightly_times()["failure"] == 0
    (tmp_path / "file").touch()
    harness.reopen_database(backup={"folder": tmp_path / "file"})
    with pytest.raises(FileExistsError):
        run_nightly_job(harness.db)
    timestamps = harness.db.process_status.get_nightly_times()
    assert timestamps["failure"] > timestamps["start"] > timestamps["success"] > 0
