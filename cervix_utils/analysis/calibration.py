"""Whether a two-class model's probabilities mean what they say, and what a screening threshold costs."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit


def reliability(outcomes: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """For each band of the predicted probability of "abnormal": its mean, the true share, and the cells."""
    band = np.minimum((outcomes["p_1"] * bins).astype(int), bins - 1).rename("band")
    return outcomes.groupby(band).agg(
        predicted=("p_1", "mean"), observed=("label", "mean"), cells=("label", "size")
    )


def calibration_error(outcomes: pd.DataFrame) -> float:
    """The expected calibration error, in points."""
    bands = reliability(outcomes)
    return 100 * float(np.average((bands["predicted"] - bands["observed"]).abs(), weights=bands["cells"]))


def _from_other_folds(
    outcomes: pd.DataFrame, rule: Callable[[pd.DataFrame, pd.DataFrame], pd.Series]
) -> pd.Series:
    """`rule(others, own)` for each fold, so that no cell's own score helps to set what judges it."""
    parts = [rule(outcomes[outcomes["fold"] != fold], own) for fold, own in outcomes.groupby("fold")]
    return pd.concat(parts).reindex(outcomes.index)


def _predicting(outcomes: pd.DataFrame, abnormal: pd.Series) -> pd.DataFrame:
    return outcomes.assign(prediction=abnormal.astype(int), correct=abnormal == outcomes["label"])


def recalibrate(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Platt scaling: a slope undoes label smoothing, and an offset undoes class weights."""

    def margins(frame: pd.DataFrame) -> pd.Series:
        return logit(frame["p_1"].clip(1e-7, 1 - 1e-7))

    def scaled(others: pd.DataFrame, own: pd.DataFrame) -> pd.Series:
        x, sign = margins(others).to_numpy(), 2 * others["label"].to_numpy() - 1
        slope, offset = minimize(lambda w: np.logaddexp(0, -sign * (w[0] * x + w[1])).mean(), [1.0, 0.0]).x
        return expit(slope * margins(own) + offset)

    abnormal = _from_other_folds(outcomes, scaled)
    return _predicting(outcomes.assign(p_0=1 - abnormal, p_1=abnormal), abnormal > 0.5)


def at_sensitivity(outcomes: pd.DataFrame, target: float) -> pd.DataFrame:
    """Predictions under the highest threshold that catches `target` of the other folds' abnormal cells."""

    def called(others: pd.DataFrame, own: pd.DataFrame) -> pd.Series:
        return own["p_1"] >= np.quantile(others.loc[others["label"] == 1, "p_1"], 1 - target, method="lower")

    return _predicting(outcomes, _from_other_folds(outcomes, called))
