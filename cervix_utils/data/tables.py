"""Read a CSV file or a workbook as people save it: as text, under the row that holds the headings."""

import csv
import datetime
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import python_calamine as calamine

from cervix_utils.errors import CervixError

MAX_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 500_000_000  # of a workbook, which is a zip archive
MAX_CELLS = 5_000_000  # of a sheet, up to its last row and column
VAST_SHEET = re.compile(rb'<dimension ref="\w+:[A-Z]{3}\d{5}')  # over 700 columns and 9,999 rows
MAX_TITLE_ROWS = 50
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([-+=@\d].*)""")  # the two ways to stop Excel from converting a value

Rows = list[list[str]]
HeadingScore = Callable[[list[str]], int]


class Table(NamedTuple):
    """The headings of a CSV file or of one sheet, and the rows below them that are not empty."""

    headings: list[str]
    rows: dict[int, list[str]]  # by their number in a spreadsheet; each has a value for each heading
    sheet: str = ""

    def column(self, position: int) -> list[str]:
        """The values under one heading."""
        return [row[position] for row in self.rows.values()]

    def place(self, number: int) -> str:
        """Where a user finds a row."""
        return f"row {number} of sheet {self.sheet}" if self.sheet else f"row {number}"


def read_tables(path: Path, score: HeadingScore, wanted: str, content: bytes | None = None) -> list[Table]:
    """Read the table of a CSV file, or those of a workbook's visible sheets.

    Parameters
    ----------
    path : Path
        A CSV, xlsx, xls or ods file. Its content decides which, not its ending.
    score : callable
        How well a row would serve as the headings, with 0 for not at all. The first row with the best
        score is taken. Sheets with no row as good are passed over.
    wanted : str
        The headings that `score` looks for, in words for the error message.
    content : bytes, optional
        The file, if it has been read already, as from an archive.

    Returns
    -------
    list of Table
        At least one. Every value is text, with no spaces around it.
    """
    if content is None:
        content = _read(path)
    if content.startswith(WORKBOOK_SIGNATURES):
        sheets = _workbook(path, content)
    else:
        sheets = {"": _csv(path, content, score)}
    scores = {name: _best_score(rows, score) for name, rows in sheets.items()}
    best = max(scores.values(), default=0)
    if not best:
        first_row = next((row for rows in sheets.values() for row in rows if any(row)), [])
        start = f"It starts with {', '.join(first_row)[:60]!r}." if first_row else "It is empty."
        raise CervixError(f"{path} has no row with the headings {wanted}. {start}")
    return [_table(path, name, sheets[name], score) for name in sheets if scores[name] == best]


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CervixError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise CervixError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a table.")
    return content


def _best_score(rows: Rows, score: HeadingScore) -> int:
    return max(map(score, rows[:MAX_TITLE_ROWS]), default=0)


def _table(path: Path, sheet: str, rows: Rows, score: HeadingScore) -> Table:
    headings = max(rows[:MAX_TITLE_ROWS], key=score)
    heading_number = rows.index(headings) + 1
    table = Table(headings, {}, sheet)
    for number, row in enumerate(rows[heading_number:], heading_number + 1):
        is_comment = bool(row) and row[0].startswith("# ")
        if not any(row) or row == headings or is_comment:
            continue
        if any(row[len(headings) :]):
            raise CervixError(
                f"{path}, {table.place(number)}: it has more values than there are headings. "
                "Put a value with a comma in quotes."
            )
        table.rows[number] = row[: len(headings)] + [""] * (len(headings) - len(row))
    return table


def _csv(path: Path, content: bytes, score: HeadingScore) -> Rows:
    """The rows, split at the delimiter that gives the best headings."""
    from charset_normalizer import from_bytes

    decoded = from_bytes(content, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False).best()
    if decoded is None or "\0" in str(decoded):
        raise CervixError(f'{path} is neither a workbook nor text. Save it as "CSV UTF-8".')
    text = str(decoded) + "\n\n"  # so the last row is empty, unless a quote is left open

    def headings_score(delimiter: str) -> int:
        top = itertools.islice(_split(text, delimiter), MAX_TITLE_ROWS)
        return _best_score(list(top), score)

    rows: Rows = []
    try:
        for row in _split(text, max(DELIMITERS, key=headings_score)):
            rows.append(row)
    except csv.Error as error:
        raise CervixError(f"{path} is not a CSV file (row {len(rows) + 1}): {error}") from None
    if rows[-1]:
        raise CervixError(f"{path}, row {len(rows)}: a quote is opened and never closed.")
    return rows


def _split(text: str, delimiter: str) -> Iterator[list[str]]:
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True):
        yield [_as_text(value) for value in row]


def _workbook(path: Path, content: bytes) -> dict[str, Rows]:
    """The rows of each visible sheet."""
    try:
        _check_unpacked_size(path, content)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {
            sheet.name: _sheet(path, workbook, sheet.name)
            for sheet in workbook.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise CervixError(f"{path} is damaged, locked with a password, or no workbook: {error}") from None


def _sheet(path: Path, workbook: calamine.CalamineWorkbook, name: str) -> Rows:
    """The rows of one sheet. Cells that are merged downwards all get the value."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # in an ods file
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged = []
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise _too_many_cells(path)
    rows = [[_as_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _check_unpacked_size(path: Path, content: bytes) -> None:
    """A sheet is loaded whole, so one value in a far corner could take all memory."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        for name in archive.namelist():
            with archive.open(name) as member:
                if VAST_SHEET.search(member.read(4096)):
                    raise _too_many_cells(path)
    if unpacked > MAX_UNPACKED_BYTES:
        raise CervixError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes.")


def _too_many_cells(path: Path) -> CervixError:
    return CervixError(
        f"{path} has a sheet past the limit of {MAX_CELLS:,} cells. Copy the table to a new file."
    )


def _as_text(value: object) -> str:
    """A cell as its user typed it, as far as that can be known."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    text = INVISIBLE.sub("", str(value)).strip()
    if kept := KEPT_AS_TEXT.fullmatch(text):
        return kept[1] or kept[2] or ""
    return text
