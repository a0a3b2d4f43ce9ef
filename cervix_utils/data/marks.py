"""Bring marks and their fields together, from a table or from GeoJSON files. docs/marks.md is the guide."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cervix_utils.data import columns, geojson
from cervix_utils.data.coordinates import WANTED, Coordinates, has_coordinates
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.datasets.base import CELL
from cervix_utils.data.geojson import MarkedCell, read_geojson
from cervix_utils.data.matching import ImageFinder, MissingImage, file_column, steps_of
from cervix_utils.data.sources import File, each_file
from cervix_utils.data.spelling import printable
from cervix_utils.data.tables import Table, read_tables
from cervix_utils.errors import CervixError, name_some

HOW_TO_MARK = (
    "mark or detect its cells with a tool such as QuPath, and give the GeoJSON, or a table of file, x and y, "
    "as --marks"
)


class MarkedRow(NamedTuple):
    """A row of a table, with the field that it names and the cell that it marks there."""

    position: int  # among the table's rows
    file: File
    cell: MarkedCell


class Marks:
    """The marked cells of some fields, whatever their labels. GeoJSON is read again when it is needed.

    Parameters
    ----------
    path : Path
        A table, a GeoJSON file, or a folder of GeoJSON files.
    finder : ImageFinder
        Of the fields.

    Attributes
    ----------
    counts : dict
        The number of marks in each field that has any, in the order of the images.
    notes : list of str
        How the marks were read, and what was left out.
    """

    def __init__(self, path: Path, finder: ImageFinder) -> None:
        self.path = path
        notes: list[str] = []
        self._geojson: dict[File, list[Path]] = {}
        self._listed: dict[File, list[MarkedCell]] = defaultdict(list)
        if is_geojson(path):
            self._geojson = geojson_files(path, finder, notes)
        else:
            self._read_table(path, finder, notes)
        counts = {file: len(self.of(file, notes)) for file in finder.images}
        self.counts = {file: count for file, count in counts.items() if count}
        if unmarked := [printable(str(file)) for file in counts if file not in self.counts]:
            notes.append(
                f"No marks in {path}, and so no rows ({len(unmarked):,}): {name_some(unmarked)}. "
                f"For a field to be read, {HOW_TO_MARK}."
            )
        self.notes = list(dict.fromkeys(notes))
        if not self.counts:
            raise CervixError("\n".join(self.notes))

    def of(self, file: File, notes: list[str] | None = None) -> list[MarkedCell]:
        """The cells of one field, in the order of their marks."""
        cells = list(self._listed.get(file, []))
        for path in self._geojson.get(file, []):
            cells += read_geojson(path, [] if notes is None else notes)
        return cells

    def _read_table(self, path: Path, finder: ImageFinder, notes: list[str]) -> None:
        for table in read_tables(path, _heading_score, f'"file", {WANTED}'):
            try:
                for row in table_marks(table, finder, notes):
                    self._listed[row.file].append(row.cell)
            except ValueError as error:
                raise CervixError(f"{path} cannot be used: {error}") from None


def _heading_score(row: list[str]) -> int:
    return 1 + bool(columns.file_columns(row)) if has_coordinates(row) else 0


def known_pixel_size(fields: Collection[File]) -> float | None:
    """That of a public set, if these are all fields of it."""
    for dataset in DATASETS.values():
        matches = map(dataset.recognise, fields)
        if dataset.centred and all(match and match.role == CELL for match in matches):
            return dataset.pixel_size
    return None


def table_marks(table: Table, finder: ImageFinder, notes: list[str]) -> list[MarkedRow]:
    """The rows that mark a cell in a field that is there. A ValueError names the rows that cannot be used."""
    coordinates = Coordinates(table)
    coordinates.check()
    notes.append(coordinates.describe())
    find, folder_columns = cache(finder.find), columns.folder_columns(table)
    names = _field_names(table, finder)

    marked, absent, empty, problems = [], [], [], []
    for position, (number, row) in enumerate(table.rows.items()):
        if finder.is_summary(names[position] or row[0]):
            continue
        try:
            file = find(names[position], tuple(row[column] for column in folder_columns))
            if mark := coordinates.mark(row):
                marked.append(MarkedRow(position, file, MarkedCell(mark, origin=coordinates.origin)))
            else:
                empty.append(table.place(number))
        except MissingImage:
            absent.append(names[position])
        except ValueError as error:
            problems.append(f"\n  {table.place(number)}: {error}")
    if problems:
        raise ValueError(name_some(problems, between=""))

    strays = _of_other_folders(marked, names)
    absent += [names[position] for position in sorted(strays)]
    if fields := list(dict.fromkeys(absent)):
        notes.append(
            f"Left out, as their images are not in {finder.root} "
            f"(marks: {len(absent):,}, fields: {len(fields):,}): {name_some(fields, 3)}."
        )
    if empty:
        notes.append(f"Left out, as they have no coordinates ({len(empty):,}): {name_some(empty, 5)}.")
    return [row for row in marked if row.position not in strays]


def _field_names(table: Table, finder: ImageFinder) -> list[str]:
    """The field that each row names. The marks of a single image need not name it."""
    names_files = columns.columns_headed(table.headings, columns.FILE_HEADINGS)
    if columns.file_columns(table.headings):
        names = table.column(file_column(table, finder))
        if names_files or len(finder.images) > 1 or finder.find_all(names):
            return names
    if len(finder.images) > 1:
        raise ValueError(f'it has no column "file", and there are {len(finder.images):,} images.')
    return ["/".join(finder.images[0].parts)] * len(table.rows)


def _of_other_folders(marked: list[MarkedRow], names: list[str]) -> set[int]:
    """The rows that found an image by its name alone, where other rows give that image's own folder."""
    elsewhere, confirmed = [], set()
    for row in marked:
        folder = steps_of(names[row.position])[-2:-1]
        if folder == steps_of(row.file.parts[-2]):
            confirmed.add(row.file)
        elif folder:
            elsewhere.append(row)
    return {row.position for row in elsewhere if row.file in confirmed}


