"""A baseline policy: the Guilford logistic model, applied once a year."""

import numpy as np

from batch.backtest.guilford.cohort import (
    ANTECEDENT_DAYS,
    GuilfordCohort,
    GuilfordWindows,
    build_labeled_cohort,
)
from batch.backtest.guilford.features import build_predictors, sort_rows_by_value
from batch.backtest.guilford.models import (
    GuilfordLogisticConfig,
    count_minority_class,
    fit_and_score_candidates,
)
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray
from emsrisk_core.domain.records.history import Histories

BASELINE_MODEL_CONFIG = GuilfordLogisticConfig(penalty=0.01, mixture=0.5)
MIN_PATIENTS_PER_CLASS = 10


def compute_yearly_list_scores(
    histories: Histories, as_of: int, context: ScoringContext, seed: int
) -> FloatArray | None:
    """Score each patient from the visits before `as_of`, without census features.

    The score is NaN for a patient who has no call in the last year or is a super user by that
    year's calls. Return None if `histories` spans fewer than MIN_STUDY_PERIOD_DAYS, or a class has
    fewer than MIN_PATIENTS_PER_CLASS patients.
    """
    histories = histories.truncate_to_timestamp(as_of - 1)
    first_timestamp = int(histories.timestamps.min(initial=as_of))
    windows = GuilfordWindows.from_time_range(first_timestamp, as_of, context.timezone)
    if windows is None:
        return None
    training_cohort, labels = build_labeled_cohort(histories, windows, context)
    if count_minority_class(labels) < MIN_PATIENTS_PER_CLASS:
        return None
    start = as_of - ANTECEDENT_DAYS * SECONDS_PER_DAY
    current_cohort = GuilfordCohort.from_histories(histories, start, as_of, context)
    scores = np.full(len(histories), np.nan)
    if len(current_cohort.patients):
        training_table = build_predictors(training_cohort.aggregates, {})
        training_set = sort_rows_by_value(training_table, labels)
        scoring_table = build_predictors(current_cohort.aggregates, {})
        (scores[current_cohort.patients],) = fit_and_score_candidates(
            [BASELINE_MODEL_CONFIG], *training_set, scoring_table, seed
        )
    return scores
