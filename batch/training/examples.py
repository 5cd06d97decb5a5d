"""Sampling of the risk model's training examples, with their features and targets."""

import math
from dataclasses import dataclass

import numpy as np

from batch.training.config import TrainingConfig
from emsrisk_core.domain.features.definitions import (
    FEATURE_GROUP_BY_INTERACTION,
    AreaStatistics,
    CategoryLevel,
    ScoringContext,
)
from emsrisk_core.domain.features.extraction import (
    FeatureExtractor,
    PatientAggregates,
    compute_aggregates,
    compute_category_codes,
)
from emsrisk_core.domain.features.labels import (
    censor_follow_up,
    compute_super_user_timestamps,
    count_follow_up_calls,
)
from emsrisk_core.domain.models.prediction import SHORT_TERM_DAYS
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import MISSING_CODE

MAX_EXAMPLES = 40_000
MAX_LEVELS_PER_CATEGORY = 30
# A county has few ZIP codes, so this small scale regularizes their weights strongly.
AREA_FEATURE_SCALE = 0.1
# A rarer level would overfit, and could identify individual patients.
MIN_PATIENTS_PER_LEVEL = 50


@dataclass(frozen=True)
class TrainingExamples:
    patients: IntArray
    timestamps: IntArray
    aggregates: PatientAggregates
    levels: list[CategoryLevel]
    areas: AreaStatistics
    feature_names: list[str]
    feature_matrix: FloatArray
    sampling_weights: FloatArray  # inverse sampling probabilities
    short_term_targets: tuple[IntArray, FloatArray]  # call counts and exposure days
    long_term_targets: tuple[IntArray, FloatArray]
    censored_at: IntArray  # independent of the label, so positives have no longer follow-up
    is_at_risk: BoolArray  # not a super user, and followed for at least one day
    super_user_at: IntArray

    @property
    def became_super_user(self) -> BoolArray:
        return self.super_user_at <= self.censored_at


def build_training_examples(
    histories: Histories,
    as_of: int,
    context: ScoringContext,
    config: TrainingConfig,
    censored_at: IntArray | None,
) -> TrainingExamples:
    """Build examples from `histories`, which must end at `as_of`.

    The examples are sorted by timestamp, independently of the order of patients.
    """
    patients, timestamps, probabilities = _sample_calls(histories, as_of, config.seed)
    aggregates = compute_aggregates(histories, patients, timestamps, context)
    is_alive = ~aggregates.is_dead
    levels = _select_frequent_levels(aggregates.select_rows(is_alive), patients[is_alive])
    areas = _standardize_area_features(config.areas, levels)
    extractor = FeatureExtractor(levels, areas, context.phrases)
    feature_names = [
        name
        for name in extractor.get_groups_by_feature(aggregates)
        if not any(substring in name for substring in config.excluded_feature_substrings)
    ]
    matrix = extractor.build_matrix(aggregates, dict.fromkeys(feature_names, 0.0))

    follow_up_days = context.super_user.buffer_days + context.super_user.horizon_days
    end = np.minimum(timestamps + follow_up_days * SECONDS_PER_DAY, as_of)
    end = censor_follow_up(timestamps, end, patients, censored_at)
    short_term_end = np.minimum(timestamps + SHORT_TERM_DAYS * SECONDS_PER_DAY, end)
    short_term_targets = count_follow_up_calls(
        histories, patients, timestamps, short_term_end, context
    )
    # Days after a death count as exposure without calls, so expected calls include mortality.
    long_term_targets = (
        count_follow_up_calls(histories, patients, short_term_end, end, context)[0],
        context.coverage.count_observed_days(short_term_end, end),
    )
    super_user_at = compute_super_user_timestamps(histories, context)[patients]
    has_follow_up = context.coverage.count_observed_days(timestamps, end) >= 1
    is_at_risk = ~aggregates.is_super_user & has_follow_up

    sort_keys = (
        super_user_at,
        end,
        *short_term_targets,
        *long_term_targets,
        probabilities,
        *matrix.T,
        timestamps,
    )
    rows = np.lexsort(sort_keys)
    rows = rows[is_alive[rows]]
    return TrainingExamples(
        patients=patients[rows],
        aggregates=aggregates.select_rows(rows),
        timestamps=timestamps[rows],
        levels=levels,
        areas=areas,
        feature_names=feature_names,
        feature_matrix=matrix[rows],
        sampling_weights=1 / probabilities[rows],
        short_term_targets=(short_term_targets[0][rows], short_term_targets[1][rows]),
        long_term_targets=(long_term_targets[0][rows], long_term_targets[1][rows]),
        censored_at=end[rows],
        is_at_risk=is_at_risk[rows],
        super_user_at=super_user_at[rows],
    )


