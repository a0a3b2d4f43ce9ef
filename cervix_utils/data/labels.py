"""Read a labels file: a row for each crop of a cell, or a mark for each cell of a whole field."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from cervix_utils.data import columns
from cervix_utils.data.coordinates import Coordinates, has_coordinates
from cervix_utils.data.evidence import lists_fields
from cervix_utils.data.fields import Mark
from cervix_utils.data.geojson import read_geojson
from cervix_utils.data.marks import geojson_files, is_geojson, table_marks
from cervix_utils.data.matching import ImageFinder, file_column
from cervix_utils.data.reading import CellFile
from cervix_utils.data.sources import File
from cervix_utils.data.spelling import plain, tidy, usual_spellings
from cervix_utils.data.tables import Table, read_tables
from cervix_utils.errors import CervixError, name_some

WANTED = '"file" and "label" (and, if you have groups, "patient" or "group")'


class _Row(NamedTuple):
    place: str
    name: str
    labels: list[str]  # several, if several classes are ticked
    groups: tuple[str, ...]
    folders: list[str]  # its folder and groups as typed, which may tell images of one name apart
    file: File | None = None  # these two are those of a marked cell
    mark: Mark | None = None


def read_labels(
    path: Path, images: list[File], root: Path, of_fields: bool = False
) -> tuple[list[CellFile], list[str]]:
    """Give images, or the cells that are marked in them, their labels and groups.

    Parameters
    ----------
    path : Path
        A CSV file or a workbook (see docs/files.md), or a GeoJSON file or a folder of them (docs/marks.md).
    images : list of File
        The images that it may name.
    root : Path
        The folder or archive that holds them.
    of_fields : bool
        Whether the user has said that the images are fields. Otherwise the table and the images decide.

    Returns
    -------
    labelled : list of CellFile
        The cells that have a label, in the order of the rows, and named as these name them.
    notes : list of str
        What was left out, and how anything doubtful was read.
    """
    finder = ImageFinder(images, root)
    notes: list[str] = []
    if is_geojson(path):
        rows, group_heading = _geojson_rows(path, finder, notes), None
    else:
        rows, group_heading = _table_rows(path, finder, of_fields, notes)
    rows, unlabelled = _set_unlabelled_apart(rows, notes)

    if any(row.mark for row in rows):
        labelled = _marked_cells(path, rows, group_heading)
        named = {cell.file for cell in labelled}
        why = "they have no labelled mark"
    else:
        labelled = _match(path, rows, finder, group_heading)
        named = {cell.file for cell in labelled} | finder.find_all([row.name for row in unlabelled])
        why = "no row names them"
    if unnamed := [str(file) for file in images if file not in named]:
        notes.append(f"Left out, as {why} ({len(unnamed)}): {name_some(unnamed)}.")
    return labelled, list(dict.fromkeys(notes))


def _geojson_rows(path: Path, finder: ImageFinder, notes: list[str]) -> list[_Row]:
    rows = []
    for file, sources in geojson_files(path, finder, notes).items():
        for source in sources:
            for cell in read_geojson(source, notes):
                place = f"at {cell.mark.x:g}, {cell.mark.y:g}"
                rows.append(_Row(place, source.name, [tidy(cell.label)], (), [], file, cell.mark))
    return rows


def _table_rows(
    path: Path, finder: ImageFinder, of_fields: bool, notes: list[str]
) -> tuple[list[_Row], str | None]:
    """The rows of all sheets, and the heading of their widest group, if they have one."""
    tables = read_tables(path, _heading_score, WANTED)
    if len(tables) > 1:
        notes.append(f"The sheets {name_some([table.sheet for table in tables])} are read together.")
    rows = []
    try:
        with_coordinates = [table for table in tables if has_coordinates(table.headings)]
        of_fields = bool(with_coordinates) and (of_fields or lists_fields(with_coordinates, finder, notes))
        for table, groups in zip(tables, columns.read_groups(tables, notes), strict=True):
            if of_fields and table not in with_coordinates:
                notes.append(f"The sheet {table.sheet} has no x and y, and is left out after all.")
            else:
                rows += _read_rows(table, groups, finder, of_fields, notes)
    except ValueError as error:
        raise CervixError(f"{path} cannot be used: {error}") from None
    grouped = [table.headings[column] for table in tables for column in columns.group_columns(table)]
    return rows, grouped[0] if grouped else None


def _heading_score(row: list[str]) -> int:
    """Best is a row that heads files and labels; then one that could head a column for each class."""
    if not columns.file_columns(row):
        return 0
    has_file = bool(columns.columns_headed(row, columns.FILE_HEADINGS))
    if columns.label_columns(row):
        return 3 + has_file
    if sum(map(bool, row)) >= 3:
        return 1 + has_file
    return 0


def _read_rows(
    table: Table, groups: list[tuple[str, ...]], finder: ImageFinder, of_fields: bool, notes: list[str]
) -> list[_Row]:
    names_column, folder_columns = file_column(table, finder), columns.folder_columns(table)
    used = [names_column, *folder_columns]
    if of_fields:
        used += Coordinates(table).columns
    labels, label_columns = columns.read_classes(table, used)
    used += label_columns
    if unused := [heading for column, heading in enumerate(table.headings) if heading and column not in used]:
        notes.append(
            f"Columns not used: {name_some(unused)}. Only a heading such as group or patient groups cells."
        )
    places = map(table.place, table.rows)
    folders = [[row[column] for column in folder_columns] for row in table.rows.values()]
    rows = list(map(_Row, places, table.column(names_column), labels, groups, folders))
    if not of_fields:
        return [row for row in rows if not finder.is_summary(row.name)]
    marked = table_marks(table, finder, notes)
    return [rows[position]._replace(file=file, mark=cell.mark) for position, file, cell in marked]


def _marked_cells(path: Path, rows: list[_Row], group_heading: str | None) -> list[CellFile]:
    """A cell for each mark and label. It has the groups that any row gives its field."""
    groups: dict[File | None, dict[str, None]] = defaultdict(dict)
    for row in rows:
        groups[row.file].update(dict.fromkeys(row.groups))
    cells, problems = {}, []
    for row in rows:
        if len(row.labels) > 1:
            problems.append(f"\n  {row.place}: it is in several classes: {' and '.join(row.labels)}")
        elif group_heading and not groups[row.file]:
            problems.append(f"\n  {row.place}: its {group_heading} is empty")
        elif row.file:
            cell = CellFile(row.file, row.labels[0], row.name, mark=row.mark, groups=tuple(groups[row.file]))
            cells[cell.file, cell.mark, cell.label] = cell
    if problems:
        raise CervixError(f"{path} cannot be used:{name_some(problems, between='')}")
    return list(cells.values())


def _set_unlabelled_apart(rows: list[_Row], notes: list[str]) -> tuple[list[_Row], list[_Row]]:
    """The rows with a label, in one spelling for each class, and the rows without."""
    labels = {label for row in rows for label in row.labels}
    signs = columns.signs_for_no_label(labels)
    usual = usual_spellings([label for row in rows for label in row.labels if label not in signs], notes)
    labelled, unlabelled = [], []
    for row in rows:
        given = [usual[label] for label in row.labels if label not in signs]
        if given:
            labelled.append(row._replace(labels=given))
        else:
            unlabelled.append(row)

    if unlabelled:
        names = [f"{row.name or 'no file'} ({row.place})" for row in unlabelled]
        notes.append(f"Left out, as they have no label ({len(names)}): {name_some(names)}.")
    for label in sorted(labels):
        if plain(label) not in columns.DOUBTFUL_LABELS:
            continue
        if label in signs:
            notes.append(f'"{label}" is read as no label. If it is a class, give it another name.')
        else:
            notes.append(f'"{label}" is read as a class. If it means no label, leave those values empty.')
    return labelled, unlabelled


def _match(path: Path, rows: list[_Row], finder: ImageFinder, group_heading: str | None) -> list[CellFile]:
    """Each row with its image. All rows that cannot be used are named in one error."""
    labelled: dict[File, CellFile] = {}
    first_place: dict[File, str] = {}
    problems = []
    for row in rows:
        label = row.labels[0]
        try:
            if len(row.labels) > 1:
                raise ValueError(f"{row.name} is in several classes: {' and '.join(row.labels)}")
            file = finder.find(row.name, row.folders)
            known = labelled.get(file, CellFile(file, label, row.name))
            if known.label != label:
                earlier = f"{known.label} in {first_place[file]}"
                raise ValueError(f"two labels for {row.name}: {label}, and {earlier}")
        except ValueError as error:
            problems.append(f"\n  {row.place}: {error}")
            continue
        first_place.setdefault(file, row.place)
        labelled[file] = known._replace(groups=tuple(dict.fromkeys(known.groups + row.groups)))
    for file, cell in labelled.items():
        if group_heading and not cell.groups:
            problems.append(f"\n  {first_place[file]}: its {group_heading} is empty")
    if problems:
        raise CervixError(f"{path} cannot be used:{name_some(problems, between='')}")
    return list(labelled.values())
