"""Reads a file of FHIR R4 resources: bulk NDJSON or Bundles."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from fhir.resources.R4B import get_fhir_model_class
from pydantic import ValidationError

from emsrisk_core.formats.hospital.fhir.resource_parsers import (
    PARSER_BY_RESOURCE_TYPE,
    is_outpatient_encounter,
)
from emsrisk_core.formats.hospital.partial_records import (
    HospitalFileReader,
    PartialRecord,
    build_rejection,
)
from emsrisk_core.formats.tables.file_io import open_text_file
from emsrisk_core.formats.tables.json_records import MAX_ARRAY_CHARS, iter_record_texts
from emsrisk_core.formats.tables.readers import get_format_suffix
from schemas.errors import UserError

_URN_PREFIXES = ("urn:uuid:", "urn:oid:")
_MEMBER_RESOURCE_TYPES = ("Patient", "Coverage")
# These elements are not validated, so that an error in one does not reject the resource.
_IGNORED_ELEMENTS = {
    "text",
    "contained",
    "participant",
    "location",
    "performer",
    "careTeam",
    "note",
}
_IGNORED_VALIDATION_ERROR_TYPES = ("missing", "extra_forbidden", "model_field_validation.missing")
_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode

type FhirResource = dict[str, Any]


class FhirReader(HospitalFileReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.column_names_by_field = {"all": "(FHIR resources)"}
        self._error_by_resource_number: dict[int, str] = {}
        self._validated_resource_count = 0  # validation is slow, so later passes skip it
        resource_types = {
            str(resource.get("resourceType")) for _, resource in self._iter_resources()
        }
        self.has_members = not resource_types.isdisjoint(_MEMBER_RESOURCE_TYPES)
        self.has_multirow_encounters = bool(
            resource_types & PARSER_BY_RESOURCE_TYPE.keys() - {"Encounter", *_MEMBER_RESOURCE_TYPES}
        )
        self.ignored_columns = sorted(
            name[:60] for name in resource_types - PARSER_BY_RESOURCE_TYPE.keys() - {"None"}
        )

    def __iter__(self) -> Iterator[PartialRecord]:
        for resource_number, (line_number, resource) in enumerate(self._iter_resources(), 1):
            resource_type = resource.get("resourceType")
            if not isinstance(resource_type, str):
                reason = "the record is not one FHIR resource in valid JSON"
                yield PartialRecord(line_number, build_rejection(reason))
            elif resource_type not in PARSER_BY_RESOURCE_TYPE:
                yield PartialRecord(line_number, None)
            else:
                yield self._parse_resource(resource_number, line_number, resource)

    def _parse_resource(
        self, resource_number: int, line_number: int, resource: FhirResource
    ) -> PartialRecord:
        resource_type = resource["resourceType"]
        error_by_resource_number = self._error_by_resource_number
        try:
            if resource_number > self._validated_resource_count:
                self._validated_resource_count = resource_number
                is_skipped = is_outpatient_encounter(resource)
                if not is_skipped and (reason := _get_validation_error(resource)):
                    error_by_resource_number[resource_number] = reason
            if resource_number not in error_by_resource_number:
                return PARSER_BY_RESOURCE_TYPE[resource_type](line_number, resource)
        except AttributeError, LookupError, TypeError, ValueError, RecursionError:
            error_by_resource_number[resource_number] = f"{resource_type}: is not valid FHIR R4"
        return PartialRecord(
            line_number, build_rejection(error_by_resource_number[resource_number])
        )

    def _iter_resources(self) -> Iterator[tuple[int, FhirResource]]:
        """Yield each resource, or {} for an invalid record, with its line number.

        In a file that is one Bundle, resources are numbered from 1 instead.
        """
        with open_text_file(self.path) as file:
            if get_format_suffix(self.path) == ".json":
                content = file.read(MAX_ARRAY_CHARS + 1)
                if document := _try_decode_resource(content):
                    yield from enumerate(_flatten_bundle(document), 1)
                    return
                first_line = content.lstrip().partition("\n")[0]
                if first_line.startswith("{") and not _try_decode_resource(first_line):
                    raise UserError(
                        f"{self.path.name} is not valid JSON, or is over {MAX_ARRAY_CHARS:,} "
                        "characters. Export it again, as NDJSON if it is large."
                    )
            for line_number, json_text in iter_record_texts(file, self.path.name):
                for resource in _flatten_bundle(_try_decode_resource(json_text)):
                    yield line_number, resource


def _try_decode_resource(json_text: str) -> FhirResource:
    with suppress(msgspec.DecodeError, RecursionError):
        return _decode_json_object(json_text)
    return {}


def _flatten_bundle(document: FhirResource) -> Iterator[FhirResource]:
    """Yield the resources of `document` in order. Iterative, since Bundles nest to any depth."""
    stack = [document]
    while stack:
        resource = stack.pop()
        entries = resource.get("entry", [])
        if resource.get("resourceType") == "Bundle" and isinstance(entries, list):
            stack += reversed(_extract_entry_resources(entries))
        else:
            yield resource


def _extract_entry_resources(entries: list[Any]) -> list[FhirResource]:
    entry_resources: list[FhirResource] = []
    reference_by_url = {}
    for entry in entries:
        entry_resource = entry.get("resource") if isinstance(entry, dict) else None
        entry_resources.append(entry_resource if isinstance(entry_resource, dict) else {})
        if entry_resources[-1] and (url := str(entry.get("fullUrl"))).startswith(_URN_PREFIXES):
            resource_id = entry_resources[-1].setdefault("id", url.rpartition(":")[2])
            reference_by_url[url] = f"{entry_resources[-1].get('resourceType')}/{resource_id}"
    _rewrite_references(entry_resources, reference_by_url)
    return entry_resources


def _rewrite_references(resources: list[FhirResource], reference_by_url: dict[str, str]) -> None:
    """Replace each reference to an entry's fullUrl with the resource's type and id."""
    pending_nodes: list[Any] = list(resources) if reference_by_url else []
    while pending_nodes:
        if isinstance(node := pending_nodes.pop(), list):
            pending_nodes += node
        elif isinstance(node, dict):
            if isinstance(url := node.get("reference"), str):
                node["reference"] = reference_by_url.get(url, url)
            pending_nodes += node.values()


def _get_validation_error(resource: FhirResource) -> str | None:
    """Return a reason with only the element path: ValidationError can contain patient data."""
    resource_type = resource["resourceType"]
    try:
        get_fhir_model_class(resource_type).model_validate(
            {key: value for key, value in resource.items() if key not in _IGNORED_ELEMENTS}
        )
    except ValidationError as error:
        for error_detail in error.errors(include_input=False):
            if error_detail["type"] not in _IGNORED_VALIDATION_ERROR_TYPES:
                element_path = ".".join(map(str, (resource_type, *error_detail["loc"][:2])))
                return f"{element_path}: is not valid FHIR R4"
    return None
