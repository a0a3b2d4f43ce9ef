"""Read someone's table of predictions for a published test. Every cell must be there, and only once."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cervix_utils.data import columns
from cervix_utils.data.spelling import plain, plain_label, plain_number
from cervix_utils.data.tables import Table, read_tables
from cervix_utils.deploy.comparing.cell_names import CellFinder, official_names
from cervix_utils.deploy.comparing.probabilities import as_number, read_probabilities
from cervix_utils.deploy.published import NEVER_HELD_OUT, PublishedTest
from cervix_utils.deploy.scoring import NO_ANSWER
from cervix_utils.errors import CervixError, name_some
from cervix_utils.training.results import outcome_rows

WANTED = '"file" and "prediction"'
PREDICTION_HEADINGS = (
    *("prediction", "predictions", "predicted", "pred", "preds", "ypred"),
    *("predictedclass", "predictedlabel", "predclass", "predlabel"),
)
UNANSWERED = {"refer", "unreadable"}  # the decisions with which `cervix predict` may give no prediction


class Submission(NamedTuple):
    """A table of predictions, matched to a test."""

    outcomes: pd.DataFrame  # a row for each held-out cell, with its `name`, and as `outcomes` gives them
    notes: list[str]
    fold_warning: str  # empty, unless the table shows that it was made on other folds


def read_submission(source: Path | pd.DataFrame, test: PublishedTest) -> Submission:
    """Match a table's rows to the test's cells. All that is wrong with it is named in one error.

    Parameters
    ----------
    source : Path or DataFrame
        A CSV file or a workbook. docs/compare.md describes its columns.
    test : PublishedTest

    Returns
    -------
    Submission
    """
    title = "The table" if isinstance(source, pd.DataFrame) else str(source)
    try:
        table = _one_table(source)
        classes = _class_spellings(test)
        row_of_cell, predictions = _match(table, test, classes)
        in_order = table._replace(rows={number: table.rows[number] for number in row_of_cell.values()})
        notes: list[str] = []
        by_row = read_probabilities(in_order, predictions, test.names, classes, notes)
    except ValueError as error:
        raise CervixError(f"{title} cannot be used: {error}") from None

    cells, numbers = np.array(list(row_of_cell)), list(row_of_cell.values())
    rows = outcome_rows(test.cells, test.classes, cells, predictions[numbers].to_numpy())
    rows["fold"] = test.fold_of_cell[cells]
    rows["name"] = official_names(test.cells)["file"].to_numpy()[cells]
    rows = rows.join(by_row.loc[numbers].reset_index(drop=True))
    stated_folds = _column(table, ("fold", "folds"))[numbers]
    return Submission(rows, notes, _fold_warning(stated_folds, rows, test))


def _heading_score(row: list[str]) -> int:
    return int(bool(columns.file_columns(row) and columns.columns_headed(row, PREDICTION_HEADINGS)))


def _one_table(source: Path | pd.DataFrame) -> Table:
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=not any(source.index.names))
        text = frame.astype(object).fillna("").map(lambda value: str(value).strip())
        table = Table(list(map(str, frame)), dict(enumerate(text.to_numpy().tolist(), 1)))
        if not _heading_score(table.headings):
            raise ValueError(f"it needs the columns {WANTED}, and has {name_some(table.headings)}.")
    else:
        table, *others = read_tables(source, _heading_score, WANTED)
        if others:
            sheets = name_some([each.sheet for each in (table, *others)])
            raise ValueError(f"the sheets {sheets} all hold predictions. Put one method's on one sheet.")
    candidates = columns.columns_headed(table.headings, PREDICTION_HEADINGS)
    plainly_headed = columns.columns_headed(table.headings, PREDICTION_HEADINGS[:1])
    if len(plainly_headed or candidates) > 1:
        headings = " and ".join(table.headings[column] for column in candidates)
        raise ValueError(f'it has the columns {headings}. Call one, and only one, "prediction".')
    return table


def _column(table: Table, headings: tuple[str, ...]) -> pd.Series:
    """The first column with one of these headings, by row number. Without any, all its values are empty."""
    found = columns.columns_headed(table.headings, headings)
    return pd.Series(table.column(found[0]) if found else "", list(table.rows), object)


def _class_spellings(test: PublishedTest) -> dict[str, int]:
    """The label that each name stands for: those of the test's classes, and of any that merge into them."""
    labels: dict[str, int] = {}
    for task in sorted(test.cells.dataset.tasks, reverse=True):
        if task >= test.classes:
            names = map(plain_label, test.cells.class_names(task))
            labels |= dict(zip(names, test.cells.merging(task, test.classes), strict=True))
    for spelling, original in test.cells.dataset.spellings.items():
        labels.setdefault(spelling, labels[plain_label(original)])
    return labels


