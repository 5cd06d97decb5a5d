"""Feature constants, feature groups and the scoring context."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from enum import Enum, auto
from typing import Self

from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray
from emsrisk_core.domain.records.history import FeedCoverage
from schemas.settings.county import SuperUserSettings, TeamSettings
from schemas.settings.root import Settings

THREE_YEAR_WINDOW_DAYS = 1096
# A call at least this long after a recorded death invalidates the death record.
DEATH_CONTRADICTION_SECONDS = 30 * SECONDS_PER_DAY
WINDOW_DAYS = (0, 2, 7, 14, 30, 60, 90, 120, 150, 180, 270, 365, 545, 730, THREE_YEAR_WINDOW_DAYS)
AGE_BAND_LOWER_BOUNDS = (0, 18, 35, 50, 65, 80)
# Phrase features are named by text, because a phrase's bit index depends on `coding.phrases`.
PHRASE_FEATURE_PREFIX = "phrase:"
HALF_LIFE_DAYS = (7, 30, 120, 480)
RATE_KNOTS_CALLS_PER_YEAR = (3, 8, 20)
# Call-free days added to each rate's denominator, so that a short feed cannot inflate it.
PRIOR_EXPOSURE_DAYS = 30


@dataclass(frozen=True)
class ScoringContext:
    timezone: tzinfo
    coverage: FeedCoverage
    super_user: SuperUserSettings
    team: TeamSettings
    phrases: tuple[str, ...] = ()  # phrase i corresponds to bit i of a visit's `phrases`

    @classmethod
    def from_settings(
        cls,
        settings: Settings,
        timezone: tzinfo | None,
        coverage: FeedCoverage,
        phrases: tuple[str, ...],
    ) -> Self:
        """`timezone` and `phrases` are those of the encoded visits; `settings` may be newer."""
        return cls(timezone or UTC, coverage, settings.super_user, settings.team, phrases)


class FeatureGroup(Enum):
    """Features that are explained together."""

    CALLS = auto()
    CLUSTERING = auto()
    TRAJECTORY = auto()
    LIFT_ASSISTS = auto()
    SICKLE_CELL = auto()
    FALLS = auto()
    NON_TRANSPORTS = auto()
    LAST_CALL = auto()
    AGE = auto()
    HOUSING = auto()
    PHRASES = auto()
    AREA = auto()
    BACKGROUND = auto()
    HOSPITAL = auto()


FEATURE_GROUP_BY_CATEGORY = {
    "age_band": FeatureGroup.AGE,
    "gender": FeatureGroup.BACKGROUND,
    "homeless": FeatureGroup.HOUSING,
    "public_insurance": FeatureGroup.BACKGROUND,
    "zip_code": FeatureGroup.AREA,
    "dispatch_reason": FeatureGroup.LAST_CALL,
    "disposition": FeatureGroup.LAST_CALL,
    "destination": FeatureGroup.LAST_CALL,
}
# An interaction whose condition is false has the value MISSING_CODE, which has no level.
FEATURE_GROUP_BY_INTERACTION = {
    "age_band_if_public_insurance": FeatureGroup.BACKGROUND,
    "age_band_if_lift_assist": FeatureGroup.LIFT_ASSISTS,
    "age_band_if_sickle_cell": FeatureGroup.SICKLE_CELL,
    "zip_code_if_lift_assist": FeatureGroup.LIFT_ASSISTS,
}

CategoryLevel = tuple[str, int]  # a category and one of its codes
AreaStatistics = dict[str, dict[int, float]]  # census values by statistic name, then by ZIP code
FeatureColumns = dict[FeatureGroup, dict[str, FloatArray]]
