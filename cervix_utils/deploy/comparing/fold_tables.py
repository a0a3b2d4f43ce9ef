"""`cervix folds`: a published test's cells as a table, so that any method can train on the same folds."""

from pathlib import Path

import pandas as pd

from cervix_utils.deploy.comparing.cell_names import official_names
from cervix_utils.deploy.published import NEVER_HELD_OUT, published_test, published_tests
from cervix_utils.deploy.writing.csv_output import check_ordinary
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic

FIRST_COLUMNS = ["file", "label", "group", "fold", "original_class"]


def folds(test: str | None = None, csv: Path | str | None = None, *, overwrite: bool = False) -> pd.DataFrame:
    """The cells and folds of a published test or, with no test, a list of the tests.

    Parameters
    ----------
    test : str, optional
        Such as "herlev-batch".
    csv : path, optional
        A file to write the table to.
    overwrite : bool
        Whether to replace a file with other content.

    Returns
    -------
    DataFrame
        A row for each cell: its `file` in the official download, `label`, `group`, the `fold` that holds it
        out, and its `original_class`. A cell with fold -1 only trains. CRIC's cells also have the `image`,
        `x` and `y` of their marks.

    Examples
    --------
    >>> cells = folds("herlev-batch")
    >>> training, held_out = cells[cells["fold"] != 0], cells[cells["fold"] == 0]
    """
    table = list_tests() if test is None else _cells_of(test)
    if csv:
        _write(table, Path(csv).expanduser(), overwrite)
    return table


def list_tests() -> pd.DataFrame:
    """A row for each published test, with its number of scored cells and the methods to compare with."""
    return pd.DataFrame(
        {
            "test": test.name,
            "cells": int((test.fold_of_cell != NEVER_HELD_OUT).sum()),
            "classes": test.classes,
            "split": test.splitting,
            "published": ", ".join(test.methods),
        }
        for test in published_tests()
    )


def _cells_of(name: str) -> pd.DataFrame:
    test = published_test(name)
    table = official_names(test.cells).assign(
        label=[test.names[label] for label in test.cells.labels(test.classes)],
        group=test.cells.groups(),
        fold=test.fold_of_cell,
        original_class=test.cells.manifest["label"],
    )
    return table[FIRST_COLUMNS + sorted(set(table) - set(FIRST_COLUMNS))]


def _write(table: pd.DataFrame, path: Path, overwrite: bool) -> None:
    content = table.to_csv(index=False, lineterminator="\n").encode()
    check_ordinary(path)
    if not overwrite and path.exists() and path.read_bytes() not in (b"", content):
        raise CervixError(f"{path} holds something else. Choose another --csv, or add --overwrite.")
    with atomic(path.resolve()) as draft:
        draft.write_bytes(content)
