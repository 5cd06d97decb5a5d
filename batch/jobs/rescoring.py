"""Recomputation of referral thresholds and patient scores."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np

from batch.datasets.dataset import Dataset
from batch.datasets.snapshot import load_snapshot
from batch.training.thresholds import compute_thresholds
from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.services.referrals import ReferralService
from emsrisk_core.storage.database import Database, Transaction
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Lane

_PATIENT_BATCH_SIZE = 1_000


def refresh_thresholds_and_scores(db: Database) -> None:
    """Update thresholds and scores after a bulk change, without waiting for the nightly job."""
    state = db.metadata.load_state()
    snapshot = load_snapshot(db, state)
    thresholds = compute_snapshot_thresholds(db, state, state.build_scorer(), snapshot)

    def save_thresholds(transaction: Transaction) -> None:
        if transaction.models.is_current(state.model):
            transaction.metadata.save_thresholds(thresholds)

    db.run_transaction(save_thresholds)
    rescore_patients(db, snapshot)


def compute_snapshot_thresholds(
    db: Database, state: SystemState, scorer: RiskScorer, snapshot: Dataset
) -> dict[Lane, float]:
    alerts = db.alerts.create_reader().read_alerts()
    referrals = [alert for alert in alerts if alert.kind == "referral"]
    referral_timestamps_by_lane = {
        lane: np.array(
            [alert.raised_at.timestamp() for alert in referrals if alert.lane is lane], np.int64
        )
        for lane in Lane
    }
    has_open_referral = np.isin(snapshot.patients, db.referrals.list_referred_patients())
    return compute_thresholds(
        scorer,
        snapshot.histories,
        snapshot.as_of,
        referral_timestamps_by_lane,
        has_open_referral,
        state.live_since,
    )


def rescore_patients(db: Database, snapshot: Dataset) -> int:
    """Rescore the ranked patients, referred patients and recent callers. Return their count."""
    histories = snapshot.histories
    recent_call_days = db.metadata.load_state().settings.team.recent_call_days
    is_recent = histories.timestamps >= snapshot.as_of - recent_call_days * SECONDS_PER_DAY
    patients = {snapshot.patients[index] for index in histories.patient_indexes[is_recent]}
    patients.update(db.referrals.list_referred_patients())
    for lane in Lane:
        patients.update(db.rankings.list_patients(lane))
    for batch in batched(sorted(patients), _PATIENT_BATCH_SIZE, strict=False):
        db.run_transaction(partial(_rescore_batch, batch))
    return len(patients)


def _rescore_batch(patients: Sequence[str], transaction: Transaction) -> None:
    ReferralService(transaction, transaction.metadata.load_state()).rescore_patients(patients)
