"""Whether a model's probabilities mean what they say, and what a screening threshold costs."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax

from cervix_utils.errors import CervixError


def reliability(outcomes: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """The points of a reliability diagram: how often cells are abnormal, for each predicted probability.

    Parameters
    ----------
    outcomes : DataFrame
        Those of a network with two classes, as `outcomes` gives them.
    bins : int
        The number of equal bands into which the probability of "abnormal" is cut.

    Returns
    -------
    DataFrame
        For each band that has cells: the mean probability `predicted`, the share `observed` that is
        abnormal, and the number of `cells`.

    Examples
    --------
    >>> reliability(outcomes(results)).plot("predicted", "observed")
    """
    return outcomes.groupby(band_of_probability(outcomes["p_1"], bins)).agg(
        predicted=("p_1", "mean"), observed=("label", "mean"), cells=("label", "size")
    )


def band_of_probability(probabilities: pd.Series, bins: int = 10) -> pd.Series:
    """The number of the equal band in which each probability lies. A probability of 1 belongs to the last."""
    band = (probabilities * bins).astype(int)
    return band.clip(upper=bins - 1).rename("band")


def calibration_error(outcomes: pd.DataFrame) -> float:
    """The expected calibration error: the mean gap between the two shares of `reliability`, in points.

    Parameters
    ----------
    outcomes : DataFrame
        Those of a network with two classes, as `outcomes` gives them.

    Examples
    --------
    >>> calibration_error(pd.DataFrame({"p_1": 0.75, "label": [0, 1]}))
    25.0
    """
    bands = reliability(outcomes)
    gaps = (bands["predicted"] - bands["observed"]).abs()
    return 100 * float(np.average(gaps, weights=bands["cells"]))


def brier_score(outcomes: pd.DataFrame) -> float:
    """The mean squared error of the probability of "abnormal", times 100.

    Parameters
    ----------
    outcomes : DataFrame
        Those of a network with two classes, as `outcomes` gives them.

    Examples
    --------
    >>> brier_score(pd.DataFrame({"p_1": 0.5, "label": [0, 1]}))
    25.0
    """
    errors = outcomes["p_1"] - outcomes["label"]
    return 100 * float(np.mean(errors**2))


def _from_other_folds(
    outcomes: pd.DataFrame, rule: Callable[[pd.DataFrame, pd.DataFrame], pd.Series]
) -> pd.Series:
    """`rule(others, own)` for each fold, so that no cell's own score helps to set what judges it."""
    parts = [rule(outcomes[outcomes["fold"] != fold], own) for fold, own in outcomes.groupby("fold")]
    return pd.concat(parts).reindex(outcomes.index)


def _predicting(outcomes: pd.DataFrame, abnormal: pd.Series) -> pd.DataFrame:
    return outcomes.assign(prediction=abnormal.astype(int), correct=abnormal == outcomes["label"])


def fit_scaling(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Platt scaling for any number of classes: the slope and offsets that make the best probabilities.

    The slope undoes label smoothing, and the offsets undo class weights. As in Platt's own method, the
    targets allow for one unseen error, so that a few cells without any cannot give a confidence of 100%.
    """
    count, classes = logits.shape
    centre = logits.mean(axis=0)
    scale = (logits - centre).std() or 1.0
    logits = (logits - centre) / scale  # an SVM's margins can be too small for the search to notice
    cells_in_class = np.bincount(labels)[labels, np.newaxis]
    doubt = 1 / (cells_in_class + 2)
    is_true_class = labels[:, np.newaxis] == np.arange(classes)
    targets = np.where(is_true_class, 1 - doubt, doubt / (classes - 1))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        slope, offsets = weights[0], weights[1:]
        log_probabilities = log_softmax(slope * logits + offsets, axis=1)
        cross_entropy = -(targets * log_probabilities).sum() / count
        gaps = np.exp(log_probabilities) - targets
        slope_gradient = (gaps * logits).sum()
        offset_gradients = gaps.sum(axis=0)
        return cross_entropy, np.append(slope_gradient, offset_gradients) / count

    bounds = [(0, None)] + [(None, None)] * classes  # a negative slope would turn the answers round
    best = minimize(loss_and_gradient, np.zeros(classes + 1), jac=True, bounds=bounds).x
    slope, offsets = best[0], best[1:]
    return float(slope / scale), offsets - slope * centre / scale  # for the logits as they were given


def recalibrate(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Apply Platt scaling to each fold's probabilities, with a slope and an offset from the other folds.

    Parameters
    ----------
    outcomes : DataFrame
        Those of a network with two classes, as `outcomes` gives them.

    Returns
    -------
    DataFrame
        The same rows, with new probabilities and the predictions that follow from them.

    Examples
    --------
    >>> calibration_error(recalibrate(outcomes(results)))
    """

    def logits(rows: pd.DataFrame) -> np.ndarray:
        log_odds = logit(rows["p_1"].clip(1e-7, 1 - 1e-7))
        return np.column_stack([np.zeros(len(rows)), log_odds])

    def scaled(others: pd.DataFrame, held_out: pd.DataFrame) -> pd.Series:
        slope, offsets = fit_scaling(logits(others), others["label"].to_numpy(int))
        probabilities = softmax(slope * logits(held_out) + offsets, axis=1)
        return pd.Series(probabilities[:, 1], held_out.index)

    abnormal = _from_other_folds(outcomes, scaled)
    return _predicting(outcomes.assign(p_0=1 - abnormal, p_1=abnormal), abnormal > 0.5)


def at_sensitivity(outcomes: pd.DataFrame, target: float) -> pd.DataFrame:
    """Predict under the highest threshold that catches a given share of the other folds' abnormal cells.

    Parameters
    ----------
    outcomes : DataFrame
        Those of a network with two classes, as `outcomes` gives them.
    target : float
        The sensitivity to aim at, between 0 and 1. A held-out fold may fall short of it.

    Returns
    -------
    DataFrame
        The same rows, with new predictions.

    Examples
    --------
    >>> screened = at_sensitivity(outcomes(results), 0.99)
    >>> specificity = accuracy(screened.query("label == 0"))
    """
    if not 0 <= target <= 1:
        raise CervixError(f"A sensitivity is a share between 0 and 1, such as 0.95, and not {target:g}.")

    def called(others: pd.DataFrame, held_out: pd.DataFrame) -> pd.Series:
        of_abnormal_cells = others.loc[others["label"] == 1, "p_1"]
        threshold = np.quantile(of_abnormal_cells, 1 - target, method="lower")
        return held_out["p_1"] >= threshold

    return _predicting(outcomes, _from_other_folds(outcomes, called))
