"""Deep significance clustering (DICE): clusters of visits with significantly different risks."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.misc.optimizers import adam
from numpy.random import Generator
from scipy.special import softmax
from scipy.stats import chi2
from sklearn.cluster import KMeans

from batch.evaluation.metrics import compute_roc_auc
from batch.studies.return72.results import DiceTrialResult
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

SIGNIFICANCE_LEVEL = 0.05
SEARCH_GRID = tuple(product((2, 3, 4, 5), (8, 16)))  # (cluster count, embedding size)
ROUND_COUNT = 8
STEPS_PER_ROUND = 20
POSITIVE_BATCH_SIZE = 32
NEGATIVE_BATCH_SIZE = 224
HIDDEN_LAYER_SIZE = 32
LEARNING_RATE = 0.01
OUTCOME_LOSS_WEIGHT = 10
L1_PENALTY = 0.01
_CHI2_CRITICAL_VALUE = float(chi2.isf(SIGNIFICANCE_LEVEL, 1))

type NetworkWeights = dict[str, Any]  # NumPy arrays, or autograd boxes during differentiation


class LabeledMatrix(NamedTuple):
    features: FloatArray
    labels: BoolArray


@dataclass(frozen=True)
class DiceModel:
    """A fitted network. Cluster ids are in ascending order of training set risk."""

    weights: NetworkWeights
    cluster_order: IntArray

    def predict_cluster_probabilities(self, features: FloatArray) -> FloatArray:
        """Return membership probabilities, with one column per cluster."""
        embeddings = _compute_embeddings(self.weights, features)
        logits = _apply_layer(self.weights, "classifier", embeddings)
        probabilities: FloatArray = softmax(logits, axis=1)[:, self.cluster_order]
        return probabilities

    def predict_clusters(self, features: FloatArray) -> IntArray:
        cluster_ids: IntArray = self.predict_cluster_probabilities(features).argmax(axis=1)
        return cluster_ids

    def predict_log_odds(self, features: FloatArray) -> FloatArray:
        cluster_log_odds = self.weights["log_odds"][self.cluster_order]
        log_odds: FloatArray = self.predict_cluster_probabilities(features) @ cluster_log_odds
        return log_odds


def search_hyperparameters(
    training: LabeledMatrix,
    validation: LabeledMatrix,
    grid: tuple[tuple[int, int], ...],
    seed: int,
) -> tuple[DiceModel | None, list[DiceTrialResult]]:
    """Fit a model per (cluster count, embedding size) in `grid`; return the best and all trials.

    The best model has the highest validation AUC among those that satisfy the significance
    constraint, and is None if no model satisfies it.
    """
    models = []
    trials = []
    for cluster_count, embedding_size in grid:
        rng = np.random.default_rng([seed, cluster_count, embedding_size])
        model = _fit_dice_model(training, cluster_count, embedding_size, rng)
        training_p_value, validation_p_value = (
            compute_max_p_value(model.predict_clusters(features), labels, cluster_count)
            for features, labels in (training, validation)
        )
        validation_log_odds = model.predict_log_odds(validation.features)
        trial = DiceTrialResult(
            clusters=cluster_count,
            width=embedding_size,
            p_training=training_p_value,
            p_validation=validation_p_value,
            validation_auc=compute_roc_auc(validation.labels, validation_log_odds),
        )
        models.append(model)
        trials.append(trial)
    # An overfitted network can be significant on the training set, so the validation p-value is
    # also tested, with a Bonferroni correction for the trial count.
    significant_indexes = [
        index
        for index, trial in enumerate(trials)
        if max(trial.p_training, trial.p_validation * len(trials)) <= SIGNIFICANCE_LEVEL
    ]
    if not significant_indexes:
        return None, trials
    best_index = max(significant_indexes, key=lambda index: trials[index].validation_auc)
    trials[best_index].chosen = True
    return models[best_index], trials


def compute_max_p_value(cluster_ids: IntArray, labels: BoolArray, cluster_count: int) -> float:
    """Return the maximum likelihood-ratio p-value over all cluster pairs.

    Return 1 if a cluster is empty or if risk does not strictly increase with the cluster id.
    """
    cluster_sizes = np.bincount(cluster_ids, minlength=cluster_count)
    positive_counts = np.bincount(cluster_ids, labels, cluster_count)
    if not cluster_sizes.all() or (np.diff(positive_counts / cluster_sizes) <= 0).any():
        return 1.0
    return float(chi2.sf(_compute_g_statistics(positive_counts, cluster_sizes).min(), 1))


def _fit_dice_model(
    training: LabeledMatrix, cluster_count: int, embedding_size: int, rng: Generator
) -> DiceModel:
    """Pretrain the autoencoder, then alternate k-means with training on its cluster ids."""
    features, labels = training
    weights = _initialize_weights(features.shape[1], cluster_count, embedding_size, rng)
    compute_gradient = grad(_compute_loss)
    positive_rows, negative_rows = np.flatnonzero(labels), np.flatnonzero(~labels)

    def sample_batches() -> IntArray:
        """Return row indexes for one round, with shape (STEPS_PER_ROUND, batch size)."""
        positive_batches = rng.choice(positive_rows, (STEPS_PER_ROUND, POSITIVE_BATCH_SIZE))
        negative_batches = rng.choice(negative_rows, (STEPS_PER_ROUND, NEGATIVE_BATCH_SIZE))
        return np.hstack([positive_batches, negative_batches])

    def train_network(
        weights: NetworkWeights, batches: IntArray, cluster_ids: IntArray | None
    ) -> NetworkWeights:
        def compute_batch_gradient(weights: NetworkWeights, step: int) -> Any:
            batch = LabeledMatrix(features[batches[step]], labels[batches[step]])
            batch_cluster_ids = None if cluster_ids is None else cluster_ids[step]
            return compute_gradient(weights, batch, batch_cluster_ids)

        updated_weights: NetworkWeights = adam(
            compute_batch_gradient, weights, num_iters=len(batches), step_size=LEARNING_RATE
        )
        return updated_weights

    weights = train_network(weights, sample_batches(), None)
    for _ in range(ROUND_COUNT):
        batches = sample_batches()
        rows = batches.ravel()
        k_means = KMeans(cluster_count, n_init=1, random_state=rng.integers(2**31))
        cluster_ids = k_means.fit_predict(_compute_embeddings(weights, features[rows]))
        # Renumbering by risk keeps cluster ids stable between rounds.
        risk_ranks = np.argsort(_sort_clusters_by_risk(cluster_ids, labels[rows], cluster_count))
        weights = train_network(weights, batches, risk_ranks[cluster_ids].reshape(batches.shape))
    cluster_ids = DiceModel(weights, np.arange(cluster_count)).predict_clusters(features)
    return DiceModel(weights, _sort_clusters_by_risk(cluster_ids, labels, cluster_count))


def _sort_clusters_by_risk(
    cluster_ids: IntArray, labels: BoolArray, cluster_count: int
) -> IntArray:
    cluster_sizes = np.bincount(cluster_ids, minlength=cluster_count).clip(1)
    positive_counts = np.bincount(cluster_ids, labels, cluster_count)
    return np.argsort(positive_counts / cluster_sizes, kind="stable")


def _initialize_weights(
    feature_count: int, cluster_count: int, embedding_size: int, rng: Generator
) -> NetworkWeights:
    shape_by_layer = {
        "encoder_hidden": (feature_count, HIDDEN_LAYER_SIZE),
        "encoder_output": (HIDDEN_LAYER_SIZE, embedding_size),
        "decoder_hidden": (embedding_size, HIDDEN_LAYER_SIZE),
        "decoder_output": (HIDDEN_LAYER_SIZE, feature_count),
        "classifier": (embedding_size, cluster_count),
    }
    weights: NetworkWeights = {
        layer: (rng.normal(0, input_size**-0.5, (input_size, output_size)), np.zeros(output_size))
        for layer, (input_size, output_size) in shape_by_layer.items()
    }
    return weights | {"log_odds": np.linspace(-4, 0, cluster_count)}


def _apply_layer(weights: NetworkWeights, layer: str, inputs: Any) -> Any:
    matrix, bias = weights[layer]
    return anp.dot(inputs, matrix) + bias


def _compute_embeddings(weights: NetworkWeights, features: FloatArray) -> Any:
    activations = anp.tanh(_apply_layer(weights, "encoder_hidden", features))
    return anp.tanh(_apply_layer(weights, "encoder_output", activations))


def _compute_loss(
    weights: NetworkWeights, batch: LabeledMatrix, cluster_ids: IntArray | None
) -> Any:
    """Return the DICE loss, or only the reconstruction loss if `cluster_ids` is None."""
    embeddings = _compute_embeddings(weights, batch.features)
    activations = anp.tanh(_apply_layer(weights, "decoder_hidden", embeddings))
    reconstruction = _apply_layer(weights, "decoder_output", activations)
    reconstruction_loss = anp.mean((reconstruction - batch.features) ** 2)
    if cluster_ids is None:
        return reconstruction_loss
    exp_logits = anp.exp(_apply_layer(weights, "classifier", embeddings))
    probabilities = exp_logits / anp.sum(exp_logits, axis=1, keepdims=True)
    cluster_loss = -anp.mean(anp.log(probabilities[np.arange(len(cluster_ids)), cluster_ids]))
    log_odds = anp.dot(probabilities, weights["log_odds"])
    labels = batch.labels * 1.0
    outcome_loss = OUTCOME_LOSS_WEIGHT * anp.mean(anp.logaddexp(0, log_odds) - labels * log_odds)
    positive_counts = anp.dot(labels, probabilities)
    g_statistics = _compute_g_statistics(positive_counts, anp.sum(probabilities, axis=0))
    significance_loss = anp.mean(anp.maximum(0, _CHI2_CRITICAL_VALUE - g_statistics))
    l1_loss = L1_PENALTY * anp.sum(anp.abs(weights["encoder_hidden"][0]))
    return reconstruction_loss + cluster_loss + outcome_loss + significance_loss + l1_loss


def _compute_g_statistics(positive_counts: Any, cluster_sizes: Any) -> Any:
    """Return the G statistic of separate versus pooled outcome rates for each cluster pair."""
    i, j = np.array(list(combinations(range(len(cluster_sizes)), 2))).T
    cluster_log_likelihoods = _compute_log_likelihood(positive_counts, cluster_sizes)
    return 2 * (
        cluster_log_likelihoods[i]
        + cluster_log_likelihoods[j]
        - _compute_log_likelihood(
            positive_counts[i] + positive_counts[j], cluster_sizes[i] + cluster_sizes[j]
        )
    )


def _compute_log_likelihood(positive_counts: Any, row_counts: Any) -> Any:
    """Return the binomial log-likelihood at the observed rate, smoothed to avoid log(0)."""
    rates = (positive_counts + 1e-6) / (row_counts + 2e-6)
    return positive_counts * anp.log(rates) + (row_counts - positive_counts) * anp.log(1 - rates)
