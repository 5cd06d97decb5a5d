"""A point-in-time copy of all histories, and the Parquet files of visits and issued scores."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from batch.datasets.dataset import Dataset
from emsrisk_core.domain.referrals.cases import get_censoring_timestamps
from emsrisk_core.files import open_atomic_file
from emsrisk_core.services.patients import load_records
from emsrisk_core.storage.catalogue import (
    SCORES_SNAPSHOT_PATH,
    SNAPSHOT_PATHS,
    VISITS_SNAPSHOT_PATH,
)
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from emsrisk_core.storage.redis.scores import ISSUED_SCORE_DTYPE


def load_snapshot(db: Database, state: SystemState) -> Dataset:
    callers, call_histories = db.histories.load_all()
    all_patients, charts = db.charts.load_all(callers)
    return Dataset(
        all_patients=all_patients,
        all_histories=call_histories.attach_charts(charts),
        all_censored_at=get_censoring_timestamps(db.cases.load_all(), all_patients),
        caller_count=len(callers),
        context=state.build_context(),
        as_of=state.as_of,
        record_lookup=partial(load_records, db, state.encoder),
    )


def write_visits_file(snapshot: Dataset, home: Path, excluded_patients: Collection[str]) -> None:
    """Replace the visits file. It contains only pseudonyms and coded values."""
    pseudonyms = pl.Series("patient", snapshot.patients, pl.String)
    patient_column = pseudonyms.gather(snapshot.histories.patient_indexes)
    visits = pl.DataFrame(snapshot.histories.visits).insert_column(0, patient_column)
    is_excluded = patient_column.is_in(list(excluded_patients))
    _write_parquet_atomically(home / VISITS_SNAPSHOT_PATH, visits.filter(~is_excluded))


def archive_scores(db: Database, directory: Path) -> None:
    """Move the issued scores from Redis to the scores file in `directory`."""
    batches = db.issued_scores.list_batches()
    if not batches:
        return
    frame = pl.DataFrame(np.frombuffer(b"".join(batches), ISSUED_SCORE_DTYPE))
    frames = [frame.with_columns(pl.col("patient").cast(pl.String))]
    if (path := directory / Path(SCORES_SNAPSHOT_PATH).name).exists():
        frames.insert(0, pl.read_parquet(path))
    scores = pl.concat(frames).unique(["patient", "at"], keep="first", maintain_order=True)
    _write_parquet_atomically(path, scores)
    db.issued_scores.delete_oldest_batches(len(batches))


def delete_snapshot_rows(home: Path, predicate: pl.Expr) -> None:
    for relative_path in SNAPSHOT_PATHS:
        if (path := home / relative_path).exists():
            _write_parquet_atomically(path, pl.read_parquet(path).filter(~predicate))


def _write_parquet_atomically(path: Path, frame: pl.DataFrame) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open_atomic_file(path) as file:
        frame.write_parquet(file)
