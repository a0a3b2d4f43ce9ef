"""The marked cells of whole fields, ready for a model. One field is decoded at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cervix_utils.data.fields import Mark, cut, locate, no_pixel_size, side_in_pixels
from cervix_utils.data.geojson import MarkedCell
from cervix_utils.data.images import MAX_FIELD_PIXELS, Decoded, decode
from cervix_utils.data.marks import Marks, known_pixel_size
from cervix_utils.data.sources import File, read_files
from cervix_utils.data.spelling import printable
from cervix_utils.deploy.answers import Answerer, Entry, Row, batches
from cervix_utils.errors import CervixError


class Field(NamedTuple):
    """A field, with a row for each of its cells."""

    file: File
    pixels: np.ndarray
    pixel_size: float
    cells: list[MarkedCell]
    rows: list[Row]


class Batch(NamedTuple):
    """Some images or marked cells and, if they are the last of a field, that field."""

    entries: list[Entry]
    field: Field | None = None


def marked_batches(answerer: Answerer, marks: Marks) -> Iterator[Batch]:
    """The cells of each field, in the order of their marks. No batch holds cells of two fields."""
    for file, content in read_files(marks.counts):
        name, cells = printable(str(file)), marks.of(file)
        try:
            image = decode(content, MAX_FIELD_PIXELS)
        except ValueError as error:
            yield Batch([_unreadable(answerer, name, cell, error) for cell in cells])
            continue
        image = _with_pixel_size(answerer, file, image, cells)
        pixel_size, _ = answerer.scale_of(name, image)
        field = Field(file, image.pixels, pixel_size, cells, rows=[])
        for part in batches(cells):
            entries = [_entry(answerer, name, image, pixel_size, cell) for cell in part]
            field.rows.extend(row for row, _ in entries)
            yield Batch(entries, field if len(field.rows) == len(cells) else None)


def _with_pixel_size(answerer: Answerer, file: File, image: Decoded, cells: list[MarkedCell]) -> Decoded:
    """A field's pixel size must be given, stated or known, unless the model knows none itself."""
    options = answerer.options
    if answerer.model.scale.source == "assumed":
        if any(cell.mark.in_micrometres for cell in cells):
            raise CervixError(
                "The marks are in micrometres, and this model was trained without --pixel-size. "
                "Give the marks in pixels, or train again with it."
            )
        return image
    if options.pixel_size:
        return image
    pixel_size = known_pixel_size([file]) or image.pixel_size
    if not pixel_size or options.ignore_stated_size:
        raise no_pixel_size(printable(str(file)))
    return image._replace(pixel_size=pixel_size)


def _entry(answerer: Answerer, name: str, image: Decoded, pixel_size: float, cell: MarkedCell) -> Entry:
    try:
        nucleus = locate(image.pixels, cell.mark, pixel_size)
    except ValueError as error:
        return _unreadable(answerer, name, cell._replace(mark=cell.mark.in_pixels(pixel_size)), error)
    square = cut(image.pixels, nucleus, side_in_pixels(pixel_size, answerer.model.cell_size))
    row, prepared = answerer.prepare(name, image._replace(pixels=square), centred=True)
    return _with_place(row, nucleus, cell.origin), prepared


def _unreadable(answerer: Answerer, name: str, cell: MarkedCell, cause: Exception) -> Entry:
    row, _ = answerer.unreadable(name, cause)
    return _with_place(row, cell.mark, cell.origin), None


def _with_place(row: Row, mark: Mark, origin: int) -> Row:
    """`x` and `y` follow `file`. They are pixels, and count from where the user's marks do."""
    place: Row = {"x": round(mark.x + origin, 3), "y": round(mark.y + origin, 3)}
    if mark.in_micrometres:  # of a field that will not open
        place = dict.fromkeys(place)
    return {"file": row["file"], **place, **row}
