"""The probabilities in someone's table of predictions: a column for each class, or one for two classes."""

import math
import re

import numpy as np
import pandas as pd

from cervix_utils.data.spelling import plain, plain_label
from cervix_utils.data.tables import Table
from cervix_utils.deploy.scoring import NO_ANSWER
from cervix_utils.errors import name_some

PROBABILITY = "probability|probabilities|proba|probs?|p|score"
OF_ONE_CLASS = re.compile(rf"({PROBABILITY})[-_ .(]+(?P<name>[^)]+)\)?")
UNNAMED = re.compile(f"(y[_ ]?)?({PROBABILITY})|confidence")
ROUNDING = 0.05  # how far the sum of a row's probabilities may lie from 1


def as_number(text: str) -> float:
    """A number with a decimal point or comma, or a percentage. A ValueError says if it is none."""
    digits = plain(text).replace(",", ".")
    try:
        number = float(digits.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number")
    return number / 100 if digits.endswith("%") else number


def read_probabilities(
    table: Table, predictions: pd.Series, names: list[str], classes: dict[str, int], notes: list[str]
) -> pd.DataFrame:
    """Each row's probabilities, as the columns `p_<label>` and `confidence`. A table with none gives none.

    Parameters
    ----------
    table : Table
    predictions : Series
        The label that each row predicts, by its number. A row with `NO_ANSWER` gets NaN.
    names : list of str
        The classes, in the order of their labels.
    classes : dict
        The label of each name that a class, or a part of one, may have.
    notes : list of str
        It gets a line on any column that was not plain to read.
    """
    answered = predictions[predictions != NO_ANSWER]
    named, unknown = _columns_by_class(table, classes)
    unnamed = [column for column, heading in enumerate(table.headings) if UNNAMED.fullmatch(plain(heading))]
    if named:
        probabilities = _of_named_columns(table, answered, names, named, classes)
    elif unnamed and len(names) == 2:
        probabilities = _of_one_column(table, answered, names, unnamed[0], notes)
    else:
        if unused := unknown + [table.headings[column] for column in unnamed]:
            notes.append(f"Columns not used: {name_some(unused)}. Head each probability as p_{names[-1]} is.")
        return pd.DataFrame(index=predictions.index)
    rows = pd.DataFrame(probabilities, answered.index).add_prefix("p_")
    rows["confidence"] = probabilities[np.arange(len(answered)), answered]
    return rows.reindex(predictions.index)


def _columns_by_class(table: Table, classes: dict[str, int]) -> tuple[dict[int, str], list[str]]:
    """The columns of probabilities, each with its class's spelling; and those headings that name none."""
    named, unknown = {}, []
    for column, heading in enumerate(table.headings):
        if parts := OF_ONE_CLASS.fullmatch(plain(heading)):
            if (spelling := plain_label(parts["name"])) in classes:
                named[column] = spelling
            else:
                unknown.append(heading)
    return named, unknown


def _shares(table: Table, column: int, numbers: pd.Index) -> np.ndarray:
    """A column's values in some rows. Each must lie between 0 and 1."""
    shares = []
    for number in numbers:
        text = table.rows[number][column]
        try:
            shares.append(as_number(text))
            if not 0 <= round(shares[-1], 4) <= 1:
                raise ValueError(f"{text} is not between 0 and 1")
        except ValueError as error:
            place = f"{table.place(number)}, column {table.headings[column]}"
            raise ValueError(f"{place}: {error}. Give probabilities, or leave the column out.") from None
    return np.clip(shares, 0, 1)


def _of_named_columns(
    table: Table, answered: pd.Series, names: list[str], named: dict[int, str], classes: dict[str, int]
) -> np.ndarray:
    """The columns of the classes themselves, if those are complete. Else the classes' parts are added."""
    own_spellings = list(map(plain_label, names))
    of_classes = np.zeros((len(answered), len(names)))
    of_parts = np.zeros_like(of_classes)
    for column, spelling in named.items():
        sums = of_classes if spelling in own_spellings else of_parts
        sums[:, classes[spelling]] += _shares(table, column, answered.index)

    first, *others = named.values()
    if len(names) == 2 and first in own_spellings and not others:
        of_classes[:, 1 - classes[first]] = 1 - of_classes[:, classes[first]]
    are_complete = np.allclose(of_classes.sum(axis=1), 1, atol=ROUNDING)
    probabilities = of_classes if are_complete else of_classes + of_parts

    totals = probabilities.sum(axis=1)
    if len(wrong := np.flatnonzero(abs(totals - 1) > ROUNDING)):
        headings = name_some([table.headings[column] for column in named])
        raise ValueError(
            f"{table.place(answered.index[wrong[0]])}: {headings} add up to {totals[wrong[0]]:.2f}, not 1. "
            "Give the probability of every class, or leave those columns out."
        )
    return probabilities / totals[:, np.newaxis]


def _of_one_column(
    table: Table, answered: pd.Series, names: list[str], column: int, notes: list[str]
) -> np.ndarray:
    """The predictions show whose probability it is: they must follow from it by a threshold."""
    shares, heading = _shares(table, column, answered.index), table.headings[column]
    says_first, says_second = shares[answered == 0], shares[answered == 1]
    has_both = len(says_first) > 0 and len(says_second) > 0
    is_confidence = plain(heading) == "confidence"
    if has_both and not is_confidence and says_first.max() <= says_second.min():
        meaning, of_second = names[1], shares
    elif has_both and not is_confidence and says_second.max() <= says_first.min():
        meaning, of_second = names[0], 1 - shares
    elif is_confidence or (has_both and np.quantile(shares, 0.01) >= 0.5):
        meaning, of_second = "the predicted class", np.where(answered == 1, shares, 1 - shares)
    else:
        raise ValueError(
            f"the predictions do not show which class the column {heading} is for. "
            f"Call it p_{names[1]} or p_{names[0]}."
        )
    notes.append(f"The column {heading} is read as the probability of {meaning}.")
    return np.column_stack([1 - of_second, of_second])
