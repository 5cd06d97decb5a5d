"""Every stored Redis key, SQLite table and snapshot file, with its erasure and retention rule.

The names are part of storage format 1 and must not change. `storage.purge` executes the rules.
"""

from collections.abc import Callable, Iterable
from enum import Enum, StrEnum
from typing import Literal, NamedTuple, Self

import msgspec

from emsrisk_core.domain.records.identity import Alias
from schemas.alerts import Alert, Referral

type RedisType = Literal["hash", "zset", "set", "list", "stream", "string"]


class StoredEntry(NamedTuple):
    """A hash field and its value, a set member and its score, or a stream id and its payload."""

    name: bytes
    value: bytes


type PatientExtractor = Callable[[StoredEntry], Iterable[str]]
"""Returns the pseudonyms whose erasure deletes the entry."""

type TimestampExtractor = Callable[[StoredEntry], float | None]
"""Returns the timestamp to compare with the retention cutoff, or None to keep the entry."""


class Cleanup(Enum):
    """The rule for data that is not deleted entry by entry."""

    NO_PATIENT_DATA = "no patient data"
    RETAINED = "retained"
    REINDEXED = "updated when the incidents are reindexed"
    CASEWORK = "deleted with the case's journal entries"
    DEAD_LETTERS = "matched by payload; expires after `rejected_days`"
    POPULATION = "erased patients are removed; replaced nightly"
    CONSUMED = "deleted when consumed"
    REPLACED = "replaced nightly"


def _parse_pseudonyms(entry: StoredEntry) -> list[str]:
    return entry.name.decode().split()


def _parse_unlinked_alias_patient(entry: StoredEntry) -> list[str]:
    # Reindexing removes the erased patient's links. Any that remain are another patient's.
    has_links = msgspec.msgpack.decode(entry.value, type=Alias).link_counts
    return [] if has_links else _parse_pseudonyms(entry)


def _parse_label_patient(entry: StoredEntry) -> list[str]:
    return [entry.name.decode().partition(":")[0]]


def _parse_score(entry: StoredEntry) -> float:
    return float(entry.value)


def _parse_alert_patient(entry: StoredEntry) -> list[str]:
    alert = Alert.model_validate_json(entry.value)
    # The withdrawal raised by the erasure itself has no score and may still be undelivered.
    return [] if alert.kind == "withdrawn" and alert.score == 0 else [alert.patient]


def _parse_alert_timestamp(entry: StoredEntry) -> float:
    return Alert.model_validate_json(entry.value).raised_at.timestamp()


def _parse_closed_referral_timestamp(entry: StoredEntry) -> float | None:
    referral = Referral.model_validate_json(entry.value)
    return None if referral.open else referral.alert.raised_at.timestamp()


def _parse_latest_outcome_timestamp(entry: StoredEntry) -> float:
    return max(msgspec.msgpack.decode(entry.value, type=dict[str, int]).values())


