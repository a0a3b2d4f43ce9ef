"""`cervix evaluate`: score a saved model on labelled cells that it has not seen."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from tqdm import tqdm

from cervix_utils.data.collect import Collection, collect
from cervix_utils.data.fields import side_in_pixels
from cervix_utils.data.images import Decoded
from cervix_utils.deploy.answers import Answerer, Options
from cervix_utils.deploy.class_matching import match_classes
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.overlap import trained_on
from cervix_utils.deploy.referral import MIN_CONFIDENCE
from cervix_utils.deploy.scoring import NO_ANSWER, score
from cervix_utils.deploy.summary import accuracy_line, chance, estimate_text, score_lines
from cervix_utils.deploy.writing import out_folder
from cervix_utils.deploy.writing.csv_output import table_text
from cervix_utils.deploy.writing.model_page import score_page
from cervix_utils.engine.devices import default_device, on_device
from cervix_utils.errors import CervixError, name_some

PREDICTIONS = "predictions.csv"
TRAINED_ON, NO_CELL = "trained on", "no cell"  # why a cell is left out of the scores


def evaluate(
    model: Path | str,
    data: Path | str,
    out: Path | str | None = None,
    labels: Path | str | None = None,
    *,
    merge: Sequence[str] = (),
    class_level: int | None = None,
    pixel_size: float | None = None,
    cell_size: float | None = None,
    ignore_stated_size: bool = False,
    min_confidence: float = MIN_CONFIDENCE,
    overwrite: bool = False,
    device: str | None = None,
    summary_to: TextIO | None = None,
) -> dict[str, Any]:
    """Score a model on labelled cells. It answers as in `predict`, and its training cells are left out.

    Parameters
    ----------
    model : path
        A folder made by `train`, or the text "ready" for the model that comes with the package.
    data : path
        A public set, a folder for each class or, with `labels`, any folder of crops or of whole fields.
    out : path, optional
        A folder for `report.html`, `scores.json` and `predictions.csv`.
    labels, class_level : optional
        As for `train`.
    merge : sequence of str
        Which of the model's classes some labels belong to, such as "abnormal=LSIL,HSIL".
    pixel_size, ignore_stated_size, min_confidence, device : optional
        As for `predict`.
    cell_size : float, optional
        The side of the square that is cut around a mark, in micrometres. By default, the model's.
    overwrite : bool
        Whether to replace the three files.
    summary_to : text stream, optional
        Where to print the main scores. By default standard error, with the progress.

    Returns
    -------
    dict
        The scores in percent, and the names of the cells that were left out or got no answer.
        docs/evaluate.md lists them.

    Examples
    --------
    >>> scores = evaluate("ready", "smear2005.zip", "evaluation")
    >>> scores["sensitivity"], scores["sensitivity_low"], scores["sensitivity_high"]
    """
    folder = None if out is None else Path(out).expanduser()
    if folder:
        out_folder.check_free(folder, [out_folder.REPORT, out_folder.SCORES, PREDICTIONS], overwrite)
    labels_file = Path(labels).expanduser() if labels else None
    read = partial(collect, Path(data).expanduser(), labels_file, None, pixel_size, class_level, merge=merge)
    with on_device(device):
        opened = Model(model, default_device())
        answerer = Answerer(opened, Options(pixel_size, ignore_stated_size, min_confidence))
        collection = read(cell_size=cell_size)
        if not cell_size and _is_cut_otherwise(collection, opened):  # only now is it known that it has marks
            collection = read(cell_size=opened.cell_size)
        right_answers = match_classes(collection, opened, is_merged=bool(merge))
        cells = _cells(collection, opened, right_answers)
        notes = collection.notes + _on_the_method(collection, opened, right_answers)
        print(*notes, sep="\n", file=sys.stderr)
        answers = _answers(collection, answerer)

    outcomes = _outcomes(cells, answers, opened.classes)
    scores: dict[str, Any] = {"model": str(model), "data": str(data), "threshold": opened.threshold}
    scores |= {"cells": len(outcomes), "groups": outcomes["group"].nunique()}
    scores |= score(outcomes, opened.classes, opened.positive)
    scores |= _named_cells(collection, cells, outcomes)
    warnings = _warnings(scores, cells, opened)
    scores |= {"notes": warnings + notes, "verdict": _verdict(scores)}

    lines = [*warnings, *score_lines(scores), accuracy_line(scores), scores["verdict"]]
    if folder:
        page = score_page(
            "evaluation",
            outcomes,
            scores,
            collection.cells,
            grouped=collection.grouped,
            notes=notes,
            warnings=warnings,
            is_flawed=False,
            backing=opened.backing,
            min_confidence=min_confidence,
        )
        table = _as_csv(cells, answers, opened.classes)
        out_folder.save(folder, scores, {out_folder.REPORT: page, PREDICTIONS: table}, overwrite)
        lines.append(f"Read {folder / out_folder.REPORT}")
    print(*lines, sep="\n", file=summary_to or sys.stderr)
    return scores


def _is_cut_otherwise(collection: Collection, model: Model) -> bool:
    """Whether the cells were cut from fields, and at another size than `predict` would cut them."""
    if not collection.cell_size:
        return False
    pixel_size = collection.cells.dataset.pixel_size
    return side_in_pixels(pixel_size, collection.cell_size) != side_in_pixels(pixel_size, model.cell_size)


def _cells(collection: Collection, model: Model, right_answers: dict[str, int]) -> pd.DataFrame:
    """A row for each cell, with its label among the model's classes, and any reason to leave it out."""
    manifest = collection.cells.manifest
    cells = manifest[["name", "group"]].assign(cell=manifest.index, original_class=manifest["label"])
    cells["label"] = manifest["label"].map(right_answers)
    cells["left_out"] = np.where(trained_on(collection.cells, model), TRAINED_ON, "")
    cells.loc[list(collection.screening.left_out), "left_out"] = NO_CELL
    if all(cells["left_out"]):
        names = cells.loc[cells["left_out"] == TRAINED_ON, "name"].tolist()
        raise CervixError(
            f"The model trained on all {len(names):,} of these cells ({name_some(names, 3)}), so none is "
            "left to score. Give --data other cells, or read the cross-validated scores in its own report."
        )
    return cells


