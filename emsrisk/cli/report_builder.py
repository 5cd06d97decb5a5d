"""Construction of the report from input files, without a running system."""

from collections.abc import Sequence
from pathlib import Path

from batch.datasets.date_range import exclude_late_outliers, format_outlier_note
from batch.datasets.file_source import FileSource
from batch.datasets.loaded_files import require_patients
from batch.datasets.roster_matching import match_roster
from batch.report.composition import compose_report
from batch.report.input_loading import build_report_input
from batch.training.config import TrainingConfig
from emsrisk.cli.console import show_spinner
from emsrisk_core.formats.reference.boundaries import read_boundaries
from emsrisk_core.formats.reference.patient_lists import read_roster
from emsrisk_core.formats.reference.population_projection import read_population_projection
from emsrisk_core.storage.redis.reports import Report
from schemas.settings.root import Settings


def validate_report_inputs(settings: Settings) -> None:
    """Read the reference files in `settings`, so that an invalid one raises before training."""
    TrainingConfig.from_settings(settings)
    if settings.geojson:
        read_boundaries(settings.geojson)
    if settings.savings.projection:
        read_population_projection(settings.savings.projection)


def build_report_from_files(
    source: FileSource,
    settings: Settings,
    roster_path: Path | None,
    roster_mappings: Sequence[str],
    is_simulated: bool,
) -> Report:
    roster_rows = []
    if roster_path:
        day_first = source.day_first or settings.files.day_first
        roster_rows = read_roster(roster_path, roster_mappings, day_first, "--roster-map")
    with show_spinner("Reading"):
        files = source.load_files(settings)
    require_patients(files)
    dataset = exclude_late_outliers(files.dataset)
    roster = match_roster(dataset, roster_rows, files)
    dataset = dataset.apply_censoring(roster.cases_by_patient)
    with show_spinner("Reporting") as set_label:
        report_input = build_report_input(dataset, settings, roster.cases_by_patient, is_simulated)
        report = compose_report(report_input, set_label)
    if outlier_count := files.dataset.visit_count - dataset.visit_count:
        report.notes.append(format_outlier_note(outlier_count))
    if rejected_count := files.result_counts["rejected"]:
        report.notes.append(
            f"Rows rejected, and left out: {rejected_count:,}. `emsrisk check` says why."
        )
    if roster.unmatched_locations:
        report.notes.append("Some of the roster matches no patient. `emsrisk rank` lists the rows.")
    return report
