"""Compares issued scores with observed outcomes, after the follow-up period has elapsed."""

import numpy as np
from pydantic import BaseModel, Field
from sklearn.metrics import roc_auc_score

from batch.backtest.follow_up import MIN_FOLLOW_UP_FRACTION, get_follow_up_seconds
from batch.evaluation.bootstrap import IntervalEstimate, PairedBootstrap
from batch.evaluation.documents.blocks import InsufficientDataError
from batch.evaluation.suppression import suppress_count
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.labels import compute_super_user_timestamps
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import VisitArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE, is_small_count

MIN_RISK_BY_BAND = {
    "Under 2%": 0,
    "2% to 10%": 0.02,
    "10% to 30%": 0.1,
    "30% to 60%": 0.3,
    "60% and over": 0.6,
}
MAX_BOOTSTRAP_CLUSTER_COUNT = 2000  # limits the memory that resampling uses


class IssuedRiskBand(BaseModel):
    """Results for one range of issued risk. A null field is suppressed."""

    name: str
    patients: int | None
    predicted: float | None = Field(description="The mean risk issued.")
    observed: IntervalEstimate | None = Field(
        description="The share of scores whose patient then became a super user."
    )


class IssuedScoreValidation(BaseModel):
    scores: int
    patients: int
    later_enrolled: int | None = Field(description="Patients enrolled before an outcome was due.")
    roc_auc: float
    bands: list[IssuedRiskBand] = Field(description="Empty if the scores were call counts.")


def validate_issued_scores(
    issued_scores: VisitArray | None,
    histories: Histories,
    enrolled_at: IntArray,
    as_of: int,
    context: ScoringContext,
    seed: int,
) -> IssuedScoreValidation:
    """Validate the scores issued to patients who were neither super users nor clients.

    A score is included only if its follow-up period ends by `as_of`, even if its outcome is known.
    """
    span_seconds = get_follow_up_seconds(context)
    requirement = (
        "Checking the scores as they were issued needs live scores over "
        f"{span_seconds // SECONDS_PER_DAY} days old"
    )
    if issued_scores is None:
        raise InsufficientDataError(
            f"{requirement}. A file holds none: the running system's nightly report has them."
        )
    super_user_timestamps = compute_super_user_timestamps(histories, context)
    issue_times = issued_scores["at"]
    observed_days = context.coverage.count_observed_days(issue_times, issue_times + span_seconds)
    is_covered = observed_days * SECONDS_PER_DAY >= MIN_FOLLOW_UP_FRACTION * span_seconds
    is_at_risk = (
        np.minimum(super_user_timestamps, enrolled_at)[issued_scores["patient"]] > issue_times
    )
    is_due = issue_times + span_seconds <= as_of
    due_scores = np.unique(issued_scores[is_due & is_covered & is_at_risk])
    # Call counts and model scores have different scales, so they are not evaluated together.
    if (is_model_score := ~np.isnan(due_scores["risk"])).any():
        due_scores = due_scores[is_model_score]
    patients = due_scores["patient"]
    follow_up_ends = due_scores["at"] + span_seconds
    outcomes = super_user_timestamps[patients] <= follow_up_ends
    class_sizes = [_count_unique_patients(patients[mask]) for mask in (outcomes, ~outcomes)]
    if min(class_sizes) < MIN_CELL_SIZE:
        raise InsufficientDataError(
            f"{requirement}, for {MIN_CELL_SIZE} patients who became super users "
            "and as many who did not. Too few have fallen due so far."
        )
    risks = due_scores["risk"]
    band_indexes = np.digitize(risks, list(MIN_RISK_BY_BAND.values())) - 1
    later_enrolled_count = _count_unique_patients(patients[enrolled_at[patients] < follow_up_ends])
    return IssuedScoreValidation(
        scores=len(due_scores),
        patients=_count_unique_patients(patients),
        later_enrolled=suppress_count(later_enrolled_count),
        roc_auc=round(roc_auc_score(outcomes, due_scores["score"]), 3),
        bands=[
            _summarize_risk_band(name, patients[rows], risks[rows], outcomes[rows], seed)
            for index, name in enumerate(MIN_RISK_BY_BAND)
            if is_model_score.any() and (rows := band_indexes == index).any()
        ],
    )


def _count_unique_patients(patients: IntArray) -> int:
    return len(np.unique(patients))


def _summarize_risk_band(
    name: str, patients: IntArray, risk: FloatArray, outcomes: BoolArray, seed: int
) -> IssuedRiskBand:
    patient_count = suppress_count(_count_unique_patients(patients))
    cluster_ids = np.unique(patients, return_inverse=True)[1] % MAX_BOOTSTRAP_CLUSTER_COUNT
    is_suppressed = any(
        is_small_count(_count_unique_patients(patients[rows])) for rows in (outcomes, ~outcomes)
    )
    observed_share = (
        None
        if is_suppressed
        else PairedBootstrap(cluster_ids, seed).estimate_mean(cluster_ids, outcomes)
    )
    return IssuedRiskBand(
        name=name,
        patients=patient_count,
        predicted=round(risk.mean(), 4) if patient_count else None,
        observed=observed_share,
    )
