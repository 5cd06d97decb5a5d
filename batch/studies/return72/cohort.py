"""The cohort of index visits after the paper's exclusions, and its month-stratified split."""

from dataclasses import dataclass
from datetime import datetime, tzinfo

import numpy as np
from numpy.random import Generator

from batch.datasets.subjects import StudyPopulation
from emsrisk_core.domain.features.extraction import compute_aggregates
from emsrisk_core.domain.hospital.episodes import CareEpisodes
from emsrisk_core.domain.outcomes.events import select_discharges, select_outcome_events
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Charts, Timelines
from emsrisk_core.domain.records.visit import UNKNOWN_AGE
from schemas.settings.outcomes import BUILT_IN_OUTCOMES

RETURN_OUTCOME = BUILT_IN_OUTCOMES["return_72h"]
MAX_VISITS_PER_YEAR = 5
TRAINING_SPLIT = "training"
VALIDATION_SPLIT = "validation"
TEST_SPLIT = "test"

# Each tuple lists ICD-10 prefixes, then ICD-9 prefixes.
PSYCHIATRIC_CODE_PREFIXES = ("F", "R4585", *map(str, range(290, 320)), "V6284")
WOUND_CARE_CODE_PREFIXES = (
    "Z480",
    *(f"S{body_region}1" for body_region in range(10)),
    "V583",
    *map(str, range(870, 895)),
)
CODE_PREFIXES_BY_DISEASE = {
    "Heart failure": ("I50", "I110", "I130", "I132", "428"),
    "COPD": ("J41", "J42", "J43", "J44", "491", "492", "496"),
    "Urinary tract infection": ("N10", "N30", "N390", "590", "595", "5990"),
    "Pneumonia": (*(f"J{category}" for category in range(12, 19)), *map(str, range(480, 487))),
}


@dataclass(frozen=True)
class Return72Cohort:
    """Features and labels, with one row per index visit."""

    population: StudyPopulation
    considered_count: int
    excluded_count_by_rule: dict[str, int]  # a visit is counted under the first matching rule
    patients: IntArray
    timestamps: IntArray
    source_indexes: IntArray  # encounter indexes in the dataset; incident indexes if EMS-only
    table: SparseFeatureTable
    has_return: BoolArray
    days_to_return: FloatArray
    mask_by_subgroup: dict[str, BoolArray]

    def split_by_month(self, rng: Generator) -> dict[str, BoolArray]:
        """Return 8:1:1 training, validation and test masks, stratified by month and label."""
        months = convert_to_month_indexes(self.timestamps, self.population.context.timezone)
        order = np.lexsort((rng.random(len(months)), months, self.has_return))
        folds = np.argsort(order) % 10
        return {TRAINING_SPLIT: folds < 8, VALIDATION_SPLIT: folds == 8, TEST_SPLIT: folds == 9}


