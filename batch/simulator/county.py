"""Runs the population, call and record stages, and writes the result to a file."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from batch.simulator.calls import sample_calls
from batch.simulator.period import SimulationPeriod
from batch.simulator.population import sample_population
from batch.simulator.records import build_call_records
from schemas.errors import UserError

GUILFORD_TIMEZONE = ZoneInfo("America/New_York")
DEFAULT_END_TIME = datetime(2026, 1, 1)
ISO_8601_FORMAT = "%Y-%m-%dT%H:%M:%S%:z"
SCALE_BOUNDS = (0.001, 20)
YEAR_COUNT_BOUNDS = (0.01, 20)
MAX_SCALE_YEAR_PRODUCT = 100

WRITER_BY_SUFFIX: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    ".csv": partial(pl.DataFrame.write_csv, datetime_format=ISO_8601_FORMAT),
    ".csv.gz": partial(pl.DataFrame.write_csv, datetime_format=ISO_8601_FORMAT, compression="gzip"),
    ".parquet": pl.DataFrame.write_parquet,
    ".jsonl": pl.DataFrame.write_ndjson,
}


def simulate_county(
    seed: int = 0,
    scale: float = 1.0,
    years: float = 3,
    end: datetime | None = None,
    timezone: ZoneInfo = GUILFORD_TIMEZONE,
) -> pl.DataFrame:
    """Return one record per call before `end`, in time order.

    `end` defaults to DEFAULT_END_TIME. A `scale` of 1 is the population of Guilford County.
    """
    end = end or DEFAULT_END_TIME
    return simulate_population_and_calls(seed, scale, years, end, timezone)[1]


def simulate_population_and_calls(
    seed: int, scale: float, years: float, end: datetime, timezone: ZoneInfo
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the population and its call records."""
    _validate_parameters(seed, scale, years)
    rng = np.random.default_rng(seed)
    period = SimulationPeriod.from_end_time(end, years, timezone)
    population = sample_population(rng, scale, period.day_count)
    calls = sample_calls(rng, population, period.day_count)
    return population, build_call_records(rng, population, calls, period)


def write_table_file(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` in the format that the suffix of `path` selects."""
    suffix = next((suffix for suffix in WRITER_BY_SUFFIX if path.name.endswith(suffix)), None)
    if suffix is None:
        raise UserError(
            f"Cannot write {path}: the suffix must be one of {', '.join(WRITER_BY_SUFFIX)}."
        )
    try:
        WRITER_BY_SUFFIX[suffix](frame, path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Specify a writable path.") from error


def _validate_parameters(seed: int, scale: float, years: float) -> None:
    if seed < 0:
        raise UserError(f"--seed must be at least 0, not {seed}.")
    parameters = [("scale", scale, SCALE_BOUNDS), ("years", years, YEAR_COUNT_BOUNDS)]
    for name, value, (minimum, maximum) in parameters:
        if not minimum <= value <= maximum:
            raise UserError(f"--{name} must be from {minimum} to {maximum}, not {value}.")
    if scale * years > MAX_SCALE_YEAR_PRODUCT:
        raise UserError(
            f"The product of --scale {scale} and --years {years} must be at most "
            f"{MAX_SCALE_YEAR_PRODUCT}."
        )
