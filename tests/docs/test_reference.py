"""The reference pages agree with the source."""

import re

import pytest

from docs.generate_reference import REFERENCE_DIRECTORY, RENDERER_BY_BLOCK, regenerate_blocks
from emsrisk_core.domain.records.visit import VISIT_DTYPE
from emsrisk_core.storage.redis.scores import ISSUED_SCORE_DTYPE

REFERENCE_PAGES = sorted(REFERENCE_DIRECTORY.glob("*.md"))


@pytest.mark.parametrize("page", REFERENCE_PAGES, ids=lambda page: page.name)
def test_generated_blocks_are_current(page):
    text = page.read_text()
    assert regenerate_blocks(text) == text, f"{page.name} is out of date; run `make docs`"


def test_every_renderer_has_exactly_one_block():
    text = "".join(page.read_text() for page in REFERENCE_PAGES)
    assert sorted(re.findall(r"<!-- generated: (\w+) -->", text)) == sorted(RENDERER_BY_BLOCK)


@pytest.mark.parametrize(
    ("file_name", "dtype"),
    [("visits.parquet", VISIT_DTYPE), ("scores.parquet", ISSUED_SCORE_DTYPE)],
)
def test_storage_page_lists_every_snapshot_column(file_name, dtype):
    text = (REFERENCE_DIRECTORY / "storage.md").read_text()
    section = text.split(f"\n### {file_name}\n")[1].split("\n#")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == {"patient", *dtype.names}
