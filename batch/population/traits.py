"""Binary patient traits, keyed by the labels that describe clusters."""

from itertools import pairwise

import numpy as np

from emsrisk_core.domain.features.definitions import AGE_BAND_LOWER_BOUNDS
from emsrisk_core.domain.features.extraction import PatientAggregates
from emsrisk_core.domain.outcomes.feature_table import SparseFeatureTable, get_feature_family
from emsrisk_core.domain.primitives import BoolArray, IntArray
from emsrisk_core.domain.records.visit import UNKNOWN_AGE, YES_CODE

TraitMasks = dict[str, BoolArray]

AGE_BAND_LABELS = [
    f"under {AGE_BAND_LOWER_BOUNDS[1]}",
    *(f"{low} to {high - 1}" for low, high in pairwise(AGE_BAND_LOWER_BOUNDS[1:])),
    f"{AGE_BAND_LOWER_BOUNDS[-1]} or over",
]


def assign_age_bands(aggregates: PatientAggregates) -> IntArray:
    """Return indexes into AGE_BAND_LABELS, or its length for an unknown age."""
    bands = np.searchsorted(AGE_BAND_LOWER_BOUNDS, aggregates.age, "right") - 1
    return np.where(aggregates.age == UNKNOWN_AGE, len(AGE_BAND_LABELS), bands)


def build_trait_masks(
    feature_table: SparseFeatureTable, aggregates: PatientAggregates, rows: BoolArray
) -> TraitMasks:
    """Return each trait's mask over `rows`. Conditions absent from `rows` may be omitted."""
    call_counts = aggregates.calls_total.clip(1)
    masks_by_label = {
        # Only two age bands: a full set is mutually exclusive and would dominate the clusters.
        "aged under 35": aggregates.age < 35,
        "aged 65 or over": (aggregates.age >= 65) & (aggregates.age != UNKNOWN_AGE),
        "women": feature_table.to_dense(["demographic:female"])[:, 0] > 0,
        "homeless": aggregates.homeless == YES_CODE,
        "publicly insured": aggregates.public_insurance == YES_CODE,
        "10 or more calls a year": aggregates.get_call_counts(365) >= 10,
        "often need help getting up": aggregates.lift_assist_count / call_counts >= 0.2,
        "often fall": aggregates.fall_count / call_counts >= 0.2,
        "often not taken to hospital": aggregates.non_transport_count / call_counts >= 0.4,
        "sickle-cell disease": aggregates.sickle_cell_call_count > 0,
    }
    condition_names = [
        name
        for name in feature_table.select_column_names(1, rows)
        if get_feature_family(name) == "condition"
    ]
    condition_masks = zip(
        condition_names, feature_table.to_dense(condition_names).T > 0, strict=True
    )
    masks_by_label |= {
        name.partition(":")[2].removesuffix(" uncomplicated"): mask
        for name, mask in condition_masks
    }
    return {label: mask[rows] for label, mask in masks_by_label.items()}
