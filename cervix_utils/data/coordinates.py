"""The columns of a table that mark cells, as points or as boxes. docs/marks.md lists their headings."""

import re
from pathlib import Path
from typing import NamedTuple

from cervix_utils.data.fields import Mark
from cervix_utils.data.sources import File, read_files
from cervix_utils.data.spelling import plain
from cervix_utils.data.tables import Table, read_tables
from cervix_utils.data.words import words
from cervix_utils.errors import CervixError

WANTED = '"x" and "y" (or "xmin", "ymin", "xmax" and "ymax")'
CENTRE = "c|cent(er|re|roid)|mid"
# The spellings of each heading, in lower case, without punctuation and without a unit
SPELLINGS = {
    "nucleus x": f"(nucleus|nuc)({CENTRE})?x|x(nucleus|nuc)",
    "nucleus y": f"(nucleus|nuc)({CENTRE})?y|y(nucleus|nuc)",
    "x": "(pos|position|coord|point|location|cell|pixel)?x|x(pos|position|coord|coordinate)",
    "y": "(pos|position|coord|point|location|cell|pixel)?y|y(pos|position|coord|coordinate)",
    "centre x": f"(location|cell)?({CENTRE})x|x({CENTRE})|centroid1",
    "centre y": f"(location|cell)?({CENTRE})y|y({CENTRE})|centroid0",
    "left": "xmin|minx|x1|left|bx",
    "top": "ymin|miny|y1|top|by",
    "right": "xmax|maxx|x2|right",
    "bottom": "ymax|maxy|y2|bottom",
    "x0": "x0",
    "y0": "y0",
    "width": "width|w",
    "height": "height|h",
}
# The first form whose headings are all there is read.
FORMS = {
    ("nucleus x", "nucleus y"): "point",
    ("left", "top", "right", "bottom"): "two corners",
    ("x0", "y0", "left", "top"): "two corners",
    ("left", "top", "width", "height"): "top left corner and size",
    ("centre x", "centre y", "width", "height"): "centre and size",
    ("x", "y", "width", "height"): "top left corner and size",
    ("x", "y"): "point",
    ("centre x", "centre y"): "point",
}
PIXELS = "px|pix|pixels?"
MICROMETRES = "a?μm|um|microns?|micromet(er|re)s?"  # "aμm" is UTF-8 that was read as Windows-1252
OTHER_UNITS = "[mnc]?m|millimet(er|re)s?|inch|percent|norm|normali[sz]ed|rel|relative"
CRIC_HEADINGS = {"image_filename", "nucleus_x", "nucleus_y"}  # its coordinates count from 1
LARGEST_BOX = 500  # pixels: a greater `width` that holds every point is that of the image
NUMBER = re.compile(r"[-+]?(\d{1,9}\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
MAY_BE_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")


class Heading(NamedTuple):
    """A column that holds a coordinate."""

    column: int
    unit: str  # as it is written, or "" for pixels


def coordinate_headings(headings: list[str]) -> dict[str, Heading]:
    """The column of each of SPELLINGS that is there. One in pixels goes before one in another unit."""
    found: dict[str, Heading] = {}
    for column, heading in enumerate(headings):
        *rest, unit = words(heading.replace("%", " percent")) or ("",)
        if not re.fullmatch(f"{PIXELS}|{MICROMETRES}|{OTHER_UNITS}", unit):
            rest, unit = [*rest, unit], ""
        if re.fullmatch(PIXELS, unit):
            unit = ""
        spelling = re.sub("^(bbox|boundingbox|box)", "", "".join(rest))
        for name, pattern in SPELLINGS.items():
            is_better = name not in found or (found[name].unit and not unit)
            if is_better and re.fullmatch(pattern, spelling):
                found[name] = Heading(column, unit)
    return found


def has_coordinates(headings: list[str]) -> bool:
    """Whether these headings give a point or a box."""
    found = coordinate_headings(headings)
    return any(set(form) <= set(found) for form in FORMS)


class Coordinates:
    """Reads the mark in each row of a table that `has_coordinates`.

    Attributes
    ----------
    columns : list of int
        Those that are read.
    origin : int
        What the table calls the first pixel. Marks always count from 0.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        found = coordinate_headings(table.headings)
        names = next(form for form in FORMS if set(form) <= set(found))
        self.form = FORMS[names]
        self.columns = [found[name].column for name in names]
        self.origin = int({heading.lower() for heading in table.headings} >= CRIC_HEADINGS)
        values = {value for column in self.columns for value in table.column(column)}
        self.decimal_signs = {_decimal_sign(value) for value in values}
        if names == ("x", "y", "width", "height") and self._gives_size_of_image():
            self.form, self.columns, names = "point", self.columns[:2], names[:2]
        self.units = [found[name].unit for name in names]
        self.in_micrometres = all(re.fullmatch(MICROMETRES, unit) for unit in self.units)

    def check(self) -> None:
        """Raise a ValueError unless the values are all pixels or all micrometres."""
        if any(self.units) and not self.in_micrometres:
            raise ValueError(
                f"the columns {self._headings} must all be in pixels, or all in micrometres (µm)."
            )
        numbers = [number for row in self._readable_rows() for number in row]
        if any(0 < number < 1 for number in numbers) and max(numbers) <= 1:
            raise ValueError(f"the columns {self._headings} hold shares of the image. Give them in pixels.")

    def describe(self) -> str:
        """A note on how the marks are read."""
        meaning = "a point on the nucleus" if self.form == "point" else f"a box's {self.form}"
        unit = "micrometres" if self.in_micrometres else f"pixels from {self.origin}"
        return f"The columns {self._headings} are read as {meaning}, in {unit}."

    def mark(self, row: list[str]) -> Mark | None:
        """A row's mark, or None if it has none. A ValueError names a value that is no number."""
        if not any(row[column] for column in self.columns):
            return None
        x, y, *rest = self._numbers(row)
        if self.form == "point":
            return Mark(x - self.origin, y - self.origin, in_micrometres=self.in_micrometres)
        if self.form == "two corners":
            right, bottom = rest
        else:
            width, height = rest
            if self.form == "centre and size":
                x, y = x - width / 2, y - height / 2
            right, bottom = x + width, y + height
        box = Mark.around([(x, y), (right, y), (right, bottom), (x, bottom)])
        return box._replace(in_micrometres=self.in_micrometres)

    @property
    def _headings(self) -> str:
        return ", ".join(self.table.headings[column] for column in self.columns)

    def _numbers(self, row: list[str]) -> list[float]:
        return [self._number(row[column], self.table.headings[column]) for column in self.columns]

    def _number(self, value: str, heading: str) -> float:
        if MAY_BE_THOUSANDS.fullmatch(value) and value[-4] not in self.decimal_signs:
            raise ValueError(
                f"its {heading} is {value}, which may be thousands or a fraction; "
                "save the numbers with no separator for thousands, or with another number of decimals"
            )
        text = re.sub(r"[\s'’]", "", plain(value))
        if "." in text and "," in text:
            text = text.replace("." if _decimal_sign(text) == "," else ",", "")
        text = text.replace(",", ".")
        if not NUMBER.fullmatch(text):
            raise ValueError(f"its {heading} is {value or 'empty'}, and not a number")
        number = float(text)
        return int(number) if number.is_integer() else number

    def _readable_rows(self) -> list[list[float]]:
        rows = []
        for row in self.table.rows.values():
            try:
                rows.append(self._numbers(row))
            except ValueError:  # it is named when its mark is read
                continue
        return rows

    def _gives_size_of_image(self) -> bool:
        rows = self._readable_rows()
        return all(width >= max(x, LARGEST_BOX) and height >= y for x, y, width, height in rows)


def _decimal_sign(value: str) -> str:
    """The point or comma that this value shows to stand before decimals, or "" if it shows none."""
    signs = re.findall("[.,]", value)
    return signs[-1] if signs and not MAY_BE_THOUSANDS.fullmatch(value) else ""


def marked_rows(file: File) -> list[tuple[dict[str, str], Mark]]:
    """Read a table of marks whose other columns are known, such as a public set's.

    Parameters
    ----------
    file : File
        A CSV file or a workbook, on disk or in an archive.

    Returns
    -------
    list of (dict, Mark)
        For each row that has a mark: its values by heading, as text, and the mark, counted from 0.

    Examples
    --------
    >>> row, mark = marked_rows(table)[0]
    >>> row["nucleus_x"], mark.x
    ('792', 791)
    """
    ((_, content),) = read_files([file])
    if isinstance(content, Exception):
        raise CervixError(f"{file} cannot be read: {content}.")
    marked = []
    for table in read_tables(Path(str(file)), has_coordinates, WANTED, content):
        coordinates = Coordinates(table)
        for number, row in table.rows.items():
            try:
                mark = coordinates.mark(row)
            except ValueError as error:
                raise CervixError(f"{file}, {table.place(number)}: {error}.") from None
            if mark:
                marked.append((dict(zip(table.headings, row, strict=True)), mark))
    return marked
