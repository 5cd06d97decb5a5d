"""The results of scoring: rankings, the log of issued scores, and calls that await a label."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from emsrisk_core.domain.models.scoring import RiskAssessment
from emsrisk_core.domain.primitives import IntArray
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.client import RedisArgument
from emsrisk_core.storage.redis.session import RedisRepository
from schemas.alerts import Lane

type PatientCall = tuple[str, int]  # pseudonym, timestamp

ISSUED_SCORE_DTYPE = np.dtype(
    [("patient", "S20"), ("at", "<u4"), ("score", "<f4"), ("risk", "<f4")]
)


class RankingRepository(RedisRepository):
    """The latest score of every patient who is eligible for referral, by lane."""

    def update_scores(self, patients: Sequence[str], assessment: RiskAssessment) -> None:
        """`patients` has one item per row of `assessment`. A patient's last row is stored."""
        last_row_by_patient = {patient: row for row, patient in enumerate(patients)}
        scores = assessment.score.tolist()
        for lane in Lane:
            is_ranked = (assessment.is_eligible & assessment.get_lane_mask(lane)).tolist()
            additions: list[RedisArgument] = []
            removals = []
            for patient, row in last_row_by_patient.items():
                if is_ranked[row]:
                    additions += (repr(scores[row]), patient)
                else:
                    removals.append(patient)
            self._session.write_command("ZADD", RedisKey.RANKING + lane, items=additions)
            self._session.write_command("ZREM", RedisKey.RANKING + lane, items=removals)

    def list_patients(self, lane: Lane, limit: int = 0) -> list[str]:
        """Return patients by descending score. A `limit` of 0 returns all."""
        members = self._client.zrevrange(RedisKey.RANKING + lane, 0, limit - 1)
        return [patient.decode() for patient in members]

    def get_top_scores(self, lane: Lane, limit: int) -> dict[str, float]:
        """Return the `limit` highest scores by patient, descending, and any tied with the last."""
        key = RedisKey.RANKING + lane
        members = self._client.zrange(key, 0, limit, withscores=True, desc=True)
        if len(members) > limit:
            _, next_score = members.pop()
            if members and next_score == members[-1][1]:
                members = self._client.zrangebyscore(key, next_score, "+inf", withscores=True)[::-1]
        return {patient.decode(): score for patient, score in members}

    def count_patients(self, lane: Lane) -> int:
        return self._client.zcard(RedisKey.RANKING + lane)

    def get_percentile_score(self, lane: Lane, percentile: int) -> float:
        index = self.count_patients(lane) * percentile // 100
        members = self._client.zrange(RedisKey.RANKING + lane, index, index, withscores=True)
        return members[0][1] if members else math.nan


class IssuedScoreRepository(RedisRepository):
    def append_scores(
        self, patients: Sequence[str], as_of: IntArray, assessment: RiskAssessment
    ) -> None:
        batch = np.rec.fromarrays(
            [patients, as_of, assessment.score, assessment.risk], dtype=ISSUED_SCORE_DTYPE
        )
        self._session.write_command("RPUSH", RedisKey.ISSUED_SCORES, batch.tobytes())

    def list_batches(self) -> list[bytes]:
        """Return packed arrays of `ISSUED_SCORE_DTYPE`, oldest first."""
        return self._client.lrange(RedisKey.ISSUED_SCORES, 0, -1)

    def delete_oldest_batches(self, batch_count: int) -> None:
        self._session.write_command("LTRIM", RedisKey.ISSUED_SCORES, batch_count, -1)


class PendingLabelRepository(RedisRepository):
    """Calls whose outcome the online model has not learned yet."""

    def add_calls(self, calls: Iterable[PatientCall]) -> None:
        zadd_arguments: list[RedisArgument] = [
            *(timestamp, f"{patient}:{timestamp}") for patient, timestamp in calls
        ]
        self._session.write_command("ZADD", RedisKey.PENDING_LABELS, items=zadd_arguments)

    def list_due_calls(self, cutoff: int, limit: int) -> list[PatientCall]:
        """Return calls with timestamp <= `cutoff`, oldest first.

        The result exceeds `limit` only to include all calls that share the last timestamp, so
        that this timestamp can be a cursor.
        """
        key = RedisKey.PENDING_LABELS
        members = self._client.zrangebyscore(key, "-inf", cutoff, 0, limit, withscores=True)
        if len(members) == limit:
            members = self._client.zrangebyscore(key, "-inf", members[-1][1], withscores=True)
        return [(member.decode().partition(":")[0], int(score)) for member, score in members]

    def delete_calls(self, cutoff: int) -> None:
        """Delete calls with timestamp <= `cutoff`."""
        self._session.write_command("ZREMRANGEBYSCORE", RedisKey.PENDING_LABELS, "-inf", cutoff)
