"""The period of a backtest, and the opening time and lane of each slot."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise

from batch.backtest.guilford.cohort import MIN_STUDY_PERIOD_DAYS
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.records.history import Histories
from schemas.alerts import Lane
from schemas.errors import UserError

ONE_YEAR = timedelta(365)
MIN_HISTORY = timedelta(180)
MIN_YEARLY_LIST_HISTORY = timedelta(MIN_STUDY_PERIOD_DAYS + 1)
MIN_REFERRAL_PERIOD = timedelta(30)
MAX_SLOTS = 2_000
MAX_YEARS = 20


class InsufficientHistoryError(UserError):
    """`cause` is independent of the command. `cli_hint` names options of `emsrisk backtest`."""

    def __init__(self, cause: str, cli_hint: str) -> None:
        super().__init__(f"{cause.removesuffix('.')}, or {cli_hint}.")
        self.cause = cause
        self.cli_hint = cli_hint


@dataclass(frozen=True)
class BacktestOptions:
    """Command-line options. A None value is derived from the dataset and the settings."""

    start: date | None = None
    until: date | None = None
    slot_count: int | None = None
    lane: Lane | None = None  # None selects both lanes


@dataclass(frozen=True)
class BacktestPlan:
    start: int
    until: int  # exclusive
    slot_times: Sequence[int]
    slot_lanes: Sequence[Lane]  # parallel to `slot_times`


def build_backtest_plan(
    options: BacktestOptions, histories: Histories, context: ScoringContext
) -> BacktestPlan:
    """Return a plan with evenly spaced slots.

    If `options.start` and `options.until` are both set, `histories` is used only to validate them.
    """
    if not len(histories.timestamps):
        raise UserError("No call has a patient identifier. Specify --map patient_id=COLUMN.")
    first_date, last_date = (
        datetime.fromtimestamp(int(timestamp), context.timezone).date()
        for timestamp in (histories.timestamps.min(), histories.timestamps.max())
    )
    date_range = _resolve_date_range(options, first_date, last_date, context)
    period_years = _compute_period_length(*date_range) / ONE_YEAR
    slot_count = options.slot_count or max(1, round(context.team.slots_per_year * period_years))
    if slot_count > MAX_SLOTS:
        raise UserError(
            f"The slot count is {slot_count:,}, above the maximum of {MAX_SLOTS:,}. "
            f"Specify a --places value of at most {MAX_SLOTS}."
        )
    start_timestamp, end_timestamp = (
        _convert_to_midnight_timestamp(day, context.timezone) for day in date_range
    )
    rising_share = float(options.lane is Lane.RISING) if options.lane else context.team.rising_share
    slot_times = [
        start_timestamp + (end_timestamp - start_timestamp) * (2 * index + 1) // (2 * slot_count)
        for index in range(slot_count)
    ]
    rising_counts = [int(rising_share * count + 0.5) for count in range(slot_count + 1)]
    slot_lanes = [
        Lane.RISING if count > previous_count else Lane.ESTABLISHED
        for previous_count, count in pairwise(rising_counts)
    ]
    return BacktestPlan(start_timestamp, end_timestamp, slot_times, slot_lanes)


def _resolve_date_range(
    options: BacktestOptions, first_date: date, last_date: date, context: ScoringContext
) -> tuple[date, date]:
    """Return the start and end dates. The default is the latest year with complete follow-up."""
    range_message = f"The file runs from {first_date} to {last_date}"
    start_date, end_date = options.start, options.until
    data_end_date = last_date + timedelta(1)
    if (start_date and not first_date - ONE_YEAR <= start_date <= data_end_date) or (
        end_date and end_date <= first_date
    ):
        raise UserError(f"{range_message}. --from and --until must be within that date range.")
    follow_up = timedelta(context.super_user.buffer_days + context.super_user.horizon_days)
    if start_date and not end_date:
        follow_up_cutoff = data_end_date - follow_up
        has_follow_up = follow_up_cutoff - start_date >= MIN_REFERRAL_PERIOD
        end_date = min(start_date + ONE_YEAR, follow_up_cutoff if has_follow_up else data_end_date)
    end_date = end_date or data_end_date - follow_up
    if not start_date:
        # Require MIN_YEARLY_LIST_HISTORY before `start_date` if half a year then remains
        # before `end_date`.
        fits_yearly_list = end_date - first_date >= MIN_YEARLY_LIST_HISTORY + ONE_YEAR / 2
        min_history = MIN_YEARLY_LIST_HISTORY if fits_yearly_list else MIN_HISTORY
        start_date = max(end_date - ONE_YEAR, first_date + min_history)
        if end_date - start_date < MIN_REFERRAL_PERIOD:
            suggestion = "a later --until" if options.until else "a shorter --horizon"
            raise InsufficientHistoryError(
                f"{range_message}, which is too short: a backtest needs {MIN_HISTORY.days} days "
                f"of training data, {MIN_REFERRAL_PERIOD.days} of referrals and {follow_up.days} "
                "of follow-up. Export more history.",
                cli_hint=f"pass {suggestion}, or both --from and --until",
            )
    return start_date, end_date


def _compute_period_length(start_date: date, end_date: date) -> timedelta:
    if not timedelta(0) < end_date - start_date <= MAX_YEARS * ONE_YEAR:
        raise UserError(
            f"--until ({end_date}) must be later than --from ({start_date}), "
            f"by at most {MAX_YEARS} years."
        )
    return end_date - start_date


def _convert_to_midnight_timestamp(day: date, timezone: tzinfo) -> int:
    return int(datetime.combine(day, time(), timezone).timestamp())
