"""The peers' event processing, built on emsrisk's validation, features and models.

Unlike emsrisk, the peers receive events keyed by patient, and skip record storage, encryption,
identity resolution and revisions.
"""

import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np

from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.incidents import build_dispatch_record
from emsrisk_core.domain.records.visit import VISIT_DTYPE
from schemas.alerts import Lane
from schemas.events import Event, parse_event
from schemas.settings.county import CodingSettings

_VISIT_ENCODER = VisitEncoder(CodingSettings())


@dataclass(frozen=True)
class PeerJob:
    kafka_address: str
    redis_url: str
    topic: str
    events_per_round: int
    scorer: RiskScorer
    thresholds: dict[Lane, float]
    imported_histories: dict[bytes, bytes]  # packed visits by patient ID, before the first event

    @staticmethod
    def from_command_line() -> PeerJob:
        job: PeerJob = pickle.loads(Path(sys.argv[1]).read_bytes())
        return job

    def parse_visit(self, payload: bytes) -> bytes | None:
        if not isinstance(event := parse_event(payload), Event):
            return None
        record = build_dispatch_record(event, self.scorer.context.timezone)
        incident = int.from_bytes(blake2b(event.incident_id.encode(), digest_size=8).digest())
        if not _VISIT_ENCODER.is_emergency_contact(record):
            return None
        return _VISIT_ENCODER.encode_visit(incident, record)

    def generate_alerts(
        self, packed_histories: Sequence[bytes]
    ) -> Iterator[tuple[int, dict[str, object]]]:
        """Yield (index, alert) for each history whose last call reaches its lane's threshold."""
        histories = Histories.from_packed(packed_histories)
        last_call_timestamps = histories.timestamps[histories.row_offsets[1:] - 1]
        assessment = self.scorer.assess_patients(
            histories, np.arange(len(packed_histories)), last_call_timestamps
        )
        lane_thresholds = self.thresholds[Lane.ESTABLISHED], self.thresholds[Lane.RISING]
        thresholds = np.where(assessment.is_established, *lane_thresholds)
        is_referred = assessment.is_eligible & (assessment.score >= thresholds)
        for index in np.flatnonzero(is_referred).tolist():
            yield (
                index,
                {"score": float(assessment.score[index]), "at": int(last_call_timestamps[index])},
            )


def insert_visit(history: bytes, visit: bytes) -> bytes:
    """Insert `visit` into `history` in timestamp order, ignoring an exact duplicate."""
    last_visit = history[-VISIT_DTYPE.itemsize :]
    if not history or _get_visit_timestamp(visit) > _get_visit_timestamp(last_visit):
        return history + visit
    visits = np.unique(np.frombuffer(history + visit, VISIT_DTYPE))
    return visits.tobytes()


def _get_visit_timestamp(visit: bytes) -> int:
    return int.from_bytes(visit[:4], "little")


class RoundTimer:
    """Prints the seconds from each round's first event to its last."""

    def __init__(self, events_per_round: int) -> None:
        self._events_per_round = events_per_round
        self._processed_count = 0
        self._started_at = 0.0

    def start_round(self) -> None:
        self._started_at = self._started_at or time.monotonic()

    def record_events(self, event_count: int = 1) -> None:
        self._processed_count += event_count
        if self._processed_count % self._events_per_round == 0:
            print(time.monotonic() - self._started_at, flush=True)
            self._started_at = 0.0
