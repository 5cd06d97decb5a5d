"""Referral state: each patient's case and latest referral, and the alert log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.client import RedisClient, StreamEntry
from emsrisk_core.storage.redis.kafka_state import OutboxRepository
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis.monitoring import CounterRepository
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas import metrics
from schemas.alerts import Alert, Lane, Referral
from schemas.cases import OPEN_STATUSES, Case

_SCAN_BATCH_SIZE = 1_000
_MAX_RECENT_ALERTS = 200

_decode_timestamps = msgspec.msgpack.Decoder(dict[str, int]).decode


class CaseRepository(RedisRepository):
    """A copy of each patient's current case. The journal is the source of truth."""

    def read_cases(self, patients: Sequence[str]) -> dict[str, Case]:
        hash_entries = zip(
            patients, self._session.read_fields(RedisKey.CASES, patients), strict=True
        )
        return {
            patient: Case.model_validate_json(value) for patient, value in hash_entries if value
        }

    def get_case(self, patient: str) -> Case:
        return self.read_cases([patient]).get(patient, Case())

    def load_open(self) -> dict[str, Case]:
        """Uses an index, because a list of deaths can create thousands of closed cases."""
        patients = [patient.decode() for patient in self._client.smembers(RedisKey.OPEN_CASES)]
        cases_by_patient = self.read_cases(patients)
        return {
            patient: case
            for patient, case in cases_by_patient.items()
            if case.status in OPEN_STATUSES
        }

    def load_all(self) -> dict[str, Case]:
        hash_entries = self._client.hscan_iter(RedisKey.CASES, count=_SCAN_BATCH_SIZE)
        return {
            patient.decode(): Case.model_validate_json(value) for patient, value in hash_entries
        }

    @run_atomically
    def write_cases(self, cases: Mapping[str, Case]) -> None:
        for patient, case in cases.items():
            self._session.write_field(RedisKey.CASES, patient, case.model_dump_json().encode())
            command = "SADD" if case.status in OPEN_STATUSES else "SREM"
            self._session.write_command(command, RedisKey.OPEN_CASES, patient)

    @run_atomically
    def delete_cases(self, patients: Sequence[str]) -> None:
        self._session.delete_fields(RedisKey.CASES, patients)
        self._session.write_command("SREM", RedisKey.OPEN_CASES, items=patients)


class ReferralRepository(RedisRepository):
    def read_referrals(self, patients: Sequence[str]) -> dict[str, Referral]:
        hash_entries = zip(
            patients, self._session.read_fields(RedisKey.REFERRALS, patients), strict=True
        )
        return {
            patient: Referral.model_validate_json(value) for patient, value in hash_entries if value
        }

    def find_referral(self, patient: str) -> Referral | None:
        return self.read_referrals([patient]).get(patient)

    def list_referred_patients(self) -> list[str]:
        """Return the patients with an open referral."""
        hash_entries = self._client.hscan_iter(RedisKey.REFERRALS, count=_SCAN_BATCH_SIZE)
        return [
            patient.decode()
            for patient, value in hash_entries
            if Referral.model_validate_json(value).open
        ]

    def write_referral(self, patient: str, referral: Referral) -> None:
        self._session.write_field(RedisKey.REFERRALS, patient, referral.model_dump_json().encode())

    def delete_referrals(self, patients: Sequence[str]) -> None:
        self._session.delete_fields(RedisKey.REFERRALS, patients)


class AlertLogEntry(NamedTuple):
    id: bytes
    alert: Alert

    @property
    def logged_at(self) -> float:
        """The Redis server timestamp, whereas `alert.raised_at` may use the event clock."""
        return int(self.id.partition(b"-")[0]) / 1000


def parse_alert_entries(entries: Sequence[StreamEntry]) -> list[AlertLogEntry]:
    return [
        AlertLogEntry(entry_id, Alert.model_validate_json(fields[b"alert"]))
        for entry_id, fields in entries
    ]


class AlertReader:
    """A cursor over the alert log. Each call continues where the previous one ended."""

    def __init__(self, client: RedisClient) -> None:
        self._client, self._cursor = client, b"0"

    def read_alerts(self, timeout_ms: int | None = None) -> Iterator[Alert]:
        """Block for up to `timeout_ms` if there is no unread alert."""
        while replies := self._client.xread(
            {RedisKey.ALERTS: self._cursor}, count=_SCAN_BATCH_SIZE, block=timeout_ms
        ):
            for self._cursor, alert in parse_alert_entries(replies[0][1]):
                yield alert
            timeout_ms = None


