"""Feature selection and standardization, fitted on the training rows only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.preprocessing import StandardScaler, normalize

from batch.studies.return72.cohort import Return72Cohort
from batch.training.outcome_model import compute_input_ranges, select_correlated_features
from emsrisk_core.domain.outcomes.feature_table import get_feature_family
from emsrisk_core.domain.outcomes.model import FeatureRange, preprocess_features
from emsrisk_core.domain.primitives import BoolArray, FloatArray

MAX_FEATURE_COUNT = 200
LABEL_BY_CLINICAL_SCORE_FEATURE = {
    "demographic:age": "age",
    "vital:systolic last": "systolic pressure",
    "vital:pulse last": "pulse",
    "chronic:charlson": "Charlson index",
    "stay:hours": "length of stay",
}
# The paper uses patient attributes, the index visit and the count of prior visits.
_PAPER_FEATURE_PREFIXES = (
    "demographic",
    "social",
    "chronic",
    "condition",
    "stay",
    "vital",
    "use:emergency",
)
_ORDER_FEATURE_FAMILIES = ("stay_order", "stay_medication")
_MAX_Z_SCORE = 6  # without clipping, a rare binary feature would dominate the clustering


def select_paper_features(cohort: Return72Cohort, training_mask: BoolArray) -> list[str]:
    prefixes = _PAPER_FEATURE_PREFIXES if cohort.population.has_hospital_data else ("",)
    return select_correlated_features(
        cohort.table, cohort.has_return.astype(float), training_mask, MAX_FEATURE_COUNT, prefixes
    )


def is_discharge_feature(name: str) -> bool:
    is_last_vital = get_feature_family(name) == "vital" and name.endswith(" last")
    return is_last_vital or name.startswith(("stay:hours", "stay:disposition", "stay_diagnosis"))


@dataclass(frozen=True)
class Return72Preprocessor:
    range_by_feature: dict[str, FeatureRange]
    inverse_frequency_by_order: dict[str, float]  # IDF weights, with patients as documents
    scaler: StandardScaler

    @classmethod
    def fit(
        cls, cohort: Return72Cohort, feature_names: Sequence[str], training_mask: BoolArray
    ) -> Self:
        matrix = cohort.table.to_dense(feature_names)[training_mask]
        patients = cohort.patients[training_mask]
        patient_count = len(np.unique(patients))
        inverse_frequency_by_order_feature: dict[str, float] = {
            name: 1 + np.log(patient_count / len(np.unique(patients[column > 0])))
            for name, column in zip(feature_names, matrix.T, strict=True)
            if get_feature_family(name) in _ORDER_FEATURE_FAMILIES
        }
        range_by_feature = compute_input_ranges(matrix, feature_names)
        preprocessor = cls(range_by_feature, inverse_frequency_by_order_feature, StandardScaler())
        preprocessor.scaler.fit(preprocessor._build_unscaled_matrix(cohort, training_mask))
        return preprocessor

    @property
    def feature_names(self) -> list[str]:
        weighted_names = [f"{name}, weighted" for name in self.inverse_frequency_by_order]
        order_count_names = ["stay:orders"] if weighted_names else []
        return [*self.range_by_feature, *weighted_names, *order_count_names]

    def build_matrix(self, cohort: Return72Cohort, row_mask: BoolArray) -> FloatArray:
        z_scores: FloatArray = self.scaler.transform(self._build_unscaled_matrix(cohort, row_mask))
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def _build_unscaled_matrix(self, cohort: Return72Cohort, row_mask: BoolArray) -> FloatArray:
        matrix = cohort.table.to_dense(list(self.range_by_feature))[row_mask]
        values = preprocess_features(matrix, self.range_by_feature)
        if not self.inverse_frequency_by_order:
            return values
        orders = cohort.table.to_dense(list(self.inverse_frequency_by_order))[row_mask]
        # Rows are L2-normalized as in TF-IDF; otherwise standardization would cancel the weights.
        order_weights = np.array(list(self.inverse_frequency_by_order.values()))
        return np.column_stack((values, normalize(orders * order_weights), orders.sum(axis=1)))
