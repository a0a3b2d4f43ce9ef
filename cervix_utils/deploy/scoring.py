"""The scores that `train`, `evaluate` and `compare` share. All are in percent, and none needs torch."""

from typing import Any

import numpy as np
import pandas as pd

from cervix_utils.deploy.backing import Backing, learned_classes
from cervix_utils.deploy.summary import positive_class, verdict
from cervix_utils.stats.calibration import calibration_error
from cervix_utils.stats.statistics import Estimate, accuracy, auc, grouped_mean

NO_ANSWER = -1  # the `prediction` of a cell that got none, which counts as wrong


def score(outcomes: pd.DataFrame, names: list[str], positive: int | None = None) -> dict[str, Any]:
    """Score a table of predictions, with 95% intervals by group.

    Parameters
    ----------
    outcomes : DataFrame
        A row for each prediction, with `group`, `label`, `prediction` and `correct`. Some columns are
        optional: `p_1` gives the AUC of two classes, `confidence` the calibration, `reason` (empty for an
        accepted answer) the referral, and `original_class` the recall of each class before any were merged.
    names : list of str
        The classes, in the order of their labels.
    positive : int, optional
        Of two classes, the one whose recall is the sensitivity. By default their names decide.

    Returns
    -------
    dict
        The scores that docs/models.md lists. One that no cell measures is None.
    """
    of_class = [outcomes[outcomes["label"] == label] for label in range(len(names))]
    recalls = [accuracy(rows) for rows in of_class]
    scores = accuracy(outcomes).columns("accuracy")
    scores |= accuracy(outcomes, balanced=True).columns("balanced_accuracy")
    if len(names) == 2:
        positive = positive_class(names) if positive is None else positive
        scores |= recalls[positive].columns("sensitivity")
        scores |= recalls[1 - positive].columns("specificity")
        scores |= _auc(outcomes).columns("auc")
    scores["majority_baseline"] = 100 * outcomes["label"].value_counts(normalize=True).max()
    if "confidence" in outcomes and outcomes["confidence"].notna().any():
        scores |= _calibration(outcomes)
    if "reason" in outcomes:
        scores |= _referral(outcomes)

    summary = rounded(scores)
    summary["by_class"] = dict(zip(names, map(_class_scores, of_class, recalls), strict=True))
    summary["confusion"] = [_predicted_counts(rows, len(names)) for rows in of_class]
    if "original_class" in outcomes and outcomes["original_class"].nunique() > outcomes["label"].nunique():
        originals = outcomes.groupby("original_class", observed=True, sort=False)
        summary["by_original_class"] = {name: _class_scores(rows, accuracy(rows)) for name, rows in originals}
    return summary


def summarise(
    outcomes: pd.DataFrame, names: list[str], backing: list[Backing], positive: int | None = None
) -> dict[str, Any]:
    """The scores that `train` returns: those of `score`, with what the model learned and a verdict."""
    scores = score(outcomes, names, positive)
    for name, is_learned in zip(names, learned_classes(outcomes, len(names)), strict=True):
        scores["by_class"][name]["learned"] = is_learned
    return scores | {"verdict": verdict(scores, backing)}


def confidence_and_truth(outcomes: pd.DataFrame) -> pd.DataFrame:
    """The answered cells as `reliability` takes them: `p_1` is the confidence, and `label` is `correct`."""
    answered = outcomes.dropna(subset="confidence")
    return answered.assign(p_1=answered["confidence"], label=answered["correct"])


def _auc(outcomes: pd.DataFrame) -> Estimate:
    """A cell with no answer is ranked as wrongly as it can be."""
    if "p_1" not in outcomes:
        return Estimate(np.nan)
    return auc(outcomes.assign(p_1=outcomes["p_1"].fillna(1 - outcomes["label"])))


def _calibration(outcomes: pd.DataFrame) -> dict[str, float]:
    rows = confidence_and_truth(outcomes)
    overconfidence = grouped_mean(rows["confidence"] - rows["correct"], rows["group"])
    return {"calibration_error": calibration_error(rows), **overconfidence.columns("overconfidence")}


def _predicted_counts(rows: pd.DataFrame, classes: int) -> list[int]:
    return [int((rows["prediction"] == label).sum()) for label in range(classes)]


def _referral(outcomes: pd.DataFrame) -> dict[str, float]:
    """How many answers are accepted, why the others are not, and how often an accepted one is wrong."""
    is_accepted = outcomes["reason"] == ""
    when_accepted = accuracy(outcomes[is_accepted])
    wrong = Estimate(100 - when_accepted.value, 100 - when_accepted.high, 100 - when_accepted.low)
    return {
        **grouped_mean(is_accepted, outcomes["group"]).columns("accepted"),
        **wrong.columns("wrong_among_accepted"),
        "accuracy_accepted": when_accepted.value,
        "referred_unsure": 100 * outcomes["reason"].str.startswith("unsure").mean(),
        "referred_unfamiliar": 100 * outcomes["reason"].str.startswith("unfamiliar").mean(),
    }


def _class_scores(rows: pd.DataFrame, recall: Estimate) -> dict[str, Any]:
    rates = recall.columns("recall")
    if "reason" in rows:
        is_accepted = rows["reason"] == ""
        rates["accepted_rightly"] = 100 * (is_accepted & rows["correct"]).mean()
        rates["accepted_wrongly"] = 100 * (is_accepted & ~rows["correct"]).mean()
    cells = rows["cell"].nunique() if "cell" in rows else len(rows)
    return {"cells": cells, **rounded(rates)}


def rounded(scores: dict[str, float]) -> dict[str, Any]:
    """Scores as JSON holds them: with two decimals, and None in place of NaN."""
    return {name: None if np.isnan(value) else round(float(value), 2) for name, value in scores.items()}
