"""The top-ranked patients of each lane, with referral reasons, computed without a database."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from batch.datasets.dataset import Dataset
from batch.datasets.date_range import exclude_late_outliers
from batch.datasets.loaded_files import LoadedFiles
from batch.datasets.roster_matching import MatchedRoster, match_roster
from batch.training.config import TrainingConfig
from batch.training.retraining import retrain_model
from emsrisk_core.domain.models.scoring import RiskAssessment, RiskScorer
from emsrisk_core.domain.primitives import IntArray
from emsrisk_core.domain.records.identity import (
    extract_identity,
    format_full_name,
    normalize_birth_date,
)
from emsrisk_core.domain.records.incidents import merge_latest_values
from emsrisk_core.domain.records.visit import UNKNOWN_AGE
from emsrisk_core.domain.referrals.policy import assess_with_cases, build_referral_reasons
from emsrisk_core.domain.referrals.ranking import rank_candidates
from schemas.alerts import Lane
from schemas.patients import SHORTLIST_COLUMNS, SHORTLIST_PERSONAL_COLUMNS, PatientListRow

ShortlistRow = dict[str, object]


@dataclass(frozen=True)
class Shortlist:
    as_of: datetime
    model_version: str
    no_model_reason: str | None
    outlier_visit_count: int  # visits removed by `exclude_late_outliers`
    rows_by_lane: dict[Lane, list[ShortlistRow]]
    matched_roster: MatchedRoster

    @property
    def columns(self) -> list[str]:
        """The column names, excluding personal columns that are empty in every row."""
        rows = [row for lane_rows in self.rows_by_lane.values() for row in lane_rows]
        empty_columns = [
            name for name in SHORTLIST_PERSONAL_COLUMNS if all(row[name] is None for row in rows)
        ]
        return [name for name in SHORTLIST_COLUMNS if name not in empty_columns]


def build_shortlist(
    files: LoadedFiles,
    config: TrainingConfig,
    limit: int | None = None,
    roster: Sequence[PatientListRow] = (),
) -> Shortlist:
    """List the top `limit` eligible patients per lane. `limit` defaults to its annual slots."""
    dataset = exclude_late_outliers(files.dataset)
    as_of = dataset.as_of
    dataset = dataset.truncate_callers(as_of)  # hospital records may be later than the last call
    matched_roster = match_roster(dataset, roster, files)
    cases_by_patient = matched_roster.cases_by_patient
    dataset = dataset.apply_censoring(cases_by_patient)
    histories, context = dataset.histories, dataset.context
    retraining = retrain_model(dataset, config)
    scorer = retraining.scorer
    # Sort by identity key, so that ties do not depend on the order of the file's rows.
    sorted_indexes = sorted(range(len(dataset.patients)), key=dataset.patients.__getitem__)
    patients = np.array(sorted_indexes, np.int64)
    cases_by_row = {
        row: cases_by_patient[patient]
        for row, patient in enumerate(sorted_indexes)
        if patient in cases_by_patient
    }
    timestamps = np.full(len(patients), as_of)
    assessment = assess_with_cases(scorer, histories, patients, timestamps, cases_by_row)
    local_as_of = datetime.fromtimestamp(as_of, context.timezone)
    last_call_at = histories.get_last_call_timestamps(patients)
    rows_by_lane = {}
    for lane in Lane:
        row_limit = limit or context.team.get_slot_count(lane)
        ranked_rows = _rank_eligible_rows(assessment, last_call_at, lane)
        rows_by_lane[lane] = [
            {"rank": rank, "lane": lane.value, "as_of": local_as_of.date()}
            | _build_identity_columns(dataset, patients[row])
            | _build_score_columns(scorer, assessment, row, is_former_client=row in cases_by_row)
            for rank, row in enumerate(ranked_rows[:row_limit], 1)
        ]
    return Shortlist(
        as_of=local_as_of,
        model_version=scorer.model_version,
        no_model_reason=None if scorer.model else retraining.decision.reason,
        outlier_visit_count=files.dataset.visit_count - dataset.visit_count,
        rows_by_lane=rows_by_lane,
        matched_roster=matched_roster,
    )


def _rank_eligible_rows(assessment: RiskAssessment, last_call_at: IntArray, lane: Lane) -> IntArray:
    rows = np.flatnonzero(assessment.is_eligible & assessment.get_lane_mask(lane))
    return rows[rank_candidates(assessment.score[rows], last_call_at[rows])]


def _build_identity_columns(dataset: Dataset, patient: int) -> ShortlistRow:
    rows, _ = dataset.histories.get_patient_rows(np.array([patient]))
    records = dataset.load_records(rows)
    last_call_at = int(dataset.histories.timestamps[rows[-1]])
    latest_record = merge_latest_values(records)
    # A visit matched by name may have a placeholder id such as "unknown".
    patient_ids = [record.patient_id for record in records if extract_identity(record).id_key]
    birth_date = normalize_birth_date(latest_record.birth_date)
    return {
        "patient_id": patient_ids[-1] if patient_ids else None,
        "name": format_full_name(latest_record) or None,
        "birth_date": date.fromisoformat(birth_date) if birth_date else None,
        "address": latest_record.address,
        "phone": latest_record.phone,
        "zip_code": latest_record.zip_code,
        "last_call": datetime.fromtimestamp(last_call_at, dataset.context.timezone).date(),
    }


def _build_score_columns(
    scorer: RiskScorer, assessment: RiskAssessment, row: int, is_former_client: bool
) -> ShortlistRow:
    reasons = build_referral_reasons(scorer, assessment, row, is_former_client)
    age, risk = int(assessment.aggregates.age[row]), float(assessment.risk[row])
    return {
        "age": None if age == UNKNOWN_AGE else age,
        "calls_30d": int(assessment.aggregates.calls_30d[row]),
        "calls_365d": int(assessment.aggregates.calls_365d[row]),
        "risk": None if math.isnan(risk) else round(risk, 4),
        "score": round(float(assessment.score[row]), 4),
        "reasons": " ".join(f"{reason}." for reason in reasons),
    }
