"""The result of a chaos campaign, and the invariants that it must satisfy."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.records.history import Histories
from schemas.cases import CaseStatus
from schemas.decisions import CaseChange, CaseNote

MAX_RECOVERY_SECONDS = 15
SLOW_RECOVERY_VIOLATION = f"recoveries slower than {MAX_RECOVERY_SECONDS} s"


@dataclass(frozen=True)
class CampaignResult:
    histories: dict  # packed visits by pseudonym
    baseline_histories: dict  # from a run with one worker and no faults
    sent_visit_count: int
    applied_event_count: int  # from the events_total counter
    expected_event_count: int  # topic messages, plus those replayed after an offset reset
    stored_alert_ids: set  # from Redis
    published_alerts: list  # from the alerts topic, in offset order
    acknowledged_decisions: list  # case updates that the web process acknowledged
    journal: list
    cases: dict  # by pseudonym
    poison_message_count: int
    dead_letter_count: int
    published_rejection_count: int
    embedded_acknowledged_count: int
    embedded_visit_count: int
    recovery_seconds: list


def count_violations(result):
    """Return the number of violations of each invariant."""
    visit_counts = _count_visits(result.histories)
    baseline_visit_counts = _count_visits(result.baseline_histories)
    patients = result.histories.keys() | result.baseline_histories.keys()
    published_alert_ids = {alert["alert_id"] for alert in result.published_alerts}
    return {
        "visits lost": (baseline_visit_counts - visit_counts).total(),
        "visits duplicated": (visit_counts - baseline_visit_counts).total(),
        "visit count difference from the workload": abs(
            visit_counts.total() - result.sent_visit_count
        ),
        "histories that differ from the baseline": sum(
            result.histories.get(patient) != result.baseline_histories.get(patient)
            for patient in patients
        ),
        "events not applied exactly once": abs(
            result.applied_event_count - result.expected_event_count
        ),
        "patients referred twice": _count_duplicate_referrals(
            result.published_alerts, result.journal
        ),
        "alerts not published": len(result.stored_alert_ids - published_alert_ids),
        "published alerts missing from Redis": len(published_alert_ids - result.stored_alert_ids),
        "case decisions lost": _count_lost_decisions(
            result.acknowledged_decisions, result.journal, result.cases
        ),
        "poison messages not dead-lettered exactly once": abs(
            result.poison_message_count - result.dead_letter_count
        ),
        "poison messages without a rejection notice": abs(
            result.poison_message_count - result.published_rejection_count
        ),
        "embedded visits lost": abs(
            result.embedded_acknowledged_count - result.embedded_visit_count
        ),
        SLOW_RECOVERY_VIOLATION: sum(
            seconds > MAX_RECOVERY_SECONDS for seconds in result.recovery_seconds
        ),
    }


def _count_visits(packed_histories):
    histories = Histories.from_packed(list(packed_histories.values()))
    pseudonyms = np.array(list(packed_histories), object)[histories.patient_indexes]
    return Counter(zip(pseudonyms, histories.visits["incident"].tolist(), strict=True))


def _count_duplicate_referrals(alerts, journal):
    """Ignore repeated alert IDs. An enrolment closes a referral without a `withdrawn` alert."""
    enrolment_count_by_patient = Counter(
        change.patient
        for change in journal
        if isinstance(change, CaseChange) and change.case.status is CaseStatus.ENROLLED
    )
    referred_patients = set()
    repeat_count_by_patient = Counter()
    for alert in {alert["alert_id"]: alert for alert in alerts}.values():
        patient = alert["patient"]
        if alert["kind"] == "referral":
            repeat_count_by_patient[patient] += patient in referred_patients
            referred_patients.add(patient)
        elif alert["kind"] == "withdrawn":
            referred_patients.discard(patient)
    return len(repeat_count_by_patient - enrolment_count_by_patient)


def _count_lost_decisions(decisions, journal, cases_by_patient):
    """Count decisions missing from the journal, or whose case differs from its latest entry."""
    count_by_note = Counter(note.text for note in journal if isinstance(note, CaseNote))
    changes = [change for change in journal if isinstance(change, CaseChange)]
    status_by_revision = {
        (change.patient, change.case.revision): change.case.status for change in changes
    }
    latest_case_by_patient = {change.patient: change.case for change in changes}
    return sum(
        count_by_note[note] != 1
        or status_by_revision.get((patient, revision)) is not status
        or cases_by_patient.get(patient) != latest_case_by_patient[patient]
        for patient, revision, status, note in decisions
    )
