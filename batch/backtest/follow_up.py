"""The outcomes of referrals during their follow-up period."""

from dataclasses import dataclass

import numpy as np

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.extraction import compute_super_user_visit_mask
from emsrisk_core.domain.features.labels import compute_super_user_labels, count_follow_up_calls
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories

# Less than 1, so that slots can be evaluated on a dataset that ends one year after them.
# Unobserved follow-up counts as zero calls.
MIN_FOLLOW_UP_FRACTION = 0.9


@dataclass(frozen=True)
class ReferralOutcomes:
    became_super_user: BoolArray
    later_call_counts: IntArray
    lead_days: FloatArray  # 0 if `became_super_user` is False


def compute_referral_outcomes(
    histories: Histories, patients: IntArray, referred_at: IntArray, context: ScoringContext
) -> ReferralOutcomes:
    start = referred_at + context.super_user.buffer_days * SECONDS_PER_DAY
    end = referred_at + get_follow_up_seconds(context)
    is_positive = compute_super_user_labels(histories, patients, end, context)
    qualifying_rows = np.flatnonzero(compute_super_user_visit_mask(histories, context))
    row_offsets = histories.row_offsets[patients[is_positive]]
    first_qualifying_rows = qualifying_rows[np.searchsorted(qualifying_rows, row_offsets)]
    lead_seconds = histories.timestamps[first_qualifying_rows] - referred_at[is_positive]
    lead_days = np.zeros(len(patients))
    lead_days[is_positive] = lead_seconds / SECONDS_PER_DAY
    call_counts, _ = count_follow_up_calls(histories, patients, start, end, context)
    return ReferralOutcomes(is_positive, call_counts, lead_days)


def compute_follow_up_fraction(
    histories: Histories, referred_at: IntArray, context: ScoringContext
) -> FloatArray:
    """Return the fraction of each follow-up period that precedes the last call in `histories`."""
    observed_seconds = histories.timestamps.max() - referred_at
    fractions: FloatArray = observed_seconds / get_follow_up_seconds(context)
    return fractions.clip(0, 1)


def get_follow_up_seconds(context: ScoringContext) -> int:
    return (context.super_user.buffer_days + context.super_user.horizon_days) * SECONDS_PER_DAY
