"""The feature groups that most raise and lower a patient's score, with display labels."""

from typing import NamedTuple

import numpy as np

from emsrisk.web.patient_cards import PatientCard
from emsrisk_core.domain.features.definitions import FeatureGroup
from emsrisk_core.domain.models.scoring import MIN_EFFECT_RATIO
from emsrisk_core.domain.primitives import IntArray

_MIN_STRONG_EFFECT = 1.5
_MAX_DRIVERS_PER_DIRECTION = 4


class ScoreDriver(NamedTuple):
    text: str
    is_strong: bool


def compute_score_drivers(card: PatientCard) -> dict[str, list[ScoreDriver]]:
    """Return drivers by heading, strongest first, relative to a typical patient.

    The result is empty if `card.scorer.model` is None.
    """
    if not (model := card.scorer.model):
        return {}
    effect_ratios_by_group = card.scorer.compute_group_effects(
        model, card.assessment.aggregates.select_rows(np.array([card.row_index]))
    )
    labels_by_group = _build_group_labels(card)

    def select_strongest_drivers(effects_by_group: dict[FeatureGroup, float]) -> list[ScoreDriver]:
        strongest_groups = sorted(effects_by_group, key=effects_by_group.__getitem__, reverse=True)[
            :_MAX_DRIVERS_PER_DIRECTION
        ]
        significant_groups = [
            group for group in strongest_groups if effects_by_group[group] >= MIN_EFFECT_RATIO
        ]
        return [
            ScoreDriver(labels_by_group[group], effects_by_group[group] >= _MIN_STRONG_EFFECT)
            for group in significant_groups
        ]

    return {
        "What raises it": select_strongest_drivers(effect_ratios_by_group),
        "What lowers it": select_strongest_drivers(
            {group: 1 / ratio for group, ratio in effect_ratios_by_group.items()}
        ),
    }


def _build_group_labels(card: PatientCard) -> dict[FeatureGroup, str]:
    aggregates = card.assessment.aggregates
    calls_365d = card.count_recent_calls(365)
    calls_90d = card.count_recent_calls(90)
    prior_calls_90d = card.count_recent_calls(180) - calls_90d
    labels_by_homeless_flag = {True: "homeless", False: "housed", None: "not known"}

    def format_share(label: str, call_counts: IntArray) -> str:
        return f"{label} ({call_counts[card.row_index] or 'none'} of {len(card.visits):,})"

    return {
        FeatureGroup.CALLS: f"How often and how lately they call ({calls_365d} in 365 days)",
        FeatureGroup.CLUSTERING: format_share(
            "Calls within a week of another", aggregates.repeats_7d
        ),
        FeatureGroup.TRAJECTORY: (
            f"The trend ({calls_90d} in 90 days, after {prior_calls_90d} in the 90 before)"
        ),
        FeatureGroup.LIFT_ASSISTS: format_share("Lift assists", aggregates.lift_assist_count),
        FeatureGroup.SICKLE_CELL: format_share(
            "Sickle-cell calls", aggregates.sickle_cell_call_count
        ),
        FeatureGroup.FALLS: format_share("Falls", aggregates.fall_count),
        FeatureGroup.NON_TRANSPORTS: format_share(
            "Calls without transport", aggregates.non_transport_count
        ),
        FeatureGroup.LAST_CALL: "The kind of call that the latest was",
        FeatureGroup.AGE: f"Age ({'not known' if card.age is None else card.age})",
        FeatureGroup.HOUSING: f"Housing ({labels_by_homeless_flag[card.latest_record.homeless]})",
        FeatureGroup.PHRASES: "What the crews wrote",
        FeatureGroup.AREA: "The area they live in",
        FeatureGroup.BACKGROUND: "Insurance and gender",
        FeatureGroup.HOSPITAL: "Hospital visits and chronic conditions",
    }