def _match(table: Table, test: PublishedTest, classes: dict[str, int]) -> tuple[dict[int, int], pd.Series]:
    """The row of each held-out cell, and the label that each of those rows predicts."""
    answers = _column(table, PREDICTION_HEADINGS)
    rows_of_cells, strangers = _rows_of_cells(table, test, answers)
    names = official_names(test.cells)["file"]
    row_of_cell, repeated = {}, []
    for cells, numbers in rows_of_cells.items():
        if len(numbers) > len(cells):
            repeated.append(f"{names[cells[0]]} (rows {name_some(list(map(str, numbers)), 3, ', ')})")
        for position, cell in enumerate(cells):  # one row may serve both marks of a nucleus
            row_of_cell[cell] = numbers[min(position, len(numbers) - 1)]
    held_out = np.flatnonzero(test.fold_of_cell != NEVER_HELD_OUT)
    missing = [names[cell] for cell in held_out if cell not in row_of_cell]

    labels = answers.map(plain_label).map(classes)
    is_unanswered = (answers == "") & _column(table, ("decision",)).map(plain).isin(UNANSWERED)
    labels = labels.mask(is_unanswered, NO_ANSWER)[sorted(set(row_of_cell.values()))]
    unread = answers[labels.index[labels.isna()]]
    empty = [table.place(number) for number in unread.index[unread == ""]]
    unknown = [
        f"{answer!r} (first in {table.place(number)})"
        for number, answer in unread.drop_duplicates().items()
        if answer
    ]

    problems = {
        f"Rows that name no held-out cell of {test.name}": strangers,
        "Cells with no row": missing,
        "Cells with several rows": repeated,
        "Rows with no prediction": empty,
        f"Predictions that are not the name of a class, such as {' or '.join(test.names[:2])}": unknown,
    }
    lines = [
        f"\n  {kind} ({len(found):,}): {name_some(found, 5, '; ')}."
        for kind, found in problems.items()
        if found
    ]
    if lines:
        raise ValueError(f"each cell of `cervix folds {test.name}` needs one prediction.{''.join(lines)}")
    return dict(sorted(row_of_cell.items())), labels.astype(int)


def _rows_of_cells(
    table: Table, test: PublishedTest, answers: pd.Series
) -> tuple[dict[tuple[int, ...], list[int]], list[str]]:
    """The numbers of the rows that name each held-out cell, and what is wrong with each other row."""
    finder = CellFinder(test.cells, test.name)
    names = _column(table, columns.FILE_HEADINGS + columns.OTHER_FILE_HEADINGS)
    folders = [_column(table, headings) for headings in (("label", "class"), columns.FOLDER_HEADINGS)]
    axes = [_column(table, (axis, f"nucleus{axis}")) for axis in "xy"]
    rows_of_cells, strangers = defaultdict(list), []
    for number, name, answer, label, folder, x, y in zip(
        table.rows, names, answers, *folders, *axes, strict=True
    ):
        if finder.images.is_summary(name):
            continue
        try:
            position = (as_number(x), as_number(y)) if finder.is_marked and x and y else ()
            cells = finder.find(name, (label, folder), position)
        except ValueError as error:
            strangers.append(f"{table.place(number)}, {error}")
            continue
        if test.fold_of_cell[cells[0]] != NEVER_HELD_OUT:
            rows_of_cells[cells].append(number)
        elif answer:
            strangers.append(f"{table.place(number)}, {name} is a training cell: leave its prediction empty")
    return rows_of_cells, strangers


def _fold_warning(stated: pd.Series, rows: pd.DataFrame, test: PublishedTest) -> str:
    """Folds may have any names, as long as they hold the same cells."""
    if not any(stated):
        return ""
    folds = pd.DataFrame({"theirs": stated.map(plain_number).to_numpy(), "ours": rows["fold"]})
    pairs = folds.value_counts().reset_index()  # the most frequent first
    usual = pairs.drop_duplicates("theirs").drop_duplicates("ours")
    usual_name = dict(zip(usual["ours"], usual["theirs"], strict=True))
    misplaced = rows.loc[folds["ours"].map(usual_name) != folds["theirs"], "name"].tolist()
    if not misplaced:
        return ""
    return (
        f"The table's folds are not those of {test.name}, so the comparison may be unfair. "
        f"Cells in another fold ({len(misplaced):,}): {name_some(misplaced, 3)}."
    )
