"""Serializable linear models of outcomes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import expit

from emsrisk_core.domain.models.prediction import LinearPredictor
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable, get_feature_family
from emsrisk_core.domain.primitives import FloatArray
from schemas.clinical_codes import Codebook
from schemas.settings.outcomes import OutcomeDefinition

_COUNT_FAMILIES = {"use", "diagnosis", "medication", "procedure", "order"}


class FeatureRange(NamedTuple):
    """A feature's range in training. Outliers, such as data entry errors, are clipped to it."""

    min_value: float
    imputed_value: float  # replaces NaN
    max_value: float


class OutcomeModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    outcome: OutcomeDefinition
    inputs: dict[str, FeatureRange]
    line: LinearPredictor = Field(
        description="Log odds, or log dollars per month, from the preprocessed features."
    )
    ceiling: float = Field(
        1, gt=0, description="Upper bound of the score: a probability or a cost."
    )
    metrics: dict[str, float] = {}

    def predict_scores(self, table: SparseFeatureTable) -> FloatArray:
        linear_terms = self.line(
            preprocess_features(table.to_dense(list(self.inputs)), self.inputs)
        )
        is_cost = self.outcome.event == "cost"
        scores: FloatArray = self.ceiling * expit(linear_terms - np.log(self.ceiling) * is_cost)
        return scores

    def compute_contributions(self, table: SparseFeatureTable) -> FloatArray:
        """Return each feature's contribution to each row's log odds, relative to imputed values."""
        imputed_values = np.array([[feature.imputed_value for feature in self.inputs.values()]])
        features = preprocess_features(table.to_dense(list(self.inputs)), self.inputs)
        deviations = features - preprocess_features(imputed_values, self.inputs)
        contributions: FloatArray = deviations * np.array(self.line.weights)
        return contributions


class OutcomeModelBundle(BaseModel):
    """The models and tables for live scoring. The nightly job replaces the whole bundle."""

    version: str
    has_hospital: bool
    codebook: Codebook
    models: dict[str, OutcomeModel]


def preprocess_features(
    matrix: NDArray[np.floating[Any]], inputs: dict[str, FeatureRange]
) -> FloatArray:
    """Impute NaN, clip each feature to its range, and apply arcsinh to counts."""
    min_values, imputed_values, max_values = np.array(list(inputs.values())).reshape(-1, 3).T
    values: FloatArray = np.where(np.isnan(matrix), imputed_values, matrix).clip(
        min_values, max_values
    )
    is_count = [
        get_feature_family(name) in _COUNT_FAMILIES or name.startswith("ems:calls_")
        for name in inputs
    ]
    values[:, is_count] = np.arcsinh(values[:, is_count])
    return np.ascontiguousarray(values)
