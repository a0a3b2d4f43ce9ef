"""The one-page report of `train`, `evaluate` and `compare`. Its plots hold no user's text."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from cervix_utils.data.cells import Cells
from cervix_utils.data.collect import Collection
from cervix_utils.deploy.referral import MIN_CONFIDENCE
from cervix_utils.deploy.scoring import NO_ANSWER, confidence_and_truth
from cervix_utils.deploy.summary import chance, recall_titles
from cervix_utils.deploy.writing.pages import render
from cervix_utils.reporting.plots import BLUE, ORANGE
from cervix_utils.stats.calibration import band_of_probability
from cervix_utils.stats.statistics import accuracy

WORST, SHEET = 12, 12  # cells among the worst errors, and in each row of the contact sheet
LONGEST_SIDE = 224  # pixels: a larger crop is shrunk for the page


def score_page(
    template: str, outcomes: pd.DataFrame, scores: dict[str, Any], cells: Cells, **values: Any
) -> str:
    """A page of scores, as HTML.

    Parameters
    ----------
    template : {"training", "evaluation", "comparison"}
        Each adds its own parts to `report.html.j2`.
    outcomes : DataFrame
        The scored rows, each with its `cell` and that cell's `name`.
    scores : dict
        What `score` gives for them, with a "verdict".
    cells : Cells
        If they have pixels, the worst errors are shown as pictures.
    **values
        What the template needs besides: at least `grouped`, `notes`, and whether the verdict `is_flawed`.
    """
    names = list(scores["by_class"])
    errors = outcomes[~outcomes["correct"] & (outcomes["prediction"] != NO_ANSWER)]
    has_confidence = "calibration_error" in scores
    worst = errors.nlargest(WORST, "confidence") if has_confidence else errors.head(0)
    return render(
        template,
        names=names,
        recall_titles=recall_titles(names),
        scores=scores,
        chance=chance(scores),
        reliability=_reliability_plot(outcomes) if has_confidence else "",
        referral=_referral_plot(outcomes) if "reason" in outcomes else "",
        worst=_with_crops(worst, cells),
        **values,
    )


def report_page(
    collection: Collection, outcomes: pd.DataFrame, settings: dict[str, Any], method: str, notes: list[str]
) -> str:
    """The report of `train`, as HTML. `outcomes` are the held-out cells'."""
    cells, left_out = collection.cells, collection.screening.left_out
    names = cells.manifest["name"].to_numpy()
    outcomes = outcomes.assign(name=names[outcomes["cell"]])
    shuffled = outcomes.sample(frac=1, random_state=0)
    no_cells = pd.DataFrame(
        {"cell": left_out.keys(), "kind": left_out.values(), "name": names[list(left_out)]}
    )
    return score_page(
        "training",
        outcomes,
        settings["scores"],
        cells,
        grouped=collection.grouped,
        notes=notes,
        is_flawed=any(answer["refusal"] for answer in settings["backing"]),
        backing=settings["backing"],
        min_confidence=MIN_CONFIDENCE,
        training=settings["training"],
        method=method,
        are_marked=bool(collection.cell_size),
        sheet=[_with_crops(rows.head(SHEET), cells) for _, rows in shuffled.groupby("label")],
        left_out=_with_crops(no_cells.head(2 * SHEET), cells),
        left_out_names=[f"{row.name}: {row.kind}" for row in no_cells.itertuples()],
    )


def _with_crops(rows: pd.DataFrame, cells: Cells) -> list[dict[Any, Any]]:
    records = rows.to_dict("records")
    if not cells.has_pixels:
        return records
    return [row | _crop(cells, row["cell"]) for row in records]


def _crop(cells: Cells, cell: int) -> dict[str, str]:
    """A cell as the user cropped it. A window on its darkest spot would make debris look like a nucleus."""
    image, file = Image.fromarray(cells.image(cell)), io.BytesIO()
    size = f"{image.width} × {image.height}"
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file, "WEBP", quality=90)
    return {"size": size, "source": _embedded(file, "webp")}


def _reliability_plot(outcomes: pd.DataFrame) -> str:
    answered = confidence_and_truth(outcomes)
    bands = [rows for _, rows in answered.groupby(band_of_probability(answered["p_1"]))]
    confidence = [100 * rows["confidence"].mean() for rows in bands]
    right, low, high = np.array([accuracy(rows) for rows in bands]).T
    figure = Figure(figsize=(4.2, 3.2), layout="constrained")
    ax = figure.subplots()
    ax.plot([0, 100], [0, 100], "--", color="0.5", linewidth=1)
    ax.vlines(confidence, low, high, color=BLUE, linewidth=0.7)
    ax.plot(confidence, right, marker="o", color=BLUE)
    ax.set(xlabel="confidence (%)", ylabel="answers that are right (%)", xlim=(0, 103), ylim=(-3, 103))
    return _png(figure)


def _referral_plot(outcomes: pd.DataFrame) -> str:
    """What a higher --min-confidence does: it refers more of the accepted answers, the least sure first."""
    accepted = outcomes[outcomes["reason"] == ""].sort_values("confidence", ascending=False)
    if accepted.empty:
        return ""
    accuracy = 100 * accepted["correct"].expanding().mean().to_numpy()
    referred = 100 * (1 - np.arange(1, len(accepted) + 1) / len(outcomes))
    first = len(accepted) // 10  # an accuracy over very few cells only jumps about
    figure = Figure(figsize=(4.2, 3.2), layout="constrained")
    ax = figure.subplots()
    ax.plot(referred[first:], accuracy[first:], color=BLUE)
    ax.plot(referred[-1], accuracy[-1], "o", color=ORANGE, label="as scored above")
    ax.legend()
    ax.set(xlabel="cells referred (%)", ylabel="accuracy on the rest (%)", xlim=(-2, 100))
    ax.set_ylim(min(accuracy[first:].min(), 95) - 1, 100.5)
    return _png(figure)


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return _embedded(file, "png")


def _embedded(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
