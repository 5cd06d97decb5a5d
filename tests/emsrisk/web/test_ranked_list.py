import csv
import re

import pytest

from batch.backtest.shortlist import build_shortlist
from batch.datasets.file_source import FileSource
from batch.training.config import TrainingConfig
from emsrisk.web.ranked_list import list_top_patients
from emsrisk.web.routes.worklist import TOP_PATIENTS_PER_LANE
from emsrisk_core.storage.redis.histories import HistoryRepository
from schemas.alerts import Lane
from tests.support.events import make_call_events, write_events_csv
from tests.support.web_client import WebClient, serve_web_app

# Patient counts by call count. Without a model, equal call counts give equal scores, so ties
# span the cutoffs of the weekly list (8), the lane pages (20, 40) and the export (44).
PATIENT_COUNT_BY_CALL_COUNT = {4: 12, 3: 18, 2: 20}


@pytest.fixture
def calls_path(harness, tmp_path):
    events = []
    for call_count, patient_count in PATIENT_COUNT_BY_CALL_COUNT.items():
        for index in range(patient_count):
            days = [*range(call_count - 1), 5 + index / 4]
            events += make_call_events(f"P{call_count}x{index}", days)
    path = write_events_csv(tmp_path / "calls.csv", events)
    harness.import_file(path)
    return path


def list_linked_patients(response):
    return list(dict.fromkeys(re.findall(r'href="/patients/(\w+)', response.text)))


def test_worklist_order_matches_rank_command(harness, calls_path):
    files = FileSource([calls_path]).load_files(harness.db.settings)
    rows = build_shortlist(files, TrainingConfig(), limit=100).rows_by_lane[Lane.RISING]
    expected_ids = [row["patient_id"] for row in rows]
    assert expected_ids[:2] == ["P4x11", "P4x10"]
    expected_patients = [harness.get_profile(patient_id).patient for patient_id in expected_ids]
    with serve_web_app(harness.db) as url:
        client = WebClient(harness.db, url, "supervisor")
        weekly_patients = list_linked_patients(client.get("/"))
        pages = [client.get(f"/lanes/rising?page={page}") for page in (1, 2, 3, 4)]
        exported_rows = csv.DictReader(client.get("/export.csv").text.splitlines())
    assert weekly_patients == expected_patients[:TOP_PATIENTS_PER_LANE]
    assert [*list_linked_patients(page) for page in pages] == expected_patients
    assert [row["patient_id"] for row in exported_rows] == expected_ids[:44]


@pytest.mark.usefixtures("calls_path")
def test_page_reads_only_histories_of_its_tied_scores(harness, monkeypatch):
    read_counts = []
    read_calls = HistoryRepository.read_calls

    def record_read_count(repository, patients):
        read_counts.append(len(patients))
        return read_calls(repository, patients)

    monkeypatch.setattr(HistoryRepository, "read_calls", record_read_count)
    assert len(list_top_patients(harness.db, Lane.RISING, 4, offset=14)) == 4
    assert read_counts == [PATIENT_COUNT_BY_CALL_COUNT[3]]
