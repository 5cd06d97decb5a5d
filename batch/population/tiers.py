"""Risk scores on a 0-100 scale of positive predictive value (PPV), and their tiers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from schemas.outcome_scores import RiskTier

TIERS = list(RiskTier)
LOW_TIER_INDEX, MEDIUM_TIER_INDEX, HIGH_TIER_INDEX = range(len(TIERS))
HIGH_TIER_PPV_PERCENT = 70
MIN_TOP_GROUP_SIZE = 30  # the PPV of a smaller group has too much variance


@dataclass(frozen=True)
class RiskScale:
    """A step function from probability to score. Patients scoring at least L have a PPV of L%."""

    probability_lower_bounds: FloatArray  # ascending
    scores: FloatArray  # the score from each lower bound up to the next

    @classmethod
    def from_probabilities(
        cls, probabilities: FloatArray, outcomes: BoolArray | FloatArray
    ) -> Self:
        """Fit the scale. Calibrated probabilities can substitute for unknown `outcomes`."""
        lower_bounds, indexes = np.unique(probabilities, return_inverse=True)
        patient_counts, positive_counts = (
            np.bincount(indexes, weights)[::-1].cumsum()[::-1] for weights in (None, outcomes)
        )
        is_large_enough = patient_counts >= min(MIN_TOP_GROUP_SIZE, len(probabilities))
        ppv_percent = 100 * positive_counts[is_large_enough] / patient_counts[is_large_enough]
        return cls(lower_bounds[is_large_enough], np.maximum.accumulate(ppv_percent))

    @property
    def tier_thresholds(self) -> tuple[float, float]:
        """The minimum scores of the medium and high tiers.

        The medium tier starts halfway between the base rate (the lowest score) and the high tier.
        """
        midpoint = (self.scores[0].item() + HIGH_TIER_PPV_PERCENT) / 2
        return min(midpoint, HIGH_TIER_PPV_PERCENT), HIGH_TIER_PPV_PERCENT

    def compute_scores(self, probabilities: FloatArray) -> FloatArray:
        indexes: IntArray = np.searchsorted(
            self.probability_lower_bounds[1:], probabilities, "right"
        )
        return self.scores[indexes]

    def assign_tiers(self, probabilities: FloatArray) -> IntArray:
        """Return an index into TIERS for each probability."""
        return np.searchsorted(self.tier_thresholds, self.compute_scores(probabilities), "right")
