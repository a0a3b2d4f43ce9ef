"""Calibrate a model and set its limits from out-of-fold predictions, and judge each cell by them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cervix_utils.data.collect import Collection
from cervix_utils.deploy.backing import Backing, fit_backing, least_confidence
from cervix_utils.deploy.operating_point import Calibration, OperatingPoint, answers
from cervix_utils.deploy.referral import Limits, unsure
from cervix_utils.deploy.summary import positive_class
from cervix_utils.stats.calibration import fit_scaling
from cervix_utils.training.ensembles import ensemble_logits
from cervix_utils.training.results import Result


@dataclass(frozen=True)
class Rules:
    """All that is fitted to held-out predictions: how scores become probabilities, and what is accepted."""

    calibration: Calibration
    operating_point: OperatingPoint | None
    limits: Limits
    backing: list[Backing]

    def answered(self, rows: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
        """The rows with a `prediction`, its probability as `confidence`, `correct` and `p_<label>`."""
        probabilities = self.calibration.probabilities(scores)
        prediction = answers(probabilities, self.operating_point)
        confidence = probabilities[np.arange(len(rows)), prediction]
        rows = rows.assign(prediction=prediction, confidence=confidence, correct=prediction == rows["label"])
        return rows.join(pd.DataFrame(probabilities, rows.index).add_prefix("p_"))


def held_out_cells(collection: Collection, heads: Sequence[Result]) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each held-out cell, and its logits, from the members of the fold that held it out."""
    frames, logits = [], []
    for fold in sorted({result.run.fold for result in heads}):
        members = [result.table for result in heads if result.run.fold == fold]
        logits.append(ensemble_logits([table.filter(like="logit_").to_numpy(float) for table in members]))
        distance = np.mean([table["distance"] for table in members], axis=0)
        frames.append(pd.DataFrame({"cell": members[0]["cell"], "fold": fold, "distance": distance}))
    rows = pd.concat(frames, ignore_index=True)
    rows["group"] = collection.cells.groups()[rows["cell"]]
    rows["label"] = collection.cells.labels(collection.classes)[rows["cell"]]
    rows["original_class"] = collection.cells.manifest["label"].to_numpy()[rows["cell"]]
    rows["image"] = [collection.screening.statistics[cell] for cell in rows["cell"]]
    return rows, np.concatenate(logits)


def assess(
    rows: pd.DataFrame, scores: np.ndarray, names: list[str], sensitivity: float | None = None
) -> tuple[Rules, pd.DataFrame]:
    """The rules to save, fitted to all the cells, and what `predict` would say of each cell.

    A cell is judged by a calibration, a threshold, limits and confidences that were fitted to the other
    folds. An answer that the saved model never accepts is shown as referred in every fold.
    """
    folds = []
    for fold in rows["fold"].unique():
        inside = (rows["fold"] == fold).to_numpy()
        rules = _fit(rows[~inside], scores[~inside], names, sensitivity)
        folds.append((rules, rules.answered(rows[inside], scores[inside])))
    outcomes = pd.concat([answered for _, answered in folds])
    saved = replace(_fit(rows, scores, names, sensitivity), backing=fit_backing(outcomes, names))

    reasons = []
    for rules, answered in folds:
        for cell in answered.itertuples():
            backing = saved.backing[cell.prediction]
            if not backing.refusal:
                backing = rules.backing[cell.prediction]
            unfamiliar = rules.limits.unfamiliar(cell.image, cell.distance)
            reasons.append(unfamiliar or unsure(backing, cell.confidence))
    return saved, outcomes.assign(reason=reasons).sort_values("cell", ignore_index=True)


def _fit(rows: pd.DataFrame, scores: np.ndarray, names: list[str], sensitivity: float | None) -> Rules:
    labels = rows["label"].to_numpy()
    calibration = Calibration(*fit_scaling(scores, labels))
    point = None
    if sensitivity:
        point = OperatingPoint.fit(
            calibration.probabilities(scores), labels, sensitivity, positive_class(names)
        )
    limits = Limits.fit(rows["image"].tolist(), rows["distance"].to_numpy())
    rules = Rules(calibration, point, limits, backing=[])
    answered = rules.answered(rows, scores)
    return replace(rules, backing=[least_confidence(answered, answer, names) for answer in range(len(names))])


def fine_settings(collection: Collection, rows: pd.DataFrame, logits: np.ndarray) -> dict[str, Any] | None:
    """The names and the calibration of the networks' own classes, if the model's answers merge those."""
    count = logits.shape[1]
    if count == collection.classes:
        return None
    labels = collection.cells.labels(count)[rows["cell"]]
    calibration = Calibration(*fit_scaling(logits, labels))
    return {"classes": collection.cells.class_names(count), "calibration": calibration.to_json()}
