"""The Medicaid cohort: eligibility, as-of timestamps, features, targets and the split."""

from dataclasses import dataclass

import numpy as np

from batch.datasets.subjects import StudyPopulation
from emsrisk_core.domain.features.demographic_groups import GroupLabels
from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.outcomes.events import describe_missing_data, select_active_patients
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Charts
from schemas.errors import UserError
from schemas.settings.outcomes import BUILT_IN_OUTCOMES, SIX_MONTH_HORIZON_DAYS

OUTCOME_BY_NAME = {
    name: BUILT_IN_OUTCOMES[f"{name}_6m"] for name in ("acute", "non_emergent", "cost")
}
COVERAGE_LOSS_OUTCOME = "coverage_loss"
MAX_PATIENT_COUNT = 50_000
MIN_PATIENT_COUNT = 500
MIN_PATIENTS_PER_CLASS = 100
TRAINING_FRACTION = 0.6
VALIDATION_FRACTION = 0.15
TEST_FRACTION = 1 - TRAINING_FRACTION - VALIDATION_FRACTION
HALF_YEAR_SECONDS = SIX_MONTH_HORIZON_DAYS * SECONDS_PER_DAY
# Gaps up to this length are administrative, and count as continuous coverage.
MAX_COVERAGE_GAP_SECONDS = 7 * SECONDS_PER_DAY


@dataclass(frozen=True)
class MedicaidSplit:
    """Row masks of the training, validation and test sets."""

    train: BoolArray
    validation: BoolArray
    test: BoolArray

    def filter_rows(self, mask: BoolArray) -> MedicaidSplit:
        return MedicaidSplit(self.train & mask, self.validation & mask, self.test & mask)

    def has_enough_samples(self, target: FloatArray) -> bool:
        """Return whether each set has its fraction of MIN_PATIENTS_PER_CLASS in both classes."""
        masks = self.train, self.validation, self.test
        fractions = TRAINING_FRACTION, VALIDATION_FRACTION, TEST_FRACTION
        return all(
            np.bincount(target[mask] > 0, minlength=2).min() >= MIN_PATIENTS_PER_CLASS * fraction
            for mask, fraction in zip(masks, fractions, strict=True)
        )


@dataclass(frozen=True)
class MedicaidCohort:
    """Features and targets, with one row per patient."""

    table: SparseFeatureTable
    as_of: IntArray
    race_labels: GroupLabels  # for equity audits only; never a model input
    targets: dict[str, FloatArray]
    split: MedicaidSplit
    eligible_count: int
    has_members: bool
    skip_reasons: dict[str, str]

    def get_column(self, name: str) -> FloatArray:
        return self.table.to_dense([name])[:, 0].astype(np.float64)


def build_medicaid_cohort(
    population: StudyPopulation, seed: int, max_patient_count: int = MAX_PATIENT_COUNT
) -> MedicaidCohort:
    rng = np.random.default_rng(seed)
    charts = population.histories.charts
    coverage = None if charts is None else charts.coverage_periods
    if coverage is not None and len(coverage.timestamps):
        feed_start = population.observed_period[0]
        patients, as_of, loses_coverage = _select_covered_members(coverage, feed_start)
    else:
        patients, as_of = _select_observed_patients(population)
        loses_coverage = None
    has_follow_up = population.has_complete_follow_up(as_of, SIX_MONTH_HORIZON_DAYS)
    is_dead = compute_aggregates(population.histories, patients, as_of, population.context).is_dead
    eligible_rows = np.flatnonzero(has_follow_up & ~is_dead)
    if len(eligible_rows) < MIN_PATIENT_COUNT:
        raise UserError(
            f"This study needs {MIN_PATIENT_COUNT} patients with six months of history and six "
            "months of follow-up. Provide over a year of calls or encounters with continuous feed "
            "coverage. Any coverage periods must overlap that date range."
        )
    rows = np.sort(rng.permutation(eligible_rows)[:max_patient_count])
    patients, as_of = patients[rows], as_of[rows]
    if loses_coverage is not None:
        loses_coverage = loses_coverage[rows]
    split = _split_rows(len(rows), rng)
    target_by_outcome, skip_reason_by_analysis = _build_targets(
        population, patients, as_of, loses_coverage
    )
    for name in [
        name for name, target in target_by_outcome.items() if not split.has_enough_samples(target)
    ]:
        skip_reason_by_analysis[name] = (
            f"It needs about {MIN_PATIENTS_PER_CLASS} patients with it, and as many without."
        )
        del target_by_outcome[name]
    if "acute" not in target_by_outcome:
        raise UserError(
            f"The acute care outcome cannot be modeled. {skip_reason_by_analysis['acute']}"
        )
    feature_table, _ = population.build_features(patients, as_of, SIX_MONTH_HORIZON_DAYS)
    return MedicaidCohort(
        table=feature_table,
        as_of=as_of,
        race_labels=population.race_labels[patients],
        targets=target_by_outcome,
        split=split,
        eligible_count=len(eligible_rows),
        has_members=loses_coverage is not None,
        skip_reasons=skip_reason_by_analysis,
    )


