"""Training and holdout validation of a model for each enabled outcome."""

import hashlib
from collections.abc import Mapping

import numpy as np

from batch.datasets.population import Population
from batch.evaluation.bootstrap import bootstrap_metrics
from batch.evaluation.metrics import compute_roc_auc
from batch.training.outcome_model import fit_outcome_model
from emsrisk_core.domain.outcomes.events import (
    describe_missing_data,
    select_active_patients,
    select_discharges,
)
from emsrisk_core.domain.outcomes.model import OutcomeModel, OutcomeModelBundle
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from schemas.settings.outcomes import OutcomeDefinition

MAX_EXAMPLES = 120_000
MIN_ROWS_PER_CLASS = 20  # in both the training set and the holdout set
HOLDOUT_FRACTION = 0.25
INDEX_DATE_COUNT = 4
MIN_LOOKBACK_DAYS = 90
_AUC_RESAMPLE_COUNT = 50


class OutcomeTrainingError(Exception):
    """An outcome cannot be trained. The message is the reason shown to the operator."""


def train_outcome_models(
    population: Population,
    outcomes_by_name: Mapping[str, OutcomeDefinition],
    current_bundle: OutcomeModelBundle | None,
    censored_at: IntArray,
    seed: int,
) -> tuple[OutcomeModelBundle | None, dict[str, str]]:
    """Return the model bundle to use and a status message for each outcome.

    If training fails, the model in `current_bundle` is retained if its definition is unchanged.
    """
    models_by_outcome, messages_by_outcome = {}, {}
    current_models_by_outcome = {}
    if current_bundle and current_bundle.has_hospital == population.has_hospital_data:
        current_models_by_outcome = current_bundle.models
    for name, outcome in outcomes_by_name.items():
        try:
            models_by_outcome[name] = train_outcome_model(population, outcome, censored_at, seed)
            messages_by_outcome[name] = (
                f"Trained. Held-out AUC {models_by_outcome[name].metrics['held_out_auc']:.2f}."
            )
        except OutcomeTrainingError as error:
            messages_by_outcome[name] = f"Not trained. {error}"
            current_model = current_models_by_outcome.get(name)
            if current_model and _is_same_outcome(current_model.outcome, outcome):
                models_by_outcome[name] = current_model.model_copy(update={"outcome": outcome})
                messages_by_outcome[name] += " The previous model is retained."
    if not models_by_outcome:
        return None, messages_by_outcome
    bundle = OutcomeModelBundle(
        version="",
        has_hospital=population.has_hospital_data,
        codebook=population.codebook,
        models=models_by_outcome,
    )
    digest = hashlib.sha256(bundle.model_dump_json().encode()).hexdigest()[:8]
    return bundle.model_copy(update={"version": f"outcomes-{digest}"}), messages_by_outcome


