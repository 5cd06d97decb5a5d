"""Loading of input files into the running system, as history or as live events."""

from batch.datasets.file_source import FileSource
from batch.datasets.loaded_files import LoadedFiles
from batch.datasets.reconciliation import reconcile_rows
from batch.jobs.backfill import backfill_incidents
from batch.jobs.recoding import recode_incidents
from batch.jobs.rescoring import refresh_thresholds_and_scores
from emsrisk.cli.console import show_progress_bar, show_spinner
from emsrisk.runtime.event_submission import (
    read_input_events,
    submit_in_batches,
    wait_until_processed,
)
from emsrisk_core.services.retention import get_retention_cutoff
from emsrisk_core.storage.database import Database
from schemas.errors import UserError
from schemas.ingestion import ReconciliationReport
from stream.submitter import EventSubmitter


def import_files(db: Database, source: FileSource, force: bool = False) -> ReconciliationReport:
    """Store the records without raising alerts. `force` overrides data quality faults."""
    recode_incidents(db)
    state = db.metadata.load_state()
    import_number = db.imports.allocate_number()
    with show_spinner("Reading"):
        reader = source.open_reader(db.settings, state.timezone)
        files = LoadedFiles(reader, state.encoder, state.settings, import_number)
    report = reconcile_rows(files)
    if report.faults and not force:
        raise UserError(
            f"Nothing was imported. {' '.join(report.faults)} Specify --force to override."
        )
    file_names = [path.name for path in source.paths]
    db.imports.record_import(import_number, file_names, report.total_row_count)
    with show_progress_bar("Importing", len(files.incidents)) as advance_progress:
        for incident_count in backfill_incidents(db, files.incidents):
            advance_progress(incident_count)
    del files  # Release its memory before rescoring loads all histories.
    with show_spinner("Ranking"):
        refresh_thresholds_and_scores(db)
    return report.model_copy(update={"import_number": import_number})


def send_files(db: Database, source: FileSource) -> ReconciliationReport:
    """Submit the records as live events, and wait until they are processed."""
    state = db.metadata.load_state()
    submitter = EventSubmitter(db)
    reader = source.open_reader(db.settings, state.timezone)
    # Parse every row first, so that an invalid file raises before any event is submitted.
    with show_spinner("Reading"):
        report = reconcile_rows(LoadedFiles(reader, state.encoder, state.settings))
    with show_progress_bar("Sending", report.total_row_count) as advance_progress:
        submit_in_batches(submitter, read_input_events(reader, source), advance_progress)
    with show_spinner("Waiting for the workers"):
        wait_until_processed(submitter)
    state = db.metadata.load_state()
    if report.first and report.first.timestamp() < get_retention_cutoff(state):
        report.faults.append(
            "Some calls are older than `retention_years`. The nightly job will delete them."
        )
    report.faults += db.feed_health.list_alarms(state)
    return report
