"""Data behind the metrics and alarms. It is stored in Redis so that it covers all processes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

import numpy as np

from emsrisk_core.domain.primitives import SECONDS_PER_DAY, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.metadata import SystemState
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas.metrics import MetricDefinition, NightlyRunEvent

_LAST_EVENT_FIELD = "heard_at"
_WORKER_TIMEOUT_SECONDS = 20
_MATCH_WINDOW_VISITS = 300
_MIN_MATCH_VISITS = 100
_MIN_MATCH_HISTORY_DAYS = 90
# With three months of history, at least a quarter of a county's calls are from known patients.
_MIN_MATCHED_RATIO = 0.1
# Without a minimum age, ids in a new format would match each other and mask the fault.
_MIN_KNOWN_PATIENT_AGE_SECONDS = 7 * SECONDS_PER_DAY
_UNIDENTIFIED_WINDOW_DAYS = 7


def format_series_name(metric: MetricDefinition, *labels: object) -> str:
    return "|".join((metric.name, *map(str, labels)))


class CounterRepository(RedisRepository):
    def increment_counter(self, metric: MetricDefinition, *labels: str, amount: int = 1) -> None:
        if amount:
            series_name = format_series_name(metric, *labels)
            self._session.write_command("HINCRBY", RedisKey.COUNTERS, series_name, amount)

    def count_labels(self, metric: MetricDefinition, labels: Iterable[str]) -> None:
        """Increment `metric` once for each item of `labels`."""
        for label, count in Counter(labels).items():
            self.increment_counter(metric, label, amount=count)

    @run_atomically
    def observe_values(self, histogram: MetricDefinition, values: Sequence[float]) -> None:
        self.count_labels(histogram, map(str, np.searchsorted(histogram.buckets, values).tolist()))
        sum_name = format_series_name(histogram, "sum")
        self._session.write_command("HINCRBYFLOAT", RedisKey.COUNTERS, sum_name, f"{sum(values):f}")

    def get_totals(self) -> dict[str, float]:
        totals_by_series = self._client.hgetall(RedisKey.COUNTERS)
        return {
            series_name.decode(): float(total) for series_name, total in totals_by_series.items()
        }


class FeedHealthRepository(RedisRepository):
    """Detects a feed that is idle, or whose records do not match known patients."""

    def record_activity(self) -> None:
        now = f"{self._session.clock():f}"
        self._session.write_command("HSET", RedisKey.FEED, _LAST_EVENT_FIELD, now)

    def get_idle_seconds(self) -> float:
        last_event_at = self._session.read_field(RedisKey.FEED, _LAST_EVENT_FIELD)
        return self._session.clock() - float(last_event_at or -math.inf)

    def record_matches(self, histories: Histories, new_visit_rows: IntArray) -> None:
        """Record, for each new visit, whether its patient was already known."""
        timestamps = histories.timestamps
        rows = new_visit_rows[np.argsort(timestamps[new_visit_rows])[-_MATCH_WINDOW_VISITS:]]
        if len(rows):
            first_call_at = timestamps[histories.row_offsets[histories.patient_indexes[rows]]]
            is_known = first_call_at < timestamps[rows] - _MIN_KNOWN_PATIENT_AGE_SECONDS
            key = RedisKey.RECENT_MATCHES
            self._session.write_command("LPUSH", key, items=is_known.astype(int).tolist())
            self._session.write_command("LTRIM", key, 0, _MATCH_WINDOW_VISITS - 1)

    def get_matched_ratio(self, state: SystemState) -> float:
        """Return NaN below _MIN_MATCH_VISITS live visits or _MIN_MATCH_HISTORY_DAYS of history."""
        matches = self._client.lrange(RedisKey.RECENT_MATCHES, 0, -1)
        if len(matches) < _MIN_MATCH_VISITS or len(state.visits_by_day) < _MIN_MATCH_HISTORY_DAYS:
            return math.nan
        return sum(map(int, matches)) / len(matches)

    def list_alarms(self, state: SystemState) -> list[str]:
        if not (ratio := self.get_matched_ratio(state)) < _MIN_MATCHED_RATIO:
            return []
        return [
            f"Only {ratio:.0%} of the latest live visits match a patient in the history. "
            "Check that the feed identifies patients as the imported files did."
        ]

    def adjust_unidentified_count(self, day: int, delta: int) -> None:
        self._session.write_command("HINCRBY", RedisKey.UNIDENTIFIED_BY_DAY, day, delta)

    def get_unidentified_ratio(self, state: SystemState) -> float:
        last_day = state.newest_dispatch_at // SECONDS_PER_DAY
        days = [last_day - offset for offset in range(_UNIDENTIFIED_WINDOW_DAYS)]
        counts = self._client.hmget(RedisKey.UNIDENTIFIED_BY_DAY, days)
        unidentified_count = sum(int(count or 0) for count in counts)
        visit_count = sum(state.visits_by_day.get(day, 0) for day in days)
        return unidentified_count / max(unidentified_count + visit_count, 1)


class ProcessStatusRepository(RedisRepository):
    """Worker heartbeats and the status of the nightly job."""

    def record_heartbeat(self) -> None:
        """Only a worker that has assigned partitions calls this."""
        self._session.write_command("SET", RedisKey.WORKER_HEARTBEAT, str(self._session.clock()))

    def get_heartbeat_time(self) -> float:
        return float(self._client.get(RedisKey.WORKER_HEARTBEAT) or 0)

    @run_atomically
    def register_worker(self, metrics_address: str) -> None:
        now = self._session.clock()
        self._session.write_command("ZADD", RedisKey.WORKERS, str(now), metrics_address)
        expiry_cutoff = str(now - _WORKER_TIMEOUT_SECONDS)
        self._session.write_command("ZREMRANGEBYSCORE", RedisKey.WORKERS, 0, expiry_cutoff)

    def list_worker_addresses(self) -> list[str]:
        min_score = self._session.clock() - _WORKER_TIMEOUT_SECONDS
        members = self._client.zrangebyscore(RedisKey.WORKERS, min_score, "+inf", withscores=True)
        return sorted(address.decode() for address, _ in members)

    def record_nightly_event(self, event: NightlyRunEvent) -> None:
        self._session.write_field(RedisKey.NIGHTLY_RUNS, event, str(self._session.clock()).encode())

    def get_nightly_times(self) -> dict[NightlyRunEvent, float]:
        """Return 0 for an event that never occurred. A killed run records only its start."""
        events = get_args(NightlyRunEvent)
        values = self._session.read_fields(RedisKey.NIGHTLY_RUNS, events)
        return {event: float(value or 0) for event, value in zip(events, values, strict=True)}