def _answers(collection: Collection, answerer: Answerer) -> pd.DataFrame:
    """The row that `predict` gives each cell."""
    cells, source = collection.cells, collection.scale_source
    # A public set's pixel size is as good as stated, unless the model has none to compare it with.
    is_stated = source == "stated" or (source == "known" and answerer.model.scale.source != "assumed")
    pixel_size = cells.dataset.pixel_size if is_stated else None
    images = (
        (row["name"], Decoded(cells.image(cell), row["format"], pixel_size), cells.dataset.centred)
        for cell, row in enumerate(cells.manifest.to_dict("records"))
    )
    return pd.DataFrame(tqdm(answerer.answer(images), total=len(cells), unit=" cells", mininterval=1))


def _outcomes(cells: pd.DataFrame, answers: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The scored cells, as `score` takes them."""
    rows = cells.assign(reason=answers["reason"], confidence=answers["confidence"].astype(float))
    label_of = {name: label for label, name in enumerate(names)}
    rows["prediction"] = [label_of.get(answer, NO_ANSWER) for answer in answers["prediction"]]
    rows["correct"] = rows["prediction"] == rows["label"]
    rows["p_1"] = answers[f"p_{names[1]}"].astype(float)
    return rows[rows["left_out"] == ""]


def _named_cells(collection: Collection, cells: pd.DataFrame, outcomes: pd.DataFrame) -> dict[str, list[str]]:
    """The names of all the cells that do not count as the others do."""
    no_cells = [f"{cells['name'][cell]} ({kind})" for cell, kind in collection.screening.left_out.items()]
    return {
        "trained_on": cells.loc[cells["left_out"] == TRAINED_ON, "name"].tolist(),
        "left_out": no_cells + collection.unreadable,
        "unanswered": outcomes.loc[outcomes["prediction"] == NO_ANSWER, "name"].tolist(),
    }


def _on_the_method(collection: Collection, model: Model, right_answers: dict[str, int]) -> list[str]:
    notes = []
    for label, answer in enumerate(model.classes):
        members = [name for name, right in right_answers.items() if right == label]
        if members not in ([], [answer]):
            notes.append(f"The answer {answer} is right for {name_some(members, 20)}.")
    if point := model.operating_point:
        notes.append(
            f"The model answers {model.classes[point.positive]} from a probability of {point.threshold:.3g}, "
            f"which was set on its own cells for a sensitivity of {100 * point.sensitivity:g}%."
        )
    if not collection.grouped:
        notes.append(
            "No groups were given, so the intervals may be too narrow: they take cells of one patient or "
            "slide to be independent. Add a group column with --labels."
        )
    return notes


def _warnings(scores: dict[str, Any], cells: pd.DataFrame, model: Model) -> list[str]:
    """What a reader must know before the scores."""
    warnings = []
    if names := scores["trained_on"]:
        warnings.append(f"Left out, as the model trained on them ({len(names):,}): {name_some(names, 3)}.")
    seen_groups = cells.loc[cells["left_out"] == TRAINED_ON, "group"]
    if relatives := int((cells["group"].isin(seen_groups) & (cells["left_out"] == "")).sum()):
        warnings.append(
            f"Scored cells that share a group with those: {relatives:,}. So the scores may be high."
        )
    if not model.knows_training_cells:
        warnings.append(
            "This model is of an earlier release, and cannot recognise its training cells. "
            "Make sure that none is among these, or train it again."
        )
    if names := scores["unanswered"]:
        warnings.append(
            f"The model takes some images for no cell, and they count as wrong ({len(names):,}): "
            f"{name_some(names, 3)}."
        )
    if absent := [name for name, rates in scores["by_class"].items() if not rates["cells"]]:
        warnings.append(
            f"No scored cell is of {name_some(absent)}, so balanced accuracy covers the others only."
        )
    return warnings


def _verdict(scores: dict[str, Any]) -> str:
    finding = "clearly" if scores["balanced_accuracy_low"] > chance(scores) else "not clearly"
    skill = f"On these {scores['cells']:,} cells the model is {finding} better than chance."
    if not scores["accepted"]:
        return f"{skill} It accepts no answer, and refers every cell to a person."
    wrong = estimate_text(scores, "wrong_among_accepted")
    return f"{skill} It accepts {scores['accepted']:.1f}% of them, and is wrong on {wrong} of those."


def _as_csv(cells: pd.DataFrame, answers: pd.DataFrame, names: list[str]) -> str:
    """The rows of `predict`, with each cell's label, its group, and any reason why it is not scored."""
    table = answers[["file"]].assign(label=[names[label] for label in cells["label"]])
    table = table.join(cells[["original_class", "group", "left_out"]])
    table = table.join(answers.drop(columns="file"))
    return table_text(table)
