"""The cells in a GeoJSON file, as QuPath exports them: in pixels, from the top left corner of the image."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cervix_utils.data.fields import Mark, Point
from cervix_utils.errors import CervixError

ENDINGS = (".geojson", ".json")
MAX_BYTES = 200_000_000
DETECTIONS = {"cell", "detection", "PathCellObject", "PathDetectionObject"}  # the last two are QuPath 0.2's

Json = dict[str, Any]


class MarkedCell(NamedTuple):
    """One cell, as a table or a GeoJSON file marks it."""

    mark: Mark
    label: str = ""
    feature: Json | None = None  # the GeoJSON object that it came from
    origin: int = 0  # what its file calls the first pixel


def read_geojson(path: Path, notes: list[str]) -> list[MarkedCell]:
    """Read a Feature, a FeatureCollection or a list of features.

    Parameters
    ----------
    path : Path
        The file, which marks the cells of one image.
    notes : list of str
        Gets the objects that are no cells.

    Returns
    -------
    list of MarkedCell
        One for each point and each outline. The label is empty where the object has no class.
    """
    if path.stat().st_size > MAX_BYTES:
        raise CervixError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a GeoJSON file.")
    try:
        features = list(_features(json.loads(path.read_bytes())))
        has_detections = any(map(_is_detection, features))
        cells = []
        for feature in features:
            found = list(_cells(feature))
            is_region = has_detections and not _is_detection(feature) and _is_bare_outline(found)
            if found and not is_region:
                cells += found
            else:
                notes.append("Lines, and the regions in which cells were detected, are not read as cells.")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CervixError(f"{path} is not GeoJSON as QuPath exports it: {cause}.") from None
    return cells


def _features(content: Any) -> Iterator[Json]:
    if isinstance(content, list):
        for item in content:
            yield from _features(item)
    elif content["type"] == "FeatureCollection":
        yield from _features(content["features"])
    elif "coordinates" in content:  # a geometry with nothing around it
        yield {"geometry": content, "properties": {}}
    else:
        properties = content.get("properties") or {}
        yield content | {"properties": properties}
        yield from _features(properties.get("childObjects", []))


def _is_detection(feature: Json) -> bool:
    properties = feature["properties"]
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return kind in DETECTIONS


def _is_bare_outline(cells: list[MarkedCell]) -> bool:
    return all(cell.mark.outline and not cell.label for cell in cells)


def _cells(feature: Json) -> Iterator[MarkedCell]:
    geometry, label = feature["geometry"], _label(feature["properties"])
    kind = geometry and geometry["type"]
    if kind == "MultiPoint":  # QuPath's counting tool keeps all the points of a class in one object
        for x, y in _points(geometry["coordinates"]):
            yield MarkedCell(Mark(x, y), label)
    elif kind in ("Point", "Polygon", "MultiPolygon"):
        mark = _mark(geometry)
        if nucleus := feature.get("nucleusGeometry"):
            mark = _mark(nucleus)._replace(outline=())
        yield MarkedCell(mark, label, feature)


def _label(properties: Json) -> str:
    classification = properties.get("classification") or {}
    if not isinstance(classification, dict):
        return str(classification)
    if "names" in classification:  # a derived class, which QuPath shows as "Tumor: Positive"
        return ": ".join(classification["names"])
    return str(classification.get("name") or "")


def _mark(geometry: Json) -> Mark:
    """Of an outline in several pieces, the largest is the cell."""
    coordinates = geometry["coordinates"]
    if geometry["type"] == "Point":
        ((x, y),) = _points([coordinates])
        return Mark(x, y)
    polygons = coordinates if geometry["type"] == "MultiPolygon" else [coordinates]
    outlines = [_points(rings[0]) for rings in polygons]
    if min(map(len, outlines)) < 3:
        raise ValueError("an outline has fewer than three corners")
    return Mark.around(max(outlines, key=lambda outline: np.ptp(outline, axis=0).prod()))


def _points(positions: list[list[float]]) -> list[Point]:
    points = [(position[0], position[1]) for position in positions]
    if not all(isinstance(value, int | float) and abs(value) < 1e9 for point in points for value in point):
        raise ValueError("a coordinate is not a number of pixels")
    return points