def is_geojson(path: Path) -> bool:
    """Whether these marks are a GeoJSON file or a folder of them, and not a table."""
    return path.is_dir() or path.suffix.lower() in geojson.ENDINGS


def geojson_files(path: Path, finder: ImageFinder, notes: list[str]) -> dict[File, list[Path]]:
    """The GeoJSON files of each field. They are named as it is, unless there is one file and one image."""
    if not path.exists():
        raise CervixError(f"{path} does not exist.")
    if path.is_file() and len(finder.images) == 1:
        return {finder.images[0]: [path]}
    files = [file for file in each_file(path) if not file.is_litter and not file.member]
    sources = [file for file in files if file.ending in geojson.ENDINGS]
    if not sources:
        raise CervixError(f"{path} holds no GeoJSON files ({', '.join(geojson.ENDINGS)}).")

    of_field, absent = defaultdict(list), []
    for source in sources:
        try:
            of_field[_field_of(source, finder)].append(source)
        except MissingImage:
            absent.append(source)
        except ValueError as error:
            raise CervixError(f"{source} cannot be used: {error}.") from None
    for field, namesakes in of_field.items():  # slide1/a.geojson is not for slide2/a.png, if that has its own
        if beside := [source for source in namesakes if list(source.folders[-1:]) == field.parts[-2:-1]]:
            absent += [source for source in namesakes if source not in beside]
            of_field[field] = beside
    if names := [printable(str(source)) for source in absent]:
        notes.append(
            f"Left out, as no image in {finder.root} has their name ({len(names):,}): {name_some(names, 3)}."
        )
    return {field: [source.path for source in namesakes] for field, namesakes in of_field.items()}


def _field_of(source: File, finder: ImageFinder) -> File:
    """`a.geojson` and `a.png.geojson` are both for `a.png`. QuPath drops both endings of `a.ome.tif`."""
    for name in ("/".join([*source.folders, source.stem]), source.stem):
        for spelling in (name, f"{name}.ome"):
            with suppress(MissingImage):
                return finder.find(spelling)
    raise MissingImage(source.stem)
