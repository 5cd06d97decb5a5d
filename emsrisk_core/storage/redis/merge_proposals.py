"""Pairs of patients that the nightly job considers likely duplicates."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically

type PatientPair = frozenset[str]


class DuplicateMatch(NamedTuple):
    patient: str
    other_patient: str
    reason: str
    call_count: int  # of both patients

    @property
    def pair(self) -> PatientPair:
        return frozenset((self.patient, self.other_patient))


class MergeProposalRepository(RedisRepository):
    def replace_proposals(self, matches: Iterable[DuplicateMatch]) -> None:
        matches_by_member = {_encode_pair(match.pair): match for match in matches}
        with self._client.pipeline() as pipeline:
            pipeline.unlink(RedisKey.MERGE_PROPOSALS, RedisKey.MERGE_REASONS)
            if member_matches := matches_by_member.items():
                pipeline.zadd(
                    RedisKey.MERGE_PROPOSALS,
                    {member: proposal.call_count for member, proposal in member_matches},
                )
                pipeline.hset(
                    RedisKey.MERGE_REASONS,
                    mapping={member: proposal.reason for member, proposal in member_matches},
                )
            pipeline.execute()

    def list_pairs(self, offset: int, limit: int | None) -> list[PatientPair]:
        """Return pairs by descending call count."""
        last_index = offset + limit - 1 if limit else -1
        members = self._client.zrevrange(RedisKey.MERGE_PROPOSALS, offset, last_index)
        return [frozenset(member.decode().split()) for member in members]

    def read_reasons(self, pairs: Sequence[PatientPair]) -> list[str]:
        reasons = self._session.read_fields(RedisKey.MERGE_REASONS, list(map(_encode_pair, pairs)))
        return [reason.decode() for reason in reasons]

    def count_proposals(self) -> int:
        return self._client.zcard(RedisKey.MERGE_PROPOSALS)

    @run_atomically
    def delete_pairs(self, pairs: Sequence[PatientPair]) -> None:
        members = list(map(_encode_pair, pairs))
        self._session.write_command("ZREM", RedisKey.MERGE_PROPOSALS, items=members)
        self._session.delete_fields(RedisKey.MERGE_REASONS, members)


def _encode_pair(pair: PatientPair) -> str:
    return " ".join(sorted(pair))
