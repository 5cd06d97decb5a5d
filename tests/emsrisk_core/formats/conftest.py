import pytest

from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions


@pytest.fixture
def make_dispatch_reader(tmp_path):
    """A function that writes `content` to a file and returns its reader."""

    def make_reader(content, file_name="calls.csv", mapping=None, **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return DispatchFileReader(path, ReadOptions(mapping or {}, **options))

    return make_reader


@pytest.fixture
def read_events(make_dispatch_reader):
    """A function that returns the events and rejections for the arguments of `make_reader`."""
    return lambda *args, **options: [row.result for row in make_dispatch_reader(*args, **options)]
