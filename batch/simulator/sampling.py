"""Sampling functions shared by the simulator's stages."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


def sample_labels(rng: Generator, weights: Mapping[str, float], size: int) -> pl.Series:
    """Sample `size` labels in proportion to `weights`. The label "" becomes null."""
    weight_values = np.array(list(weights.values()), dtype=float)
    labels = pl.Series([label or None for label in weights], dtype=pl.String)
    return labels.gather(
        rng.choice(len(weight_values), size, p=weight_values / weight_values.sum())
    )


def sample_labels_by_group(
    rng: Generator, groups: pl.Series, weights_by_group: Mapping[str, Mapping[str, float]]
) -> pl.Series:
    """Sample one label per element of `groups`, using the weights of that group."""
    group_row_indexes = [(groups == group).arg_true() for group in weights_by_group]
    labels = [
        sample_labels(rng, group_weights, len(row_indexes))
        for group_weights, row_indexes in zip(
            weights_by_group.values(), group_row_indexes, strict=True
        )
    ]
    return pl.concat(labels).gather(pl.concat(group_row_indexes).arg_sort())


def sample_bernoulli(rng: Generator, probability: float | FloatArray, size: int) -> pl.Series:
    return pl.Series(rng.random(size) < probability)


def sample_lognormal_multipliers(rng: Generator, sigma: float, size: int) -> FloatArray:
    """Sample log-normal multipliers with a mean of 1."""
    return rng.lognormal(-(sigma**2) / 2, sigma, size)


def sample_poisson_indexes(rng: Generator, expected_counts: FloatArray) -> NDArray[np.intp]:
    """Return each index i repeated Poisson(`expected_counts[i]`) times."""
    return np.repeat(np.arange(len(expected_counts)), rng.poisson(expected_counts))
