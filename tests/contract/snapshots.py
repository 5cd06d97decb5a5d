"""Normalises outputs and compares them with the JSON files in snapshots/."""

import csv
import json
import math
import os
import re
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
RECORD_ENVIRONMENT_VARIABLE = "RECORD_SNAPSHOTS"
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1.5e-4  # several outputs are rounded to 4 decimals

# Strings under these keys are operator messages: only their presence is compared.
MESSAGE_KEYS = frozenset(
    {
        *("alarms", "fix", "found", "lost", "note", "notes"),
        *("problem", "problems", "reason", "verdict", "warnings", "why"),
    }
)
# A model version ends in a digest of its coefficients, which cannot be compared with a tolerance.
MODEL_DIGEST_PATTERN = re.compile(r"\b(\d{8})-[0-9a-f]{8}\b")
LOOPBACK_PORT_PATTERN = re.compile(r"(?<=127\.0\.0\.1:)\d+")


def normalize_output(value, volatile_keys=(), key=None):
    """Mask messages, ports, model digests, and the non-null values of `volatile_keys`."""
    if isinstance(value, dict):
        return {name: normalize_output(item, volatile_keys, name) for name, item in value.items()}
    if isinstance(value, list):
        return [normalize_output(item, volatile_keys, key) for item in value]
    if value is not None and key in volatile_keys:
        return f"<{type(value).__name__}>"
    if isinstance(value, str):
        if value and key in MESSAGE_KEYS:
            return "<message>"
        return LOOPBACK_PORT_PATTERN.sub("<port>", MODEL_DIGEST_PATTERN.sub(r"\1-<digest>", value))
    return value


def read_csv_rows(path):
    """Return the header and the rows, with decimal cells as floats."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            [float(cell) if re.fullmatch(r"-?\d+\.\d+", cell) else cell for cell in row]
            for row in csv.reader(file)
        ]


def find_differences(expected, actual, path="$"):
    """Yield one description for each JSON path at which the values differ."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(expected.keys() | actual.keys()):
            if key in expected and key in actual:
                yield from find_differences(expected[key], actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}: {'missing' if key in expected else 'unexpected'} key"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path}: expected {len(expected)} items, got {len(actual)}"
        for index, pair in enumerate(zip(expected, actual, strict=False)):
            yield from find_differences(*pair, f"{path}[{index}]")
    elif isinstance(expected, float) and isinstance(actual, float):
        tolerances = {"rel_tol": RELATIVE_TOLERANCE, "abs_tol": ABSOLUTE_TOLERANCE}
        if not math.isclose(expected, actual, **tolerances):
            yield f"{path}: expected {expected!r}, got {actual!r}"
    elif type(expected) is not type(actual) or expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def assert_matches_snapshot(name, actual):
    """Compare `actual` with snapshots/<name>.json. RECORD_SNAPSHOTS=1 writes that file first."""
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    if os.environ.get(RECORD_ENVIRONMENT_VARIABLE) == "1":
        path.write_text(json.dumps(actual, indent=1) + "\n")
    differences = list(find_differences(json.loads(path.read_text()), actual))
    assert not differences, "\n".join(
        [f"{len(differences)} differences from {path.name}:", *differences[:40]]
    )


def parse_metrics(exposition):
    """Map each emsrisk metric in a Prometheus exposition to its type and label values."""
    metrics_by_name = {}
    values_by_label = None
    for line in exposition.splitlines():
        if match := re.fullmatch(r"# TYPE (\S+) (\w+)", line):
            values_by_label = {}
            if match[1].startswith("emsrisk_"):
                metrics_by_name[match[1]] = {"type": match[2], "labels": values_by_label}
        elif not line.startswith("#"):
            for name, value in re.findall(r'(\w+)="([^"]*)"', line):
                values_by_label[name] = sorted({*values_by_label.get(name, ()), value})
    return normalize_output(metrics_by_name)
