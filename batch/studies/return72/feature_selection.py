"""Forward selection of features by validation AUC."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from batch.evaluation.metrics import compute_roc_auc
from batch.studies.return72.dice import LabeledMatrix
from emsrisk_core.domain.primitives import FloatArray

SELECTED_FEATURE_COUNT = 20
RIDGE_PENALTY = 10.0


def run_forward_selection(
    training: LabeledMatrix, validation: LabeledMatrix, initial_columns: Sequence[int] = ()
) -> list[int]:
    """Return `initial_columns`, then up to SELECTED_FEATURE_COUNT more in selection order."""
    selected_columns = list(initial_columns)
    column_count = training.features.shape[1]
    while len(selected_columns) < min(len(initial_columns) + SELECTED_FEATURE_COUNT, column_count):
        scores = _score_candidate_columns(training, validation.features, selected_columns)
        candidates = (column for column in range(column_count) if column not in selected_columns)
        best_column = max(
            candidates, key=lambda column: compute_roc_auc(validation.labels, scores[:, column])
        )
        selected_columns.append(best_column)
    return selected_columns


def _score_candidate_columns(
    training: LabeledMatrix, validation_features: FloatArray, selected_columns: list[int]
) -> FloatArray:
    """Return the validation log odds after adding each column to `selected_columns`.

    Each refit is approximated by one Newton step from the fit on `selected_columns`, so one
    matrix product replaces hundreds of fits.
    """
    features, labels = training
    training_design, validation_design = (
        np.column_stack((np.ones(len(matrix)), matrix[:, selected_columns]))
        for matrix in (features, validation_features)
    )
    regression = LogisticRegression(alpha=RIDGE_PENALTY, solver="newton-cholesky")
    regression.fit(training_design, labels)
    probabilities = expit(regression.decision_function(training_design))
    row_weights = probabilities * (1 - probabilities)
    weighted_design = training_design.T * row_weights
    cross_hessian = weighted_design @ features
    ridge_matrix = RIDGE_PENALTY * np.diag([0.0] + [1.0] * len(selected_columns))
    projections = np.linalg.solve(weighted_design @ training_design + ridge_matrix, cross_hessian)
    hessian_diagonal = np.einsum("i,ij,ij->j", row_weights, features, features)
    curvatures = hessian_diagonal - (cross_hessian * projections).sum(axis=0) + RIDGE_PENALTY
    newton_steps = (labels - probabilities) @ features / curvatures
    base_log_odds = regression.decision_function(validation_design)
    residual_features = validation_features - validation_design @ projections
    log_odds: FloatArray = base_log_odds[:, None] + residual_features * newton_steps
    return log_odds
