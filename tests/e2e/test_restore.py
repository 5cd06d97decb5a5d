"""Backup, restore, and recovery after Redis loses data."""

import shutil

import httpx
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from emsrisk.runtime.discovery import connect_database
from emsrisk_core.services.casework import list_case_history, update_case
from emsrisk_core.services.patients import find_patient
from schemas.cases import Case, CaseStatus
from schemas.settings.root import Settings
from stream.http.authentication import load_ingest_token
from tests.support.cli_runner import CliRunner
from tests.support.events import make_call_events, write_events_csv
from tests.support.polling import wait_until


def connect_to_home(cli):
    return connect_database(Settings(home=cli.home))


def read_stored_state(db):
    pseudonyms, histories = db.histories.load_all()
    return pseudonyms, histories.to_packed(), db.cases.load_all()


def set_case_status(db, patient_id, status):
    patient = find_patient(db, patient_id)
    update_case(db, "test", patient, None, lambda _: Case(status=status), "a note")


def test_restore_and_replay_recover_state_without_duplicate_referrals(cli, kafka_address, tmp_path):
    with cli.start_system("--kafka", kafka_address):
        db = connect_to_home(cli)
        cli.run_command(
            "import",
            write_events_csv(tmp_path / "history.csv", make_call_events("imported", range(3))),
        )
        cli.produce_events(
            make_call_events("early", range(6)) + make_call_events("client", range(2))
        )
        cli.wait_for_zero_lag()
        set_case_status(db, "client", CaseStatus.ENROLLED)
        cli.run_command("backup")
        cli.produce_events(
            make_call_events("late", range(7))
            + make_call_events("deceased", range(6))
            + make_call_events("early", [8])
        )
        cli.wait_for_zero_lag()
        set_case_status(db, "deceased", CaseStatus.DIED)
        cli.wait_for_zero_lag()
        expected_state, alerts = read_stored_state(db), cli.consume_topic("alerts")
        assert [alert["kind"] for _, alert in alerts].count("referral") == 3

        db.redis.flushall()
        cli.produce_events(make_call_events("early", [8]))
        assert "emsrisk restore" in cli.run_json_command("status")["alarms"][0]
        headers = {"Authorization": f"Bearer {load_ingest_token(db.settings)}"}
        assert httpx.post(f"{cli.url}/v1/events", json=[], headers=headers).status_code == 503
        assert db.histories.count_patients() == 0
        restore_result = cli.run_json_command("restore")
        assert (restore_result["alerts_reloaded"], restore_result["events_to_replay"]) == (3, 15)
        wait_until(lambda: cli.run_json_command("status")["lag"] == 0)
        assert read_stored_state(db) == expected_state
        assert cli.consume_topic("alerts") == alerts
        assert len(cli.run_json_command("alerts")) == len(alerts)

        end_offsets = [
            TopicPartition(cli.topics["dispatches"], partition, -1) for partition in range(6)
        ]
        admin_client = AdminClient({"bootstrap.servers": kafka_address})
        for future in admin_client.delete_records(end_offsets).values():
            future.result()
        assert "--replace" in cli.run_command("restore", expect_success=False).stderr
        assert (
            "15 events expired"
            in cli.run_command("restore", "--replace", expect_success=False).stderr
        )
        assert "expired" in cli.run_json_command("status")["alarms"][0]


def test_redis_rollback_recovers_only_this_homes_alerts(cli, kafka_address, tmp_path):
    other_cli = CliRunner(tmp_path / "other_home", topics=cli.settings["topics"])
    other_cli.topics = cli.topics
    with other_cli.start_system("--kafka", kafka_address):
        other_cli.produce_events(make_call_events("P1", range(6)))
        other_cli.wait_for_zero_lag()
    with cli.start_system("--kafka", kafka_address):
        db = connect_to_home(cli)
        cli.wait_for_zero_lag()
        dumps_by_key = {key: db.redis.dump(key) for key in db.redis.scan_iter()}
        cli.produce_events(make_call_events("P2", range(6)))
        cli.wait_for_zero_lag()
        alerts = cli.run_json_command("alerts")
        assert len(alerts) == 2

        rollback_pipeline = db.redis.pipeline().flushdb()
        for key, value in dumps_by_key.items():
            rollback_pipeline.restore(key, 0, value)
        # A high threshold prevents the replay from raising the lost alert again.
        rollback_pipeline.hset("meta", "thresholds", '{"rising": 99}').execute()
        cli.produce_events(make_call_events("P3", [0]))
        wait_until(lambda: cli.run_json_command("status")["visits"] == 13)
        assert cli.run_json_command("alerts") == alerts
        assert find_patient(db, "P2") in db.referrals.list_referred_patients()


def test_backup_and_key_restore_into_new_home(cli, tmp_path):
    backup_path = tmp_path / "home.backup"
    new_cli = CliRunner(tmp_path / "new")
    with cli.start_system():
        db = connect_to_home(cli)
        cli.run_command(
            "send", write_events_csv(tmp_path / "calls.csv", make_call_events("P1", range(6)))
        )
        set_case_status(db, "P1", CaseStatus.ENROLLED)
        db.users.create_user("ada", "worker", "a long password")
        cli.run_command("backup", backup_path)
        expected_state = read_stored_state(db)
    assert backup_path.stat().st_mode & 0o077 == 0

    assert (
        "Restore the key"
        in new_cli.run_command("restore", backup_path, expect_success=False).stderr
    )
    new_cli.home.mkdir()
    shutil.copy(cli.home / "secret.key", new_cli.home)
    (tmp_path / "partial.backup").write_bytes(backup_path.read_bytes()[:-20])
    assert (
        "truncated"
        in new_cli.run_command("restore", tmp_path / "partial.backup", expect_success=False).stderr
    )
    assert (
        "not a backup"
        in new_cli.run_command("restore", tmp_path / "calls.csv", expect_success=False).stderr
    )
    new_cli.run_command("restore", backup_path)
    with new_cli.start_system():
        db = connect_to_home(new_cli)
        assert read_stored_state(db) == expected_state
        assert db.users.authenticate_user("ada", "a long password")
        assert list_case_history(db, expected_state[0][0])[0].decision.text == "a note"
