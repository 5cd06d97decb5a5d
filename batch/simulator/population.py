"""Samples the residents, with their residence periods and call rates."""

import numpy as np
import polars as pl
from numpy.random import Generator

from batch.simulator.period import DAYS_PER_YEAR
from batch.simulator.sampling import (
    FloatArray,
    sample_lognormal_multipliers,
    sample_poisson_indexes,
)

RESIDENT_COUNT = 540_000
# The simulation starts before day 0, so that some episodes are in progress on day 0.
WARM_UP_DAYS = 365.0
MAX_AGE_YEARS = 105
EMIGRATION_RATE_PER_YEAR = 0.05
# The rates and sigmas here and in calls.py are calibrated to the Guilford report's totals.
BASE_CALLS_PER_YEAR = 0.065
BASE_RATE_SIGMA = 1.05
CHRONIC_PREVALENCE = 0.0235
CHRONIC_CALLS_PER_YEAR = 1.14
CHRONIC_RATE_SIGMA = 1.04

PROBABILITY_BY_RACE = {
    "White": 0.51,
    "Black": 0.385,
    "Hispanic": 0.06,
    "Asian": 0.03,
    "Other": 0.015,
}

AGE_BREAKPOINTS_YEARS = [0, 18, 35, 50, 65, 80, 90, 100]
CUMULATIVE_FRACTION_BY_AGE = [0, 0.22, 0.46, 0.65, 0.84, 0.96, 0.993, 1]
CALL_RATE_MULTIPLIER_BY_AGE = [0.35, 0.9, 1.0, 1.05, 1.3, 2.0, 2.8, 3.2]
CHRONIC_MULTIPLIER_BY_AGE = [0.03, 0.2, 0.62, 1.45, 2.5, 2.45, 2.2, 2]
FRAILTY_PROBABILITY_BY_AGE = [0, 0, 0.001, 0.002, 0.008, 0.045, 0.12, 0.25]


def sample_population(rng: Generator, scale: float, day_count: int) -> pl.DataFrame:
    """Return one row per resident, including immigrants who keep the population stationary.

    `birth_day`, `arrival_day` and `departure_day` are day numbers.
    """
    initial_residents = _sample_traits(rng, round(RESIDENT_COUNT * scale))
    departure_rates = initial_residents["death_rate"].to_numpy() + EMIGRATION_RATE_PER_YEAR
    expected_replacements = departure_rates * (WARM_UP_DAYS + day_count) / DAYS_PER_YEAR
    immigrants = initial_residents[sample_poisson_indexes(rng, expected_replacements)]
    population = pl.concat([initial_residents, immigrants], rechunk=True)
    arrival_days = np.concatenate(
        [
            np.full(len(initial_residents), -WARM_UP_DAYS),
            rng.uniform(-WARM_UP_DAYS, day_count, len(immigrants)),
        ]
    )
    birth_days = arrival_days - population["age"].to_numpy() * DAYS_PER_YEAR
    death_days = arrival_days + rng.exponential(DAYS_PER_YEAR / population["death_rate"].to_numpy())
    death_days = np.minimum(death_days, birth_days + MAX_AGE_YEARS * DAYS_PER_YEAR)
    emigration_days = arrival_days + rng.exponential(
        DAYS_PER_YEAR / EMIGRATION_RATE_PER_YEAR, len(population)
    )
    return population.drop("age", "death_rate").with_columns(
        person_id=rng.permutation(len(population)).astype(np.uint32),
        birth_day=birth_days,
        arrival_day=arrival_days,
        departure_day=np.minimum(death_days, emigration_days),
        departs_by_death=death_days < emigration_days,
    )


def _sample_traits(rng: Generator, size: int) -> pl.DataFrame:
    age = np.interp(rng.random(size), CUMULATIVE_FRACTION_BY_AGE, AGE_BREAKPOINTS_YEARS)
    races = pl.Series(list(PROBABILITY_BY_RACE), dtype=pl.Enum(list(PROBABILITY_BY_RACE)))
    race_probabilities = list(PROBABILITY_BY_RACE.values())
    race = races.gather(rng.choice(len(races), size, p=race_probabilities))
    is_black = (race == "Black").to_numpy()
    is_homeless = rng.random(size) < 0.0044 * ((age >= 18) & (age < 70))
    has_sickle_cell = rng.random(size) < 0.001 * (is_black & (age < 55))
    # The Guilford report finds more calls in poorer, majority-Black areas. Race is the proxy here.
    deprivation_factor = np.where(is_black, 1.12, 0.92) * np.where(is_homeless, 2, 1)
    chronic_age_factor = _interpolate_by_age(age, CHRONIC_MULTIPLIER_BY_AGE)
    chronic_probability = CHRONIC_PREVALENCE * chronic_age_factor * deprivation_factor**4
    is_chronic = (rng.random(size) < chronic_probability) | has_sickle_cell
    base_frailty_probability = _interpolate_by_age(age, FRAILTY_PROBABILITY_BY_AGE)
    is_frail = rng.random(size) < base_frailty_probability + 0.38 * (is_chronic & (age >= 50))
    rate_age_factor = _interpolate_by_age(age, CALL_RATE_MULTIPLIER_BY_AGE)
    rate_factor = rate_age_factor * deprivation_factor * np.where(is_frail, 1.6, 1)
    base_noise = sample_lognormal_multipliers(rng, BASE_RATE_SIGMA, size)
    chronic_noise = sample_lognormal_multipliers(rng, CHRONIC_RATE_SIGMA, size)
    calls_per_year = BASE_CALLS_PER_YEAR * rate_factor * base_noise
    calls_per_year += is_chronic * CHRONIC_CALLS_PER_YEAR * chronic_noise
    return pl.DataFrame(
        {
            "age": age,
            "race": race,
            "homeless": is_homeless,
            "has_sickle_cell": has_sickle_cell,
            "is_chronic": is_chronic,
            "is_frail": is_frail,
            "calls_per_year": calls_per_year,
            "death_rate": 0.0004
            + 0.00004 * np.exp(age / 11.5)
            + 0.04 * is_chronic
            + 0.04 * is_frail,
        }
    )


def _interpolate_by_age(age: FloatArray, values: list[float]) -> FloatArray:
    return np.interp(age, AGE_BREAKPOINTS_YEARS, values)
