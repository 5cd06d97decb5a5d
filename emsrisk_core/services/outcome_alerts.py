"""Raises an outcome alert when a patient's score reaches its threshold after a live event."""

from datetime import datetime

import numpy as np

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.outcomes.scoring import CohortScores, score_outcomes
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.policy import derive_alert_id
from emsrisk_core.services.indexing import IndexUpdate
from emsrisk_core.storage.database import Transaction
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Alert
from schemas.cases import CaseStatus

_BLOCKING_STATUSES = (CaseStatus.DIED, CaseStatus.OPTED_OUT)


def raise_outcome_alerts(
    transaction: Transaction, state: SystemState, update: IndexUpdate
) -> list[Alert]:
    """Publish at most one alert per patient, outcome and horizon."""
    bundle, timestamps_by_patient = state.outcome_models, update.get_latest_timestamps()
    bundle_models = bundle.models if bundle else {}
    models_by_outcome = {
        outcome_name: model
        for outcome_name, model in bundle_models.items()
        if model.outcome.threshold
    }
    if not (bundle and models_by_outcome and timestamps_by_patient):
        return []
    patients = list(timestamps_by_patient)
    event_timestamps = np.array(list(timestamps_by_patient.values()))
    histories, now = transaction.histories.read_histories(patients), state.now
    as_of = histories.compute_as_of_timestamps(now)
    context = state.build_context(update.visit_deltas_by_day)
    alerts = []
    for cohort in score_outcomes(
        bundle.model_copy(update={"models": models_by_outcome}), histories, as_of, context
    ):
        outcome = cohort.model.outcome
        horizon_seconds = outcome.days * SECONDS_PER_DAY
        is_recent = event_timestamps[cohort.patients] > now - horizon_seconds
        rows = np.flatnonzero(is_recent & (cohort.scores >= (outcome.threshold or 0)))
        candidates = [patients[index] for index in cohort.patients[rows].tolist()]
        cases_by_patient = transaction.cases.read_cases(candidates)
        alert_timestamps = transaction.alerts.read_outcome_timestamps(candidates)
        for row, patient, timestamps_by_outcome in zip(
            rows.tolist(), candidates, alert_timestamps, strict=True
        ):
            if (
                patient in cases_by_patient
                and cases_by_patient[patient].status in _BLOCKING_STATUSES
            ):
                continue
            if (
                cohort.as_of[row]
                >= timestamps_by_outcome.get(cohort.outcome_name, 0) + horizon_seconds
            ):
                alert = _build_alert(cohort, row, patient, bundle.version, context)
                transaction.alerts.record_outcome_alert(alert)
                transaction.alerts.publish_alert(alert)
                alerts.append(alert)
    return alerts


def _build_alert(
    cohort: CohortScores, row: int, patient: str, model_version: str, context: ScoringContext
) -> Alert:
    """Return the outcome alert for `row`, without the score's drivers, which are clinical data."""
    score, as_of = cohort.explain_score(row), int(cohort.as_of[row])
    period_index = as_of // (cohort.model.outcome.days * SECONDS_PER_DAY)
    risk = None if score.is_cost else score.score
    return Alert(
        alert_id=derive_alert_id(patient, "outcome", cohort.outcome_name, period_index),
        kind="outcome",
        outcome=cohort.outcome_name,
        patient=patient,
        lane=None,
        raised_at=datetime.fromtimestamp(as_of, context.timezone),
        score=score.score,
        threshold=score.threshold or 0,
        risk=risk,
        batch_risk=risk,
        online_risk=None,
        reasons=[score.summary_text],
        model=model_version,
    )
