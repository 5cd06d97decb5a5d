"""Links, anchors, source paths and cited identifiers in the documentation resolve."""

import re
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[2]
README_PATH = ROOT_DIRECTORY / "README.md"
MANUAL_PAGES = sorted((ROOT_DIRECTORY / "docs").rglob("*.md"))
ALL_PAGES = [README_PATH, ROOT_DIRECTORY / "CHANGELOG.md", *MANUAL_PAGES]
SOURCE_DIRECTORIES = ("batch", "benchmarks", "emsrisk", "emsrisk_core", "ops", "schemas", "stream")

CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
SOURCE_PATH_PATTERN = re.compile(
    rf"(?<![\w/.-])(?:{'|'.join(SOURCE_DIRECTORIES)}|docs|tests|\.ci)/[\w/.*-]*[\w/]"
)
# Matches a citation such as: `Class.method` in `package/module.py`
IDENTIFIER_CITATION_PATTERN = re.compile(r"`([\w.]+)`\s+in\s+`([\w/]+\.py)`")

parametrize_by_page = pytest.mark.parametrize(
    "page", ALL_PAGES, ids=lambda page: str(page.relative_to(ROOT_DIRECTORY))
)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(link, base_path):
    """An empty path in `link` refers to `base_path` itself."""
    path, _, anchor = link.partition("#")
    target = base_path.parent / path if path else base_path
    return target.exists() and (not anchor or anchor in list_anchors(target))


@parametrize_by_page
def test_relative_links_and_anchors_resolve(page):
    links = RELATIVE_LINK_PATTERN.findall(read_prose(page))
    assert [link for link in links if not is_valid_link(link, page)] == []


@parametrize_by_page
def test_cited_source_paths_exist(page):
    paths = SOURCE_PATH_PATTERN.findall(page.read_text())
    assert [path for path in paths if not any(ROOT_DIRECTORY.glob(path))] == []


@parametrize_by_page
def test_cited_identifiers_are_defined(page):
    for qualified_name, path in IDENTIFIER_CITATION_PATTERN.findall(page.read_text()):
        source = (ROOT_DIRECTORY / path).read_text()
        for name in qualified_name.split("."):
            definition_pattern = rf"(def|class) {name}\b|^{name}\b"
            assert re.search(definition_pattern, source, re.MULTILINE), f"{name} is not in {path}"


def test_readme_links_to_every_page():
    links = RELATIVE_LINK_PATTERN.findall(read_prose(README_PATH))
    assert set(MANUAL_PAGES) - {ROOT_DIRECTORY / link.partition("#")[0] for link in links} == set()


def test_pages_cited_by_source_files_exist():
    source_paths = [
        ROOT_DIRECTORY / "docker-compose.yml",
        *(
            path
            for directory in SOURCE_DIRECTORIES
            for path in (ROOT_DIRECTORY / directory).rglob("*")
            if path.suffix in (".py", ".yml", ".service", ".html", ".json")
        ),
    ]
    links = {
        link
        for path in source_paths
        for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert links
    assert [link for link in links if not is_valid_link(link, README_PATH)] == []
