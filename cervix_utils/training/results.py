"""A job with its stored entry, and results read as a table of predictions."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from cervix_utils.data.cells import Cells
from cervix_utils.engine.entries import Entry
from cervix_utils.errors import CervixError
from cervix_utils.training.ensembles import ensemble_logits, merge_classes
from cervix_utils.training.runs import Run


@dataclass(frozen=True, repr=False)
class Result:
    """A finished job.

    Parameters
    ----------
    job : Job
        What was asked for.
    entry : Entry
        What the store holds for it. `Study.compute` puts the two together.

    Attributes
    ----------
    table : DataFrame
        What it computed. A run's has the held-out cells' logits after each epoch.
    notes : dict
        Its small results, such as a run's "training_loss" by epoch.

    Examples
    --------
    >>> (result,) = study.compute({"one": [run]})["one"]
    >>> result.held_out_loss().argmin()
    """

    job: Any
    entry: Entry

    def __repr__(self) -> str:
        return f"Result of {self.job}"

    @property
    def table(self) -> pd.DataFrame:
        return self.entry.table

    @property
    def notes(self) -> dict[str, Any]:
        return self.entry.notes

    @property
    def run(self) -> Run:
        """The job itself, or the run that it builds on."""
        return self.job if isinstance(self.job, Run) else self.job.run

    @property
    def seconds(self) -> float:
        """The time that one CPU core, or a whole GPU, spent on the job. NaN if that is not known."""
        provenance = self.entry.provenance
        seconds = self.notes.get("seconds", provenance["seconds"])
        if isinstance(self.job, Run):  # up to its own last epoch, even if it was read off a longer run
            seconds = seconds[: self.job.length][-1]
        if not self.entry.has_format_1:
            return seconds * provenance["share"]
        # Store format 1 gave each job one core, and did not record how many shared a GPU.
        return np.nan if self.entry.is_from_a_gpu else seconds

    @cached_property
    def cells(self) -> np.ndarray:
        """The scored cells, as rows of the manifest."""
        return self.table["cell"].unique()

    @property
    def labels(self) -> np.ndarray:
        """The true classes of the scored cells."""
        return self.run.cells.labels(self.run.classes)[self.cells]

    @cached_property
    def logits(self) -> np.ndarray:
        """A run's logits, of shape epochs × scored cells × classes."""
        rows = self.table.filter(like="logit_").to_numpy(np.float64)
        by_epoch = rows.reshape(-1, len(self.cells), rows.shape[1])
        return by_epoch[: self.run.length]

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.logits[-1]).all()

    def held_out_loss(self) -> np.ndarray:
        """The plain cross-entropy after each epoch."""
        log_probabilities = log_softmax(self.logits, axis=2)
        of_true_class = log_probabilities[:, np.arange(len(self.cells)), self.labels]
        return -of_true_class.mean(axis=1)


def outcomes(results: Iterable[Result], classes: int | None = None) -> pd.DataFrame:
    """What the models said of each held-out cell, after their last epoch.

    Parameters
    ----------
    results : iterable of Result
        Networks with the same split, seed and fold are taken as an ensemble, and their logits are averaged.
    classes : int, optional
        A task with fewer classes than the networks have. The probabilities of merged classes are summed.

    Returns
    -------
    DataFrame
        A row for each scored cell of each seed and fold. The columns are `cell`, `group`, `original_class`,
        `label`, `prediction`, `correct`, `seed`, `fold` and, for networks, a probability `p_<label>`.

    Examples
    --------
    >>> accuracy(outcomes(results["flip"]))
    """
    models: dict[Hashable, list[Result]] = {}
    for number, result in enumerate(results):
        run = result.run
        if "prediction" in result.table:  # a classifier on features has no logits, and stands alone
            models[number] = [result]
        else:
            models.setdefault((run.cells.name, run.split, run.seed, run.fold), []).append(result)
    return pd.concat([_outcomes_of_model(members, classes) for members in models.values()], ignore_index=True)


def _outcomes_of_model(members: list[Result], classes: int | None) -> pd.DataFrame:
    first = members[0]
    run = first.run
    cells = getattr(first.job, "target", run.cells)  # a transfer scores another data set
    classes = classes or run.classes
    merged_class = run.cells.merging(run.classes, classes)
    if "prediction" in first.table:
        predictions = np.array(merged_class)[first.table["prediction"]]
        rows = outcome_rows(cells, classes, first.cells, predictions)
    else:
        for member in members:
            if member.diverged:
                raise CervixError(f"{member.run} diverged, so it has no predictions. Lower its rate.")
        logits = ensemble_logits([member.logits[-1] for member in members])
        probabilities = softmax(merge_classes(logits, merged_class), axis=1)
        rows = outcome_rows(cells, classes, first.cells, probabilities.argmax(axis=1))
        rows[[f"p_{label}" for label in range(classes)]] = probabilities
    return rows.assign(seed=run.seed, fold=run.fold)


def outcome_rows(cells: Cells, classes: int, scored: np.ndarray, predictions: np.ndarray) -> pd.DataFrame:
    """A table like that of `outcomes`, from any method's predictions for the cells numbered in `scored`."""
    labels = cells.labels(classes)[scored]
    return pd.DataFrame(
        {
            "cell": scored,
            "group": cells.groups()[scored],
            "original_class": cells.manifest["label"].to_numpy()[scored],
            "label": labels,
            "prediction": predictions,
            "correct": predictions == labels,
        }
    )
