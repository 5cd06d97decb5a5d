"""Time and memory of every command and page, by synthetic county size (scale 1 is Guilford).

Run with `python -m benchmarks.scale [--only BENCHMARK]... [SCALE...]`.
"""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from batch.simulator.county import simulate_county, write_table_file
from benchmarks.command_timing import (
    ResourceUsage,
    TimedCommandRunner,
    create_temporary_runner,
    wait_for_idle_cpu,
)
from benchmarks.http_latency import (
    INGESTED_EVENT_COUNT,
    measure_ingest_latencies,
    measure_page_latencies,
)
from benchmarks.input_files import write_call_files, write_hospital_files
from emsrisk.runtime.discovery import connect_database
from emsrisk_core.services.search import update_search_index
from schemas.settings.root import Settings

SEED = 41  # not used by any test or other benchmark
MAX_TIME_TO_DATA_GROWTH_RATIO = 1.2  # wall time growth divided by input size growth
MAX_PEAK_MEMORY_GB = 4
MAX_HELP_SECONDS = 0.3

NamedMeasurements = Iterator[tuple[str, ResourceUsage | str]]


def measure_live_commands(runner: TimedCommandRunner, scale: float) -> NamedMeasurements:
    calls = simulate_county(SEED, scale)
    path = runner.home_directory / "calls.csv"
    write_table_file(calls[:-INGESTED_EVENT_COUNT], path)
    live_events = calls[-INGESTED_EVENT_COUNT:].write_ndjson().splitlines()
    del calls
    with runner.start_system():
        yield "`--help`", runner.measure_median_run("--help")
        yield "`import`", runner.measure_command("import", path)
        db = connect_database(Settings(home=runner.home_directory))
        started_at = time.monotonic()
        update_search_index(db)
        yield "search index update after an import", f"{time.monotonic() - started_at:.1f} s"
        yield "`nightly`, with its backup", runner.measure_median_run("nightly")
        yield "patients", f"{db.histories.count_patients():,}"
        wait_for_idle_cpu()
        yield "Redis", f"{db.redis.info('memory')['used_memory'] / 1e6:,.0f} MB"
        yield "`status`", runner.measure_median_run("status")
        yield from measure_page_latencies(db, path)
        yield from measure_ingest_latencies(db, live_events)
        wait_for_idle_cpu()
        yield "`restore`", runner.measure_command("restore", "--replace")


def measure_offline_commands(runner: TimedCommandRunner, scale: float) -> NamedMeasurements:
    directory = runner.home_directory
    write_table_file(simulate_county(SEED, scale), path := directory / "calls.csv")
    yield "`check`, CSV", runner.measure_median_run("check", path)
    yield "`rank`", runner.measure_median_run("rank", path, "--out", directory / "list.xlsx")
    yield "`backtest`", runner.measure_median_run("backtest", path)
    yield "`report`", runner.measure_median_run("report", path, "--out", directory / "report.html")
    yield "`study guilford`", runner.measure_median_run("study", "guilford", path)


def measure_call_formats(runner: TimedCommandRunner, scale: float) -> NamedMeasurements:
    for name, path in write_call_files(simulate_county(SEED, scale), runner.home_directory):
        yield f"`check`, {name}", runner.measure_median_run("check", path)


def measure_hospital_formats(runner: TimedCommandRunner, scale: float) -> NamedMeasurements:
    _, hospital_path = _write_hospital_dataset(runner, scale)
    for name, path in write_hospital_files(hospital_path, runner.home_directory):
        yield f"`check`, {name}", runner.measure_median_run("check", path)


def measure_hospital_studies(runner: TimedCommandRunner, scale: float) -> NamedMeasurements:
    paths = _write_hospital_dataset(runner, scale)
    for study in ("maine", "medicaid", "return72"):
        yield f"`study {study}`", runner.measure_command("study", study, *paths)


def _write_hospital_dataset(runner: TimedCommandRunner, scale: float) -> tuple[Path, Path]:
    calls_path, hospital_path = (
        runner.home_directory / "calls.csv",
        runner.home_directory / "hospital.jsonl",
    )
    runner.measure_command(
        "simulate",
        calls_path,
        "--hospital",
        hospital_path,
        "--scale",
        str(scale),
        "--seed",
        str(SEED),
    )
    groupers_path, non_emergent_path, area_table_path = (
        (runner.home_directory / f"hospital_{name}.csv").as_posix()
        for name in ("groupers", "non_emergent", "area_table")
    )
    (runner.home_directory / "emsrisk.toml").write_text(
        f"[hospital]\ngroupers = [{groupers_path!r}]\n"
        f"non_emergent = {non_emergent_path!r}\narea_table = {area_table_path!r}\n"
    )
    return calls_path, hospital_path


BENCHMARK_BY_NAME: dict[str, Callable[[TimedCommandRunner, float], NamedMeasurements]] = {
    "live": measure_live_commands,
    "offline": measure_offline_commands,
    "other_formats": measure_call_formats,
    "hospital_formats": measure_hospital_formats,
    "hospital_studies": measure_hospital_studies,
}


def find_threshold_violations(
    usages_by_name: dict[str, dict[float, ResourceUsage]],
) -> Iterator[str]:
    for name, usage_by_scale in usages_by_name.items():
        for (small_scale, small_usage), (large_scale, large_usage) in pairwise(
            sorted(usage_by_scale.items())
        ):
            growth = large_usage.wall_seconds / small_usage.wall_seconds
            if growth > MAX_TIME_TO_DATA_GROWTH_RATIO * large_scale / small_scale:
                yield f"{name} time grew {growth:.1f}x, scale {small_scale:g} to {large_scale:g}"
        for scale, usage in usage_by_scale.items():
            if usage.peak_memory_gb >= MAX_PEAK_MEMORY_GB:
                yield f"{name} used {usage.peak_memory_gb:.1f} GB at scale {scale:g}"
            if name == "`--help`" and usage.wall_seconds >= MAX_HELP_SECONDS:
                yield f"{name} took {usage.wall_seconds:.2f} s"


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.scale")
    parser.add_argument(
        "scales", nargs="*", type=float, help="Default: 0.1 and 1, and 10 for calls."
    )
    parser.add_argument("--only", action="append", choices=BENCHMARK_BY_NAME)
    options = parser.parse_args()
    usages_by_name: dict[str, dict[float, ResourceUsage]] = {}
    for benchmark in options.only or BENCHMARK_BY_NAME:
        # Hospital data at scale 10 exceeds the memory of a typical machine.
        for scale in options.scales or ([0.1, 1] if "hospital" in benchmark else [0.1, 1, 10]):
            with create_temporary_runner() as runner:
                for name, measurement in BENCHMARK_BY_NAME[benchmark](runner, scale):
                    print(f"| {scale:g}x | {name} | {measurement} |", flush=True)
                    if isinstance(measurement, ResourceUsage):
                        usages_by_name.setdefault(name, {})[scale] = measurement
    failures = [
        f"Threshold exceeded: {violation}."
        for violation in find_threshold_violations(usages_by_name)
    ]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
