"""Assignment of patients to slots, repeated for TIE_BREAK_COUNT seeded tie-breaks."""

from hashlib import blake2b

import numpy as np

from batch.datasets.dataset import Dataset
from emsrisk_core.domain.primitives import FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.referrals.ranking import rank_candidates

TIE_BREAK_COUNT = 20
EMPTY_SLOT = -1


class ShuffledPopulation:
    """Patients sorted by a hash of the seed and their identity key.

    The order and the tie-breaks depend neither on the file's row order nor on future calls.
    """

    def __init__(self, dataset: Dataset, seed: int) -> None:
        identity_keys = dataset.patients
        digests = (
            blake2b(f"{seed}:{key}".encode(), digest_size=8).digest() for key in identity_keys
        )
        hashes = np.frombuffer(b"".join(digests), "<u8")
        self.original_indexes = np.argsort(hashes)  # indexes into the `dataset` argument
        self.dataset = dataset.select_callers(self.original_indexes)
        self._patient_hashes = hashes[self.original_indexes]
        self._hash_multipliers = (
            np.random.default_rng(seed).integers(2**64, size=TIE_BREAK_COUNT, dtype="u8") | 1
        )

    @property
    def histories(self) -> Histories:
        return self.dataset.histories

    def get_shuffled_order(self, patients: IntArray, tie_break: int) -> IntArray:
        """Return the indexes of `patients` in the pseudorandom order of `tie_break`."""
        return np.argsort(self._patient_hashes[patients] * self._hash_multipliers[tie_break])

    def get_calls_between(
        self, start_timestamp: int, end_timestamp: int
    ) -> tuple[IntArray, IntArray]:
        """Return the patient and timestamp of each call in (`start_timestamp`, `end_timestamp`]."""
        timestamps = self.histories.timestamps
        mask = (timestamps > start_timestamp) & (timestamps <= end_timestamp)
        return self.histories.patient_indexes[mask], timestamps[mask]

    def get_known_histories(self, patients: IntArray, as_of: int) -> Histories:
        """Return the histories of `patients` truncated at `as_of`, to prevent data leakage."""
        return self.histories.select_patients(patients).truncate_to_timestamp(as_of)

    def get_known_dataset(self, as_of: int) -> Dataset:
        """Return the patients who have called by `as_of`, with their histories up to that time."""
        return self.dataset.select_callers(self.get_known_patients(as_of)).truncate_callers(as_of)

    def get_known_patients(self, as_of: int) -> IntArray:
        return np.unique(self.get_calls_between(-1, as_of)[0])


class SlotAssignments:
    """One policy's `patients` and `scores`, with a row per tie-break and a column per slot."""

    def __init__(self, slot_count: int) -> None:
        self.patients: IntArray = np.full((TIE_BREAK_COUNT, slot_count), EMPTY_SLOT)
        self.scores: FloatArray = np.full((TIE_BREAK_COUNT, slot_count), np.nan)

    def fill_slot(
        self,
        slot_index: int,
        candidates: IntArray,
        scores: FloatArray,
        last_call_at: IntArray,
        population: ShuffledPopulation,
    ) -> None:
        """Assign the slot to the top-ranked candidate who has no earlier slot."""
        top_scores = np.sort(scores[~np.isnan(scores)])[::-1][: slot_index + 1]
        if not len(top_scores):
            return
        # At most `slot_index` candidates are assigned, so lower scores cannot be selected.
        top_rows = np.flatnonzero(scores >= top_scores[-1])
        top_candidates = candidates[top_rows]
        for tie_break, assigned_patients in enumerate(self.patients):
            rows = top_rows[~np.isin(top_candidates, assigned_patients[:slot_index])]
            if not len(rows):
                continue
            rows = rows[scores[rows] == scores[rows].max()]  # avoids sorting the other rows
            if len(rows) > 1:
                rows = rows[population.get_shuffled_order(candidates[rows], tie_break)]
                rows = rows[rank_candidates(scores[rows], last_call_at[rows])]
            assigned_patients[slot_index] = candidates[rows[0]]
            self.scores[tie_break, slot_index] = scores[rows[0]]
