"""Training labels and follow-up exposure after an as-of time."""

import numpy as np

from emsrisk_core.domain.features.definitions import DEATH_CONTRADICTION_SECONDS, ScoringContext
from emsrisk_core.domain.features.extraction import compute_super_user_visit_mask
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import VisitFlag


def censor_follow_up(
    start: IntArray, end: IntArray, patients: IntArray, censored_at: IntArray | None
) -> IntArray:
    """Clip `end` to `censored_at`, so that enrolment, a move or a death does not bias labels."""
    return end if censored_at is None else np.clip(censored_at[patients], start, end)


def count_follow_up_calls(
    histories: Histories,
    patients: IntArray,
    start: IntArray,
    end: IntArray,
    context: ScoringContext,
) -> tuple[IntArray, FloatArray]:
    """Return the call count in (start, end] and the observed days, both censored at death."""
    last_call_at = histories.timestamps[histories.row_offsets[histories.patient_indexes + 1] - 1]
    is_uncontradicted = histories.timestamps > last_call_at - DEATH_CONTRADICTION_SECONDS
    has_death_flag = histories.visits["flags"] & VisitFlag.DEATH.value > 0
    died_at = _find_first_timestamps(histories, is_uncontradicted & has_death_flag)
    end = np.maximum(start, np.minimum(end, died_at[patients]))
    call_counts = histories.find_end_indexes(patients, end) - histories.find_end_indexes(
        patients, start
    )
    return call_counts, context.coverage.count_observed_days(start, end)


def compute_super_user_labels(
    histories: Histories, patients: IntArray, end: IntArray, context: ScoringContext
) -> BoolArray:
    return compute_super_user_timestamps(histories, context)[patients] <= end


def compute_super_user_timestamps(histories: Histories, context: ScoringContext) -> IntArray:
    """Return the timestamp at which each patient became a super user, or MAX_TIMESTAMP."""
    return _find_first_timestamps(histories, compute_super_user_visit_mask(histories, context))


def _find_first_timestamps(histories: Histories, visit_mask: BoolArray) -> IntArray:
    """Return the timestamp of each patient's first visit in `visit_mask`, or MAX_TIMESTAMP."""
    timestamps = np.full(len(histories), MAX_TIMESTAMP)
    np.minimum.at(
        timestamps, histories.patient_indexes[visit_mask], histories.timestamps[visit_mask]
    )
    return timestamps
