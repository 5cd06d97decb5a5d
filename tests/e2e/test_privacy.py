"""Sensitive values from every input path must be readable only through audited access."""

import json
import subprocess
from getpass import getuser
from pathlib import Path

import httpx
import polars as pl

from emsrisk.runtime.discovery import connect_database
from emsrisk_core.services.casework import update_case
from emsrisk_core.services.privacy import resolve_patient
from emsrisk_core.services.search import search_patients
from emsrisk_core.storage.catalogue import RedisKey
from schemas.settings.root import Settings
from tests.support.cli_runner import CliRunner
from tests.support.events import make_event, write_events_csv
from tests.support.polling import wait_until

SENSITIVE_FIELDS = {
    "first_name": "Zebulon",
    "last_name": "Quillfeather",
    "birth_date": "1947-11-23",
    "address": "9 Marrowgate Row",
    "phone": "336-555-0177",
    "chief_complaint": "fell over the harpsichord",
}
PATIENT_ID = "MRN-77120934"
CASE_NOTE = "Keeps a tame cormorant"
SENSITIVE_VALUES = [PATIENT_ID, "1947-11-23", "Zebulon", "Quillfeather", "Marrowgate", "555-0177"]
SENSITIVE_VALUES += ["harpsichord", "cormorant"]


def find_sensitive_values(content):
    content = content.encode() if isinstance(content, str) else content
    return [text for text in SENSITIVE_VALUES if text.lower().encode() in content.lower()]


def read_decompressed_file(path):
    """Decode Parquet files, because compression would hide plaintext values from the search."""
    return pl.read_parquet(path).write_csv() if path.suffix == ".parquet" else path.read_bytes()


def read_home_files(home):
    return {path: read_decompressed_file(path) for path in Path(home).rglob("*") if path.is_file()}


def test_sensitive_values_are_never_stored_or_logged_in_plaintext(
    tmp_path, kafka_address, county_csv
):
    cli = CliRunner(tmp_path / "home")
    log_path = tmp_path / "up.log"
    updated_at = "2025-06-01T10:00:00Z"
    valid_events = [
        make_event(f"z{index}", PATIENT_ID, index, **SENSITIVE_FIELDS) for index in range(16)
    ]
    invalid_events = [
        make_event("b1", PATIENT_ID, dispatched_at="Quillfeather", **SENSITIVE_FIELDS),
        make_event("b2", PATIENT_ID, age="Zebulon"),
    ]
    truncated_payload = json.dumps(
        make_event("b3", PATIENT_ID, updated_at=updated_at, **SENSITIVE_FIELDS)
    ).encode()[:-1]
    calls_path = write_events_csv(tmp_path / "calls.csv", [*valid_events[:3], invalid_events[0]])
    options = {"stdout": (log_file := log_path.open("w")), "stderr": subprocess.STDOUT}
    with log_file, cli.start_command("up", "--kafka", kafka_address, **options):
        wait_until(lambda: "ready" in log_path.read_text())
        status = cli.run_json_command("status")
        cli.kafka_address = status["kafka"]
        db = connect_database(Settings(home=cli.home))
        db.redis.config_set("rdbcompression", "no")
        processes = [cli.run_command("import", calls_path), cli.run_command("send", calls_path)]
        cli.produce_events([*valid_events, *invalid_events, truncated_payload])
        cli.wait_for_zero_lag()
        patient = resolve_patient(db, PATIENT_ID)
        update_case(db, "kim", patient, None, lambda case: case, CASE_NOTE)
        assert search_patients(db, "quillfeather", 5) == [patient]
        processes += [cli.run_command("import", county_csv[0]), cli.run_command("nightly")]
        processes += [cli.run_command(name, "--json") for name in ("alerts", "rejected", "models")]
        processes += [
            cli.run_command("rejected", "--out", output_path := tmp_path / "dead_letters.jsonl")
        ]
        db.redis.save()

        content_by_source = {
            process.args[1] + str(index): process.stdout + process.stderr
            for index, process in enumerate(processes)
        }
        content_by_source["metrics"] = httpx.get(status["url"] + "/metrics").text
        content_by_source |= {
            topic: repr(cli.consume_topic(topic)) for topic in ("alerts", "rejected")
        }
        content_by_source |= read_home_files(cli.home)
        assert patient in content_by_source["alerts"]
        assert "invalid" in content_by_source["rejected"]
        assert json.loads(processes[-2].stdout), "no model was trained"
        source_names = {Path(source).name for source in content_by_source}
        assert source_names >= {
            "dump.rdb",
            "journal.db",
            "search.db",
            "visits.parquet",
            "scores.parquet",
        }
        assert {
            source: leaked_values
            for source, content in content_by_source.items()
            if (leaked_values := find_sensitive_values(content))
        } == {}

        # Positive control: the search detects values that are stored in plaintext.
        assert find_sensitive_values(output_path.read_bytes()) == SENSITIVE_VALUES[:-1]
        actions = [entry["action"] for entry in cli.run_json_command("audit", PATIENT_ID)]
        assert actions == ["exported set-aside events"]
        db.redis.set("control", CASE_NOTE)
        db.redis.save()
        leaking_suffixes = {
            path.suffix
            for path, content in read_home_files(cli.home).items()
            if find_sensitive_values(content)
        }
        assert leaking_suffixes == {".rdb", ".aof"}

        def is_record_in_aof():
            return any(ciphertext in path.read_bytes() for path in cli.home.rglob("*.aof.*"))

        ciphertext = db.redis.hget(RedisKey.INCIDENTS, db.keyring.derive_incident_key("z9"))
        assert is_record_in_aof()
        cli.run_command("opt-out", PATIENT_ID)
        cli.run_command("opt-out", PATIENT_ID, "--undo")
        cli.run_command("erase", PATIENT_ID, "--yes")
        assert cli.run_json_command("audit", "--user", getuser())[0]["action"] == "erased"
        assert not is_record_in_aof()
        assert cli.run_json_command("rejected") == []
        cli.run_command("patient", PATIENT_ID, expect_success=False)
    assert find_sensitive_values(log_path.read_text()) == []
