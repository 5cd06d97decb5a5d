"""A holdout period's callers and their follow-up calls, for paired model comparisons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.labels import censor_follow_up, count_follow_up_calls
from emsrisk_core.domain.models.prediction import SHORT_TERM_DAYS, RiskModel
from emsrisk_core.domain.models.scoring import MIN_REFERRAL_CALLS, RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories

TOP_FRACTION = 0.1
MIN_SELECTED_PATIENTS = 20
# In standard errors. Above 2 because each nightly run makes several comparisons.
SIGNIFICANCE_Z_SCORE = 2.5
# With many patients, even a negligible difference is statistically significant.
MIN_RELATIVE_DIFFERENCE = 0.05


@dataclass(frozen=True)
class HoldoutMetrics:
    """Per-patient contributions to a model's ranking and deviance metrics."""

    # Sums to the annual rate of follow-up calls among the highest-ranked patients.
    later_call_contributions: FloatArray
    # Sums to the mean Poisson deviance of the expected follow-up calls.
    deviance_contributions: FloatArray

    def has_worse_ranking(self, other: Self) -> bool:
        return _is_significantly_less(self.later_call_contributions, other.later_call_contributions)

    def has_worse_deviance(self, other: Self) -> bool:
        return _is_significantly_less(other.deviance_contributions, self.deviance_contributions)


class HoldoutSet:
    """Repeat callers, each scored at their first call in the first third of `start` to `end`."""

    def __init__(
        self,
        histories: Histories,
        start: int,
        end: int,
        context: ScoringContext,
        censored_at: IntArray | None,
    ) -> None:
        callers, call_timestamps = histories.patient_indexes, histories.timestamps
        call_numbers = np.arange(len(callers)) - histories.row_offsets[callers] + 1
        is_in_window = (call_timestamps > start) & (call_timestamps <= start + (end - start) // 3)
        is_candidate = is_in_window & (call_numbers >= MIN_REFERRAL_CALLS)
        patients, first_rows = np.unique(callers[is_candidate], return_index=True)
        timestamps = call_timestamps[is_candidate][first_rows]
        starts = np.minimum(timestamps + SHORT_TERM_DAYS * SECONDS_PER_DAY, end)
        ends = censor_follow_up(starts, np.full(len(timestamps), end), patients, censored_at)
        call_counts, _ = count_follow_up_calls(histories, patients, starts, ends, context)
        # Exposure continues after a death, because that patient's slot prevents no calls.
        exposure_years = context.coverage.count_observed_days(starts, ends) / 365
        # Sort by value, so that ties and rounding do not depend on the pseudonym key.
        rows = np.lexsort((exposure_years, call_counts, timestamps))
        rows = rows[exposure_years[rows] >= 7 / 365]
        self._scoring_inputs = histories, patients[rows], timestamps[rows]
        self._context = context
        self._call_counts = call_counts[rows]
        self._exposure_years = exposure_years[rows]

    def __len__(self) -> int:
        return len(self._call_counts)

    def evaluate_model(self, model: RiskModel | None) -> HoldoutMetrics:
        """Evaluate `model`, or if it is None, the baseline that predicts the 365-day call count."""
        assessment = RiskScorer(self._context, model, None).assess_patients(*self._scoring_inputs)
        is_selected = np.zeros(len(self), bool)
        for lane_mask in (assessment.is_established, ~assessment.is_established):
            is_selected |= _select_top_scores(assessment.score, lane_mask & assessment.is_eligible)
        call_counts, exposure_years = self._call_counts, self._exposure_years
        expected_calls = np.maximum(assessment.expected_calls, 0.1) * exposure_years
        expected_calls *= 365 / self._context.super_user.horizon_days
        deviances = 2 * (
            xlogy(call_counts, call_counts / expected_calls) - call_counts + expected_calls
        )
        return HoldoutMetrics(
            later_call_contributions=call_counts
            * is_selected
            / max(exposure_years[is_selected].sum(), 1e-9),
            deviance_contributions=deviances / len(self),
        )


def _select_top_scores(scores: FloatArray, mask: BoolArray) -> BoolArray:
    count = min(max(round(mask.sum() * TOP_FRACTION), MIN_SELECTED_PATIENTS), mask.sum() // 2)
    is_selected = np.zeros(len(scores), bool)
    is_selected[np.argsort(np.where(mask, -scores, np.inf), kind="stable")[:count]] = True
    return is_selected


def _is_significantly_less(values: FloatArray, reference_values: FloatArray) -> bool:
    """Test whether `values` has the smaller sum. Pairing by patient removes shared variance."""
    differences = reference_values - values
    noise_margin = SIGNIFICANCE_Z_SCORE * differences.std() * np.sqrt(len(differences))
    relative_margin = MIN_RELATIVE_DIFFERENCE * reference_values.sum()
    return bool(differences.sum() > max(noise_margin, relative_margin))
