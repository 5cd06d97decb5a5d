"""The simulated period, and the conversion of day numbers to local timestamps."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

DAYS_PER_YEAR = 365.25
# Relative call volume in each hour, from midnight.
CALL_WEIGHTS_BY_HOUR = [
    30, 26, 23, 21, 20, 22, 28, 37, 47, 54, 57, 58,
    58, 57, 56, 56, 56, 55, 53, 51, 48, 44, 39, 34,
]  # fmt: skip


@dataclass(frozen=True)
class SimulationPeriod:
    """The half-open interval [`start`, `end`), as naive datetimes in `timezone`."""

    start: datetime
    end: datetime
    timezone: ZoneInfo

    @classmethod
    def from_end_time(cls, end: datetime, years: float, timezone: ZoneInfo) -> SimulationPeriod:
        local_end = end.astimezone(timezone).replace(tzinfo=None) if end.tzinfo else end
        return cls(local_end - timedelta(days=round(years * DAYS_PER_YEAR)), local_end, timezone)

    @property
    def start_midnight(self) -> datetime:
        return datetime.combine(self.start, time.min)

    @property
    def day_count(self) -> int:
        """The number of whole days from `start_midnight` that cover the period."""
        return (self.end - self.start_midnight).days + 1

    def to_local_timestamps(self, days: pl.Series) -> pl.Series:
        """Convert fractional `days` to timestamps that follow CALL_WEIGHTS_BY_HOUR.

        The mapping is monotonic. The result is null outside the period and in the hour that
        daylight saving time skips.
        """
        day_fractions, whole_days = np.modf(days.to_numpy())
        cumulative_fractions = np.cumsum([0, *CALL_WEIGHTS_BY_HOUR]) / sum(CALL_WEIGHTS_BY_HOUR)
        hours = np.interp(day_fractions, cumulative_fractions, np.arange(25))
        seconds = pl.Series((whole_days * 86_400 + hours * 3600).astype(np.int64))
        naive_timestamps = pl.lit(self.start_midnight) + pl.duration(seconds=pl.lit(seconds))
        timestamps_in_period = pl.when(
            naive_timestamps.is_between(self.start, self.end, closed="left")
        ).then(naive_timestamps)
        timestamps = timestamps_in_period.dt.replace_time_zone(
            self.timezone.key, ambiguous="earliest", non_existent="null"
        )
        return pl.select(timestamps).to_series()