class RedisKey(StrEnum):
    """A Redis key, or a key prefix if the name ends in a colon."""

    redis_type: RedisType
    description: str
    erasure: PatientExtractor | Cleanup
    retention: TimestampExtractor | Cleanup

    def __new__(
        cls,
        name: str,
        redis_type: RedisType,
        description: str,
        erasure: PatientExtractor | Cleanup = Cleanup.NO_PATIENT_DATA,
        retention: TimestampExtractor | Cleanup = Cleanup.NO_PATIENT_DATA,
    ) -> Self:
        key = str.__new__(cls, name)
        key._value_ = name
        key.redis_type, key.description = redis_type, description
        key.erasure, key.retention = erasure, retention
        return key

    # fmt: off
    INCIDENTS = ("incidents", "hash", "Encrypted records by incident key",
                 Cleanup.REINDEXED, Cleanup.REINDEXED)
    HISTORIES = ("histories", "hash", "Packed visits by patient",
                 Cleanup.REINDEXED, Cleanup.REINDEXED)
    CHARTS = ("charts", "hash", "Encrypted hospital chart by patient",
              Cleanup.REINDEXED, Cleanup.REINDEXED)
    ALIASES = ("aliases", "hash", "Identity links and merges by pseudonym",
               _parse_unlinked_alias_patient, Cleanup.REINDEXED)
    TOMBSTONES = ("tombstones", "hash", "Erased pseudonyms, checked by every write",
                  Cleanup.RETAINED, Cleanup.RETAINED)
    CHANGED_PATIENTS = ("changed_patients", "stream", "Patients to update in the search index",
                        Cleanup.CONSUMED, Cleanup.CONSUMED)
    RANKING = ("ranking:", "zset", "Latest score of each eligible patient, per lane",
               Cleanup.REINDEXED, Cleanup.REINDEXED)
    ISSUED_SCORES = ("issued_scores", "list", "Scores not yet archived to Parquet",
                     Cleanup.CONSUMED, Cleanup.CONSUMED)
    PENDING_LABELS = ("pending_labels", "zset", "Calls that the online model has not learned",
                      _parse_label_patient, _parse_score)
    CASES = ("cases", "hash", "Case by patient, copied from the journal",
             _parse_pseudonyms, Cleanup.CASEWORK)
    OPEN_CASES = ("open_cases", "set", "Patients with an open case",
                  _parse_pseudonyms, Cleanup.RETAINED)
    REFERRALS = ("referrals", "hash", "Latest referral by patient",
                 _parse_pseudonyms, _parse_closed_referral_timestamp)
    ALERTS = ("alerts", "stream", "The alert log",
              _parse_alert_patient, _parse_alert_timestamp)
    OUTCOME_ALERTS = ("outcome_alerts", "hash", "Time of each outcome's last alert by patient",
                      _parse_pseudonyms, _parse_latest_outcome_timestamp)
    OUTBOX = ("outbox", "stream", "Messages not yet published to Kafka",
              Cleanup.CONSUMED, Cleanup.CONSUMED)
    DEAD_LETTERS = ("rejected", "hash", "Encrypted rejected events",
                    Cleanup.DEAD_LETTERS, Cleanup.DEAD_LETTERS)
    MERGE_PROPOSALS = ("duplicates", "zset", "Likely duplicate pairs, scored by call count",
                       _parse_pseudonyms, Cleanup.REPLACED)
    MERGE_REASONS = ("duplicate_reasons", "hash", "Reason for each proposed pair",
                     _parse_pseudonyms, Cleanup.REPLACED)
    POPULATION_LISTS = ("population_lists", "hash", "Highest-risk patients by population group",
                        Cleanup.POPULATION, Cleanup.POPULATION)
    BACKUP_COPY = ("frozen:", "hash", "Copy of any key during a backup, with a one-hour TTL",
                   Cleanup.CONSUMED, Cleanup.CONSUMED)

    METADATA = "meta", "hash", "Format version, time zone, thresholds and current model versions"
    CLOCKS = "clocks", "zset", "Newest dispatch time, and the start of live events"
    VISITS_BY_DAY = "visits_by_day", "hash", "Visit count by day"
    UNIDENTIFIED_BY_DAY = "unidentified_by_day", "hash", "Unidentified call count by day"
    OFFSETS = "offsets:", "hash", "Next offset by partition, per topic id"
    PARTITION_TIMES = "partition_times:", "hash", "Last dispatch time by partition, per topic id"
    DATA_LOSSES = "losses", "set", "Descriptions of lost events, with a seven-day TTL"
    RISK_MODELS = "models:super_user", "hash", "Risk model JSON by version"
    MODEL_LOG = "model_log:super_user", "list", "Promotions, refusals and rollbacks"
    OUTCOME_MODELS = "outcome_models", "hash", "Outcome models as JSON"
    IMPORTS = "imports", "hash", "Encrypted import summaries by number"
    WATCHED_FILES = "watched", "hash", "Submitted files by keyed content hash"
    WATCHED_SIZES = "watched_held_at", "hash", "Size of each file whose last row was withheld"
    DELIVERY_CURSORS = "delivery_places", "hash", "Last delivered alert id by receiver"
    DELIVERY_ERRORS = "delivery_problems", "hash", "Last delivery error by receiver"
    REFUSED_DELIVERIES = "delivery_refused:", "set", "Ids of refused alerts, per receiver"
    DELIVERY_LEASE = "delivery_lease:", "string", "Delivery lock with a TTL, per receiver"
    REPORT = "report", "hash", "The latest report, with small cells suppressed"
    POPULATION_COUNTS = "population", "hash", "Counts of the latest population survey"
    COUNTERS = "counters", "hash", "Metric counters of all processes"
    FEED = "feed", "hash", "Time of the last event that was not a duplicate"
    RECENT_MATCHES = "latest_matches", "list", "1 for each recent visit of a known patient, else 0"
    NIGHTLY_RUNS = "nights", "hash", "Last start, success and failure of the nightly job"
    WORKER_HEARTBEAT = "worker_heartbeat", "string", "Last heartbeat of a worker with partitions"
    WORKERS = "workers", "zset", "Metrics addresses of live workers"
    # fmt: on


class SqlTable(NamedTuple):
    """A table of journal.db. A rule is the column to filter on, or a `Cleanup`."""

    name: str
    description: str
    erasure: str | Cleanup = Cleanup.NO_PATIENT_DATA
    retention: str | Cleanup = Cleanup.NO_PATIENT_DATA


SQL_TABLES = (
    SqlTable("journal", "Encrypted decisions of users", Cleanup.CASEWORK, Cleanup.CASEWORK),
    SqlTable("audit", "Accesses to patient data", Cleanup.RETAINED, "at"),
    SqlTable("seen", "Latest call that each user has viewed", "patient", "call_at"),
    SqlTable("journal_id", "Random id of this journal"),
    SqlTable("users", "Accounts, with Argon2 password hashes"),
    SqlTable("links", "Hashed one-time password links"),
    SqlTable("sessions", "Hashed session tokens"),
    SqlTable("sign_in_attempts", "Recent attempts, for rate limiting"),
)

# Relative to the home. Rows are erased by the column `patient` and expired by the column `at`.
VISITS_SNAPSHOT_PATH = "snapshot/visits.parquet"
SCORES_SNAPSHOT_PATH = "snapshot/scores.parquet"
SNAPSHOT_PATHS = (VISITS_SNAPSHOT_PATH, SCORES_SNAPSHOT_PATH)
