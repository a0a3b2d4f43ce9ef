"""Which of a model's answers its held-out predictions back, class by class. Rates are in percent.

`outcomes` has a row for each held-out cell, with `group`, `label`, `prediction`, `correct` and `confidence`.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cervix_utils.errors import name_some
from cervix_utils.stats.statistics import Estimate, grouped_mean

LEAST_RECALL = 20  # a class is learned if its recall's interval lies above this, and above its false calls'
MOST_MISSED = 20  # of one class's cells, the share that may be accepted as one other class
HALF = 50  # the interval of that share must lie under this, and that of an answer's precision above it
FEWEST_CELLS = 6  # of a class: with fewer, that interval reaches past a half even if none is missed
CONFIDENCES = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)  # tried in turn, until an answer is backed
AT_CHANCE = "the model has not learned: on held-out cells it was not clearly better than chance"


@dataclass(frozen=True)
class Backing:
    """When one answer can be accepted: from this `confidence` up, or never if there is a `refusal`."""

    confidence: float = 0.0
    refusal: str = ""


def fit_backing(outcomes: pd.DataFrame, names: list[str]) -> list[Backing]:
    """The backing of each answer, in the order of the classes' `names`."""
    learned = learned_classes(outcomes, len(names))
    if not any(learned):
        return [Backing(refusal=AT_CHANCE)] * len(names)
    unlearned = {
        names[label]: outcomes["label"] == label for label in range(len(names)) if not learned[label]
    }
    backing = []
    for answer, name in enumerate(names):
        is_given = outcomes["prediction"] == answer
        rates = {other: _by_cell_and_group(is_given, outcomes[rows]) for other, rows in unlearned.items()}
        if name in unlearned:
            backing.append(Backing(refusal=f"the model has not learned to find {name}"))
        elif missed := [other for other, rate in rates.items() if not _is_rare(rate)]:
            backing.append(Backing(refusal=_not_ruled_out(missed)))
        else:
            backing.append(least_confidence(outcomes, answer, names))
    return backing


def learned_classes(outcomes: pd.DataFrame, classes: int) -> list[bool]:
    """For each class, whether the model clearly finds it. A model at chance has learned none."""
    balanced_accuracy = _by_cell_and_group(outcomes["correct"], outcomes, balanced=True)
    if not balanced_accuracy.low > 100 / classes:
        return [False] * classes
    learned = []
    for label in range(classes):
        is_given, of_class = outcomes["prediction"] == label, outcomes["label"] == label
        recall = _by_cell_and_group(is_given, outcomes[of_class])
        false_calls = _by_cell_and_group(is_given, outcomes[~of_class])
        learned.append(bool(recall.low > max(LEAST_RECALL, false_calls.high)))
    return learned


def least_confidence(outcomes: pd.DataFrame, answer: int, names: list[str]) -> Backing:
    """The confidence from which an answer is mostly right, and is rare among each other class's cells."""
    others = {
        name: outcomes[outcomes["label"] == label] for label, name in enumerate(names) if label != answer
    }
    refusal = "too few held-out cells got this answer rightly to back it"
    # At an operating point, one of two answers may be given though the other is likelier. It is not accepted.
    floor = 0.5 if len(names) == 2 else 0.0
    for confidence in (floor, *CONFIDENCES):
        is_accepted = (outcomes["prediction"] == answer) & (outcomes["confidence"] >= confidence)
        # A class that is rarely missed at one confidence is so at every higher one.
        others = {name: rows for name, rows in others.items() if not _is_rare(_by_cell(is_accepted, rows))}
        if others:
            refusal = f"held-out cells do not show that this answer rules out {name_some(list(others))}"
        elif _by_cell(outcomes["correct"], outcomes[is_accepted]).low > HALF:
            return Backing(confidence)
    return Backing(refusal=refusal)


def _is_rare(missed: Estimate) -> bool:
    return missed.value <= MOST_MISSED and missed.high < HALF


def _by_cell(chosen: pd.Series, rows: pd.DataFrame, balanced: bool = False) -> Estimate:
    """The share of the rows that are chosen. If `balanced`, the mean of each class's share."""
    if rows.empty:
        return Estimate(float("nan"))
    return grouped_mean(chosen[rows.index], rows.index.to_series(), rows["label"] if balanced else None)


def _by_cell_and_group(chosen: pd.Series, rows: pd.DataFrame, balanced: bool = False) -> Estimate:
    """The same share, with bounds that also hold for the average group, so that no few groups decide."""
    by_cell = _by_cell(chosen, rows, balanced)
    shares = rows.assign(share=chosen).groupby(["group", "label"], as_index=False)["share"].mean()
    by_group = grouped_mean(shares["share"], shares["group"], shares["label"] if balanced else None)
    return Estimate(by_cell.value, min(by_cell.low, by_group.low), max(by_cell.high, by_group.high))


def _not_ruled_out(names: list[str]) -> str:
    return f"the model has not learned to find {name_some(names)}, so this answer does not rule that out"


def backing_from_scores(scores: dict[str, Any], counts: dict[str, int]) -> list[Backing]:
    """For a model of format 1 or 2, which stored its overall scores and its classes' sizes, and no more."""
    names, classes = list(counts), len(counts)
    if not scores["balanced_accuracy_low"] > 100 / classes:
        return [Backing(refusal=AT_CHANCE)] * classes
    backing = dict.fromkeys(names, Backing())
    largest = max(names, key=counts.__getitem__)
    weight = counts[largest] / sum(counts.values())
    if weight * classes > 1.2:
        # Accuracy and balanced accuracy weigh the largest class differently, which gives the others' recall.
        gap = scores["accuracy"] - scores["balanced_accuracy"]
        recall_of_others = scores["balanced_accuracy"] - gap / (weight * classes - 1)
        if recall_of_others <= HALF:
            backing[largest] = Backing(refusal=_not_ruled_out([name for name in names if name != largest]))
    for rare in (name for name in names if counts[name] < FEWEST_CELLS):
        backing |= {name: Backing(refusal=_not_ruled_out([rare])) for name in names if name != rare}
    return list(backing.values())
