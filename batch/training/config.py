"""Training parameters derived from the settings."""

from dataclasses import dataclass, field
from typing import Self

from emsrisk_core.domain.features.definitions import AreaStatistics
from emsrisk_core.formats.reference.census import read_census_table
from schemas.settings.root import Settings


@dataclass(frozen=True)
class TrainingConfig:
    seed: int = 0
    areas: AreaStatistics = field(default_factory=dict)
    # A feature is excluded if its name contains any of these substrings.
    excluded_feature_substrings: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        if not settings.census_table:
            return cls(settings.seed)
        areas = read_census_table(settings.census_table, settings.census_racial_composition)
        return cls(settings.seed, areas)
