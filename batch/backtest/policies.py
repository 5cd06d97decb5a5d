"""The referral policies that a backtest compares, including the crews' own referrals."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time, tzinfo
from enum import StrEnum
from typing import Self

import numpy as np

from emsrisk_core.domain.features.extraction import PatientAggregates
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.identity import build_row_identity_keys
from schemas.errors import UserError
from schemas.events import convert_to_epoch_seconds
from schemas.patients import PatientListRow
from schemas.settings.county import IdentityRule


class BacktestPolicy(StrEnum):
    EMSRISK = "emsrisk"
    NIGHTLY_MODEL = "nightly model alone"
    ONLINE_MODEL = "online model alone"
    YEARLY_LIST = "Guilford yearly list"
    CREW_REFERRALS = "crews' referrals"
    CALL_COUNT_30D = "most calls in 30 days"
    CALL_COUNT_365D = "most calls in 365 days"
    THREE_CALLS_30D = "3 calls in 30 days"
    NHS_RULE = "5 in a month or 12 in three"


MODEL_POLICIES = (BacktestPolicy.EMSRISK, BacktestPolicy.NIGHTLY_MODEL, BacktestPolicy.ONLINE_MODEL)
# These policies have no ranking, so they select at random among the candidates who qualify.
RANDOM_POLICIES = (
    BacktestPolicy.CREW_REFERRALS,
    BacktestPolicy.THREE_CALLS_30D,
    BacktestPolicy.NHS_RULE,
)

# One score per candidate. NaN means that the policy does not refer the candidate.
ScoresByPolicy = dict[BacktestPolicy, FloatArray]


def compute_rule_scores(aggregates: PatientAggregates) -> ScoresByPolicy:
    return {
        BacktestPolicy.CALL_COUNT_30D: aggregates.calls_30d.astype(float),
        BacktestPolicy.CALL_COUNT_365D: aggregates.calls_365d.astype(float),
        BacktestPolicy.THREE_CALLS_30D: convert_mask_to_scores(aggregates.calls_30d >= 3),
        BacktestPolicy.NHS_RULE: convert_mask_to_scores(
            (aggregates.calls_30d >= 5) | (aggregates.calls_90d >= 12)
        ),
    }


def convert_mask_to_scores(mask: BoolArray) -> FloatArray:
    """Give all qualifying candidates the same score, so that the tie-break selects among them."""
    return np.where(mask, 1.0, np.nan)


@dataclass(frozen=True)
class CrewReferrals:
    patients: IntArray
    referred_at: IntArray
    unmatched_count: int  # rows without a valid date or a matching patient

    @classmethod
    def from_rows(
        cls,
        rows: Sequence[PatientListRow],
        keys: Sequence[str],
        timezone: tzinfo,
        identity_rule: IdentityRule = "id",
    ) -> Self:
        index_by_key = {key: patient for patient, key in enumerate(keys)}
        referrals = []
        for row in rows:
            row_keys = build_row_identity_keys(row, identity_rule)
            matching_indexes = [index_by_key[key] for key in row_keys if key in index_by_key]
            referral_date = row.dates.get("referred_at")
            if matching_indexes and referral_date:
                # A date without a time means the end of that day, after any call on that day.
                delay_seconds = SECONDS_PER_DAY if referral_date.time() == time() else 0
                timestamp = int(convert_to_epoch_seconds(referral_date, timezone)) + delay_seconds
                referrals.append((matching_indexes[0], timestamp))
        if not referrals:
            raise UserError(
                "No crew referral row has both a valid date and a patient who matches a call. "
                "Specify the columns with --crew-map patient_id=COLUMN and referred_at=COLUMN."
            )
        patients, timestamps = np.array(referrals).T
        return cls(patients, timestamps, len(rows) - len(referrals))

    def get_referred_patients(self, start_timestamp: int, end_timestamp: int) -> IntArray:
        return self.patients[
            (self.referred_at > start_timestamp) & (self.referred_at <= end_timestamp)
        ]