def _sample_calls(
    histories: Histories, as_of: int, seed: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the patient, timestamp and sampling probability of each sampled example.

    Call counts typical of referral candidates are oversampled. The probability depends only on
    earlier calls, so it does not bias predictions.
    """
    patients, call_timestamps = histories.patient_indexes, histories.timestamps
    window_starts = histories.find_end_indexes(patients, call_timestamps - 730 * SECONDS_PER_DAY)
    call_counts = histories.find_end_indexes(patients, call_timestamps) - window_starts
    weights = np.minimum((call_counts / 5) ** 2, np.minimum(1, 20 / call_counts))
    # fsum is exact, so the total does not depend on the order of the pseudonyms.
    probabilities = np.minimum(weights * MAX_EXAMPLES / math.fsum(weights), 1)
    sampling_draws, delay_draws = _draw_uniform_pairs(call_timestamps, seed)
    # Half of the examples are delayed by up to a year, to train on scores between calls.
    delay_seconds = np.where(delay_draws < 0.5, 0, 365 ** (2 * delay_draws - 1) * SECONDS_PER_DAY)
    timestamps = call_timestamps + delay_seconds.astype(np.int64)
    is_sampled = (sampling_draws < probabilities) & (timestamps < as_of)
    return patients[is_sampled], timestamps[is_sampled], probabilities[is_sampled]


def _draw_uniform_pairs(timestamps: IntArray, seed: int) -> FloatArray:
    """Return two uniform random numbers per timestamp, independently of the input order."""
    unique_timestamps, indexes = np.unique(timestamps, return_inverse=True)
    return np.random.default_rng(seed).random((len(unique_timestamps), 2))[indexes].T


def _select_frequent_levels(
    aggregates: PatientAggregates, patients: IntArray
) -> list[CategoryLevel]:
    levels = []
    for name, codes in compute_category_codes(aggregates).items():
        patient_code_keys = np.unique(patients << 32 | codes)
        if name in FEATURE_GROUP_BY_INTERACTION:
            patient_code_keys = patient_code_keys[patient_code_keys & 0xFFFFFFFF != MISSING_CODE]
        unique_codes, patient_counts = np.unique(patient_code_keys & 0xFFFFFFFF, return_counts=True)
        top_indexes = np.argsort(-patient_counts, kind="stable")[:MAX_LEVELS_PER_CATEGORY]
        if len(unique_codes) > 1:
            frequent_indexes = top_indexes[patient_counts[top_indexes] >= MIN_PATIENTS_PER_LEVEL]
            levels += [(name, int(code)) for code in unique_codes[frequent_indexes]]
    return levels


def _standardize_area_features(
    areas: AreaStatistics, levels: list[CategoryLevel]
) -> AreaStatistics:
    """Standardize the statistics of the 3-digit ZIP prefixes that occur in `levels`.

    Other ZIP codes are omitted, because a rare one could identify a patient.
    """
    zip_prefixes = {code // 100 for name, code in levels if name == "zip_code"}
    standardized_areas = {}
    for name, values_by_zip in areas.items():
        codes = [code for code in values_by_zip if code // 100 in zip_prefixes]
        values = np.array([values_by_zip[code] for code in codes])
        if len(set(values)) > 1:
            z_scores = np.clip((values - values.mean()) / values.std(), -3, 3)
            scaled_values = (z_scores * AREA_FEATURE_SCALE).round(4).tolist()
            standardized_areas[name] = dict(zip(codes, scaled_values, strict=True))
    return standardized_areas
