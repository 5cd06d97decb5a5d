import pytest

from emsrisk_core.storage.catalogue import RedisKey

KEY = RedisKey.COUNTERS


def test_transaction_is_retried_when_read_field_changes(harness):
    autocommit_session, observed_values = harness.db.session, []

    def append_suffix(session):
        observed_values.append(value := session.read_field(KEY, "field"))
        if len(observed_values) == 1:
            autocommit_session.write_field(KEY, "field", b"concurrent")
        session.write_field(KEY, "field", value + b"+suffix")

    autocommit_session.run_transaction(append_suffix)
    assert observed_values == [b"", b"concurrent"]
    assert autocommit_session.read_field(KEY, "field") == b"concurrent+suffix"


def test_exception_discards_buffered_writes_including_nested_ones(harness):
    def write_and_fail(transaction):
        transaction.session.write_field(KEY, "field", b"1")
        transaction.offsets.record_data_loss("partition 0")
        assert transaction.session.read_field(KEY, "field") == b"1"
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        harness.db.run_transaction(write_and_fail)
    assert harness.db.redis.exists(KEY, RedisKey.DATA_LOSSES) == 0


def test_commit_supports_more_fields_than_lua_argument_limit(harness):
    fields = [str(index) for index in range(9_000)]

    def write_all(session):
        session.read_fields(KEY, fields)
        session.write_fields(KEY, [(field, field.encode()) for field in fields])

    harness.db.session.run_transaction(write_all)
    assert harness.db.session.read_fields(KEY, fields) == [field.encode() for field in fields]
