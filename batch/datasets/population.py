"""All EMS and hospital patients, as input to the studies and to outcome training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from batch.datasets.dataset import Dataset
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.extraction import PatientAggregates
from emsrisk_core.domain.outcomes.events import (
    OutcomeLabels,
    compute_outcome_labels,
    select_outcome_events,
)
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.outcomes.features import build_outcome_features
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from emsrisk_core.domain.records.history import FeedCoverage, Histories
from schemas.clinical_codes import Codebook
from schemas.settings.outcomes import OutcomeDefinition

# The fraction of a follow-up period that the feed must cover for a negative label to be valid.
MIN_FOLLOW_UP_COVERAGE = 0.9


@dataclass(frozen=True)
class Population:
    """A dataset including its hospital-only patients, with the codebook for their charts."""

    dataset: Dataset
    codebook: Codebook

    @property
    def patients(self) -> list[str]:
        return self.dataset.all_patients

    @property
    def histories(self) -> Histories:
        return self.dataset.all_histories

    @property
    def context(self) -> ScoringContext:
        return self.dataset.context

    @property
    def has_hospital_data(self) -> bool:
        return self.histories.has_encounters

    @cached_property
    def observed_period(self) -> tuple[int, int]:
        """The first and last event timestamps, excluding sparse early months; (0, 0) if empty."""
        if not len(timestamps := self._event_timestamps):
            return 0, 0
        months, counts = np.unique(timestamps // (30 * SECONDS_PER_DAY), return_counts=True)
        median_count = np.median(np.repeat(counts, counts))  # weighted by event
        start = months[np.argmax(counts >= median_count / 5)] * 30 * SECONDS_PER_DAY
        return int(timestamps[timestamps >= start].min()), int(timestamps.max())

    def replace_histories(self, histories: Histories) -> Self:
        """Return a copy with `histories`, which must have the same patient indexes."""
        return replace(self, dataset=replace(self.dataset, all_histories=histories))

    def has_complete_follow_up(self, as_of: IntArray, days: int) -> BoolArray:
        """Return whether the `days` after each `as_of` have ended, with MIN_FOLLOW_UP_COVERAGE."""
        end = as_of + days * SECONDS_PER_DAY
        coverage = FeedCoverage.from_timestamps(self._event_timestamps)
        is_covered = coverage.count_observed_days(as_of, end) >= MIN_FOLLOW_UP_COVERAGE * days
        is_complete: BoolArray = (end <= self.observed_period[1]) & is_covered
        return is_complete

    def build_features(
        self,
        patients: IntArray,
        as_of: IntArray,
        lookback_days: int = 365,
        include_latest_encounter: bool = False,
    ) -> tuple[SparseFeatureTable, PatientAggregates]:
        return build_outcome_features(
            self.histories,
            patients,
            as_of,
            self.context,
            self.codebook,
            lookback_days,
            include_latest_encounter,
        )

    def compute_outcome_labels(
        self, outcome: OutcomeDefinition, patients: IntArray, as_of: IntArray
    ) -> OutcomeLabels:
        return compute_outcome_labels(outcome, self.histories, patients, as_of, self.codebook)

    @cached_property
    def _event_timestamps(self) -> IntArray:
        return select_outcome_events("acute", self.histories, self.codebook).timestamps
