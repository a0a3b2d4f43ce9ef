"""The interval of a score, and the one test of a difference, from tables of predictions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from cervix_utils.errors import CervixError
from cervix_utils.stats.clusters import clustered_mean, share_interval, t_interval, t_quantile


class Estimate(NamedTuple):
    """A value with its 95% interval. A count or a fact has none.

    Parameters
    ----------
    value : float
    low, high : float, optional
        The interval's ends.

    Examples
    --------
    >>> print(Estimate(95.1, 92.4, 97.0))
    95.1 (95% interval 92.4 to 97.0)
    """

    value: float
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        interval = "" if np.isnan(self.low) else f" (95% interval {self.low:.1f} to {self.high:.1f})"
        return f"{self.value:.1f}{interval}"

    def columns(self, name: str) -> dict[str, float]:
        """The three numbers as a table's columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def sign(self, above: str, below: str, unclear: str) -> str:
        """Words for a difference, by where its interval lies."""
        if self.low > 0:
            return above
        return below if self.high < 0 else unclear


class Difference(Estimate):
    """An `Estimate` with a two-sided p-value `p`: under 0.05 just when the interval excludes zero."""

    p: float = np.nan


def accuracy(outcomes: pd.DataFrame, balanced: bool = False) -> Estimate:
    """Accuracy, with a 95% interval that allows for cells coming in groups.

    Parameters
    ----------
    outcomes : DataFrame
        A row for each prediction, with `correct`, `group` and `label`. If it has the column `cell`, rows
        of the same cell, such as those of several seeds, count as one cell.
    balanced : bool
        Give the mean of the classes' recalls instead.

    Returns
    -------
    Estimate
        `value`, `low` and `high`, in percent. One group says nothing of others, so its interval is 0 to 100.

    Examples
    --------
    >>> print(accuracy(pd.DataFrame({"correct": True, "group": range(30), "label": 1})))
    100.0 (95% interval 88.4 to 100.0)
    """
    classes = outcomes["label"] if balanced else None
    return grouped_mean(outcomes["correct"], outcomes["group"], classes, outcomes.get("cell"))


def auc(outcomes: pd.DataFrame) -> Estimate:
    """The area under the ROC curve, with a 95% interval that allows for cells coming in groups.

    A cell's placement is the share of the other class that it is rightly ranked against, and the AUC is the
    mean placement in either class. Its variance is Obuchowski's (Biometrics, 1997), from the groups' sums of
    placements. The interval is that of a share with this variance, so it keeps a width at 100%.

    Parameters
    ----------
    outcomes : DataFrame
        A row for each prediction, with `label` (0 or 1), `p_1` and `group`. Only the order of `p_1` matters.
        With the columns `cell` and `seed`, each model's cells are ranked apart, and the rows of a cell
        count as one cell.

    Returns
    -------
    Estimate
        `value`, `low` and `high`, in percent. It is NaN without cells of both classes, and the interval is
        0 to 100 if a class lies in one group.

    Examples
    --------
    >>> cells = pd.DataFrame({"label": [0, 0, 1, 1], "p_1": [0.1, 0.6, 0.4, 0.9], "group": range(4)})
    >>> auc(cells).value
    75.0
    """
    if not outcomes["label"].isin([0, 1]).all():
        raise CervixError("An AUC needs two classes, with the labels 0 and 1.")
    if outcomes[["p_1", "group"]].isna().any(axis=None):
        raise CervixError("An AUC needs the probability and the group of every cell, and some have none.")
    rows = outcomes[["label", "p_1", "group"]].astype({"label": int})
    rows["cell"] = outcomes.get("cell", np.arange(len(rows)))
    rows["seed"] = outcomes.get("seed", 0)
    rows["value"] = _placements(rows)
    rows = rows.dropna(subset="value")
    if rows.empty:
        return Estimate(np.nan)

    value = 100 * float(rows.groupby("label")["value"].mean().mean())
    if rows.groupby("label")["group"].nunique().min() == 1:
        return Estimate(value, 0.0, 100.0)
    # The two classes' errors add up in the AUC, where their mean would have half of each.
    mean = clustered_mean(_by_cell(rows).reset_index())
    low, high = share_interval(mean._replace(variance=4 * mean.variance))
    return Estimate(value, min(100 * low, value), max(100 * high, value))


def _placements(rows: pd.DataFrame) -> np.ndarray:
    """For each row, the share of its model's cells of the other class that lie on the right side of it."""
    repeat = rows.groupby(["seed", "cell"]).cumcount()  # in a transfer, each fold's model scores every cell
    rows = rows.assign(repeat=repeat.to_numpy())
    in_model = rows.groupby(["seed", "repeat"])["p_1"]
    in_class = rows.groupby(["seed", "repeat", "label"])["p_1"]
    others = in_model.transform("size") - in_class.transform("size")
    others_below = in_model.rank() - in_class.rank()  # a tie counts as a half
    share_below = others_below / others
    return np.where(rows["label"] == 1, share_below, 1 - share_below)


