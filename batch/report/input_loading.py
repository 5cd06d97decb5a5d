"""Builds a ReportInput from a dataset or from the database."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from batch.datasets.dataset import Dataset
from batch.datasets.date_range import exclude_late_outliers
from batch.datasets.snapshot import load_snapshot
from batch.datasets.subjects import has_simulated_patients
from batch.report.inputs import REPORT_SCORE_DTYPE, ReportInput
from batch.training.config import TrainingConfig
from emsrisk_core.domain.primitives import MAX_TIMESTAMP, IntArray
from emsrisk_core.domain.records.visit import VisitArray
from emsrisk_core.storage.catalogue import SCORES_SNAPSHOT_PATH
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.scores import ISSUED_SCORE_DTYPE
from schemas.cases import Case
from schemas.errors import UserError
from schemas.settings.root import Settings


def build_report_input(
    dataset: Dataset,
    settings: Settings,
    case_by_patient: Mapping[int, Case],
    is_simulated: bool,
    issued_scores: VisitArray | None = None,
) -> ReportInput:
    return ReportInput(
        dataset=dataset,
        training_config=TrainingConfig.from_settings(settings),
        settings=settings,
        is_simulated=is_simulated or has_simulated_patients(dataset),
        enrolled_at=_build_enrollment_times(case_by_patient, dataset.caller_count),
        issued_scores=issued_scores,
    )


def load_input_from_database(db: Database, is_simulated: bool) -> ReportInput:
    state = db.metadata.load_state()
    snapshot = exclude_late_outliers(load_snapshot(db, state))
    if not len(snapshot.histories.timestamps):
        raise UserError("The database has no records. Run `emsrisk import FILE` first.")
    index_by_patient = {patient: index for index, patient in enumerate(snapshot.patients)}
    case_by_patient = {
        index_by_patient[patient]: case
        for patient, case in db.cases.load_all().items()
        if patient in index_by_patient
    }
    issued_scores = _load_issued_scores(db, index_by_patient)
    return build_report_input(
        snapshot, state.settings, case_by_patient, is_simulated, issued_scores
    )


def _build_enrollment_times(case_by_patient: Mapping[int, Case], patient_count: int) -> IntArray:
    enrolled_at = np.full(patient_count, MAX_TIMESTAMP)
    enrolled_at[list(case_by_patient)] = [
        case.enrolled_at or MAX_TIMESTAMP for case in case_by_patient.values()
    ]
    return enrolled_at


def _load_issued_scores(db: Database, index_by_patient: Mapping[str, int]) -> VisitArray | None:
    # Read Redis before the archive, so that scores archived in between are not missed.
    packed_scores = b"".join(db.issued_scores.list_batches())
    recent_scores = pl.DataFrame(np.frombuffer(packed_scores, ISSUED_SCORE_DTYPE))
    scores = recent_scores.with_columns(pl.col("patient").cast(pl.String))
    if (archive_path := db.settings.home / SCORES_SNAPSHOT_PATH).exists():
        scores = pl.concat([pl.read_parquet(archive_path), scores])
    unknown_pseudonyms = list(set(scores["patient"]) - index_by_patient.keys())
    resolutions = zip(
        unknown_pseudonyms, db.aliases.resolve_pseudonyms(unknown_pseudonyms), strict=True
    )
    index_by_pseudonym = {
        **index_by_patient,
        **{
            alias: index_by_patient[patient]
            for alias, patient in resolutions
            if patient in index_by_patient
        },
    }
    scores = (
        scores.with_columns(pl.col("patient").replace_strict(index_by_pseudonym, default=None))
        .drop_nulls("patient")
        .unique(["patient", "at"], keep="first", maintain_order=True)
    )
    return scores.to_numpy(structured=True).astype(REPORT_SCORE_DTYPE) if len(scores) else None
