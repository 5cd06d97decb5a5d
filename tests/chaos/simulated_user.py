"""Simulates a social worker who submits case decisions over HTTP throughout the faults."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import httpx

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.errors import OUTAGE_ERRORS
from schemas.alerts import Alert
from schemas.cases import CLIENT_STATUSES, CaseStatus
from tests.support.web_client import WebClient

_CANDIDATE_STATUSES = [
    CaseStatus.IN_REVIEW,
    CaseStatus.OUTREACH_ATTEMPTED,
    CaseStatus.ENROLLED,
    CaseStatus.DECLINED,
]


class AcknowledgedDecision(NamedTuple):
    patient: str
    revision: int
    status: CaseStatus
    note: str


class SimulatedUser:
    def __init__(self, target, rng):
        self._db = target.db
        self._rng = rng
        self._web_client = WebClient(target.db, target.url)
        self.acknowledged_decisions = []
        self.response_status_counts = Counter()

    def close(self):
        self._web_client.close()

    def submit_random_decision(self):
        with suppress(*OUTAGE_ERRORS, httpx.TransportError):
            if recent_entries := self._db.redis.xrevrange(RedisKey.ALERTS, count=20):
                _, fields = self._rng.choice(recent_entries)
                self._submit_case_update(Alert.model_validate_json(fields[b"alert"]).patient)

    def _submit_case_update(self, patient):
        case = self._db.cases.get_case(patient)
        candidates = [
            candidate for candidate in _CANDIDATE_STATUSES if candidate is not case.status
        ]
        status = (
            CaseStatus.DISCHARGED
            if case.status in CLIENT_STATUSES
            else self._rng.choice(candidates)
        )
        note = f"note {self._rng.getrandbits(64)}"
        form = {"revision": case.revision, "status": status.value, "note": note}
        response = self._web_client.post(
            f"/patients/{patient}/case",
            data={"form_token": self._web_client.form_token, **form},
            follow_redirects=False,
        )
        self.response_status_counts[response.status_code] += 1
        if response.headers.get("location") == f"/patients/{patient}":
            self.acknowledged_decisions.append(
                AcknowledgedDecision(patient, case.revision + 1, status, note)
            )
