"""Reader of ZIP code boundaries in GeoJSON."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from schemas.errors import UserError

MAX_FILE_BYTES = 100 << 20
_ZIP_PROPERTY_PATTERN = re.compile(r"zip|zcta|post(al)?_?code|^geoid|^name$", re.I)

LinearRing = Annotated[
    list[Annotated[list[float], msgspec.Meta(min_length=2)]], msgspec.Meta(min_length=3)
]
Polygon = Annotated[list[LinearRing], msgspec.Meta(min_length=1)]  # exterior ring, then holes


class _GeoJsonFeature(msgspec.Struct):
    properties: dict[str, Any] | None = None
    geometry: dict[str, Any] | None = None


class _GeoJsonFeatureCollection(msgspec.Struct):
    features: list[_GeoJsonFeature]


def read_boundaries(path: Path) -> dict[int, list[Polygon]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path.name} exceeds {MAX_FILE_BYTES >> 20} MB. Filter it by county.")
    polygons_by_zip_code: dict[int, list[Polygon]] = {}
    try:
        text = path.read_text("utf-8-sig", "replace")
        for feature in msgspec.json.decode(text, type=_GeoJsonFeatureCollection).features:
            if (zip_code := _extract_zip_code(feature)) and (
                polygons := _extract_polygons(feature)
            ):
                polygons_by_zip_code.setdefault(zip_code, []).extend(polygons)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path.name} is not valid GeoJSON ({error}). Export it as a FeatureCollection."
        ) from None
    if not polygons_by_zip_code:
        raise UserError(
            f"{path.name} has no polygon feature with a zip or zcta property. Add the property."
        )
    return polygons_by_zip_code


def _extract_zip_code(feature: _GeoJsonFeature) -> int | None:
    """Return the first valid ZIP code property, trying the generic geoid and name last."""
    candidates = [
        (match.group().lower() in ("geoid", "name"), str(value))
        for name, value in (feature.properties or {}).items()
        if (match := _ZIP_PROPERTY_PATTERN.search(name))
    ]
    for _, text in sorted(candidates, key=lambda candidate: candidate[0]):
        if match := re.fullmatch(r"(\d{3,5})(\.0)?", text):
            return int(match[1])
    return None


def _extract_polygons(feature: _GeoJsonFeature) -> list[Polygon]:
    match feature.geometry:
        case {"type": "Polygon", "coordinates": rings}:
            return msgspec.convert([rings], list[Polygon])
        case {"type": "MultiPolygon", "coordinates": polygons}:
            return msgspec.convert(polygons, list[Polygon])
    return []
