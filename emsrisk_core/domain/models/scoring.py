"""Risk scores and their reasons, shared by the live path, the nightly job and the backtest.

The functions that build reasons take the aggregates of one query, and emit no identifying data.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from emsrisk_core.domain.features.definitions import (
    PHRASE_FEATURE_PREFIX,
    FeatureGroup,
    ScoringContext,
)
from emsrisk_core.domain.features.extraction import (
    FeatureExtractor,
    PatientAggregates,
    compute_aggregates,
    compute_call_trend,
)
from emsrisk_core.domain.models.prediction import (
    CallRates,
    OnlineModelState,
    RiskModel,
    compute_threshold_log_odds,
)
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, YES_CODE
from schemas.alerts import Lane
from schemas.settings.county import SuperUserSettings, TeamSettings

CALL_COUNT_MODEL_VERSION = "call counts"
ONLINE_BLEND_WEIGHT = 0.5
SCORING_BATCH_SIZE = 20_000  # limits the size of the feature matrix

# Automatic thresholds never refer a patient with fewer calls.
MIN_REFERRAL_CALLS = 3
# Lower bounds of the automatic thresholds on model scores.
MIN_MODEL_THRESHOLD_BY_LANE = {Lane.RISING: 0.1, Lane.ESTABLISHED: 2.0}

MAX_REASON_COUNT = 4
MIN_EFFECT_RATIO = 1.05  # minimum factor by which a feature group must raise the score
MIN_CALL_FRACTION = 0.15  # minimum fraction of the calls that a reason may describe
MAX_REMAINING_CALLS = 5
MIN_DAYS_LEFT_IN_YEAR = 14  # with fewer days left, the calendar-year count is not mentioned


@dataclass(frozen=True)
class RiskAssessment:
    """One row per query. Risks are NaN without a model, and for super users.

    `score` is `expected_calls` in the established lane, and `expected_calls * sqrt(risk)` in the
    rising lane. Without a model it is `calls_365d`, plus `calls_90d / 100` as a tie-breaker.
    """

    aggregates: PatientAggregates
    is_established: BoolArray
    is_eligible: BoolArray
    score: FloatArray
    expected_calls: FloatArray  # over the prediction horizon
    risk: FloatArray
    batch_risk: FloatArray
    online_risk: FloatArray

    def get_lane(self, row: int) -> Lane:
        return Lane.ESTABLISHED if self.is_established[row] else Lane.RISING

    def get_lane_mask(self, lane: Lane) -> BoolArray:
        return self.is_established if lane is Lane.ESTABLISHED else ~self.is_established


class RiskScorer:
    def __init__(
        self,
        context: ScoringContext,
        model: RiskModel | None,
        online_state: OnlineModelState | None,
        online_blend_weight: float = ONLINE_BLEND_WEIGHT,
    ) -> None:
        self.context = context
        self._online_blend_weight = online_blend_weight
        self.model = model
        self.online_state = online_state or OnlineModelState()
        self.model_version = model.version if model else CALL_COUNT_MODEL_VERSION
        self._feature_extractor = (
            model.create_feature_extractor(context)
            if model
            else FeatureExtractor([], {}, context.phrases)
        )

    def get_min_threshold(self, lane: Lane) -> float:
        """Return the minimum automatic threshold. Reaching it requires MIN_REFERRAL_CALLS calls."""
        return MIN_MODEL_THRESHOLD_BY_LANE[lane] if self.model else float(MIN_REFERRAL_CALLS)

    def assess_patients(
        self, histories: Histories, patients: IntArray, as_of: IntArray
    ) -> RiskAssessment:
        aggregates = compute_aggregates(histories, patients, as_of, self.context)
        results = np.full((5, len(patients)), np.nan)
        score, expected_calls, risks = results[0], results[1], results[2:]
        if self.model:
            for start in range(0, len(patients), SCORING_BATCH_SIZE):
                rows = np.arange(start, min(start + SCORING_BATCH_SIZE, len(patients)))
                batch = aggregates.select_rows(rows)
                matrix = self._feature_extractor.build_matrix(batch, self.model.features)
                results[:, rows] = self._predict_scores(self.model, batch, matrix)
            risks[:, aggregates.is_super_user] = np.nan
            has_too_few_calls = aggregates.calls_total < MIN_REFERRAL_CALLS
            # Rescale these scores to below the minimum threshold; clipping would lose their order.
            score[has_too_few_calls] /= 1 + score[has_too_few_calls] / self.get_min_threshold(
                Lane.RISING
            )
        else:
            score[:] = aggregates.calls_365d + np.minimum(aggregates.calls_90d, 99) / 100
            expected_calls[:] = aggregates.calls_365d * self.context.super_user.horizon_days / 365
        is_eligible = compute_eligibility(aggregates, self.context.team)
        return RiskAssessment(aggregates, aggregates.is_super_user, is_eligible, *results)

    def explain_score(self, assessment: RiskAssessment, row: int) -> list[str]:
        """Return up to MAX_REASON_COUNT sentences: the call counts, then the score drivers."""
        aggregates = assessment.aggregates.select_rows(np.array([row]))
        if not self.model:
            return build_call_count_reasons(aggregates)
        weights_by_feature = dict(zip(self.model.features, self.model.later.weights, strict=True))
        counts = zip(self.context.phrases, aggregates.phrase_call_counts[0].tolist(), strict=True)
        phrase_counts = {
            text: call_count
            for text, call_count in counts
            if weights_by_feature.get(PHRASE_FEATURE_PREFIX + text, 0) > 0
        }
        effect_ratios = self.compute_group_effects(self.model, aggregates)
        return build_model_reasons(
            aggregates, effect_ratios, self.context.super_user, phrase_counts
        )

    def compute_group_effects(
        self, model: RiskModel, aggregates: PatientAggregates
    ) -> dict[FeatureGroup, float]:
        """Return, per group, the ratio of the score to the score with that group at its means."""
        groups_by_feature = self._feature_extractor.get_groups_by_feature(aggregates)
        group_masks = [
            [groups_by_feature.get(name) is group for name in model.features]
            for group in FeatureGroup
        ]
        feature_row = self._feature_extractor.build_matrix(aggregates, model.features)
        matrix = np.vstack(
            (feature_row, np.where(group_masks, list(model.features.values()), feature_row))
        )
        repeated_aggregates = aggregates.select_rows(np.zeros(len(matrix), int))
        score, *ablated_scores = self._predict_scores(model, repeated_aggregates, matrix)[0]
        return {
            group: score / ablated_score
            for group, ablated_score in zip(FeatureGroup, ablated_scores, strict=True)
        }

    def _predict_scores(
        self, model: RiskModel, aggregates: PatientAggregates, matrix: FloatArray
    ) -> FloatArray:
        """Return five rows: score, expected calls, blended risk, batch risk and online risk."""
        rule = self.context.super_user
        days = rule.buffer_days + rule.horizon_days
        rates = CallRates.from_predictors(model.soon, model.later, matrix)
        multiplier = self.online_state.compute_multipliers(aggregates)
        base_log_odds = model.risk(matrix)
        batch_log_odds, online_log_odds = (
            base_log_odds
            + model.reach_weight
            * compute_threshold_log_odds(aggregates, call_rates, days, model.shape, rule)
            for call_rates in (rates, rates.scale_rates(multiplier))
        )
        blend_weight = self._online_blend_weight
        blended_log_odds = batch_log_odds + blend_weight * (online_log_odds - batch_log_odds)
        risks = expit(np.array([blended_log_odds, batch_log_odds, online_log_odds]))
        expected_calls = rates.long_term_rate * multiplier**blend_weight * rule.horizon_days
        scores = np.where(
            aggregates.is_super_user, expected_calls, expected_calls * np.sqrt(risks[0])
        )
        return np.vstack((scores, expected_calls, risks))


def build_call_count_reasons(aggregates: PatientAggregates) -> list[str]:
    return [
        _describe_call_counts(aggregates),
        "Call counts rank the list, as no trained model is in use yet",
    ]


def build_model_reasons(
    aggregates: PatientAggregates,
    effect_ratios: dict[FeatureGroup, float],
    rule: SuperUserSettings,
    phrase_counts: dict[str, int],
) -> list[str]:
    """Return up to MAX_REASON_COUNT sentences, strongest driver first.

    `effect_ratios` has the factor by which each feature group raised the score. `phrase_counts` has
    the call count of each complaint phrase with a positive weight.
    """
    ranked_groups = sorted(effect_ratios, key=effect_ratios.__getitem__, reverse=True)
    sentences = [
        _describe_call_counts(aggregates),
        _describe_super_user_status(aggregates, rule),
        *(
            _describe_feature_group(group, aggregates, phrase_counts)
            for group in ranked_groups
            if effect_ratios[group] >= MIN_EFFECT_RATIO
        ),
    ]
    return [sentence for sentence in sentences if sentence][:MAX_REASON_COUNT]


def _describe_call_counts(aggregates: PatientAggregates) -> str:
    calls_30d, calls_365d = aggregates.calls_30d[0], aggregates.calls_365d[0]
    lift_assist_count = aggregates.lift_assist_count_30d[0]
    if calls_30d < 2:
        return f"{_format_count(calls_365d, 'call')} in 365 days"
    sentence = f"{calls_30d} calls in 30 days"
    if lift_assist_count >= calls_30d * MIN_CALL_FRACTION:
        label = "a lift assist" if lift_assist_count == 1 else "lift assists"
        sentence += f", {lift_assist_count} of them {label}"
    return sentence if calls_365d == calls_30d else f"{sentence}; {calls_365d} in 365 days"


def _describe_super_user_status(
    aggregates: PatientAggregates, rule: SuperUserSettings
) -> str | None:
    """Describe the super-user status, or the remaining call count if within MAX_REMAINING_CALLS."""
    if aggregates.is_super_user[0]:
        calls_text = _format_count(aggregates.calls_3y[0], "call")
        return f"Already a super user, with {calls_text} in three years"
    criteria = [(rule.calls_in_three_years, aggregates.calls_3y[0], "in three years")]
    if aggregates.days_left_in_year[0] >= MIN_DAYS_LEFT_IN_YEAR:
        criteria.append((rule.calls_in_calendar_year, aggregates.calls_this_year[0], "this year"))
    remaining_calls, required_calls, period = min(
        (required_count - actual_count, required_count, period)
        for required_count, actual_count, period in criteria
    )
    if remaining_calls > min(MAX_REMAINING_CALLS, required_calls / 2):
        return None
    remaining_text = _format_count(remaining_calls, "call")
    return f"{remaining_text} short of the {required_calls} {period} that make a super user"


def _describe_feature_group(
    group: FeatureGroup, aggregates: PatientAggregates, phrase_counts: dict[str, int]
) -> str | None:
    """Return None if `group` raised the score by being absent, or has no description."""
    match group:
        case FeatureGroup.CLUSTERING:
            calls_365d = aggregates.calls_365d[0]
            repeat_count = calls_365d - aggregates.episode_count_365d[0]
            if repeat_count >= max(2, calls_365d * MIN_CALL_FRACTION):
                return (
                    f"{repeat_count} of the {calls_365d} calls in 365 days "
                    "came within a week of another"
                )
        case FeatureGroup.TRAJECTORY:
            if compute_call_trend(aggregates)[0] > 0 and _has_recent_call_increase(aggregates):
                return "Calls have been rising over six months"
        case FeatureGroup.LIFT_ASSISTS:
            return _describe_call_fraction(
                aggregates.lift_assist_count[0], aggregates, "needed a lift assist"
            )
        case FeatureGroup.SICKLE_CELL:
            return _describe_call_fraction(
                aggregates.sickle_cell_call_count[0], aggregates, "involved sickle-cell disease"
            )
        case FeatureGroup.FALLS:
            return _describe_call_fraction(aggregates.fall_count[0], aggregates, "followed a fall")
        case FeatureGroup.NON_TRANSPORTS:
            return _describe_call_fraction(
                aggregates.non_transport_count[0], aggregates, "ended without transport"
            )
        case FeatureGroup.PHRASES if phrase_counts:
            top_phrase = max(phrase_counts, key=phrase_counts.__getitem__)
            return _describe_call_fraction(
                phrase_counts[top_phrase], aggregates, f'mentioned "{top_phrase}"'
            )
        case FeatureGroup.LAST_CALL if aggregates.dispatch_reason[0] or aggregates.disposition[0]:
            return "Calls like the latest one are often followed by more"
        case FeatureGroup.AGE if aggregates.age[0] != UNKNOWN_AGE:
            return "People in this age band tend to keep calling"
        case FeatureGroup.HOUSING if aggregates.homeless[0] == YES_CODE:
            return "Recorded as homeless"
        case FeatureGroup.AREA if aggregates.zip_code[0]:
            return "People in this area tend to keep calling"
        case FeatureGroup.BACKGROUND if aggregates.public_insurance[0] or aggregates.gender[0]:
            return "People similar in insurance or gender tend to keep calling"
        case FeatureGroup.HOSPITAL if aggregates.hospital_counts[0].any():
            _, visit_count, admission_count, condition_count = aggregates.hospital_counts[0]
            return (
                f"{_format_count(visit_count, 'emergency department visit')} "
                f"and {_format_count(admission_count, 'admission')} in 365 days, "
                f"with {_format_count(condition_count, 'chronic condition')}"
            )
    return None


def _describe_call_fraction(
    call_count: int, aggregates: PatientAggregates, predicate_text: str
) -> str | None:
    """Return None if `call_count` is below MIN_CALL_FRACTION of the patient's calls."""
    total_count = aggregates.calls_total[0]
    if call_count < max(1, total_count * MIN_CALL_FRACTION):
        return None
    if total_count == 1:
        return f"The only call on record {predicate_text}"
    quantifier = "All" if call_count == total_count else f"{call_count} of"
    return f"{quantifier} {total_count} calls on record {predicate_text}"


def _has_recent_call_increase(aggregates: PatientAggregates) -> bool:
    """Return whether `calls_90d` exceeds the count of the preceding 90 days by at least 2."""
    previous_count = aggregates.get_call_counts(180)[0] - aggregates.calls_90d[0]
    return bool(aggregates.calls_90d[0] >= previous_count + 2)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def compute_eligibility(aggregates: PatientAggregates, team: TeamSettings) -> BoolArray:
    meets_minimum_age = (aggregates.age == UNKNOWN_AGE) | (aggregates.age >= team.minimum_age)
    has_recent_call = aggregates.days_since_last <= team.recent_call_days
    is_eligible: BoolArray = ~aggregates.is_dead & meets_minimum_age & has_recent_call
    return is_eligible
