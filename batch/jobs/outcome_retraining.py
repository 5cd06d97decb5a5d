"""The nightly retraining of outcome models and update of the population survey."""

from collections.abc import Collection
from dataclasses import replace

from batch.datasets.dataset import Dataset
from batch.datasets.population import Population
from batch.population.survey import update_population_survey
from batch.training.outcome_pipeline import train_outcome_models
from emsrisk_core.domain.outcomes.model import OutcomeModelBundle
from emsrisk_core.formats.reference.codebook import read_codebook
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.outcome_scores import POPULATION_OUTCOME_NAME

_EMS_ONLY_FALLBACK_MESSAGE = "Training used EMS data only: the hospital data is insufficient."


def retrain_outcome_models(db: Database, state: SystemState, snapshot: Dataset) -> dict[str, str]:
    """Train and save the outcome models. Return a status message for each outcome."""
    settings = db.settings
    population = Population(snapshot, read_codebook(settings.hospital))
    censored_at = snapshot.all_censored_at
    training_arguments = settings.outcomes, state.outcome_models, censored_at, settings.seed
    new_bundle, messages_by_outcome = train_outcome_models(population, *training_arguments)
    if population.has_hospital_data and _needs_ems_only_fallback(
        state.outcome_models, new_bundle, settings.outcomes
    ):
        call_histories = replace(snapshot.all_histories, charts=None)
        population = population.replace_histories(call_histories)
        new_bundle, messages_by_outcome = train_outcome_models(population, *training_arguments)
        messages_by_outcome = {
            name: f"{message} {_EMS_ONLY_FALLBACK_MESSAGE}"
            for name, message in messages_by_outcome.items()
        }
    db.models.save_outcome_models(new_bundle)
    if new_bundle and (model := new_bundle.models.get(POPULATION_OUTCOME_NAME)):
        update_population_survey(db, population, model, snapshot.as_of)
    else:
        db.population.delete_survey()
    return messages_by_outcome


def _needs_ems_only_fallback(
    current_bundle: OutcomeModelBundle | None,
    new_bundle: OutcomeModelBundle | None,
    outcome_names: Collection[str],
) -> bool:
    """Return whether `new_bundle` lacks models that may be trainable on EMS data only."""
    if new_bundle is None or current_bundle is None or current_bundle.has_hospital:
        return new_bundle is None and bool(outcome_names)
    return any(
        name in outcome_names and name not in new_bundle.models for name in current_bundle.models
    )
