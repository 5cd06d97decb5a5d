import weakref

import numpy as np
import pytest

from batch.datasets.file_source import FileSource
from batch.datasets.snapshot import load_snapshot
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from schemas.cases import Case
from schemas.settings.root import Settings
from tests.support.events import EASTERN_TIMEZONE, make_call_events, write_events_csv


@pytest.fixture
def calls_path(tmp_path):
    events = [*make_call_events("P1", [0, 2]), *make_call_events("P2", [1])]
    return write_events_csv(tmp_path / "calls.csv", events)


def load_files(path):
    return FileSource([path]).load_files(Settings(timezone=EASTERN_TIMEZONE))


def list_visits(dataset):
    """Return the timestamp and source patient id of each visit, oldest first."""
    timestamps = dataset.histories.timestamps.tolist()
    records = dataset.load_records(np.arange(len(timestamps)))
    return sorted(zip(timestamps, (record.patient_id for record in records), strict=True))


def test_files_and_database_produce_equivalent_datasets(harness, calls_path):
    harness.import_file(calls_path)
    snapshot = load_snapshot(harness.db, harness.db.metadata.load_state())
    dataset = load_files(calls_path).dataset
    assert list_visits(snapshot) == list_visits(dataset)
    assert snapshot.as_of == dataset.as_of
    assert snapshot.context.timezone == dataset.context.timezone
    assert snapshot.censored_at.tolist() == dataset.censored_at.tolist() == [MAX_TIMESTAMP] * 2


def test_selection_and_truncation_keep_fields_aligned(calls_path):
    dataset = load_files(calls_path).dataset.apply_censoring({0: Case(enrolled_at=5)})
    subset = dataset.select_callers(np.array([1, 0])).truncate_callers(dataset.as_of - 1)
    assert subset.patients == dataset.patients[::-1]
    assert subset.censored_at.tolist() == [MAX_TIMESTAMP, 5]
    assert subset.as_of == dataset.as_of - 1
    assert list_visits(subset) == list_visits(dataset)[:2]


def test_loaded_files_are_freed_without_garbage_collection(calls_path):
    files = load_files(calls_path)
    incidents_reference = weakref.ref(files.incidents)
    del files
    assert incidents_reference() is None
