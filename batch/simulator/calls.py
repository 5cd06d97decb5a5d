"""Samples call times: a baseline Poisson process, illness episodes and repeat calls."""

import numpy as np
import polars as pl
from numpy.random import Generator

from batch.simulator.period import DAYS_PER_YEAR
from batch.simulator.sampling import (
    sample_bernoulli,
    sample_lognormal_multipliers,
    sample_poisson_indexes,
)

EPISODES_PER_CALL = 0.037
MEAN_EPISODE_DAYS = 150
MEAN_CALLS_PER_EPISODE = 3.25
EPISODE_SEVERITY_SIGMA = 1.0
TERMINAL_EPISODE_PROBABILITY = 0.3
DEAD_AT_SCENE_PROBABILITY = 0.15
REPEAT_CALL_PROBABILITY = 0.09
MEAN_REPEAT_CALL_DELAY_DAYS = 7


def sample_calls(rng: Generator, population: pl.DataFrame, day_count: int) -> pl.DataFrame:
    """Return one unordered row per call, with `person_id`, `day` and `is_fatal` (dead at scene).

    Residents are sampled independently, so `population` may be any subset.
    """
    baseline_calls = _sample_poisson_process(rng, population, day_count, rate_multiplier=1)
    calls = pl.concat([baseline_calls, _sample_episode_calls(rng, population, day_count)])
    calls = pl.concat([calls, *_sample_repeat_calls(rng, calls)])
    resident_calls = calls.filter(
        pl.col("day").is_between("arrival_day", "departure_day", closed="left")
    )
    is_dead_at_scene = sample_bernoulli(rng, DEAD_AT_SCENE_PROBABILITY, len(population))
    scene_deaths = population.filter(pl.col("departs_by_death") & is_dead_at_scene)
    return pl.concat(
        [
            resident_calls.select("person_id", "day", is_fatal=False),
            scene_deaths.select("person_id", day="departure_day", is_fatal=True),
        ]
    ).filter(pl.col("day").is_between(0, day_count, closed="left"))


def _sample_poisson_process(
    rng: Generator, population: pl.DataFrame, day_count: int, rate_multiplier: float
) -> pl.DataFrame:
    """Sample events over each residence period, at `rate_multiplier` times the person's rate."""
    arrival_day = population["arrival_day"].to_numpy()
    residence_days = np.minimum(population["departure_day"].to_numpy(), day_count) - arrival_day
    expected_counts = (
        rate_multiplier * population["calls_per_year"].to_numpy() * residence_days / DAYS_PER_YEAR
    )
    row_indexes = sample_poisson_indexes(rng, expected_counts)
    day = arrival_day[row_indexes] + residence_days[row_indexes] * rng.random(len(row_indexes))
    return population.select("person_id", "arrival_day", "departure_day")[row_indexes].with_columns(
        day=day
    )


def _sample_episode_calls(rng: Generator, population: pl.DataFrame, day_count: int) -> pl.DataFrame:
    """Sample calls around each episode's peak. A terminal episode peaks on the day of death."""
    has_terminal_episode = sample_bernoulli(rng, TERMINAL_EPISODE_PROBABILITY, len(population))
    terminal_patients = population.filter(pl.col("departs_by_death") & has_terminal_episode)
    episode_peaks = pl.concat(
        [
            # An episode that peaks after `day_count` can have calls before it.
            _sample_poisson_process(
                rng, population, day_count + 2 * MEAN_EPISODE_DAYS, EPISODES_PER_CALL
            ),
            terminal_patients.select(
                "person_id", "arrival_day", "departure_day", day="departure_day"
            ),
        ]
    )
    duration_days = MEAN_EPISODE_DAYS * sample_lognormal_multipliers(rng, 0.8, len(episode_peaks))
    severity = sample_lognormal_multipliers(rng, EPISODE_SEVERITY_SIGMA, len(episode_peaks))
    expected_counts = MEAN_CALLS_PER_EPISODE * severity * np.sqrt(duration_days / MEAN_EPISODE_DAYS)
    row_indexes = sample_poisson_indexes(rng, expected_counts)
    offset_days = duration_days[row_indexes] * rng.triangular(-0.65, 0, 0.35, len(row_indexes))
    return episode_peaks[row_indexes].with_columns(pl.col("day") + offset_days)


def _sample_repeat_calls(rng: Generator, calls: pl.DataFrame) -> list[pl.DataFrame]:
    """Sample a branching process in which each call may cause one repeat call."""
    generations = []
    while len(calls):
        calls = calls.filter(sample_bernoulli(rng, REPEAT_CALL_PROBABILITY, len(calls)))
        multipliers = sample_lognormal_multipliers(rng, 1.2, len(calls))
        delay_days = 0.05 + MEAN_REPEAT_CALL_DELAY_DAYS * multipliers
        calls = calls.with_columns(pl.col("day") + delay_days)
        generations.append(calls)
    return generations
