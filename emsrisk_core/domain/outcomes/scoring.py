"""Scores patients for the enabled outcomes, for patient pages and alerts."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.outcomes.events import select_discharges
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.outcomes.features import build_outcome_features
from emsrisk_core.domain.outcomes.formatting import format_driver_label, format_outcome_label
from emsrisk_core.domain.outcomes.model import OutcomeModel, OutcomeModelBundle
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Histories
from schemas.outcome_scores import OutcomeScore

MAX_DRIVER_COUNT = 3
MIN_EFFECT_LOG_ODDS = 0.1


@dataclass(frozen=True)
class CohortScores:
    """The living patients who are in one outcome's cohort."""

    outcome_name: str
    model: OutcomeModel
    description: str
    patients: IntArray
    as_of: IntArray
    scores: FloatArray
    table: SparseFeatureTable
    table_rows: IntArray  # the row of `table` for each patient

    def explain_score(self, index: int) -> OutcomeScore:
        names = list(self.model.inputs)
        row = self.table_rows[index]
        contributions = self.model.compute_contributions(self.table)[row]
        effects_by_label: defaultdict[str, float] = defaultdict(float)
        for name, contribution in zip(names, contributions, strict=True):
            effects_by_label[format_driver_label(name)] += contribution
        # Only features with a non-zero value are reported as drivers.
        present_names = compress(names, np.nan_to_num(self.table.to_dense(names)[row]))
        labels = set(map(format_driver_label, present_names))
        drivers = sorted(labels, key=lambda label: (-effects_by_label[label], label))[
            :MAX_DRIVER_COUNT
        ]
        return OutcomeScore(
            outcome=self.outcome_name,
            of=self.description,
            is_cost=self.model.outcome.event == "cost",
            score=self.scores[index],
            threshold=self.model.outcome.threshold,
            drivers=[label for label in drivers if effects_by_label[label] >= MIN_EFFECT_LOG_ODDS],
        )


def score_outcomes(
    bundle: OutcomeModelBundle, histories: Histories, now: IntArray, context: ScoringContext
) -> list[CohortScores]:
    """`now` has one timestamp per patient. A discharged cohort is scored at the discharge time."""
    cohorts, feature_tables_by_cohort = [], {}
    is_dead = compute_aggregates(histories, np.arange(len(histories)), now, context).is_dead
    for name, model in bundle.models.items():
        outcome = model.outcome
        patients, as_of = np.arange(len(histories)), now
        if is_discharge_cohort := outcome.cohort == "discharged":
            patients, as_of = _select_recent_discharges(bundle, histories, now, outcome.days)
        if not len(patients):
            continue
        if (key := is_discharge_cohort and outcome.days) not in feature_tables_by_cohort:
            query = histories, patients, as_of, context, bundle.codebook
            feature_tables_by_cohort[key], _ = build_outcome_features(
                *query, include_latest_encounter=is_discharge_cohort
            )
        feature_table = feature_tables_by_cohort[key]
        rows = np.flatnonzero(~is_dead[patients])
        label = format_outcome_label(outcome, bundle.has_hospital)
        scores = model.predict_scores(feature_table)[rows]
        cohorts.append(
            CohortScores(
                name, model, label, patients[rows], as_of[rows], scores, feature_table, rows
            )
        )
    return cohorts


def _select_recent_discharges(
    bundle: OutcomeModelBundle, histories: Histories, now: IntArray, days: int
) -> tuple[IntArray, IntArray]:
    """Return the patients discharged within `days` who have not returned, and the timestamps."""
    patients = np.arange(len(histories))
    charts = histories.charts
    discharges = select_discharges(histories, bundle.has_hospital)
    end = discharges.find_end_indexes(patients, now)
    discharged_at = np.append(0, discharges.timestamps)[end]
    is_in_cohort = (end > discharges.row_offsets[:-1]) & (
        discharged_at > now - days * SECONDS_PER_DAY
    )
    if charts is not None and bundle.has_hospital:
        arrivals = charts.select_kinds(ChartEntryKind.EMERGENCY, ChartEntryKind.INPATIENT)
        is_in_cohort &= arrivals.count_entries(patients, discharged_at, now) == 0
    return patients[is_in_cohort], discharged_at[is_in_cohort]
