"""Row counts of a dataset by processing result, with plausibility checks."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from batch.datasets.loaded_files import LoadedFiles
from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.history import MAX_FEED_IDLE_DAYS
from emsrisk_core.domain.records.record import LIVE_ORIGIN, Record
from emsrisk_core.domain.records.visit import VisitFlag
from schemas.ingestion import (
    CoverageGap,
    FileReadSummary,
    HospitalReconciliationReport,
    ReconciliationReport,
    ValueClassification,
)

_MAX_TOP_CALLERS = 10
_MAX_TEXTS_PER_CLASS = 15  # per field and classification
MIN_UNIDENTIFIED_ROWS_FOR_FAULT = 100
MIN_VISITS_FOR_REPEAT_CHECK = 1_000
# Even five days of a county's calls have several times this fraction of repeat visits.
_MIN_REPEAT_VISIT_FRACTION = 0.005


def reconcile_rows(files: LoadedFiles) -> ReconciliationReport:
    reader, histories = files.reader, files.dataset.histories
    counts_by_result = files.result_counts
    timezone = reader.timezone or UTC
    flags = histories.visits["flags"]
    first_call_at, last_call_at = (
        datetime.fromtimestamp(int(aggregate(histories.timestamps)), timezone)
        if len(flags)
        else None
        for aggregate in (np.min, np.max)
    )
    file_summaries = [
        FileReadSummary(
            name=feed.path.name,
            columns=feed.column_names_by_field,
            ignored=feed.ignored_columns,
            blanked=feed.invalid_value_counts,
        )
        for feed in reader.feeds
    ]
    if reader.hospital_files:
        file_summaries += reader.hospital_files.read_summaries
    return ReconciliationReport(
        rows=counts_by_result.total(),
        visits=counts_by_result["visit"],
        duplicates=counts_by_result["duplicate"],
        unidentified=counts_by_result["unidentified"],
        skipped=counts_by_result["skipped"],
        rejected=counts_by_result["rejected"],
        patients=len(histories),
        lift_assists=np.count_nonzero(flags & VisitFlag.LIFT_ASSIST.value),
        deaths=len(np.unique(histories.patient_indexes[flags & VisitFlag.DEATH.value > 0])),
        first=first_call_at,
        last=last_call_at,
        timezone=str(timezone),
        identity=_describe_identity_rules(files),
        heaviest_callers=np.sort(np.diff(histories.row_offsets))[::-1][:_MAX_TOP_CALLERS].tolist(),
        gaps=_find_coverage_gaps(files),
        files=file_summaries,
        hospital=_reconcile_hospital_rows(files) if reader.hospital_files else None,
        call_types=_classify_call_texts(files),
        first_rejections=files.first_rejections,
        faults=_detect_identity_faults(files),
    )


def _reconcile_hospital_rows(files: LoadedFiles) -> HospitalReconciliationReport:
    counts_by_result = files.hospital_result_counts
    charts = files.dataset.all_histories.charts
    has_chart = np.diff(charts.row_offsets) > 0 if charts else np.zeros(0, bool)
    return HospitalReconciliationReport(
        rows=counts_by_result.total(),
        encounters=counts_by_result["encounter"],
        members=counts_by_result["member"],
        **{
            name: counts_by_result[name]
            for name in ("further", "unidentified", "skipped", "rejected")
        },
        episodes=len(CareEpisodes(charts).acute_arrivals.timestamps) if charts else 0,
        patients=np.count_nonzero(has_chart),
        also_callers=np.count_nonzero(has_chart[: len(files.dataset.patients)]),
    )


def _describe_identity_rules(files: LoadedFiles) -> str:
    if files.reader.identity_rule == "name":
        return "name only"
    counts_by_prefix = Counter(key.partition(":")[0] for key in files.dataset.all_patients)
    labels_by_prefix = {"id": "patient id", "name": "name and birth date"}
    descriptions = [
        f"{label} for {counts_by_prefix[prefix]:,} patients"
        for prefix, label in labels_by_prefix.items()
        if counts_by_prefix[prefix]
    ]
    return "; ".join(descriptions) or "no patient identifiers"


def _find_coverage_gaps(files: LoadedFiles) -> list[CoverageGap]:
    days = np.unique(files.dataset.histories.timestamps // SECONDS_PER_DAY).tolist()
    epoch = date(1970, 1, 1)
    return [
        CoverageGap(first=epoch + timedelta(previous_day + 1), last=epoch + timedelta(next_day - 1))
        for previous_day, next_day in pairwise(days)
        if next_day - previous_day > MAX_FEED_IDLE_DAYS + 1
    ]


def _classify_call_texts(files: LoadedFiles) -> list[ValueClassification]:
    """Return the _MAX_TEXTS_PER_CLASS most frequent texts per field and classification."""
    row_counts: Counter[tuple[str, str]] = Counter()
    for texts, count in files.call_text_counts.items():
        for field, text in zip(("call_type", "dispatch_reason", "disposition"), texts, strict=True):
            if text:
                row_counts[field, text] += count
    text_counts: Counter[tuple[str, str]] = Counter()
    classified_values = []
    for (field, text), count in row_counts.most_common():
        record = replace(Record(LIVE_ORIGIN, 0, 0), **{field: text})
        classification = files.encoder.describe_classification(record)
        text_counts[field, classification] += 1
        if text_counts[field, classification] <= _MAX_TEXTS_PER_CLASS:
            classified_values.append(
                ValueClassification(field=field, text=text, rows=count, classed_as=classification)
            )
    return sorted(classified_values, key=lambda value: (value.field, value.classed_as))


def _detect_identity_faults(files: LoadedFiles) -> list[str]:
    visit_count = files.result_counts["visit"]
    unidentified_count = files.result_counts["unidentified"]
    patient_count = len(files.dataset.patients)
    faults = []
    if (
        unidentified_count >= MIN_UNIDENTIFIED_ROWS_FOR_FAULT
        and files.unidentified_incident_count > visit_count
    ):
        faults.append(
            f"{unidentified_count:,} rows are unidentified, and only {visit_count:,} are visits. "
            "Specify the patient id column with --map patient_id=COLUMN, or the name and birth "
            "date columns. For names with no birth date, add --identity name."
        )
    if (
        visit_count >= MIN_VISITS_FOR_REPEAT_CHECK
        and visit_count - patient_count < _MIN_REPEAT_VISIT_FRACTION * visit_count
    ):
        faults.append(
            f"Too few repeat visits ({patient_count:,} patients in {visit_count:,} visits), so "
            "patient_id is probably generated per report. Specify a persistent id with "
            "--map patient_id=COLUMN, or ignore the ids with --map patient_id= to use names and "
            "birth dates."
        )
    return faults
