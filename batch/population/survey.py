"""The nightly population survey: risk at the current time and at recent month ends."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from batch.datasets.population import Population
from batch.evaluation.suppression import suppress_survey
from batch.population.cross_section import (
    PopulationBreakdown,
    RiskCrossSection,
    group_by_age_band,
    group_by_cluster,
    group_by_zip_code,
)
from batch.population.tiers import HIGH_TIER_INDEX, MEDIUM_TIER_INDEX, TIERS
from emsrisk_core.domain.outcomes.model import OutcomeModel
from emsrisk_core.domain.primitives import (
    MAX_TIMESTAMP,
    SECONDS_PER_DAY,
    BoolArray,
    FloatArray,
    IntArray,
)
from emsrisk_core.storage.database import Database
from schemas.cases import CaseStatus
from schemas.outcome_scores import (
    PopulationMember,
    PopulationMemberList,
    PopulationSurvey,
    RiskTier,
)

TREND_MONTH_COUNT = 6
RISING_LOOKBACK_MONTHS = 3
MIN_RISING_PROBABILITY_INCREASE = 0.1
MAX_LIST_SIZE = 200
_MIN_HISTORY_DAYS = 90
_MIN_INTERVAL_DAYS = 10


def update_population_survey(
    db: Database, population: Population, model: OutcomeModel, as_of: int
) -> None:
    """Compute and save the survey. Earlier dates use the current model, tiers and clusters."""
    excluded_at = _load_exclusion_times(db, population.patients)
    current_section = RiskCrossSection.from_population(population, model, as_of, excluded_at, None)
    if not current_section:
        db.population.delete_survey()
        return
    month_end_sections = (
        RiskCrossSection.from_population(
            population, model, month_end, excluded_at, current_section.scale
        )
        for month_end in _list_month_ends(population, as_of)
    )
    earlier_sections = [section for section in month_end_sections if section]
    cross_sections = [*earlier_sections, current_section]
    baseline_section = next(iter(earlier_sections[-RISING_LOOKBACK_MONTHS:]), None)
    zip_breakdown = group_by_zip_code(cross_sections)
    age_breakdown = group_by_age_band(cross_sections)
    cluster_breakdown = group_by_cluster(cross_sections, db.settings.seed)
    builder = _MemberListBuilder(population.patients, current_section, baseline_section)
    member_lists_by_key = builder.build_lists([zip_breakdown, age_breakdown, cluster_breakdown])
    survey = PopulationSurvey(
        dates=[section.as_of for section in cross_sections],
        has_hospital=population.has_hospital_data,
        is_filling=cross_sections[0].as_of < population.observed_period[0] + 365 * SECONDS_PER_DAY,
        chances={
            TIERS[index]: current_section.probabilities[current_section.tier_indexes == index].min()
            for index in np.unique(current_section.tier_indexes)
        },
        tiers={
            tier: [np.sum(section.tier_indexes == index) for section in cross_sections]
            for index, tier in enumerate(TIERS)
        },
        rising=member_lists_by_key["rising"].total,
        rising_since=baseline_section.as_of if baseline_section else None,
        zips=zip_breakdown.count_groups(),
        ages=age_breakdown.count_groups(),
        clusters=cluster_breakdown.count_groups(),
    )
    db.population.save_survey(survey, suppress_survey(survey), member_lists_by_key)


def _list_month_ends(population: Population, as_of: int) -> list[int]:
    timezone = population.context.timezone
    local_time = datetime.fromtimestamp(as_of - _MIN_INTERVAL_DAYS * SECONDS_PER_DAY, timezone)
    months = local_time.year * 12 + local_time.month - 1 - np.arange(TREND_MONTH_COUNT)[::-1]
    ends = (
        int(datetime(month // 12, month % 12 + 1, 1, tzinfo=timezone).timestamp()) - 1
        for month in months
    )
    min_timestamp = population.observed_period[0] + _MIN_HISTORY_DAYS * SECONDS_PER_DAY
    return [end for end in ends if end >= min_timestamp]


def _load_exclusion_times(db: Database, patients: list[str]) -> IntArray:
    """Return the timestamp from which each patient is excluded.

    It is 0 after an erasure or opt-out, the time of death if deceased, otherwise MAX_TIMESTAMP.
    """
    cases_by_patient = db.cases.load_all()
    exclusion_timestamps_by_patient = dict.fromkeys(db.tombstones.read_tombstones(), 0)
    for patient, case in cases_by_patient.items():
        if case.status is CaseStatus.OPTED_OUT:
            exclusion_timestamps_by_patient[patient] = 0
        elif case.status is CaseStatus.DIED:
            exclusion_timestamps_by_patient[patient] = case.since
    return np.array(
        [exclusion_timestamps_by_patient.get(patient, MAX_TIMESTAMP) for patient in patients],
        np.int64,
    )


class _MemberListBuilder:
    def __init__(
        self,
        pseudonyms: list[str],
        current_section: RiskCrossSection,
        baseline_section: RiskCrossSection | None,
    ) -> None:
        baseline_probabilities = np.full(len(pseudonyms), np.nan)
        if baseline_section:
            baseline_probabilities[baseline_section.patients] = baseline_section.probabilities
        self._pseudonyms = pseudonyms
        self._current = current_section
        self._baseline = baseline_section
        self._baseline_probabilities = baseline_probabilities[current_section.patients]

    def build_lists(
        self, breakdowns: Sequence[PopulationBreakdown]
    ) -> dict[str, PopulationMemberList]:
        probabilities = self._current.probabilities
        is_high_tier = self._current.tier_indexes == HIGH_TIER_INDEX
        is_medium_tier = self._current.tier_indexes == MEDIUM_TIER_INDEX
        member_lists_by_key = {
            "rising": self._build_rising_list(),
            RiskTier.HIGH: self._build_member_list("High risk", is_high_tier, probabilities),
            RiskTier.MEDIUM: self._build_member_list("Medium risk", is_medium_tier, probabilities),
        }
        for breakdown in breakdowns:
            keys_with_titles = zip(breakdown.labels_by_key, breakdown.list_titles, strict=True)
            for group_index, (key, title) in enumerate(keys_with_titles):
                is_member = (breakdown.group_indexes[-1] == group_index) & is_high_tier
                member_lists_by_key[key] = self._build_member_list(title, is_member, probabilities)
        return member_lists_by_key

    def _build_rising_list(self) -> PopulationMemberList:
        """List patients with a higher tier and at least MIN_RISING_PROBABILITY_INCREASE more risk.

        A patient who is absent from the baseline has a baseline probability of 0.
        """
        current_section = self._current
        baseline_probabilities = np.nan_to_num(self._baseline_probabilities)
        increase = current_section.probabilities - baseline_probabilities
        is_rising = (
            (
                current_section.tier_indexes
                > current_section.scale.assign_tiers(baseline_probabilities)
            )
            & (increase >= MIN_RISING_PROBABILITY_INCREASE)
            & bool(self._baseline)
        )
        return self._build_member_list("Rising risk", is_rising, increase)

    def _build_member_list(
        self, title: str, is_member: BoolArray, sort_keys: FloatArray
    ) -> PopulationMemberList:
        current_section = self._current
        baseline_probabilities = self._baseline_probabilities
        rows = np.flatnonzero(is_member)
        top_members = [
            PopulationMember(
                patient=self._pseudonyms[current_section.patients[row]],
                tier=TIERS[current_section.tier_indexes[row]],
                chance=current_section.probabilities[row],
                before=None
                if np.isnan(baseline_probabilities[row])
                else baseline_probabilities[row],
            )
            for row in rows[np.argsort(-sort_keys[rows], kind="stable")[:MAX_LIST_SIZE]]
        ]
        return PopulationMemberList(title=title, total=len(rows), first=top_members)
