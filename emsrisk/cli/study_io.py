"""Input loading and result output that the `emsrisk study` commands share."""

from pathlib import Path

from pydantic import BaseModel

from batch.datasets.file_source import FileSource
from batch.datasets.subjects import StudyPopulation
from batch.studies.document import StudyDocument
from emsrisk.cli.console import show_spinner
from emsrisk.cli.views.study import show_study_document
from emsrisk_core.files import write_file_atomically
from emsrisk_core.formats.reference.codebook import read_codebook
from emsrisk_core.formats.tables.writer import check_output_path
from schemas.settings.root import Settings


def load_study_population(
    source: FileSource, settings: Settings, output_path: Path | None = None
) -> StudyPopulation:
    """Validate `output_path` and the codebook before the slower read of `source`."""
    if output_path:
        check_output_path(output_path, source.paths, [".html"])
    codebook = read_codebook(settings.hospital)
    with show_spinner("Reading"):
        return StudyPopulation.from_files(source.load_files(settings), codebook)


def write_study_result(
    result: BaseModel, document: StudyDocument, output_path: Path | None, as_json: bool
) -> None:
    if output_path:
        write_file_atomically(output_path, document.to_html().encode())
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show_study_document(document)
