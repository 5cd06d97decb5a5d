"""Listing and rollback of stored risk model versions."""

from collections import defaultdict
from datetime import UTC, datetime

from batch.datasets.snapshot import load_snapshot
from batch.jobs.rescoring import compute_snapshot_thresholds, rescore_patients
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.storage.database import Database, Transaction
from schemas.errors import UserError
from schemas.model_versions import ModelEvent, ModelVersion


def list_model_versions(db: Database) -> list[ModelVersion]:
    """Return the stored versions, oldest first."""
    state = db.metadata.load_state()
    events_by_version = defaultdict(list)
    for event in db.models.list_events():
        events_by_version[event.version].append(event)
    return [
        ModelVersion(
            version=model.version,
            current=model == state.model,
            trained_from=datetime.fromtimestamp(model.trained_from, state.timezone or UTC),
            trained_as_of=datetime.fromtimestamp(model.trained_as_of, state.timezone or UTC),
            metrics=model.metrics,
            events=events_by_version[model.version],
        )
        for model in (db.models.load_model(version) for version in events_by_version)
    ]


def roll_back_model(db: Database, version: str | None) -> str:
    """Activate `version`, or the previously live version if it is None. Return the version."""
    versions = list_model_versions(db)
    version = version or _find_previous_version(versions)
    if version not in [model_version.version for model_version in versions]:
        raise UserError(
            f"Model version {version} does not exist. Run `emsrisk models` to list the versions."
        )
    state = db.metadata.load_state()
    model = db.models.load_model(version)
    snapshot = load_snapshot(db, state)
    scorer = RiskScorer(snapshot.context, model, state.online_state)
    thresholds = compute_snapshot_thresholds(db, state, scorer, snapshot)

    def activate_model(transaction: Transaction) -> None:
        transaction.models.save_model(model, "rolled back to", "Requested by an operator.")
        transaction.metadata.save_thresholds(thresholds)

    db.run_transaction(activate_model)
    rescore_patients(db, snapshot)
    return version


def _find_previous_version(versions: list[ModelVersion]) -> str:
    live_versions = [
        version
        for version in versions
        if version.current or any(map(_is_promotion, version.events))
    ]
    current_index = next((i for i, version in enumerate(live_versions) if version.current), 0)
    if not current_index:
        raise UserError("Cannot roll back: no model was live before the current one.")
    return live_versions[current_index - 1].version


def _is_promotion(event: ModelEvent) -> bool:
    return event.action == "promoted"
