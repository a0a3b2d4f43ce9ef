"""Write each field's answers as GeoJSON that QuPath imports, and replace no one's marks."""

import json
import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from cervix_utils.data.geojson import Json, MarkedCell
from cervix_utils.data.marks import Marks
from cervix_utils.data.sources import File
from cervix_utils.deploy.answers import Answerer, Row
from cervix_utils.deploy.marked_fields import Field
from cervix_utils.deploy.writing.colours import class_colours
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic

KEPT = ("id", "geometry", "nucleusGeometry")  # of a user's own object


class GeoJsonWriter:
    """Writes a file for each field. Whatever could stop that is checked before any is written."""

    def __init__(self, folder: Path, marks: Marks, answerer: Answerer, overwrite: bool) -> None:
        self.colours = class_colours(answerer.model.classes)
        self.measurements = ["confidence", *answerer.probability_columns]
        self.paths = _paths(folder, marks.counts)
        if folder.exists() and not folder.is_dir():
            raise CervixError(
                f"{folder} is a file. --geojson takes a folder, which gets a file for each field."
            )
        for path in self.paths.values():
            if path.resolve().is_relative_to(marks.path.resolve()):
                raise CervixError(f"{path} would lie among your own marks. Choose another --geojson.")
            if path.exists() and not overwrite:
                raise CervixError(f"{path} already exists. Choose another --geojson, or add --overwrite.")

    def write(self, field: Field) -> None:
        """A feature for each cell, but for the marks that lie on none."""
        features = []
        for cell, row in zip(field.cells, field.rows, strict=True):
            if row["decision"] != "unreadable":
                shape = _shape(cell, field.pixel_size)
                features.append({"type": "Feature", **shape, "properties": self._properties(cell, row)})
        with atomic(self.paths[field.file]) as draft:
            draft.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")

    def _properties(self, cell: MarkedCell, row: Row) -> Json:
        own = cell.feature["properties"] if cell.feature else {}
        kind = own.get("objectType") or own.get("object_type") or "annotation"
        if cell.feature and "nucleusGeometry" in cell.feature:
            kind = "cell"  # QuPath drops the nucleus of any other kind
        properties: Json = {"objectType": kind}
        if own.get("name"):
            properties["name"] = own["name"]
        if answer := row["prediction"]:
            properties["classification"] = {"name": answer, "color": list(self.colours[answer])}
        numbers = {name: row[name] for name in self.measurements if answer and math.isfinite(row[name])}
        properties["measurements"] = numbers | {"referred": int(row["decision"] == "refer")}
        properties["metadata"] = {"decision": row["decision"], "reason": row["reason"]}
        return properties


def _shape(cell: MarkedCell, pixel_size: float) -> Json:
    if cell.feature:
        return {key: cell.feature[key] for key in KEPT if key in cell.feature}
    mark = cell.mark.in_pixels(pixel_size)
    if mark.outline:
        ring = [*mark.outline, mark.outline[0]]
        return {"geometry": {"type": "Polygon", "coordinates": [ring]}}
    return {"geometry": {"type": "Point", "coordinates": [mark.x, mark.y]}}


def _paths(folder: Path, fields: Collection[File]) -> dict[File, Path]:
    """Each is named as its field is. Fields of one name get as many of their folders as tell them apart."""
    names = {field: [field.stem] for field in fields}
    depth = 0
    while clashing := _clashing(names):
        depth += 1
        if all(depth >= len(field.parts) for field in clashing):
            raise CervixError(
                f"{clashing[0]} and {clashing[1]} would get one GeoJSON file. Rename one of them."
            )
        for field in clashing:
            names[field] = [part for part in field.parts[1:][-depth:] if part.strip(". ")]
    return {field: folder.joinpath(*parts[:-1], f"{parts[-1]}.geojson") for field, parts in names.items()}


def _clashing(names: dict[File, list[str]]) -> list[File]:
    """Letter case does not tell files apart on every disk."""
    keys = {field: "/".join(parts).casefold() for field, parts in names.items()}
    counts = Counter(keys.values())
    return [field for field, key in keys.items() if counts[key] > 1]
