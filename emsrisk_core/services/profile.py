"""Builds a patient's current profile: counts, scores, reasons and referral status."""

from datetime import date, datetime

import numpy as np

from emsrisk_core.domain.hospital.aggregates import HOSPITAL_COUNT_NAMES
from emsrisk_core.domain.outcomes.scoring import score_outcomes
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import UNKNOWN_AGE
from emsrisk_core.domain.referrals.policy import assess_with_cases, convert_nan_to_none
from emsrisk_core.domain.referrals.status_text import explain_referral_status
from emsrisk_core.services.patients import find_patient, load_latest_details
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.cases import CaseStatus
from schemas.outcome_scores import OutcomeScore
from schemas.patients import PatientProfile

_COUNT_FIELDS = [
    name for name in PatientProfile.model_fields if name.startswith(("calls_", "repeats_"))
]


def load_profile(db: Database, identifier: str, birth_date: date | None = None) -> PatientProfile:
    """Return the profile of the patient that `find_patient` finds for the same arguments."""
    patient, state = find_patient(db, identifier, birth_date), db.metadata.load_state()
    history, scorer = db.histories.read_histories([patient]), state.build_scorer()
    as_of = int(history.compute_as_of_timestamps(state.now)[0])
    case = db.cases.get_case(patient)
    assessment = assess_with_cases(scorer, history, np.array([0]), np.array([as_of]), {0: case})
    aggregates, lane = assessment.aggregates, assessment.get_lane(0)
    details = load_latest_details(db, state.encoder, patient, history)
    referral = db.referrals.find_referral(patient)
    is_referred = bool(referral and referral.open)
    threshold = state.get_thresholds(scorer.context)[lane]
    hospital_counts = aggregates.hospital_counts[0].tolist()
    return PatientProfile(
        patient=patient,
        as_of=datetime.fromtimestamp(as_of, scorer.context.timezone),
        **{name: getattr(aggregates, name)[0] for name in _COUNT_FIELDS},
        days_since_last=convert_nan_to_none(aggregates.days_since_last[0]),
        days_between_last_two=convert_nan_to_none(aggregates.days_between_last_two[0]),
        lift_assists=aggregates.lift_assist_count[0],
        sickle_cell_calls=aggregates.sickle_cell_call_count[0],
        any_lift_assist=aggregates.lift_assist_count[0] > 0,
        any_sickle_cell=aggregates.sickle_cell_call_count[0] > 0,
        age=None if aggregates.age[0] == UNKNOWN_AGE else aggregates.age[0],
        gender=details.gender,
        homeless=details.homeless,
        insurance=details.insurance,
        zip_code=details.zip_code,
        super_user=aggregates.is_super_user[0],
        dead=aggregates.is_dead[0] or case.status is CaseStatus.DIED,
        lane=lane,
        referred=is_referred,
        case_status=case.status,
        standing=explain_referral_status(
            scorer.context,
            assessment,
            0,
            case=case,
            is_referred=is_referred,
            threshold=threshold,
            as_of=as_of,
        ),
        score=assessment.score[0],
        threshold=threshold,
        risk=convert_nan_to_none(assessment.risk[0]),
        batch_risk=convert_nan_to_none(assessment.batch_risk[0]),
        online_risk=convert_nan_to_none(assessment.online_risk[0]),
        reasons=scorer.explain_score(assessment, 0),
        model=scorer.model_version,
        hospital=dict(zip(HOSPITAL_COUNT_NAMES, hospital_counts, strict=False)),
        outcomes=compute_outcome_scores(state, history, as_of),
    )


def compute_outcome_scores(
    state: SystemState, history: Histories, as_of: int
) -> list[OutcomeScore]:
    """Return a score for each outcome whose cohort includes the single patient of `history`."""
    if not (bundle := state.outcome_models):
        return []
    cohorts = score_outcomes(bundle, history, np.array([as_of]), state.build_context())
    return [cohort.explain_score(0) for cohort in cohorts if len(cohort.patients)]