def grouped_mean(
    values: pd.Series, groups: pd.Series, classes: pd.Series | None = None, cells: pd.Series | None = None
) -> Estimate:
    """The mean of any measurement of cells, with a 95% interval that allows for their groups.

    Parameters
    ----------
    values : Series
        Yes or no, which gets the interval of a share; or fractions, which get a t interval.
    groups : Series
        The batch, parent image or slide of each value.
    classes : Series, optional
        With these, the result is the mean of the classes' means.
    cells : Series, optional
        The cell of each value, where a cell was measured more than once.

    Returns
    -------
    Estimate
        In percent.

    Examples
    --------
    >>> shares = pd.Series([0.2, 0.4, 0.3, 0.5])
    >>> round(grouped_mean(shares, groups=pd.Series([1, 1, 2, 2])).value)
    35
    """
    if groups.isna().any():
        raise CervixError("An interval needs the group of every cell, and some have none.")
    labels = 0 if classes is None else classes
    rows = pd.DataFrame({"value": values.astype(float), "weight": 1.0, "group": groups, "label": labels})
    is_share = np.isin(rows["value"].dropna(), [0, 1]).all()
    if cells is not None and not cells.is_unique:
        rows = _by_cell(rows.assign(cell=cells)).reset_index()
    rows = rows.dropna(subset="value")
    if rows.empty:
        return Estimate(np.nan)

    # A class that lies in one group could have any mean in other groups.
    is_alone = rows.groupby("label", observed=True)["group"].nunique() == 1
    unknown = is_alone.mean()
    low = high = 0.0
    if not is_alone.all():
        mean = clustered_mean(rows[rows["label"].isin(is_alone.index[~is_alone])])
        low, high = share_interval(mean) if is_share else t_interval(mean)
    least = -1 if rows["value"].min() < 0 else 0
    low = (1 - unknown) * max(low, least) + unknown * least
    high = (1 - unknown) * min(high, 1) + unknown

    value = values.mean() if classes is None else values.groupby(classes, observed=True).mean().mean()
    return Estimate(100 * float(value), 100 * float(min(low, value)), 100 * float(max(high, value)))


def _by_cell(rows: pd.DataFrame) -> pd.DataFrame:
    """Each cell's mean `value`, and its share of the rows as its `weight`."""
    values = rows.groupby(["cell", "group", "label"], observed=True)["value"]
    return pd.DataFrame({"value": values.mean(), "weight": values.count() / len(rows)})


def difference(
    first: pd.DataFrame, second: pd.DataFrame, of: str = "correct", balanced: bool = False
) -> Difference:
    """Test whether two methods differ, paired cell by cell.

    The test allows for which groups of cells were sampled and, given several folds or seeds, for the luck
    of training. With one training on each side it compares those two models, not their recipes.

    Parameters
    ----------
    first, second : DataFrame
        Predictions for the same cells, with `cell`, `group`, `label` and, if known, `seed` and `fold`.
        A cell may have several rows.
    of : str
        The column to compare, whose values lie between 0 and 1. The default compares accuracy.
    balanced : bool
        Compare the means of the classes' means instead, such as the balanced accuracies.

    Returns
    -------
    Difference
        First minus second in points, as `value`, `low` and `high`, and the p-value `p`.

    Examples
    --------
    >>> cells = pd.DataFrame({"cell": range(200), "group": range(200), "label": 1})
    >>> gain = difference(cells.assign(correct=True), cells.assign(correct=cells["cell"] >= 10))
    >>> print(gain, f"p = {gain.p:.3f}")
    5.0 (95% interval 1.6 to 8.4) p = 0.004
    """
    first, second = first.assign(value=first[of]), second.assign(value=second[of])
    return _paired_test(first, second, one_error=1, balanced=balanced)


def f1_difference(first: pd.DataFrame, second: pd.DataFrame, positive: int = 0) -> Difference:
    """The test of `difference`, for the F1 of the class `positive`: by default the normal one.

    F1 is a ratio of two counts, not a mean over cells. So each row gets its first-order effect on that
    ratio (the delta method), and the mean of those values is the F1.

    Parameters
    ----------
    first, second : DataFrame
        As for `difference`, with the column `prediction` too.
    positive : int
        The label of the class.

    Examples
    --------
    >>> cells = pd.DataFrame({"cell": range(100), "group": range(100), "label": [0, 1] * 50})
    >>> gain = f1_difference(cells.assign(prediction=cells["label"]), cells.assign(prediction=0))
    >>> round(gain.value, 1)
    33.3
    """
    sides, scales = [], []
    for rows in (first, second):
        is_called, is_positive = rows["prediction"] == positive, rows["label"] == positive
        numerator = 2 * (is_called & is_positive)
        denominator = is_called.astype(int) + is_positive
        if not denominator.any():
            raise CervixError(f"F1 needs cells of class {positive}, and there are none.")
        f1 = numerator.sum() / denominator.sum()
        scales.append(1 / denominator.mean())
        sides.append(rows.assign(value=f1 + scales[-1] * (numerator - f1 * denominator)))
    return _paired_test(sides[0], sides[1], one_error=max(scales))


