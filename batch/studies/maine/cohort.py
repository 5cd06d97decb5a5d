"""The retrospective cohort, its three-way split, and the prospective cohort six months later."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from batch.datasets.population import Population
from emsrisk_core.domain.features.extraction import PatientAggregates
from emsrisk_core.domain.outcomes.events import select_active_patients
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from schemas.errors import UserError
from schemas.outcome_scores import POPULATION_OUTCOME_NAME
from schemas.settings.outcomes import BUILT_IN_OUTCOMES

MAINE_OUTCOME = BUILT_IN_OUTCOMES[POPULATION_OUTCOME_NAME]
MIN_HISTORY_DAYS = 180
MIN_PATIENTS_PER_CLASS = 150


@dataclass(frozen=True)
class MaineCohort:
    """One row per patient with a visit or coverage in the year before `as_of`."""

    as_of: int
    table: SparseFeatureTable
    aggregates: PatientAggregates
    is_alive: BoolArray  # at the end of follow-up; other rows are excluded from the analysis
    visit_counts: IntArray
    days_to_first_visit: FloatArray  # infinity if there is no visit during follow-up

    @classmethod
    def from_population(cls, population: Population, as_of: int) -> Self:
        patients = select_active_patients(population.histories, as_of)
        timestamps = np.full(len(patients), as_of)
        feature_table, aggregates = population.build_features(patients, timestamps)
        labels = population.compute_outcome_labels(MAINE_OUTCOME, patients, timestamps)
        is_alive = ~aggregates.is_dead & ~labels.has_died
        days_to_first_visit = np.where(labels.has_event, labels.days_to_event, np.inf)
        return cls(
            as_of, feature_table, aggregates, is_alive, labels.event_count, days_to_first_visit
        )

    @property
    def has_visit(self) -> BoolArray:
        return self.visit_counts > 0

    def split_stratified(self, prior_visits_feature: str, seed: int) -> list[BoolArray]:
        """Return three disjoint, equally sized masks of the living patients.

        The six strata cross any chronic disease with 0, 1 or at least 2 prior visits.
        """
        columns = self.table.to_dense(["chronic:count", prior_visits_feature])
        chronic_counts, prior_visits = columns.T
        strata = np.where(
            self.is_alive, 3 * (chronic_counts > 0) + prior_visits.clip(max=2), np.inf
        )
        order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
        split_indexes = np.argsort(order) % 3
        return [self.is_alive & (split_indexes == index) for index in range(3)]


def build_maine_cohorts(population: Population) -> tuple[MaineCohort, MaineCohort]:
    """Return the retrospective and prospective cohorts.

    Retrospective follow-up ends where prospective follow-up starts, which prevents label leakage.
    """
    start, end = population.observed_period
    horizon_seconds = MAINE_OUTCOME.days * SECONDS_PER_DAY
    as_of_timestamps = np.array([end - 2 * horizon_seconds, end - horizon_seconds])
    follow_up_days = 2 * MAINE_OUTCOME.days
    if as_of_timestamps[0] - start < MIN_HISTORY_DAYS * SECONDS_PER_DAY:
        raise UserError(
            f"The Maine design needs {MIN_HISTORY_DAYS + follow_up_days} days of records; two "
            f"years are recommended. The dataset spans {(end - start) // SECONDS_PER_DAY} days. "
            "Provide a longer dataset."
        )
    if not population.has_complete_follow_up(as_of_timestamps, MAINE_OUTCOME.days).all():
        raise UserError(
            f"The Maine design uses the last {follow_up_days} days of records as follow-up, and "
            "feed coverage of that period is incomplete. Add the missing files, or truncate the "
            "dataset before the gap."
        )
    retrospective, prospective = (
        MaineCohort.from_population(population, as_of) for as_of in as_of_timestamps.tolist()
    )
    for cohort in (retrospective, prospective):
        class_counts = np.bincount(cohort.has_visit[cohort.is_alive], minlength=2)
        if class_counts.min() < MIN_PATIENTS_PER_CLASS:
            raise UserError(
                f"The Maine design needs {MIN_PATIENTS_PER_CLASS} existing patients with a visit "
                f"within {MAINE_OUTCOME.days} days, and {MIN_PATIENTS_PER_CLASS} without, in both "
                "the retrospective and the prospective cohort. Provide a larger dataset."
            )
    return retrospective, prospective
