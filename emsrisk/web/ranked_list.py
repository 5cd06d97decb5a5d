"""The ranked patients of each lane, in the order of `rank_candidates`."""

from collections.abc import Iterable

import numpy as np

from emsrisk.web.patient_cards import PatientCard, load_patient_cards
from emsrisk_core.domain.referrals.ranking import rank_candidates
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Lane

MAX_PATIENTS_PER_LANE = 500


def load_ranked_list(db: Database, state: SystemState) -> dict[Lane, list[PatientCard]]:
    """Return each lane's top patients, up to its annual slot count."""
    team = state.settings.team
    cards_by_lane = {}
    for lane in Lane:
        limit = min(team.get_slot_count(lane), MAX_PATIENTS_PER_LANE)
        top_patients = list_top_patients(db, lane, limit)
        cards = load_patient_cards(db, top_patients, state)
        cards_by_lane[lane] = rank_eligible_cards(cards)
    return cards_by_lane


def list_top_patients(db: Database, lane: Lane, limit: int, offset: int = 0) -> list[str]:
    """Return up to `limit` patients by stored score, skipping the first `offset`.

    Reads the histories of only the tied patients whose score occurs in the result.
    """
    score_by_patient = db.rankings.get_top_scores(lane, offset + limit)
    if len(score_by_patient) <= offset:
        return []
    patients = list(score_by_patient)
    scores = np.array(list(score_by_patient.values()))
    _, group_indexes, group_sizes = np.unique(scores, return_inverse=True, return_counts=True)
    tied_rows = np.flatnonzero((group_sizes[group_indexes] > 1) & (scores <= scores[offset]))
    histories = db.histories.read_calls([patients[row] for row in tied_rows])
    last_call_timestamps = np.zeros(len(patients), np.int64)
    last_call_timestamps[tied_rows] = histories.get_last_call_timestamps(np.arange(len(tied_rows)))
    return [
        patients[row]
        for row in rank_candidates(scores, last_call_timestamps)[offset : offset + limit]
    ]


def rank_eligible_cards(cards: Iterable[PatientCard]) -> list[PatientCard]:
    """Rank by the cards' current scores, which may be newer than the stored scores."""
    eligible_cards = [card for card in cards if card.is_eligible]
    scores = np.array([card.score for card in eligible_cards])
    last_call_timestamps = np.array([card.last_call_at for card in eligible_cards], np.int64)
    return [eligible_cards[index] for index in rank_candidates(scores, last_call_timestamps)]
