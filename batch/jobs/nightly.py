"""The nightly job: retention, snapshot, training, promotion, thresholds, rescoring and backup."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, BaseModel

from batch.datasets.dataset import Dataset
from batch.datasets.snapshot import load_snapshot
from batch.jobs.backups import create_backup
from batch.jobs.duplicate_search import propose_duplicates
from batch.jobs.outcome_retraining import retrain_outcome_models
from batch.jobs.recoding import recode_incidents
from batch.jobs.rescoring import compute_snapshot_thresholds, rescore_patients
from batch.jobs.retention import complete_pending_erasures, enforce_retention, save_snapshot
from batch.training.config import TrainingConfig
from batch.training.phrase_search import propose_phrases
from batch.training.retraining import retrain_model
from emsrisk_core.domain.models.prediction import OnlineModelState
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.alerts import Lane
from schemas.errors import UserError
from schemas.model_versions import ModelAction

_TRAINING_SETTING_NAMES = {
    "seed",
    "super_user",
    "coding",
    "census_table",
    "census_racial_composition",
}


class NightlyRunResult(BaseModel):
    as_of: AwareDatetime
    patients: int
    visits: int
    promoted: bool
    verdict: str
    model: str
    thresholds: dict[Lane, float]
    rescored: int
    outcomes: dict[str, str]
    proposed_phrases: list[str]
    proposed_duplicates: int
    incidents_expired: int
    imported_incidents_expiring_within_30_days: int


def run_nightly_job(
    db: Database, report_progress: Callable[[str], object] = str
) -> NightlyRunResult:
    try:
        with FileLock(db.settings.home / "nightly.lock", blocking=False):
            return _run_and_record_status(db, report_progress)
    except Timeout:
        raise UserError(
            f"The nightly job is already running in {db.settings.home}. Retry after it exits."
        ) from None


def _run_and_record_status(
    db: Database, report_progress: Callable[[str], object]
) -> NightlyRunResult:
    db.metadata.require_data()
    db.process_status.record_nightly_event("start")
    try:
        try:
            result = _run_job_steps(db, report_progress)
        finally:
            report_progress("Backing up")
            create_backup(db)
    except Exception:
        # If this write fails, the start event without an end event still indicates a failure.
        with suppress(*OUTAGE_ERRORS):
            db.process_status.record_nightly_event("failure")
        raise
    db.process_status.record_nightly_event("success")
    return result


def _run_job_steps(db: Database, report_progress: Callable[[str], object]) -> NightlyRunResult:
    settings = db.settings
    config = TrainingConfig.from_settings(settings)
    report_progress("Taking a snapshot")
    db.dead_letters.delete_expired()
    initial_tombstones = db.tombstones.read_tombstones()
    complete_pending_erasures(db)
    retention_result = enforce_retention(db)
    recode_incidents(db)
    state = db.metadata.load_state()
    if not state.newest_dispatch_at:
        raise UserError("The database contains no calls. Import history with `emsrisk import`.")
    snapshot = load_snapshot(db, state)
    context = snapshot.context
    histories, as_of = snapshot.histories, snapshot.as_of
    save_snapshot(db, snapshot)

    report_progress("Training")
    retraining = retrain_model(snapshot, config, state.model, state.online_state)
    decision, scorer = retraining.decision, retraining.scorer
    initial_online_state = retraining.initial_online_state
    phrases = propose_phrases(histories, as_of, context, snapshot.load_records)

    report_progress("Setting thresholds")
    thresholds = compute_snapshot_thresholds(db, state, scorer, snapshot)

    def save_model_and_thresholds(transaction: Transaction) -> None:
        """Save the model and its thresholds atomically, so that they are always consistent."""
        if not transaction.models.is_current(state.model):
            raise UserError("The live model changed during this run. Rerun `emsrisk nightly`.")
        if decision.candidate:
            training_settings = settings.model_dump(mode="json", include=_TRAINING_SETTING_NAMES)
            action: ModelAction = "promoted" if decision.should_promote else "refused"
            transaction.models.save_model(
                decision.candidate, action, decision.reason, **training_settings
            )
        if initial_online_state and not transaction.models.load_online_state():
            _initialize_online_learning(transaction, initial_online_state, snapshot)
        transaction.metadata.save_thresholds(thresholds)

    db.run_transaction(save_model_and_thresholds)
    report_progress("Rescoring patients")
    rescored_count = rescore_patients(db, snapshot)
    messages_by_outcome = {}
    if settings.outcomes or state.outcome_models:
        report_progress("Training outcome models")
        messages_by_outcome = retrain_outcome_models(db, state, snapshot)
    report_progress("Searching for duplicates")
    duplicate_count = propose_duplicates(db, snapshot)
    if db.tombstones.read_tombstones() != initial_tombstones:
        # This run may have restored data of a patient who was erased after the snapshot.
        db.tombstones.save_purged_count(0)
        complete_pending_erasures(db)
    return NightlyRunResult(
        as_of=datetime.fromtimestamp(as_of, context.timezone),
        patients=len(snapshot.patients),
        visits=len(histories.visits),
        promoted=decision.should_promote,
        verdict=decision.reason,
        model=scorer.model_version,
        thresholds=thresholds,
        rescored=rescored_count,
        outcomes=messages_by_outcome,
        proposed_phrases=phrases,
        proposed_duplicates=duplicate_count,
        incidents_expired=retention_result.deleted_incident_count,
        imported_incidents_expiring_within_30_days=retention_result.deferred_incident_count,
    )


def _initialize_online_learning(
    transaction: Transaction, online_state: OnlineModelState, snapshot: Dataset
) -> None:
    histories = snapshot.histories
    is_pending = histories.timestamps > online_state.cursor
    calls = zip(
        histories.patient_indexes[is_pending].tolist(),
        histories.timestamps[is_pending].tolist(),
        strict=True,
    )
    transaction.models.save_online_state(online_state)
    transaction.pending_labels.add_calls(
        (snapshot.patients[index], timestamp) for index, timestamp in calls
    )
