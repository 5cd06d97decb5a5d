"""Writes and reads small hospital files."""

from emsrisk_core.formats.dispatch.reader import ReadOptions
from emsrisk_core.formats.hospital.file_set import HospitalFileSet
from emsrisk_core.formats.hospital.format_detection import is_hospital_file


def write_files(directory, **contents_by_name):
    """Write each keyword's value to `directory`. The keyword visits_csv names visits.csv."""
    paths = [directory / ".".join(name.rsplit("_", 1)) for name in contents_by_name]
    for path, content in zip(paths, contents_by_name.values(), strict=True):
        path.write_bytes(content.encode())
    return paths


def read_hospital_files(paths):
    assert all(is_hospital_file(path, ReadOptions()) for path in paths)
    return [row.result for row in HospitalFileSet(paths, ReadOptions())]


def parse_hospital_contents(directory, **contents_by_name):
    return read_hospital_files(write_files(directory, **contents_by_name))
