"""Definitions of the Prometheus metrics. Labels take only the listed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from schemas.alerts import AlertKind, Lane, NotificationChannel
from schemas.events import Cause, HospitalProcessingResult, ProcessingResult

NightlyRunEvent = Literal["start", "success", "failure"]

LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)
REFERRAL_BUDGET_DAYS = 30
SCORE_PERCENTILES = ("50", "90", "99")
AUDITED_ATTRIBUTES = ("race", "gender", "age", "poverty")
ESTIMATE_LABELS = ("value", "low", "high")


@dataclass(frozen=True, eq=False)
class MetricDefinition:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    buckets: Sequence[float] = ()
    served_by: Literal["web", "worker"] = "web"


EVENTS_TOTAL = MetricDefinition(
    "emsrisk_events_total",
    "counter",
    "Live dispatch events, by processing result.",
    {"result": get_args(ProcessingResult)},
)
DEAD_LETTERS_TOTAL = MetricDefinition(
    "emsrisk_rejects_total",
    "counter",
    "Live events stored as dead letters, by cause.",
    {"cause": tuple(Cause)},
)
ALERTS_TOTAL = MetricDefinition(
    "emsrisk_alerts_total",
    "counter",
    "Referral, withdrawal and client-call alerts raised, by kind and lane.",
    {"kind": [kind for kind in get_args(AlertKind) if kind != "outcome"], "lane": tuple(Lane)},
)
OUTCOME_ALERTS_TOTAL = MetricDefinition(
    "emsrisk_outcome_alerts_total", "counter", "Alerts raised by outcome scores."
)
HOSPITAL_EVENTS_TOTAL = MetricDefinition(
    "emsrisk_hospital_events_total",
    "counter",
    "Encounters and members added or revised by live messages, by processing result.",
    {"result": get_args(HospitalProcessingResult)},
)
LABELS_LEARNED_TOTAL = MetricDefinition(
    "emsrisk_labels_learned_total",
    "counter",
    "Labels that the online model has learned from live calls.",
)
EVENT_LATENCY_SECONDS = MetricDefinition(
    "emsrisk_event_latency_seconds",
    "histogram",
    "Time from sending an event until it is stored and its alert, if any, is published.",
    buckets=LATENCY_BUCKETS_SECONDS,
)
FEED_IDLE_SECONDS = MetricDefinition(
    "emsrisk_feed_silence_seconds",
    "gauge",
    "Wall time since the last new, accepted live event. +Inf before the first.",
)
FEED_IDLE_LIMIT_SECONDS = MetricDefinition(
    "emsrisk_feed_silence_limit_seconds",
    "gauge",
    "Maximum feed silence before an alarm, from the feed_silent_hours setting.",
)
BROKER_UP = MetricDefinition(
    "emsrisk_broker_up", "gauge", "1 if Kafka responds, otherwise 0. Absent without a broker."
)
WORKER_COUNT = MetricDefinition(
    "emsrisk_workers", "gauge", "Running stream workers. Absent without a broker."
)
CONSUMER_LAG_EVENTS = MetricDefinition(
    "emsrisk_lag_events",
    "gauge",
    "Consumer lag: events on the topic not yet processed. NaN while Kafka is down.",
)
OUTBOX_AGE_SECONDS = MetricDefinition(
    "emsrisk_outbox_age_seconds",
    "gauge",
    "Age of the oldest outbox message not yet published to Kafka.",
)
OUTBOX_MESSAGE_COUNT = MetricDefinition(
    "emsrisk_outbox_messages", "gauge", "Alerts and rejection notices not yet published to Kafka."
)
DELIVERY_FAILURES_TOTAL = MetricDefinition(
    "emsrisk_delivery_failures_total",
    "counter",
    "Failed notification delivery attempts, by channel.",
    {"channel": get_args(NotificationChannel)},
)
UNDELIVERED_AGE_SECONDS = MetricDefinition(
    "emsrisk_undelivered_age_seconds",
    "gauge",
    "Time since the oldest undelivered alert became due, by channel.",
    {"channel": get_args(NotificationChannel)},
)
REFUSED_ALERT_COUNT = MetricDefinition(
    "emsrisk_refused_alerts", "gauge", "Alerts that a webhook rejected, held for a manual retry."
)
PATIENT_COUNT = MetricDefinition("emsrisk_patients", "gauge", "Patients with at least one visit.")
VISIT_COUNT = MetricDefinition("emsrisk_visits", "gauge", "Visits in all histories.")
UNIDENTIFIED_RATIO = MetricDefinition(
    "emsrisk_unidentified_share",
    "gauge",
    "Fraction of the calls in the feed's last seven days that have no identified patient.",
)
MATCHED_RATIO = MetricDefinition(
    "emsrisk_matched_share",
    "gauge",
    "Fraction of the latest live visits that match a stored patient. NaN if too few.",
)
REFERRAL_THRESHOLD = MetricDefinition(
    "emsrisk_threshold",
    "gauge",
    "Minimum score that raises a referral, by lane.",
    {"lane": tuple(Lane)},
)
MODEL_AGE_SECONDS = MetricDefinition(
    "emsrisk_model_age_seconds",
    "gauge",
    "Time since the live model was promoted. NaN without a model.",
)
MODEL_DRIFT = MetricDefinition(
    "emsrisk_model_drift",
    "gauge",
    "1 if drift is detected in the nightly model's recent errors, otherwise 0.",
)
MODEL_LIFT = MetricDefinition(
    "emsrisk_model_lift",
    "gauge",
    "Held-out later calls of the model's selection, divided by the call-count rule's. "
    "NaN without a model.",
)
MODEL_LOG_LOSS = MetricDefinition(
    "emsrisk_model_log_loss",
    "gauge",
    "Log loss of the live model on its training rows. NaN without a model.",
)
RECENT_REFERRAL_COUNT = MetricDefinition(
    "emsrisk_recent_referrals",
    "gauge",
    "Referrals raised in the last 30 days, by lane.",
    {"lane": tuple(Lane)},
)
REFERRAL_BUDGET = MetricDefinition(
    "emsrisk_referral_budget",
    "gauge",
    "Referrals planned per 30 days, by lane.",
    {"lane": tuple(Lane)},
)
RANKED_PATIENT_COUNT = MetricDefinition(
    "emsrisk_ranked_patients",
    "gauge",
    "Patients eligible for a referral, by lane.",
    {"lane": tuple(Lane)},
)
SCORE_DISTRIBUTION = MetricDefinition(
    "emsrisk_score",
    "gauge",
    "Score percentiles of the eligible patients, by lane. NaN for an empty lane.",
    {"lane": tuple(Lane), "percentile": SCORE_PERCENTILES},
)
EQUALIZED_ODDS_GAP = MetricDefinition(
    "emsrisk_equalized_odds_gap",
    "gauge",
    "Equalized odds gap in the latest report, with its 95% interval. NaN if too few patients.",
    {"attribute": AUDITED_ATTRIBUTES, "estimate": ESTIMATE_LABELS},
)
DISPARITY_FLAG = MetricDefinition(
    "emsrisk_disparity",
    "gauge",
    "1 if the latest report flags a disparity between groups. NaN if too few patients.",
    {"attribute": AUDITED_ATTRIBUTES},
)
NIGHTLY_TIMESTAMP_SECONDS = MetricDefinition(
    "emsrisk_nightly_timestamp_seconds",
    "gauge",
    "Unix time of the nightly job's last start, success and failure. 0 if none.",
    {"moment": get_args(NightlyRunEvent)},
)
BACKUP_TIMESTAMP_SECONDS = MetricDefinition(
    "emsrisk_backup_timestamp_seconds", "gauge", "Unix time of the last backup. 0 if none."
)
DATA_LOSS_COUNT = MetricDefinition(
    "emsrisk_data_losses", "gauge", "Ranges of lost Kafka events detected in the last week."
)

WORKER_PARTITION_COUNT = MetricDefinition(
    "emsrisk_worker_partitions", "gauge", "Partitions assigned to this worker.", served_by="worker"
)
WORKER_BACKLOG_EVENTS = MetricDefinition(
    "emsrisk_worker_backlog_events",
    "gauge",
    "Unprocessed events in this worker's partitions.",
    served_by="worker",
)
WORKER_STALLED_SECONDS = MetricDefinition(
    "emsrisk_worker_stalled_seconds",
    "gauge",
    "Time since this worker last made progress or had an empty backlog.",
    served_by="worker",
)

METRIC_DEFINITIONS = [
    metric for metric in list(globals().values()) if isinstance(metric, MetricDefinition)
]
