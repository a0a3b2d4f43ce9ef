"""Stored steps for the checks beyond the papers: a model on other images, and what a shortcut can see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervix_utils.data.cells import Cells
from cervix_utils.data.images import BACKGROUND
from cervix_utils.data.splits import Split, fold_of_each_cell
from cervix_utils.engine.jobs import Inputs, Job, Output
from cervix_utils.experiments.shifts import Shift
from cervix_utils.files import digest
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result, outcome_rows, outcomes
from cervix_utils.training.runs import FromRun


@dataclass(frozen=True)
class Transfer(FromRun):
    """The job that gives a run's logits for every cell of another data set.

    Parameters
    ----------
    run : Run
        Ask it to keep its weights, or it will be trained again.
    target : Cells
        The cells to score. Of the run's own data set, only those that it held out are scored.
    shift : Shift, optional
        A change of stain, focus or crop that is made to each of them first.

    Examples
    --------
    >>> results = study.compute({"to Herlev": [Transfer(run, herlev) for run in sipakmed_runs]})
    """

    target: Cells
    shift: Shift | None = None

    kind = "transfer"

    def describe(self) -> dict[str, Any]:
        description = super().describe()
        if not self.shift:
            del description["shift"]
        if self.run.recipe.window:  # only a window is cut at a fixed scale
            description["pixel_size"] = self.target.dataset.pixel_size
            if self.target.dataset.centred:
                description["centred"] = True
        if self.is_at_home:
            description["cells"] = "held out"
        return description

    def inputs(self) -> Inputs:
        return {"images": self.run.recipe.images_file(self.target)}

    def compute(self, inputs: Inputs, device: str) -> Output:
        cells = self.run.parts.test if self.is_at_home else np.arange(len(self.target))
        return _score(self.run.recipe, self.run.classes, inputs, device, cells, self.shift)

    @property
    def is_at_home(self) -> bool:
        """Whether the target is the data set that trained the run."""
        return self.target.fingerprint == self.run.cells.fingerprint


@dataclass(frozen=True)
class Rescore(FromRun):
    """The job that scores a run's held-out cells again, in another way.

    Parameters
    ----------
    run : Run
    views : int
        The turned and mirrored copies to average over.
    magnification : float
        The cells are enlarged by this factor, as by another objective.
    known : bool
        Whether the model is told the new size of a pixel.

    Examples
    --------
    >>> Rescore(run, views=4, magnification=2.0, known=True)
    """

    views: int
    magnification: float = 1.0
    known: bool = False

    kind = "rescore"

    def __post_init__(self) -> None:
        object.__setattr__(self, "magnification", float(self.magnification))  # 2 and 2.0 must give one key

    def inputs(self) -> Inputs:
        cells, recipe, zoom = self.run.cells, self.run.recipe, self.magnification
        pixel_size = cells.dataset.pixel_size
        if self.known:
            pixel_size /= zoom

        def view(index: int) -> np.ndarray:
            image = Image.fromarray(cells.image(index))
            image = image.resize((round(image.width * zoom), round(image.height * zoom)))
            return recipe.view(np.asarray(image), pixel_size, centred=cells.dataset.centred)

        window = recipe.window.describe() if recipe.window else None
        name = digest([window, recipe.size, recipe.crop, cells.dataset.pixel_size, zoom, self.known])
        return {"images": cells.derived_file(name, view)}

    def compute(self, inputs: Inputs, device: str) -> Output:
        recipe = replace(self.run.recipe, views=self.views)
        return _score(recipe, self.run.classes, inputs, device, self.run.parts.test)


def _score(
    recipe: Recipe, classes: int, inputs: Inputs, device: str, cells: np.ndarray, shift: Shift | None = None
) -> Output:
    """The logits that the trained network gives the cells with these numbers."""
    from cervix_utils.training.loop import apply, load_images
    from cervix_utils.training.models import restore

    model = restore(recipe, classes, inputs["weights"], device)
    images = load_images(inputs["images"], device, cells)
    if shift:
        logits = apply(lambda batch: model(shift.apply(batch, recipe)), images, recipe.batch)
    else:
        logits = apply(model, images, recipe.batch)
    table = pd.DataFrame(logits.astype(np.float16)).add_prefix("logit_")
    return Output(table.assign(cell=cells.astype(np.int32)))


def transfer_outcomes(results: Sequence[Result], as_normal: Sequence[str] = ()) -> pd.DataFrame:
    """Whether models called the cells of another data set normal or abnormal, and whether they were right.

    Parameters
    ----------
    results : list of Result
        Those of `Transfer` jobs.
    as_normal : list of str
        Original classes of the target that count as normal here, whatever its own two-class task says.

    Returns
    -------
    DataFrame
        As `outcomes` gives it, with a row for each cell and each model.

    Examples
    --------
    >>> accuracy(transfer_outcomes(results, as_normal=["metaplastic"]), balanced=True)
    """
    rows = outcomes(results, 2)
    labels = rows["label"].mask(rows["original_class"].isin(as_normal), 0)
    return rows.assign(label=labels, correct=rows["prediction"] == labels)


def neighbours_vote(cells: Cells, clues: pd.DataFrame, split: Split, neighbours: int = 15) -> pd.DataFrame:
    """Call each held-out cell normal or abnormal, by the vote of the training cells that are most like it.

    Parameters
    ----------
    cells : Cells
    clues : DataFrame
        A row of numbers for each cell. Gaps are filled, and columns standardised, by the training cells.
    split : Split
    neighbours : int
        How many cells vote.

    Returns
    -------
    DataFrame
        As `outcomes` gives it.

    Examples
    --------
    >>> accuracy(neighbours_vote(herlev, herlev.manifest[["width", "height"]], Split("batch", 5)))
    """
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(SimpleImputer(), StandardScaler(), KNeighborsClassifier(neighbours))
    folds = PredefinedSplit(fold_of_each_cell(split, cells))
    predictions = cross_val_predict(model, clues, cells.labels(2), cv=folds)
    return outcome_rows(cells, 2, np.arange(len(cells)), predictions)


@dataclass(frozen=True)
class Colours(Job):
    """The job that measures each cell's mean colour and, given masks, the colour of its background.

    Its table has a row for each cell. The columns are `mean`, `background` and `background_spread`, each
    ending in `_r`, `_g` and `_b`.

    Parameters
    ----------
    cells : Cells

    Examples
    --------
    >>> (colours,) = study.compute({"herlev": [Colours(herlev)]})["herlev"]
    >>> colours.table.filter(like="background")
    """

    cells: Cells

    kind = "colours"

    def describe(self) -> dict[str, Any]:
        return {"version": 1, "data": self.cells.fingerprint, "masks": self.cells.masks_fingerprint}

    def inputs(self) -> Inputs:
        inputs = {"pixels": self.cells.pixels_file}
        if self.cells.has_masks:
            inputs["masks"] = self.cells.masks_file
        return inputs

    def compute(self, inputs: Inputs, device: str) -> Output:
        all_pixels = np.load(inputs["pixels"], mmap_mode="r")
        all_masks = np.load(inputs["masks"], mmap_mode="r") if "masks" in inputs else None
        rows = []
        for index in range(len(self.cells)):
            region = self.cells.region(index)
            pixels = all_pixels[region]
            row = _by_channel("mean", pixels.mean(axis=0))
            if all_masks is not None:
                background = pixels[all_masks[region] == BACKGROUND]
                if len(background):
                    row |= _by_channel("background", background.mean(axis=0))
                    row |= _by_channel("background_spread", background.std(axis=0))
            rows.append(row)
        return Output(pd.DataFrame(rows, dtype=np.float32))


def _by_channel(name: str, values: np.ndarray) -> dict[str, float]:
    red, green, blue = values
    return {f"{name}_r": red, f"{name}_g": green, f"{name}_b": blue}
