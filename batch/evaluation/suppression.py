"""Small-cell suppression.

A count from 1 to MIN_CELL_SIZE - 1 must be neither shown nor derivable from the values shown. None
represents a suppressed value.
"""

from collections.abc import Sequence

import numpy as np

from emsrisk_core.domain.primitives import BoolArray, IntArray
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE, is_small_count
from schemas.outcome_scores import PopulationGroup, PopulationSurvey, RiskTier

SUPPRESSED_MARKER = "*"
SUPPRESSION_FOOTNOTE = (
    f"{SUPPRESSED_MARKER} Hidden: it describes, or would reveal, 1 to {MIN_CELL_SIZE - 1} people."
)


def suppress_survey(survey: PopulationSurvey) -> PopulationSurvey:
    """Return a copy of `survey` in which no small count is shown or derivable."""
    tier_counts = np.array(list(survey.tiers.values()))
    counts_by_date = [suppress_partition(counts) for counts in tier_counts.T.tolist()]
    # A breakdown's sums would reveal a suppressed tier, so those dates have no breakdown.
    is_date_suppressed = np.array([None in counts for counts in counts_by_date])
    rising_count = survey.rising or 0
    upper_tier_count = sum(count or 0 for count in counts_by_date[-1][1:])
    is_rising_suppressed = is_date_suppressed[-1] or has_small_part(rising_count, upper_tier_count)
    counts_by_tier = map(list, zip(*counts_by_date, strict=True))
    groups_by_breakdown = {
        name: _suppress_survey_groups(getattr(survey, name), is_date_suppressed)
        for name in ("zips", "ages", "clusters")
    }
    return survey.model_copy(
        update={
            "tiers": dict(zip(RiskTier, counts_by_tier, strict=True)),
            "chances": {} if is_date_suppressed[-1] else survey.chances,
            "rising": None if is_rising_suppressed else rising_count,
            **groups_by_breakdown,
        }
    )


def _suppress_survey_groups(
    groups: list[PopulationGroup], is_date_suppressed: BoolArray
) -> list[PopulationGroup]:
    if not groups:
        return []
    patient_counts = np.array([group.people for group in groups])
    high_risk_counts = np.array([group.high for group in groups])
    cells = np.stack([high_risk_counts, patient_counts - high_risk_counts], axis=-1)
    date_masks = [
        _compute_row_suppression_mask(cells[:, index]) for index in range(len(is_date_suppressed))
    ]
    group_masks = is_date_suppressed | np.column_stack(date_masks)
    return [
        PopulationGroup(
            key=group.key,
            label=group.label,
            people=_mask_counts(patient_counts[index].tolist(), group_masks[index]),
            high=_mask_counts(high_risk_counts[index].tolist(), group_masks[index]),
        )
        for index, group in enumerate(groups)
    ]


def _mask_counts(counts: Sequence[int], mask: BoolArray) -> list[int | None]:
    counts_with_flags = zip(counts, mask, strict=True)
    return [None if is_suppressed else int(count) for count, is_suppressed in counts_with_flags]


def _compute_row_suppression_mask(rows: IntArray) -> BoolArray:
    """Return the rows to suppress in a table whose column totals are published.

    These are the rows with a small cell and then, for each column, the smallest other nonzero rows
    until the column's suppressed cells no longer sum to a small count.
    """
    is_suppressed = np.array([any(map(is_small_count, row)) for row in rows], bool)
    for column in rows.T:
        for row in np.argsort(column, kind="stable"):
            is_suppressed[row] |= bool(column[row]) and is_small_count(column[is_suppressed].sum())
    return is_suppressed


def has_small_part(count: float, total: float) -> bool:
    """Return whether `count` or its complement in `total` is a small count."""
    return is_small_count(count) or is_small_count(total - count)


def suppress_count(count: float) -> int | None:
    return None if is_small_count(count) else round(count)


def suppress_share(numerator: float, denominator: float) -> float | None:
    """Return the ratio, or None if `denominator` is 0 or `has_small_part` is True."""
    if not denominator or has_small_part(numerator, denominator):
        return None
    return float(numerator / denominator)


def suppress_partition(counts: Sequence[int]) -> list[int | None]:
    """Suppress the small cells of `counts`, whose total is published, with complementary cells."""
    single_column = np.array(counts, np.int64)[:, None]
    return _mask_counts(counts, _compute_row_suppression_mask(single_column))


def format_suppressed_value(value: float | None, format_spec: str = ",") -> str:
    return SUPPRESSED_MARKER if value is None else format(value, format_spec)


def select_disclosable_indexes(*cumulative_counts: Sequence[int]) -> list[int]:
    """Return the indexes of the nested groups that can be published together.

    Each argument has one category's count in every group; the last group is the whole population. A
    group is omitted if a count differs by 1 to MIN_CELL_SIZE - 1 from the previous published
    group's count or from the population's.
    """
    disclosable_indexes = []
    previous_counts = [0] * len(cumulative_counts)
    group_counts = list(zip(*cumulative_counts, strict=True))
    for index, counts in enumerate(group_counts):
        differences = (
            abs(count - reference_count)
            for reference_counts in (previous_counts, group_counts[-1])
            for count, reference_count in zip(counts, reference_counts, strict=True)
        )
        if not any(map(is_small_count, differences)):
            disclosable_indexes.append(index)
            previous_counts = list(counts)
    return disclosable_indexes
