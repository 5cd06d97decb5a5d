"""Collects the metrics from Redis, so that one scrape covers every process."""

import math
import time
from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as MetricFamily
from prometheus_client.registry import Collector

from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from emsrisk_core.storage.redis.monitoring import format_series_name
from schemas import metrics
from schemas.alerts import NotificationChannel
from schemas.metrics import MetricDefinition
from stream.monitoring.lag_probe import LagProbe
from stream.notifications.backlog import list_receiver_backlogs

MetricSamples = Iterator[tuple[str, float]]


class MetricsExporter(Collector):
    """`collect` raises if Redis is unreachable or has lost its data, which fails the scrape."""

    def __init__(self, db: Database, lag_probe: LagProbe | None) -> None:
        self._db = db
        self._lag_probe = lag_probe

    def collect(self) -> Iterator[MetricFamily]:
        state = self._db.metadata.load_state()
        values_by_series = self._db.counters.get_totals()
        for collect_samples in (
            _collect_feed_metrics,
            _collect_delivery_metrics,
            _collect_lane_metrics,
            _collect_model_metrics,
            _collect_equity_metrics,
            _collect_maintenance_metrics,
        ):
            values_by_series.update(collect_samples(self._db, state))
        values_by_series.update(self._collect_stream_metrics())
        for metric in metrics.METRIC_DEFINITIONS:
            if metric.served_by == "web":
                is_histogram = metric.kind == "histogram"
                build_family = _build_histogram_family if is_histogram else _build_metric_family
                yield build_family(metric, values_by_series)

    def _collect_stream_metrics(self) -> MetricSamples:
        lag = self._lag_probe.get_lag() if self._lag_probe else 0
        yield format_series_name(metrics.CONSUMER_LAG_EVENTS), math.nan if lag is None else lag
        if self._lag_probe:
            yield format_series_name(metrics.BROKER_UP), lag is not None
            worker_count = len(self._db.process_status.list_worker_addresses())
            yield format_series_name(metrics.WORKER_COUNT), worker_count


def _collect_feed_metrics(db: Database, state: SystemState) -> MetricSamples:
    yield format_series_name(metrics.FEED_IDLE_SECONDS), db.feed_health.get_idle_seconds()
    yield format_series_name(metrics.FEED_IDLE_LIMIT_SECONDS), db.settings.feed_silent_hours * 3_600
    yield format_series_name(metrics.PATIENT_COUNT), db.histories.count_patients()
    yield format_series_name(metrics.VISIT_COUNT), sum(state.visits_by_day.values())
    unidentified_ratio = db.feed_health.get_unidentified_ratio(state)
    yield format_series_name(metrics.UNIDENTIFIED_RATIO), unidentified_ratio
    yield format_series_name(metrics.MATCHED_RATIO), db.feed_health.get_matched_ratio(state)


def _collect_delivery_metrics(db: Database, _: SystemState) -> MetricSamples:
    yield format_series_name(metrics.OUTBOX_MESSAGE_COUNT), db.outbox.count_messages()
    yield format_series_name(metrics.OUTBOX_AGE_SECONDS), db.outbox.get_oldest_age_seconds()
    backlogs = list_receiver_backlogs(db)
    refused_count = sum(len(backlog.cursor.list_refused()) for backlog in backlogs)
    yield format_series_name(metrics.REFUSED_ALERT_COUNT), refused_count
    for channel in get_args(NotificationChannel):
        overdue_seconds = (
            backlog.get_overdue_seconds()
            for backlog in backlogs
            if backlog.receiver.channel == channel
        )
        yield (
            format_series_name(metrics.UNDELIVERED_AGE_SECONDS, channel),
            max(overdue_seconds, default=0),
        )