def build_return72_cohort(population: StudyPopulation) -> Return72Cohort:
    histories, context = population.histories, population.context
    visits = select_outcome_events("emergency", histories, population.codebook)
    discharges = select_discharges(histories)
    aggregates = compute_aggregates(
        histories, discharges.patient_indexes, discharges.timestamps, context
    )
    ages = np.where(aggregates.age == UNKNOWN_AGE, np.nan, aggregates.age)
    mask_by_subgroup = {"65 and over": ages >= 65}
    excluded_count_by_rule = {}
    if histories.charts is None or not population.has_hospital_data:
        source_indexes = histories.visits["incident"]
        exclusion_mask_by_rule = {"Died": aggregates.is_dead}
    else:
        encounters = CareEpisodes(histories.charts).emergency_discharges
        source_indexes = encounters.entries["encounter"]
        undischarged_count = len(visits.timestamps) - len(discharges.timestamps)
        excluded_count_by_rule["Admitted, transferred, died or still there"] = undischarged_count
        diagnoses = histories.charts.select_kinds(ChartEntryKind.DIAGNOSIS)
        exclusion_mask_by_rule = _build_clinical_exclusion_masks(encounters, diagnoses)
        mask_by_subgroup |= {
            disease: _build_diagnosis_prefix_mask(encounters, diagnoses, prefixes)
            for disease, prefixes in CODE_PREFIXES_BY_DISEASE.items()
        }
    has_follow_up = population.has_complete_follow_up(discharges.timestamps, RETURN_OUTCOME.days)
    exclusion_mask_by_rule |= {
        "Under 18": ages < 18,
        "Over five visits that year": _build_high_utilizer_mask(
            discharges, visits, context.timezone
        ),
        "Not followed for 72 hours": ~has_follow_up,
    }
    is_included = np.ones(len(discharges.timestamps), bool)
    for rule, is_excluded in exclusion_mask_by_rule.items():
        excluded_count_by_rule[rule] = int((is_included & is_excluded).sum())
        is_included &= ~is_excluded
    patients = discharges.patient_indexes[is_included]
    timestamps = discharges.timestamps[is_included]
    labels = population.compute_outcome_labels(RETURN_OUTCOME, patients, timestamps)
    races = population.race_labels[patients]
    mask_by_race = {f"Race: {race or 'not recorded'}": races == race for race in sorted(set(races))}
    feature_table, _ = population.build_features(
        patients, timestamps, include_latest_encounter=True
    )
    return Return72Cohort(
        population=population,
        considered_count=len(visits.timestamps),
        excluded_count_by_rule=excluded_count_by_rule,
        patients=patients,
        timestamps=timestamps,
        source_indexes=source_indexes[is_included].astype(np.int64),
        table=feature_table,
        has_return=labels.has_event,
        days_to_return=labels.days_to_event,
        mask_by_subgroup=mask_by_race
        | {name: mask[is_included] for name, mask in mask_by_subgroup.items()},
    )


def convert_to_month_indexes(timestamps: IntArray, timezone: tzinfo) -> IntArray:
    """Convert `timestamps` to calendar months since January 1970 in `timezone`."""
    month_starts = [
        datetime(1970 + month // 12, month % 12 + 1, 1, tzinfo=timezone).timestamp()
        for month in range(1632)  # 136 years: the range of an unsigned 32-bit timestamp
    ]
    return np.searchsorted(month_starts[1:], timestamps, "right")


def _build_clinical_exclusion_masks(encounters: Charts, diagnoses: Charts) -> dict[str, BoolArray]:
    primary_diagnoses = diagnoses.filter_entries(diagnoses.entry_values == 1)
    is_psychiatric = _build_diagnosis_prefix_mask(
        encounters, primary_diagnoses, PSYCHIATRIC_CODE_PREFIXES
    )
    is_wound_care = _build_diagnosis_prefix_mask(encounters, diagnoses, WOUND_CARE_CODE_PREFIXES)
    return {
        "Left without being seen": encounters.has_code("left_unseen"),
        "Psychiatric": is_psychiatric,
        "Wound care, with a planned return": is_wound_care,
    }


def _build_diagnosis_prefix_mask(
    encounters: Charts, diagnoses: Charts, prefixes: tuple[str, ...]
) -> BoolArray:
    # Codes longer than an ICD code are SNOMED CT identifiers, to which ICD prefixes do not apply.
    codes = [
        code
        for code in diagnoses.code_table
        if code.startswith(prefixes) and len(code) <= _get_max_icd_length(code)
    ]
    matching_encounters = diagnoses.entries["encounter"][diagnoses.has_code(*codes)]
    return np.isin(encounters.entries["encounter"], matching_encounters)


def _get_max_icd_length(code: str) -> int:
    return 5 if code.isdigit() else 7


def _build_high_utilizer_mask(
    discharges: Timelines, visits: Timelines, timezone: tzinfo
) -> BoolArray:
    """Return a mask of `discharges` in patient-years with over MAX_VISITS_PER_YEAR `visits`."""
    discharge_keys, visit_keys = (
        events.patient_indexes << 32 | convert_to_month_indexes(events.timestamps, timezone) // 12
        for events in (discharges, visits)
    )
    patient_years, visit_counts = np.unique(visit_keys, return_counts=True)
    return np.isin(discharge_keys, patient_years[visit_counts > MAX_VISITS_PER_YEAR])