class AlertRepository(RedisRepository):
    @run_atomically
    def publish_alert(self, alert: Alert) -> None:
        """Log and count `alert`, and enqueue it for Kafka if a broker is configured."""
        message, counters = alert.model_dump_json(), CounterRepository(self._session)
        self._session.write_command("XADD", RedisKey.ALERTS, "*", "alert", message)
        if alert.lane:
            counters.increment_counter(metrics.ALERTS_TOTAL, alert.kind, alert.lane)
        else:
            counters.increment_counter(metrics.OUTCOME_ALERTS_TOTAL)
        if self._session.settings.kafka:
            OutboxRepository(self._session).enqueue_message("alerts", alert.patient, message)

    @run_atomically
    def restore_missing(self, alerts: Sequence[Alert]) -> list[Alert]:
        """Log and return the `alerts` that are not in the log, without publishing them."""
        # Read before the log, so that the commit fails if another process restores concurrently.
        field = MetadataField.ALERT_RELOAD_COUNT
        reload_count = int(self._session.read_field(RedisKey.METADATA, field) or 0)
        logged_ids = {alert.alert_id for alert in self.create_reader().read_alerts()}
        missing_alerts = [alert for alert in alerts if alert.alert_id not in logged_ids]
        for alert in missing_alerts:
            self._session.write_field(RedisKey.METADATA, field, b"%d" % (reload_count + 1))
            message = alert.model_dump_json()
            self._session.write_command("XADD", RedisKey.ALERTS, "*", "alert", message)
        return missing_alerts

    def create_reader(self) -> AlertReader:
        return AlertReader(self._client)

    def get_newest_entry(self) -> AlertLogEntry | None:
        entries = self._client.xrevrange(RedisKey.ALERTS, count=1)
        return next(iter(parse_alert_entries(entries)), None)

    def list_recent_alerts(self, min_raised_at: int) -> list[Alert]:
        """Return alerts newest first, from the last `_MAX_RECENT_ALERTS` entries only."""
        entries = self._client.xrevrange(RedisKey.ALERTS, count=_MAX_RECENT_ALERTS)
        alerts = (entry.alert for entry in parse_alert_entries(entries))
        return [alert for alert in alerts if alert.raised_at.timestamp() >= min_raised_at]

    def count_recent_referrals(self, window_days: int) -> Counter[Lane]:
        min_id = int((self._session.clock() - window_days * SECONDS_PER_DAY) * 1000)
        entries = parse_alert_entries(self._client.xrange(RedisKey.ALERTS, min_id))
        return Counter(
            alert.lane for _, alert in entries if alert.kind == "referral" and alert.lane
        )

    def get_server_time(self) -> float:
        """Return the time by Redis's clock, to compare with `AlertLogEntry.logged_at`."""
        seconds, microseconds = self._client.time()
        return seconds + microseconds / 1e6

    def read_outcome_timestamps(self, patients: Sequence[str]) -> list[dict[str, int]]:
        """Return, for each patient, the timestamp of the last alert by outcome name."""
        values = self._session.read_fields(RedisKey.OUTCOME_ALERTS, patients)
        return [_decode_timestamps(packed) if packed else {} for packed in values]

    @run_atomically
    def merge_outcome_timestamps(self, patient: str, timestamps: Mapping[str, int]) -> None:
        """Store, per outcome, the maximum of the stored value and the value in `timestamps`."""
        [latest_by_outcome] = self.read_outcome_timestamps([patient])
        for outcome, timestamp in timestamps.items():
            latest_by_outcome[outcome] = max(timestamp, latest_by_outcome.get(outcome, 0))
        packed = msgspec.msgpack.encode(latest_by_outcome) if latest_by_outcome else b""
        self._session.write_field(RedisKey.OUTCOME_ALERTS, patient, packed)

    def record_outcome_alert(self, alert: Alert) -> None:
        timestamps = {alert.outcome or "": int(alert.raised_at.timestamp())}
        self.merge_outcome_timestamps(alert.patient, timestamps)