def _collect_lane_metrics(db: Database, state: SystemState) -> MetricSamples:
    referral_count_by_lane = db.alerts.count_recent_referrals(metrics.REFERRAL_BUDGET_DAYS)
    for lane, threshold in state.get_thresholds(state.build_context()).items():
        annual_budget = state.settings.team.get_annual_referral_budget(lane)
        budget = annual_budget * metrics.REFERRAL_BUDGET_DAYS / 365
        yield format_series_name(metrics.REFERRAL_THRESHOLD, lane), threshold
        yield format_series_name(metrics.RECENT_REFERRAL_COUNT, lane), referral_count_by_lane[lane]
        yield format_series_name(metrics.REFERRAL_BUDGET, lane), budget
        patient_count = db.rankings.count_patients(lane)
        yield format_series_name(metrics.RANKED_PATIENT_COUNT, lane), patient_count
        for percentile in metrics.SCORE_PERCENTILES:
            score = db.rankings.get_percentile_score(lane, int(percentile))
            yield format_series_name(metrics.SCORE_DISTRIBUTION, lane, percentile), score


def _collect_model_metrics(_: Database, state: SystemState) -> MetricSamples:
    model_metrics = state.model.metrics if state.model else {}
    model_calls = model_metrics.get("held_out_later_calls", math.nan)
    baseline_calls = model_metrics.get("count_rule_later_calls")
    yield format_series_name(metrics.MODEL_LIFT), model_calls / (baseline_calls or math.nan)
    yield (
        format_series_name(metrics.MODEL_LOG_LOSS),
        model_metrics.get("training_log_loss", math.nan),
    )
    age_seconds = time.time() - (state.promoted_at or math.nan)
    yield format_series_name(metrics.MODEL_AGE_SECONDS), age_seconds
    is_drifting = bool(state.online_state and state.online_state.drifting)
    yield format_series_name(metrics.MODEL_DRIFT), is_drifting


def _collect_equity_metrics(db: Database, _: SystemState) -> MetricSamples:
    audits_by_attribute: Any = db.reports.get_figures("equity").get("attributes", {})
    for attribute in metrics.AUDITED_ATTRIBUTES:
        audit = audits_by_attribute.get(attribute, {})
        disparity_flag = {"disparity": 1, "none found": 0}.get(audit.get("verdict"), math.nan)
        yield format_series_name(metrics.DISPARITY_FLAG, attribute), disparity_flag
        gap_by_estimate = audit.get("equalized_odds_gap") or {}
        for estimate in metrics.ESTIMATE_LABELS:
            gap_value = gap_by_estimate.get(estimate, math.nan)
            yield format_series_name(metrics.EQUALIZED_ODDS_GAP, attribute, estimate), gap_value


def _collect_maintenance_metrics(db: Database, _: SystemState) -> MetricSamples:
    for stage, timestamp in db.process_status.get_nightly_times().items():
        yield format_series_name(metrics.NIGHTLY_TIMESTAMP_SECONDS, stage), timestamp
    backup_at = db.metadata.get_backup_time()
    yield format_series_name(metrics.BACKUP_TIMESTAMP_SECONDS), backup_at
    yield format_series_name(metrics.DATA_LOSS_COUNT), len(db.offsets.list_data_losses())


def _build_metric_family(
    metric: MetricDefinition, values_by_series: Mapping[str, float]
) -> MetricFamily:
    family_class = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    family = family_class(metric.name, metric.help, labels=list(metric.labels))
    for labels in product(*metric.labels.values()):
        name = format_series_name(metric, *labels)
        # A missing counter is 0; a missing gauge is omitted.
        if name in values_by_series or metric.kind == "counter":
            family.add_metric([str(label) for label in labels], values_by_series.get(name, 0))
    return family


def _build_histogram_family(
    metric: MetricDefinition, values_by_series: Mapping[str, float]
) -> MetricFamily:
    bucket_bounds = [*(str(float(bound)) for bound in metric.buckets), "+Inf"]
    cumulative_counts = accumulate(
        values_by_series.get(format_series_name(metric, bucket), 0)
        for bucket in range(len(bucket_bounds))
    )
    return HistogramMetricFamily(
        metric.name,
        metric.help,
        buckets=list(zip(bucket_bounds, cumulative_counts, strict=True)),
        sum_value=values_by_series.get(format_series_name(metric, "sum"), 0),
    )
