"""Which cells train a model and which score it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cervix_utils.data.cells import Cells
from cervix_utils.errors import CervixError

KINDS = ("cell", "field", "batch", "parent", "group", "random groups", "holdout", "all")


class Parts(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray  # empty, except in paper B's split


@dataclass(frozen=True)
class Split:
    """Stratified folds `by` cell, one of the cells' groupings, or random groups; or one of two single splits.

    "holdout" is paper B's 70/25/5 split by cell. "all" trains and scores on every cell, as paper A's "App".
    """

    by: str
    folds: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.by not in KINDS:
            raise CervixError(f"A split is by one of {', '.join(KINDS)}; got {self.by!r}.")
        if self.folds < 1 or (self.folds == 1) != (self.by in ("holdout", "all")):
            raise CervixError(f"A split by {self.by} cannot have {self.folds} fold(s).")

    def parts(self, cells: Cells, fold: int = 0) -> Parts:
        every = np.arange(len(cells))
        if self.by == "all":
            return Parts(every, every, every[:0])
        if self.by == "holdout":
            return holdout(cells.labels(cells.dataset.holdout_strata), self.seed)
        held = fold_of_each_cell(self, cells) == fold
        return Parts(every[~held], every[held], every[:0])


@lru_cache(maxsize=32)
def fold_of_each_cell(split: Split, cells: Cells) -> np.ndarray:
    """Stratified by the original classes, so that every task on a data set has the same folds."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    labels = cells.labels(len(cells.dataset.classes))
    if split.by == "cell":
        folds = StratifiedKFold(split.folds, shuffle=True, random_state=split.seed).split(labels, labels)
    else:
        groups = random_groups(cells, split.seed) if split.by == "random groups" else cells.groups(split.by)
        if (count := len(np.unique(groups))) < split.folds:
            raise CervixError(f"{cells} has {count} groups by {split.by}, too few for {split.folds} folds.")
        # The seed renumbers the groups: what shuffle=True does differs between scikit-learn's releases.
        renumbered = np.random.RandomState(split.seed).permutation(groups.max() + 1)[groups]
        folds = StratifiedGroupKFold(split.folds).split(labels, labels, renumbered)
    assigned = np.empty(len(cells), int)
    for fold, (_, held) in enumerate(folds):
        assigned[held] = fold
    return assigned


def random_groups(cells: Cells, seed: int) -> np.ndarray:
    """Groups with the sizes and classes of the widest real ones, and members drawn at random."""
    groups, labels = cells.groups().copy(), cells.labels(len(cells.dataset.classes))
    random = np.random.RandomState(seed)
    for label in np.unique(labels):
        groups[labels == label] = random.permutation(groups[labels == label])
    return groups


def holdout(labels: np.ndarray, seed: int) -> Parts:
    """70% and 5% of each class, rounded down, and the rest for testing: this gives paper B's counts."""
    random = np.random.RandomState(seed)
    train, test, validation = [], [], []
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        first, last = len(members) * 70 // 100, len(members) - max(1, len(members) * 5 // 100)
        train.append(members[:first])
        test.append(members[first:last])
        validation.append(members[last:])
    return Parts(*(np.sort(np.concatenate(part)) for part in (train, test, validation)))
