"""Simulates calls with the matching hospital records, and writes them to files."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from batch.simulator.county import (
    DEFAULT_END_TIME,
    GUILFORD_TIMEZONE,
    simulate_population_and_calls,
    write_table_file,
)
from batch.simulator.hospital.arrivals import sample_arrivals
from batch.simulator.hospital.records import build_encounter_records, build_member_records
from batch.simulator.hospital.reference_data import (
    build_area_table,
    build_grouper_table,
    build_non_emergent_table,
)
from batch.simulator.hospital.residents import build_residents
from batch.simulator.period import SimulationPeriod
from schemas.clinical_codes import Codebook, normalize_code
from schemas.errors import UserError
from schemas.events import Encounter, HospitalEvent, Member

SUPPORTED_SUFFIXES = (".jsonl", ".jsonl.gz")
_ROW_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class SimulatedHospitalDataset:
    calls: pl.DataFrame
    encounters: pl.DataFrame
    members: pl.DataFrame
    residents: pl.DataFrame  # ground truth; not written to any file
    area_table: pl.DataFrame = field(default_factory=build_area_table)
    grouper_table: pl.DataFrame = field(default_factory=build_grouper_table)
    non_emergent_table: pl.DataFrame = field(default_factory=build_non_emergent_table)

    def iter_events(self) -> Iterator[HospitalEvent]:
        for text in _iter_json_line_batches(self.members):
            yield from map(Member.model_validate_json, text.splitlines())
        for text in _iter_json_line_batches(self.encounters):
            yield from map(Encounter.model_validate_json, text.splitlines())

    def build_codebook(self) -> Codebook:
        zip_codes = self.area_table["zip"].cast(pl.Int64)
        return Codebook(
            groups={normalize_code(code): group for code, group in self.grouper_table.iter_rows()},
            non_emergent={
                normalize_code(code): is_non_emergent
                for code, is_non_emergent in self.non_emergent_table.iter_rows()
            },
            areas={
                column.name: dict(zip(zip_codes, column, strict=True))
                for column in self.area_table.drop("zip")
            },
        )

    def write_events(self, path: Path) -> None:
        """Write the members, then the encounters in order of arrival, as JSON Lines."""
        try:
            with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
                for frame in self.members, self.encounters:
                    file.writelines(text.encode() for text in _iter_json_line_batches(frame))
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error}. Specify a writable path.") from error

    def write_reference_tables(self, events_path: Path) -> dict[str, Path]:
        """Write the tables to the directory of `events_path`. Return paths by setting name."""
        stem = events_path.name.removesuffix(".gz").removesuffix(".jsonl")
        frames_by_setting = {
            "groupers": self.grouper_table,
            "non_emergent": self.non_emergent_table,
            "area_table": self.area_table,
        }
        paths_by_setting = {
            setting: events_path.resolve().with_name(f"{stem}_{setting}.csv")
            for setting in frames_by_setting
        }
        for setting, frame in frames_by_setting.items():
            write_table_file(frame, paths_by_setting[setting])
        return paths_by_setting


def simulate_hospitals(
    seed: int = 0, scale: float = 1.0, years: float = 3
) -> SimulatedHospitalDataset:
    """Return a dataset whose calls equal those of `simulate_county` for the same arguments."""
    population, calls = simulate_population_and_calls(
        seed, scale, years, DEFAULT_END_TIME, GUILFORD_TIMEZONE
    )
    period = SimulationPeriod.from_end_time(DEFAULT_END_TIME, years, GUILFORD_TIMEZONE)
    rng = np.random.default_rng([seed, 1])
    residents = build_residents(rng, population, calls, period)
    visits = sample_arrivals(rng, residents, calls, period)
    encounters = build_encounter_records(rng, visits, period)
    members = build_member_records(residents, period)
    return SimulatedHospitalDataset(calls, encounters, members, residents)


def validate_output_path(path: Path, calls_path: Path) -> None:
    if path.resolve() == calls_path.resolve():
        raise UserError(
            f"--hospital {path} is also the calls output path. Specify a different path."
        )
    if not path.name.endswith(SUPPORTED_SUFFIXES):
        suffixes = " or ".join(SUPPORTED_SUFFIXES)
        raise UserError(f"Cannot write --hospital {path}: the suffix must be {suffixes}.")


def _iter_json_line_batches(frame: pl.DataFrame) -> Iterator[str]:
    return (batch.write_ndjson() for batch in frame.iter_slices(_ROW_BATCH_SIZE))
