"""Write rows of predictions as CSV, to a file or to the screen, and replace no one's work."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from cervix_utils.errors import CervixError
from cervix_utils.files import atomic, cache_folder, digest, sha256_of

WriteRow = Callable[[Iterable[Any]], None]


@contextmanager
def to_screen() -> Iterator[WriteRow]:
    """The bytes that a file would get. Windows would double each \\r, and use its local code page."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    yield _row_writer(sys.stdout)


@contextmanager
def to_file(path: Path, overwrite: bool) -> Iterator[WriteRow]:
    """The file is replaced at the end, and unasked only if it is still as `predict` last wrote it."""
    check_ordinary(path)
    if not overwrite:
        _check_replaceable(path)
    with atomic(path.resolve()) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield _row_writer(file)
        if not overwrite:
            _check_replaceable(path)  # someone may have saved it in the meantime
        checksum = sha256_of(draft)
    with suppress(OSError), atomic(_receipt(path)) as receipt:  # without one, the next command has to ask
        receipt.write_text(checksum, "ascii")


def table_text(table: pd.DataFrame) -> str:
    """A whole table, in the form in which `predict` writes its rows."""
    return table.map(as_text).to_csv(index=False, lineterminator="\r\n")


def check_ordinary(path: Path) -> None:
    """Refuse a --csv that is a folder or a device."""
    if path.exists() and not path.is_file():
        raise CervixError(f"--csv {path} is not an ordinary file. Leave --csv out to print the rows.")


def _check_replaceable(path: Path) -> None:
    if not path.exists() or path.stat().st_size == 0:
        return
    with suppress(OSError):
        if _receipt(path).read_bytes() == sha256_of(path).encode():
            return
    raise CervixError(
        f"{path} is not as `cervix predict` last wrote it here, so it may hold someone's work. "
        "Choose another --csv, or add --overwrite."
    )


def _receipt(path: Path) -> Path:
    """The file in the cache that holds the checksum of what was last written to `path`."""
    return cache_folder() / "written" / digest(str(path.resolve()))


def _row_writer(file: TextIO) -> WriteRow:
    writer = csv.writer(file)

    def write_row(values: Iterable[Any]) -> None:
        writer.writerow(map(as_text, values))

    return write_row


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. Behind an apostrophe, it stays text."""
    if not isinstance(value, str) or re.fullmatch(r"[+-]\d*", value):
        return value
    return f"'{value}" if re.match(r"\s*[=+@-]", value) else value
