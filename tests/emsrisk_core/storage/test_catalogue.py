"""The catalogue declares all stored data, and its erasure and retention rules are complete."""

import shutil
from pathlib import Path

import pytest

from batch.jobs.nightly import run_nightly_job
from batch.jobs.retention import complete_pending_erasures
from emsrisk.runtime.recovery import restore_database
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.services.privacy import erase_patient
from emsrisk_core.storage.catalogue import SQL_TABLES, Cleanup, RedisKey
from emsrisk_core.storage.purge import delete_expired_entries
from emsrisk_core.storage.redis_dump import dump_redis
from schemas.settings.root import Settings
from tests.support.events import make_call_events

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "formats" / "1"


@pytest.fixture
def db(harness, redis_url, tmp_path):
    """The format-1 backup, which contains every key that has no TTL."""
    (home := tmp_path / "restored").mkdir()
    shutil.copy(FORMAT_1_DIRECTORY / "secret.key", home)
    harness.db.redis.flushall()
    settings = Settings(home=home, redis_url=redis_url)
    restore_database(settings, FORMAT_1_DIRECTORY / "home.backup", replace=False)
    harness.reopen_database(home=home, retention_years=100)
    return harness.db


def find_key_definition(name):
    """Return the catalogue entry that declares the Redis key `name`, if any."""
    matches = (key for key in RedisKey if name == key or (key[-1] == ":" and name.startswith(key)))
    return next(matches, None)


def find_keys_containing(db, pseudonyms):
    return {
        find_key_definition(chunk.key.decode())
        for chunk in dump_redis(db)
        if any(pseudonym in repr(chunk.items) for pseudonym in pseudonyms)
    }


def read_key_types(db):
    return {key.decode(): db.redis.type(key).decode() for key in db.redis.scan_iter()}


def test_every_redis_key_is_declared_with_its_type(harness, db):
    stored_types_by_key = read_key_types(db)
    run_nightly_job(db)
    harness.send_events(*make_call_events("P1", range(290, 296)), b"not json")
    db.offsets.record_data_loss("partition 0")
    db.deliveries.create_lease("email").acquire_or_renew()

    stored_types_by_key |= read_key_types(db)
    definitions_by_key = {name: find_key_definition(name) for name in stored_types_by_key}
    assert {
        name: key and key.redis_type for name, key in definitions_by_key.items()
    } == stored_types_by_key
    assert set(RedisKey) - set(definitions_by_key.values()) == {RedisKey.BACKUP_COPY}


def test_undeclared_key_has_no_definition():
    assert find_key_definition("offsets:topic-id") is RedisKey.OFFSETS
    assert find_key_definition("offsets") is None
    assert find_key_definition("cases:archive") is None


def test_every_sqlite_table_is_declared(db):
    query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    table_names = {name for (name,) in db.sqlite.connection.execute(query)}
    assert table_names == {table.name for table in SQL_TABLES}


def test_every_key_that_contains_a_pseudonym_has_erasure_and_retention_rules(db):
    keys = find_keys_containing(db, db.histories.load_all()[0])
    assert len(keys) > 10
    assert [key for key in keys if Cleanup.NO_PATIENT_DATA in (key.erasure, key.retention)] == []


def test_erasing_all_patients_clears_every_key_that_is_not_retained_or_consumed(db):
    patients, _ = db.histories.load_all()
    for patient in patients:
        erase_patient(db, "test", patient)
    complete_pending_erasures(db)

    remaining_keys = find_keys_containing(db, patients) - {RedisKey.ALERTS}
    assert {key for key in remaining_keys if key.erasure is not Cleanup.CONSUMED} == {
        RedisKey.TOMBSTONES
    }
    alerts = db.alerts.create_reader().read_alerts()
    kinds_and_scores = {(alert.kind, alert.score) for alert in alerts if alert.patient in patients}
    assert kinds_and_scores == {("withdrawn", 0)}


def test_retention_rules_delete_only_entries_before_cutoff(db):
    keys = RedisKey.ALERTS, RedisKey.PENDING_LABELS, RedisKey.OUTCOME_ALERTS, RedisKey.REFERRALS
    original_dumps = [db.redis.dump(key) for key in keys]
    referred_patients = db.referrals.list_referred_patients()
    assert all(original_dumps)

    delete_expired_entries(db, 0)
    assert [db.redis.dump(key) for key in keys] == original_dumps

    delete_expired_entries(db, MAX_TIMESTAMP)
    assert db.alerts.get_newest_entry() is None
    assert db.redis.exists(RedisKey.PENDING_LABELS, RedisKey.OUTCOME_ALERTS) == 0
    assert {patient.decode() for patient in db.redis.hkeys(RedisKey.REFERRALS)} == set(
        referred_patients
    )
    assert db.sqlite.connection.execute("SELECT * FROM audit").fetchall() == []
