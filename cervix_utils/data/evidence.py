"""Whether a labels file with x and y marks cells in fields, or lists crops and where they were cut from."""

import math
import statistics
from collections import defaultdict
from contextlib import suppress

from cervix_utils.data import columns
from cervix_utils.data.coordinates import Coordinates
from cervix_utils.data.fields import Mark
from cervix_utils.data.images import image_size
from cervix_utils.data.matching import ImageFinder, file_column
from cervix_utils.data.screening import CAMERA_FRAME, LARGE
from cervix_utils.data.sources import File, read_files
from cervix_utils.data.tables import Table

SAMPLE = 50  # images whose headers are read


def lists_fields(tables: list[Table], finder: ImageFinder, notes: list[str]) -> bool:
    """Decide by the number of rows for an image, its size, and whether the coordinates lie in it.

    A ValueError says that these do not tell.
    """
    if any(Coordinates(table).origin for table in tables):  # CRIC's own headings
        return True
    places = _places(tables, finder)
    counts = [len(rows) for rows in places.values()]
    shared = sum(count for count in counts if count > 1)
    if shared > sum(counts) / 2:
        return True

    sides, inside = [], []
    sample = sorted(places, key=str)[:: max(1, len(places) // SAMPLE)]
    for file, content in read_files(sample):
        with suppress(ValueError):  # it is named when it is decoded
            if isinstance(content, bytes):
                width, height = image_size(content)
                sides.append(math.sqrt(width * height))
                inside += [mark.lies_in(width, height) for mark in places[file].values() if mark]
    side = statistics.median(sides or [0])
    lie_outside = sum(inside) < len(inside) / 2
    if lie_outside or (side <= LARGE and not (shared and inside)):
        notes.append(
            "Each image is read as a crop of one cell, and its coordinates are not used. "
            "If they mark cells in whole fields, add --cell-size 40."
        )
        return False
    if side >= CAMERA_FRAME:
        return True
    raise ValueError(
        f"its coordinates may mark cells in fields, or the images, of about {side:.0f} pixels a side, may be "
        "crops of one cell. For fields, add --cell-size 40. For crops, remove the columns of coordinates."
    )


def _places(tables: list[Table], finder: ImageFinder) -> dict[File, dict[tuple[str, ...], Mark | None]]:
    """For each image, the different coordinates that rows give it, and the mark of those that are numbers."""
    places: dict[File, dict[tuple[str, ...], Mark | None]] = defaultdict(dict)
    for table in tables:
        coordinates = Coordinates(table)
        names, folder_columns = file_column(table, finder), columns.folder_columns(table)
        for row in table.rows.values():
            values = tuple(row[column] for column in coordinates.columns)
            if any(values):
                with suppress(ValueError):
                    file = finder.find(row[names], [row[column] for column in folder_columns])
                    places[file][values] = None
                    places[file][values] = coordinates.mark(row)
    return places