def _paired_test(
    first: pd.DataFrame, second: pd.DataFrame, one_error: float, balanced: bool = False
) -> Difference:
    """A t-test of the cells' gaps in `value`. One wrong answer changes a value by about `one_error`."""
    first, second = first.astype({"value": float}), second.astype({"value": float})
    first_cells, second_cells = _by_cell(first), _by_cell(second)
    if first.empty or not first_cells.index.equals(second_cells.index):
        raise CervixError("A paired comparison needs the same scored cells on both sides.")
    gaps = pd.DataFrame({"value": first_cells["value"] - second_cells["value"]})
    gaps["weight"] = (first_cells["weight"] + second_cells["weight"]) / 2
    gaps = gaps.reset_index()
    if not balanced:  # then all cells count alike, as those of one class do
        gaps, first, second = (rows.assign(label=0) for rows in (gaps, first, second))
    classes = gaps.groupby("label", observed=True)
    if classes["group"].nunique().min() == 1:
        class_means = [np.average(cells["value"], weights=cells["weight"]) for _, cells in classes]
        return _most_cautious(float(np.mean(class_means)), [(np.inf, 1)])

    # Two sides that agree on every cell may still differ on the next: add one disagreement each way.
    mean = clustered_mean(gaps)
    sampling = mean.variance + 2 * (one_error / mean.cells) ** 2
    spreads = [*_training_spreads(first, second), *_training_spreads(second, first)]
    luck = max([0.0, *(spread.luck for spread in spreads)])

    # A few trainings show their luck only roughly, so the t-test over them alone must agree.
    tests = [(sampling + luck, mean.freedom)]
    tests += [(spread.variance, spread.freedom) for spread in spreads if spread.variance > 0]
    return _most_cautious(mean.value, tests)


class _Spread(NamedTuple):
    """How a difference varies between the folds, or between the seeds, of one side."""

    variance: float  # of their mean
    freedom: int
    luck: float  # the part that their cells do not explain


def _training_spreads(side: pd.DataFrame, other: pd.DataFrame) -> Iterator[_Spread]:
    """The spread between a side's folds, each with all its seeds, and then between its seeds.

    A lucky training is lucky on all its cells. So the luck is how much more the folds differ than their
    groups of cells explain, as in two-way clustering.
    """
    has_same_seeds = "seed" in side and "seed" in other and set(side["seed"]) == set(other["seed"])
    keys = ["cell", "seed"] if has_same_seeds else ["cell"]
    partner = side[keys].join(other.groupby(keys)["value"].mean(), on=keys)["value"]
    gaps = pd.Series(side["value"].to_numpy() - partner.to_numpy())
    classes = gaps.groupby(side["label"].to_numpy())
    residuals = (gaps - classes.transform("mean")) / classes.transform("count") / classes.ngroups
    for name in ("fold", "seed"):
        count = side[name].nunique() if name in side else 1
        if count < 2:
            continue
        parts = residuals.groupby([side[name].to_numpy(), side["group"].to_numpy()]).sum()
        wholes = parts.groupby(level=0).sum()
        variance = np.sum(wholes**2) * count / (count - 1)
        explained = np.sum(parts**2) * count / (count - 1)
        overlap = 1 + count / (count - 1)  # Nadeau and Bengio's: the trainings share most of their cells
        yield _Spread(variance, count - 1, luck=overlap * (variance - explained))


def _most_cautious(value: float, tests: list[tuple[float, float]]) -> Difference:
    """The widest interval and the largest p-value of t-tests, each a variance and its degrees of freedom."""
    half_width = max(t_quantile(freedom) * np.sqrt(variance) for variance, freedom in tests)
    low, high = np.clip([value - half_width, value + half_width], -1, 1)
    result = Difference(100 * float(value), 100 * float(low), 100 * float(high))
    result.p = max(float(2 * stdtr(freedom, -abs(value) / np.sqrt(variance))) for variance, freedom in tests)
    return result


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values. A test that could not be made (NaN) still counts as one of the family.

    Parameters
    ----------
    p_values : array-like
        Those of all the tests in the family.

    Examples
    --------
    >>> holm([0.01, 0.04])
    array([0.02, 0.04])
    """
    array = np.asarray(p_values, float)
    order = np.argsort(array)
    factors = np.arange(len(array), 0, -1)
    adjusted = np.empty_like(array)
    adjusted[order] = np.maximum.accumulate(array[order] * factors).clip(max=1)
    return adjusted
