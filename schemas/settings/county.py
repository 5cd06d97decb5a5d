"""County settings: super-user definition, team capacity, savings and record classification."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from schemas.alerts import Lane
from schemas.settings.base import AbsolutePath, SettingsSection

# "id": the patient id, or else the name and birth date. "name": the name only.
IdentityRule = Literal["id", "name"]

MAX_DOLLARS = 1_000_000
DollarAmount = Annotated[float, Field(ge=0, le=MAX_DOLLARS)]
UnitIntervalFloat = Annotated[float, Field(ge=0, le=1)]
NormalizedPhrase = Annotated[
    str, Field(min_length=1), AfterValidator(lambda text: " ".join(text.casefold().split()))
]


class SuperUserSettings(SettingsSection):
    """The definition of a super user, and the prediction horizon."""

    calls_in_calendar_year: int = Field(
        10, ge=2, description="Calls in one calendar year that make a patient a super user."
    )
    calls_in_three_years: int = Field(
        15, ge=2, description="Calls in any three years that make a patient a super user."
    )
    buffer_days: NonNegativeInt = Field(
        30, description="Days between the scoring time and the start of the prediction horizon."
    )
    horizon_days: PositiveInt = Field(
        365, description="Length of the prediction horizon in days; risk covers buffer and horizon."
    )


class TeamSettings(SettingsSection):
    """The team's capacity and referral criteria."""

    workers: PositiveInt = Field(2, description="Number of social workers.")
    caseload: PositiveInt = Field(11, description="Concurrent clients per social worker.")
    case_months: PositiveFloat = Field(
        3,
        description="Case length in months. Slots per year = workers x caseload x 12 / "
        "case_months.",
    )
    rising_share: float = Field(
        0.5, ge=0, le=1, description="Fraction of the slots that is allocated to the rising lane."
    )
    referrals_per_place: PositiveFloat = Field(
        2, description="Referrals planned per slot, since not every referred patient enrols."
    )
    minimum_age: NonNegativeInt = Field(
        18, description="Minimum age for a referral, in years. An unknown age is eligible."
    )
    recent_call_days: PositiveInt = Field(
        30, description="A referral requires a call within this many days."
    )
    quiet_days: PositiveInt = Field(
        90, description="A referral expires after this many observed days without a call."
    )
    cooldown_days: PositiveInt = Field(
        90, description="Days for which a dismissal, other than a snooze, blocks referrals."
    )
    relapse_calls: PositiveInt = Field(
        3, description="Calls since discharge, within 90 days, that make a former client eligible."
    )
    thresholds: dict[Lane, float] = Field(
        {},
        description="Fixed score thresholds for `rising` or `established`, overriding the nightly "
        "ones.",
    )

    @property
    def slots_per_year(self) -> float:
        return self.workers * self.caseload * 12 / self.case_months

    def get_lane_share(self, lane: Lane) -> float:
        return self.rising_share if lane is Lane.RISING else 1 - self.rising_share

    def get_slot_count(self, lane: Lane) -> int:
        """Return the lane's slots per year, rounded up, ignoring floating-point error."""
        return math.ceil(round(self.slots_per_year * self.get_lane_share(lane), 6))

    def get_annual_referral_budget(self, lane: Lane) -> float:
        return self.slots_per_year * self.get_lane_share(lane) * self.referrals_per_place


class SavingsSettings(SettingsSection):
    """Assumptions of the savings estimate. docs/design/savings.md explains each default."""

    transport: DollarAmount = Field(
        350, description="Transport cost saved per averted call, in dollars."
    )
    diversion: DollarAmount = Field(
        135, description="Hospital diversion cost saved per averted call, in dollars."
    )
    overhead: DollarAmount = Field(53, description="Overhead saved per averted call, in dollars.")
    salary: DollarAmount = Field(
        37_426, description="Annual salary of a social worker, in dollars."
    )
    benefits: UnitIntervalFloat = Field(
        0.3, description="Other costs per social worker, as a fraction of the salary."
    )
    engagement: UnitIntervalFloat = Field(
        0.75, description="Fraction of the patients given a slot who participate."
    )
    reduction: UnitIntervalFloat = Field(
        1 / 3, description="Fraction of participants' later calls that is averted."
    )
    projection: AbsolutePath | None = Field(
        None, description="Path of a population projection by year and age band."
    )

    @property
    def cost_per_call(self) -> float:
        return self.transport + self.diversion + self.overhead

    @property
    def cost_per_worker(self) -> float:
        return self.salary * (1 + self.benefits)


class CodingSettings(SettingsSection):
    """Classification of record text. After a change, the nightly job reclassifies all records."""

    lift_assist_phrases: tuple[NormalizedPhrase, ...] = Field(
        (), description="Phrases that indicate a lift assist, in addition to the built-in ones."
    )
    sickle_cell_phrases: tuple[NormalizedPhrase, ...] = Field(
        (),
        description="Phrases that indicate sickle-cell disease, in addition to the built-in ones.",
    )
    phrases: tuple[NormalizedPhrase, ...] = Field(
        (),
        max_length=16,
        description="Up to 16 complaint phrases, each of which becomes a model feature.",
    )
    call_types: dict[NormalizedPhrase, Literal["count", "skip", "lift_assist", "sickle_cell"]] = (
        Field(
            {},
            description="Maps the full text of a call type or dispatch reason to `count`, `skip`, "
            "`lift_assist` or `sickle_cell`.",
        )
    )
    dispositions: dict[
        NormalizedPhrase, Literal["seen", "not_transported", "no_contact", "cancelled", "died"]
    ] = Field(
        {},
        description="Maps the full text of a disposition to `seen`, `not_transported`, "
        "`no_contact`, `cancelled` or `died`.",
    )


class FileSettings(SettingsSection):
    """Default options for reading input files."""

    map: dict[str, str] = Field(
        {}, description="Column name by field for call files; equivalent to `--map`."
    )
    day_first: bool = Field(False, description="Parse 03/04/2025 as 3 April.")


class HospitalSettings(SettingsSection):
    """Settings for hospital data."""

    shared_ids: bool = Field(
        False, description="Whether medical record numbers equal the dispatch feed's patient ids."
    )
    groupers: tuple[AbsolutePath, ...] = Field(
        (), description="Paths of tables that map clinical codes to groups."
    )
    non_emergent: AbsolutePath | None = Field(
        None, description="Path of a table of non-emergent diagnosis codes."
    )
    area_table: AbsolutePath | None = Field(
        None, description="Path of a table of statistics by ZIP code, used as outcome features."
    )
