"""Paths of optional third-party sample files, which are stored outside the repository."""

from pathlib import Path

import pytest

SAMPLE_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def get_sample_path(name):
    """Return the path of the sample `name`, or skip the test if it does not exist."""
    path = SAMPLE_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"sample {name} not found in {SAMPLE_DIRECTORY}")
    return path
