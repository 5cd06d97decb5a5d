"""The directory watcher and dead letter resubmission, with a real Redis and a simulated clock."""

import gzip
import json
from itertools import count

import pytest

from batch.datasets.file_source import FileSource
from emsrisk.cli.file_loading import send_files
from emsrisk.cli.resubmission import (
    discard_dead_letters,
    export_dead_letters,
    resubmit_corrected_events,
    resubmit_stored_events,
    summarize_dead_letters,
)
from emsrisk.runtime.directory_watcher import DirectoryWatcher
from tests.support.events import make_event

CSV_HEADER = "incident_id,dispatched_at,patient_id\n"
FIRST_ROW = "1,2025-03-01 14:05,PT0440832\n"
SECOND_ROW = "2,2025-03-02 14:05,PT0440832\n"


class WatcherHarness:
    def __init__(self, store_harness, path):
        self.path = path
        self._store_harness = store_harness
        self._poll_times = count(0, 100)
        path.mkdir()
        self.restart_watcher()

    def restart_watcher(self):
        self.watcher = DirectoryWatcher(self._store_harness.db, self.path)

    def write_and_poll(self, content, file_name="calls.csv"):
        content_bytes = content if isinstance(content, bytes) else content.encode()
        (self.path / file_name).write_bytes(content_bytes)
        self.poll_until_stable()

    def poll_until_stable(self):
        for _ in range(2):
            self.watcher.poll_directory(next(self._poll_times))


@pytest.fixture
def watched_directory(harness, tmp_path):
    return WatcherHarness(harness, tmp_path / "exports")


def list_dead_letter_causes(db):
    return [summary.cause for summary in summarize_dead_letters(db)]


def test_watcher_waits_for_settle_interval_and_ignores_temporary_files(harness, watched_directory):
    for file_name in (".a.csv", "~$a.csv", "a.csv.part", "a.TMP"):
        (watched_directory.path / file_name).write_text(CSV_HEADER + SECOND_ROW)
    (watched_directory.path / "a.csv").write_text(CSV_HEADER + FIRST_ROW)
    watched_directory.watcher.poll_directory(0)
    watched_directory.watcher.poll_directory(4)
    assert harness.get_visit_counts() == []
    watched_directory.watcher.poll_directory(5)
    assert harness.get_visit_counts() == [1]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV_HEADER + FIRST_ROW + SECOND_ROW, "utf-8"),
        (CSV_HEADER + FIRST_ROW + SECOND_ROW, "utf-16"),
        (
            "dispatched_at,address,dob,first_name,last_name\r\n"
            '2025-03-01 14:05,"1 Elm\nApt 2",1950-01-12,José,Muñoz\r\n'
            '2025-03-02 14:05,"1 Elm\nApt 2",1950-01-12,José,Muñoz\r\n',
            "utf-8",
        ),
    ],
    ids=["ids", "utf-16", "names"],
)
def test_partial_csv_writes_store_only_complete_records(harness, watched_directory, text, encoding):
    content = text.encode(encoding)
    for byte_count in range(1, len(content) + 1):
        watched_directory.write_and_poll(content[:byte_count])
    assert harness.get_visit_counts() == [2]
    assert list_dead_letter_causes(harness.db) == []


def test_partial_jsonl_writes_without_final_newline_leave_no_dead_letter(
    harness, watched_directory
):
    content = "\n".join(json.dumps(make_event(day, day=day)) for day in (1, 2))
    for byte_count in range(1, len(content) + 1, 7):
        watched_directory.write_and_poll(content[:byte_count], "calls.jsonl")
    watched_directory.write_and_poll(content, "calls.jsonl")
    assert harness.get_visit_counts() == [2]
    assert list_dead_letter_causes(harness.db) == []


def test_unterminated_last_row_requires_manual_resubmission(harness, watched_directory, tmp_path):
    watched_directory.write_and_poll(CSV_HEADER + FIRST_ROW + SECOND_ROW.strip())
    # The next export replaces the file and does not complete the row.
    watched_directory.write_and_poll(CSV_HEADER + FIRST_ROW * 3)
    assert resubmit_stored_events(harness.db).accepted == 0
    assert harness.get_visit_counts() == [1]
    assert list_dead_letter_causes(harness.db) == ["unfinished_row"]

    export_path = tmp_path / "out.jsonl"
    export_dead_letters(harness.db, export_path)
    resubmit_corrected_events(harness.db, export_path)
    assert harness.get_visit_counts() == [2]
    assert list_dead_letter_causes(harness.db) == []


