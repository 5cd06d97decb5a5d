"""Streaming reader of a NEMSIS 3.4 or 3.5 EMSDataSet, with one row per patient care report."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lxml import etree

from emsrisk_core.formats.dispatch.nemsis_report import (
    COLUMN_NAMES,
    ELEMENT_NAMES,
    ValuesByElement,
    convert_report_to_row,
)
from emsrisk_core.formats.tables.cells import NumberedRows
from emsrisk_core.formats.tables.file_io import READ_BLOCK_BYTES, BinaryStream, open_binary_file
from schemas.errors import UserError

MAX_REPORT_BYTES = 20_000_000  # including attachments

_XML_NAMESPACE = "{http://www.nemsis.org}"
_ROOT_TAG = f"{_XML_NAMESPACE}EMSDataSet"
_AGENCY_TAG = f"{_XML_NAMESPACE}dAgency.02"
_REPORT_TAG = f"{_XML_NAMESPACE}PatientCareReport"
_ELEMENT_NAME_BY_TAG = {_XML_NAMESPACE + name: name for name in ELEMENT_NAMES}
_APPROXIMATE_VALUE_CODE = "8801029"
_ERROR_HINT = "Export it again as a NEMSIS version 3 EMSDataSet."


def read_rows(path: Path) -> NumberedRows:
    with open_binary_file(path) as stream:
        yield 0, COLUMN_NAMES
        agency_number = ""
        try:
            for element in _iter_elements(stream, path.name):
                if element.tag == _AGENCY_TAG:
                    agency_number = (element.text or "").strip()
                    continue
                values_by_element = _extract_element_values(element)
                row = convert_report_to_row(
                    values_by_element, agency_number, element.get("UUID", "")
                )
                yield element.sourceline or 1, row
                _release_parsed_elements(element)
        except etree.XMLSyntaxError as error:  # the error text can contain patient data
            raise UserError(
                f"{path.name}:{error.lineno}: the XML is truncated, corrupt, nested over 256 "
                f"levels deep, or has a value of over 10 MB. {_ERROR_HINT}"
            ) from None


def _iter_elements(stream: BinaryStream, file_name: str) -> Iterator[etree._Element]:
    """Yield each agency number and report element when its end tag is parsed."""
    parser = etree.XMLPullParser(
        ("start", "end"),
        tag=(_ROOT_TAG, _AGENCY_TAG, _REPORT_TAG),
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
    )
    is_nemsis = False
    buffered_byte_count = 0
    for block in iter(partial(stream.read, READ_BLOCK_BYTES), b""):
        parser.feed(block)
        buffered_byte_count += len(block)
        for event, element in parser.read_events():
            if element.tag == _ROOT_TAG:
                is_nemsis = True
                if element.getroottree().docinfo.doctype:
                    raise UserError(f"{file_name} has an unsupported DOCTYPE. {_ERROR_HINT}")
            elif event == "end" and is_nemsis:
                buffered_byte_count = 0
                yield element
        if buffered_byte_count > MAX_REPORT_BYTES:
            raise UserError(
                f"{file_name} has over {MAX_REPORT_BYTES:,} bytes without a complete report. "
                f"{_ERROR_HINT}"
            )
    if not is_nemsis:
        raise UserError(f"{file_name} contains no EMSDataSet. {_ERROR_HINT}")
    parser.close()


def _extract_element_values(report: etree._Element) -> ValuesByElement:
    values_by_element: ValuesByElement = {name: [] for name in ELEMENT_NAMES}
    for element in report.iter(*_ELEMENT_NAME_BY_TAG):
        # A nil element has no text. A pertinent negative (PN) marks a value as ruled out.
        text = (element.text or "").strip()
        if text and element.get("PN") in (None, _APPROXIMATE_VALUE_CODE):
            values_by_element[_ELEMENT_NAME_BY_TAG[str(element.tag)]].append(text)
    return values_by_element


def _release_parsed_elements(report: etree._Element) -> None:
    """Free `report` and all earlier elements, whether or not reports share a Header."""
    report.clear()
    for element in (report, *report.iterancestors()):
        while (parent := element.getparent()) is not None and element.getprevious() is not None:
            del parent[0]
