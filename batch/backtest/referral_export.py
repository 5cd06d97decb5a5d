"""Export of the emsrisk policy's referrals, the only backtest output that identifies patients."""

from datetime import datetime

from batch.backtest.policies import BacktestPolicy
from batch.backtest.replay import BacktestReplay
from batch.backtest.slot_assignment import EMPTY_SLOT
from batch.datasets.dataset import Dataset
from emsrisk_core.domain.records.identity import build_id_key

REFERRAL_COLUMNS = ("patient_id", "referred_at", "lane", "score")


def build_referral_rows(replay: BacktestReplay) -> list[dict[str, object]]:
    """Return one row per filled slot, for the first tie-break."""
    plan = replay.plan
    assignments = replay.assignments_by_policy[BacktestPolicy.EMSRISK]
    dataset = replay.population.dataset
    slots = zip(
        assignments.patients[0],
        plan.slot_times,
        plan.slot_lanes,
        assignments.scores[0],
        strict=True,
    )
    return [
        {
            "patient_id": _get_source_patient_id(dataset, patient, timestamp),
            "referred_at": datetime.fromtimestamp(timestamp, replay.context.timezone),
            "lane": lane.value,
            "score": round(float(score), 4),
        }
        for patient, timestamp, lane, score in slots
        if patient != EMPTY_SLOT
    ]


def _get_source_patient_id(dataset: Dataset, patient: int, timestamp: int) -> str:
    """Return the latest `patient_id` up to `timestamp`, falling back to name and birth date."""
    visits = dataset.histories.get_visits(patient)
    for incident in visits["incident"][visits["at"] <= timestamp][::-1].tolist():
        (record,) = dataset.record_lookup([(dataset.patients[patient], incident)])
        if build_id_key(record.patient_id or ""):
            return str(record.patient_id)
    return f"{record.first_name} {record.last_name} {record.birth_date}"