def test_unterminated_row_is_submitted_if_trusted_or_last_column_is_ignored(
    harness, watched_directory
):
    content = CSV_HEADER.strip() + ",truck\n" + FIRST_ROW.strip() + ",M1"
    watched_directory.write_and_poll(content, "a.csv")
    watched_directory.write_and_poll(CSV_HEADER + SECOND_ROW.strip(), "b.csv")
    assert harness.get_visit_counts() == [1]

    harness.reopen_database(watch_trust_last_row=True)
    watched_directory.restart_watcher()
    watched_directory.poll_until_stable()
    assert harness.get_visit_counts() == [2]
    assert list_dead_letter_causes(harness.db) == []


def test_records_are_deduplicated_across_restarts_copies_and_overlaps(harness, watched_directory):
    content = CSV_HEADER + FIRST_ROW + "3,not-a-date,PT1\n"
    watched_directory.write_and_poll(content)
    discard_dead_letters(harness.db, [])
    watched_directory.restart_watcher()
    watched_directory.write_and_poll(content, "copy.csv")
    # Reprocessing either file would have recreated the dead letter.
    assert list_dead_letter_causes(harness.db) == []
    overlapping_content = gzip.compress((CSV_HEADER + FIRST_ROW + SECOND_ROW).encode())
    watched_directory.write_and_poll(overlapping_content, "overlap.csv.gz")
    assert harness.get_visit_counts() == [2]


def test_rejected_file_does_not_block_others_and_is_retried_on_change(harness, watched_directory):
    watched_directory.write_and_poll("Ada Quill,12 Elm St\nBo Reed,9 Oak St\n", "a.csv")
    watched_directory.write_and_poll(CSV_HEADER + FIRST_ROW, "b.csv")
    [dead_letter] = summarize_dead_letters(harness.db)
    assert dead_letter.position == "a.csv"
    assert "Quill" not in dead_letter.reason
    assert harness.get_visit_counts() == [1]

    watched_directory.write_and_poll(CSV_HEADER + SECOND_ROW, "a.csv")
    assert harness.get_visit_counts() == [2]
    assert list_dead_letter_causes(harness.db) == []


def test_resubmission_reuses_parsing_options_and_rejects_misaligned_row(harness, tmp_path):
    input_path = tmp_path / "calls.csv"
    export_path = tmp_path / "out.jsonl"
    rows = ["1,13/03/2025,P1,a", "2,not-a-date,P1,b", "3,14/03/2025,Quill,P1,c"]
    input_path.write_text("\n".join(["incident_id,dispatched_at,Who,Who", *rows]))
    send_files(harness.db, FileSource([input_path], ["patient_id=Who"], day_first=True))
    assert resubmit_stored_events(harness.db).rejected == 2
    export_dead_letters(harness.db, export_path)
    export_path.write_text(export_path.read_text().replace("not-a-date", "15/03/2025"))
    for _ in range(2):
        assert resubmit_corrected_events(harness.db, export_path).accepted == 1
        assert harness.get_visit_counts() == [2]
        assert harness.db.dead_letters.count_dead_letters() == 1


def test_malformed_json_can_be_corrected_and_resubmitted(harness, tmp_path):
    export_path = tmp_path / "out.jsonl"
    harness.send_events(json.dumps(make_event(1)).encode()[:-1])
    export_dead_letters(harness.db, export_path)
    fields = json.loads(export_path.read_text())
    export_path.write_text(json.dumps(fields | {"_text": fields["_text"] + "}"}))
    resubmit_corrected_events(harness.db, export_path)
    assert harness.get_visit_counts() == [1]
    assert harness.db.dead_letters.count_dead_letters() == 0


def test_future_event_is_accepted_later_and_remaining_dead_letter_expires(harness):
    dead_letters = harness.db.dead_letters
    harness.send_events(make_event(1, dispatched_at=int(harness.clock()) + 3 * 86_400), b"{")
    assert resubmit_stored_events(harness.db).accepted == 0

    harness.clock.advance_time(days=29)
    assert dead_letters.delete_expired() == 0
    assert resubmit_stored_events(harness.db).accepted == 1

    harness.clock.advance_time(days=2)
    assert dead_letters.delete_expired() == 1
    assert dead_letters.count_dead_letters() == 0
    assert harness.get_visit_counts() == [1]
