"""Simulated counties with hospital data, as files or as a StudyPopulation."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from batch.datasets.file_source import FileSource
from batch.datasets.subjects import StudyPopulation
from batch.simulator.county import write_table_file
from batch.simulator.hospital.dataset import simulate_hospitals
from schemas.settings.root import Settings
from tests.support.events import EASTERN_TIMEZONE


def write_simulated_hospital_files(directory, seed, scale, years):
    """Return the paths of the call file and the hospital file, and the codebook."""
    county = simulate_hospitals(seed, scale, years)
    calls_path, hospital_path = directory / "calls.csv", directory / "hospital.jsonl"
    write_table_file(county.calls, calls_path)
    county.write_events(hospital_path)
    return [calls_path, hospital_path], county.build_codebook()


@cache
def simulate_study_subjects(seed=1, scale=0.15, years=3):
    with TemporaryDirectory() as directory:
        paths, codebook = write_simulated_hospital_files(Path(directory), seed, scale, years)
        files = FileSource(paths).load_files(Settings(timezone=EASTERN_TIMEZONE))
        return StudyPopulation.from_files(files, codebook)