def train_outcome_model(
    population: Population, outcome: OutcomeDefinition, censored_at: IntArray, seed: int
) -> OutcomeModel:
    if reason := describe_missing_data(outcome, population.histories, population.codebook):
        raise OutcomeTrainingError(reason)
    patients, as_of = _select_cohort(population, outcome)
    # Use only rows whose follow-up is complete and ends before `censored_at`.
    is_complete = population.has_complete_follow_up(as_of, outcome.days)
    is_uncensored = censored_at[patients] > as_of + outcome.days * SECONDS_PER_DAY
    rows = np.flatnonzero(is_complete & is_uncensored)
    rows = np.random.default_rng(seed).permutation(rows)[:MAX_EXAMPLES]
    if not len(rows):
        raise OutcomeTrainingError(
            f"Training requires over {MIN_LOOKBACK_DAYS + outcome.days} days of records."
        )
    patients, as_of = patients[rows], as_of[rows]
    feature_table, aggregates = population.build_features(
        patients, as_of, include_latest_encounter=outcome.cohort == "discharged"
    )
    labels = population.compute_outcome_labels(outcome, patients, as_of)
    is_cost = outcome.event == "cost"
    target = labels.monthly_cost if is_cost else labels.has_event.astype(np.float64)

    is_positive, is_alive = target > 0, ~aggregates.is_dead
    is_training, is_holdout = (
        is_alive & mask for mask in _split_by_time(patients, as_of, outcome.days)
    )
    for mask in (is_training, is_holdout):
        if np.bincount(is_positive[mask], minlength=2).min() < MIN_ROWS_PER_CLASS:
            raise OutcomeTrainingError(
                f"Too few examples: the training and holdout sets each need {MIN_ROWS_PER_CLASS} "
                f"positive and {MIN_ROWS_PER_CLASS} negative examples."
            )
    holdout_model = fit_outcome_model(outcome, feature_table, target, is_training)
    holdout_labels = is_positive[is_holdout]
    scores = holdout_model.predict_scores(feature_table)[is_holdout]
    auc = bootstrap_metrics(
        lambda sample: {"auc": compute_roc_auc(holdout_labels[sample], scores[sample])},
        len(holdout_labels),
        seed,
        _AUC_RESAMPLE_COUNT,
    )["auc"]
    if auc.low <= 0.5:
        raise OutcomeTrainingError("The holdout AUC is not significantly above 0.5.")
    metrics = {"examples": float(is_alive.sum()), "held_out_auc": auc.value}
    model = fit_outcome_model(outcome, feature_table, target, is_alive)
    return model.model_copy(update={"metrics": metrics})


def _split_by_time(patients: IntArray, as_of: IntArray, days: int) -> tuple[BoolArray, BoolArray]:
    """Return training and holdout masks such that no visit is an outcome in both sets."""
    cutoff = np.quantile(as_of, 1 - HOLDOUT_FRACTION, method="higher")
    is_before_cutoff = as_of < cutoff
    has_overlap = as_of + days * SECONDS_PER_DAY > cutoff
    # If over half of the training rows overlap the holdout period, split by patient as well.
    is_overlap_small = 2 * (is_before_cutoff & has_overlap).sum() <= is_before_cutoff.sum()
    is_holdout_patient = (patients % 2 == 1) | is_overlap_small
    is_training = is_before_cutoff & ~(has_overlap & is_holdout_patient)
    return is_training, ~is_before_cutoff & is_holdout_patient


def _select_cohort(population: Population, outcome: OutcomeDefinition) -> tuple[IntArray, IntArray]:
    """Return the patient and timestamp of each example.

    Discharges are examples. Unless the cohort is "discharged", so are the active patients on
    INDEX_DATE_COUNT dates, because they are also scored between visits.
    """
    histories = population.histories
    discharges = select_discharges(histories, population.has_hospital_data)
    if outcome.cohort == "discharged":
        return discharges.patient_indexes, discharges.timestamps
    start, end = population.observed_period
    end -= outcome.days * SECONDS_PER_DAY
    # Prefer a full year of lookback, as in live scoring.
    preferred_start = min(start + 365 * SECONDS_PER_DAY, end - outcome.days * SECONDS_PER_DAY)
    start = max(preferred_start, start + MIN_LOOKBACK_DAYS * SECONDS_PER_DAY)
    has_lookback = discharges.timestamps >= start
    patients = [discharges.patient_indexes[has_lookback]]
    timestamps = [discharges.timestamps[has_lookback]]
    date_count = INDEX_DATE_COUNT if start < end else 0
    for timestamp in np.linspace(start, end, date_count, dtype=int).tolist():
        patients.append(select_active_patients(histories, timestamp))
        timestamps.append(np.full(len(patients[-1]), timestamp))
    return np.concatenate(patients), np.concatenate(timestamps)


def _is_same_outcome(first: OutcomeDefinition, second: OutcomeDefinition) -> bool:
    """Compare two definitions, ignoring their alert thresholds."""
    return first.model_copy(update={"threshold": second.threshold}) == second
