"""Nested feature sets for the ablation. Each set is a superset of the preceding set."""

import numpy as np

from batch.studies.medicaid.cohort import MedicaidCohort
from batch.training.outcome_model import MIN_ROWS_PER_FEATURE
from emsrisk_core.domain.outcomes.feature_table import get_feature_family

BASELINE_FEATURE_SET = "baseline"
TRAJECTORY_FEATURE_SET = "trajectories"
AREA_FEATURE_SET = "area"
SOCIAL_FEATURE_SET = "individual"
CLINICAL_PREFIXES = ("condition:", "diagnosis:", "medication:")
COVERAGE_LOSS_FEATURE = "chance of losing coverage"
MAX_FEATURES_PER_FAMILY = 60  # ungrouped codes can produce thousands of features
SKIP_REASON_BY_FEATURE_SET = {
    BASELINE_FEATURE_SET: "It needs ages, genders or codes.",
    TRAJECTORY_FEATURE_SET: "Too few patients had any visit in their first six months.",
    AREA_FEATURE_SET: (
        "It needs ZIP codes, and a table of figures for them in `hospital.area_table`."
    ),
    SOCIAL_FEATURE_SET: (
        "It needs social factors, such as housing or language, recorded for more patients."
    ),
}
# A feature is added by the first set with a matching prefix.
_PREFIXES_BY_FEATURE_SET = {
    BASELINE_FEATURE_SET: (
        "demographic:",
        *CLINICAL_PREFIXES,
        "chronic:",
        "procedure:",
        "order:",
        "ems:last_d",
    ),
    TRAJECTORY_FEATURE_SET: ("use:", "trend:", "ems:"),
    AREA_FEATURE_SET: ("area:",),
    SOCIAL_FEATURE_SET: ("social:",),
}


def select_feature_sets(cohort: MedicaidCohort) -> dict[str, list[str]]:
    """Return the feature names of each set, omitting sets that add no feature."""
    available_features = _select_frequent_features(cohort)
    features_by_set = {}
    prefixes: tuple[str, ...] = ()
    previous_count = 0
    for set_name, added_prefixes in _PREFIXES_BY_FEATURE_SET.items():
        prefixes += added_prefixes
        feature_names = [name for name in available_features if name.startswith(prefixes)]
        if len(feature_names) > previous_count:
            features_by_set[set_name] = feature_names
            previous_count = len(feature_names)
    return features_by_set


def _select_frequent_features(cohort: MedicaidCohort) -> list[str]:
    """Return each family's MAX_FEATURES_PER_FAMILY most frequent features in the training set."""
    training_mask = cohort.split.train
    features_by_family: dict[str, list[str]] = {}
    for name in cohort.table.select_column_names(MIN_ROWS_PER_FEATURE, training_mask):
        features_by_family.setdefault(get_feature_family(name), []).append(name)

    def count_nonzero_rows(name: str) -> int:
        return int(np.count_nonzero(cohort.get_column(name)[training_mask]))

    return sorted(
        name
        for names in features_by_family.values()
        for name in sorted(names, key=count_nonzero_rows, reverse=True)[:MAX_FEATURES_PER_FAMILY]
    )