def _split_rows(row_count: int, rng: np.random.Generator) -> MedicaidSplit:
    quantiles = rng.permutation(row_count) / row_count
    training_mask = quantiles < TRAINING_FRACTION
    test_mask = quantiles >= TRAINING_FRACTION + VALIDATION_FRACTION
    return MedicaidSplit(training_mask, ~training_mask & ~test_mask, test_mask)


def _select_covered_members(
    coverage: Charts, feed_start: int
) -> tuple[IntArray, IntArray, BoolArray]:
    """Return (patients, as-of timestamps, coverage loss labels).

    A spell is a sequence of continuous coverage periods. A member is selected if still covered six
    months into the first spell after `feed_start`, and is labeled True if that spell ends in the
    following six months.
    """
    periods = coverage.filter_entries(coverage.entries["until"] > feed_start)
    # Keys pack (patient index, timestamp) into 64 bits, so one running maximum covers all patients.
    patient_keys = periods.patient_indexes << 32
    period_ends = periods.entries["until"].astype(np.int64)
    max_end_keys = np.maximum.accumulate(patient_keys | period_ends)
    previous_end_keys = np.append(-1, max_end_keys)[:-1]
    follows_gap = (patient_keys | periods.timestamps) > previous_end_keys + MAX_COVERAGE_GAP_SECONDS
    starts_spell = (patient_keys > previous_end_keys) | follows_gap
    patients, first_spells = np.unique(periods.patient_indexes[starts_spell], return_index=True)
    spell_ends = (max_end_keys[np.roll(starts_spell, -1)] & 0xFFFFFFFF)[first_spells]
    as_of = periods.timestamps[starts_spell][first_spells].clip(feed_start) + HALF_YEAR_SECONDS
    follow_up_ends = as_of + HALF_YEAR_SECONDS
    # Coverage status is censored after the end of the roster.
    roster_end = period_ends.max(initial=0)
    is_eligible = (spell_ends > as_of) & (follow_up_ends <= roster_end)
    return patients[is_eligible], as_of[is_eligible], (spell_ends < follow_up_ends)[is_eligible]


def _select_observed_patients(population: StudyPopulation) -> tuple[IntArray, IntArray]:
    """Return (patients, as-of timestamps) for a dataset without coverage periods.

    The as-of timestamp is the end of the first half-year in which the patient was active.
    """
    start, end = population.observed_period
    as_of = np.zeros(len(population.histories), np.int64)
    for timestamp in reversed(range(start + HALF_YEAR_SECONDS, end, HALF_YEAR_SECONDS)):
        patients = select_active_patients(population.histories, timestamp, SIX_MONTH_HORIZON_DAYS)
        as_of[patients] = timestamp
    return np.flatnonzero(as_of), as_of[as_of > 0]


def _build_targets(
    population: StudyPopulation,
    patients: IntArray,
    as_of: IntArray,
    loses_coverage: BoolArray | None,
) -> tuple[dict[str, FloatArray], dict[str, str]]:
    """Return the target of each available outcome, and the reason for each skipped analysis."""
    target_by_outcome: dict[str, FloatArray] = {}
    skip_reason_by_analysis = {}
    if loses_coverage is None:
        skip_reason_by_analysis[COVERAGE_LOSS_OUTCOME] = (
            "It needs periods of coverage. Silence in a feed is not an exit."
        )
    elif not loses_coverage.any():
        skip_reason_by_analysis[COVERAGE_LOSS_OUTCOME] = (
            "The roster has no dates on which these members' coverage ended."
        )
    else:
        labels = population.compute_outcome_labels(OUTCOME_BY_NAME["acute"], patients, as_of)
        target_by_outcome[COVERAGE_LOSS_OUTCOME] = (loses_coverage & ~labels.has_died).astype(
            np.float64
        )
    charts = population.histories.charts
    if (
        population.has_hospital_data
        and charts is not None
        and not len(charts.select_kinds(ChartEntryKind.EMERGENCY).timestamps)
    ):
        skip_reason_by_analysis["emergency_visits"] = (
            "The files have none, so acute care is admissions alone."
        )
    for name, outcome in OUTCOME_BY_NAME.items():
        if reason := describe_missing_data(outcome, population.histories, population.codebook):
            skip_reason_by_analysis[name] = reason
        else:
            labels = population.compute_outcome_labels(outcome, patients, as_of)
            target = labels.monthly_cost if name == "cost" else labels.has_event
            target_by_outcome[name] = target.astype(np.float64)
    return target_by_outcome, skip_reason_by_analysis
