"""The input files of a command, with their read options."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from pathlib import Path

from batch.datasets.loaded_files import LoadedFiles
from batch.datasets.reader import DatasetReader
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.formats.dispatch.reader import DispatchFileReader, ReadOptions
from emsrisk_core.formats.hospital.file_set import HospitalFileSet
from emsrisk_core.formats.hospital.format_detection import is_hospital_file
from schemas.errors import UserError
from schemas.settings.county import IdentityRule
from schemas.settings.root import Settings


@dataclass(frozen=True)
class FileSource:
    """Paths and command-line read options. Unset options default to the settings."""

    paths: Sequence[Path]
    column_mappings: Sequence[str] | None = None
    day_first: bool = False
    identity: IdentityRule | None = None

    def open_reader(self, settings: Settings, timezone: tzinfo | None) -> DatasetReader:
        columns_by_field = dict(settings.files.map)
        for mapping in self.column_mappings or ():
            field, separator, column = mapping.partition("=")
            if not separator:
                raise UserError(
                    f"--map {mapping} must have the form FIELD=COLUMN, as in --map patient_id=MRN."
                )
            columns_by_field[field] = column
        options = ReadOptions(
            columns_by_field, self.day_first or settings.files.day_first, timezone
        )
        hospital_paths = [path for path in self.paths if is_hospital_file(path, options)]
        dispatch_readers = [
            DispatchFileReader(path, options) for path in self.paths if path not in hospital_paths
        ]
        hospital_files = HospitalFileSet(hospital_paths, options) if hospital_paths else None
        identity_rule = self.identity or settings.identity
        return DatasetReader(
            dispatch_readers, timezone, identity_rule, hospital_files, settings.hospital.shared_ids
        )

    def load_files(self, settings: Settings) -> LoadedFiles:
        """Load `paths` without a database. Nothing is stored, so the timezone defaults to UTC."""
        reader = self.open_reader(settings, settings.effective_timezone or UTC)
        return LoadedFiles(reader, VisitEncoder(settings.coding), settings)
